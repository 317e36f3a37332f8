"""Solves a linear program with few rows on a core of columns near the margin.

A random sample of s columns estimates the duals to within about ``s^(-1/2)``. That settles all but
``n s^(-1/2)`` columns, so a sample and a core of the order of ``n^(2/3)`` balance. The rest wait at
their bounds, and pricing them at the core's duals proves the answer or brings them in.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.few_rows.simplex import (
    Box,
    Vertex,
    dual_noise,
    dual_simplex,
    left_product,
    product,
)

DIRECT_SHARE = 6  # a core must leave out this many times its size to repay picking it


def core_size(n: int, m: int) -> int:
    return int(max(np.sqrt(m) * n ** (2 / 3), 20 * m, 200))


def draw(weight: Floats, size: int) -> tuple[Ints, Floats]:
    """About ``size`` items, more likely the more they weigh, and the chance that each had."""
    share = (weight / (weight.sum() or 1) + (weight > 0) / len(weight)) / 2
    chance = np.minimum(size * share, 1)
    drawn = np.flatnonzero(np.random.default_rng(0).random(len(weight)) < chance)
    return drawn, chance[drawn]


class Program:
    """``matrix @ x = rhs`` with ``0 <= x <= width``. The last columns are the rows' slacks.

    Each answer depends on its own costs alone.
    """

    def __init__(self, matrix: Floats, width: Floats, rhs: Floats) -> None:
        self.matrix, self.width = matrix, width
        self.norms: Floats = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        arrays = matrix, self.norms, width, rhs, matrix @ matrix.T
        self._box = Box(*(array[None] for array in arrays))

    @classmethod
    def between(cls, matrix: Floats, width: Floats, low: Floats, high: Floats) -> Program:
        """For ``low <= matrix @ x <= high``. Each slack counts from its row's smaller bound."""
        from_high = np.abs(high) <= np.abs(low)
        rhs = np.where(from_high, high, low)
        beyond_reach = 2 * (np.abs(rhs) + width.sum() * np.abs(matrix).max(initial=0)) + 1
        return cls(
            np.hstack([matrix, np.diag(np.where(from_high, 1.0, -1.0))]),
            np.r_[width, np.minimum(high - low, beyond_reach)],
            rhs,
        )

    def solve(self, cost: Floats) -> Vertex:
        """A vertex for each row of ``cost``."""
        m, n = self.matrix.shape
        if not m:
            none = np.zeros((len(cost), 0), dtype=int)
            return Vertex(np.ones(len(cost), dtype=bool), self.width * (cost < 0), 1.0 * none, none)
        size = core_size(n, m)
        if n <= DIRECT_SHARE * size:
            slacks = np.tile(np.arange(n - m, n), (len(cost), 1))
            return dual_simplex(self._box, cost, slacks, np.tile(self.width, (len(cost), 1)))
        drawn, sample = self._sample
        guess = sample.solve(cost[:, drawn])
        reduced = self._price(cost, guess.duals)
        room = np.copysign(self.width, reduced)
        return self._improve(cost, reduced, drawn[guess.basis], room, size)

    @cached_property
    def _sample(self) -> tuple[Ints, Program]:
        """Each drawn column is widened to stand for those that were not."""
        m, n = self.matrix.shape
        drawn, chance = draw((self.width * self.norms)[:-m], core_size(n, m))
        drawn, chance = np.r_[drawn, n - m : n], np.r_[chance, np.ones(m)]
        width = self.width[drawn] / chance
        return drawn, Program(self.matrix.take(drawn, axis=1), width, self._box.rhs[0])

    @cached_property
    def _ruler(self) -> tuple[Floats, Floats]:
        """Turns ``reduced * room`` into the distance that the duals must move to flip a column."""
        weight = self.width * self.norms
        idle = np.where(weight > 0, 0.0, np.inf)
        idle[-len(self.matrix) :] = -np.inf
        return 1 / np.where(weight > 0, weight, 1.0), idle

    def _price(self, cost: Floats, duals: Floats) -> Floats:
        reduced = left_product(duals, self._box.matrix)
        return np.subtract(cost, reduced, out=reduced)

    def _improve(
        self, cost: Floats, reduced: Floats, basis: Ints, room: Floats, size: int
    ) -> Vertex:
        """Solve on the ``size`` columns that are mispriced or nearest to it, then on more."""
        box, each = self._box, np.arange(len(cost))[:, None]
        if 2 * size > cost.shape[1]:
            return dual_simplex(box, cost, basis, room)
        distance = reduced * room
        distance *= self._ruler[0]
        distance += self._ruler[1]
        distance[each, basis] = -np.inf
        core = np.sort(distance.argpartition(size, axis=1)[:, :size], axis=1)
        x = np.maximum(np.negative(room, out=distance), 0.0, out=distance)
        x[each, core] = 0.0
        matrix = np.ascontiguousarray(self.matrix.take(core, axis=1).transpose(1, 0, 2))
        rhs, width = box.rhs - product(box.matrix, x), self.width[core]
        part = dual_simplex(
            Box(matrix, self.norms[core], width, rhs, box.metric),
            cost[each, core],
            (core[:, None] == basis[:, :, None]).argmax(axis=2),
            np.copysign(width, room[each, core]),
        )
        x[each, core] = part.x
        vertex = Vertex(part.optimal.copy(), x, part.duals, core[each, part.basis])

        solved = part.optimal  # the duals of an infeasible core have run far off
        repriced = self._price(cost, part.duals)
        wrong = np.signbit(repriced) != np.signbit(room)
        wrong[each, core] = False
        k, j = np.divmod(np.flatnonzero(wrong), cost.shape[1])
        noise = dual_noise(cost[k, j, None], part.duals[k], self.norms[j, None])[:, 0]
        vertex.optimal[k[(np.abs(repriced[k, j]) > noise) & (self.width[j] > 0)]] = False
        if not vertex.optimal.all():
            reduced[solved], basis[solved] = repriced[solved], vertex.basis[solved]
            room[solved] = np.where(2 * x[solved] > self.width, -self.width, self.width)
            pending = ~vertex.optimal
            state = (array[pending] for array in (cost, reduced, basis, room))
            vertex.update(pending, self._improve(*state, size=2 * size))  # type: ignore[misc]
        return vertex
