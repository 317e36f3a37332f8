"""The ways to score a procedure, beside ``CrossValidation`` and ``InSample``."""

from __future__ import annotations

from dataclasses import dataclass

from debias_opt.settings import Named, require_whole


@dataclass(frozen=True, repr=False)
class FirstOrder(Named):
    """The Optimizer's Information Criterion as published: one solve and its influence function."""


@dataclass(frozen=True, repr=False)
class LeverageCorrected(Named):
    """One Newton step for each sample, without its own curvature. Exact for least squares."""


@dataclass(frozen=True, repr=False)
class CorrectedFolds(Named):
    """Warm refits without each fold, scored on that fold against all the data.

    It needs no derivative, and has neither the pessimism of k-fold nor the noise of leave-one-out.
    """

    folds: int = 10
    repeats: int = 1

    def __post_init__(self) -> None:
        require_whole(self.folds, "folds", 2)
        require_whole(self.repeats, "repeats", 1, 10_000)


@dataclass(frozen=True, repr=False)
class Bootstrap(Named):
    """How much better each refit does on its own resample than on the data."""

    draws: int = 100

    def __post_init__(self) -> None:
        require_whole(self.draws, "draws", 2, 1_000_000)
