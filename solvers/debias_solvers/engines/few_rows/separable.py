"""Few-row and pick-one models in which every column has a curvature of its own."""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.curved.engine import Quadratic
from debias_solvers.engines.curved.interior import Point
from debias_solvers.engines.few_rows.newton import Neighbourhood, active_inverse, maximise
from debias_solvers.engines.few_rows.response import Answer, Response
from debias_solvers.engines.few_rows.structure import Columnwise, find_structure
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

# A column is its cost over its curvature, so a smaller curvature would leave it few digits.
FLATTEST = 1e-7


class Separable(Quadratic):
    """Works on the prices of the coupling rows. Where that fails, it is a general QP engine."""

    name = "few-rows-qp"

    def __init__(self, form: StandardForm, options: SolverOptions, response: Response) -> None:
        super().__init__(form, options)
        self._response, self._structure = response, response.structure
        self._exposed = Columnwise.of(form)
        assert form.quadratic is not None
        self._curvature = form.quadratic.diagonal()

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        if form.quadratic is None or form.integer.any():
            return None
        curvature = form.quadratic.diagonal()
        if form.quadratic.count_nonzero() > np.count_nonzero(curvature):
            return None
        structure = find_structure(form)
        if structure is None:
            return None
        movable = structure.tidy.lower < structure.tidy.upper
        if not movable.any() or (curvature[movable] <= 0).any():
            return None
        give = np.divide(1, curvature, out=np.zeros(len(curvature)), where=movable)
        return cls(form, options, Response(structure, give))

    def _minimise(self, column_costs: Floats) -> Point:
        structure, give = self._structure, self._response.give
        assert self._last is not None
        found = maximise(self._response, column_costs, self._prices(self._last))
        if found is None or not self._precise(column_costs, found[1]):
            return super()._minimise(column_costs)
        prices, (wish, x, group_duals) = found
        row_duals = structure.row_duals(prices, group_duals)
        bound_duals = (x - wish) / np.where(give > 0, give, 1.0)
        if (fixed := give == 0).any():
            bound_duals[fixed] = (column_costs + self._curvature * x)[fixed]
        return Point(x, np.concatenate([bound_duals, row_duals]))

    def _precise(self, column_costs: Floats, answer: Answer) -> bool:
        free = answer.wish == answer.x
        reach = (np.abs(column_costs) * self._response.give * free).max()
        return bool(FLATTEST * reach <= np.abs(answer.x).max())

    def _prices(self, point: Point) -> Floats:
        prices: Floats = point.duals[len(point.x) + self._structure.rows] * self._structure.scale
        return prices

    def _priced(self, at: Optimum) -> tuple[Floats, Floats]:
        """The prices at an optimum, and the column costs less their worth at those prices."""
        prices = self._prices(at.state)
        return prices, self.form.column_costs(at.costs) - prices @ self._structure.matrix

    def slopes(self, at: Optimum) -> Floats:
        if self._exposed is None:
            return super().slopes(at)
        structure, (prices, priced) = self._structure, self._priced(at)
        own, moves, hessian = self._response.derivatives(self._response.at(priced))
        inverse = active_inverse(hessian, (prices != 0) | (structure.low == structure.high))
        slopes = np.minimum((moves * (inverse @ moves)).sum(axis=0) - own, 0)
        column, factor = self._exposed
        exposed: Floats = slopes[column] * factor**2
        return exposed

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        structure = self._structure
        if self._exposed is None or (len(structure.rows) and len(structure.groups.rows)):
            return super().probe(at, index, values)
        columns, factor = self._exposed.column[index], self._exposed.factor[index]
        moves, (prices, priced) = factor * (values - at.costs[index]), self._priced(at)
        if len(structure.groups.rows):
            x = self._probe_groups(priced, columns, moves)
        else:
            answer = self._response.at(priced)
            x = Neighbourhood(self._response, prices, answer).probe(columns, moves)
        answers: Floats = at.y[index] + factor * (x - at.x[columns])
        if (left := np.isnan(x)).any():
            answers[left] = super().probe(at, index[left], values[left])
        return answers

    def _probe_groups(self, cost: Floats, columns: Ints, moves: Floats) -> Floats:
        """Groups that no row couples can each answer one query in the same pass."""
        groups = self._structure.groups
        block = len(groups.rows) + np.arange(len(cost))
        block[groups.members] = groups.owner
        order = np.argsort(block[columns])
        blocks = block[columns[order]]
        turn = np.arange(len(order)) - np.searchsorted(blocks, blocks)
        x = np.empty(len(columns))
        for each in range(turn.max(initial=-1) + 1):
            asked, moved = order[turn == each], cost.copy()
            moved[columns[asked]] += moves[asked]
            x[asked] = self._response.at(moved).x[columns[asked]]
        return x
