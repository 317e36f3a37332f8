"""Solves a linear program with few rows on a core of columns near the margin.

Good duals settle all other columns, which wait at their bounds. Pricing them at the core's duals
proves the answer, or calls for a larger core.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.few_rows.guess import Guesser, sample_size
from debias_solvers.engines.few_rows.simplex import Box, Vertex, dual_noise, from_slacks

DIRECT_SHARE = 3  # a core repays picking it only among this many times its size,
DIRECT_ENTRIES = 4000  # and in a batch with this many costs
GROWTH = 4


class Program:
    """``matrix @ x = rhs`` with ``0 <= x <= width``. The last columns are the rows' slacks."""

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
        size = sample_size(n, m)
        if n <= DIRECT_SHARE * size or cost.size <= DIRECT_ENTRIES:
            return from_slacks(self._box, cost)
        return self._near(cost, self._guesser.guess(cost, size / 4), size)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self._box)

    @cached_property
    def _lever(self) -> Floats:
        """Turns a reduced cost into the distance that the duals must move to flip its column."""
        movable = (self.width * self.norms > 0)[: -len(self.matrix)]
        norms = self.norms[: len(movable)]
        return np.asarray(np.divide(1, norms, out=np.full(len(norms), np.inf), where=movable))

    def _near(self, cost: Floats, duals: Floats, size: int) -> Vertex:
        """Solve on the slacks and the ``size`` columns nearest the margin, then on more."""
        box, each, (m, n) = self._box, np.arange(len(cost))[:, None], self.matrix.shape
        if 2 * size > n - m:
            return from_slacks(box, cost)
        work = duals @ self.matrix
        raised = cost < work
        distance = np.abs(np.subtract(cost, work, out=work), out=work)[:, :-m]
        with np.errstate(invalid="ignore"):  # NaN sorts last, with the other idle columns
            distance *= self._lever
        core = np.tile(np.arange(n - m - size, n), (len(cost), 1))
        core[:, :size] = np.sort(distance.argpartition(size, axis=1)[:, :size], axis=1)
        raised[each, core] = False
        x = self.width * raised
        matrix = np.ascontiguousarray(self.matrix.take(core, axis=1).transpose(1, 0, 2))
        rhs = box.rhs - x @ self.matrix.T
        part = from_slacks(
            Box(matrix, self.norms[core], self.width[core], rhs, box.metric), cost[each, core]
        )
        x[each, core] = part.x
        vertex = Vertex(part.optimal.copy(), x, part.duals, core[each, part.basis])

        worth = np.matmul(part.duals, self.matrix, out=work)
        wrong = (cost < worth) != raised
        wrong[each, core] = False
        k, j = np.divmod(np.flatnonzero(wrong), n)
        noise = dual_noise(cost[k, j, None], part.duals[k], self.norms[j, None])[:, 0]
        vertex.optimal[k[(np.abs(cost[k, j] - worth[k, j]) > noise) & (self.width[j] > 0)]] = False
        if (pending := ~vertex.optimal).any():
            # The duals of a core that misses many columns have run far off.
            closer = part.optimal & (np.bincount(k, minlength=len(cost)) < size)
            duals = np.where(closer[:, None], part.duals, duals)
            vertex.update(pending, self._near(cost[pending], duals[pending], GROWTH * size))
        return vertex
