"""Exact search for pure integer forms with few rows, such as knapsacks, a whole level at a time.

Write the rows as ``Gx <= h``, and take any prices ``y >= 0`` with ``d = c + G'y``. Let ``anchor``
hold each column at the bound that ``d`` prefers, and each pick-one group at its best member. Then
for every x,

    c'x = (d'anchor - y'h) + d'(x - anchor) + y'(h - Gx).

The first term is a lower bound, and a feasible x pays the other two on top of it. With the duals
of the relaxation as prices, few sets of flips away from the anchor cost less than the incumbent's
excess, and all of them are listed. Poor prices make the list longer, and never the answer wrong.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.few_rows.structure import find_groups
from debias_solvers.engines.highs.tree import cutoff_below
from debias_solvers.engines.presolve import ROUNDING, presolve
from debias_solvers.form import StandardForm

MOST_ROWS = 16  # each leaves about one column free of charge, which doubles the list
LARGEST = 1024  # bound on a column
BLOCK = 16  # ways to decide the flips that are decided together
# Rounds of growing effort: the partial solutions kept, the flips considered, and the share of
# the allowance that the round before must have cleared.
Rounds = Sequence[tuple[int, int, float]]


class _Found(NamedTuple):
    flips: Ints | None  # of the best solution within the allowance
    complete: float  # no solution with less excess than this was overlooked


@dataclass(frozen=True, eq=False)
class Enumeration:
    """One spare column, the last, has no cost and no entries, and stands for picking nothing.

    Flip k moves ``column[k]`` by ``step[k]``. The groups' flips come first, group after group from
    ``starts``, and each picks its column. A solution takes at most one flip of each ``owner``.
    """

    rows: Floats
    limits: Floats
    tolerance: Floats
    sides: Ints  # each row's place among the presolved upper limits, and then the lower ones
    bounds: Floats
    column: Ints
    step: Floats
    owner: Ints
    starts: Ints
    picks: int  # flips that belong to groups

    @classmethod
    def of(cls, form: StandardForm, row_scale: Floats) -> Self | None:
        tidy = presolve(form)
        if tidy is None or not (form.integer | (tidy.lower == tidy.upper)).all():
            return None
        groups, spare = find_groups(tidy), form.n_columns
        single = np.bincount(groups.owner, abs(groups.amount - 1) > ROUNDING, len(groups.rows)) == 0
        members, optional = groups.members[single[groups.owner]], single & ~groups.exact
        coupling = np.delete(np.arange(len(tidy.kept)), groups.rows[single])
        bounds = np.array([np.r_[tidy.lower, 0], np.r_[tidy.upper, 0]])
        bounds[:, members] = 0
        whole = (bounds == np.round(bounds)).all() and np.abs(bounds).max() <= LARGEST
        if not whole or len(coupling) > MOST_ROWS:
            return None

        group = np.r_[groups.owner[single[groups.owner]], np.flatnonzero(optional)]
        picked = np.r_[members, np.full(optional.sum(), spare)][np.argsort(group, kind="stable")]
        _, starts, owner = np.unique(np.sort(group), return_index=True, return_inverse=True)
        # Any other column moves by a sum of its steps 1, 2, 4, ..., the last cut to fit its range.
        span = bounds[1] - bounds[0]
        powers = 2.0 ** np.arange(np.log2(span.max() + 1))
        steps = np.clip(span[:, None] - powers + 1, 0, powers)
        loose = np.nonzero(steps)[0]

        both = np.r_[coupling, len(tidy.kept) + coupling]
        limits = np.r_[tidy.row_upper, -tidy.row_lower][both]
        finite = np.isfinite(limits)
        rows = np.c_[tidy.rows[coupling].toarray(), np.zeros(len(coupling))]
        rows = np.r_[rows, -rows][finite]
        reach = np.abs(rows) @ np.maximum(np.abs(bounds).max(axis=0), 1)
        return cls(
            rows,
            limits[finite],
            1e-12 * reach + 1e-8 / np.tile(row_scale[coupling], 2)[finite],
            both[finite],
            bounds,
            np.r_[picked, loose],
            np.r_[np.ones(len(picked)), steps[steps > 0]],
            np.r_[owner, len(starts) + np.arange(len(loose))],
            starts,
            len(picked),
        )

    def prices(self, row_duals: Floats) -> Floats:
        signed: Floats = np.concatenate([-row_duals, row_duals])[self.sides]
        return signed.clip(0.0)

    def with_row(self, row: Floats, limit: float) -> Self:
        """The same with ``row @ x <= limit`` as well, for whole entries. Its price comes last."""
        return replace(
            self,
            rows=np.vstack([self.rows, np.append(row, 0.0)]),
            limits=np.append(self.limits, limit),
            tolerance=np.append(self.tolerance, 0.5),
        )

    def search(
        self, column_costs: Floats, prices: Floats, best: Floats | None, rounds: Rounds
    ) -> tuple[Floats | None, bool]:
        """The best solution known after the search, and whether no other is better."""
        reduced = np.append(column_costs, 0.0) + prices @ self.rows
        anchor, moves, left = self._anchor(reduced)
        slack = self.limits - self.rows @ anchor
        bound = float(column_costs @ anchor[:-1] - prices @ slack)
        charges = reduced[self.column] * moves - reduced[left]
        charges[self.column == left] = np.inf  # a group's own pick
        order = np.argsort(charges, kind="stable")

        def allowance() -> float:
            return np.inf if best is None else cutoff_below(column_costs, best) - bound

        complete = np.inf
        for width, count, share in rounds:
            if share and complete < share * allowance():
                break
            cheap = order[: min(count, np.searchsorted(charges[order], allowance()))]
            used, blocks = _in_blocks(cheap, self.owner[cheap])
            changes = self.rows[:, left[used]] - self.rows[:, self.column[used]] * moves[used]
            flips, complete = self._list(
                blocks, charges[used], changes, slack, prices, allowance(), width
            )
            if flips is not None:
                chosen, n = used[flips], len(anchor)
                gained = np.bincount(self.column[chosen], moves[chosen], n)
                best = (anchor + gained - np.bincount(left[chosen], minlength=n))[:-1]
            left_out = charges[order[len(used)]] if len(used) < len(order) else np.inf
            if best is not None and allowance() <= min(complete, left_out):
                return best, True
        return best, False

    def _anchor(self, reduced: Floats) -> tuple[Floats, Floats, Ints]:
        """The anchor, each flip's move, and the column that the flip gives up."""
        anchor = np.where(reduced < 0, self.bounds[1], self.bounds[0])
        moves = np.where(reduced[self.column] < 0, -self.step, self.step)
        left = np.full(len(moves), len(anchor) - 1)
        if self.picks:
            members, owner = self.column[: self.picks], self.owner[: self.picks]
            picked = members[np.lexsort((reduced[members], owner))[self.starts]]
            anchor[picked], moves[: self.picks], left[: self.picks] = 1.0, 1.0, picked[owner]
        return anchor, moves, left

    def _list(
        self,
        blocks: list[Floats],
        charges: Floats,
        changes: Floats,
        slack: Floats,
        prices: Floats,
        allowance: float,
        width: int,
    ) -> _Found:
        """Decide the flips block by block. ``changes`` holds what each does to the slacks."""
        ends = itertools.accumulate((ways.shape[1] for ways in blocks), initial=0)
        parts = list(itertools.starmap(slice, itertools.pairwise(ends)))
        effects = [changes[:, part] @ ways.T for part, ways in zip(parts, blocks, strict=True)]
        # The most that the blocks after each one can take from each slack, and add to it.
        extremes = np.array([(effect.min(1), effect.max(1)) for effect in effects])
        after = (np.cumsum(extremes[::-1], axis=0)[::-1] - extremes)[..., None]
        paid, slacks = np.zeros(1), slack[:, None]
        complete, trail = np.inf, []
        for part, ways, effect, (loss, gain) in zip(parts, blocks, effects, after, strict=True):
            totals = (paid[:, None] + ways @ charges[part]).ravel()
            pairs = np.flatnonzero(totals < allowance)
            parent, way = np.divmod(pairs, len(ways))
            paid = totals[pairs]
            slacks = slacks.take(parent, 1) + effect.take(way, 1)
            excess = paid + prices @ np.maximum(slacks + loss, 0.0)
            mendable = (slacks >= -(gain + self.tolerance[:, None])).all(0)
            keep = np.flatnonzero(mendable & (excess < allowance))
            if len(keep) > width:
                cut = np.partition(excess[keep], width)[width]
                keep, complete = keep[excess[keep] < cut], min(complete, cut)
            if not len(keep):
                return _Found(None, complete)
            paid, slacks = paid[keep], slacks.take(keep, 1)
            trail.append((parent[keep], way[keep], ways))
        k, flips = np.argmin(excess[keep]), []
        for parent, way, ways in reversed(trail):
            flips.append(ways[way[k]])
            k = parent[k]
        return _Found(np.flatnonzero(np.concatenate(flips[::-1])), complete)


def _in_blocks(flips: Ints, owner: Ints) -> tuple[Ints, list[Floats]]:
    """The flips owner by owner, the dearest first, and the ways to decide each block of them."""
    owned: dict[int, list[int]] = {}
    for flip, key in zip(flips.tolist(), owner.tolist(), strict=True):
        owned.setdefault(key, []).append(flip)
    rivals = list(owned.values())[::-1]
    blocks: list[tuple[int, ...]] = [()]
    for choices in (len(each) + 1 for each in rivals):
        if blocks[-1] and math.prod(blocks[-1]) * choices > BLOCK:
            blocks.append(())
        blocks[-1] += (choices,)
    return np.array(list(itertools.chain(*rivals)), int), list(map(_ways, blocks))


@lru_cache(64)
def _ways(choices: tuple[int, ...]) -> Floats:
    """A row for each way to take at most one flip of each owner, and a column for each flip."""
    options = (np.eye(count, count - 1, -1).tolist() for count in choices)
    return np.array([list(itertools.chain(*way)) for way in itertools.product(*options)])
