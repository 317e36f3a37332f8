"""Brings a form's numbers near 1, because HiGHS's tolerances and thresholds are absolute."""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.form import StandardForm

PASSES = 6
SPARED = 3  # factors within 2**3 of 1 are dropped: a well-scaled model stays as written
INFINITE = 1e20  # the usual stand-in for no bound
NEGLIGIBLE = 1e-100  # a bound this small is zero, and a unit made from it could overflow


def typical(values: Floats) -> float:
    """The median size of the nonzero values, which a few huge penalties do not move."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return 1.0
    middle = len(sizes) // 2
    # The floor keeps the largest value far below what HiGHS takes for infinity.
    return float(max(np.partition(sizes, middle)[middle], sizes.max() * 1e-12))


def objective_unit(costs: Floats) -> float:
    """The typical cost, or less where most costs are penalties that would drown the others."""
    sizes = np.abs(costs[costs != 0])
    return min(typical(sizes), max(100 * sizes.min(), 1e-7 * sizes.max())) if len(sizes) else 1.0


def equilibrate(form: StandardForm) -> tuple[Floats, Floats]:
    """Powers of two that multiply each row, and that serve as the unit of each column.

    They minimise the squared logarithms of the entries (Curtis and Reid, 1972), by alternating
    between rows and columns. Integer columns keep their unit.
    """
    entries = form.rows.tocoo()
    size = np.log2(np.abs(entries.data))
    column: Floats = np.zeros(form.n_columns)
    for _ in range(PASSES):
        row = -_means(entries.row, size + column[entries.col], form.n_rows)
        column = -_means(entries.col, size + row[entries.row], form.n_columns)
        column[form.integer] = 0
    if not form.integer.any():
        # Multiplying all rows and dividing all units by one factor leaves the entries alone.
        # Spend that freedom on the bounds.
        shift = _typical_exponent(
            np.concatenate([form.row_lower, form.row_upper, form.lower, form.upper]),
            np.concatenate([row, row, -column, -column]),
        )
        row, column = row - shift, column + shift
    if max(np.abs(row).max(initial=0), np.abs(column).max(initial=0)) <= SPARED:
        return np.ones(form.n_rows), np.ones(form.n_columns)
    return np.exp2(np.round(row)), np.exp2(np.round(column))


def _means(group: Ints, values: Floats, n: int) -> Floats:
    return np.bincount(group, values, n) / np.maximum(np.bincount(group, minlength=n), 1)


def _typical_exponent(bounds: Floats, exponents: Floats) -> float:
    """The lower quartile of the scaled bounds, or less where that would drown the smallest.

    Large bounds often stand for infinity, and tiny ones for zero. Too large a unit hides a
    demand below the tolerance, while the unit as written is always a safe one to come down to.
    """
    real = (np.abs(bounds) > NEGLIGIBLE) & (np.abs(bounds) < INFINITE)
    sizes = np.log2(np.abs(bounds[real])) + exponents[real]
    if not len(sizes):
        return 0.0
    quartile = float(np.quantile(sizes, 0.25))
    return float(np.clip(sizes.min() + SPARED, min(quartile - 10, 0), quartile))
