"""Cold solves of any convex form by Clarabel's interior-point method."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats
from debias_solvers.cancel import cancelled, interruptible
from debias_solvers.engines.curved.saddle import row_sizes
from debias_solvers.engines.failures import infeasible, timed_out, unbounded
from debias_solvers.engines.presolve import Presolved
from debias_solvers.engines.scaling import INFINITE, typical
from debias_solvers.errors import SolveError
from debias_solvers.form import Cone, StandardForm
from debias_solvers.options import SolverOptions

# The tolerance aimed for, and the longest step toward the boundary, of each attempt. A decision
# on a curved boundary is only as exact as the root of the gap, hence the first.
ATTEMPTS = ((1e-11, 0.99), (1e-8, 0.99), (1e-8, 0.8))
ACCEPTED = 1e-7


@dataclass(frozen=True, eq=False)
class Point:
    """A solution with the duals of the bounds and then of the presolved rows, zero if inactive."""

    x: Floats
    duals: Floats
    cone_duals: Floats | None = None


def compliance(form: StandardForm, costs: Floats, x: Floats) -> float:
    """The size of x over that of the objective's gradient."""
    bend = 0.0 if form.quadratic is None else np.abs(form.quadratic @ x).max()
    return float(max(np.abs(x).max(), 1e-4) / max(_cost_unit(form, costs), bend))


def _cost_unit(form: StandardForm, costs: Floats) -> float:
    if form.quadratic is None:
        return typical(costs)
    curvature = typical(form.quadratic.diagonal())
    return max(typical(costs), 1e-6 * curvature) if costs.any() else curvature


class Interior:
    """One form in Clarabel's terms. It keeps nothing between solves, so threads may share it."""

    def __init__(self, form: StandardForm, tidy: Presolved) -> None:
        n = form.n_columns
        self._tidy = tidy
        rows = sp.vstack([sp.eye_array(n, format="csr"), tidy.rows], format="csr")
        lower, upper = np.r_[tidy.lower, tidy.row_lower], np.r_[tidy.upper, tidy.row_upper]
        equal = lower == upper
        sides = [equal, ~equal & (upper < INFINITE), ~equal & (lower > -INFINITE)]
        counts = [int(side.sum()) for side in sides]
        chosen = np.concatenate([np.flatnonzero(side) for side in sides])
        sign = np.repeat([1.0, 1.0, -1.0], counts)
        factor = sign / row_sizes(rows)[chosen]
        self._pick = sp.csr_array(
            (factor, (np.arange(len(chosen)), chosen)), shape=(len(chosen), len(lower))
        )
        self._equalities, self._inequalities = counts[0], sum(counts[1:])
        matrix = self._pick @ rows
        self._offset = factor * np.where(sign > 0, upper[chosen], lower[chosen])
        if form.cones is not None:
            matrix = sp.vstack([matrix, form.cones.matrix])
            self._offset = np.r_[self._offset, form.cones.offset]
        self._matrix = sp.csc_array(matrix)
        hessian = sp.csc_array((n, n)) if form.quadratic is None else form.quadratic
        self._hessian = sp.triu(hessian, format="csc")

    def solve(self, form: StandardForm, costs: Floats, options: SolverOptions) -> Point:
        unit = _cost_unit(form, costs)
        cones = [
            clarabel.ZeroConeT(self._equalities),
            clarabel.NonnegativeConeT(self._inequalities),
        ]
        if form.cones is not None:
            cones += map(_translate, form.cones.cones)
        data = (self._hessian / unit, costs / unit, self._matrix, self._offset, cones)
        for tolerance, step in ATTEMPTS:
            solver = clarabel.DefaultSolver(*data, _settings(tolerance, step, options))
            solver.set_termination_callback(lambda _: cancelled())
            with interruptible():
                found = solver.solve()
            status = str(found.status)
            if status in ("Solved", "AlmostSolved"):
                return self._point(form, found, costs, unit)
            if status in ("PrimalInfeasible", "DualInfeasible", "MaxTime"):
                break
        raise _failure(form, status, np.array(found.x), options)

    def _point(self, form: StandardForm, found: Any, costs: Floats, unit: float) -> Point:
        count = self._pick.shape[0]
        x = np.clip(found.x, self._tidy.lower, self._tidy.upper)
        duals, slack = unit * np.array(found.z), np.array(found.s)
        active = duals[:count] * compliance(form, costs, x) > slack[:count]
        active[: self._equalities] = True
        cone_duals = None if form.cones is None else duals[count:]
        return Point(x, -(duals[:count] * active) @ self._pick, cone_duals)


def _failure(form: StandardForm, status: str, ray: Floats, options: SolverOptions) -> SolveError:
    if status.endswith("PrimalInfeasible"):
        return infeasible()
    if status.endswith("DualInfeasible"):
        along = np.flatnonzero(np.abs(ray) > 1e-4 * np.abs(ray).max())
        return unbounded(form, along)
    if status == "MaxTime":
        return timed_out(options)
    return SolveError(
        f"Clarabel ended with status '{status}'. Very large or very small coefficients are "
        "the usual cause: change their units."
    )


def _settings(tolerance: float, step: float, options: SolverOptions) -> Any:
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_step_fraction = False, 1, step
    settings.chordal_decomposition_enable = False  # it completes the duals only roughly
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
    settings.reduced_tol_gap_abs = settings.reduced_tol_gap_rel = ACCEPTED
    settings.reduced_tol_feas = ACCEPTED
    if options.time_limit is not None:
        settings.time_limit = options.time_limit
    return settings


def _translate(cone: Cone) -> Any:
    if cone.kind == "soc":
        return clarabel.SecondOrderConeT(cone.size)
    if cone.kind == "exp":
        return clarabel.ExponentialConeT()
    if cone.kind == "psd":
        return clarabel.PSDTriangleConeT(math.isqrt(2 * cone.size))
    if cone.size == 3 and len(cone.power) == 2:
        return clarabel.PowerConeT(cone.power[0])
    return clarabel.GenPowerConeT(list(cone.power), cone.size - len(cone.power))
