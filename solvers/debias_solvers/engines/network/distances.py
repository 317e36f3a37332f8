"""Shortest routes from one node: by one sweep on an acyclic graph, else by Dijkstra's method."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.jit import Kernel
from debias_solvers.engines.network.graph import offsets


class Digraph:
    """Takes costs that are not negative."""

    def __init__(self, tail: Ints, head: Ints, n_nodes: int, source: int) -> None:
        self.tail, self.head, self.n_nodes, self.source = tail, head, n_nodes, source
        self._first = offsets(tail, n_nodes)
        # The arcs sorted by tail. Unsigned indices spare compiled code a test for each lookup.
        arc = np.argsort(tail, kind="stable")
        self._arcs = np.stack([arc, tail[arc], head[arc]], axis=1).astype(np.uint32)

    def tree(self, costs: Floats) -> tuple[Floats, Ints]:
        """Each node's distance, and the last arc of its route or -1."""
        return self._search(costs, -1)[:2]

    def route(self, costs: Floats, target: int) -> Ints:
        """The arcs of a shortest route, in order. The target must be reachable."""
        return self._search(costs, target)[2]

    def _search(self, costs: Floats, target: int) -> tuple[Floats, Ints, Ints]:
        steps = 3 * len(costs)
        return _dijkstra(steps, self._first, self._arcs, self.tail, costs, self.source, target)


class Acyclic(Digraph):
    """Takes any costs, since every arc leads to a higher node."""

    def tree(self, costs: Floats) -> tuple[Floats, Ints]:
        distance, via = self._sweep(costs, self.source)[0], np.full(self.n_nodes, -1)
        tight = np.flatnonzero(distance[self.tail] + costs == distance[self.head])
        via[self.head[tight]] = tight
        return distance, via

    def route(self, costs: Floats, target: int) -> Ints:
        return self._sweep(costs, target)[1]

    def _sweep(self, costs: Floats, target: int) -> tuple[Floats, Ints]:
        return _sweep(2 * len(costs), self._arcs, costs, self.n_nodes, self.source, target)


@Kernel
def _sweep(arcs: Ints, cost: Floats, n: int, source: int, target: int) -> tuple[Floats, Ints]:
    """Finding the route afterwards keeps the main loop free of unpredictable branches."""
    distance = np.full(n, np.inf)
    distance[source] = 0.0
    for k in range(len(arcs)):
        there, known = distance[arcs[k, 1]] + cost[arcs[k, 0]], distance[arcs[k, 2]]
        distance[arcs[k, 2]] = there if there < known else known
    route, start, node = np.empty(n, np.int64), n, target
    for k in range(len(arcs) - 1, -1, -1):
        if arcs[k, 2] == node and distance[arcs[k, 1]] + cost[arcs[k, 0]] == distance[node]:
            start -= 1
            route[start], node = arcs[k, 0], arcs[k, 1]
    return distance, route[start:].copy()


@Kernel
def _dijkstra(
    first: Ints, arcs: Ints, tail: Ints, cost: Floats, source: int, target: int
) -> tuple[Floats, Ints, Ints]:
    n = len(first) - 1
    distance, via = np.full(n, np.inf), np.full(n, -1)
    distance[source] = 0.0
    heap: list[tuple[float, Any]] = [(0.0, source)]
    while heap:
        here, node = heappop(heap)
        if node == target:
            break
        if here == distance[node]:
            for k in range(first[node], first[node + 1]):
                there, head = here + cost[arcs[k, 0]], np.int64(arcs[k, 2])
                if there < distance[head]:
                    distance[head], via[head] = there, arcs[k, 0]
                    heappush(heap, (there, head))
    route, start, node = np.empty(n, np.int64), n, target
    while node >= 0 and via[node] >= 0:
        start -= 1
        route[start], node = via[node], tail[via[node]]
    return distance, via, route[start:].copy()
