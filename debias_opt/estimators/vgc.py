"""The variance gradient correction (Gupta, Huang and Rusmevichientong, arXiv 2107.12438).

It differentiates the optimal value with respect to each cost's standard error, by a forward
difference of width h. Adding noise of variance ``s**2 = h**2 + 2h`` (in standard errors) lowers the
value by ``size * s * psi(|place| / s)`` for each drop, where ``psi(x) = E[max(N(0, 1) - x, 0)]``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from debias_opt.estimators.base import Method, Score
from debias_opt.estimators.response import Response
from debias_opt.estimators.stein import check_width, widths
from debias_opt.plans import Plan
from debias_opt.settings import require_whole
from debias_solvers.arrays import Floats

_REACH = 6.0  # psi(6) is below 2e-10


@dataclass(frozen=True, repr=False)
class VGC(Method):
    """A forward difference of the first or second ``order``.

    Its width is ``step`` in cost units or ``bandwidth`` in standard errors, by default 0.1 of one.
    """

    order: int = 2
    step: float | None = None
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        require_whole(self.order, "order", 1, 2)
        check_width(self.step, self.bandwidth)

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        return [Score.corrected(plan, self._shares(Response(plan))) for plan in plans]

    def _shares(self, response: Response) -> Floats:
        width = widths(response, self.step, self.bandwidth, 0.1)
        drops = response.drops(_REACH * _spread(self.order * width))
        u, h = np.abs(drops.place), width[drops.index]
        if self.order == 1:
            return response.smoothed(drops, _fall(u, h) / h)
        return response.smoothed(drops, (4 * _fall(u, h) - _fall(u, 2 * h)) / (2 * h))


def _spread(h: Floats) -> Floats:
    return np.sqrt(h * (h + 2))


def _fall(u: Floats, h: Floats) -> Floats:
    from scipy.special import ndtr

    s = _spread(h)
    return np.asarray(s * np.exp(-((u / s) ** 2) / 2) / np.sqrt(2 * np.pi) - u * ndtr(-u / s))
