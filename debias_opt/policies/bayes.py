"""Shrinkage toward a prior that is fitted to all the estimates together."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from debias_opt.data.noise import Evidence
from debias_opt.policies.base import Affine, Fitter, Policy, Rule, Setting
from debias_opt.policies.prior import PriorModel
from debias_opt.settings import require_number
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError


@dataclass(frozen=True, repr=False, eq=False)
class EmpiricalBayes(Policy):
    """The posterior mean under the fitted prior ``N(covariates @ beta, 1 / tau)``.

    The keywords move away from that fit. ``MixedEffects`` and ``Linear`` search over them.

    Attributes:
        covariates: Numbers or categories for each cost. An intercept is always added.
        strength: Multiplies ``tau``. Infinity ignores each cost's own estimate.
        shift: Added to the prior mean, in standard deviations of a typical estimate about it.
        slope: Multiplies the covariates' fitted effect.
        tilt: Added to the coefficient of each standardised covariate, in the unit of ``shift``.
        pooled: Use one variance for all observations, in place of each cost's own.
    """

    covariates: Any = None
    _: KW_ONLY
    strength: float = 1.0
    shift: float = 0.0
    slope: float = 1.0
    tilt: tuple[float, ...] = ()
    pooled: bool = False

    def __post_init__(self) -> None:
        require_number(self.strength, "strength", least=0, finite=False)
        if not isinstance(self.tilt, tuple):
            raise DataError(f"tilt must be a tuple of numbers, but is {self.tilt!r}.")
        if not isinstance(self.pooled, bool | np.bool_):
            raise DataError(f"pooled must be True or False, but is {self.pooled!r}.")
        for value in (self.shift, self.slope, *self.tilt):
            require_number(value, "Each of shift, slope and tilt")

    def bind(self, setting: Setting) -> Fitter:
        model = setting.prior_model(self.covariates, self.pooled)
        offset = self._offset(model) if self.shift or self.slope != 1 or self.tilt else None
        strength, slope = float(self.strength), float(self.slope)

        def fit(evidence: Evidence) -> Rule:
            prior = model.fit(evidence)
            target = prior.mean if offset is None else slope * prior.mean + offset
            return Affine(prior.weight(strength), target)

        return fit

    def hint(self, setting: Setting) -> Floats:
        return setting.prior_model(self.covariates, self.pooled).full.mean

    def _offset(self, model: PriorModel) -> Floats:
        prior, offset = model.full, np.empty(len(model.full.mean))
        for design, block in zip(model.designs, model.blocks, strict=True):
            change = np.zeros(design.shape[1])
            settings = (self.shift, *self.tilt)[: len(change)]
            change[: len(settings)] = settings
            unit = np.sqrt(np.median(prior.spread[block] + prior.variance[block]))
            offset[block] = unit * (design @ change) + (1 - self.slope) * prior.mean[block].mean()
        return offset

    @property
    def reads_precision(self) -> bool:
        return not self.pooled
