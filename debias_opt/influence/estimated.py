"""The fit of a procedure that estimates parameters and then optimises."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial, reduce
from operator import iadd

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.estimates import Regression
from debias_opt.influence.fit import STEP, Fit, Linearised, Scorer, checked_score, slopes
from debias_opt.influence.plan import Plan
from debias_solvers.adapters.loss.fingerprints import table_fingerprints
from debias_solvers.arrays import Floats, Ints, Sparse

MAX_DIFFERENCES = 30  # the most parameters to differentiate by solving again
CHUNK = 256  # decisions that are scored at once


class EstimatedFit(Fit):
    """The chain rule: from a sample to theta by its influence, and on to the decision."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._estimates = plan, plan.estimates
        self.samples, self.sense = plan.samples, plan.sense
        n = plan.samples.size
        self.counts = np.ones(n, dtype=int)
        self.separate = any(isinstance(estimate, Regression) for estimate in plan.estimates)
        self._thetas = [estimate.theta for estimate in plan.estimates]
        self.solves = 1
        self._solved = plan.solve(self._thetas)
        self.engine = self._solved.engine
        self.n_decisions = sum(map(len, self._thetas))
        if not self.separate:
            self.n_decisions = min(self.n_decisions, len(self._solved.x))
        self.x, self.decision = plan.report(self._solved.x)
        if self.separate:
            self._costs(self._solved.x)  # which checks the score's length
        self.costs = self._scorer(self._thetas, self._solved.x)(np.arange(n))

    @cached_property
    def signature(self) -> Floats:  # type: ignore[override]
        return table_fingerprints(*(estimate.data for estimate in self._estimates))

    def refit(self, counts: Ints) -> Scorer:
        thetas = [estimate.fit(counts) for estimate in self._estimates]
        return self._scorer(thetas, None if self.separate else self._decide(thetas))

    def leave_one_out(self, samples: Ints) -> Floats:
        def decide(sample: int) -> Floats:
            return self._decide([e.without(sample) for e in self._estimates], sample)

        return self._own_costs(decide, samples)

    def linearise(self) -> Linearised | None:
        n = self.samples.size
        if self.separate:
            rises = [self._slope(i) for i in range(n)]
            return Linearised(np.array(rises), None, np.ones(n, dtype=bool), n)
        factors = self._solved.derivative() if all(e.direct for e in self._estimates) else None
        size = sum(map(len, self._thetas))
        if factors is None and size <= MAX_DIFFERENCES:
            jacobian = self._differences()
            factors = None if jacobian is None else (jacobian, sp.eye_array(size, format="coo"))
        if factors is None or not np.isfinite(factors[0]).all():
            return None
        (outer, inner), ends = factors, np.cumsum([0, *map(len, self._thetas)])
        parts = (
            estimate.influence_on(-outer / n, _columns(inner, start, end))
            for estimate, start, end in zip(self._estimates, ends, ends[1:], strict=False)
        )
        moves = reduce(iadd, parts)
        if not np.isfinite(moves).all():
            return None
        return Linearised(self._rises(moves), None, np.ones(n, bool), n)

    def _rises(self, moves: Floats) -> Floats:
        x, everything, ends = self._solved.x, np.arange(len(moves)), []
        decisions = np.empty_like(moves)
        for step in (STEP, -STEP):
            np.add(np.multiply(step, moves, out=decisions), x, out=decisions)
            if (found := self._paired(decisions, everything)) is None:
                return slopes(self._costs, x, moves)
            ends.append(found)
        return (ends[0] - ends[1]) / (2 * STEP)

    def _moves(self, samples: slice) -> Floats:
        """How theta moves when a sample is left out."""
        return -np.hstack([e.influence(samples) for e in self._estimates]) / self.samples.size

    def _differences(self) -> Floats | None:
        """Central differences over the distance that a sample moves each parameter."""
        steps = np.sqrt((self._moves(slice(None)) ** 2).mean(axis=0))
        if not np.isfinite(steps).all():
            return None
        jacobian, start = np.zeros((len(self._solved.x), len(steps))), 0
        for estimate, theta in zip(self._estimates, self._thetas, strict=True):
            for j in np.flatnonzero(steps[start : start + len(theta)]):
                move, step = np.zeros(len(steps)), steps[start + j] / 10
                move[start + j] = step
                if estimate.symmetric:  # each of two mirrored entries takes half of their effect
                    square = move[start : start + len(theta)].reshape(round(len(theta) ** 0.5), -1)
                    square[:] = (square + square.T) / 2
                ends = [self._decide(self._moved(sign * move)) for sign in (1, -1)]
                jacobian[:, start + j] = (ends[0] - ends[1]) / (2 * step)
            start += len(theta)
        return jacobian

    def _slope(self, sample: int) -> float:
        move = self._moves(slice(sample, sample + 1))[0] / 10
        ends = [self._scorer(self._moved(s * move), None)(np.array([sample]))[0] for s in (1, -1)]
        return float(5 * (ends[0] - ends[1]))

    def _moved(self, move: Floats) -> list[Floats]:
        return [theta + part for theta, part in zip(self._thetas, self._parts(move), strict=True)]

    def _parts(self, joined: Floats) -> list[Floats]:
        """Each estimate's share of the last axis."""
        return np.split(joined, np.cumsum([len(theta) for theta in self._thetas])[:-1], axis=-1)

    def _decide(self, thetas: list[Floats], sample: int = -1) -> Floats:
        self.solves += 1
        x = self._solved.nearby(thetas, sample)
        return self._plan.solve(thetas, sample).x if x is None else x

    def _scorer(self, thetas: list[Floats], x: Floats | None) -> Callable[[Ints], Floats]:
        if x is None or self.separate:
            return partial(self._own_costs, partial(self._decide, thetas))
        return lambda samples: self._costs(x)[samples]

    def _own_costs(self, decide: Callable[[int], Floats], samples: Ints) -> Floats:
        """Each sample's cost under the decision that is made for it."""
        costs: list[Floats] = [np.zeros(0)]
        for start in range(0, len(samples), CHUNK):
            part = samples[start : start + CHUNK]
            decisions = [decide(i) for i in part]
            alike = len({len(x) for x in decisions}) == 1
            found = self._paired(np.array(decisions), part) if alike else None
            if found is None:
                found = np.array([self._costs(x)[i] for x, i in zip(decisions, part, strict=True)])
            costs.append(found)
        return np.concatenate(costs)

    def _paired(self, decisions: Floats, samples: Ints) -> Floats | None:
        """None too where a score is not finite, which ``_costs`` then reports."""
        scores = self._plan.paired(decisions, samples)
        return self.sense * scores if scores is not None and np.isfinite(scores).all() else None

    def _costs(self, x: Floats) -> Floats:
        return self.sense * checked_score(self._plan.score(x), self.samples)


def _columns(matrix: Sparse, start: int, end: int) -> Sparse:
    """A slice of a matrix of coordinates, several times faster than SciPy's."""
    kept = (start <= matrix.col) & (matrix.col < end)
    entries = matrix.data[kept], (matrix.row[kept], matrix.col[kept] - start)
    return sp.coo_array(entries, shape=(matrix.shape[0], end - start))
