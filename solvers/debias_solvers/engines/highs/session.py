"""One linear form held in one HiGHS object."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.cancel import cancelled, interruptible
from debias_solvers.engines.failures import timed_out
from debias_solvers.engines.scaling import INFINITE, equilibrate, objective_unit
from debias_solvers.errors import ModelError, SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

log = logging.getLogger(__name__)
Status = highspy.HighsModelStatus
Callback = highspy.cb.HighsCallbackType

SETTINGS: dict[str, Any] = {
    "output_flag": False,
    "threads": 1,  # with more, its integer search races several workers and ties fall by chance
    "small_matrix_value": 1e-12,
    "large_matrix_value": np.inf,
    "primal_feasibility_tolerance": 1e-8,
    "dual_feasibility_tolerance": 1e-9,
    "mip_abs_gap": 0.0,
}
# Tried from cold, one after another, when a run ends without a proof.
RETRIES: tuple[dict[str, Any], ...] = (
    {},
    {"presolve": "off", "primal_feasibility_tolerance": 1e-7, "dual_feasibility_tolerance": 1e-7},
)
# Branch and bound takes objectives within 1e-6 for equal, so its costs are made large.
INTEGER_COST_SIZE = 1024.0
PIVOTS = 50  # at most, for each row and column
THREADED_ENTRIES = 2000  # with fewer, a warm solve is mostly Python


@dataclass(frozen=True, eq=False)
class Basis:
    """A simplex basis that pickles. Variables are the columns and then the rows."""

    basic: Ints
    at_upper: Bools


class Session:
    """A persistent HiGHS model.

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
        self._columns = np.arange(form.n_columns, dtype=np.int32)
        self._scale()
        self.highs = highspy._core._Highs()
        self.configure(**{**SETTINGS, "mip_rel_gap": float(options.gap), **settings})
        if not self.is_integer:  # nearly dependent columns can make it pivot for ever
            self.configure(simplex_iteration_limit=min(PIVOTS * sum(self.matrix.shape), 2**30))
        self.reset()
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

    def _scale(self) -> None:
        form, unit = self.form, self.column_unit
        matrix = sp.csc_array(form.rows, copy=True)
        matrix.data *= self.row_scale[matrix.indices] * np.repeat(unit, np.diff(matrix.indptr))
        factor = np.concatenate([1 / unit, self.row_scale])
        self.lower, self.upper = (
            np.where(np.abs(bounds) < INFINITE, bounds * factor, np.copysign(np.inf, bounds))
            for bounds in (np.r_[form.lower, form.row_lower], np.r_[form.upper, form.row_upper])
        )
        if not matrix.nnz:  # HiGHS keeps no basis for an empty matrix, so add a free row
            matrix = sp.vstack([matrix, sp.eye_array(1, form.n_columns)], format="csc")
            self.lower, self.upper = np.r_[self.lower, -np.inf], np.r_[self.upper, np.inf]
        self.matrix = matrix

    def reset(self, basis: Basis | None = None) -> None:
        """Forget every earlier run, and start the next from ``basis``.

        The model is passed again, because HiGHS keeps a scaling that depends on its first costs.
        """
        matrix, (m, n) = self.matrix, self.matrix.shape
        status = self.highs.passModel(
            *(n, m, matrix.nnz),
            *(int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize), 0.0),
            *(np.zeros(n), self.lower[:n], self.upper[:n], self.lower[n:], self.upper[n:]),
            *(matrix.indptr, matrix.indices, matrix.data, self.form.integer.astype(np.int32)),
        )
        if status == highspy.HighsStatus.kError:
            raise ModelError(
                "HiGHS cannot read the constraints. Look for a NaN or infinite coefficient, a "
                "lower bound of +inf or an upper bound of -inf."
            )
        if basis is not None:
            kind = highspy.HighsBasisStatus
            kinds = np.array([kind.kZero, kind.kLower, kind.kUpper, kind.kBasic], dtype=object)
            code = np.where(basis.at_upper, 2, np.isfinite(self.lower))
            code[basis.basic] = 3
            statuses = kinds[code].tolist()
            start = highspy.HighsBasis()
            start.col_status, start.row_status = statuses[:n], statuses[n:]
            start.valid, start.alien = True, False
            self.highs.setBasis(start)

    def set_costs(self, column_costs: Floats) -> None:
        """Set the linear objective, ``form.column_costs(r)``."""
        costs = column_costs * self.column_unit  # a short array fails here, before HiGHS reads it
        if not np.isfinite(costs).all():
            raise SolveError("A cost is NaN or infinite. Give finite costs.")
        self.cost_unit = objective_unit(costs) / (INTEGER_COST_SIZE if self.is_integer else 1.0)
        self.highs.changeColsCost(len(costs), self._columns, costs / self.cost_unit)

    def set_bounds(self, columns: Ints, lower: Floats, upper: Floats) -> None:
        """Replace HiGHS's bounds on these columns until the next ``reset``."""
        unit = self.column_unit[columns]
        self.highs.changeColsBounds(len(unit), self._columns[columns], lower / unit, upper / unit)

    def set_row_bounds(self, row: int, lower: float, upper: float) -> None:
        """The same for one row."""
        self.highs.changeRowBounds(row, lower * self.row_scale[row], upper * self.row_scale[row])

    def set_incumbent(self, x: Floats) -> None:
        """Give branch and bound a solution to beat. Setting the costs discards it."""
        self.highs.setSolution(len(x), self._columns, x / self.column_unit)

    def attempt(self, **settings: Any) -> Any:
        """Run once, with ``settings`` for this run alone, and return the model status."""
        if self.options.time_limit is not None:
            # The simplex clock adds up over runs, while branch and bound starts its own.
            spent = 0.0 if self.is_integer else self.highs.getRunTime()
            self.configure(time_limit=spent + self.options.time_limit)
        before = {name: self.highs.getOptionValue(name)[1] for name in settings}
        self.configure(**settings)
        # A run leaves a scheduler in its thread, and HiGHS then refuses any other number of
        # threads there. So drop the one that the user's run left, and leave none for their next.
        self.highs.resetGlobalScheduler(True)
        try:
            with interruptible():
                self.highs.run()
        finally:
            self.highs.resetGlobalScheduler(True)
            self.configure(**before)
        status = self.highs.getModelStatus()
        if status == Status.kTimeLimit:
            raise timed_out(self.options)
        return status

    def attempt_cold(self, **settings: Any) -> Any:
        self.highs.clearSolver()
        return self.attempt(**settings)

    def prove(self, status: Any) -> bool:
        """Whether the last run, or else a more careful one, ends at a proven optimum."""
        for settings in RETRIES:
            # After endless pivots, a looser tolerance would only accept a wrong answer.
            if status == Status.kOptimal or (settings and status == Status.kIterationLimit):
                break
            log.debug("HiGHS ended with %s; solving again from cold", status.name)
            status = self.attempt_cold(**settings)
        return bool(status == Status.kOptimal)

    def objective(self) -> float:
        return float(self.highs.getObjectiveValue() * self.cost_unit)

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

    def cost_ranges(self) -> tuple[Floats, Floats]:
        """For each column, the lowest and the highest cost at which the last basis is optimal."""
        ranging, n = self.highs.getRanging()[1], self.form.n_columns
        low, high = (
            np.array(side.value_[:n]) / self.column_unit * self.cost_unit
            for side in (ranging.col_cost_dn, ranging.col_cost_up)
        )
        return low, high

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


def _interrupt(kind: int, message: str, progress: Any, reply: Any, data: None) -> None:
    reply.user_interrupt = cancelled()
