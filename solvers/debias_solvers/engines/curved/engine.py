"""The engines for continuous models with a quadratic objective or cones."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Engine, Optimum, Sensitivity
from debias_solvers.engines.curved.active_set import ActiveSet
from debias_solvers.engines.curved.interior import Interior, Point
from debias_solvers.engines.curved.second_order import SecondOrder
from debias_solvers.engines.failures import infeasible
from debias_solvers.engines.kkt import KKT
from debias_solvers.engines.presolve import Presolved, once_per_form, presolve
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

MISSES, RETRY = 2, 16  # after so many warm starts fail in a row, only one in RETRY is tried
FLAT = 1e-6  # an eigenvalue of an equilibrated Hessian that may as well be zero


def _feasible(form: StandardForm) -> Presolved:
    tidy = presolve(form)
    if tidy is None:
        raise infeasible()
    return tidy


_interior = once_per_form(lambda form: Interior(form, _feasible(form)))


@once_per_form
def _warm_method(form: StandardForm) -> ActiveSet | SecondOrder | None:
    return (ActiveSet if form.cones is None else SecondOrder).of(form, _feasible(form))


class Conic(Engine):
    """Solves from the last optimum where it can, and otherwise polishes a cold solve.

    An optimum's state is its ``Point``.
    """

    name = "conic"
    probe_chunks = 16

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        self._tidy = _feasible(form)
        self._first: Point | None = None
        self._last: Point | None = None
        self._misses = 0

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return cls(form, options) if form.curved and not form.integer.any() else None

    def fresh(self) -> Self:
        twin = copy.copy(self)
        twin.solves, twin._misses, twin._last = 0, 0, self._first
        return twin

    def restart(self, start: Optimum) -> None:
        self._last, self._misses = start.state, 0

    def solve(self, costs: Floats) -> Optimum:
        self.solves += 1
        point = self._last = self._minimise(self.form.column_costs(costs))
        return Optimum(costs.copy(), point.x, self.form.exposure_at(point.x), point)

    def _minimise(self, column_costs: Floats) -> Point:
        warm = _warm_method(self.form)
        hopeful = self._misses < MISSES or self._misses % RETRY == 0
        point = warm.solve(column_costs, self._last) if warm and self._last and hopeful else None
        self._misses = self._misses + 1 if point is None else 0
        if point is None:
            rough = _interior(self.form).solve(self.form, column_costs, self.options)
            point = (warm and warm.solve(column_costs, rough)) or rough
        return point

    def sensitivity(self, at: Optimum) -> Sensitivity:
        form, point, tidy = self.form, at.state, self._tidy
        bound_duals, row_duals = np.split(point.duals, [form.n_columns])
        # Take the gradient as the duals give it, and drop the rounding that undoing the presolve
        # adds, so that whatever is inactive keeps a dual of exactly zero.
        row_duals, reduced = tidy.restore_duals(row_duals, bound_duals + row_duals @ tidy.rows)
        sizes = abs(form.rows)
        noise = 1e-14 * (np.abs(bound_duals) + np.abs(row_duals) @ sizes)
        row_duals *= np.abs(row_duals) * sizes.power(2).sum(axis=1) > sizes @ noise
        reduced *= np.abs(reduced) > noise
        return Sensitivity(row_duals, reduced, *self._ranges(at), point.cone_duals)

    def _ranges(self, at: Optimum) -> tuple[Floats, Floats]:
        """The solution stays while a cost's columns are all at bounds that keep their duals."""
        entries = self.form.exposure.tocoo()
        held = at.state.duals[entries.col]
        movable = (self._tidy.lower < self._tidy.upper)[entries.col] & (entries.data != 0)
        ranges = []
        for direction in (-1, 1):
            binding = movable & (direction * entries.data * held <= 0)
            room = np.full(self.form.n_costs, np.inf)
            np.minimum.at(room, entries.row[binding], np.abs(held[binding] / entries.data[binding]))
            ranges.append(at.costs + direction * room)
        return ranges[0], ranges[1]

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        low, high = self._ranges(at)
        answers = at.y[index]
        for k in np.flatnonzero((values < low[index]) | (values > high[index])):
            self.restart(at)
            answers[k] = self._solve_moved(at, index[k], values[k]).y[index[k]]
        return answers

    def slopes(self, at: Optimum) -> Floats:
        return np.nan_to_num(KKT(self.form, at, self.sensitivity(at)).slopes())


class Quadratic(Conic):
    """With no cones, even the first solve can start from a guess: that nothing is active."""

    name = "qp"
    probe_chunks = 1

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        x = np.clip(0.0, self._tidy.lower, self._tidy.upper)
        self._first = self._last = Point(x, np.zeros(len(x) + len(self._tidy.kept)))

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return super().detect(form, options) if form.cones is None else None

    def with_hessian(self, hessian: Floats, costs: Floats, start: Optimum) -> Floats | None:
        """The columns' optimum under another dense Hessian, found from ``start``.

        None unless the Hessian is positive definite, so that the answer owes nothing to the start.
        """
        warm = _warm_method(self.form)
        if not (isinstance(warm, ActiveSet) and warm.saddle.dense):
            return None
        scale = warm.saddle.scale[: len(hessian)]
        scaled = hessian * np.outer(scale, scale)
        try:
            np.linalg.cholesky(scaled - FLAT * np.eye(len(scale)))
        except np.linalg.LinAlgError:
            return None
        warm = warm.editable()
        warm.set_hessian(scaled)
        point = warm.solve(self.form.column_costs(costs), start.state)
        return None if point is None else point.x
