"""Cold solves of any convex form by Clarabel's interior-point method."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats, Sparse
from debias_solvers.cancel import cancelled, interruptible
from debias_solvers.engines.curved.saddle import row_sizes
from debias_solvers.engines.curved.units import Units, units_at
from debias_solvers.engines.failures import infeasible, timed_out, unbounded
from debias_solvers.engines.presolve import Presolved
from debias_solvers.engines.scaling import INFINITE, typical
from debias_solvers.errors import SolveError
from debias_solvers.form import Cone, StandardForm
from debias_solvers.options import SolverOptions

# The tolerance aimed for, the longest step toward the boundary, and the shift of the diagonal, of
# each attempt. A decision on a curved boundary is only as exact as the root of the gap, hence the
# first.
ATTEMPTS = ((1e-11, 0.99, 1e-8), (1e-8, 0.99, 1e-7), (1e-8, 0.8, 1e-8))
ACCEPTED = 1e-7
RESCALINGS = 3
SOLVED = ("Solved", "AlmostSolved")
FINAL = ("PrimalInfeasible", "DualInfeasible", "MaxTime")


@dataclass(frozen=True, eq=False)
class Point:
    """A solution with the duals of the bounds and then of the presolved rows, zero if inactive."""

    x: Floats
    duals: Floats
    cone_duals: Floats | None = None


def compliance(hessian: Sparse | None, costs: Floats, x: Floats) -> float:
    """The size of x over that of the objective's gradient."""
    bend = 0.0 if hessian is None else np.abs(hessian @ x).max()
    return float(max(np.abs(x).max(), 1e-4) / max(_cost_unit(hessian, costs), bend))


def _cost_unit(hessian: Sparse | None, costs: Floats) -> float:
    if hessian is None:
        return typical(costs)
    curvature = typical(hessian.diagonal())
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
        self._rows, self._matrix = sp.csr_array(matrix), sp.csc_array(matrix)
        self._flat = sp.csc_array((n, n))

    def solve(self, form: StandardForm, costs: Floats, options: SolverOptions) -> Point:
        """A conic program is solved again where its answer shows that its units were poor."""
        units = None
        status, point = self._attempt(form, costs, options, units)
        if form.cones is None and status not in (*SOLVED, "MaxTime"):
            uniform = Units.uniform(typical(self._offset), self._matrix.shape)
            if uniform.far_from(None):  # in millions, a feasible model can pass for infeasible
                again = self._attempt(form, costs, options, uniform)
                status, point = again if again[0] in SOLVED else (status, point)
        for _ in range(RESCALINGS):
            if form.cones is None or status == "MaxTime":
                break
            if units is not None and (status in FINAL or not np.isfinite(point.x).all()):
                break
            rough = point.x if status in SOLVED or units is not None else None
            before, units = units, units_at(rough, self._rows, self._offset, form.cones)
            if status in SOLVED + FINAL and not units.far_from(before):
                break
            again = self._attempt(form, costs, options, units)
            if status in SOLVED + FINAL and again[0] not in SOLVED + FINAL:
                break
            status, point = again
        if status not in SOLVED:
            raise _failure(form, status, point.x, options)
        return replace(point, x=np.clip(point.x, self._tidy.lower, self._tidy.upper))

    def _attempt(
        self, form: StandardForm, costs: Floats, options: SolverOptions, units: Units | None
    ) -> tuple[str, Point]:
        hessian, matrix, offset = form.quadratic, self._matrix, self._offset
        if units is not None:
            columns = sp.diags_array(units.columns)
            hessian = None if hessian is None else sp.csc_array(columns @ hessian @ columns)
            matrix = sp.csc_array(units.second @ (units.first @ matrix) @ columns)
            offset, costs = units.second @ (units.first @ offset), costs * units.columns
        unit = _cost_unit(hessian, costs)
        cones = [
            clarabel.ZeroConeT(self._equalities),
            clarabel.NonnegativeConeT(self._inequalities),
        ]
        if form.cones is not None:
            cones += map(_translate, form.cones.cones)
        upper = self._flat if hessian is None else sp.triu(hessian, format="csc") / unit
        for attempt in ATTEMPTS:
            settings = _settings(*attempt, options)
            solver = clarabel.DefaultSolver(upper, costs / unit, matrix, offset, cones, settings)
            solver.set_termination_callback(lambda _: cancelled())
            with interruptible():
                found = solver.solve()
            if (status := str(found.status)) in SOLVED + FINAL:
                break

        count, x, duals = self._pick.shape[0], np.array(found.x), unit * np.array(found.z)
        active = duals[:count] * compliance(hessian, costs, x) > found.s[:count]
        active[: self._equalities] = True
        if units is not None:
            x, duals = x * units.columns, duals @ units.second @ units.first
        cone_duals = None if form.cones is None else duals[count:]
        return status, Point(x, self._pick.T @ -(duals[:count] * active), cone_duals)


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


def _settings(tolerance: float, step: float, shift: float, options: SolverOptions) -> Any:
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_step_fraction = False, 1, step
    settings.static_regularization_constant = shift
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
