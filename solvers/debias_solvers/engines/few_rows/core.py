"""Solves a linear program with few rows on a core of columns near the margin.

A sample of the columns, solved in the same way, gives rough duals. These settle all columns but
the core, which wait at their bounds. Pricing them at the core's duals proves the answer, or calls
for a larger core.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.few_rows import lockstep, simplex
from debias_solvers.engines.few_rows.simplex import DUAL_TOLERANCE, Box, Vertex
from debias_solvers.engines.jit import Kernel, subroutine

THINNING = 8  # columns for each one in the sample
CORE = 5.0  # times sqrt(rows * columns), which is how the sample's error grows
DIRECT_SHARE = 3  # a core repays picking it only among this many times its size
# Up to this size a whole selection takes less time than loading compiled code, let alone compiling.
SMALL_COLUMNS = 1_000


class Program:
    """``matrix @ x = rhs`` with ``0 <= x <= width``. The last columns are the rows' slacks."""

    def __init__(self, matrix: Floats, width: Floats, rhs: Floats) -> None:
        self.matrix, self.width = np.ascontiguousarray(matrix), width
        self.norms: Floats = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        self.box = Box(self.matrix, self.norms, width, rhs, matrix @ matrix.T)
        m, n = matrix.shape
        size = int(CORE * np.sqrt(m * n))
        self.core_size = size = size if n > DIRECT_SHARE * size else n
        # The kernel steps of one solve: its pivots, and the passes over all columns.
        self.effort = (m + 1) * (m + 3) * (size + 3 * m) + (2 * m + 10) * n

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
        if n - m <= SMALL_COLUMNS:
            return lockstep.solve(self.box, cost)
        return self._compiled(cost)

    def _compiled(self, cost: Floats) -> Vertex:
        m, n = self.matrix.shape
        duals: Floats = np.zeros((len(cost), m))
        if self.core_size < n:
            drawn, sample = self._sample
            rough = sample._compiled(cost.take(drawn, axis=1))
            duals = rough.duals * rough.optimal[:, None]
        basis = np.zeros(duals.shape, dtype=np.int64)
        vertex = Vertex(np.zeros(len(cost), dtype=bool), np.empty(cost.shape), duals, basis)
        _solve_all(len(cost) * self.effort, self.box, cost, self.core_size, vertex)
        return vertex

    @cached_property
    def _sample(self) -> tuple[Ints, Program]:
        """Heavy columns are drawn more often, and each is widened to stand for those left out."""
        n = len(self.width) - len(self.matrix)
        weight = (self.width * self.norms)[:n]
        chance = (weight / (weight.mean() or 1) + (weight > 0)) / (2 * THINNING)
        chance = np.r_[np.minimum(chance, 1), np.ones(len(self.matrix))]
        # Under a common seed these could be the very numbers that made the model.
        drawn = np.flatnonzero(np.random.default_rng(0x5EED_C0DE_0B0C).random(len(chance)) < chance)
        width = self.width[drawn] / chance[drawn]
        return drawn, Program(self.matrix.take(drawn, axis=1), width, self.box.rhs)


@Kernel
def _solve_all(box: Box, cost: Floats, size: int, vertex: Vertex) -> None:
    optimal, x, duals, basis = vertex
    for k in range(len(cost)):
        optimal[k] = solve_near(box, cost[k], size, duals[k], x[k], basis[k])


@subroutine
def solve_near(box: Box, cost: Floats, size: int, duals: Floats, x: Floats, basis: Ints) -> bool:
    """Like ``simplex.solve``, on about ``size`` columns nearest the margin, then on more."""
    matrix, norms, width, _, _ = box
    m, n = matrix.shape
    reduced, distance, core = np.empty(n), np.empty(n), np.empty(n, dtype=np.int64)
    start = np.zeros(m)
    while 2 * size < n:
        simplex.reduce(matrix, cost, duals, reduced)
        for j in range(n):  # how far the duals must move to flip the column
            distance[j] = abs(reduced[j]) / (norms[j] * (width[j] > 0))
        for i in range(m):
            start[i], distance[n - m + i] = duals[i], 0.0
        part, own = _restrict(box, cost, reduced, distance, _radius(distance, size), core, x)
        shares, wrong = np.empty(len(own)), n
        if simplex.solve(part, own, duals, shares, basis):
            for place in range(len(own)):
                x[core[place]] = shares[place]
            for i in range(m):
                basis[i] = core[basis[i]]
            wrong = _mispriced(box, cost, reduced, simplex.reduce(matrix, cost, duals, reduced), x)
        if not wrong:
            return True
        if wrong > size:  # the duals of a core that misses many columns have run far off
            for i in range(m):
                duals[i] = start[i]
        size *= 2
    for _ in range(2):
        if simplex.solve(box, cost, duals, x, basis):
            return True
        for i in range(m):
            duals[i] = 0.0
    return False


@subroutine
def _radius(distance: Floats, wanted: int) -> float:
    """One that holds about ``wanted`` distances, or more among ties."""
    radius = 0.1
    for attempt in range(40):
        count = 0
        for j in range(len(distance)):
            count += distance[j] <= radius
        if count > 0.8 * wanted and (count < 1.25 * wanted or attempt > 20):
            break
        radius *= wanted / (count + 1)
    return radius


@subroutine
def _restrict(
    box: Box, cost: Floats, reduced: Floats, distance: Floats, radius: float, core: Ints, x: Floats
) -> tuple[Box, Floats]:
    """The program and costs of the core. Lists it in ``core``, and sets ``x`` outside it."""
    matrix, width = box.matrix, box.width
    m, n = matrix.shape
    rhs, count = np.zeros(m), 0
    for j in range(n):
        x[j] = width[j] * ((reduced[j] < 0) & (distance[j] > radius))
    for j in range(n):
        core[count] = j
        count += x[j] > 0
    for i in range(m):
        left = box.rhs[i]
        for place in range(count):
            left -= matrix[i, core[place]] * x[core[place]]
        rhs[i] = left
    count = 0
    for j in range(n):
        core[count] = j
        count += distance[j] <= radius
    part = Box(np.zeros((m, count)), np.zeros(count), np.zeros(count), rhs, box.metric)
    own = np.zeros(count)
    for place in range(count):
        j = core[place]
        part.norms[place], part.width[place], own[place] = box.norms[j], width[j], cost[j]
        for i in range(m):
            part.matrix[i, place] = matrix[i, j]
    return part, own


@subroutine
def _mispriced(box: Box, cost: Floats, reduced: Floats, reach: float, x: Floats) -> int:
    """Counts the columns that could lower the objective."""
    norms, width, count = box.norms, box.width, 0
    for j in range(len(x)):
        noise = 8 * DUAL_TOLERANCE * (abs(cost[j]) + reach * norms[j])
        count += (reduced[j] > noise) & (x[j] > 0) | (reduced[j] < -noise) & (x[j] < width[j])
    return count
