"""Exact search for pure integer forms with few rows, such as knapsacks, a whole level at a time.

Write the rows as ``Gx <= h``, and take any prices ``y >= 0`` with ``d = c + G'y``. Let ``anchor``
hold each column at the bound that ``d`` prefers. Then for every x,

    c'x = (d'anchor - y'h) + |d|'|x - anchor| + y'(h - Gx).

The first term is a lower bound, and a feasible x pays the other two on top of it. With the duals
of the relaxation as prices, few sets of flips away from the anchor cost less than the incumbent's
excess, and all of them are listed. Poor prices make the list longer, and never the answer wrong.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.highs.tree import cutoff_below
from debias_solvers.form import StandardForm

MOST_ROWS = 16  # each leaves about one column free of charge, which doubles the list
LARGEST = 1024  # bound on a column
BLOCK = 4  # flips that are decided together
# Rounds of growing effort: the partial solutions kept, the flips considered, and the share of
# the allowance that the round before must have cleared, unless the caller is patient.
ROUNDS = ((512, 24, 0.0), (4096, 64, 0.0), (32_768, 256, 0.65))

_SUBSETS = (np.arange(2**BLOCK)[:, None] >> np.arange(BLOCK) & 1).astype(float)


class _Found(NamedTuple):
    flips: Ints | None  # of the best solution within the allowance
    complete: float  # no solution with less excess than this was overlooked


class Enumeration:
    def __init__(self, form: StandardForm, row_scale: Floats) -> None:
        self.lower, self.upper = form.lower, form.upper
        limits = np.r_[form.row_upper, -form.row_lower]
        self.sides = np.flatnonzero(np.isfinite(limits))
        rows = form.rows.toarray()
        self.rows, self.limits = np.r_[rows, -rows][self.sides], limits[self.sides]
        reach = np.abs(self.rows) @ np.maximum(-self.lower, self.upper)
        self.tolerance = 1e-12 * reach + 1e-8 / np.tile(row_scale, 2)[self.sides]
        # A column moves by any sum of its steps 1, 2, 4, ..., the last cut to fit its range.
        powers = 2.0 ** np.arange(np.log2((self.upper - self.lower).max() + 1))
        steps = np.clip((self.upper - self.lower)[:, None] - powers + 1, 0, powers)
        self.column, self.step = np.nonzero(steps)[0], steps[steps > 0]

    @classmethod
    def of(cls, form: StandardForm, row_scale: Floats) -> Self | None:
        bounds = np.array([form.lower, form.upper])
        whole = (bounds == np.round(bounds)).all() and np.abs(bounds).max() <= LARGEST
        pure = (form.integer | (form.lower == form.upper)).all()
        return cls(form, row_scale) if whole and pure and form.n_rows <= MOST_ROWS else None

    def search(
        self, column_costs: Floats, row_duals: Floats, best: Floats | None, patient: bool
    ) -> tuple[Floats | None, bool]:
        """The best solution known after the search, and whether it is proven optimal."""
        prices = np.maximum(np.concatenate([-row_duals, row_duals])[self.sides], 0.0)
        reduced = column_costs + prices @ self.rows
        anchor = np.where(reduced < 0, self.upper, self.lower)
        slack = self.limits - self.rows @ anchor
        bound = column_costs @ anchor - prices @ slack
        moves = np.where(reduced[self.column] < 0, -self.step, self.step)
        charges = reduced[self.column] * moves
        order = np.argsort(charges, kind="stable")

        def allowance() -> float:
            return np.inf if best is None else cutoff_below(column_costs, best) - bound

        complete = np.inf
        for width, count, share in ROUNDS:
            if share and not patient and complete < share * allowance():
                break
            used = order[: min(count, np.searchsorted(charges[order], allowance()))][::-1]
            changes = -(self.rows[:, self.column[used]] * moves[used])
            flips, complete = self._list(charges[used], changes, slack, prices, allowance(), width)
            if flips is not None:
                chosen = used[flips]
                best = anchor + np.bincount(self.column[chosen], moves[chosen], len(anchor))
            left_out = charges[order[len(used)]] if len(used) < len(order) else np.inf
            if best is not None and allowance() <= min(complete, left_out):
                return best, True
        return best, False

    def _list(
        self,
        charges: Floats,
        changes: Floats,
        slack: Floats,
        prices: Floats,
        allowance: float,
        width: int,
    ) -> _Found:
        """Decide the flips, dearest first. ``changes`` holds what each does to the slacks."""
        # The most that the flips still undecided can add to each slack, and take from it.
        gain, loss = np.maximum(changes, 0.0), np.maximum(-changes, 0.0)
        paid, slacks = np.zeros(1), slack[:, None]
        complete, trail = np.inf, []
        for first in range(0, max(len(charges), 1), BLOCK):
            block, rest = slice(first, first + BLOCK), slice(first + BLOCK, None)
            size = len(charges[block])
            subsets = _SUBSETS[: 2**size, :size]
            totals = (paid[:, None] + subsets @ charges[block]).ravel()
            pairs = np.flatnonzero(totals < allowance)
            parent, subset = pairs >> size, pairs & (2**size - 1)
            paid = totals[pairs]
            slacks = slacks.take(parent, 1) + (changes[:, block] @ subsets.T).take(subset, 1)
            excess = paid + prices @ np.maximum(slacks - loss[:, rest].sum(1)[:, None], 0.0)
            mendable = (slacks >= -(gain[:, rest].sum(1) + self.tolerance)[:, None]).all(0)
            keep = np.flatnonzero(mendable & (excess < allowance))
            if len(keep) > width:
                cut = np.partition(excess[keep], width)[width]
                keep, complete = keep[excess[keep] < cut], min(complete, cut)
            if not len(keep):
                return _Found(None, complete)
            paid, slacks = paid[keep], slacks.take(keep, 1)
            trail.append((parent[keep], subset[keep], subsets))
        k, flips = np.argmin(excess[keep]), []
        for parent, subset, subsets in reversed(trail):
            flips.append(subsets[subset[k]])
            k = parent[k]
        return _Found(np.flatnonzero(np.concatenate(flips[::-1])), complete)
