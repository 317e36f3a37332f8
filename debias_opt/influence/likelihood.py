"""Newton's method and the influence function for a smooth criterion, by central differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from debias_solvers.arrays import Floats

Criterion: TypeAlias = Callable[[Floats], Floats]  # from theta to a number for each sample

BEND = 1e-7  # the second difference that a step aims at, against the spread of the criterion
MAX_STEPS = 8


def approach(each: Criterion, weights: Floats, start: Floats) -> Floats:
    """Come near the minimum from afar."""
    from scipy.optimize import minimize

    unit = _steps(each, weights, start) / np.sqrt(BEND)
    size = each(start).std() or 1.0

    def mean(move: Floats) -> float:
        return float(np.nan_to_num(_mean(each(start + unit * move), weights) / size, nan=np.inf))

    with np.errstate(all="ignore"):
        found: Floats = start + unit * minimize(mean, np.zeros(len(start)), method="BFGS").x
    return found


def minimise(each: Criterion, weights: Floats, theta: Floats) -> Floats:
    """Take Newton steps from near the minimum, for as long as they help."""
    for _ in range(MAX_STEPS):
        values = each(theta)
        moved = theta + weights @ _newton_moves(each, weights, theta)
        gain = _mean(values, weights) - _mean(each(moved), weights)
        if not gain > 0:
            break
        theta = moved
        if gain < 1e-9 * values[weights > 0].std():
            break
    return theta


def influence(each: Criterion, theta: Floats, n: int) -> Floats:
    """``-H^-1 g_i`` for each sample. NaN where the criterion has no derivatives or no curvature."""
    return _newton_moves(each, np.full(n, 1 / n), theta)


def _mean(values: Floats, weights: Floats) -> float:
    return float(weights[weights > 0] @ values[weights > 0])


def _newton_moves(each: Criterion, weights: Floats, theta: Floats) -> Floats:
    sizes = _steps(each, weights, theta)
    steps = np.diag(sizes)

    def gradients(at: Floats) -> Floats:
        found = np.array([each(at + step) - each(at - step) for step in steps]) / 2
        return np.where(weights > 0, found, 0)

    with np.errstate(invalid="ignore"):
        hessian = (
            np.array([gradients(theta + s) - gradients(theta - s) for s in steps]) @ weights / 2
        )
        slopes = gradients(theta)
    if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] <= 0:
        return np.full(slopes.T.shape, np.nan)
    moves: Floats = -np.linalg.solve(hessian, slopes).T * sizes
    return moves


def _steps(each: Criterion, weights: Floats, theta: Floats) -> Floats:
    """A step for each parameter that suits its units."""
    values = each(theta)
    centre, target = _mean(values, weights), BEND * (values[weights > 0].std() or 1.0)
    sizes = 1e-4 * np.where(theta == 0, 1, abs(theta))
    for j, axis in enumerate(np.eye(len(theta))):
        for _ in range(12):
            ends = (_mean(each(theta + sign * sizes[j] * axis), weights) for sign in (1, -1))
            bend = abs(sum(ends) - 2 * centre)
            if target / 100 < bend < target * 100:
                break
            sizes[j] *= 10 if bend <= target else 0.1
    return sizes
