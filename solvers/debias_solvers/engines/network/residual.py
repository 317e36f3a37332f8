"""Finds every step of an arc's flow from the cycles through it in the residual graph.

When only one arc gets cheaper, flow moves round the cheapest cycle through it until that is full,
then round the next cheapest, and so on: successive shortest paths from its head to its tail. The
cost of each cycle is the distance to a step.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.jit import Kernel, subroutine
from debias_solvers.engines.network.graph import ArcSteps, Network, offsets

_CHUNK = 256  # queries for each call of the kernel, between which Ctrl-C gets through
_TIE = 1e-12  # cycles whose costs agree this closely make one step


class Residual(NamedTuple):
    """Edge 2k follows arc k and edge 2k + 1 runs against it."""

    start: Ints
    end: Ints
    length: Floats
    room: Floats

    @classmethod
    def of(cls, network: Network, flow: Floats, costs: Floats) -> Residual:
        def edges(along: Floats | Ints, against: Floats | Ints) -> np.ndarray:
            return np.stack([along, against], axis=1).ravel()

        room = edges(network.capacity - flow, flow)
        room[room <= network.rounding] = 0.0
        tail, head = network.tail, network.head
        return cls(edges(tail, head), edges(head, tail), edges(costs, -costs), room)

    def reduced(self, potential: Floats) -> Residual:
        """With optimal potentials, no edge that has room is of negative length."""
        return self._replace(length=self.length + (potential[self.start] - potential[self.end]))

    def candidates(self, arcs: Ints, moves: Floats) -> tuple[Ints, Ints]:
        """The queries that the reduced lengths leave open, and the edge that each makes shorter."""
        edge = 2 * arcs + (moves > 0)
        query = np.flatnonzero((self.room[edge] > 0) & (self.length[edge] < np.abs(moves)))
        return query, edge[query]


def cycle_steps(graph: Residual, n_nodes: int, arcs: Ints, moves: Floats) -> ArcSteps:
    """The steps of each query, given lengths that are reduced by optimal potentials."""
    query, edge = graph.candidates(arcs, moves)
    if not len(query):
        return ArcSteps.join()
    reach = np.abs(moves[query])
    size = np.abs(graph.length)
    near = np.flatnonzero(size < reach.max())
    near = near[np.lexsort((size[near], graph.start[near]))]
    first = offsets(graph.start[near], n_nodes)
    work = len(query) * (len(near) + 10 * n_nodes) / 4
    found = []
    for k in range(0, len(query), _CHUNK):
        chunk = slice(k, k + _CHUNK)
        steps = _successive_cycles(
            work, first, near, graph.end, graph.length, graph.room, edge[chunk], reach[chunk]
        )
        number, distance, amount = np.array(steps[1:]).reshape(-1, 3).T
        found.append(ArcSteps(query[chunk][number.astype(int)], distance, amount))
    return ArcSteps.join(*found)


@Kernel
def _successive_cycles(
    first: Ints, near: Ints, end: Ints, length: Floats, room: Floats, edges: Ints, reach: Floats
) -> list[tuple[int, float, float]]:
    """Triples of query, distance and amount, after one that only fixes the list's type."""
    n = len(first) - 1
    distance, shift, via = np.full(n, np.inf), np.zeros(n), np.zeros(n, np.int64)
    steps = [(-1, 0.0, 0.0)]
    for query in range(len(edges)):
        own = edges[query]
        source, target = end[own], end[own ^ 1]
        base, spent = max(length[own], 0.0), 0.0
        left = room[own]
        undo = [(own, room[own]), (own ^ 1, room[own ^ 1])]
        room[own] = room[own ^ 1] = 0.0
        shifted = [source]
        while left > 0:
            limit = reach[query] - base - spent
            seen = _search(
                first, near, end, length, room, shift, spent, source, target, limit, distance, via
            )
            extra = distance[target]
            for node in seen:
                if distance[node] < extra < np.inf:
                    shift[node] += distance[node] - extra
                    shifted.append(node)
                distance[node] = np.inf
            if not extra < limit:
                break
            spent += extra
            amount, node = left, target
            while node != source:
                amount, node = min(amount, room[via[node]]), end[via[node] ^ 1]
            if steps[-1][0] == query and base + spent <= steps[-1][1] * (1 + _TIE):
                steps[-1] = query, steps[-1][1], steps[-1][2] + amount
            else:
                steps.append((query, base + spent, amount))
            if amount == left:
                break
            left, node = left - amount, target
            while node != source:
                edge = via[node]
                undo.append((edge, room[edge]))
                undo.append((edge ^ 1, room[edge ^ 1]))
                room[edge] = room[edge] - amount if room[edge] > amount * (1 + _TIE) else 0.0
                room[edge ^ 1] += amount
                node = end[edge ^ 1]
        while undo:
            edge, before = undo.pop()
            room[edge] = before
        for node in shifted:
            shift[node] = 0.0
    return steps


@subroutine
def _search(
    first: Ints,
    near: Ints,
    end: Ints,
    length: Floats,
    room: Floats,
    shift: Floats,
    spent: float,
    source: int,
    target: int,
    limit: float,
    distance: Floats,
    via: Ints,
) -> list[int]:
    """Dijkstra's method, as far as ``target`` or ``limit``. Returns the nodes that it labelled.

    ``shift``, between ``-spent`` and 0, keeps the lengths non-negative after earlier cycles. Each
    node's edges come in order of absolute length, and those that an earlier cycle opened are no
    longer than ``spent``, so the scan of a node can stop early.
    """
    distance[source] = 0.0
    seen, heap = [source], [(0.0, source)]
    while heap:
        here, node = heappop(heap)
        if node == target or here >= limit:
            break
        if here > distance[node]:
            continue
        longest = max(limit - here - shift[node], spent * (1 + _TIE))
        for k in range(first[node], first[node + 1]):
            edge = near[k]
            if abs(length[edge]) > longest:
                break
            if room[edge] > 0:
                other = end[edge]
                there = here + max(length[edge] + shift[node] - shift[other], 0.0)
                if there < limit and there < distance[other]:
                    if distance[other] == np.inf:
                        seen.append(other)
                    distance[other], via[other] = there, edge
                    heappush(heap, (there, other))
                    if other == target:
                        limit = there
    return seen
