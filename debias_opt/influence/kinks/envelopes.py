"""Finds the best recourse in closed form, where each own column is a maximum of affine pieces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.curves import scaled_columns, scaled_rows
from debias_solvers.adapters.loss.structure import SHARED, Owners
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.engines.scaling import INFINITE
from debias_solvers.form import StandardForm

ALIGNED = 1e-12  # the share of a slope by which it may be off the line through the others


class Envelopes(NamedTuple):
    """In the shared columns x, the ``columns`` are ``slopes @ x + levels`` plus their hinges.

    Hinge k is ``pos(kinks[k] @ x - offset[k])``, and moves column ``kinked[k]`` the costly way.
    """

    columns: Ints
    slopes: Sparse
    levels: Floats
    kinked: Ints
    kinks: Sparse
    offset: Floats


def inequalities(form: StandardForm, owners: Owners) -> tuple[Sparse, Floats, Sparse, Floats]:
    """The samples' rows and bounds as ``rows @ y <= limit``, with columns ``solved @ y + origin``.

    An equality that alone sets one of a sample's columns is solved for it.
    """
    solved, origin = sp.eye_array(form.n_columns, format="csr"), np.zeros(form.n_columns)
    rows = sp.vstack([form.rows, solved], format="csr")
    lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
    equal = np.flatnonzero((form.row_lower == form.row_upper) & (owners.row != SHARED))
    if len(equal):
        block = sp.csc_array(form.rows[equal])
        lone = np.flatnonzero((np.diff(block.indptr) == 1) & (owners.column != SHARED))
        lone = lone[np.unique(block.indices[block.indptr[lone]], return_index=True)[1]]
        equal = equal[block.indices[block.indptr[lone]]]
        place = scaled_columns(solved[:, lone], 1 / block.data[block.indptr[lone]])
        kept = 1.0 - np.bincount(lone, minlength=form.n_columns)
        solved = scaled_columns(solved - place @ form.rows[equal], kept)
        origin = place @ upper[equal]
        lower[equal], upper[equal] = -np.inf, np.inf
        rows, lower, upper = (
            sp.csr_array(rows @ solved),
            lower - rows @ origin,
            upper - rows @ origin,
        )
    own = np.r_[owners.row, owners.column] != SHARED
    return (
        *one_sided(rows, np.where(own, lower, -np.inf), np.where(own, upper, np.inf)),
        solved,
        origin,
    )


def one_sided(rows: Sparse, lower: Floats, upper: Floats) -> tuple[Sparse, Floats]:
    high, low = upper < INFINITE, lower > -INFINITE
    return sp.vstack([rows[high], -rows[low]], format="csr"), np.r_[upper[high], -lower[low]]


def without_inner(rows: Sparse, limit: Floats, inner: Bools) -> tuple[Sparse, Floats]:
    """Eliminate the epigraphs inside a maximum: add each of their bounds to each opposite one."""
    pivots = scaled_columns(rows, 1.0 * inner)
    entries = np.diff(pivots.indptr)
    if entries.max(initial=0) != 1:
        return rows, limit
    each = sp.eye_array(len(limit), format="csr")
    scale = scaled_rows(each[entries == 1], 1 / abs(pivots.data))
    upper, lower = _pairs(pivots.indices, pivots.data > 0, pivots.data < 0)
    mix = sp.vstack([each[entries == 0], scale[upper] + scale[lower]], format="csr")
    return scaled_columns(mix @ rows, 1.0 - inner), mix @ limit


def envelopes(
    form: StandardForm, rows: Sparse, limit: Floats, price: Floats, own: Bools
) -> Envelopes | None:
    """None unless each row holds one own column, and each column's slopes lie on a line."""
    pivots = scaled_columns(rows, 1.0 * own)
    column = pivots.indices
    if (np.diff(pivots.indptr) != 1).any() or not price.any():
        return None
    # Each row with an own column keeps it on one side of a piece. In these signs it is a maximum.
    sign = np.sign(price[column])
    slopes = scaled_rows(rows[:, ~own], -sign / pivots.data)
    levels, holds = sign * limit / pivots.data, sign * pivots.data < 0
    count = np.bincount(column[holds], minlength=len(own))
    if not (count[column].all() and count[price != 0].all()):
        return None
    # A bound on the far side must never bind, or it would constrain the shared decision.
    if not holds.all():
        piece, far = _pairs(column, holds, ~holds)
        excess = slopes[piece] - slopes[far]
        most = excess.maximum(0) @ np.minimum(form.upper[~own], 1e100)
        most += excess.minimum(0) @ np.maximum(form.lower[~own], -1e100)
        if (most + levels[piece] - levels[far] > 0).any():
            return None
    # Of two pieces the higher comes first, so that an idle one far below leaves no rounding.
    pieces = np.flatnonzero(holds)[np.lexsort((-levels[holds], column[holds]))]
    if count.max() > 2:
        if (order := _in_turn(slopes[pieces], levels[pieces], column[pieces])) is None:
            return None
        pieces = pieces[order]
    follows = np.diff(column[pieces], prepend=-1) == 0
    first, before, after = pieces[~follows], pieces[np.roll(follows, -1)], pieces[follows]
    return Envelopes(
        column[first],
        scaled_rows(slopes[first], sign[first]),
        sign[first] * levels[first],
        column[after],
        slopes[after] - slopes[before],
        levels[before] - levels[after],
    )


def _in_turn(slopes: Sparse, levels: Floats, column: Ints) -> Ints | None:
    """The pieces that are ever the greatest, in their order along each sorted column's line."""
    first = np.searchsorted(column, column)
    steps = slopes - slopes[first]
    sizes = steps.power(2).sum(axis=1)
    longest = np.lexsort((-sizes, column))[first]
    along = steps.multiply(steps[longest]).sum(axis=1) / np.maximum(sizes[longest], 1e-300)
    off = abs(steps - scaled_rows(steps[longest], along))
    if (off - ALIGNED * (abs(slopes) + abs(slopes[first]))).max() > 0:
        return None
    along = np.round(along, 12)
    order = np.lexsort((-levels, along, column))
    order = order[np.r_[True, (np.diff(column[order]) != 0) | (np.diff(along[order]) != 0)]]
    while True:
        runs = np.where(np.diff(column[order]) == 0, np.diff(along[order]), np.nan)
        hidden = np.flatnonzero(np.diff(-np.diff(levels[order]) / runs) <= 0) + 1
        if not len(hidden):
            return order
        order = np.delete(order, hidden)


def _pairs(labels: Ints, left: Bools, right: Bools) -> tuple[Ints, Ints]:
    """Every entry on the left with every one on the right that has the same label."""
    each, shape = np.arange(len(labels)), (len(labels), labels.max() + 1)
    one, other = (
        sp.csr_array((np.ones(side.sum()), (each[side], labels[side])), shape)
        for side in (left, right)
    )
    found = (one @ other.T).tocoo()
    return found.row, found.col
