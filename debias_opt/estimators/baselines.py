"""What people do today: believe the solver, or cross-validate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from debias_opt.data.noise import Evidence
from debias_opt.estimators.base import Method, Score
from debias_opt.plans import Plan
from debias_opt.settings import require_whole
from debias_opt.task import Task
from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine
from debias_solvers.errors import SizeError

MAX_FOLD_ENTRIES = 100_000_000  # folds times costs, all of which are held at once


@dataclass(frozen=True, repr=False)
class InSample(Method):
    """The objective at the estimates, with no correction."""

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        return [Score.corrected(plan, np.zeros(len(plan.exposure))) for plan in plans]


@dataclass(frozen=True, repr=False)
class CrossValidation(Method):
    """Decide on part of the data and score on the rest.

    ``folds`` is a number, ``"holdout"`` for one split into halves, or ``"loo"`` to leave out one
    observation at a time. Stated standard errors are split as Gaussian observations would be.
    """

    folds: int | Literal["holdout", "loo"] = 5

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, str) and self.folds in ("holdout", "loo")):
            require_whole(self.folds, "folds, unless it is 'holdout' or 'loo',", 2)

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        task, first = plans[0].task, plans[0]
        pricings, form, unit = [plan.pricing for plan in plans], task.form, task.unit
        solve = task.solve

        def run(engine: Engine, fold: tuple[Evidence, Floats]) -> list[tuple[float, Floats]]:
            training, held_out = fold
            found = solve(engine, (pricing(training) for pricing in pricings))
            return [(form.certain_objective(at.x), held_out * unit * at.y) for at in found]

        results = task.workers.map(run, self._folds(task), first.engine, first.optimum)
        scores = []
        for plan, folds in zip(plans, zip(*results, strict=True), strict=True):
            certain, paid = np.mean([fold[0] for fold in folds]), sum(fold[1] for fold in folds)
            scores.append(
                Score(float(certain + np.sum(paid)), paid - task.estimate * plan.exposure)
            )
        return scores

    def _folds(self, task: Task) -> list[tuple[Evidence, Floats]]:
        noise, rng = task.noise, task.rng()
        if self.folds == "holdout":
            training, (level,) = noise.pair([1.0], rng).copies[0][0], noise.levels([1.0])
            shift = training.estimate - task.estimate
            return [(training, task.estimate - shift / np.where(noise.unscored, 1, level))]
        count = noise.most_observations() if self.folds == "loo" else int(self.folds)
        if count * task.form.n_costs > MAX_FOLD_ENTRIES or count > 100_000:
            raise SizeError(
                f"{count:,} folds of {task.form.n_costs:,} costs pass the limit of 100,000 folds "
                f"or {MAX_FOLD_ENTRIES:,} folds times costs. Use fewer, or the default method."
            )
        return list(noise.folds(count, rng))
