"""The Gaussian prior ``mu ~ N(W beta, spread)``, fitted to estimates of known variance."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from debias_opt.data.noise import Evidence
from debias_solvers.arrays import Bools, Floats, Sparse

_FEWEST_ORDINARY = 8
_RIDGE = 1e-9  # settles collinear columns, such as an intercept beside one-hot ones


@dataclass(frozen=True, eq=False)
class Prior:
    """For each cost: the prior's mean and variance, and the noise variance that it assumed."""

    mean: Floats
    spread: Floats
    variance: Floats

    def weight(self, strength: float = 1.0) -> Floats:
        """The estimate's weight in the posterior mean, with a prior ``strength`` times as sure."""
        if strength == math.inf:
            return np.where(self.variance == 0, 1.0, 0.0)
        return self.spread / (self.spread + strength * self.variance)


def with_intercept(covariates: Floats | Sparse | None, size: int) -> Floats | Sparse:
    """An intercept, then the covariates at unit scale, so that their units do not matter."""
    ones = np.ones((size, 1))
    if covariates is None:
        return ones
    if isinstance(covariates, np.ndarray):
        varied = (column for column in np.asfortranarray(covariates).T if np.ptp(column) > 0)
        return np.array([ones[:, 0], *((c - c.mean()) / c.std() for c in varied)]).T
    from scipy import sparse

    norms = np.sqrt(np.asarray(covariates.multiply(covariates).mean(axis=0))).ravel()
    return sparse.hstack([ones, covariates.multiply(1 / np.where(norms > 0, norms, 1))]).tocsr()


def regress(design: Floats | Sparse, values: Floats, weights: Floats) -> Floats:
    """Fitted values of weighted least squares."""
    if design.shape[1] == 1:
        return np.full(len(values), weights @ values / weights.sum())
    weighted = design * weights[:, None]
    gram = design.T @ weighted
    if isinstance(gram, np.ndarray):
        gram[np.diag_indices_from(gram)] += _RIDGE * gram[0, 0]
        return np.asarray(design @ np.linalg.solve(gram, values @ weighted))
    from scipy.sparse import diags_array, linalg

    diagonal = gram.diagonal() + _RIDGE * weights.sum()
    beta, _ = linalg.cg(gram, values @ weighted, rtol=1e-9, M=diags_array(1 / diagonal))
    return np.asarray(design @ beta)


def positive_part(estimate: float, stderr: float) -> float:
    """The mean of a positive quantity, given a normal estimate of it and a flat prior.

    A spread of exactly zero would ignore the data altogether on the strength of a noisy fit.
    """
    z = max(estimate / stderr, -5.0)
    return stderr * (z + math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / 2**0.5))


def fit_prior(
    design: Floats | Sparse, estimate: Floats, variance: Floats, start: float | None, steps: int
) -> tuple[Floats, float]:
    """The prior's mean and spread by Fisher scoring. Known costs take no part in the fit.

    ``start`` is a first guess at the spread, and ``steps`` the most steps to take from it.
    """
    uncertain = variance > 0
    count = int(uncertain.sum())
    if count == 0:
        return estimate, 1.0
    free = count / max(count - design.shape[1], 1)  # residuals are smaller than errors
    spread = start or float(estimate[uncertain].var() + variance[uncertain].mean() / count)
    for _ in range(steps):
        weights = uncertain / (spread + variance)
        mean = regress(design, estimate, weights)
        weights *= spread  # dimensionless, so that squares stay in range
        weights *= weights
        information = float(weights.sum())
        moment = float(weights @ (free * (estimate - mean) ** 2 - variance)) / information
        before, spread = spread, positive_part(moment, spread * math.sqrt(2 * free / information))
        if abs(spread - before) < 1e-3 * spread:
            break
    return mean, spread


def deviance(residuals: Floats, variance: Floats) -> float:
    """Minus twice the Gaussian log likelihood, up to a constant."""
    return float(np.sum(np.log(variance) + residuals**2 / variance))


def pool(variance: Floats, shape: Floats, blocks: list[slice]) -> Floats:
    """The multiple of ``shape``, in each block, that has the same total as ``variance``."""
    pooled = shape.copy()
    for block in blocks:
        pooled[block] *= variance[block].sum() / (shape[block].sum() or 1.0)
    return pooled


def _placeholders(estimate: Floats, variance: Floats) -> Bools:
    """Estimates that are far larger than all the others, such as a big M on a forbidden pair.

    They lie beyond a gap that noise cannot close, so every copy of the data would agree on them.
    """
    sizes = np.abs(estimate)
    octaves = np.frexp(sizes[(variance > 0) & (sizes > 0)])[1]
    lowest = octaves.min(initial=0)
    counts = np.bincount(octaves - lowest)
    # A gap of a factor of four leaves an octave empty.
    gaps = (counts[1:] == 0) & (counts[:-1] > 0) & (counts.cumsum()[1:] >= _FEWEST_ORDINARY)
    for octave in np.flatnonzero(gaps) + lowest:
        beyond: Bools = sizes >= 2.0**octave
        below, above = sizes[~beyond].max(), sizes[beyond & (variance > 0)].min()
        if above - below > max(3 * below, 10 * math.sqrt(variance[~beyond].max())):
            return beyond
    return np.zeros(len(estimate), dtype=bool)


class PriorModel:
    """One prior for each block of costs, refitted to every copy of the data that it is shown.

    With a ``shape``, the costs' separate variances give way to a common multiple of it.
    Placeholders count as known: they take no part in the fit, and keep their estimates.
    """

    def __init__(
        self,
        designs: list[Floats | Sparse],
        blocks: list[slice],
        full: Evidence,
        shape: Floats | None = None,
    ) -> None:
        self.designs, self.blocks, self.shape = designs, blocks, shape
        found = [_placeholders(full.estimate[block], full.variance[block]) for block in blocks]
        self.placeholders = np.concatenate(found) if any(map(np.any, found)) else None
        self.starts: list[float | None] = [None] * len(blocks)
        self.full = self.fit(full)
        self.starts = [float(self.full.spread[block][0]) for block in blocks]

    def fit(self, evidence: Evidence) -> Prior:
        if self not in evidence.fits:
            variance = evidence.variance
            shape = self.shape
            if self.placeholders is not None:
                variance = variance * ~self.placeholders
                shape = None if shape is None else shape * ~self.placeholders
            if shape is not None:
                variance = pool(variance, shape, self.blocks)
            prior = Prior(np.empty(len(variance)), np.empty(len(variance)), variance)
            noisier = variance * evidence.inflation
            for design, block, start in zip(self.designs, self.blocks, self.starts, strict=True):
                # From the full data's fit, two steps are enough for a training copy.
                prior.mean[block], prior.spread[block] = fit_prior(
                    design, evidence.estimate[block], noisier[block], start, 2 if start else 50
                )
            evidence.fits[self] = prior
        fitted: Prior = evidence.fits[self]
        return fitted
