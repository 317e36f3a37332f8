"""Chooses among noisy scores without chasing their noise, and says how lucky the choice is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from debias_solvers.arrays import Floats, Ints

_TRIALS = 2_000
_DOUBT = 1.0


@dataclass(frozen=True, eq=False)
class Contest:
    """Scores to minimise. Ties go to the earliest.

    Attributes:
        anchors: The same objectives under the forecast of the costs: steady, but only as right
            as its prior.
        covariance: Of the errors in ``values``, or None for a method that has none. The choice is
            then the plain minimum.
    """

    values: Floats
    anchors: Floats
    covariance: Floats | None

    def winner(self) -> int:
        return int(self._winners(self.values[None])[0])

    def luck(self, rng: np.random.Generator) -> float:
        """How far the winner's score is expected to flatter it, because it won."""
        if self.covariance is None:
            return 0.0
        # The error that all scores share decides nothing, and averages to zero over the winners.
        centre = np.eye(len(self.values)) - 1 / len(self.values)
        spreads, vectors = np.linalg.eigh(centre @ self.covariance @ centre)
        root = (vectors * np.sqrt(np.maximum(spreads, 0))) @ vectors.T
        errors = rng.standard_normal((_TRIALS, len(root))) @ root
        errors = np.concatenate([errors, -errors])
        winners = self._winners(self._blend(self.values[None]) + errors)
        return -float(errors[np.arange(len(errors)), winners].mean())

    def _blend(self, values: Floats) -> Floats:
        """James-Stein: trust the scores as far as they differ from the anchors beyond chance."""
        if self.covariance is None:
            return values
        best, variances = int(np.argmin(self.anchors)), np.diag(self.covariance)
        spread = variances + variances[best] - 2 * self.covariance[best]
        distinct = spread > 1e-10 * variances.max()
        if not distinct.any():
            return values
        gaps = values - self.anchors
        gaps -= gaps[:, [best]]
        surprise = np.mean(gaps[:, distinct] ** 2 / spread[distinct], axis=1, keepdims=True)
        return np.asarray(self.anchors + gaps * (1 - _DOUBT / np.maximum(surprise, _DOUBT)))

    def _winners(self, values: Floats) -> Ints:
        blend = self._blend(values)
        tie = 1e-12 * np.abs(self.values).max()
        return np.asarray(np.argmax(blend <= blend.min(axis=1, keepdims=True) + tie, axis=1))
