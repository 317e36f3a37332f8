"""The parametric simplex method (Gass and Saaty, 1955), for many costs from one tableau.

As a cost moves by t, the reduced costs are ``reduced + t * slope``. The first to change sign
enters, and the exposure steps. The tableau is never rewritten: a pivot on entry p of ``row`` r
and ``column`` q subtracts ``(column + e_r)(row - e_q)' / p`` from it, so the k-th pivot of a walk
rebuilds one row and one column from the first tableau and k such terms.
"""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.jit import Kernel, subroutine

DUAL_SLACK = 1e-11
PRIMAL_SLACK = 1e-10
ZERO = 1e-9  # for slopes and entries
UNSTABLE = 1e-7  # a pivot this small against its column would spoil the later ones


@Kernel
def follow(
    entries: Floats,
    reduced_costs: Floats,
    directions: Floats,
    values: Floats,
    lower: Floats,
    upper: Floats,
    starts: Ints,
    variables: Ints,
    weights: Floats,
    reach: Floats,
    longest: int,
) -> tuple[Floats, Ints]:
    """Move the cost of each sparse row of exposures by its ``reach``.

    Variables are numbered basic first. ``directions`` says which way each nonbasic one can move.
    Returns a row of (walk, move, drop) for each step, and each walk's number of pivots, which
    is -1 where it was unbounded, too long or unstable.
    """
    m, n = entries.shape
    rows, columns = np.empty((longest, n)), np.empty((longest, m))
    pivots = np.zeros(len(reach), np.int64)
    steps, count = np.empty((64, 3)), 0
    slope = np.empty(n)
    for walk in range(len(reach)):
        sign, end = np.sign(reach[walk]), abs(reach[walk])
        slope[:] = 0.0
        for k in range(starts[walk], starts[walk + 1]):
            if variables[k] < m:
                _subtract(slope, -sign * weights[k], entries[variables[k]])
            else:
                slope[variables[k] - m] += sign * weights[k]
        q = _entering(reduced_costs, slope, directions, end)
        if q < 0:
            continue
        reduced, direction, value = reduced_costs.copy(), directions.copy(), values.copy()
        basic, nonbasic = np.arange(m), np.arange(m, m + n)
        t, terms = 0.0, 0
        while q >= 0:
            t = min(max(t, -reduced[q] / slope[q]), end)
            row, column, entering = rows[terms], columns[terms], nonbasic[q]
            for i in range(m):
                column[i] = entries[i, q]
            _subtract_terms(column, rows[:terms, q], columns)
            span = upper[entering] - lower[entering]
            r, length = _leaving(column, direction[q], span, value, basic, lower, upper)
            pivots[walk] += 1
            if length == np.inf or terms + 1 == longest or pivots[walk] > 20 * longest:
                pivots[walk] = -1
                break
            if length > PRIMAL_SLACK:
                if count == len(steps):
                    steps = np.concatenate((steps, steps))
                steps[count, 0], steps[count, 1] = walk, sign * t
                steps[count, 2] = length * abs(slope[q])
                count += 1
            _subtract(value, -direction[q] * length, column)
            if r < 0:
                direction[q] = -direction[q]
            else:
                pivot, leaving = column[r], basic[r]
                start = lower[entering] if direction[q] > 0 else upper[entering]
                value[r] = start + direction[q] * length
                fixed = lower[leaving] == upper[leaving]
                direction[q] = 0.0 if fixed else -np.sign(direction[q] * pivot)
                basic[r], nonbasic[q] = entering, leaving
                for j in range(n):
                    row[j] = entries[r, j]
                _subtract_terms(row, columns[:terms, r], rows)
                row[q] -= 1.0
                _subtract(reduced, reduced[q] / pivot, row)
                _subtract(slope, slope[q] / pivot, row)
                column[r] += 1.0
                for i in range(m):
                    column[i] /= pivot
                terms += 1
            q = _entering(reduced, slope, direction, end)
    return steps[:count], pivots


@subroutine
def _subtract(target: Floats, factor: float, source: Floats) -> None:
    if factor != 0.0:
        for i in range(len(target)):
            target[i] -= factor * source[i]


@subroutine
def _subtract_terms(target: Floats, factors: Floats, sources: Floats) -> None:
    """Subtract ``factors @ sources``, four rows to a pass since memory sets the pace."""
    used = np.flatnonzero(factors)
    whole = len(used) - len(used) % 4
    for k in range(0, whole, 4):
        a, b, c, d = used[k], used[k + 1], used[k + 2], used[k + 3]
        fa, fb, fc, fd = factors[a], factors[b], factors[c], factors[d]
        sa, sb, sc, sd = sources[a], sources[b], sources[c], sources[d]
        for i in range(len(target)):
            target[i] -= fa * sa[i] + fb * sb[i] + fc * sc[i] + fd * sd[i]
    for k in used[whole:]:
        _subtract(target, factors[k], sources[k])


@subroutine
def _entering(reduced: Floats, slope: Floats, direction: Floats, end: float) -> int:
    """The first reduced cost to change sign before ``end``, the steepest among ties, or -1."""
    q = -1
    for j in range(len(slope)):
        rate = direction[j] * slope[j]
        room = direction[j] * reduced[j] + DUAL_SLACK
        if room + end * rate < 0.0 and rate < -ZERO:
            q, end = j, -room / rate
    return q


@subroutine
def _leaving(
    column: Floats,
    direction: float,
    span: float,
    value: Floats,
    basic: Ints,
    lower: Floats,
    upper: Floats,
) -> tuple[int, float]:
    """The row that blocks first, or -1 for the entering variable's own bound, and the step.

    Slack in the bounds favours large pivots. The step is infinite where none is safe.
    """
    r, limit, length, largest = -1, span, span, 0.0
    for i in range(len(column)):
        rate = direction * column[i]
        size = abs(rate)
        if size > ZERO:
            largest = max(largest, size)
            room = upper[basic[i]] - value[i] if rate > 0 else value[i] - lower[basic[i]]
            room = max(room, 0.0)
            if room + PRIMAL_SLACK < limit * size:
                r, limit, length = i, (room + PRIMAL_SLACK) / size, room / size
    if r >= 0 and abs(column[r]) < UNSTABLE * max(largest, 1.0):
        return r, np.inf
    return r, length
