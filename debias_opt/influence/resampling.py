"""Scores from refits. Each function returns a debiased cost for every sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import tee

import numpy as np

from debias_opt.influence.fit import Fit, Scorer
from debias_solvers.adapters.loss.fingerprints import shuffled
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError


class Dealer:
    """Draws subsets of the observations. They depend on the seed, and not on the rows' order."""

    def __init__(self, counts: Ints, order: Callable[[], Ints], seed: int) -> None:
        """``order`` is called at the first draw, since most methods make none."""
        self._unordered, self._order, self._seed = counts, cache(order), seed

    @cached_property
    def _counts(self) -> Ints:
        return self._unordered[self._order()]

    @cached_property
    def _place(self) -> Ints:
        return np.argsort(self._order())

    @staticmethod
    def order_of(fit: Fit) -> Ints:
        return shuffled(fit.signature, fit.costs, fit.counts)

    def folds(self, folds: int, repeat: int = 0) -> Iterator[Ints]:
        """How many observations of each sample every fold holds."""
        total = int(self._counts.sum())
        if folds > total:
            raise DataError(
                f"{folds} folds need as many samples, but there are {total}. Use fewer."
            )
        rng, left = np.random.default_rng([self._seed, repeat]), self._counts
        for fold in range(folds):
            held = rng.multivariate_hypergeometric(left, (total + fold) // folds)
            left = left - held
            yield held[self._place]

    def resample(self, draw: int) -> Ints:
        total = self._counts.sum()
        rng = np.random.default_rng([self._seed, draw])
        drawn: Ints = rng.multinomial(total, self._counts / total)[self._place]
        return drawn


def held_out(fit: Fit, held: Ints) -> Floats:
    """The costs of the held observations under a fit to the others, and zero elsewhere."""
    samples, costs = np.flatnonzero(held), np.zeros(len(held))
    costs[samples] = fit.refit(fit.counts - held)(samples)
    return costs


def k_fold(fit: Fit, folds: Iterator[Ints]) -> Floats:
    costs = np.zeros(len(fit.counts))
    for held, scorer in _without(fit, folds):
        samples = np.flatnonzero(held)
        costs[samples] += held[samples] * scorer(samples)
    return costs / fit.counts


def corrected_folds(fit: Fit, folds: Iterator[Ints]) -> tuple[Floats, list[float]]:
    """The debiased costs, and each fold's own estimate of the optimism.

    A fit to m of n observations has the optimism a/m. Its cost on the held fold exceeds its cost on
    all the data by m/n of that, which is a/n: the optimism of the fit to all n.
    """
    everything, total = np.arange(len(fit.counts)), fit.counts.sum()
    costs, estimates = fit.costs.copy(), []
    for held, scorer in _without(fit, folds):
        change = scorer(everything) - fit.costs
        costs += (held / fit.counts - held.sum() / total) * change
        estimates.append(float((held / held.sum() - fit.weights) @ change))
    return costs, estimates


def bootstrap(fit: Fit, dealer: Dealer, draws: int) -> Floats:
    everything, costs = np.arange(len(fit.counts)), fit.costs.copy()
    for held, scorer in _without(fit, (fit.counts - dealer.resample(k) for k in range(draws))):
        costs += held / fit.counts * (scorer(everything) - fit.costs) / draws
    return costs


def _without(fit: Fit, held: Iterator[Ints]) -> Iterator[tuple[Ints, Scorer]]:
    held, again = tee(held)
    return zip(held, fit.refits(fit.counts - each for each in again), strict=True)
