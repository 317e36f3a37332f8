"""Shortest paths. Two searches, from the source and back from the sink, price every arc."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Engine
from debias_solvers.engines.network.base import NetworkEngine, planner
from debias_solvers.engines.network.distances import Acyclic, Digraph
from debias_solvers.engines.network.flow import MinCostFlow
from debias_solvers.engines.network.graph import ArcSteps, Network, climb
from debias_solvers.engines.network.residual import Residual, cycle_steps


@dataclass(frozen=True, eq=False)
class Trip:
    """One load that goes from ``source`` to ``sink`` and fits on every arc.

    Node v of the network is node ``number[v]`` here, which sorts an acyclic graph.
    """

    number: Ints
    tail: Ints
    head: Ints
    source: int
    sink: int
    load: float

    @cached_property
    def acyclic(self) -> bool:
        return bool((self.tail < self.head).all())

    @cached_property
    def forward(self) -> Digraph:
        kind = Acyclic if self.acyclic else Digraph
        return kind(self.tail, self.head, len(self.number), self.source)

    @cached_property
    def backward(self) -> Digraph:
        """Arcs turned round and nodes counted from the other end."""
        last = len(self.number) - 1
        return type(self.forward)(last - self.head, last - self.tail, last + 1, last - self.sink)


def _trip(network: Network) -> Trip | None:
    supply, n = network.supply, network.n_nodes
    source, sink, load = np.argmax(supply), np.argmin(supply), float(supply.max())
    if (
        np.count_nonzero(np.abs(supply) > network.rounding) != 2
        or network.n_arcs > len(network.column)
        or network.capacity.min() < load - network.rounding
    ):
        return None
    graph = sp.csr_array((np.ones(network.n_arcs), (network.tail, network.head)), shape=(n, n))
    if sink not in breadth_first_order(graph, source, return_predecessors=False):
        return None
    # Strong components are numbered as a depth-first search leaves them: heads before tails.
    count, component = connected_components(graph, connection="strong")
    number = (n - 1 - component if count == n else np.arange(n)).astype(np.int64)
    tail, head = number[network.tail], number[network.head]
    return Trip(number, tail, head, int(number[source]), int(number[sink]), load)


class ShortestPath(NetworkEngine[Trip]):
    """Takes any costs on an acyclic graph. Elsewhere a negative cost makes it a general flow."""

    name = "shortest-path"
    _plan_for = staticmethod(planner(_trip))
    _threaded_arcs = 30_000

    def _new_backup(self) -> Engine:
        return MinCostFlow.detect(self.form, self.options) or super()._new_backup()

    def _optimise(self, costs: Floats) -> tuple[Floats, Ints] | None:
        trip = self.plan
        if not trip.acyclic and costs.min() < 0:
            return None
        path = trip.forward.route(costs, trip.sink)
        return self.network.columns(path, trip.load), path

    def _arc_steps(self, state: Ints, costs: Floats, arcs: Ints, moves: Floats) -> ArcSteps:
        trip, path, n = self.plan, state, self.network.n_nodes
        since, came_by = trip.forward.tree(costs)
        until, goes_by = trip.backward.tree(costs)
        until, goes_by = until[::-1], goes_by[::-1]
        # How much longer than the optimum the best route over each arc is.
        detour = np.maximum(since[trip.tail] + costs + until[trip.head] - since[trip.sink], 0.0)
        detour[path] = np.inf
        reach, position = np.abs(moves), np.full(len(costs), -1)
        position[path] = np.arange(len(path))
        distance = np.where(moves < 0, detour[arcs], np.inf)
        unsure = (costs[arcs] + moves < 0) & (not trip.acyclic)

        # An arc of the path is left for the best route round it. That route has an arc from a
        # node whose own best route leaves the path before it to one whose route leaves it after,
        # which bounds it from below. It is found if the way on from there rejoins after it too.
        raised = np.flatnonzero((moves > 0) & (position[arcs] >= 0))
        near = np.flatnonzero(detour < reach[raised].max(initial=0.0))
        nodes = np.r_[trip.source, trip.head[path]]
        leaves = _meeting_points(nodes, came_by, trip.tail)
        rejoins = _meeting_points(nodes, goes_by, trip.head)
        start, where = leaves[trip.tail[near]], position[arcs[raised]]
        at_least, at_most = (
            _least_over_spans(start, stop[trip.head[near]], detour[near], len(path))[where]
            for stop in (leaves, rejoins)
        )
        distance[raised] = at_most
        unsure[raised] = (at_least < at_most) & (at_least < reach[raised])

        query = np.flatnonzero((distance < reach) & ~unsure)
        steps = ArcSteps(query, distance[query], np.full(len(query), trip.load))
        if not unsure.any():
            return steps
        flow = np.where(position >= 0, trip.load, 0.0)
        potential = np.minimum(since, since[np.isfinite(since)].max())[trip.number]
        graph = Residual.of(self.network, flow, costs).reduced(potential)
        return ArcSteps.join(steps, cycle_steps(graph, n, arcs, np.where(unsure, moves, 0.0)))


def _meeting_points(path: Ints, via: Ints, far_end: Ints) -> Ints:
    """For each node, the position in ``path`` of the first of its nodes up the search tree."""
    parent = np.where(via < 0, np.arange(len(via)), far_end[via])
    parent[path] = path
    position = np.zeros(len(via), dtype=int)
    position[path] = np.arange(len(path))
    return position[climb(parent)]


def _least_over_spans(start: Ints, stop: Ints, values: Floats, n: int) -> Floats:
    """For each k below n, the least of the values with ``start <= k < stop``."""
    spans = start < stop
    start, stop, values = start[spans], stop[spans], values[spans]
    # Two blocks whose length is a power of two cover a span. Each block passes to its halves.
    level = np.log2(stop - start).astype(int)
    least = np.full((level.max(initial=0) + 1, n), np.inf)
    for corner in (start, stop - (1 << level)):
        np.minimum.at(least, (level, corner), values)
    for k in range(len(least) - 1, 0, -1):
        half = 1 << (k - 1)
        least[k - 1] = np.minimum(least[k - 1], least[k])
        least[k - 1, half:] = np.minimum(least[k - 1, half:], least[k, :-half])
    return np.asarray(least[0])
