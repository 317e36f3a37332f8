"""Stein's correction from one solve, for models with few rows (Gupta and Rusmevichientong, 2021).

With the duals held fixed, each item flips where its own cost crosses its priced column. The items
are then independent, so the variance of the correction is the sum of its squared terms. With the
Gaussian kernel this is ``JointStein`` in closed form, at the levels ``bandwidth**2`` and four times
that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Literal, Self

import numpy as np

from debias_opt.estimators.base import Method, Score
from debias_opt.estimators.joint import lowest_level
from debias_opt.estimators.response import Response
from debias_opt.estimators.stein import check_kernel, check_width
from debias_opt.plans import Plan
from debias_solvers.arrays import Floats

_REACH = 8.0  # bandwidths, beyond which the Gaussian kernel is negligible
_CELLS = 16_384


@dataclass(frozen=True, repr=False)
class DualStein(Method):
    """``bandwidth`` is in standard errors, and by default falls as the problem grows.

    The box kernel is the paper's. A ``Regularized`` policy needs no kernel.
    """

    bandwidth: float | None = None
    kernel: Literal["gaussian", "box"] = "gaussian"

    gives_errors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_width(None, self.bandwidth)
        check_kernel(self.kernel, "gaussian", "box")

    def settle(self, first: Plan) -> Self:
        if self.bandwidth:
            return self
        response = Response(first)
        if self.kernel == "box":
            return replace(self, bandwidth=response.count ** (-1 / 6))
        return replace(self, bandwidth=default_bandwidth(near_margin(response)))

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        return [self._score(plan) for plan in plans]

    def _score(self, plan: Plan) -> Score:
        assert self.bandwidth, "settle comes first"
        task, width = plan.task, float(self.bandwidth)
        response = Response(plan, task.noise.calibrated)
        smooth, errors = plan.exposure, {}
        if response.differentiable:
            shares = slopes = response.derivative()
        elif self.kernel == "box":
            drops = response.drops(width, fixed_duals=True)
            shares = slopes = response.smoothed(drops, np.full(len(drops.index), 0.5 / width))
        else:
            slopes, shift = _gaussian(response, width)
            shares = slopes + (task.estimate - task.forecast.mean) * shift
            smooth, rest = smooth + shift, task.forecast.stderr * shift
            errors["forecast"] = rest, rest
        noise = task.noise.whiten(smooth, task.estimate)
        return Score.corrected(
            plan, shares, errors | {"noise": (noise, noise), "kernel": (slopes, slopes)}
        )


def near_margin(response: Response) -> int:
    """The items that one standard error would move."""
    if response.differentiable:
        return int(np.count_nonzero(response.derivative()))
    return len(response.drops(1.0, fixed_duals=True).index)


def default_bandwidth(near: int) -> float:
    return round(math.sqrt(lowest_level(near)), 2)


def _gaussian(response: Response, width: float) -> tuple[Floats, Floats]:
    """The smoothed exposure's optimism, and its distance from the exposure itself."""
    drops = response.drops(_REACH * width, fixed_duals=True)
    cell = (np.abs(drops.place) * (_CELLS / (_REACH * width))).astype(int)
    density, tail = (column.take(cell, mode="clip") for column in _kernel())
    shift = np.bincount(
        drops.index, drops.size * np.copysign(1, -drops.place) * tail, len(response.stderr)
    )
    return response.smoothed(drops, density / width), np.asarray(shift, dtype=float)


@cache
def _kernel() -> tuple[Floats, Floats]:
    """The density and tail of normals of widths 1 and 2, extrapolated to 0, as a table."""
    from scipy.special import ndtr

    u = (np.arange(_CELLS) + 0.5) * _REACH / _CELLS
    density = (4 * np.exp(-u * u / 2) - np.exp(-u * u / 8) / 2) / math.sqrt(2 * math.pi)
    return density / 3, (4 * ndtr(-u) - ndtr(-u / 2)) / 3
