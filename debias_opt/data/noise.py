"""Noise models: how to make a noisier training copy of the data, and an independent scoring copy.

At level ``l`` the training copy is ``Z + shift`` and has ``1 + l`` times the variance of ``Z``.
The scoring copy ``Z - shift / l`` is independent of it and unbiased for the true costs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from debias_solvers.arrays import Bools, Floats, Sparse
from debias_solvers.errors import DataError


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a policy may see.

    Attributes:
        estimate: The estimates, or a training copy of them.
        variance: Of the full-data estimates, so that a policy's settings mean the same at every
            level. In a training copy it is computed from the training part alone.
        inflation: How many times ``variance`` this copy's noise really is.
        rows: Each joint observation's share in this copy, if there are any.
        fits: Priors already fitted to this copy, which candidates share.
    """

    estimate: Floats
    variance: Floats
    inflation: Floats | float = 1.0
    rows: Floats | None = None
    fits: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two training copies at each level, as ``copies[side][level]``.

    ``contrasts[level] @ (y_0 - y_1)`` is unbiased for the optimism ``-E[(shift / l)' y]``.
    With joint observations, ``rows[level]`` is the same contrast in the weights of the rows.
    """

    copies: tuple[list[Evidence], list[Evidence]]
    contrasts: list[Floats]
    rows: Floats | None = None


@dataclass(frozen=True, eq=False)
class Calibration:
    """Factors on stated variances that may be noisy themselves.

    Attributes:
        blind: For the fitted prior. It is a function of the stated variance alone.
        informed: For scores. It gives the true variance to expect, given the estimate too.
        doubts: In each row, the relative change of ``informed`` with one of its standard errors.
    """

    blind: Floats
    informed: Floats
    doubts: Floats


class Noise(ABC):
    """The sampling noise of the estimates.

    Attributes:
        evidence: The full data.
        stderr: Each estimate's own standard error.
        calibration: Of stated standard errors, unless they stand as they are.
        design: What sets each variance without looking at the observations: a count, or the
            stated standard error.
        unscored: Costs seen only once, which have no scoring copy.
        correlated: Whether different costs' errors may be correlated.
        resampled: Whether the copies are splits of real observations.
        own_variances: Whether each cost's variance is estimated from its own observations.
        uneven: Whether those variances differ so much that a few costs hold most of the noise.
    """

    evidence: Evidence
    stderr: Floats
    design: Floats
    unscored: Bools
    calibration: Calibration | None = None
    correlated: bool = False
    resampled: bool = False
    own_variances: bool = False
    uneven: bool = False

    @cached_property
    def calibrated(self) -> Floats:
        """The standard errors that the default methods score with."""
        if self.calibration is None:
            return self.stderr
        return self.stderr * np.sqrt(self.calibration.informed)

    def pairwise(self) -> Floats:
        """For each cost, the share of a product of two splits that distinct observations make."""
        return np.ones(len(self.stderr))

    def levels(self, wanted: Sequence[float]) -> list[Floats | float]:
        """The levels that the data allow nearest to those wanted, for each cost."""
        return list(wanted)

    @abstractmethod
    def pair(self, levels: Sequence[float], rng: np.random.Generator) -> Pair: ...

    @abstractmethod
    def folds(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Evidence, Floats]]:
        """Each fold's training copy and its held-out share of Z. The shares add up to Z."""

    def whiten(self, exposure: Floats, costs: Floats) -> Floats:
        """A vector whose squared length is the variance of ``Z @ exposure`` at true ``costs``."""
        return np.sqrt(self.evidence.variance) * exposure

    def shared(self, exposure: Floats) -> Floats:
        """Each joint observation's part in the error of ``Z @ exposure``."""
        return np.zeros(0)

    def most_observations(self) -> int:
        raise DataError(
            "Leave-one-out needs `samples`. With other noise give a number of folds, "
            "such as CrossValidation(5)."
        )


class GaussianNoise(Noise):
    """Stated standard errors, or the covariance ``factor @ factor.T``."""

    def __init__(self, estimate: Floats, stderr: Floats, factor: Sparse | None = None) -> None:
        self.evidence = Evidence(estimate, stderr**2)
        self.stderr = self.design = stderr
        self.unscored = np.zeros(len(estimate), dtype=bool)
        self.factor = factor
        self.correlated = factor is not None

    def _error(self, rng: np.random.Generator) -> Floats:
        if self.factor is None:
            return self.calibrated * rng.standard_normal(len(self.stderr))
        return np.asarray(self.factor @ rng.standard_normal(self.factor.shape[1]))

    def _copy(self, shift: Floats, level: float) -> Evidence:
        return Evidence(self.evidence.estimate + shift, self.evidence.variance, 1 + level)

    def pair(self, levels: Sequence[float], rng: np.random.Generator) -> Pair:
        error = self._error(rng)
        up, down = ([self._copy(s * np.sqrt(v) * error, v) for v in levels] for s in (1, -1))
        return Pair((up, down), [error * (-0.5 / np.sqrt(level)) for level in levels])

    def folds(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Evidence, Floats]]:
        # Given their mean Z, the means of Gaussian folds are Z plus centred independent errors.
        errors = np.array([self._error(rng) for _ in range(count)])
        for error in np.sqrt(count) * (errors - errors.mean(axis=0)):
            training = self._copy(-error / (count - 1), 1 / (count - 1))
            yield training, (self.evidence.estimate + error) / count

    def whiten(self, exposure: Floats, costs: Floats) -> Floats:
        return self.calibrated * exposure if self.factor is None else exposure @ self.factor
