"""One form held in one HiGHS object: build it, run it, and turn statuses into errors."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.cancel import cancelled, interruptible
from debias_solvers.engines.scaling import INFINITE, equilibrate, typical
from debias_solvers.errors import InfeasibleError, ModelError, SolveError, UnboundedError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

log = logging.getLogger(__name__)
Status = highspy.HighsModelStatus
Callback = highspy.cb.HighsCallbackType

# ``threads`` is left alone: HiGHS refuses to run once two objects disagree on it.
SETTINGS: dict[str, Any] = {
    "output_flag": False,
    "small_matrix_value": 1e-12,
    "large_matrix_value": np.inf,
    "primal_feasibility_tolerance": 1e-8,
    "dual_feasibility_tolerance": 1e-9,
    "mip_abs_gap": 0.0,
}
# Tried from cold, one after another, when a run ends without a proof.
RETRIES: tuple[dict[str, Any], ...] = (
    {"simplex_strategy": 1},
    {"presolve": "off", "primal_feasibility_tolerance": 1e-7, "dual_feasibility_tolerance": 1e-7},
)
# Branch and bound takes objectives within 1e-6 for equal, so its costs are made large.
INTEGER_COST_SIZE = 1024.0
NAMED = 8  # variables listed in a message


@dataclass(frozen=True, eq=False)
class Basis:
    """A simplex basis that pickles. Variables are the columns and then the rows."""

    basic: Ints
    at_upper: Bools


class Session:
    """A persistent HiGHS model of a form without cones.

    HiGHS sees row i times ``row_scale[i]``, column j in units of ``column_unit[j]``, and the
    objective, without its constant, in units of ``cost_unit``. The methods take and return the
    form's own units. ``matrix``, ``lower`` and ``upper`` are HiGHS's, the bounds for the columns
    and then the rows.
    """

    def __init__(self, form: StandardForm, options: SolverOptions, **settings: Any) -> None:
        self.form, self.options, self._settings = form, options, settings
        self.row_scale, self.column_unit = equilibrate(form)
        self.cost_unit = 1.0
        self.is_integer = bool(form.integer.any())
        self.highs = highspy._core._Highs()
        self.configure(**{**SETTINGS, "mip_rel_gap": float(options.gap), **settings})
        self._columns = np.arange(form.n_columns, dtype=np.int32)
        self._pass_model()
        if form.quadratic is not None:
            self._pass_hessian()
        # A pending Ctrl-C is raised only when Python code runs, so HiGHS must call some.
        self.highs.setCallback(_interrupt, None)
        for kind in ("Mip",) if self.is_integer else ("Simplex", "Ipm"):
            self.highs.startCallback(getattr(Callback, f"kCallback{kind}Interrupt"))

    def __reduce__(self) -> tuple[Any, ...]:
        """HiGHS objects do not pickle, so a copy starts cold."""
        return partial(Session, **self._settings), (self.form, self.options)

    def configure(self, **settings: Any) -> None:
        for name, value in settings.items():
            self.highs.setOptionValue(name, value)

    def _pass_model(self) -> None:
        form, unit = self.form, self.column_unit
        matrix = sp.diags_array(self.row_scale) @ form.rows @ sp.diags_array(unit)
        factor = np.concatenate([1 / unit, self.row_scale])
        lower, upper = (
            np.where(np.abs(bounds) < INFINITE, bounds * factor, np.copysign(np.inf, bounds))
            for bounds in (np.r_[form.lower, form.row_lower], np.r_[form.upper, form.row_upper])
        )
        n = form.n_columns
        if not matrix.nnz:  # HiGHS keeps no basis for an empty matrix, so add a free row
            matrix = sp.vstack([matrix, sp.eye_array(1, n)])
            lower, upper = np.r_[lower, -np.inf], np.r_[upper, np.inf]
        self.matrix, self.lower, self.upper = sp.csc_array(matrix), lower, upper
        status = self.highs.passModel(
            n,
            matrix.shape[0],
            self.matrix.nnz,
            int(highspy.MatrixFormat.kColwise),
            int(highspy.ObjSense.kMinimize),
            0.0,
            np.zeros(n),
            lower[:n],
            upper[:n],
            lower[n:],
            upper[n:],
            self.matrix.indptr,
            self.matrix.indices,
            self.matrix.data,
            form.integer.astype(np.int32),
        )
        if status == highspy.HighsStatus.kError:
            raise ModelError(
                "HiGHS cannot read the constraints. Look for a NaN or infinite coefficient, a "
                "lower bound of +inf or an upper bound of -inf."
            )

    def _pass_hessian(self) -> None:
        unit = sp.diags_array(self.column_unit)
        hessian = sp.csc_array(sp.tril(unit @ self.form.quadratic @ unit))
        self.cost_unit = typical(hessian.diagonal())
        self.highs.passHessian(
            self.form.n_columns,
            hessian.nnz,
            int(highspy.HessianFormat.kTriangular),
            hessian.indptr,
            hessian.indices,
            hessian.data / self.cost_unit,
        )

    def set_costs(self, column_costs: Floats) -> None:
        """Set the linear objective, ``form.column_costs(r)``."""
        costs = column_costs * self.column_unit  # a short array fails here, before HiGHS reads it
        if not np.isfinite(costs).all():
            raise SolveError("A cost is NaN or infinite. Give finite costs.")
        if self.form.quadratic is None:
            self.cost_unit = typical(costs) / (INTEGER_COST_SIZE if self.is_integer else 1.0)
        self.highs.changeColsCost(len(costs), self._columns, costs / self.cost_unit)

    def attempt(self) -> Any:
        """Run once, under the time limit, and return the model status."""
        if self.options.time_limit is not None:
            # The simplex clock adds up over runs, while branch and bound starts its own.
            spent = 0.0 if self.is_integer else self.highs.getRunTime()
            self.configure(time_limit=spent + self.options.time_limit)
        with interruptible():
            self.highs.run()
        status = self.highs.getModelStatus()
        if status == Status.kTimeLimit:
            raise SolveError(
                f"A solve reached the time limit of {self.options.time_limit:g} s before it proved "
                "optimality. Raise time_limit, or allow an integer model a gap."
            )
        return status

    def run(self) -> Floats:
        """The optimal columns, or ``SolveError``."""
        status = self.attempt()
        for settings in RETRIES:
            if status in (Status.kOptimal, Status.kModelEmpty):
                break
            log.debug("HiGHS ended with %s; solving again from cold", status.name)
            before = {name: self.highs.getOptionValue(name)[1] for name in settings}
            self.highs.clearSolver()
            self.configure(**settings)
            try:
                status = self.attempt()
            finally:
                self.configure(**before)
        if status not in (Status.kOptimal, Status.kModelEmpty):
            self.highs.clearSolver()
            raise self._diagnose(status)
        return self.columns()

    def columns(self) -> Floats:
        values = self.highs.getSolution().col_value
        x: Floats = np.fromiter(values, float, len(values)) * self.column_unit
        return x

    def duals(self) -> tuple[Floats, Floats]:
        """Row duals and reduced costs of the last run."""
        solution = self.highs.getSolution()
        return (
            np.array(solution.row_dual[: self.form.n_rows]) * self.row_scale * self.cost_unit,
            np.array(solution.col_dual) / self.column_unit * self.cost_unit,
        )

    def variables(self, x: Floats) -> Floats:
        """The columns and then the rows at ``x``, in HiGHS's units."""
        scaled = x / self.column_unit
        return np.concatenate([scaled, self.matrix @ scaled])

    def basis(self, x: Floats) -> Basis:
        """The basis of the last run, which ended at ``x``. Reading HiGHS's statuses is slow."""
        basic = self.highs.getBasicVariables()[1]
        values = self.variables(x)
        return Basis(
            np.where(basic < 0, len(x) - 1 - basic, basic),
            self.upper - values < values - self.lower,
        )

    def set_basis(self, basis: Basis) -> None:
        """Forget every earlier run, and start the next from ``basis``."""
        kind = highspy.HighsBasisStatus
        kinds = np.array([kind.kZero, kind.kLower, kind.kUpper, kind.kBasic], dtype=object)
        code = np.where(basis.at_upper, 2, np.isfinite(self.lower))
        code[basis.basic] = 3
        statuses, n = kinds[code].tolist(), self.form.n_columns
        start = highspy.HighsBasis()
        start.col_status, start.row_status = statuses[:n], statuses[n:]
        start.valid, start.alien = True, False
        self.highs.clearSolver()
        self.highs.setBasis(start)

    def _diagnose(self, status: Any) -> SolveError:
        """Presolve confuses infeasible with unbounded, so settle each by a problem of its own."""
        if (
            Session(replace(self.form, quadratic=None), self.options).attempt()
            == Status.kInfeasible
        ):
            return InfeasibleError(
                "The model is infeasible: no decision satisfies all its constraints and bounds. "
                "Relax or correct one of them."
            )
        ray = self._ray()
        if len(ray):
            names = ", ".join(self.form.column_name(j) for j in ray[:NAMED])
            more = f" and {len(ray) - NAMED} more" if len(ray) > NAMED else ""
            return UnboundedError(
                f"The model is unbounded at these costs: the objective improves without limit "
                f"along {names}{more}. Bound these variables, or keep the costs in their known "
                "range with cost_bounds=(low, high)."
            )
        return SolveError(
            f"HiGHS ended with status '{self.highs.modelStatusToString(status)}', from cold too. "
            "Very large or very small coefficients are the usual cause: change their units."
        )

    def _ray(self) -> Ints:
        """The columns of a feasible direction that lowers the objective for ever, if one exists."""
        form = self.form
        flat = sp.csr_array((0, form.n_columns)) if form.quadratic is None else form.quadratic
        zeros = np.zeros(flat.shape[0])
        directions = replace(
            form,
            rows=sp.vstack([form.rows, flat], format="csr"),
            row_lower=np.r_[np.where(form.row_lower > -INFINITE, 0, -np.inf), zeros],
            row_upper=np.r_[np.where(form.row_upper < INFINITE, 0, np.inf), zeros],
            lower=np.where(form.lower > -INFINITE, 0, -self.column_unit),
            upper=np.where(form.upper < INFINITE, 0, self.column_unit),
            integer=np.zeros_like(form.integer),
            quadratic=None,
        )
        session = Session(directions, self.options)
        session.set_costs(np.array(self.highs.getLp().col_cost_) / self.column_unit)
        if session.attempt() != Status.kOptimal or session.highs.getObjectiveValue() > -1e-10:
            return np.empty(0, int)
        return np.flatnonzero(np.abs(session.columns() / self.column_unit) > 1e-7)


def _interrupt(kind: int, message: str, progress: Any, reply: Any, data: None) -> None:
    reply.user_interrupt = cancelled()
