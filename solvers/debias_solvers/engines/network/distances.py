"""Shortest distances from one node: by one sweep on an acyclic graph, else by Dijkstra's method."""

from __future__ import annotations

from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.jit import Kernel, subroutine
from debias_solvers.engines.network.graph import offsets


@dataclass(frozen=True, eq=False)
class Digraph:
    """Arcs sorted by their tails. In an acyclic graph every arc leads to a higher node."""

    tail: Ints  # by arc
    first: Ints  # by node: where its arcs start in the two arrays below
    arc: Ints
    head: Ints
    acyclic: bool

    @classmethod
    def of(cls, tail: Ints, head: Ints, n_nodes: int) -> Digraph:
        arc = np.argsort(tail, kind="stable")
        return cls(tail, offsets(tail, n_nodes), arc, head[arc], bool((tail < head).all()))

    def search(self, costs: Floats, source: int, target: int = -1) -> tuple[Floats, Ints, Ints]:
        """Each node's distance and last arc, and the arcs of a shortest path to ``target``.

        With a target, only the nodes nearer than it need be right. Costs may be negative only if
        the graph is acyclic.
        """
        n = len(self.first) - 1
        distance, via = np.full(n, np.inf), np.full(n, -1)
        distance[source] = 0.0
        path = np.empty(n, dtype=np.int64)
        arrays = self.tail, self.first, self.arc, self.head, costs, distance, via, path
        count = (_sweep if self.acyclic else _dijkstra)(len(costs), *arrays, source, target)
        return distance, via, path[:count][::-1].copy()


@Kernel
def _sweep(
    tail: Ints,
    first: Ints,
    arc: Ints,
    head: Ints,
    cost: Floats,
    distance: Floats,
    via: Ints,
    path: Ints,
    source: int,
    target: int,
) -> int:
    for k in range(first[source], first[target]):
        there = distance[tail[arc[k]]] + cost[arc[k]]
        if there < distance[head[k]]:
            distance[head[k]], via[head[k]] = there, arc[k]
    return _trace(tail, via, target, path)


@Kernel
def _dijkstra(
    tail: Ints,
    first: Ints,
    arc: Ints,
    head: Ints,
    cost: Floats,
    distance: Floats,
    via: Ints,
    path: Ints,
    source: int,
    target: int,
) -> int:
    heap = [(0.0, source)]
    while heap:
        here, node = heappop(heap)
        if node == target:
            break
        if here == distance[node]:
            for k in range(first[node], first[node + 1]):
                there = here + cost[arc[k]]
                if there < distance[head[k]]:
                    distance[head[k]], via[head[k]] = there, arc[k]
                    heappush(heap, (there, head[k]))
    return _trace(tail, via, target, path)


@subroutine
def _trace(tail: Ints, via: Ints, node: int, path: Ints) -> int:
    """Write the arcs that lead to ``node`` into ``path``, last first, and count them."""
    count = 0
    while node >= 0 and via[node] >= 0:
        path[count], node = via[node], tail[via[node]]
        count += 1
    return count
