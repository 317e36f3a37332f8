"""What a policy is: a fit to data that gives an elementwise map from estimates to costs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from debias_opt.data.blocks import per_block
from debias_opt.data.covariates import read_covariates
from debias_opt.data.noise import Evidence, Noise
from debias_opt.policies.prior import PriorModel, with_intercept
from debias_opt.settings import Named
from debias_solvers.arrays import Floats
from debias_solvers.layout import Layout


@dataclass(frozen=True, eq=False)
class Affine:
    """The map ``target + weight * (estimate - target)``."""

    weight: Floats | float
    target: Floats | float

    def __call__(self, estimate: Floats) -> Floats:
        values = estimate - self.target
        values *= self.weight
        values += self.target
        return values


# A fitted policy: elementwise, in the user's sense and in units of the measured quantity.
Rule: TypeAlias = Callable[[Floats], Floats]
Fitter: TypeAlias = Callable[[Evidence], Rule]


@dataclass(eq=False)
class Setting:
    """What a policy may know of the problem before it is fitted.

    Attributes:
        self_informed: Whether the stated standard errors were computed from the estimates.
    """

    layouts: tuple[Layout, ...]
    blocks: list[slice]
    scale: Floats
    noise: Noise
    self_informed: bool
    listed: bool
    _priors: dict[tuple[int, bool], tuple[Any, PriorModel]] = field(
        init=False, default_factory=dict
    )

    def flatten(self, data: Any, what: str) -> Floats:
        parts = per_block(data, what, self.layouts, self.listed)
        return np.concatenate(
            [layout.flatten(part, what) for layout, part in zip(self.layouts, parts, strict=True)]
        )

    def prior_model(self, covariates: Any, pooled: bool = False) -> PriorModel:
        """The one model for these covariates, so that candidates share each of its fits."""
        key = id(covariates), pooled
        if key not in self._priors:
            designs = [
                with_intercept(columns, layout.size)
                for columns, layout in zip(
                    read_covariates(covariates, self.layouts), self.layouts, strict=True
                )
            ]
            noise, found = self.noise, self.noise.calibration
            shape: Floats | None = None if found is None else found.blind * noise.evidence.variance
            if pooled:
                shape = noise.design**2 if noise.resampled else (noise.design > 0).astype(float)
            # The covariates are kept so that their id stays theirs.
            self._priors[key] = covariates, PriorModel(designs, self.blocks, noise.evidence, shape)
        return self._priors[key][1]


class Policy(Named, ABC):
    """One way to decide from the data."""

    @abstractmethod
    def bind(self, setting: Setting) -> Fitter:
        """Read the policy's own arguments, and return the function that fits it to evidence."""

    def curvature(self, setting: Setting) -> Floats | None:
        """Adds ``sum(curvature * y**2) / 2`` to the objective that is minimised."""
        return None

    def hint(self, setting: Setting) -> Floats | None:
        """What the policy knows of the costs beyond the data, as a covariate for the forecast."""
        return None

    @property
    def reads_precision(self) -> bool:
        """Whether the decision depends on the costs' separate standard errors."""
        return True
