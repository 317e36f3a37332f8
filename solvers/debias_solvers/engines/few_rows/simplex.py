"""The long-step dual simplex method for ``min c'x`` over ``Ax = b`` and ``0 <= x <= width``.

In a finite box all duals are feasible: each nonbasic column sits at the bound that the sign of its
reduced cost asks for. So the method needs no first phase, it can start from any guess of the duals,
and one step may carry them past thousands of columns, which merely change bounds. A few steps for
each row suffice. A column's ``room`` is its signed move to the other bound, or zero in the basis.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.jit import subroutine

# Each is relative to the size of the terms that cancel in the quantity tested. The dual tolerance
# is near rounding because costs that differ in the twelfth digit must still be told apart.
PRIMAL_TOLERANCE = 1e-12
DUAL_TOLERANCE = 2e-14
PIVOT_TOLERANCE = 1e-9
ATTEMPTS = 5
NUDGED_ATTEMPT = 2
GOLDEN = 0.6180339887498949


class Box(NamedTuple):
    """The constraints. The last columns are the rows' slacks, each with one entry of 1 or -1."""

    matrix: Floats
    norms: Floats  # of the columns
    width: Floats
    rhs: Floats
    metric: Floats  # about matrix @ matrix', which measures a step of the duals


class Vertex(NamedTuple):
    """The last basis of each solve of a batch, and whether it is proven optimal."""

    optimal: Bools
    x: Floats
    duals: Floats
    basis: Ints

    def member(self, k: int) -> Vertex:
        """The vertex of one problem, with no batch axis."""
        return Vertex(self.optimal[k], self.x[k], self.duals[k], self.basis[k])


def dual_noise(cost: Floats, duals: Floats, norms: Floats) -> Floats:
    """The size below which a reduced cost is zero."""
    reach: Floats = np.abs(duals).max(axis=-1, keepdims=True, initial=0)
    return DUAL_TOLERANCE * (np.abs(cost) + reach * norms)


@subroutine
def combine(weights: Floats, matrix: Floats, total: Floats) -> None:
    """Write ``weights @ matrix`` into ``total``."""
    for j in range(len(total)):
        total[j] = 0.0
    for i in range(len(weights)):
        weight, row = weights[i], matrix[i]
        if weight != 0:
            for j in range(len(total)):
                total[j] += weight * row[j]


@subroutine
def reduce(matrix: Floats, cost: Floats, duals: Floats, reduced: Floats) -> float:
    """Write the reduced costs, and give the size of the largest dual."""
    combine(duals, matrix, reduced)
    for j in range(len(cost)):
        reduced[j] = cost[j] - reduced[j]
    reach = 0.0
    for i in range(len(duals)):
        reach = max(reach, abs(duals[i]))
    return reach


@subroutine
def solve(box: Box, cost: Floats, duals: Floats, x: Floats, basis: Ints) -> bool:
    """Start from ``duals``, write the answer into the last three, and say whether it is proven.

    A row with a nonzero dual starts with a stand-in of no width in the basis, numbered -1.
    """
    matrix, norms, width, rhs, _ = box
    m, n = matrix.shape
    inverse = np.zeros((m, m))  # transposed: it has a column for each basic one
    room, reduced, residual, size = np.zeros(n), np.zeros(n), np.zeros(m), np.zeros(m)
    for i in range(m):
        inverse[i, i] = matrix[i, n - m + i]
        basis[i] = n - m + i if duals[i] == 0 else -1
    for j in range(n):
        room[j] = width[j]
    for attempt in range(ATTEMPTS):
        # Every verdict rests on quantities that are computed anew.
        proven = attempt > 0
        if proven:
            _price(matrix, cost, inverse, basis, duals)
        for i in range(m):
            residual[i], size[i] = rhs[i], abs(rhs[i])
        reach = reduce(matrix, cost, duals, reduced)
        for j in range(n):
            noise = DUAL_TOLERANCE * (abs(cost[j]) + reach * norms[j])
            room[j] = -room[j] if reduced[j] * room[j] < -noise * width[j] else room[j]
        for j in basis:
            if j >= 0:
                room[j] = 0.0
                proven &= abs(reduced[j]) <= 8 * DUAL_TOLERANCE * (abs(cost[j]) + reach * norms[j])
        for j in range(n):
            x[j] = 0.0
            if room[j] < 0:
                x[j] = width[j]
                for i in range(m):
                    residual[i] -= matrix[i, j] * x[j]
                    size[i] += abs(matrix[i, j]) * x[j]
        error = _place(box, inverse, basis, residual, x, size) if proven else residual
        largest, tolerance = 0.0, np.inf
        for i in range(m):
            largest = max(largest, size[i])
        for i in range(m):
            slack = PRIMAL_TOLERANCE * (size[i] + 1e-3 * largest)
            proven &= abs(error[i]) <= slack
            # Clipping every basic column by its tolerance must leave the rows within their slack.
            tolerance = min(tolerance, slack / (2 * m))
        if proven:
            return True
        if attempt == NUDGED_ATTEMPT:
            # Among many exact ties the steps have length zero and can cycle. Nudged costs lead to
            # a vertex that is optimal for the true ones too, or nearly so.
            for j in range(n):
                nudge = 1e-9 * (abs(cost[j]) + (reach if reach > 0 else 1.0) * norms[j])
                reduced[j] += (nudge if room[j] > 0 else -nudge) * (j * GOLDEN % 1.0)
        _pivot(box, tolerance, reduced, residual, inverse, room, basis)
        for j in basis:
            if j < 0:
                return False
    return False


@subroutine
def _price(matrix: Floats, cost: Floats, inverse: Floats, basis: Ints, duals: Floats) -> None:
    """Set the duals at which the basic columns have no reduced cost, and refine them once."""
    m, n = matrix.shape
    errors = np.zeros(m)
    for i in range(m):
        duals[i] = 0.0
    for _ in range(2):
        for k in range(m):
            errors[k] = cost[basis[k]]
            for i in range(m):
                errors[k] -= duals[i] * matrix[i, basis[k]]
        for i in range(m):
            for k in range(m):
                duals[i] += inverse[i, k] * errors[k]
    for j in basis:
        if j >= n - m:
            duals[j - n + m] = 0.0


@subroutine
def _place(
    box: Box, inverse: Floats, basis: Ints, residual: Floats, x: Floats, size: Floats
) -> Floats:
    """Set the basic ``x`` within their bounds, add to the rows' ``size``, and give their error."""
    m = len(basis)
    error, change = np.zeros(m), np.zeros(m)
    for final in range(2):
        combine(error if final else residual, inverse, change)
        for k in range(m):
            j = basis[k]
            x[j] = min(max(x[j] + change[k], 0.0), box.width[j]) if final else change[k]
        for i in range(m):
            error[i] = residual[i]
            for j in basis:
                error[i] -= box.matrix[i, j] * x[j]
                size[i] += final * abs(box.matrix[i, j] * x[j])
    return error


@subroutine
def _pivot(
    box: Box,
    tolerance: float,
    reduced: Floats,
    residual: Floats,
    inverse: Floats,
    room: Floats,
    basis: Ints,
) -> None:
    """Pivot in place until the basic values lie within their bounds, or no step is left."""
    matrix, norms, width, _, metric = box
    m, n = matrix.shape
    alpha, ratio, near = np.zeros(n), np.zeros(n), np.zeros(n, dtype=np.int64)
    row, column, work, length = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m)
    for i in range(m):
        combine(metric[i], inverse, work)
        for k in range(m):
            length[k] += inverse[i, k] * work[k]
    for _ in range(20 + 10 * m):
        # The leaving column has the largest violation per length of its step in reduced costs.
        combine(residual, inverse, work)
        leaving, excess, best = -1, 0.0, -1.0
        for k in range(m):
            violation = work[k] - min(max(work[k], 0.0), width[basis[k]] if basis[k] >= 0 else 0.0)
            score = violation * violation / (abs(length[k]) + 1e-300)
            if (abs(violation) > tolerance or basis[k] < 0) and score > best:
                leaving, excess, best = k, violation, score
        if leaving < 0:
            return

        # Along the leaving row the dual objective rises at the rate |excess|, which falls by
        # alpha * room at each column whose reduced cost changes sign. Go to its peak.
        negligible, sign = 0.0, 1.0 if excess > 0 else -1.0
        for i in range(m):
            row[i] = sign * inverse[i, leaving]
            negligible += PIVOT_TOLERANCE * abs(row[i])
        combine(row, matrix, alpha)
        for j in range(n):
            weight, gap = alpha[j] * room[j], reduced[j] * room[j]
            step = (gap if gap > 0 else 0.0) / weight
            ratio[j] = step if weight > negligible * norms[j] * width[j] else np.inf
        need = abs(excess) - tolerance / 2
        entering = _long_step(matrix, alpha, ratio, need, room, residual, near)
        if entering < 0:
            return
        step, old = ratio[entering], basis[leaving]
        for j in range(n):
            reduced[j] -= step * alpha[j]
        for i in range(m):
            work[i] = matrix[i, entering]
            residual[i] -= work[i] * min(room[entering], 0.0)
            if old >= 0 and excess > 0:
                residual[i] -= matrix[i, old] * width[old]
        if old >= 0:
            room[old] = -sign * width[old]
        basis[leaving], room[entering] = entering, 0.0

        combine(work, inverse, column)
        combine(row, metric, work)
        overlap = alpha[:m]
        combine(work, inverse, overlap)
        pivot = column[leaving]
        column[leaving] -= 1
        for k in range(m):
            column[k] /= sign * pivot
            length[k] += column[k] * (column[k] * sign * overlap[leaving] - 2 * overlap[k])
        for i in range(m):
            for k in range(m):
                inverse[i, k] -= row[i] * column[k]


@subroutine
def _long_step(
    matrix: Floats,
    alpha: Floats,
    ratio: Floats,
    need: float,
    room: Floats,
    residual: Floats,
    near: Ints,
) -> int:
    """Flip columns by rising ``ratio`` up to the one that meets the ``need``; -1 if none does.

    About ``stride`` ratios lie below the least of every so many. They flip all together if they
    fall short of the need, and otherwise the search narrows to them.
    """
    count, stride = len(ratio), 4
    for j in range(count):
        near[j] = j
    while True:
        step, found, weight = 1e300, 0, 0.0
        for k in range(0, count, stride):
            step = min(step, ratio[near[k]])
        for k in range(count):
            j = near[k]
            if ratio[j] <= step:
                near[k], near[found] = near[found], j
                found += 1
                weight += alpha[j] * room[j]
        if not found:
            return -1
        if weight >= need and stride > 1:
            count, stride = found, max(min(stride, found) // 3, 1)
            continue
        for k in range(found):
            j = near[k]
            need -= alpha[j] * room[j]
            if need <= 0:
                return int(j)
            for i in range(len(residual)):
                residual[i] -= matrix[i, j] * room[j]
            room[j], ratio[j] = -room[j], np.inf
        stride = min(3 * stride, count // 3 + 1)
