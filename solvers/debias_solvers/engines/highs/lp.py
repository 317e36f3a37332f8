"""Any linear program: warm simplex solves in HiGHS, and pivots of our own for single costs."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.base import Engine, Optimum, Sensitivity, Steps
from debias_solvers.engines.highs.diagnosis import diagnose
from debias_solvers.engines.highs.session import THREADED_ENTRIES, Basis, Session, Status
from debias_solvers.engines.highs.tableau import Tableau
from debias_solvers.engines.highs.tidy import tidied
from debias_solvers.engines.presolve import presolve
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

TABLEAU_ENTRIES = 25_000_000  # 200 MB
# Perturbed bounds cost a clean-up after each solve. The dual simplex takes over from a stall.
PRIMAL = {"simplex_strategy": 4, "primal_simplex_bound_perturbation_multiplier": 0.0}
# For a short run from a given basis, which new rows and costs leave feasible on neither side. The
# primal simplex is then mostly the quicker, and exact dual edge weights cost a solve for each row.
ALTERED = {
    "simplex_strategy": 4,
    "simplex_dual_edge_weight_strategy": 1,
    "simplex_scale_strategy": 0,
}
WIDE = 3  # columns to a row, past which the dual simplex is the faster after a change of costs

# Threads that probe at one optimum share what is known of it, for as long as it lives.
_known: WeakKeyDictionary[Optimum, Tableau | Sensitivity] = WeakKeyDictionary()
_lock = threading.Lock()


class HighsLP(Engine):
    """Where a tableau is too large or the form too small, ranges and warm solves stand in."""

    name = "highs-lp"
    pivots_from = 250_000  # costs times variables, below which solving beats compiling

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        self.releases_gil = form.rows.nnz >= THREADED_ENTRIES
        self.probe_chunks = 1 + min(form.n_costs // 250, 31)
        self._start: Basis | None = None  # where the next solve must begin
        self._warm = self._dragged = False

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return None if form.curved or form.integer.any() else cls(form, options)

    @cached_property
    def session(self) -> Session:
        return Session(tidied(self.form), self.options)

    def restart(self, start: Optimum) -> None:
        self._start = start.state

    def solve(self, costs: Floats) -> Optimum:
        self._run(costs)
        self.solves += 1
        form = self.session.form
        x = np.clip(self.session.columns(), form.lower, form.upper) + 0.0
        return Optimum(costs.copy(), x, self.form.exposure_at(x), self.session.basis(x))

    def solve_altered(self, form: StandardForm, costs: Floats, start: Optimum) -> Floats | None:
        """The columns of a form with other numbers in its rows, from the basis of ``start``.

        Rows that are mere bounds must stay as they are. None if no optimum is found.
        """
        tidy, n = presolve(self.form), form.n_columns
        if tidy is None or not tidy.rows.nnz:
            return None
        place = np.r_[np.arange(n), n + tidy.kept]
        basic, at_upper = np.ones(n + form.n_rows, bool), np.zeros(n + form.n_rows, bool)
        basic[np.delete(place, start.state.basic)], at_upper[place] = False, start.state.at_upper
        session = Session(replace(form, lower=tidy.lower, upper=tidy.upper), self.options)
        session.reset(Basis(np.flatnonzero(basic), at_upper))
        session.set_costs(form.column_costs(costs))
        if session.attempt(**ALTERED) != Status.kOptimal:
            return None
        return np.clip(session.columns(), tidy.lower, tidy.upper)

    def _run(self, costs: Floats) -> None:
        session, column_costs = self.session, self.form.column_costs(costs)
        if self._start is not None:
            session.reset(self._start)
            self._start, self._warm, self._dragged = None, True, False
        session.set_costs(column_costs)
        # New costs leave a basis feasible, which suits the primal simplex until it drags on.
        m, n = session.matrix.shape
        if self._warm and not self._dragged and n <= WIDE * m:
            status = session.attempt(**PRIMAL, simplex_iteration_limit=2 * m + 50)
            if status == Status.kOptimal:
                return
            self._dragged = True
        self._warm = session.prove(session.attempt())
        if not self._warm:
            raise diagnose(session, column_costs)

    def sensitivity(self, at: Optimum) -> Sensitivity:
        self.restart(at)
        self._run(at.costs)
        column_costs = self.form.column_costs(at.costs)
        duals = self.session.duals()
        if (tidy := presolve(self.form)) is not None:
            duals = tidy.restore_duals(duals[0], column_costs)
        # Several column costs may move together while the shares that they use of their own
        # ranges add up to at most one.
        low, high = self.session.cost_ranges()
        rising, falling = self.form.exposure.maximum(0), (-self.form.exposure).maximum(0)
        with np.errstate(divide="ignore", over="ignore"):
            up, down = 1 / np.maximum([high - column_costs, column_costs - low], 1e-300)
            fall, rise = 1 / (rising @ down + falling @ up), 1 / (rising @ up + falling @ down)
        return Sensitivity(*duals, at.costs - fall, at.costs + rise)

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        moves = values - at.costs[index]
        walks, unsettled = self._walk(at, index, moves)
        fallen = np.bincount(walks.index, walks.drop, len(index))
        answers: Floats = at.y[index] - np.sign(moves) * fallen
        answers[unsettled] = super().probe(at, index[unsettled], values[unsettled])
        return answers

    def breakpoints(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        index = np.tile(np.arange(len(low)), 2)
        ends, costs = np.r_[low, high], at.costs[index]
        walks, unsettled = self._walk(at, index, ends - costs)
        solved = super().breakpoints(at, *np.where(unsettled, ends, costs).reshape(2, -1))
        return Steps(
            np.r_[index[walks.index], solved.index],
            np.r_[walks.cost, solved.cost],
            np.r_[walks.drop, solved.drop],
        )

    def _walk(self, at: Optimum, index: Ints, moves: Floats) -> tuple[Steps, Bools]:
        """The steps met on each move, indexed by move, and the moves that are left to HiGHS."""
        with _lock:
            if at not in _known:
                m, n = self.session.matrix.shape
                pays = self.form.n_costs * (m + n) >= self.pivots_from
                fits = m * max(m, n) <= TABLEAU_ENTRIES
                _known[at] = Tableau(self.session, at) if pays and fits else self.sensitivity(at)
            known = _known[at]
        if isinstance(known, Sensitivity):
            values = at.costs[index] + moves
            outside = (values < known.cost_low[index]) | (values > known.cost_high[index])
            return Steps.collect(()), outside
        steps, unsettled, pivoted = known.walk(index, moves)
        self.solves += pivoted
        return steps, unsettled
