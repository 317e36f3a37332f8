"""Splits a form's rows into disjoint groups, each to pick one from, and a few coupling rows."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.presolve import ROUNDING, Presolved, once_per_form, presolve
from debias_solvers.form import StandardForm

MOST_ROWS = 25
FEWEST_GROUPS = 10
MOST_UNIMODULAR_ROWS = 10  # the test takes time 3^m


@dataclass(frozen=True, eq=False)
class Groups:
    """Group g is presolved row ``rows[g]``, read as ``sum(x / amount) <= 1`` over its members.

    Members are at least zero, and no upper bound stops one from taking its whole amount.
    """

    rows: Ints
    rhs: Floats  # of the presolved row
    exact: Bools  # whether the row is an equality
    members: Ints  # columns, group after group
    amount: Floats
    starts: Ints
    owner: Ints  # each member's group


@dataclass(frozen=True, eq=False)
class Structure:
    """The coupling rows are presolved ``rows`` over ``scale``: ``low <= matrix @ x <= high``."""

    tidy: Presolved
    groups: Groups
    rows: Ints
    scale: Floats
    matrix: Floats
    low: Floats
    high: Floats

    @property
    def loose(self) -> Ints:
        """The columns in no group."""
        return np.delete(np.arange(len(self.tidy.lower)), self.groups.members)

    def relaxation(self, form: StandardForm) -> StandardForm:
        """The continuous form with the presolved rows, which has the same optima."""
        tidy = self.tidy
        low, high = tidy.row_lower.copy(), tidy.row_upper.copy()
        low[self.rows], high[self.rows] = self.low * self.scale, self.high * self.scale
        bounds = replace(form, lower=tidy.lower, upper=tidy.upper, integer=form.integer & False)
        return replace(bounds, rows=tidy.rows, row_lower=low, row_upper=high, row_names=None)

    def row_duals(self, coupling: Floats, groups: Floats) -> Floats:
        """The presolved rows' duals, from those of the scaled rows and of the groups."""
        duals = np.zeros(len(self.tidy.kept))
        duals[self.rows], duals[self.groups.rows] = coupling / self.scale, groups / self.groups.rhs
        return duals


class Columnwise(NamedTuple):
    """Cost j multiplies ``factor[j] * x[column[j]]``. The factor is zero if it has no column."""

    column: Ints
    factor: Floats

    @classmethod
    def of(cls, form: StandardForm) -> Columnwise | None:
        """None where a cost has several columns."""
        counts = np.diff(form.exposure.indptr)
        if counts.max(initial=0) > 1:
            return None
        column, factor = np.zeros(form.n_costs, dtype=int), np.zeros(form.n_costs)
        column[counts == 1], factor[counts == 1] = form.exposure.indices, form.exposure.data
        return cls(column, factor)


@once_per_form
def find_structure(form: StandardForm) -> Structure | None:
    """None where many rows couple the columns, or where a vertex may break integrality."""
    tidy = presolve(form) if form.cones is None else None
    if tidy is None:
        return None
    (m, n), bounded = tidy.rows.shape, np.isfinite(tidy.upper).all()
    plain = m <= MOST_ROWS and bounded  # then groups pay only if they are many or leave no rows
    found = None
    if not plain or tidy.rows.nnz <= 3 * n:
        found = _split(tidy, find_groups(tidy))
    if plain and (found is None or (len(found.rows) and len(found.groups.rows) < FEWEST_GROUPS)):
        found = _split(tidy, _groups_of(tidy, np.arange(0)))
    if found is None or len(found.rows) > n:
        return None
    return _integral(found, form.integer) if form.integer.any() else found


def _groups_of(tidy: Presolved, rows: Ints) -> Groups:
    part = tidy.rows[rows]
    starts, low, high = part.indptr[:-1], tidy.row_lower[rows], tidy.row_upper[rows]
    owner = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
    rhs = np.where(part.data[starts] > 0, high, low)
    return Groups(rows, rhs, low == high, part.indices, rhs[owner] / part.data, starts, owner)


def find_groups(tidy: Presolved) -> Groups:
    """Where rows that could be groups overlap, the shortest wins."""
    every = _groups_of(tidy, np.arange(len(tidy.kept)))
    columns, amount, owner = every.members, every.amount, every.owner
    fits = (amount > 0) & (amount < np.inf) & (tidy.lower[columns] == 0)
    fits &= amount * (1 - ROUNDING) <= tidy.upper[columns]
    far_side = np.where(every.rhs > 0, tidy.row_lower, -tidy.row_upper)
    eligible = (every.exact | (far_side <= 0)) & (np.bincount(owner, ~fits, len(far_side)) == 0)
    rank = np.diff(tidy.rows.indptr).astype(np.int64) * len(eligible) + every.rows
    claims = np.flatnonzero(eligible[owner])
    best = np.full(len(tidy.lower), np.iinfo(np.int64).max)
    np.minimum.at(best, columns[claims], rank[owner[claims]])
    eligible[owner[best[columns] != rank[owner]]] = False
    return _groups_of(tidy, np.flatnonzero(eligible))


def _split(tidy: Presolved, groups: Groups) -> Structure | None:
    rows = np.delete(np.arange(len(tidy.kept)), groups.rows)
    if len(rows) > MOST_ROWS:
        return None
    matrix = (tidy.rows[rows] if len(groups.rows) else tidy.rows).toarray()
    scale = np.maximum(matrix.max(axis=1, initial=0), -matrix.min(axis=1, initial=0))
    matrix /= scale[:, None]
    low, high = tidy.row_lower[rows] / scale, tidy.row_upper[rows] / scale
    found = Structure(tidy, groups, rows, scale, matrix, low, high)
    return _without_redundant_rows(found) if len(groups.rows) else found


def _without_redundant_rows(found: Structure) -> Structure:
    """Drop the rows that the groups and bounds already imply."""
    groups, tidy, loose = found.groups, found.tidy, found.loose
    needed = np.zeros(len(found.rows), dtype=bool)
    for matrix, bound in ((found.matrix, found.high), (-found.matrix, -found.low)):
        most = np.maximum.reduceat(matrix[:, groups.members] * groups.amount, groups.starts, axis=1)
        most = np.where(groups.exact, most, np.maximum(most, 0))
        entries = matrix[:, loose]
        ends = np.where(entries > 0, tidy.upper[loose], np.where(entries < 0, tidy.lower[loose], 0))
        terms = np.hstack([most, entries * ends])
        noise = ROUNDING * np.abs(terms).sum(axis=1, where=np.isfinite(terms))
        needed |= terms.sum(axis=1) > bound + noise
    kept = (a[needed] for a in (found.scale, found.matrix, found.low, found.high))
    return Structure(tidy, groups, found.rows[needed], *kept)


def _integral(found: Structure, integer: Bools) -> Structure | None:
    """The structure with its rows' bounds rounded in, if all its vertices are then integral."""
    groups, matrix = found.groups, found.matrix
    amount = groups.amount[integer[groups.members]]
    if not np.allclose(amount, np.round(amount), rtol=ROUNDING, atol=0):
        return None
    if not len(matrix):
        return found
    if len(groups.rows) or len(matrix) > MOST_UNIMODULAR_ROWS or matrix[:, ~integer].any():
        return None
    whole = np.round(matrix)
    if np.abs(matrix - whole).max() > ROUNDING or not whole[matrix != 0].all():
        return None
    low, high = np.ceil(found.low - 1e-9), np.floor(found.high + 1e-9)
    if (low > high).any() or not _totally_unimodular(whole):
        return None
    return replace(found, matrix=whole, low=low, high=high)


def _totally_unimodular(matrix: Floats) -> bool:
    """Every set of rows has signs under which it sums to -1, 0 or 1 (Ghouila-Houri, 1962)."""
    m = len(matrix)
    patterns = matrix[:, np.unique(3.0 ** np.arange(m) @ matrix, return_index=True)[1]]
    if patterns.shape[1] > m * m + m + 1:  # Heller's bound
        return False
    signs = np.array(list(itertools.product((0.0, 1.0, -1.0), repeat=m)))
    balanced = signs[np.abs(signs @ patterns).max(axis=1) <= 1]
    return len(np.unique(np.abs(balanced) @ 2.0 ** np.arange(m))) == 1 << m
