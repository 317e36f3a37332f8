"""Variances from a few observations each, and a check on variances that the user states."""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats, Ints


class Moderator:
    """Shrinks log sample variances toward their pooled value, as far as they fail to differ.

    Skewed noise scatters sample variances widely even when the true ones are equal. So the
    scatter under equal variances is measured, by dealing the residuals out to costs at random.
    """

    def __init__(self, residuals: Floats, starts: Ints, sizes: Ints, block: slice) -> None:
        from scipy.special import digamma, polygamma

        first, sizes = starts[block][0], sizes[block]
        residuals, starts = residuals[first : first + sizes.sum()], starts[block] - first
        dof = sizes - 1
        squares = np.add.reduceat(residuals**2, starts)
        self.pooled = float(squares.sum() / dof.sum())
        cubes = np.add.reduceat(residuals * residuals**2, starts) @ (dof > 1)
        third = cubes / (np.sum(dof * (dof - 1) / sizes) or 1.0)
        self.skewness = float(third / self.pooled**1.5) if self.pooled else 0.0
        varied = (squares / np.maximum(dof, 1))[squares > 1e-20 * self.pooled]
        typical = float(np.median(varied)) if varied.size else 20.0
        self.floor = 0.05 * typical  # equal observations do not prove a variance of zero
        self.unevenness = self.pooled / typical
        half = np.maximum(np.arange(dof.max() + 1), 1) / 2
        self.log_bias = digamma(half) - np.log(half)
        self.log_noise = polygamma(1, half)

        repeated = np.repeat(dof > 0, sizes)
        pool = (residuals * np.repeat(np.sqrt(sizes / np.maximum(dof, 1)), sizes))[repeated]
        sizes, squares, dof = sizes[dof > 0], squares[dof > 0], dof[dof > 0]
        starts = np.cumsum(sizes) - sizes
        rng = np.random.default_rng(0)
        chance = []
        for _ in range(max(1, min(20, 50_000 // len(pool)))):
            dealt = rng.permutation(pool)
            null = np.add.reduceat(dealt**2, starts) - np.add.reduceat(dealt, starts) ** 2 / sizes
            chance.append(self._logs(np.maximum(null, 0), dof).var())
        self.spread = max(float(self._logs(squares, dof).var() - np.mean(chance)), 0.0)

    def _logs(self, squares: Floats, dof: Ints) -> Floats:
        return np.asarray(np.log(squares / dof + self.floor) - self.log_bias[dof])

    def __call__(self, squares: Floats, dof: Ints) -> Floats:
        """One observation's variance for each cost, from its sum of squares about its mean."""
        seen = dof > 0
        shape = np.ones(len(dof))
        if not squares[seen].any():
            return self.pooled * shape
        logs = self._logs(squares[seen], dof[seen])
        trust = self.spread / (self.spread + self.log_noise[dof[seen]])
        shape[seen] = np.exp(trust * (logs - logs.mean()))
        shape[~seen] = shape[seen].mean()
        return np.asarray(shape * squares[seen].sum() / (dof[seen] @ shape[seen]))


def student(dof: float) -> float:
    """How much wider a 95% interval is for a variance on ``dof`` degrees of freedom."""
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(dof, 0.975) / ndtri(0.975))


def implied_trials(estimate: Floats, stderr: Floats) -> Ints | None:
    """The trials behind rates whose standard errors are binomial, or None if they are not.

    A rate of 0 or 1 hides its trials, and is given the median.
    """
    inside = (estimate > 0) & (estimate < 1)
    if not np.array_equal(inside, stderr > 0) or (np.abs(estimate - 0.5) > 0.5).any():
        return None
    rates = estimate[inside]
    trials = rates * (1 - rates) / stderr[inside] ** 2
    counts = np.r_[trials, rates * trials]
    if len(np.unique(rates)) < 4 or not _are_whole(counts):
        return None
    found = np.full(len(estimate), round(np.median(trials)))
    found[inside] = np.rint(trials)
    return found


def _are_whole(counts: Floats) -> bool:
    whole = np.rint(counts)
    return bool((whole >= 1).all() and counts.max() < 1e9 and np.abs(counts - whole).max() < 1e-3)


def computed_from_estimates(estimate: Floats, stderr: Floats) -> bool:
    """Whether the standard errors evidently carry the estimates' own noise.

    A policy that reads such standard errors sees the unperturbed data, and its score cheats.
    """
    uncertain = np.flatnonzero(stderr > 0)
    # A fixed subsample keeps the test cheap, and its order breaks ties in the sort below.
    some = np.random.default_rng(0).choice(uncertain, min(len(uncertain), 6_000), replace=False)
    z, sigma = estimate[some], stderr[some]
    if len(z) < 8 or np.ptp(sigma) <= 1e-9 * sigma.max():
        return False
    counts = z * (1 - z) / sigma**2, (z / sigma) ** 2  # binomial trials, Poisson events
    if len(np.unique(z)) >= 4 and any(map(_are_whole, counts)):
        return True
    order = np.argsort(sigma, kind="stable")
    z, sigma = z[order], sigma[order]
    ranks = np.argsort(np.argsort(z, kind="stable"))
    if np.ptp(z) == 0 or abs(np.corrcoef(ranks, np.arange(len(z)))[0, 1]) < 2.5 / np.sqrt(len(z)):
        return False
    if np.ptp(np.sign(np.diff(z)[np.diff(sigma) > 0])) == 0 and len(np.unique(sigma)) >= 8:
        return True  # a monotone function
    # Under known standard errors, two estimates differ by at least their noise, whatever the true
    # costs. Neighbours in standard error that agree more closely than that share its source.
    from scipy.special import chdtr

    pairs = len(z) // 2 * 2
    gaps = np.diff(z[:pairs])[::2] ** 2 / (sigma[:pairs:2] ** 2 + sigma[1:pairs:2] ** 2)
    return any(
        part.mean() < 0.8 and chdtr(len(part), part.sum()) < 2e-4
        for part in (gaps, *np.array_split(gaps, 4))
    )
