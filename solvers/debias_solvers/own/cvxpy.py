"""Solves a standard form with any solver that CVXPY can call."""

from __future__ import annotations

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError
from debias_solvers.form import Cone, Cones, StandardForm
from debias_solvers.options import SolverOptions
from debias_solvers.own.engine import Minimise, crash, failure, with_limits

# Each solver's names for the time limit and the relative gap.
LIMITS: dict[str, tuple[str, str | None]] = {
    "CLARABEL": ("time_limit", None),
    "CPLEX": ("timelimit", "mip.tolerances.mipgap"),
    "GUROBI": ("TimeLimit", "MIPGap"),
    "HIGHS": ("time_limit", "mip_rel_gap"),
    "MOSEK": ("MSK_DPAR_OPTIMIZER_MAX_TIME", "MSK_DPAR_MIO_TOL_REL_GAP"),
    "OSQP": ("time_limit", None),
    "SCIP": ("limits/time", "limits/gap"),
    "SCIPY": ("time_limit", "mip_rel_gap"),
    "SCS": ("time_limit_secs", None),
}
# CVXPY takes these solvers' settings in a dictionary under one keyword.
NESTED = {
    "CPLEX": "cplex_params",
    "MOSEK": "mosek_params",
    "SCIP": "scip_params",
    "SCIPY": "scipy_options",
}
# Compiling once for all costs takes memory quadratic in the columns.
MAX_COMPILED_COLUMNS = 1_000


@dataclass(frozen=True)
class CvxpySolver:
    name: str
    settings: dict[str, Any]

    @classmethod
    def choose(cls, solver: Any, settings: dict[str, Any]) -> CvxpySolver:
        installed = cp.installed_solvers()
        if not isinstance(solver, str) or solver.upper() not in installed:
            raise DataError(
                f"solver={solver!r} is not an installed CVXPY solver. Install it, or choose one "
                f"of {', '.join(installed)}."
            )
        return cls(solver.upper(), settings)

    def _settings(self, form: StandardForm, options: SolverOptions) -> dict[str, Any]:
        if self.name not in NESTED:
            return with_limits(self.settings, self.name, LIMITS, form, options)
        inner = {"method": "highs"} if self.name == "SCIPY" else {}
        inner |= self.settings.get(NESTED[self.name], {})
        return self.settings | {
            NESTED[self.name]: with_limits(inner, self.name, LIMITS, form, options)
        }

    def prepare(self, form: StandardForm, options: SolverOptions) -> Minimise:
        chosen = self._settings(form, options)
        n = form.n_columns
        x = cp.Variable(n, integer=np.nonzero(form.integer) if form.integer.any() else False)
        linear, weight = cp.Parameter(n), cp.Parameter(nonneg=True)
        objective = linear @ x
        if form.quadratic is not None:
            objective += weight * cp.quad_form(x, form.quadratic / 2, assume_PSD=True)
        constraints = _between(x, form.lower, form.upper)
        if form.n_rows:
            constraints += _between(form.rows @ x, form.row_lower, form.row_upper)
        if form.cones is not None:
            constraints += _in_cones(x, form.cones)
        problem = cp.Problem(cp.Minimize(objective), constraints)

        def minimise(costs: Floats, scale: float) -> Floats:
            linear.value, weight.value = costs, scale
            settings = deepcopy(chosen)  # CVXPY pops from it
            # These three steps are ``solve()`` without its warning about an inaccurate solution.
            try:
                data, chain, inverse = problem.get_problem_data(
                    self.name, ignore_dpp=n > MAX_COMPILED_COLUMNS, solver_opts=settings
                )
                solution = chain.invert(
                    chain.solve_via_data(problem, data, solver_opts=settings), inverse
                )
            except Exception as error:  # each solver has errors of its own
                raise crash(self.name, error) from error
            if solution.status != cp.OPTIMAL:
                raise failure(self.name, solution.status)
            return np.array(solution.primal_vars[x.id], dtype=float).reshape(n)

        return minimise


def _between(values: Any, lower: Floats, upper: Floats) -> list[Any]:
    equal = lower == upper
    above, below = np.isfinite(lower) & ~equal, np.isfinite(upper) & ~equal
    constraints = []
    if equal.any():
        constraints.append(values[equal] == lower[equal])
    if above.any():
        constraints.append(values[above] >= lower[above])
    if below.any():
        constraints.append(values[below] <= upper[below])
    return constraints


def _in_cones(x: Any, cones: Cones) -> list[Any]:
    """One constraint for all cones that are alike, since CVXPY compiles each one slowly."""
    starts: dict[Cone, list[int]] = defaultdict(list)
    row = 0
    for cone in cones.cones:
        starts[cone].append(row)
        row += cone.size
    constraints = []
    for cone, first in starts.items():
        rows = np.add.outer(np.arange(cone.size), first).ravel()
        # A column for each cone.
        slack = cp.reshape(
            cones.offset[rows] - cones.matrix[rows] @ x, (cone.size, len(first)), order="C"
        )
        if cone.kind == "soc":
            constraints.append(cp.SOC(slack[0], slack[1:]) if cone.size > 1 else slack >= 0)
        elif cone.kind == "exp":
            constraints.append(cp.ExpCone(slack[0], slack[1], slack[2]))
        elif cone.kind == "psd":
            constraints += [_unpacked(slack[:, k]) >> 0 for k in range(len(first))]
        elif cone.size == 3:
            constraints.append(cp.PowCone3D(slack[0], slack[1], slack[2], cone.power[0]))
        else:
            powers = np.tile(np.array(cone.power)[:, None], len(first))
            constraints.append(cp.PowConeND(slack[:-1], slack[-1], powers))
    return constraints


def _unpacked(triangle: Any) -> Any:
    """The symmetric matrix of an upper triangle by columns, its off-diagonal times sqrt(2)."""
    order = int((2 * triangle.size) ** 0.5)
    small, large = np.sort(np.indices((order, order)), axis=0)
    entries = triangle[(large * (large + 1) // 2 + small).ravel()]
    matrix = cp.reshape(entries, (order, order), order="C")
    return cp.multiply(np.where(small == large, 1, 0.5**0.5), matrix)
