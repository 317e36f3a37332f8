"""A model-based guess at the true costs. It steadies the scores, and is never a policy.

Unlike the policies' prior, its mean and spread may follow the standard errors where the data say
so. Scores built on it stay valid when it is wrong, because its error is estimated and removed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from debias_opt.policies.base import Setting
from debias_opt.policies.prior import fit_prior, with_intercept
from debias_solvers.arrays import Floats, Sparse


@dataclass(frozen=True, eq=False)
class Forecast:
    """The posterior mean and standard deviation of each cost."""

    mean: Floats
    stderr: Floats


def forecast(setting: Setting, covariates: Any) -> Forecast:
    estimate, variance = setting.evidence.estimate, setting.evidence.variance
    if setting.self_informed:  # a prior would take the noise in the standard errors for signal
        return Forecast(estimate, np.sqrt(variance))
    model = setting.prior_model(covariates)
    mean, spread = model.full.mean.copy(), model.full.spread.copy()
    for design, block in zip(model.designs, model.blocks, strict=True):
        used = np.flatnonzero(variance[block] > 0)
        level = setting.design[block][used]
        if len(used) >= 4 * (design.shape[1] + 2) and np.ptp(level) > 1e-6 * level.max():
            at = used + block.start
            mean[at], spread[at] = _best_prior(
                design[used], level, estimate[at], variance[at], mean[at], spread[at]
            )
    weight = spread / (spread + variance)
    return Forecast(mean + weight * (estimate - mean), np.sqrt(weight * variance))


def _best_prior(
    design: Floats | Sparse,
    level: Floats,
    estimate: Floats,
    variance: Floats,
    mean: Floats,
    spread: Floats,
) -> tuple[Floats, Floats]:
    """The given prior, or one that follows the noise ``level`` and fits clearly better."""

    def deviance(mean: Floats, spread: Floats) -> float:
        return float(
            np.sum(np.log(spread + variance) + (estimate - mean) ** 2 / (spread + variance))
        )

    features = with_intercept(np.column_stack([np.log(level), level]), len(level))[:, 1:]
    if isinstance(design, np.ndarray):
        design = np.hstack([design, features])
    else:
        from scipy import sparse

        design = sparse.hstack([design, features]).tocsr()
    best = deviance(mean, spread) - 6.0  # the 5% point of a likelihood ratio with two terms
    start = float(spread[0])
    for unit in np.ones(len(level)), level / np.median(level):  # a constant spread, or a relative
        scaled = design * (1 / unit)[:, None]
        fitted, common = fit_prior(scaled, estimate / unit, variance / unit**2, start, steps=4)
        trial = fitted * unit, common * unit**2
        if deviance(*trial) < best:
            best, (mean, spread) = deviance(*trial), trial
    return mean, spread
