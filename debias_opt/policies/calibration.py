"""Checks stated standard errors against the scatter of the estimates.

Standard errors from a few observations each are noisy. A policy that trusts them favours the
costs whose error was small by luck, and scores that trust them too are then far too good. Such
errors give themselves away: the estimates scatter more evenly than they claim.
"""

from __future__ import annotations

import math

import numpy as np

from debias_opt.policies.prior import deviance, fit_prior, with_intercept
from debias_solvers.arrays import Floats

_FEWEST = 20
_EVIDENCE = 1.0  # standard errors of evidence, up to which the stated errors stand
_LEAST_SHARE = 0.04  # of the way to the mean; less is not worth a move


def calibrated(estimate: Floats, stated: Floats) -> Floats:
    """Each cost's variance: the ``stated`` one, or that moved toward their mean."""
    used = np.flatnonzero(stated > 0)
    if len(used) < _FEWEST:
        return stated
    z, variance = estimate[used], stated[used]
    logs = np.log(variance)
    most = _most_noise(logs)
    too_calm = z.var() < 0.7 * variance.mean()  # the estimates lack such noise altogether
    if most < _LEAST_SHARE or too_calm:
        return stated
    design = with_intercept(np.array([logs, np.sqrt(variance)]).T, len(z))
    mean, start = fit_prior(design, z, variance, None, 8)
    residuals = z - mean

    def moved(share: float) -> Floats:
        power = np.exp((1 - share) * (logs - logs.mean()))
        return np.asarray(power * variance.mean() / power.mean())

    def misfit(share: float) -> float:
        trial = moved(share)
        return deviance(residuals, trial + fit_prior(design[:, :1], residuals, trial, start, 4)[1])

    plain = misfit(0.0)
    if misfit(_LEAST_SHARE / 2) >= plain:
        return stated
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(misfit, bounds=(0, most), options={"xatol": 0.01})
    share = best.x * (1 - _EVIDENCE**2 / max(plain - best.fun, _EVIDENCE**2))
    if share < _LEAST_SHARE:
        return stated
    found = stated.copy()
    found[used] = moved(share)
    return found


def _most_noise(logs: Floats) -> float:
    """The largest share of these log variances' scatter that sampling could explain.

    On d degrees of freedom, their lower tail falls off no faster than ``exp(d * log / 2)``. So
    errors that have a clear floor, or take a few values only, were not estimated.
    """
    from scipy.special import polygamma

    count = math.isqrt(len(logs)) + 4
    lowest = np.partition(logs, count)[: count + 1]
    excess = float(np.mean(lowest[count] - lowest[:count])) * (1 + 1 / math.sqrt(count))
    if excess < 1e-6 or len(np.unique(lowest)) < count / 2:
        return 0.0
    return float(min(polygamma(1, 1 / excess) / logs.var(), 1.0))
