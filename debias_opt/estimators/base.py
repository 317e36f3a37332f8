"""What a method is, and what it says about one plan."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from debias_opt.plans import Plan
from debias_opt.settings import Named
from debias_solvers.arrays import Floats


@dataclass(frozen=True, eq=False)
class Score:
    """An estimate of a plan's true objective, minimised.

    Attributes:
        shares: Each cost's part of the correction.
        errors: For each source of error, two vectors whose product estimates its variance. The
            product across two plans estimates their covariance. None where there is no estimate.
    """

    value: float
    shares: Floats
    errors: Mapping[str, tuple[Floats, Floats]] | None = None

    @classmethod
    def corrected(
        cls, plan: Plan, shares: Floats, errors: Mapping[str, tuple[Floats, Floats]] | None = None
    ) -> Score:
        noise = plan.task.noise
        if errors is not None and noise.calibration is not None:
            doubt = noise.calibration.doubts @ shares
            errors = {**errors, "calibration": (doubt, doubt)}
        if errors is not None and plan.task.setting.self_informed and not noise.resampled:
            hidden = _understated(plan, shares)
            errors = {**errors, "understated": (hidden, hidden)}
        return cls(plan.in_sample + float(shares.sum()), shares, errors)


def _understated(plan: Plan, shares: Floats) -> Floats:
    """The noise that standard errors hide where they follow the estimates.

    The chosen costs' estimates are off by the correction, and their errors are off with them.
    """
    task = plan.task
    stated, growth = task.noise.stderr * plan.exposure, np.zeros(len(plan.exposure))
    luck = shares.sum() / (np.abs(stated).sum() or 1.0)  # in standard errors, for each cost
    for block in task.setting.blocks:
        used = np.flatnonzero(task.noise.stderr[block]) + block.start
        centred = task.estimate[used] - task.estimate[used].sum() / max(len(used), 1)
        slope = centred @ task.noise.stderr[used] / (centred @ centred or 1.0)
        growth[used] = np.maximum(slope * luck * np.sign(stated[used]), 0)
    return np.asarray(stated * np.sqrt(growth * (growth + 2)))


def uncorrected(plan: Plan) -> Score:
    """The exact answer for a decision that does not depend on the data."""
    noise = plan.task.noise.whiten(plan.exposure, plan.task.forecast.mean)
    return Score.corrected(plan, np.zeros(len(plan.exposure)), {"noise": (noise, noise)})


def covariance(scores: Sequence[Score]) -> Floats | None:
    """Of the scores' errors, or None where some score has no estimate of its error."""
    errors = [score.errors for score in scores if score.errors is not None]
    if len(errors) < len(scores):
        return None
    total = np.zeros((len(scores), len(scores)))
    for source in dict.fromkeys(source for terms in errors for source in terms):
        having = [k for k, terms in enumerate(errors) if source in terms]
        part = np.array(
            [[errors[a][source][0] @ errors[b][source][1] for b in having] for a in having]
        )
        # Products across draws are unbiased, but chance can make them indefinite.
        values, vectors = np.linalg.eigh((part + part.T) / 2)
        total[np.ix_(having, having)] += (vectors * np.maximum(values, 0)) @ vectors.T
    return total


class Method(Named, ABC):
    """``gives_errors`` says whether its standard errors are good enough to report."""

    gives_errors: ClassVar[bool] = False

    def settle(self, first: Plan) -> Self:
        """This method with the settings that it takes from the problem, the same for all plans."""
        return self

    @abstractmethod
    def score(self, plans: Sequence[Plan]) -> list[Score]:
        """Score plans that share one engine."""
