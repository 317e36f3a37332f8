"""Policies that fit nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from debias_opt.data.noise import Evidence
from debias_opt.policies.base import Affine, Fitter, Policy, Rule, Setting
from debias_opt.policies.prior import pool
from debias_opt.settings import require_number
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError

_AS_GIVEN = Affine(1.0, 0.0)


@dataclass(frozen=True, repr=False)
class SAA(Policy):
    """The model as written: the estimates are the costs."""

    def bind(self, setting: Setting) -> Fitter:
        return lambda evidence: _AS_GIVEN

    @property
    def reads_precision(self) -> bool:
        return False


@dataclass(frozen=True, repr=False, eq=False)
class Shrink(Policy):
    """``(precision * estimate + tau * toward) / (precision + tau)``.

    ``tau`` is a precision, and may be infinite. ``toward`` is a number or has the costs' shape.
    """

    tau: float
    toward: Any = 0.0

    def __post_init__(self) -> None:
        require_number(self.tau, "Shrink's tau", least=0, finite=False)

    def bind(self, setting: Setting) -> Fitter:
        tau, toward = float(self.tau), setting.flatten(self.toward, "toward")

        def fit(evidence: Evidence) -> Rule:
            if tau == math.inf:
                return Affine((evidence.variance == 0).astype(float), toward)
            return Affine(1 / (1 + tau * evidence.variance), toward)

        return fit

    def hint(self, setting: Setting) -> Floats:
        return setting.flatten(self.toward, "toward")

    @property
    def reads_precision(self) -> bool:
        return self.tau > 0


@dataclass(frozen=True, repr=False)
class Regularized(Policy):
    """The estimates, with the penalty ``gamma * sqrt(min precision) / 2 * sum(y**2 / precision)``.

    This is the regularised policy of Gupta and Rusmevichientong. ``gamma`` has no unit.
    With samples, the precisions come from one variance that is pooled over all costs.
    """

    gamma: float

    def __post_init__(self) -> None:
        require_number(self.gamma, "Regularized's gamma", least=0)

    def bind(self, setting: Setting) -> Fitter:
        return lambda evidence: _AS_GIVEN

    def curvature(self, setting: Setting) -> Floats | None:
        variance = setting.noise.evidence.variance
        if setting.noise.resampled and not setting.self_informed:
            # A cost's own sample variance would show its held-out observations.
            variance = pool(variance, setting.noise.design**2, setting.blocks)
        variance = setting.scale**2 * variance
        if self.gamma == 0 or not variance.any():
            return None
        return np.asarray(float(self.gamma) * variance / np.sqrt(variance.max()))

    @property
    def reads_precision(self) -> bool:
        return self.gamma > 0


@dataclass(frozen=True, repr=False, eq=False)
class PlugIn(Policy):
    """The costs ``f(estimate, precision)``, for an elementwise ``f`` of two NumPy arrays.

    The arrays have the uncertain thing's shape, and are flat and joined where there are several.
    A known cost has infinite precision, and keeps its estimate where ``f`` gives no number.
    """

    f: Callable[[Floats, Floats], Any]

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise DataError(f"PlugIn needs a function f(estimate, precision), but got {self.f!r}.")

    def bind(self, setting: Setting) -> Fitter:
        shape = setting.layouts[0].shape if len(setting.layouts) == 1 else setting.scale.shape
        return lambda evidence: lambda values: self._apply(values, evidence.variance, shape)

    def hint(self, setting: Setting) -> Floats:
        estimate = setting.noise.evidence.estimate
        return self.bind(setting)(setting.noise.evidence)(np.full(len(estimate), estimate.mean()))

    def _apply(self, estimate: Floats, variance: Floats, shape: tuple[int, ...]) -> Floats:
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                given = self.f(estimate.reshape(shape).copy(), 1 / variance.reshape(shape))
            costs = np.broadcast_to(np.asarray(given, dtype=float), shape).ravel()
        except Exception as error:
            raise DataError(
                f"The function of {self} failed with {error!r}. It must take two arrays of shape "
                f"{shape}, the estimates and their precisions, and return one of that shape."
            ) from error
        costs = np.where(np.isnan(costs) & (variance == 0), estimate, costs)
        if not np.isfinite(costs).all():
            raise DataError(
                f"The function of {self} gave NaN or an infinite cost, at an estimate of "
                f"{estimate[~np.isfinite(costs)][0]:g}. It also sees perturbed estimates, so "
                "define it for every real number."
            )
        return costs


@dataclass(frozen=True, repr=False, eq=False)
class Fixed(Policy):
    """A decision made without these data, such as today's plan. It needs no correction.

    ``x`` is its exposure, shaped or labelled like the uncertain thing. Variables that it leaves
    open take their best values.
    """

    x: Any

    def bind(self, setting: Setting) -> Fitter:
        return lambda evidence: _AS_GIVEN

    def hint(self, setting: Setting) -> Floats:
        return setting.flatten(self.x, "Fixed's x")

    @property
    def reads_precision(self) -> bool:
        return False
