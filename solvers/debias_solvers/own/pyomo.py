"""Solves a standard form, with its nonlinear terms and SOS constraints, by a Pyomo solver."""

from __future__ import annotations

import math
import shutil
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.opt import SolverStatus
from pyomo.opt.solver import SystemCallSolver
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError, SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions
from debias_solvers.own.engine import INTEGRALITY, Minimise, crash, failure, with_limits

# Each solver's names for the time limit and the relative gap.
LIMITS: dict[str, tuple[str, str | None]] = {
    "baron": ("MaxTime", "EpsR"),
    "cbc": ("sec", "ratio"),
    "cplex": ("timelimit", "mip_tolerances_mipgap"),
    "glpk": ("tmlim", "mipgap"),
    "gurobi": ("TimeLimit", "MIPGap"),
    "highs": ("time_limit", "mip_rel_gap"),
    "ipopt": ("max_cpu_time", None),
    "scip": ("limits/time", "limits/gap"),
}
PROVEN = ("optimal", "globallyOptimal")

# Pyomo's solver interfaces redirect the process's output and share a stack of temporary files.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class PyomoSolver:
    """``extras`` is the second result of ``read_nonlinear``."""

    name: str
    executable: str | None
    settings: dict[str, Any]
    extras: Any

    @classmethod
    def choose(cls, solver: Any, settings: dict[str, Any], extras: Any) -> PyomoSolver:
        """A solver object gives its kind, executable and options, and is itself never run."""
        name = solver if isinstance(solver, str) else _registered_name(solver)
        if name not in pyo.SolverFactory and shutil.which(name) is None:
            raise DataError(
                f"Pyomo knows no solver {name!r}. Pass a name that SolverFactory takes, such as "
                "'highs' or 'ipopt', an object that it made, or a CVXPY solver's name in capitals."
            )
        if isinstance(solver, str):
            solver = pyo.SolverFactory(name)
        if not hasattr(solver, "options"):
            raise DataError(
                f"{name!r} drives other solvers and cannot be run here. Pass a solver that takes "
                "the whole model, such as 'scip', 'bonmin' or 'gurobi'."
            )
        if not solver.available(exception_flag=False):
            raise DataError(
                f"The Pyomo solver {name!r} is not available. Install it, or pass "
                f"SolverFactory({name!r}, executable=...)."
            )
        executable = solver.executable() if isinstance(solver, SystemCallSolver) else None
        return cls(name, executable, dict(solver.options) | settings, extras)

    def prepare(self, form: StandardForm, options: SolverOptions) -> Minimise:
        family = next((word for word in self.name.split("_") if word in LIMITS), self.name)
        settings = with_limits(self.settings, family, LIMITS, form, options)
        if family == "ipopt":
            settings.setdefault("acceptable_iter", 0)  # Pyomo calls a merely acceptable end optimal
        if "tmlim" in settings:
            settings["tmlim"] = math.ceil(float(settings["tmlim"]))
        model, columns = _private_model(form, self.extras)
        start = [(variable, variable.value) for variable in model.x.values()]

        def minimise(costs: Floats, scale: float) -> Floats:
            model.linear.store_values(dict(enumerate(costs.tolist())), check=False)
            model.weight = scale
            for variable, value in start:
                variable.set_value(value, skip_validation=True)
            with _ONE_AT_A_TIME:
                self._run(model, settings)
            # A solver leaves out a variable that has no cost and is in no constraint.
            for j, variable in model.x.items():
                if variable.value is None:
                    variable.set_value(float(np.clip(0, form.lower[j], form.upper[j])), True)
            self._check_ordered_sets(model)
            return np.array([pyo.value(column, exception=False) for column in columns], dtype=float)

        return minimise

    def _check_ordered_sets(self, model: Any) -> None:
        """Solvers that read NL files may skip SOS constraints without a word."""
        for sos in model.component_data_objects(pyo.SOSConstraint):
            values = np.abs([v.value for v, _ in sorted(sos.get_items(), key=lambda item: item[1])])
            used = np.flatnonzero(values > INTEGRALITY * max(1, values.max(initial=0)))
            if len(used) and used[-1] - used[0] >= sos.level:
                raise SolveError(
                    f"The solver {self.name} ignored an SOS constraint. Choose one that takes "
                    "them, such as scip, cbc or gurobi."
                )

    def _run(self, model: Any, settings: dict[str, Any]) -> None:
        try:
            where = {} if self.executable is None else {"executable": self.executable}
            solver = pyo.SolverFactory(self.name, **where)
            solver.options.update(settings)
            if isinstance(solver, PersistentSolver):
                solver.set_instance(model)
            results = solver.solve(model, load_solutions=False)
        except Exception as error:  # each solver has errors of its own
            raise crash(self.name, error) from error
        status = str(results.solver.termination_condition)
        if status in PROVEN and results.solver.status != SolverStatus.ok:
            status = f"{status}, with a {results.solver.status}"
        if status not in PROVEN:
            raise failure(self.name, status)
        model.solutions.load_from(results)


def _registered_name(solver: Any) -> str:
    factory = pyo.SolverFactory
    for name in factory:
        if factory.get_class(name) is type(solver):
            return str(name)
    raise DataError(
        f"solver= takes a name, or an object from pyomo.environ.SolverFactory, not a "
        f"{type(solver).__name__}. Check that SolverFactory found the solver."
    )


def _private_model(form: StandardForm, extras: Any) -> tuple[Any, list[Any]]:
    """A model with mutable ``linear`` costs and ``weight``, and what stands for each column."""
    model = extras.clone()
    columns = [model.term[j] if j in model.term else model.x[j] for j in range(form.n_columns)]
    model.linear = pyo.Param(range(form.n_columns), mutable=True, initialize=0.0)
    model.weight = pyo.Param(mutable=True, initialize=1.0)
    costly = np.union1d(np.flatnonzero(form.linear), form.exposure.indices).tolist()
    objective = sum(model.linear[j] * columns[j] for j in costly)
    if form.quadratic is not None:
        objective += sum(
            model.weight * float(entry) / (2 if i == j else 1) * columns[i] * columns[j]
            for (i, j), entry in form.quadratic.todok().items()
            if i <= j and entry
        )
    model.objective = pyo.Objective(expr=objective)
    model.rows = pyo.ConstraintList()
    entries, indices = form.rows.data.tolist(), form.rows.indices.tolist()
    for i, (low, high) in enumerate(zip(form.row_lower, form.row_upper, strict=True)):
        body = sum(entries[k] * columns[indices[k]] for k in range(*form.rows.indptr[i : i + 2]))
        model.rows.add(body == float(low) if low == high else (float(low), body, float(high)))
    return model, columns
