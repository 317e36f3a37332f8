"""The Stein correction, one cost at a time (Gupta, "Optimization in the Small-Data, Large-Scale
Regime").

Stein's lemma gives ``E[mu'y] = E[Z'y - sum(sigma_j**2 * dy_j/dZ_j)]``. A linear model's decision
moves in steps, so a kernel stands in for the derivative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from debias_opt.estimators.base import Method, Score
from debias_opt.estimators.response import Response
from debias_opt.plans import Plan
from debias_opt.settings import require_number
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError

_SINC_REACH = 30.0  # standard errors; the kernel's tails fall only as 1 / u


def check_width(step: float | None, bandwidth: float | None) -> None:
    if step is not None and bandwidth is not None:
        raise DataError("Give step (in cost units) or bandwidth (in standard errors), not both.")
    for name, value in ("step", step), ("bandwidth", bandwidth):
        if value is not None:
            require_number(value, name, least=0, strict=True)


def check_kernel(kernel: str, *known: str) -> None:
    if not (isinstance(kernel, str) and kernel in known):
        raise DataError(f"kernel must be {' or '.join(map(repr, known))}, but is {kernel!r}.")


def widths(
    response: Response, step: float | None, bandwidth: float | None, default: float
) -> Floats:
    """For each cost, in its standard errors."""
    if step is not None:
        return response.in_errors(float(step))
    return np.full(len(response.stderr), float(bandwidth or default))


def _sinc(u: Floats, width: Floats | float) -> Floats:
    return np.asarray(np.sinc(u / (np.pi * width)) / (np.pi * width))


@dataclass(frozen=True, repr=False)
class Stein(Method):
    """``Stein(step=h)`` is the central difference of the chapter's Eq. (9), exactly.

    Attributes:
        step: The kernel's width in cost units.
        bandwidth: The same in standard errors. For n costs the default is ``n**(-1/6)`` with the
            box kernel, and ``1 / sqrt(2 ln n)`` with the sinc kernel. Where a quadratic
            term holds every exposure, the default is the exact derivative.
    """

    step: float | None = None
    bandwidth: float | None = None
    kernel: Literal["box", "sinc"] = "box"

    def __post_init__(self) -> None:
        check_width(self.step, self.bandwidth)
        check_kernel(self.kernel, "box", "sinc")

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        return [Score.corrected(plan, self._shares(Response(plan))) for plan in plans]

    def _shares(self, response: Response) -> Floats:
        n = response.count
        if self.step is None and self.bandwidth is None and response.differentiable:
            return response.derivative()
        if self.kernel == "box":
            return response.quotient(widths(response, self.step, self.bandwidth, n ** (-1 / 6)))
        width = widths(response, self.step, self.bandwidth, (2 * math.log(max(n, 2))) ** -0.5)
        # Cut where the tail that is left out integrates to zero.
        drops = response.drops((np.ceil(_SINC_REACH / (np.pi * width)) + 0.5) * np.pi * width)
        return response.smoothed(drops, _sinc(drops.place, width[drops.index]))
