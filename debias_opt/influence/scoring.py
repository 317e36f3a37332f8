"""Applies a method to a fit, and by default picks the cheapest one that can be trusted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from debias_opt.estimators import CrossValidation, InSample
from debias_opt.influence import resampling
from debias_opt.influence.fit import Fit, Linearised
from debias_opt.influence.methods import Bootstrap, CorrectedFolds, FirstOrder, LeverageCorrected
from debias_opt.influence.resampling import Dealer
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError, ModelError

METHODS = FirstOrder, LeverageCorrected, CorrectedFolds, Bootstrap, CrossValidation, InSample
TOLERANCE = 0.1  # the error allowed in a correction, as a share of it
SPOT_CHECKS = 6
MAX_REFITS = 500  # beyond it, folds take the place of an exact leave-one-out
FEW_SAMPLES = 400  # up to it there are twenty folds, and ten beyond


@dataclass(frozen=True, eq=False)
class Score:
    """Each sample's debiased cost, and how many of its observations were scored."""

    costs: Floats
    counts: Ints
    method: Any
    note: str = ""
    noise: float = 0.0  # the Monte Carlo error of the mean


def check_method(method: Any) -> None:
    if not isinstance(method, METHODS) and not (isinstance(method, str) and method == "auto"):
        raise DataError(
            f"method={method!r} cannot score a procedure. Use 'auto' or one of "
            f"{', '.join(f'{kind.__name__}()' for kind in METHODS)}."
        )


def score(fit: Fit, method: Any, dealer: Dealer) -> Score:
    if isinstance(method, str):
        return _automatic(fit, dealer)
    if isinstance(method, InSample):
        return Score(fit.costs, fit.counts, method)
    if isinstance(method, Bootstrap):
        return Score(resampling.bootstrap(fit, dealer, method.draws), fit.counts, method)
    if isinstance(method, CorrectedFolds):
        return _folds(fit, dealer, method.folds, method.repeats, 0.0)
    if isinstance(method, CrossValidation):
        if method.folds == "loo":
            return _exact(fit)
        if isinstance(method.folds, str):
            held = next(dealer.folds(2))
            return Score(resampling.held_out(fit, held), held, method)
        return Score(resampling.k_fold(fit, dealer.folds(method.folds)), fit.counts, method)
    rises = None
    if (linear := fit.linearise()) is not None:
        rises = linear.first_order if isinstance(method, FirstOrder) else linear.corrected
    if rises is None or not np.isfinite(rises).all():
        raise ModelError(
            f"{method} needs derivatives that this procedure lacks, as when its loss is piecewise "
            "linear, its score jumps, its variables are integer or its Hessian is singular. Use "
            "method='auto'."
        )
    return Score(fit.costs + rises, fit.counts, method)


def _automatic(fit: Fit, dealer: Dealer) -> Score:
    if fit.separate:
        return _exact(fit, "Each sample has its own decision, so each was refitted exactly.")
    if fit.limited:
        return _automatic_folds(fit, dealer, "The constraints move with the data")
    linear = fit.linearise()
    if linear is not None and np.isnan(linear.first_order).all():
        return _automatic_folds(fit, dealer, "The score changes in jumps")
    if linear is not None:
        best = linear.first_order if linear.corrected is None else linear.corrected
        size = fit.weights @ abs(best)
    if linear is None or size <= 1e-12 * (fit.weights @ abs(fit.costs)):
        return _automatic_folds(fit, dealer, "The decision does not move smoothly with the data")
    if not np.isfinite(size) or abs(_spot_check(fit, linear, best)) > TOLERANCE * size:
        reason = "Single samples move the decision too far for the first-order formula"
        if linear.refits > MAX_REFITS:
            return _automatic_folds(fit, dealer, reason)
        return _exact(fit, f"{reason}, so this is exact leave-one-out.")
    if abs(fit.weights @ (best - linear.first_order)) <= TOLERANCE * size:
        return Score(fit.costs + linear.first_order, fit.counts, FirstOrder())
    note = "There are few samples for each decision, so the formula is corrected for leverage."
    return Score(fit.costs + best, fit.counts, LeverageCorrected(), note)


def _spot_check(fit: Fit, linear: Linearised, rises: Floats) -> float:
    """Estimate the error of the mean of ``rises`` from a few refits, drawn by their size."""
    sizes = fit.weights * (abs(rises) + fit.weights @ abs(rises) / 4)
    doubtful = np.flatnonzero(linear.doubtful)
    if sizes[doubtful].sum() <= TOLERANCE / 2 * sizes.sum():
        return 0.0
    doubtful = doubtful[np.argsort(sizes[doubtful], kind="stable")]
    reach = np.cumsum(sizes[doubtful])
    marks = (np.arange(SPOT_CHECKS) + 0.5) / SPOT_CHECKS * reach[-1]
    chosen, times = np.unique(doubtful[np.searchsorted(reach, marks)], return_counts=True)
    errors = fit.leave_one_out(chosen) - fit.costs[chosen] - rises[chosen]
    return float(times @ (fit.weights[chosen] * errors / sizes[chosen]) * reach[-1] / SPOT_CHECKS)


def _exact(fit: Fit, note: str = "") -> Score:
    costs = fit.leave_one_out(np.arange(len(fit.counts)))
    return Score(costs, fit.counts, CrossValidation("loo"), note)


def _automatic_folds(fit: Fit, dealer: Dealer, reason: str) -> Score:
    """Small folds have the least bias. Larger ones follow if those never move the decision."""
    total = int(fit.counts.sum())
    finest = min(20 if total <= FEW_SAMPLES else 10, total)
    for folds in (finest, 2):
        found = _exact(fit) if folds == total else _folds(fit, dealer, folds, fit.rounds, TOLERANCE)
        if not np.allclose(found.costs, fit.costs, rtol=1e-9, atol=1e-9 * fit.costs.std()):
            return replace(found, note=f"{reason}, so the correction comes from refits.")
    note = "No refit to half of the data changed the cost, so there is no optimism to remove."
    return replace(found, note=note)


def _folds(fit: Fit, dealer: Dealer, folds: int, repeats: int, enough: float) -> Score:
    """Repeat the split, until the relative Monte Carlo error is below ``enough``."""
    total, estimates = np.zeros(len(fit.counts)), []
    for done in range(1, repeats + 1):
        costs, each = resampling.corrected_folds(fit, dealer.folds(folds, done - 1))
        total += costs
        estimates += each
        noise = float(np.std(estimates, ddof=1) / np.sqrt(len(estimates)))
        settled = len(estimates) >= 10 and noise <= 1e-9 * fit.costs.std()
        if enough and (settled or noise < enough * abs(np.mean(estimates))):
            break
    return Score(total / done, fit.counts, CorrectedFolds(folds, done), noise=noise)
