"""What the linear few-row engines share: every answer that follows from the duals alone."""

from __future__ import annotations

import copy
from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.base import Engine, Optimum, Sensitivity, Steps
from debias_solvers.engines.few_rows.parametric import Trace
from debias_solvers.engines.few_rows.simplex import Vertex
from debias_solvers.engines.few_rows.structure import Columnwise, Structure
from debias_solvers.engines.registry import build_engine
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

LOWEST_BOUND = -1e4  # values are measured from their lower bounds, which must not swamp them


class Margins(NamedTuple):
    """With the duals held fixed, ``x[j]`` falls by ``height[j]`` as its cost passes ``move[j]``.

    The move counts from the present cost. Until then the solution stays optimal, and it stays so
    for any rise if the column is ``empty``, and for any fall if it is ``full``.
    """

    row_duals: Floats  # of the presolved rows
    move: Floats
    height: Floats
    empty: Bools
    full: Bools


class State(NamedTuple):
    """The duals of the scaled coupling rows, and the vertex where the engine keeps one."""

    duals: Floats
    vertex: Vertex | None = None


class Linear(Engine):
    """Follows single costs where each cost has at most one column, and re-solves otherwise."""

    def __init__(self, form: StandardForm, options: SolverOptions, structure: Structure) -> None:
        super().__init__(form, options)
        self._structure, self._rounded = structure, form.integer.any()
        exposed = Columnwise.of(form)
        self._columnwise = exposed is not None
        if exposed is not None:
            self._column, self._factor = exposed
            self.coupling_rows = len(structure.rows)

    @staticmethod
    def _suits(form: StandardForm, structure: Structure) -> bool:
        tidy, loose = structure.tidy, structure.loose
        bounded = np.all(tidy.lower >= LOWEST_BOUND) and np.all(tidy.upper[loose] < 1e15)
        return bool(bounded) and form.n_columns > 0

    def fresh(self) -> Self:
        twin = copy.copy(self)
        twin.solves = 0
        return twin

    @abstractmethod
    def _margins(self, at: Optimum) -> Margins: ...

    def _optimum(self, costs: Floats, x: Floats, state: State) -> Optimum:
        if self._rounded:
            x = np.where(self.form.integer, np.round(x), x)
        return Optimum(costs, x, self.form.exposure_at(x), state)

    def _hand_over(self, costs: Floats) -> Optimum:
        """Solve in HiGHS, which also explains a failure. The duals are all that is kept."""
        structure, form = self._structure, self.form
        engine = build_engine(structure.relaxation(form), self.options, "highs")
        found = engine.solve(costs)
        duals = engine.sensitivity(found).row_duals[structure.rows] * structure.scale
        return self._optimum(costs, found.x, State(duals))

    def _allowances(self, at: Optimum, margins: Margins) -> tuple[Floats, Floats]:
        """How far each column's cost may fall, and rise, with the solution still optimal."""
        gap = np.abs(margins.move)
        return np.where(margins.full, np.inf, gap), np.where(margins.empty, np.inf, gap)

    def sensitivity(self, at: Optimum) -> Sensitivity:
        margins, form = self._margins(at), self.form
        duals = self._structure.tidy.restore_duals(margins.row_duals, form.column_costs(at.costs))
        if not self._columnwise:
            return Sensitivity(*duals, at.costs, at.costs)
        fall, rise = (room[self._column] for room in self._allowances(at, margins))
        size, rising = np.abs(self._factor), self._factor > 0
        down, up = (
            np.divide(room, size, out=np.full(len(size), np.inf), where=size > 0)
            for room in (np.where(rising, fall, rise), np.where(rising, rise, fall))
        )
        return Sensitivity(*duals, at.costs - down, at.costs + up)

    def thresholds(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        if not self._columnwise:
            return super().thresholds(at, low, high)
        margins = self._margins(at)
        move, height = margins.move, margins.height
        if not self.form.exposes_columns:
            with np.errstate(divide="ignore", invalid="ignore"):  # such costs have no height
                move = move[self._column] / self._factor
            height = np.abs(self._factor) * height[self._column]
        cost = at.costs + move
        index = np.flatnonzero((low <= cost) & (cost <= high) & (low < high) & (height > 0))
        return Steps(index, cost.take(index), height.take(index))

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        if not self._columnwise:
            return super().probe(at, index, values)
        moves = values - at.costs[index]
        trace = self._steps(at, index, moves)
        fallen = np.bincount(trace.query, trace.height, len(index)) * np.abs(self._factor[index])
        answers: Floats = at.y[index] - np.sign(moves) * fallen
        left = trace.abandoned
        answers[left] = super().probe(at, index[left], values[left])
        return answers

    def breakpoints(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        if not self._columnwise:
            return super().breakpoints(at, low, high)
        index = np.tile(np.arange(len(low)), 2)
        trace = self._steps(at, index, np.r_[low - at.costs, high - at.costs])
        left = np.logical_or(*trace.abandoned.reshape(2, -1))
        kept = ~left[index[trace.query]]
        index = index[trace.query[kept]]
        factor = self._factor[index]
        cost = np.clip(at.costs[index] + trace.move[kept] / factor, low[index], high[index])
        drop = np.abs(factor) * trace.height[kept]
        rest = super().breakpoints(at, *np.where(left, [low, high], at.costs))
        return Steps(np.r_[index, rest.index], np.r_[cost, rest.cost], np.r_[drop, rest.drop])

    def _steps(self, at: Optimum, index: Ints, moves: Floats) -> Trace:
        """Settle what the margins settle. With no coupling rows that is everything."""
        margins = self._margins(at)
        columns, moves = self._column[index], moves * self._factor[index]
        stuck = np.where(moves > 0, margins.empty[columns], margins.full[columns])
        reached = (np.abs(moves) >= np.abs(margins.move[columns])) & (moves != 0)
        asked = np.flatnonzero(reached & ~stuck)
        columns, abandoned = columns[asked], np.zeros(len(index), dtype=bool)
        if not len(self._structure.rows) or not len(asked):
            return Trace(asked, margins.move[columns], margins.height[columns], abandoned)
        trace = self._trace(at, columns, moves[asked])
        if trace is None:
            trace = Trace(asked[:0], moves[:0], moves[:0], np.ones(len(asked), dtype=bool))
        abandoned[asked] = trace.abandoned
        return Trace(asked[trace.query], trace.move, trace.height, abandoned)

    @abstractmethod
    def _trace(self, at: Optimum, columns: Ints, moves: Floats) -> Trace | None:
        """The steps of ``x[columns[k]]`` as its cost moves by ``moves[k]`` and the duals follow."""
