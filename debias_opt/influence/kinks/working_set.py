"""Solves a model of hinges on the terms that are near their kinks, and proves the answer.

Each other term stands in by the piece that it is on, which is never above it. An optimum that
crosses none of their kinks is therefore one of the whole model.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from debias_opt.influence.kinks.hinges import Hinges, compact
from debias_opt.influence.kinks.pivoting import FREE, Corner, Objective, dense_rows, descend, times
from debias_solvers.arrays import Bools, Floats, Ints

PENALTY = 1e7  # on breaking a constraint, against the sum of all other slopes
SHIFT = 1e-11  # moves the kinks apart while pivoting, so that equal samples cannot cause a cycle
ON_KINK = 1e-9  # a gap below this share of its terms
MARGINS = 1.5, 3.0, np.inf  # times the farthest that a term has moved so far, at each attempt


class Solved(NamedTuple):
    """A batch of answers.

    Attributes:
        optimal: Whether it is a proven optimum, where constraints may be broken at a high price.
        feasible: Whether it is so and breaks none.
        tied: Whether a sample's kink that it rests on could be left at no cost.
        value: Its objective, but for a constant.
    """

    corner: Corner
    optimal: Bools
    feasible: Bools
    tied: Bools
    value: Floats

    @classmethod
    def failed(cls, corner: Corner) -> Solved:
        flags = np.zeros((3, len(corner.z)), dtype=bool)
        return cls(corner, flags[0], flags[1], flags[2], np.full(len(corner.z), np.inf))

    def take(self, members: Ints) -> Solved:
        parts: Any = (part[members] for part in self[1:])
        return Solved(self.corner.take(members), *parts)

    def put(self, members: Ints, other: Solved) -> None:
        self.corner.put(members, other.corner)
        self.optimal[members], self.feasible[members] = other.optimal, other.feasible
        self.tied[members], self.value[members] = other.tied, other.value


class WorkingSet:
    """``reach`` is the farthest that each of the samples' terms has moved, and grows in place."""

    def __init__(self, hinges: Hinges, reach: Floats) -> None:
        self._hinges = hinges
        sizes, rule = abs(hinges.offset), hinges.first_rule
        own, rules = (part[(part > 0) & (part < 1e20)] for part in (sizes[:rule], sizes[rule:]))
        # A size for z, which errs low, since large offsets may belong to idle terms.
        self._typical = min([*rules, *(np.quantile(own, [0.05]) if len(own) else ())], default=1.0)
        self._shift = SHIFT * np.random.default_rng(0).uniform(1, 2, len(sizes))
        self._reach = reach
        self._slopes = hinges.loading.sum(axis=1) + np.linalg.norm(hinges.linear, axis=1)
        self._curvature = hinges.outside.matrix.toarray()
        self._by_term = hinges.loading.T.tocsr()

    def objective(self, weights: Floats) -> Objective:
        """For each row of weights on the samples."""
        hinges, count = self._hinges, len(weights)
        size = weights @ self._slopes + np.linalg.norm(hinges.outside.linear)
        terms = np.ascontiguousarray((self._by_term @ weights.T).T)
        terms[:, hinges.first_rule : FREE] = PENALTY * size[:, None]
        curvature = np.tile(self._curvature, (count, 1, 1)) if self._curvature.any() else None
        return Objective(terms, weights @ hinges.linear + hinges.outside.linear, curvature, size)

    def solve(self, objective: Objective, start: Corner, offset: Floats | None = None) -> Solved:
        """``start`` has one corner or one for each objective. ``offset`` replaces the model's."""
        hinges, count = self._hinges, len(objective.size)
        offset = (hinges.offset if offset is None else offset).reshape(-1, len(hinges.offset))
        gaps = start.z @ hinges.matrix.T - (offset + self._shift * (abs(offset) + self._typical))
        warm, left, rule = start.z.any(), np.arange(count), hinges.first_rule
        solved = Solved.failed(start.take(left % len(gaps)))
        for margin in MARGINS if warm and self._reach.any() else MARGINS[-1:]:
            own = left % len(gaps)
            near = np.ones(gaps.shape[1], dtype=bool)
            near[:rule] = abs(gaps[:, :rule]).min(axis=0) / margin <= self._reach
            near[start.slots] = True
            found = self._attempt(
                objective if len(left) == count else objective.take(left),
                start.take(own),
                gaps if len(gaps) == 1 else gaps[own],
                offset if len(offset) == 1 else offset[left],
                np.flatnonzero(near),
            )
            if warm:
                moves = (found.corner.z - start.z[own]) @ hinges.matrix.T
                np.maximum(self._reach, abs(moves[:, :rule]).max(axis=0), out=self._reach)
            solved.put(left, found)
            if not len(left := left[~found.optimal]) or near.all():
                break
        return solved

    def _attempt(
        self, objective: Objective, start: Corner, gaps: Floats, offset: Floats, near: Ints
    ) -> Solved:
        matrix, count = self._hinges.matrix, len(start.z)
        above = np.repeat(gaps > 0, count // len(gaps), axis=0)
        above[:, near] = False
        folded = objective._replace(
            weights=objective.weights.take(near, axis=1),
            linear=objective.linear + (objective.weights * above) @ matrix,
        )
        slots = np.where(start.slots == FREE, FREE, np.searchsorted(near, start.slots))
        gaps = np.repeat(gaps[:, near], count // len(gaps), axis=0)
        end, above[:, near], optimal = descend(
            compact(matrix[near]), gaps, folded, start._replace(slots=slots)
        )
        end = end._replace(slots=np.where(end.slots == FREE, FREE, near[end.slots]))
        return self._proven(objective, end, above, offset, optimal)

    def _proven(
        self, objective: Objective, end: Corner, above: Bools, offset: Floats, optimal: Bools
    ) -> Solved:
        """Move onto the true kinks, and test the optimality conditions of the whole model."""
        matrix, rule, held = self._hinges.matrix, self._hinges.first_rule, end.slots != FREE
        slots = np.arange(len(above))[:, None], end.slots
        rows = dense_rows(matrix, end.slots)
        misses = times(rows, end.z) - np.broadcast_to(offset, above.shape)[slots]
        z = end.z - times(end.edges.mT, misses)
        gaps = z @ matrix.T - offset
        room = ON_KINK * (np.linalg.norm(z, axis=1, keepdims=True) + 0.1 * self._typical)
        wrong = ((gaps > 0) != above) & (abs(gaps) > room)
        optimal = optimal & ~wrong.any(axis=1) & (abs(gaps[slots]) <= room).all(axis=1)

        gradient, level = objective.gradient(matrix, end.z, above)
        caps = objective.weights[slots]
        pulls = np.clip(-times(end.edges, gradient), 0, caps)
        rest = np.linalg.norm(gradient + times(rows.mT, pulls), axis=1)
        optimal &= rest <= 1e3 * level
        spare = np.minimum(pulls, caps - pulls) / np.linalg.norm(end.edges, axis=2)
        tied = (held & (end.slots < rule) & (spare <= level[:, None])).any(axis=1)

        gaps[:, rule:] *= gaps[:, rule:] > room
        value = np.einsum("bt,bt->b", objective.weights, np.maximum(gaps, 0))
        bend = 0 if objective.curvature is None else times(objective.curvature, z) / 2
        value += ((objective.linear + bend) * z).sum(axis=1)
        feasible = optimal & ~(above[:, rule:] * objective.weights[:, rule:]).any(axis=1)
        return Solved(end._replace(z=z), optimal, feasible, tied, value)
