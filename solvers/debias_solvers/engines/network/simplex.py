"""The primal network simplex method, on strongly feasible trees (Cunningham, 1976).

The tree hangs from an artificial root. Every node can send flow up to it, and the choice of the
leaving arc keeps that true, which rules out cycling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.jit import Kernel, subroutine
from debias_solvers.engines.network.graph import Network

PRECISION = 1e-14  # of a reduced cost, relative to the largest potential


class Tree(NamedTuple):
    """A basis. Arc ``n_arcs + v`` is the artificial one between node v and the root."""

    parent: Ints
    link: Ints  # the arc between each node and its parent
    upward: Bools  # whether that arc points at the parent
    flow: Floats
    side: Ints  # 1 for an empty arc outside the tree, -1 for a full one, 0 inside it

    def copy(self) -> Tree:
        return Tree._make(array.copy() for array in self)


def feasible_tree(network: Network, costs: Floats) -> Tree | None:
    """A first basis, found with an eye on the costs, or None if the supplies cannot be routed."""
    m, n, supply = network.n_arcs, network.n_nodes, network.supply
    tree = Tree(
        np.full(n, n),
        np.arange(m, m + n),
        supply >= 0,
        np.r_[np.zeros(m), np.abs(supply)],
        np.r_[np.ones(m, np.int8), np.zeros(n, np.int8)],
    )
    # No real path then costs as much as one artificial arc.
    guide = np.maximum(costs, 0.0) / (costs.max() if costs.max() > 0 else 1.0) / n
    if optimise(network, guide, tree, 1.0) is None or tree.flow[m:].max() > network.rounding:
        return None
    # A cycle through the root now runs against an empty arc, so these stay empty at no cost.
    tree.flow[m:] = 0.0
    tree.upward[tree.link >= m] = True
    return tree


def optimise(network: Network, costs: Floats, tree: Tree, penalty: float = 0.0) -> Floats | None:
    """Pivot ``tree`` to an optimum and return its potentials, or None if there is none."""
    m, n = network.n_arcs, network.n_nodes
    link_cost = np.where(tree.link < m, costs.take(tree.link, mode="clip"), penalty)
    rise = np.where(tree.upward, -link_cost, link_cost)
    potential = np.zeros(n + 1)
    arrays = (network.tail, network.head, network.capacity, costs, *tree, rise, potential)
    solved = _pivot(2 * m * n**0.5, *arrays)
    return potential[:n] if solved else None


@Kernel
def _pivot(
    tail: Ints,
    head: Ints,
    capacity: Floats,
    cost: Floats,
    parent: Ints,
    link: Ints,
    upward: Bools,
    flow: Floats,
    side: Ints,
    rise: Floats,
    potential: Floats,
) -> bool:
    """``rise`` is each node's potential above its parent's."""
    m, root = len(tail), len(parent)
    # Each node's first child, and its next and previous sibling. Index -1 is a spare.
    child, after, before, depth = np.full((4, root + 2), -1)
    for node in range(root):
        _attach(node, parent[node], child, after, before)
    largest, node = 0.0, child[root]
    while node >= 0:
        largest = max(largest, _label(node, parent, child, after, rise, potential, depth))
        node = after[node]

    block, cursor = max(int(np.sqrt(m)), 10), 0
    for _ in range(100 * (m + root)):
        entering, cursor = _price(tail, head, cost, side, potential, largest, block, cursor)
        if entering < 0:
            seen, largest = largest, 0.0
            for node in range(root):
                largest = max(largest, abs(potential[node]))
            if largest > seen / 4 or seen == 0:
                return True
            continue  # a huge cost has left the tree, so look again more closely

        # Flow runs down from the apex to `source`, along the entering arc, and up from `sink`.
        forward = side[entering] > 0
        source = tail[entering] if forward else head[entering]
        sink = head[entering] if forward else tail[entering]
        down, up = source, sink
        room_down, room_up, block_down, block_up = np.inf, np.inf, -1, -1
        while down != up:
            if depth[down] >= depth[up]:
                room = _room(link[down], not upward[down], capacity, flow)
                if room < room_down:
                    room_down, block_down = room, down
                down = parent[down]
            else:
                room = _room(link[up], upward[up], capacity, flow)
                if room <= room_up:
                    room_up, block_up = room, up
                up = parent[up]
        amount = min(room_down, capacity[entering], room_up)
        if amount == np.inf:
            return False
        if amount > 0:
            flow[entering] += amount if forward else -amount
            _send(source, up, -amount, parent, link, upward, flow)
            _send(sink, up, amount, parent, link, upward, flow)

        # The last arc that blocks the cycle leaves.
        if room_up == amount:
            top, node, above, filled = block_up, sink, source, upward[block_up]
        elif capacity[entering] == amount:
            side[entering] = -side[entering]
            flow[entering] = amount if forward else 0.0
            continue
        else:
            top, node, above, filled = block_down, source, sink, not upward[block_down]
        flow[link[top]] = capacity[link[top]] if filled else 0.0
        side[link[top]], side[entering] = -1 if filled else 1, 0

        # Hang the subtree of `top` from the entering arc, turning round the links on the way.
        moved, arc, points_up = node, entering, tail[entering] == node
        step = -cost[arc] if points_up else cost[arc]
        while above != top:
            old = parent[node]
            _detach(node, old, child, after, before)
            _attach(node, above, child, after, before)
            parent[node], above = above, node
            link[node], arc = arc, link[node]
            upward[node], points_up = points_up, not upward[node]
            rise[node], step = step, -rise[node]
            node = old
        largest = max(largest, _label(moved, parent, child, after, rise, potential, depth))
    return False


@subroutine
def _price(
    tail: Ints,
    head: Ints,
    cost: Floats,
    side: Ints,
    potential: Floats,
    largest: float,
    block: int,
    cursor: int,
) -> tuple[int, int]:
    """The most promising arc of the first block that has one, or -1, and where to go on."""
    best, entering, priced = -PRECISION * largest, -1, 0
    while entering < 0 and priced < len(tail):
        stop = min(cursor + block, len(tail))
        for arc in range(cursor, stop):
            gain = side[arc] * (cost[arc] + (potential[tail[arc]] - potential[head[arc]]))
            if gain < best:
                best, entering = gain, arc
        priced += stop - cursor
        cursor = stop if stop < len(tail) else 0
    return entering, cursor


@subroutine
def _room(arc: int, along: bool, capacity: Floats, flow: Floats) -> float:
    limit = capacity[arc] if arc < len(capacity) else np.inf
    room: float = max(limit - flow[arc] if along else flow[arc], 0.0)
    return room


@subroutine
def _send(
    node: int, apex: int, amount: float, parent: Ints, link: Ints, upward: Bools, flow: Floats
) -> None:
    while node != apex:
        flow[link[node]] += amount if upward[node] else -amount
        node = parent[node]


@subroutine
def _attach(node: int, above: int, child: Ints, after: Ints, before: Ints) -> None:
    after[node], before[node] = child[above], -1
    before[child[above]] = node
    child[above] = node


@subroutine
def _detach(node: int, above: int, child: Ints, after: Ints, before: Ints) -> None:
    if before[node] < 0:
        child[above] = after[node]
    after[before[node]] = after[node]
    before[after[node]] = before[node]


@subroutine
def _label(
    top: int, parent: Ints, child: Ints, after: Ints, rise: Floats, potential: Floats, depth: Ints
) -> float:
    """Set the potentials and depths in the subtree of ``top``, and return the largest in size."""
    node, largest = top, 0.0
    while True:
        potential[node] = potential[parent[node]] + rise[node]
        depth[node] = depth[parent[node]] + 1
        largest = max(largest, abs(potential[node]))
        if child[node] >= 0:
            node = child[node]
            continue
        while node != top and after[node] < 0:
            node = parent[node]
        if node == top:
            return largest
        node = after[node]
