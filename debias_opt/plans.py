"""A policy applied to a task: its costs for any copy of the data, and its decision on all of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from debias_opt.data.noise import Evidence
from debias_opt.policies.base import Fitter, Policy, Rule
from debias_opt.policies.simple import Fixed
from debias_opt.task import Task
from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.errors import DataError, InfeasibleError, ModelError
from debias_solvers.form import StandardForm


@dataclass(frozen=True, eq=False)
class Pricing:
    """From data to an engine's costs. It holds no solver, so it can travel to a worker."""

    fit: Fitter
    unit: Floats
    nudges: Floats | None
    bounds: tuple[Floats, Floats] | None

    def unclipped(self, rule: Rule, estimate: Floats) -> Floats:
        costs = self.unit * rule(estimate)
        if self.nudges is not None:
            costs += self.nudges
        return costs

    def clip(self, costs: Floats) -> Floats:
        return costs if self.bounds is None else np.clip(costs, *self.bounds)

    def __call__(self, evidence: Evidence) -> Floats:
        return self.clip(self.unclipped(self.fit(evidence), evidence.estimate))


@dataclass(frozen=True, eq=False)
class Plan:
    policy: Policy
    task: Task
    pricing: Pricing
    engine: Engine
    optimum: Optimum

    @property
    def fixed(self) -> bool:
        return isinstance(self.policy, Fixed)

    @cached_property
    def exposure(self) -> Floats:
        """To the measured quantities, signed so that less is better."""
        return self.task.unit * self.optimum.y

    @cached_property
    def certain(self) -> float:
        return self.task.form.certain_objective(self.optimum.x)

    def objective(self, measured: Floats) -> float:
        return self.certain + float(measured @ self.exposure)

    @cached_property
    def in_sample(self) -> float:
        return self.objective(self.task.estimate)


def make_plan(task: Task, policy: Policy) -> Plan:
    fit = policy.bind(task.setting)
    pricing = Pricing(fit, task.unit, None, None)
    if isinstance(policy, Fixed):
        return Plan(policy, task, pricing, task.engine, _complete(task, policy))
    costs = pricing(task.noise.evidence)
    if task.noise.resampled or _has_ties(costs, task.noise.stderr):
        pricing = replace(pricing, nudges=task.nudges)
    if np.isfinite(task.low).any() or np.isfinite(task.high).any():
        # Costs that are clipped alike would tie too, and a loop of free arcs would be optimal.
        margin = np.minimum(task.nudges, (task.high - task.low) / 2)
        pricing = replace(pricing, bounds=(task.low + margin, task.high - margin))
    engine, curvature = task.engine, policy.curvature(task.setting)
    if curvature is not None:
        if task.form.integer.any() and task.engine.name != "own":
            raise ModelError(
                f"{policy} adds a quadratic penalty, which needs continuous variables, but the "
                "model has integer ones. Relax them, or use Shrink or EmpiricalBayes."
            )
        pricing = replace(pricing, nudges=None)
        engine = _variant(task, task.form.with_curvature(curvature))
    (optimum,) = task.solve(engine, [pricing(task.noise.evidence)])
    return Plan(policy, task, pricing, engine, optimum)


def _has_ties(costs: Floats, stderr: Floats) -> bool:
    """Among many costs, ties that matter show in a sample."""
    some = slice(None, None, 1 + len(costs) // 10_000)
    return bool((np.diff(np.sort(costs[some][stderr[some] > 0])) == 0).any())


def _variant(task: Task, form: StandardForm) -> Engine:
    task.engines.append(task.solver.engine_for(form))
    return task.engines[-1]


def _complete(task: Task, policy: Fixed) -> Optimum:
    """The best whole decision that has the given exposure."""
    form, y = task.form, task.setting.flatten(policy.x, "Fixed's x")
    costs = task.unit * task.estimate
    if form.exposes_columns and task.engine.name in ("function", "own"):
        return Optimum(costs, y, y)  # their constraints are not ours to see
    target = y - form.exposure_offset
    # A decision that came from another solver is feasible only to that solver's tolerance.
    for slack in 0.0, 1e-6 * max(1.0, float(np.abs(y).max())):
        pinned = form.with_rows(form.exposure, target - slack, target + slack)
        try:
            x = _variant(task, pinned).solve(np.zeros(len(y))).x
        except InfeasibleError:
            continue
        return Optimum(costs, y if form.exposes_columns else x, y)
    raise DataError(
        "Fixed's x breaks the model's constraints, bounds or integrality. Give the exposure of a "
        "feasible decision, shaped or labelled like the uncertain costs."
    )
