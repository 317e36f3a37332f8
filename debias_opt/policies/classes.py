"""Classes of policies: a few starting members, and the neighbours that a search tries next."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from debias_opt.policies.base import Policy, Setting
from debias_opt.policies.bayes import EmpiricalBayes
from debias_opt.policies.simple import SAA
from debias_opt.settings import Named
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError

_STRENGTHS = (0.06, 0.25, 1.0, 4.0)  # multiples of the fitted tau
_MOST_TILTS = 4  # with more covariates, only their common slope is searched


class PolicyClass(Named, ABC):
    covariates: Any = None

    @abstractmethod
    def members(self, setting: Setting) -> list[Policy]:
        """The policies to score first."""

    def hint(self, setting: Setting) -> Floats | None:
        return self.members(setting)[-1].hint(setting)

    def neighbours(self, centre: Policy, setting: Setting, step: float) -> Iterator[Policy]:
        """The policies one step from ``centre``, for a search that has found it best so far."""
        return iter(())


@dataclass(frozen=True, repr=False)
class DefaultClass(PolicyClass):
    """SAA, and the fitted prior at several strengths."""

    def members(self, setting: Setting) -> list[Policy]:
        return [SAA()] if setting.self_informed else MixedEffects().members(setting)


@dataclass(frozen=True, repr=False, eq=False)
class MixedEffects(PolicyClass):
    """``(precision * estimate + tau * covariates @ beta) / (precision + tau)``, SAA included.

    The search over ``tau`` and ``beta`` starts from the fitted prior.
    """

    covariates: Any = None

    def members(self, setting: Setting) -> list[Policy]:
        return [SAA()] + [
            EmpiricalBayes(self.covariates, strength=strength, pooled=setting.self_informed)
            for strength in _STRENGTHS
        ]

    def neighbours(self, centre: Policy, setting: Setting, step: float) -> Iterator[Policy]:
        if not isinstance(centre, EmpiricalBayes):  # SAA has no beta to move
            centre = EmpiricalBayes(self.covariates, strength=0.25, pooled=setting.self_informed)
        for sign in (1, -1):
            yield replace(centre, strength=_rounded(centre.strength * 2 ** (sign * step)))
        yield from _other_betas(centre, setting, step)


@dataclass(frozen=True, repr=False, eq=False)
class Linear(PolicyClass):
    """``covariates @ beta`` alone. The search over ``beta`` starts from weighted least squares."""

    covariates: Any

    def __post_init__(self) -> None:
        if self.covariates is None:
            raise DataError("Linear needs covariates. Without any, use MixedEffects().")

    def members(self, setting: Setting) -> list[Policy]:
        return [EmpiricalBayes(self.covariates, strength=math.inf, pooled=setting.self_informed)]

    def neighbours(self, centre: Policy, setting: Setting, step: float) -> Iterator[Policy]:
        return (
            _other_betas(centre, setting, step / 2)
            if isinstance(centre, EmpiricalBayes)
            else iter(())
        )


def _other_betas(centre: EmpiricalBayes, setting: Setting, step: float) -> Iterator[Policy]:
    designs = setting.prior_model(centre.covariates, centre.pooled).designs
    width = max(design.shape[1] for design in designs) - 1
    for move in (step, -step):
        yield replace(centre, shift=centre.shift + move)
        if width > _MOST_TILTS:
            yield replace(centre, slope=_rounded(centre.slope * 1.5**move))
            continue
        for column in range(width):
            tilt = list(centre.tilt or [0.0] * width)
            tilt[column] += move / 2
            yield replace(centre, tilt=tuple(tilt))


def _rounded(setting: float) -> float:
    """To two digits, so that a candidate's name is short and exact."""
    return float(f"{setting:.2g}")
