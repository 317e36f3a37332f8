"""What variances from a few observations each say of the true ones, for several such numbers.

On ``d`` degrees of freedom, a log sample variance is the true one plus ``log(chi2(d) / d)``. That
blurs their distribution, so one with sharp edges rules out a small ``d``. Without such edges it
says little: exact variances can have any shape.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from debias_solvers.arrays import Floats

FREEDOMS = np.array([60, 30, 19, 13, 9, 6.5, 5, 4, 3, 2])
_BINS = 48
_MOST = 2_000  # variances count as no more than this, since bins and steps limit the fit too
# Both are set by simulation.
_OVERFIT = 1.4  # times the first-order estimate; then a smooth shape favours no d
_SHARP = 5.2  # of log likelihood, by which sharp edges must beat a blur of 13 degrees


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """The first row of each array is for exact variances, and the others for ``FREEDOMS``.

    Attributes:
        grid: Log stated variances, one for each column.
        likelihood: The log likelihood of the stated variances.
        ratio: The mean of the true variance over the stated one.
        scatter: The relative variance of the true variance about that mean.
    """

    grid: Floats
    likelihood: Floats
    ratio: Floats
    scatter: Floats


def deconvolve(logs: Floats) -> Deconvolution | None:
    """None where the log variances have a clear floor and ceiling, and so are exact."""
    from scipy.linalg import toeplitz
    from scipy.special import betainc, gammainc

    counts, edges = np.histogram(logs, _BINS)
    grid, half = (edges[1:] + edges[:-1]) / 2, FREEDOMS[:, None] / 2
    offsets = (np.arange(-_BINS, _BINS) + 0.5) * (edges[1] - edges[0])
    blur = np.diff(gammainc(half, half * np.exp(offsets))) + 1e-100
    kernels = np.array([toeplitz(row[_BINS - 1 :], row[_BINS - 1 :: -1]) for row in blur])
    likelihood, posterior = _mix(kernels, counts)
    # Exact variances may have a quadratic density that stops dead at both ends.
    pieces = np.diff(betainc([1, 2, 3], [3, 2, 1], np.linspace(0, 1, _BINS + 1)[:, None]), axis=0)
    (sharp,), _ = _mix(pieces[None], counts)
    if sharp > max(likelihood.max(), likelihood[FREEDOMS == 13].item() + _SHARP):
        return None
    relative = np.exp(grid - grid[:, None])
    mean, square = ((posterior * relative**power).sum(axis=2) for power in (1, 2))
    return Deconvolution(
        grid,
        np.r_[likelihood[0], likelihood] * min(_MOST / len(logs), 1),
        np.vstack([np.ones(_BINS), mean]),
        np.vstack([np.zeros(_BINS), square / mean**2 - 1]),
    )


def _mix(kernels: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Fits each kernel's columns to the counts, as a mixture.

    Gives the log likelihood less its overfit, and the columns' probabilities in each bin.
    """
    shares, size = counts / counts.sum(), kernels.shape[2]
    weights = np.full((len(kernels), size, 1), 1 / size)
    # EM from a flat start. Stopping early keeps the mixture smooth where the counts are few.
    for _ in range(int(np.clip(2 * np.sqrt(counts.sum()), 30, 300))):
        weights *= kernels.mT @ (shares[:, None] / (kernels @ weights))
    density = kernels @ weights
    posterior = kernels * weights.mT / density
    overfit = (posterior * kernels / density).sum(axis=2) @ shares
    return np.log(density[..., 0]) @ counts - _OVERFIT * overfit, posterior
