"""Allows for stated standard errors that may have come from a few observations each.

A policy that trusts such errors favours the costs whose error was small by luck, and scores that
trust them too are then far too good. Two things tell how few the observations were: the estimates
scatter more evenly than noisy errors claim, and the errors' own distribution is blurred. With a
few hundred costs neither settles it, so the answer is an average, and has an error of its own.
"""

from __future__ import annotations

import math

import numpy as np

from debias_opt.data.deconvolution import FREEDOMS, Deconvolution, deconvolve
from debias_opt.data.noise import Calibration
from debias_opt.policies.prior import deviance, fit_prior, with_intercept
from debias_solvers.arrays import Floats, Ints

_FEWEST = 20
_RANGE = 10.0  # of log variances about their median; those beyond stand as stated
_NOISE = np.r_[0, 2 / FREEDOMS]  # the relative variance of a stated variance, in each case
_LEAST_NOISE = 0.025  # less is not worth a move
_HOPELESS = 15.0  # of log probability below the best case
# These are set by simulation, so that intervals cover both with exact errors and with errors from
# five observations. Overlooking noise costs more than imagining it, so the prior leans toward it.
_LOG_PRIOR = np.r_[0, np.linspace(0, 2.5, len(FREEDOMS))]
_DOUBT = 1.7  # times the posterior's standard deviation
_MODEL_ERROR = 0.12  # relative to the calibration's effect


def calibrate(estimate: Floats, stated: Floats, blocks: list[slice]) -> Calibration | None:
    """None where the ``stated`` variances stand."""
    changes = []
    for block in blocks:
        used = _doubtful(estimate[block], stated[block]) + block.start
        shape = deconvolve(np.log(stated[used])) if len(used) >= _FEWEST else None
        found = None if shape is None else _factors(estimate[used], stated[used], shape)
        if found is not None:
            changes.append((used, found))
    if not changes:
        return None
    factors = np.ones((3, len(stated)))
    for used, found in changes:
        factors[:, used] = found
    blind, informed, moved = factors
    doubts = np.array([_DOUBT * (moved / informed - 1), _MODEL_ERROR * (1 - 1 / informed)])
    return Calibration(blind, informed, doubts)


def _doubtful(estimate: Floats, stated: Floats) -> Ints:
    """The costs whose variances could have come from a few observations."""
    used = np.flatnonzero(stated > 0)
    if len(used) < _FEWEST:
        return used[:0]
    logs = np.log(stated[used])
    count = math.isqrt(len(logs)) + 4
    few_values = len(np.unique(np.partition(logs, count)[: count + 1].round(6))) < count / 2
    too_calm = estimate[used].var() < 0.7 * stated[used].mean()  # they lack such noise altogether
    if few_values or too_calm:
        return used[:0]
    return np.asarray(used[np.abs(logs - np.median(logs)) < _RANGE])


def _factors(estimate: Floats, stated: Floats, shape: Deconvolution) -> Floats | None:
    """As rows: blind factors, informed ones, and those at one standard error more noise."""
    logs = np.log(stated)

    def read(table: Floats) -> Floats:
        return np.asarray(np.interp(logs, shape.grid, table))

    # Weights from the stated variances would fit the mean to those that are small by luck.
    design = with_intercept(np.array([logs, np.sqrt(stated)]).T, len(logs))
    middle = stated * read(shape.ratio[len(_NOISE) // 2])
    mean, start = fit_prior(design, estimate, middle, None, 8)
    residuals = estimate - mean
    support, spreads = np.full(len(_NOISE), -np.inf), np.zeros(len(_NOISE))
    for k, prior in enumerate(_LOG_PRIOR + shape.likelihood):
        variance = stated * read(shape.ratio[k])
        spreads[k] = fit_prior(design[:, :1], residuals, variance, start, 3)[1]
        support[k] = prior - deviance(residuals, variance + spreads[k]) / 2
        if support[k] < support.max() - _HOPELESS:
            break
    chances = np.exp(support - support.max())
    chances /= chances.sum()
    noise = chances @ _NOISE
    if noise < _LEAST_NOISE:
        return None

    def factors(weights: Floats) -> tuple[Floats, Floats]:
        # To first order, an estimate far from the mean raises the variance to expect by this much.
        ratio, scatter = read(weights @ shape.ratio), read(weights @ shape.scatter)
        total = stated * ratio + chances @ spreads
        surprise = np.minimum(residuals**2 / total, 9) - 1
        return ratio, ratio * (1 + np.clip(scatter, 0, 1.5) * stated * ratio / total * surprise / 2)

    error = math.sqrt(chances @ (_NOISE - noise) ** 2)
    blind, informed = factors(chances)
    _, moved = factors(chances * (1 + (_NOISE - noise) / (error or 1.0)))
    # Decisions lose little by too small a move, so theirs goes only as far as it is sure.
    return np.array([blind ** (1 / (1 + (_DOUBT * error / noise) ** 2)), informed, moved])
