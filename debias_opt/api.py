"""``evaluate`` and ``stein_select``."""

from __future__ import annotations

import time
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np

from debias_opt.data.read import read_inputs
from debias_opt.estimators.base import Method
from debias_opt.policies.base import Policy
from debias_opt.policies.classes import DefaultClass, PolicyClass
from debias_opt.policies.simple import SAA, Fixed
from debias_opt.report import readings, report
from debias_opt.results import Result
from debias_opt.selection import Selection
from debias_opt.settings import require_whole
from debias_opt.task import Task
from debias_solvers.constructors import Options, plugin_solver
from debias_solvers.errors import DataError, ModelError, SizeError
from debias_solvers.form import StandardForm
from debias_solvers.parallel import Workers

Policies: TypeAlias = Policy | PolicyClass | Iterable[Policy | PolicyClass] | None
MethodName: TypeAlias = Method | Literal["auto"]

MAX_CANDIDATES = 1_000


def evaluate(
    model: Any,
    *,
    uncertain: Any = None,
    estimate: Any = None,
    stderr: Any = None,
    precision: Any = None,
    cov: Any = None,
    samples: Any = None,
    counts: Any = None,
    labels: Any = None,
    scale: Any = None,
    cost_bounds: Any = None,
    policy: Policy | None = None,
    method: MethodName = "auto",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    engine: str = "auto",
    solver: Any = None,
    solver_options: Options = None,
) -> Result:
    """Estimate the true objective of one policy's decision. The model is left as it was.

    ``policy`` defaults to the model as written. The other arguments are those of ``stein_select``.
    """
    arguments = dict(locals())
    del arguments["policy"]
    if policy is not None and not isinstance(policy, Policy):
        raise DataError(
            f"policy must be one policy, such as SAA() or Shrink(1.0), but is {policy!r}. To "
            "choose among several, use stein_select(policies=...)."
        )
    return _run([policy or SAA()], False, **arguments)


def stein_select(
    model: Any,
    *,
    uncertain: Any = None,
    estimate: Any = None,
    stderr: Any = None,
    precision: Any = None,
    cov: Any = None,
    samples: Any = None,
    counts: Any = None,
    labels: Any = None,
    scale: Any = None,
    cost_bounds: Any = None,
    policies: Policies = None,
    method: MethodName = "auto",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    engine: str = "auto",
    solver: Any = None,
    solver_options: Options = None,
) -> Result:
    """Pick a policy, load its decision into the model's variables, and estimate its true objective.

    Describe the noise with exactly one of ``stderr``, ``precision``, ``cov``, ``samples`` and
    ``counts``. Data are a number, an array, a dict or a pandas object, matched by label.

    Args:
        model: A CVXPY problem, a concrete Pyomo model or a ``PluginSolver``.
        uncertain: A Parameter, a mutable Param, or a variable, meaning the objective's linear
            coefficients on it. With a list of them, each data argument is a list too.
        estimate: By default what the model holds, or the mean of ``samples`` or ``counts``.
        stderr: The standard error of each estimate; 0 marks a known cost.
        precision: ``1 / stderr**2``.
        cov: The covariance of the estimates, dense or sparse.
        samples: Independent observations by label, or a table whose rows observe all costs.
        counts: ``(successes, trials)``, for rates.
        labels: The label of each cost, for a model that has none.
        scale: The model's coefficient is ``scale`` times the measured quantity.
        cost_bounds: ``(low, high)``, to which plug-in costs are clipped.
        policies: A list of policies, or a class such as ``MixedEffects(covariates)``. By default
            the plain solution and several strengths of shrinkage toward a fitted prior.
        method: How to score a policy.
        seed: Fixes every random draw.
        n_jobs: Workers, as in joblib. The result does not depend on it.
        progress: Whether to show a bar. By default only long work in a terminal has one.
        engine: ``"highs"`` turns structure detection off.
        solver: Your own CVXPY or Pyomo solver, to run on a private copy of the model.
        solver_options: ``time_limit`` in seconds and ``gap``, for each single solve.

    Raises:
        DebiasError: With the cause and the fix. The model is then as it was.
    """
    arguments = dict(locals())
    result = _run(offered_policies(arguments.pop("policies")), True, **arguments)
    result.load()
    return result


def offered_policies(policies: Policies) -> list[Policy | PolicyClass]:
    if policies is None:
        return [DefaultClass()]
    offered = list(islice(policies, MAX_CANDIDATES + 1)) if np.iterable(policies) else [policies]
    if not offered or not all(isinstance(item, Policy | PolicyClass) for item in offered):
        raise DataError(
            "policies must be a list of policies, such as [SAA(), Shrink(1.0)], or a class, such "
            f"as MixedEffects(), each with its parentheses, but is {policies!r:.200}."
        )
    if len(offered) > MAX_CANDIDATES:
        raise SizeError(
            f"The policies pass the limit of {MAX_CANDIDATES:,}. Offer a coarser "
            "grid, or let MixedEffects search."
        )
    return offered


def chosen_method(method: MethodName) -> Method | None:
    """None stands for ``"auto"``."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method == "auto":
        return None
    raise DataError(
        "method must be 'auto' or one of JointStein(), Stein(), DualStein(), VGC(), "
        f"CrossValidation() and InSample(), but is {method!r}."
    )


def _run(
    offered: list[Policy | PolicyClass],
    compare: bool,
    *,
    model: Any,
    uncertain: Any,
    method: MethodName,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
    engine: str,
    solver: Any,
    solver_options: Options,
    **data: Any,
) -> Result:
    started = time.perf_counter()
    require_whole(seed, "seed", 0)
    scoring, workers = chosen_method(method), Workers(n_jobs, progress)
    plugin = plugin_solver(model, uncertain, engine, solver=solver, solver_options=solver_options)
    if not all(isinstance(item, Fixed) for item in offered):
        _require_choice(plugin.form)
    listed = isinstance(uncertain, list | tuple)
    inputs = read_inputs(plugin.form, plugin.blocks, listed=listed, **data)
    task = Task(plugin, inputs, workers, int(seed), offered, listed)
    selection = Selection(task, offered, scoring, compare=compare)
    return report(selection, started, readings(task, uncertain, data["estimate"]), compare=compare)


def _require_choice(form: StandardForm) -> None:
    """A decision that was chosen on these data and then frozen would show no optimism."""
    free = form.lower < form.upper
    pins = (np.diff(form.rows.indptr) == 1) & (form.row_lower == form.row_upper)
    free[form.rows.indices[form.rows.indptr[:-1][pins]]] = False
    if not free[form.exposure.indices].any():
        raise ModelError(
            "Every variable with an uncertain cost is fixed, so the model has nothing to decide. "
            "Free them. To score a decision that was made without these data, pass policy=Fixed(x)."
        )
