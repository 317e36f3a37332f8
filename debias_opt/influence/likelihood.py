"""Newton's method and the influence function for a smooth criterion, by central differences."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import TypeAlias

import numpy as np

from debias_solvers.arrays import Floats

Criterion: TypeAlias = Callable[[Floats], Floats]  # from theta to a number for each sample

BEND = 1e-7  # the second difference that a step aims at, against the spread of the criterion
MAX_STEPS = 8
SETTLED = 1e-5  # a Newton step of this share of the first one is the last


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
        moved = theta + weights @ Curvature(each, weights, theta).moves(weights, theta)
        gain = _mean(values, weights) - _mean(each(moved), weights)
        if not gain > 1e-15 * _mean(abs(values), weights):  # rounding would drift along a tie
            break
        theta = moved
        if gain < 1e-9 * values[weights > 0].std():
            break
    return theta


class Curvature:
    """The Hessian H of the mean criterion at theta, in units of a step for each parameter."""

    def __init__(self, each: Criterion, weights: Floats, theta: Floats) -> None:
        self._each, self._weights, self._theta = each, weights, theta
        self._values, self._sizes = each(theta), _steps(each, weights, theta)
        self._steps = steps = np.diag(self._sizes)
        hessian = np.diag([self._bend(step) for step in steps])
        for i, j in combinations(range(len(theta)), 2):
            both = self._bend(steps[i] + steps[j])
            hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
        definite = np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0
        self._hessian = hessian
        self._inverse = np.linalg.inv(hessian) if definite else np.full(hessian.shape, np.nan)

    def moves(self, weights: Floats, at: Floats) -> Floats:
        """``-H^-1 g_i`` for each sample. NaN where there are no derivatives or no curvature."""
        with np.errstate(invalid="ignore"):
            slopes = np.array([self._each(at + s) - self._each(at - s) for s in self._steps]) / 2
            moves: Floats = -np.where(weights > 0, slopes, 0).T @ self._inverse * self._sizes
        return moves

    def minimum(self, weights: Floats) -> Floats | None:
        """For nearly the same weights, by Newton steps with this H. None unless they converge."""
        theta, lengths = self._theta, [np.inf]
        for _ in range(MAX_STEPS if self._smooth else 0):
            move = weights @ self.moves(weights, theta)
            lengths.append(float(np.linalg.norm(move / self._sizes)))
            if not lengths[-1] < lengths[-2] / 2:
                break
            theta = theta + move
            if lengths[-1] <= SETTLED * lengths[1]:
                return theta
        return None

    @cached_property
    def _smooth(self) -> bool:
        """At a kink the second difference does not grow with the square of the step."""
        wide = [self._bend(4 * step) / 16 for step in self._steps]
        return np.allclose(wide, self._hessian.diagonal(), rtol=0.1, atol=0)

    def _bend(self, step: Floats) -> float:
        with np.errstate(invalid="ignore"):
            ahead, behind = (self._each(self._theta + s) - self._values for s in (step, -step))
            bend = _mean(ahead + behind, self._weights)
        return bend if np.isfinite(bend) else np.nan


def _mean(values: Floats, weights: Floats) -> float:
    return float(weights[weights > 0] @ values[weights > 0])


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
