"""Tidies a form's rows, so that structure shows however the user wrote the model.

Columns keep their numbers, and the feasible set stays the same.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.form import StandardForm

Finding = TypeVar("Finding")

ROUNDING = 1e-12  # relative difference that scaling a row or summing its data can leave
INTEGER_SLACK = 1e-9  # a bound this near to a whole number admits it
_ROUNDS = 2  # a singleton row can fix a column, which can leave another row a singleton


def once_per_form(find: Callable[[StandardForm], Finding]) -> Callable[[StandardForm], Finding]:
    """Remember a finding for as long as its form lives. It must not refer to the form."""
    findings: WeakKeyDictionary[StandardForm, Finding] = WeakKeyDictionary()

    @wraps(find)
    def remembered(form: StandardForm) -> Finding:
        if form not in findings:
            findings[form] = find(form)
        return findings[form]

    return remembered


@dataclass(frozen=True, eq=False)
class _Source:
    """One side of the bound on ``target[k]`` is the form's ``row[k]``, divided by ``factor[k]``."""

    side: int  # the sign of a dual on this side: 1 for lower, -1 for upper
    target: Ints
    row: Ints
    factor: Floats

    def credit(self, duals: Floats, row_duals: Floats) -> Ints:
        """Move the targets' duals to the rows behind their active bounds; return those targets."""
        active = self.side * duals[self.target] > 0
        row_duals[self.row[active]] += duals[self.target[active]] / self.factor[active]
        return self.target[active]


@dataclass(frozen=True, eq=False)
class Presolved:
    """Rows with no entry in a fixed column, none of them empty, free or parallel to another."""

    rows: Sparse  # csr
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    kept: Ints  # each row's number in the form
    _original: Sparse
    _merged: tuple[_Source, ...]
    _singletons: tuple[_Source, ...]

    def keeping(self, form: StandardForm, keep: Bools) -> StandardForm:
        """``form`` with these bounds, and only the chosen ones of these rows."""
        return replace(
            form,
            rows=self.rows[keep],
            row_lower=self.row_lower[keep],
            row_upper=self.row_upper[keep],
            lower=self.lower,
            upper=self.upper,
            row_names=None,
        )

    def restore_duals(self, row_duals: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """The form's row duals and reduced costs, from these rows' duals.

        ``gradient`` is that of the objective, ``M'r + q + Px``.
        """
        restored = np.zeros(self._original.shape[0])
        own = np.array(row_duals, dtype=float)
        for source in self._merged:
            own[source.credit(row_duals, restored)] = 0.0
        restored[self.kept] += own
        reduced_costs = gradient - restored @ self._original
        for source in reversed(self._singletons):
            moved = source.credit(reduced_costs, restored)
            if len(moved):
                reduced_costs = gradient - restored @ self._original
                reduced_costs[moved] = 0.0
        return restored, reduced_costs


@once_per_form
def presolve(form: StandardForm) -> Presolved | None:
    """The tidied rows, or None where bounds contradict each other."""
    rows, kept = form.rows, np.arange(form.n_rows)
    row_lower, row_upper = form.row_lower.copy(), form.row_upper.copy()
    lower, upper = form.lower.copy(), form.upper.copy()
    singletons: list[_Source] = []
    for remaining in range(_ROUNDS, -1, -1):
        if form.integer.any():
            np.copyto(lower, np.ceil(lower - INTEGER_SLACK) + 0.0, where=form.integer)
            np.copyto(upper, np.floor(upper + INTEGER_SLACK), where=form.integer)
        if not _reconcile(lower, upper):
            return None
        rows = _substitute(rows, row_lower, row_upper, lower == upper, lower)
        count = np.diff(rows.indptr)
        if (row_lower[count == 0] > 0).any() or (row_upper[count == 0] < 0).any():
            return None
        single = np.flatnonzero((count == 1) & (remaining > 0))
        if len(single):
            entry = rows.indptr[single]
            limits = row_lower[single], row_upper[single]
            singletons += _tighten(
                lower, upper, rows.indices[entry], kept[single], rows.data[entry], *limits
            )
        keep = (count > 0) & (np.isfinite(row_lower) | np.isfinite(row_upper))
        keep[single] = False
        if not keep.all():
            rows, row_lower, row_upper, kept = (a[keep] for a in (rows, row_lower, row_upper, kept))
        if not len(single):
            break

    copy, first, factor = _parallel_rows(rows)
    merged: list[_Source] = []
    if len(copy):
        keep = np.ones(len(kept), dtype=bool)
        keep[copy] = False
        target, origin = np.cumsum(keep)[first] - 1, kept[copy]
        limits = row_lower[copy], row_upper[copy]
        rows, row_lower, row_upper, kept = (a[keep] for a in (rows, row_lower, row_upper, kept))
        merged = _tighten(row_lower, row_upper, target, origin, factor, *limits)
    if not _reconcile(row_lower, row_upper):
        return None
    for array in (row_lower, row_upper, lower, upper):
        array.flags.writeable = False
    return Presolved(
        rows, row_lower, row_upper, lower, upper, kept, form.rows, (*merged,), (*singletons,)
    )


def _reconcile(lower: Floats, upper: Floats) -> bool:
    """Join bounds that cross by rounding alone, and say whether any room is left."""
    crossed = np.flatnonzero(lower > upper)
    if not np.allclose(lower[crossed], upper[crossed], rtol=ROUNDING, atol=0):
        return False
    lower[crossed] = upper[crossed]
    return not ((lower == np.inf).any() or (upper == -np.inf).any())


def _substitute(
    rows: Sparse, row_lower: Floats, row_upper: Floats, fixed: Bools, values: Floats
) -> Sparse:
    """The rows without their fixed columns, whose activity moves into the rows' bounds."""
    if not fixed.any():
        return rows
    values = np.where(fixed, values, 0.0)
    if values.any():
        activity, size = rows @ values, abs(rows) @ abs(values)
        for bound in (row_lower, row_upper):
            bound -= activity
            bound[abs(bound) <= ROUNDING * size] = 0.0
    rest = rows.copy()
    rest.data[fixed[rest.indices]] = 0.0
    rest.eliminate_zeros()
    return rest


def _tighten(
    lower: Floats, upper: Floats, target: Ints, row: Ints, factor: Floats, low: Floats, high: Floats
) -> list[_Source]:
    """Impose ``low <= factor * target <= high`` on the targets' bounds."""
    sources = []
    for side, bound, tightest in ((1, lower, np.maximum), (-1, upper, np.minimum)):
        limit = np.where(side * factor > 0, low, high) / factor + 0.0
        tighter = np.flatnonzero(side * limit > side * bound[target])
        tightest.at(bound, target[tighter], limit[tighter])
        tighter = tighter[limit[tighter] == bound[target[tighter]]]
        winner = np.full(len(bound), -1)
        winner[target[tighter]] = tighter
        winner = winner[winner >= 0]
        sources.append(_Source(side, target[winner], row[winner], factor[winner]))
    return sources


def _parallel_rows(rows: Sparse) -> tuple[Ints, Ints, Floats]:
    """Each row that is a multiple of another, that other row, and the multiple."""
    if rows.shape[0] < 2:
        return np.empty(0, dtype=int), np.empty(0, dtype=int), np.empty(0)
    # Multiples share the ratio of two random projections, so sorting by it makes them neighbours.
    weights = np.random.default_rng(0).random((2, rows.shape[1]))
    size = rows @ weights[0]
    key = np.arctan2(rows @ weights[1] * np.sign(size), abs(size))
    order = np.argsort(key)
    starts = np.r_[True, np.diff(key[order]) > 1e-11]
    if starts.all():
        return order[:0], order[:0], key[:0]
    first = np.minimum.reduceat(order, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    copy, first = order[order != first], first[order != first]
    copies, firsts = rows[copy].sorted_indices(), rows[first].sorted_indices()
    factor = copies.data[copies.indptr[:-1]] / firsts.data[firsts.indptr[:-1]]
    excess = abs(copies - sp.diags_array(factor) @ firsts) - ROUNDING * abs(copies)
    same = (excess > 0).sum(axis=1) == 0
    return copy[same], first[same], factor[same]
