"""The check that samples or counts measure what the model's coefficients do.

Their means replace the coefficients, so data in other units would quietly change the problem.
"""

from __future__ import annotations

import numpy as np

from debias_opt.data.inputs import Counts, Samples
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError

GROSS = 4.0  # a model may hold stale or rough figures, but hardly this many times off


def means(noise: Samples | Counts) -> tuple[Floats, Floats, Floats]:
    """Each cost's mean, the variance of that mean, and the variance's degrees of freedom."""
    if isinstance(noise, Counts):
        rate = (noise.successes + 1) / (noise.trials + 2)  # no success yet is not a certain zero
        freedom = np.full(len(rate), np.inf)
        return noise.successes / noise.trials, rate * (1 - rate) / noise.trials, freedom
    count = np.bincount(noise.cost)
    first = noise.values[np.cumsum(count) - count]
    deviations = noise.values - first[noise.cost]  # equal observations keep their value exactly
    shift = np.bincount(noise.cost, deviations) / count
    squares = np.bincount(noise.cost, (deviations - shift[noise.cost]) ** 2)
    pooled = squares.sum() / max((count - 1).sum(), 1)
    variance = np.where(count > 1, squares / np.maximum(count - 1, 1), pooled) / count
    return first + shift, variance, count - 1.0


def only_placeholders(held: Floats) -> bool:
    """Whether coefficients merely mark where the costs go, as those of ``sum(x)`` do."""
    return bool(np.isin(held, (0, 1)).all() or np.isin(held, (0, -1)).all())


def check_units(
    name: str, what: str, held: Floats, mean: Floats, variance: Floats, freedom: Floats, joint: bool
) -> None:
    """Refuse means (times ``scale``) that noise or staleness cannot reconcile with ``held``."""
    known = np.isfinite(held)
    held, mean, variance, freedom = held[known], mean[known], variance[known], freedom[known]
    if only_placeholders(held) or not mean.any():
        return  # one of the two has no size to compare
    _refuse_known_part(name, what, held, mean)
    size, data_size = np.linalg.norm(held), np.linalg.norm(mean)
    if size == 0 or data_size == 0:
        return
    cosine = float((held / size) @ (mean / data_size))
    ratio = float(np.copysign(size / data_size, cosine))
    # A model built from these very data, times a rate, shows it however noisy the data are.
    multiple = 1 - abs(cosine) < 1e-12 and abs(ratio - 1) > 0.01 and len(np.unique(held)) > 3
    gross = not 1 / GROSS < abs(ratio) < GROSS or cosine < -0.8
    if multiple or (gross and np.linalg.norm(held - mean) > _reach(variance, freedom, joint)):
        raise DataError(
            f"The coefficients of {name} in the model are about {ratio:.3g} times the means of "
            f"{what}, as if in other units. If each coefficient is a rate times the measured "
            "quantity, pass the rate as scale=. If the model holds only placeholders, pass the "
            "means as estimate=."
        )


def _refuse_known_part(name: str, what: str, held: Floats, mean: Floats) -> None:
    """A model built from these very means, plus known amounts, shows a few exact differences."""
    levels, gaps = np.unique(held), held - mean
    variety = min(len(levels), len(np.unique(mean)))
    if variety < 4:
        return
    amounts = np.round(gaps / np.ptp(mean), 9)
    exact = len(np.unique(amounts)) <= variety / 3 and np.mean(amounts != 0) >= 0.5
    if exact and np.abs(gaps).max() >= np.diff(levels).min():  # less could be rounding
        raise DataError(
            f"The coefficients of {name} in the model are the means of {what} plus known amounts, "
            f"such as {gaps[np.abs(gaps).argmax()]:.4g}, which the means would replace. To keep "
            "them, pass the coefficients, divided by any scale, as estimate=."
        )


def _reach(variance: Floats, freedom: Floats, joint: bool) -> float:
    """How far honest noise can carry the vector of means from the truth."""
    total = variance.sum()
    if not freedom.any():
        return np.inf
    if total == 0:
        return 0.0
    # Satterthwaite's degrees of freedom; costs observed together may all move as one.
    spread = ((variance / total) ** 2 / np.maximum(freedom, 1)).sum()
    doubt = max(spread, 1 / freedom.max()) if joint else spread
    # Beyond the two-sided 1% point of Student's t, and well beyond it from 3 degrees on.
    return float(np.sqrt(total) * (4 + 100 * doubt**2))
