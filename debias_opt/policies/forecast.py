"""A model-based guess at the true costs. It steadies the scores, and is never a policy.

Unlike the policies' prior, it may follow the standard errors. Scores built on it stay valid when
it is wrong, because its error is estimated and removed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from debias_opt.data.noise import Evidence
from debias_opt.policies.base import Setting
from debias_opt.policies.prior import Prior, deviance, fit_prior, regress, with_intercept
from debias_solvers.arrays import Floats, Sparse

_COSTS_PER_FEATURE = 20  # for each one beyond the first
_LARGE = 4.0  # times the median square, from which a cost gains no more say in a regression


@dataclass(frozen=True, eq=False)
class Forecast:
    """The posterior mean and standard deviation of each cost.

    Attributes:
        doubts: How ``mean`` moves with one standard error in each coefficient that the policies'
            prior lacks, as columns. Unlike ``stderr``, these do not average out over costs.
    """

    mean: Floats
    stderr: Floats
    doubts: Floats


def forecast(setting: Setting, covariates: Any, hints: list[Floats]) -> Forecast:
    """The mean is linear in the covariates, the hints, and the noise level and its logarithm."""
    noise = setting.noise
    estimate, variance = noise.evidence.estimate, noise.evidence.variance
    if setting.self_informed and not noise.resampled:
        # A prior would take the noise in the standard errors for signal.
        return Forecast(estimate, np.sqrt(variance), np.zeros((len(estimate), 0)))
    model = setting.prior_model(covariates, pooled=noise.resampled)
    mean, spread, variance = model.full.mean.copy(), model.full.spread.copy(), model.full.variance
    doubts = np.zeros((len(estimate), 0))
    for design, block in zip(model.designs, model.blocks, strict=True):
        used = np.flatnonzero(variance[block] > 0)
        at, spare = used + block.start, len(used) - design.shape[1]
        if spare < 3:
            continue
        level = noise.design[at]
        features = [hint[at] for hint in hints if _varies(hint[at])]
        if _varies(level) and not setting.self_informed:
            features = [np.log(level), *features, level]
        if features:
            columns = np.array(features[: 1 + spare // _COSTS_PER_FEATURE]).T
            mean[at], spread[at], found = _following(
                design[used], columns, level, estimate[at], variance[at], spread[at[0]]
            )
            doubts = np.hstack([doubts, np.zeros((len(estimate), found.shape[1]))])
            doubts[at, doubts.shape[1] - found.shape[1] :] = found
    weight = spread / (spread + variance)
    mean += weight * (estimate - mean)
    doubts *= 1 - weight[:, None]
    if noise.own_variances:
        shift, more = _from_own_variances(setting, covariates)
        mean, doubts = mean + shift, np.hstack([doubts, more])
    return Forecast(mean, np.sqrt(weight * variance), doubts)


def _varies(column: Floats) -> bool:
    return bool(np.ptp(column) > 1e-6 * np.abs(column).max())


def _following(
    design: Floats | Sparse,
    columns: Floats,
    level: Floats,
    estimate: Floats,
    variance: Floats,
    start: float,
) -> tuple[Floats, Floats, Floats]:
    """The mean, spread and doubts of a prior whose mean follows further ``columns``."""
    features = with_intercept(columns, len(level))[:, 1:]
    if isinstance(design, np.ndarray):
        wider = np.hstack([design, features])
    else:
        from scipy import sparse

        wider = sparse.hstack([design, features]).tocsr()

    def fit(unit: Floats) -> tuple[float, Floats, Floats]:
        scaled = wider * (1 / unit)[:, None]
        mean, spread = fit_prior(scaled, estimate / unit, variance / unit**2, start, steps=4)
        prior_mean, prior_spread = mean * unit, spread * unit**2
        return deviance(estimate - prior_mean, prior_spread + variance), prior_mean, prior_spread

    # The spread is constant, unless one in proportion to the noise level fits clearly better.
    constant, relative = fit(np.ones(len(level))), fit(level / np.median(level))
    _, mean, spread = relative if relative[0] < constant[0] - np.log(len(level)) else constant
    weights = 1 / (spread + variance)
    new = np.column_stack([column - regress(design, column, weights) for column in features.T])
    least = 1e-6 * weights.sum()  # below it, the covariates already say the same
    return mean, spread, new @ _inverse_root(new.T @ (new * weights[:, None]), least)


def _from_own_variances(setting: Setting, covariates: Any) -> tuple[Floats, Floats]:
    """What each cost's sample variance adds to a forecast from the pooled one, and its doubts.

    With skewed noise, a sample variance tells more of the estimate's error than of its precision.
    So no model is trusted: the held-out observations are regressed on the training parts.

    Where the costs differ widely in size, the largest few would settle that regression by chance.
    So their say is limited, and the fit counts only as far as it exceeds its own error.
    """
    noise = setting.noise
    pooled, own = (setting.prior_model(covariates, pooled) for pooled in (True, False))

    def posterior(prior: Prior, evidence: Evidence) -> Floats:
        weight = prior.spread / (prior.spread + prior.variance * evidence.inflation)
        return prior.mean + weight * (evidence.estimate - prior.mean)

    def terms(evidence: Evidence) -> tuple[Floats, Floats]:
        prior = pooled.fit(evidence)
        base = posterior(prior, evidence)
        exact = prior.variance == 0
        ratio = (evidence.variance + exact) / (prior.variance + exact)
        level = np.sqrt(prior.variance) * np.log(ratio)
        columns = np.column_stack([level, posterior(own.fit(evidence), evidence) - base])
        for block in setting.blocks:
            columns[block] -= columns[block].mean(axis=0)
        return base, columns

    (level,), full = noise.levels([0.25]), noise.evidence
    level = np.where(noise.unscored, 1.0, level)
    weights = ~noise.unscored / (pooled.full.spread + pooled.full.variance * (1 + 1 / level))
    rng, pairs = np.random.default_rng(0), min(1 + 10_000 // len(level), 8)
    grams, moments = np.zeros((len(level), 2, 2)), np.zeros((len(level), 2))
    loadings = np.zeros((len(level), 2))
    for _ in range(pairs):
        for (training,) in noise.pair([0.25], rng).copies:
            base, columns = terms(training)
            held_out = full.estimate - (training.estimate - full.estimate) / level
            weighted = columns * (weights / (2 * pairs))[:, None]
            if noise.uneven:
                squares = (training.estimate - pooled.fit(training).mean) ** 2
                squares = weights * (squares + training.variance * training.inflation)
                weighted /= np.maximum(squares / np.median(squares[squares > 0]) / _LARGE, 1)[
                    :, None
                ]
            loadings += weighted
            grams += weighted[:, :, None] * columns[:, None, :]
            moments += weighted * (held_out - base)[:, None]
    root = _inverse_root(grams.sum(axis=0), 1e-9)
    coefficients = root @ root.T @ moments.sum(axis=0)
    influence = (moments - grams @ coefficients) @ root @ root.T  # of each cost, over its splits
    if noise.uneven:
        rows = [noise.shared(column) for column in root @ root.T @ loadings.T]
        influence = np.vstack([influence, np.transpose(rows)])
        signal = coefficients @ np.linalg.pinv(influence.T @ influence) @ coefficients
        coefficients *= 1 - 1 / max(signal, 1)
    columns = terms(full)[1]
    return columns @ coefficients, columns @ np.transpose(np.linalg.qr(influence, mode="r"))


def _inverse_root(gram: Floats, least: float) -> Floats:
    """``root @ root.T`` inverts ``gram`` on its eigenvalues above ``least``."""
    values, vectors = np.linalg.eigh(gram)
    return np.asarray(vectors[:, values > least] / np.sqrt(values[values > least]))
