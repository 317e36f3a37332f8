"""Chooses among noisy scores without chasing their noise, and says how lucky the choice is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from debias_solvers.arrays import Floats, Ints

_TRIALS = 2_000
# Both are tuned on the accuracy study, whose mean regret is flat near them.
_DOUBT = 3.0  # standard deviations of the scores' surprise, up to which the anchors decide alone
_CAUTION = 0.25  # standard errors by which a candidate must beat the plain solution


@dataclass(frozen=True, eq=False)
class Contest:
    """Scores to minimise, with their errors. Ties go to the earliest.

    Attributes:
        covariance: Of the errors in ``values``.
        anchors: The same objectives under the forecast of the costs: steady, but only as right
            as its prior.
        doubts: Each anchor's error from the forecast's fitted coefficients, one to a column.
        plain: The position of the plain solution, if it takes part.
    """

    values: Floats
    covariance: Floats
    anchors: Floats
    doubts: Floats
    plain: int | None

    def winner(self) -> int:
        return int(self._winners(self.values[None])[0])

    def luck(self, rng: np.random.Generator) -> tuple[float, float]:
        """How far the winner's score flatters it because it won, and the variance that adds."""
        # The error that all scores share decides nothing, and averages to zero over the winners.
        centre = np.eye(len(self.values)) - 1 / len(self.values)
        spreads, vectors = np.linalg.eigh(centre @ self.covariance @ centre)
        root = (vectors * np.sqrt(np.maximum(spreads, 0))) @ vectors.T
        errors = rng.standard_normal((_TRIALS, len(root))) @ root
        errors = np.concatenate([errors, -errors])
        winners = self._winners(self._blend(self.values[None])[0] + errors)
        won = errors[np.arange(len(errors)), winners]
        added = np.mean(won**2) - np.mean(errors**2, axis=0)[winners].mean()
        return -float(won.mean()), max(float(added), float(won.mean()) ** 2)

    def _blend(self, values: Floats) -> tuple[Floats, Floats]:
        """James-Stein: trust the scores as far as they differ from the anchors beyond chance."""
        best = int(np.argmin(self.anchors))
        against = np.eye(len(self.anchors))
        against[:, best] -= 1
        errors = against @ self.covariance @ against.T
        distinct = errors.diagonal() > 1e-10 * self.covariance.diagonal().max()
        if not distinct.any():
            return values, np.ones(values.shape)
        gaps = values - self.anchors
        gaps -= gaps[:, [best]]
        stderr = np.sqrt(np.where(distinct, errors.diagonal(), np.inf))
        squares = (gaps / stderr) ** 2
        # Similar candidates err alike, and so count as fewer.
        count = distinct.sum() ** 2 / np.sum((errors / np.outer(stderr, stderr)) ** 2)
        together = squares[:, distinct].mean(axis=1, keepdims=True) / _chance(count)
        # One candidate may be good in a way that the forecast cannot see.
        alone = squares / (_chance(1) + 2 * np.log(count))
        trust = 1 - 1 / np.maximum(np.maximum(together, alone), 1)
        return self.anchors + gaps * trust, trust

    def _winners(self, values: Floats) -> Ints:
        blend, trust = self._blend(values)
        if self.plain is not None:
            scored = difference_variances(self.covariance, self.plain)
            anchored = difference_variances(self.doubts @ self.doubts.T, self.plain)
            blend = blend + _CAUTION * np.sqrt(trust * scored + (1 - trust) * anchored)
        return first_least(blend, self.values)


def first_least(rows: Floats, values: Floats) -> Ints:
    """In each row, the first entry that is least up to the rounding error of ``values``."""
    tie = 1e-12 * np.abs(values).max()
    return np.asarray(np.argmax(rows <= rows.min(axis=1, keepdims=True) + tie, axis=1))


def _chance(count: float) -> float:
    """How large the mean of ``count`` squared standard normals may be by chance."""
    return float(1 + _DOUBT * np.sqrt(2 / count))


def difference_variances(covariance: Floats, other: int) -> Floats:
    """Of each entry less the ``other`` one."""
    variances = covariance.diagonal()
    return np.asarray(np.maximum(variances + variances[other] - 2 * covariance[other], 0))
