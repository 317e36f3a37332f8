"""Compares methods and policies on a model whose true costs are supposed known."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from debias_opt.api import MethodName, Policies, chosen_method, offered_policies
from debias_opt.data.read import read_inputs
from debias_opt.plans import Plan
from debias_opt.report import candidate_names
from debias_opt.selection import Selection
from debias_opt.settings import require_whole
from debias_opt.task import Task
from debias_solvers.arrays import Floats
from debias_solvers.constructors import Options, plugin_solver
from debias_solvers.errors import DataError
from debias_solvers.parallel import Workers

MAX_REPEATS = 100_000
_DATA = {"estimate", "stderr", "precision", "cov", "samples", "counts"}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Objectives are in the user's sense and units. A regret or a gap is positive where worse.

    Attributes:
        full_information: The optimum at the true costs.
        choices: A DataFrame with a row for each repeat and method: the chosen ``policy``, its
            ``value``, ``stderr`` and ``true`` objective, the ``regret`` against the oracle, which
            knows the best candidate, and the ``gap`` to the full-information optimum.
        scores: A DataFrame with a row for each repeat, method and candidate.
    """

    full_information: float
    choices: Any
    scores: Any

    @property
    def methods(self) -> Any:
        """For each method: how right ``value`` is, and how good the choice."""
        return _summary(self.choices, ["method"], ["regret", "gap"])

    @property
    def policies(self) -> Any:
        """For each candidate and method: how good the policy is, and how right its score."""
        return _summary(self.scores, ["policy", "method"], ["true", "gap"])

    def __repr__(self) -> str:
        head = f"Full-information optimum: {self.full_information:.6g}"
        return f"{head}\n{self.methods.to_string(float_format='{:.3g}'.format)}"


def _summary(runs: Any, by: list[str], means: list[str]) -> Any:
    error = runs["value"] - runs["true"]
    covered = (error.abs() <= 1.96 * runs["stderr"]).astype(float).where(runs["stderr"].notna())
    groups = runs.assign(bias=error, rmse=error**2, coverage=covered).groupby(by, sort=False)
    table = groups[["bias", "rmse", "coverage", *means]].mean()
    table["rmse"] **= 0.5
    return table.join(groups[["bias", *means]].sem().add_suffix("_stderr"))


def simulate(
    model: Any,
    truth: Any = None,
    *,
    uncertain: Any = None,
    stderr: Any = None,
    precision: Any = None,
    cov: Any = None,
    draw: Callable[[np.random.Generator], Mapping[str, Any]] | None = None,
    labels: Any = None,
    scale: Any = None,
    cost_bounds: Any = None,
    policies: Policies = None,
    methods: MethodName | Sequence[MethodName] = "auto",
    repeats: int = 100,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    solver_options: Options = None,
) -> Simulation:
    """Draw data about ``truth`` many times, and select with each method. The model is left alone.

    Args:
        truth: The supposed true costs, by default those that the model holds.
        stderr, precision, cov: Gaussian noise about ``truth``.
        draw: In their place, a function from a NumPy generator to one data set, as a dict of
            ``stein_select``'s arguments, such as ``{"samples": table}``.
        methods: One method or a list. Each sees the same data sets.
        repeats: The number of data sets.

    The other arguments are those of ``stein_select``.
    """
    import pandas as pd

    require_whole(repeats, "repeats", 1, MAX_REPEATS)
    require_whole(seed, "seed", 0)
    noise = {"stderr": stderr, "precision": precision, "cov": cov}
    given = [draw, *noise.values()]
    if sum(item is not None for item in given) != 1 or not (draw is None or callable(draw)):
        raise DataError("Give exactly one of stderr=, precision=, cov= or a function draw=.")
    methods = list(methods) if isinstance(methods, list | tuple) and methods else [methods]  # type: ignore[list-item]
    scorings = {str(method): chosen_method(method) for method in methods}
    offered, workers = offered_policies(policies), Workers(n_jobs, progress)
    solver = plugin_solver(model, uncertain, solver_options=solver_options)
    form, listed = solver.form, isinstance(uncertain, list | tuple)
    shared = {"labels": labels, "scale": scale, "cost_bounds": cost_bounds, "listed": listed}
    if draw is not None:
        noise = {"stderr": 0.0}
    supposed = read_inputs(form, solver.blocks, estimate=truth, **noise, **shared)
    world = Task(solver, supposed, workers, seed, offered, listed)
    best = world.engine.solve(world.unit * world.estimate)
    optimum = float(best.costs @ best.y) + form.certain_objective(best.x)

    choices, scores = [], []
    for repeat in range(repeats):
        rng = world.rng(repeat, 2)
        if draw is None:  # the shift of a copy at level 1 is one draw of the noise
            estimate = world.noise.pair([1.0], rng).copies[0][0].estimate
            inputs = replace(supposed, estimate=estimate)
        else:
            inputs = read_inputs(form, solver.blocks, **_drawn(draw, rng), **shared)
        task = Task(solver, inputs, workers, int(rng.integers(2**32)), offered, listed)
        runs = {name: Selection(task, offered, scorings[name], compare=False) for name in scorings}
        oracle = min(plan.objective(world.estimate) for run in runs.values() for plan in run.plans)
        for name, run in runs.items():
            key: dict[str, Any] = {"repeat": repeat, "method": name}
            rows = [key | row for row in _rows(run, world.estimate, optimum)]
            chosen = rows[run.candidates.index(run.chosen)]
            regret = form.sense * chosen["true"] - oracle
            after = {"value": form.sense * run.value, "stderr": _or_nan(run.stderr)}
            choices.append(chosen | after | {"regret": regret})
            scores += rows
    return Simulation(form.sense * optimum, pd.DataFrame(choices), pd.DataFrame(scores))


def _drawn(draw: Callable[[np.random.Generator], Any], rng: np.random.Generator) -> Any:
    try:
        data = draw(rng)
    except Exception as error:
        raise DataError(f"draw failed with {error!r}. It must take a NumPy generator.") from error
    if not isinstance(data, Mapping) or not set(data) <= _DATA:
        raise DataError(f"draw must return a dict with keys among {sorted(_DATA)}.")
    return data


def _or_nan(stderr: float | None) -> float:
    return math.nan if stderr is None else stderr


def _rows(run: Selection, truth: Floats, optimum: float) -> Iterator[dict[str, Any]]:
    sense = run.task.form.sense
    for k, name in zip(run.candidates, candidate_names(run), strict=True):
        plan: Plan = run.plans[k]
        true = plan.objective(truth)
        yield {
            "policy": name,
            "in_sample": sense * plan.in_sample,
            "value": sense * run.scores[k].value,
            "stderr": _or_nan(run.own_stderr(k)),
            "true": sense * true,
            "gap": true - optimum,
        }
