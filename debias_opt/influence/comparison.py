"""Scores procedures on the same samples, and reports one of them or the best."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from debias_opt.choice import first_least
from debias_opt.data.variances import student
from debias_opt.influence.procedures import Procedure
from debias_opt.influence.resampling import Dealer
from debias_opt.influence.scoring import check_method, score
from debias_opt.results import Candidate, Result, Stats
from debias_opt.settings import require_whole
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError, UnboundedError
from debias_solvers.layout import Layout

DRAWS = 20_000
MAX_LEVERAGE = 0.5  # with more decisions, a penalty or constraints hold most of them still
# The variance of the noise added to the scores, as a share of their own. Less is nearer to the
# choice that was really made, and more gives a steadier figure.
LEVEL = 0.1
# A regression that chases less noise than the best one is forgiven this many standard errors of its
# lag, and at most this share of the optimism that it saves. Both were set by simulation, against
# the regret of 5-fold. Portfolios chose worse with them, and newsvendors no better.
MARGIN, SAVING = 0.3, 0.5
PER_UNIT = "The candidates weight their losses differently, so these figures are of the mean loss."


@dataclass(frozen=True, eq=False)
class _Entry:
    """A scored candidate, minimised and in the first one's order. It holds no solver."""

    name: str
    result: Result
    costs: Floats
    noise: float
    unit: float

    def per_unit(self) -> _Entry:
        """The same in units of the mean loss."""
        result, unit, shares = self.result, self.unit, self.result.shares
        assert result.stderr is not None and shares is not None
        result = replace(
            result,
            value=result.value / unit,
            in_sample=result.in_sample / unit,
            stderr=result.stderr / unit,
            shares=lambda: shares() / unit,
            notes=(PER_UNIT, *result.notes),
        )
        return _Entry(self.name, result, self.costs / unit, self.noise / unit, 1.0)


class Comparison:
    def __init__(self, method: Any, seed: int, started: float) -> None:
        check_method(method)
        require_whole(seed, "seed", 0)
        self._method, self._seed, self._started = method, seed, started
        self._entries: list[_Entry] = []
        self._rescale = False

    def add(self, name: str, procedure: Procedure, read_before: bool = False) -> float:
        """Fit and score a procedure, and return its debiased cost in ``Reckoning.unit``."""
        if not isinstance(procedure, Procedure):
            raise DataError(
                f"Candidate {name!r} is a {type(procedure).__name__}, not a procedure. Wrap a "
                "model as SampleAverage(model, loss)."
            )
        self._started -= procedure.seconds * read_before
        with _bounded("The model is unbounded"):
            fit = procedure.fit()
        if not self._entries:
            self._samples, self._counts, self._sense = fit.samples, fit.counts, fit.sense
            self._reckoning, self._order = procedure.reckoning, cache(partial(Dealer.order_of, fit))
        place = self._aligned(name, fit.samples, fit.counts, fit.sense)
        reckoning = procedure.reckoning
        self._rescale |= reckoning.differs_in_units(self._reckoning, name, int(fit.counts.sum()))
        with _bounded("The model becomes unbounded once some samples are left out"):
            dealer = Dealer(fit.counts, lambda: place[self._order()], self._seed)
            found = score(fit, self._method, dealer)
        self._scored = found.counts[place]
        weights, sense, index = found.counts / found.counts.sum(), fit.sense, fit.samples
        shares = sense * (weights * found.costs - fit.weights * fit.costs)
        # Two samples' debiased costs are correlated, since each helps to fit the other's decision.
        # With a correction tr(A), that adds tr(A^2) to the variance: at least tr(A)^2 / decisions.
        # Leverage raises its root by 1 / (1 - decisions / n), as in least squares.
        leverage = min(fit.n_decisions / fit.counts.sum(), MAX_LEVERAGE)
        overlap = shares.sum() / np.sqrt(fit.n_decisions) / (1 - leverage)
        stderr = self._stderr(found.costs[place], np.hypot(found.noise, overlap))
        result = Result(
            value=sense * float(weights @ found.costs),
            in_sample=sense * float(fit.weights @ fit.costs),
            stderr=stderr * _widening(found.costs, found.counts, leverage),
            x=fit.x,
            policy=procedure,
            method=found.method,
            stats=Stats(fit.engine, fit.solves, 0.0),
            maximize=sense < 0,
            decision=fit.decision,
            notes=tuple(filter(None, (found.note, *fit.notes))),
            shares=lambda: _series(shares, index),
        )
        self._entries.append(_Entry(name, result, found.costs[place], found.noise, reckoning.unit))
        return sense * result.value / reckoning.unit

    def single(self, entry: int = 0) -> Result:
        result = self._entries[entry].result
        solves = sum(other.result.stats.solves for other in self._entries)
        stats = Stats(result.stats.engine, solves, time.perf_counter() - self._started)
        return replace(result, stats=stats)

    def select(self, policies: list[Any] | None = None, cautious: bool = False) -> Result:
        """The best value, or with ``cautious`` a steadier regression that is nearly as good."""
        if self._rescale:
            self._entries = [entry.per_unit() for entry in self._entries]
        first, sense = self._entries[0], self._sense
        values = np.array([sense * entry.result.value for entry in self._entries])
        cautious = cautious and all(entry.result.policy.predicts for entry in self._entries)
        ranked = values - self._allowances(values) if cautious else values
        best = _first_least(ranked)
        candidates = tuple(
            Candidate(
                entry.name,
                entry.result.in_sample,
                entry.result.value,
                float(values[0] - values[k]),
                self._stderr(
                    entry.costs - first.costs, np.hypot(entry.noise, first.noise) * (k > 0)
                ),
                k == best,
            )
            for k, entry in enumerate(self._entries)
        )
        luck, result = sense * self._luck(ranked), self.single(best)
        if best != (leader := _first_least(values)):
            note = (
                f"{self._entries[leader].name} scores better by a fraction of a standard error, "
                "but chases more noise than the choice."
            )
            result = replace(result, notes=(note, *result.notes))
        shares, weights = result.shares, 1 / self._samples.size
        assert shares is not None
        result = replace(
            result,
            value=result.value + luck,
            policy=result.policy if policies is None else policies[best],
            candidates=candidates,
            baseline=first.name,
            shares=lambda: shares() + luck * weights,
        )
        result.load()
        return result

    def _aligned(self, name: str, samples: Layout, counts: Ints, sense: int) -> Ints:
        """For each of the first candidate's samples, its place among this one's."""
        n, first = self._samples.size, self._samples
        if samples.size != n:
            raise DataError(
                f"Candidate {name!r} has {samples.size} samples, but the first has {n}. Fit every "
                "candidate to the same samples."
            )
        place = np.arange(n)
        if first.labels is not None and set(first.labels) == set(samples.labels or ()):
            place = samples.index.get_indexer(first.index)
        fault = None
        if not np.array_equal(counts[place], self._counts):
            fault = "has other counts than the first. Give every candidate the same counts."
        elif sense != self._sense:
            fault = "differs in sense from the first. Let all minimise or all maximise."
        if fault:
            raise DataError(f"Candidate {name!r} {fault}")
        return place

    def _centred(self, costs: Floats) -> Floats:
        """Terms whose squares add up to the variance of the mean of the costs."""
        total = self._scored.sum()
        deviations = costs - (costs @ self._scored / total)[..., None]
        terms: Floats = deviations * np.sqrt(self._scored / (total * max(total - 1, 1)))
        return terms

    def _stderr(self, costs: Floats, noise: float) -> float:
        return float(np.hypot(np.linalg.norm(self._centred(costs)), noise))

    def _allowances(self, values: Floats) -> Floats:
        leader = _first_least(values)
        optimism = values - [self._sense * entry.result.in_sample for entry in self._entries]
        costs = np.array([entry.costs for entry in self._entries])
        errors = np.linalg.norm(self._centred(costs - costs[leader]), axis=1)
        found: Floats = np.clip(SAVING * (optimism[leader] - optimism), 0, MARGIN * errors)
        return found

    def _luck(self, values: Floats) -> float:
        """How much the least of the values flatters its candidate, by Stein's identity.

        It is minus the covariance between each value's error and the event that it is chosen.
        """
        costs = np.array([entry.costs for entry in self._entries])
        terms = self._centred(costs - costs[0])
        sizes, axes = np.linalg.eigh(terms @ terms.T)
        normal = np.random.default_rng(self._seed).standard_normal((DRAWS // 2, len(values)))
        errors = np.r_[normal, -normal] @ (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T
        chosen = np.argmin(values + np.sqrt(LEVEL) * errors, axis=1)
        return max(float(-errors[np.arange(DRAWS), chosen].mean() / np.sqrt(LEVEL)), 0.0)


def _first_least(values: Floats) -> int:
    return int(first_least(values[None], values)[0])


def _widening(costs: Floats, counts: Ints, leverage: float) -> float:
    """Student's 95% interval over the normal one, for the variance of these costs.

    A variance that rests on a few large costs has few degrees of freedom. Satterthwaite's number
    is ``2 n / (kurtosis - 1)``, which is n for normal costs. The fit uses up ``leverage`` of them.
    """
    total = counts.sum()
    squares = (costs - counts @ costs / total) ** 2
    if (variance := counts @ squares / total) == 0:
        return 1.0
    spread = counts @ (squares / variance - 1) ** 2 / total
    return student(max(min(total - 1, 2 * total / max(spread, 1)) * (1 - leverage), 1))


@contextmanager
def _bounded(fault: str) -> Iterator[None]:
    """The solver layer's own advice is about uncertain costs."""
    try:
        yield
    except UnboundedError as error:
        raise UnboundedError(f"{fault}. Bound its variables, or add a penalty on them.") from error


def _series(shares: Floats, samples: Layout) -> Any:
    import pandas as pd

    return pd.Series(shares, index=samples.index, name="influence")
