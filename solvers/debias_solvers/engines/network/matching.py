"""Recognises a bipartite matching in a network, and lays it out as a table of costs.

Each item takes at most one of its arcs, and each bin between ``low`` and ``high`` of its own. A
bin has one column of the table for each place in it, and an item that may stay out has a spare
column. Spare rows fill the places that may stay empty.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.network.graph import Network

# The network simplex method is faster than a table that is larger than both of these.
_CELLS = 40_000
_CELLS_PER_ARC = 3


@dataclass(frozen=True, eq=False)
class Table:
    """``blank[:, columns]``, once arc k has put its cost in the flat ``cell[k]``.

    ``blank`` has a row for each item, a column for each bin, and a last one for staying out.
    Spare rows may take only the columns that are ``optional``.
    """

    blank: Floats
    cell: Ints
    arc: Ints | None  # of each cell, or -1; None where arcs share a cell
    columns: Ints
    optional: Bools
    spare_rows: int


def lay_out(network: Network) -> Table | None:
    n_arcs, outside = len(network.column), network.n_nodes - 1
    tail, head = network.tail[:n_arcs], network.head[:n_arcs]
    sends, takes = (np.bincount(end, minlength=outside + 1)[:-1] > 0 for end in (tail, head))
    if (sends & takes).any():
        return None
    low, high = _degree_bounds(network, sends)
    is_item = _items(tail, head, sends, low, high)
    if is_item is None:
        return None
    is_item, is_bin = np.r_[is_item, False], np.r_[~is_item, False]
    item, bin_ = np.where(is_item[tail] | is_bin[head], [tail, head], [head, tail])
    # An arc that lacks an item or a bin gets one of its own.
    lone_item = item == outside
    capacity = network.capacity[:n_arcs]
    if (capacity < 1).any() or (capacity[lone_item] != 1).any():
        return None
    item, item_low, _ = _renumber(item, is_item, low, high)
    bin_, low, high = _renumber(bin_, is_bin, low, high)
    high = np.minimum(high, np.bincount(bin_))
    if (np.maximum(low, 1) > high).any() or (low % 1).any() or (high % 1).any():
        return None

    n_items, n_bins = len(item_low), len(low)
    places = np.r_[high, np.count_nonzero(item_low == 0)].astype(int)
    spare_rows = int(places.sum()) - n_items if low.any() else 0
    cells = (n_items + spare_rows) * places.sum()
    if not low.sum() <= n_items <= places.sum() or cells > max(_CELLS, _CELLS_PER_ARC * n_arcs):
        return None
    columns = np.repeat(np.arange(n_bins + 1), places)
    place = np.arange(len(columns)) - (np.cumsum(places) - places)[columns]
    blank = np.full((n_items, n_bins + 1), np.inf)
    blank[item_low == 0, -1] = 0.0
    cell = item * (n_bins + 1) + bin_
    arc = np.full(blank.size, -1)
    arc[cell] = np.arange(n_arcs)
    shared = np.count_nonzero(arc >= 0) < n_arcs
    optional = place >= np.r_[low, 0][columns]
    return Table(blank, cell, None if shared else arc, columns, optional, spare_rows)


def _degree_bounds(network: Network, sends: Bools) -> tuple[Floats, Floats]:
    """The least and the most flow on each node's own arcs."""
    tail, head, capacity = (
        array[len(network.column) :] for array in (network.tail, network.head, network.capacity)
    )
    least = (network.supply - np.bincount(tail, capacity, network.n_nodes))[:-1]
    most = (network.supply + np.bincount(head, capacity, network.n_nodes))[:-1]
    return np.maximum(np.where(sends, least, -most), 0), np.where(sends, most, -least)


def _items(tail: Ints, head: Ints, sends: Bools, low: Floats, high: Floats) -> Bools | None:
    """In each connected part, a side whose nodes take at most one arc: the smaller, if both do."""
    n = len(sends)
    graph = sp.csr_array((np.ones(len(tail)), (tail, head)), shape=(n + 1, n + 1))
    part = connected_components(graph[:n, :n], directed=False)[1]
    size = np.where((high == 1) & np.isin(low, (0, 1)), 2 - low, np.inf)
    senders, takers = (np.bincount(part, np.where(side, size, 0)) for side in (sends, ~sends))
    if np.isinf(np.minimum(senders, takers)).any():
        return None
    return np.asarray(sends == (senders <= takers)[part])


def _renumber(end: Ints, side: Bools, low: Floats, high: Floats) -> tuple[Ints, Floats, Floats]:
    """Count one side's nodes from zero, adding one for each arc that ends outside."""
    lone = np.flatnonzero(end == len(low))
    number = (np.cumsum(side) - 1)[end]
    number[lone] = side.sum() + np.arange(len(lone))
    return (
        number,
        np.r_[low[side[:-1]], np.zeros(len(lone))],
        np.r_[high[side[:-1]], np.ones(len(lone))],
    )
