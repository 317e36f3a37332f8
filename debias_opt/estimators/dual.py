"""Stein's correction from one solve, for models with few rows (Gupta and Rusmevichientong, 2021).

With the duals held fixed, each item flips where its own cost crosses its priced column. The items
are then independent, so the variance of the correction is the sum of its squared terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from debias_opt.estimators.base import Method, Score
from debias_opt.estimators.response import Response
from debias_opt.estimators.stein import check_kernel, check_width, sinc
from debias_opt.plans import Plan
from debias_solvers.arrays import Floats

# A Gaussian taper of this many standard errors ends the sinc kernel's tails, where items far from
# the margin would add only noise. It leaves a relative bias of exp(-0.35 / width**2).
_TAPER = 1.5


@dataclass(frozen=True, repr=False)
class DualStein(Method):
    """``bandwidth`` is in standard errors.

    For n costs the default is ``1 / sqrt(1.5 ln n)`` with the sinc kernel, and ``n**(-1/6)`` with
    the box. A ``Regularized`` policy needs none.
    """

    bandwidth: float | None = None
    kernel: Literal["box", "sinc"] = "sinc"

    gives_errors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_width(None, self.bandwidth)
        check_kernel(self.kernel)

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        scores = []
        for plan in plans:
            shares = self._shares(Response(plan))
            noise = plan.task.noise.whiten(plan.exposure, plan.task.estimate)
            errors = {"noise": (noise, noise), "kernel": (shares, shares)}
            scores.append(Score.corrected(plan, shares, errors))
        return scores

    def _shares(self, response: Response) -> Floats:
        n = max(response.count, 2)
        if response.differentiable:
            return response.derivative()
        if self.kernel == "box":
            width = self.bandwidth or n ** (-1 / 6)
            drops = response.drops(width, fixed_duals=True)
            return response.smoothed(drops, np.full(len(drops.index), 0.5 / width))
        drops = response.drops(4 * _TAPER, fixed_duals=True)
        taper = np.exp(-((drops.place / _TAPER) ** 2) / 2)
        width = self.bandwidth or (1.5 * math.log(n)) ** -0.5
        return response.smoothed(drops, sinc(drops.place, width) * taper)
