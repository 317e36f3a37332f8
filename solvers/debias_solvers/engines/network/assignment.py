"""Assignment and bipartite matching, by SciPy's routines alone, so that nothing is compiled."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.network.base import NetworkEngine, planner
from debias_solvers.engines.network.graph import ArcSteps
from debias_solvers.engines.network.matching import Table, lay_out
from debias_solvers.engines.network.residual import Residual

_DISTANCES = 4_000_000  # held at a time


class Assignment(NetworkEngine[Table]):
    name = "assignment"
    _plan_for = staticmethod(planner(lay_out))

    def _optimise(self, costs: Floats) -> tuple[Floats, Ints] | None:
        from scipy.optimize import linear_sum_assignment

        table = self.plan
        costs = costs[: len(table.cell)]
        cheapest, arc = table.blank.copy(), table.arc
        flat = cheapest.ravel()
        if arc is None:
            np.minimum.at(flat, table.cell, costs)
            best = np.flatnonzero(costs == flat[table.cell])
            arc = np.full(len(flat), -1)
            arc[table.cell[best]] = best
        else:
            flat[table.cell] = costs
        matrix = cheapest.take(table.columns, axis=1)
        if table.spare_rows:
            spare = np.where(table.optional, 0.0, np.inf)
            matrix = np.vstack([matrix, np.tile(spare, (table.spare_rows, 1))])
        if matrix.shape[0] == matrix.shape[1]:
            # Each row and column is paid once. Without their minima the searches are shorter.
            matrix -= matrix.min(axis=1, keepdims=True)
            matrix -= matrix.min(axis=0)
        try:
            place = linear_sum_assignment(matrix)[1][: len(cheapest)]
        except ValueError:  # infeasible
            return None
        chosen = arc.reshape(cheapest.shape)[np.arange(len(place)), table.columns[place]]
        chosen = chosen[chosen >= 0]
        return self.network.columns(chosen, 1.0), chosen

    def _arc_steps(self, state: Ints, costs: Floats, arcs: Ints, moves: Floats) -> ArcSteps:
        """An arc flips at the cost of the cheapest cycle through it, and only there."""
        n = self.network.n_nodes
        graph = Residual.of(self.network, self._flow(state), costs)
        graph.room[2 * state] = 0.0
        graph = graph.reduced(_potentials(graph, n))
        query, edge = graph.candidates(arcs, moves)
        reach = np.abs(moves[query])
        distance = np.maximum(graph.length[edge], 0.0)
        matrix = _lengths(graph, n, reach.max(initial=0.0))
        for group in (edge % 2 == 0, edge % 2 == 1):
            start, end = graph.end[edge[group]], graph.start[edge[group]]
            distance[group] += _between(matrix, start, end, reach[group].max(initial=0.0))
        inside = distance < reach
        return ArcSteps(query[inside], distance[inside], np.ones(inside.sum()))

    def _flow(self, chosen: Ints) -> Floats:
        """The flow on all arcs, the slacks taking what the chosen ones leave."""
        network = self.network
        tail, head, n = network.tail, network.head, network.n_nodes
        left = (
            network.supply + np.bincount(head[chosen], None, n) - np.bincount(tail[chosen], None, n)
        )
        flow = np.where(head == n - 1, left[tail], -left[head])
        flow[: len(network.column)] = 0.0
        flow[chosen] = 1.0
        return flow


def _potentials(graph: Residual, n: int) -> Floats:
    """Distances from everywhere, by Bellman and Ford. A tie can round to a negative cycle."""
    usable = graph.room > 0
    start, end, length = graph.start[usable], graph.end[usable], graph.length[usable]
    potential, lowered = np.zeros(n), np.ones(n, dtype=bool)
    for _ in range(n):
        edges = np.flatnonzero(lowered[start])
        best = potential.copy()
        np.minimum.at(best, end[edges], potential[start[edges]] + length[edges])
        lowered = best < potential * (1 + 1e-14)
        if not lowered.any():
            break
        potential[lowered] = best[lowered]
    return potential


def _lengths(graph: Residual, n: int, limit: float) -> Sparse:
    """The shortest edge with room between each pair of nodes, where that is below ``limit``."""
    near = np.flatnonzero((graph.room > 0) & (graph.length < limit))
    near = near[np.argsort(graph.length[near])]
    near = near[np.unique(graph.start[near] * n + graph.end[near], return_index=True)[1]]
    ends = graph.start[near], graph.end[near]
    return sp.csr_array((np.maximum(graph.length[near], 0.0), ends), shape=(n, n))


def _between(matrix: Sparse, start: Ints, end: Ints, limit: float) -> Floats:
    """The distance from each start to its end, searching from whichever has fewer nodes."""
    if len(np.unique(end)) < len(np.unique(start)):
        matrix, start, end = matrix.T.tocsr(), end, start
    sources, source = np.unique(start, return_inverse=True)
    distance, size = np.empty(len(start)), max(_DISTANCES // matrix.shape[0], 1)
    for k in range(0, len(sources), size):
        found = dijkstra(matrix, indices=sources[k : k + size], limit=limit)
        here = source // size == k // size
        distance[here] = found[source[here] - k, end[here]]
    return distance
