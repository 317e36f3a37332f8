"""The questions that an engine answers. Only ``solve`` is required.

Everything here minimises, in the signs of the standard form.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.steps import Line, steps_between
from debias_solvers.errors import ModelError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions


@dataclass(frozen=True, eq=False)
class Optimum:
    """A proven optimum. It is picklable, and later solves leave its arrays alone."""

    costs: Floats  # r
    x: Floats
    y: Floats
    state: Any = None  # what its engine needs to start from here again, such as a basis


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Duals with ``M'r + q + Px = rows' row_duals + reduced_costs - cones.matrix' cone_duals``.

    Attributes:
        row_duals: Change of the objective per unit of a row's active bound.
        reduced_costs: The same for each column's active bound.
        cost_low, cost_high: For each cost, a range around it in which the solution stays optimal
            when that cost alone moves. The solution may stay optimal beyond it.
        cone_duals: A point in the dual cones.
    """

    row_duals: Floats
    reduced_costs: Floats
    cost_low: Floats
    cost_high: Floats
    cone_duals: Floats | None = None


@dataclass(frozen=True, eq=False)
class Steps:
    """``y[index[k]]`` falls by ``drop[k] > 0`` as its own cost alone rises past ``cost[k]``."""

    index: Ints
    cost: Floats
    drop: Floats

    @classmethod
    def collect(cls, steps: Iterable[tuple[Any, float, float]]) -> Steps:
        """From triples of index, cost and drop."""
        index, cost, drop = np.array(list(steps), dtype=float).reshape(-1, 3).T
        return cls(index.astype(int), cost, drop)


class Engine(ABC):
    """A persistent solver for one form. One thread uses it at a time.

    ``solves`` counts the optimisations really run, warm ones included. An answer read from a
    range, a threshold or a bound is not one. ``releases_gil`` says that the engine spends most
    of its time on this form outside the interpreter, so that threads pay. ``probe_chunks`` is
    the number of parts into which a long list of probes is best cut for workers.
    """

    name: ClassVar[str]
    releases_gil = False
    probe_chunks = 1

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        self.form = form
        self.options = options
        self.solves = 0

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        """An engine for this form, or None where the form lacks the structure it needs."""
        return cls(form, options)

    def fresh(self) -> Engine:
        """An engine of the same kind and form that remembers no solve and counts from zero."""
        return type(self)(self.form, self.options)

    def restart(self, start: Optimum) -> None:  # noqa: B027
        """Forget every solve but ``start``, so that later answers depend on it alone."""

    @abstractmethod
    def solve(self, costs: Floats) -> Optimum:
        """Solve at finite ``costs``, warm from the last solve, or raise ``SolveError``."""

    def solve_batch(self, batch: Iterable[Floats]) -> Iterator[Optimum]:
        """Stream one optimum for each cost vector, in the order given."""
        return map(self.solve, batch)

    def sensitivity(self, at: Optimum) -> Sensitivity:
        raise ModelError(
            f"The {self.name} engine has no duals for this model. Duals need a continuous model "
            "that is written in CVXPY, Pyomo or matrices."
        )

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        """For each k, ``y[index[k]]`` when that cost alone moves from ``at`` to ``values[k]``."""
        self.restart(at)
        answers = at.y[index]
        for k in np.flatnonzero(values != at.costs[index]):
            answers[k] = self._solve_moved(at, index[k], values[k]).y[index[k]]
        return answers

    def breakpoints(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        """Every step of each ``y[j]`` as cost j alone moves in ``[low[j], high[j]]``.

        For linear forms. The windows are finite and hold ``at.costs``; ``low[j] == high[j]``
        skips j. A tie at ``at.costs[j]`` is a step there.
        """
        self.restart(at)
        return Steps.collect(
            (j, at.costs[j] + move, drop)
            for j in np.flatnonzero(low < high).tolist()
            for end in (low[j], high[j])
            for move, drop in self._steps_toward(at, j, end - at.costs[j])
        )

    def _steps_toward(self, at: Optimum, j: int, reach: float) -> Iterator[tuple[float, float]]:
        """The steps of ``y[j]`` as its cost moves by up to ``reach``, in either direction."""
        if reach == 0:
            return iter(())
        form = self.form
        column_costs = form.column_costs(at.costs)

        def best(move: float) -> Line:
            found = self._solve_moved(at, j, at.costs[j] + move)
            terms = column_costs * (found.x - at.x)
            return Line(terms.sum(), found.y[j], np.abs(terms).sum())

        here, there = Line(0.0, at.y[j], 0.0), best(reach)
        if reach > 0:
            return steps_between(best, here, there, 0.0, reach)
        return steps_between(best, there, here, reach, 0.0)

    def _solve_moved(self, at: Optimum, j: int, value: float) -> Optimum:
        costs = at.costs.copy()
        costs[j] = value
        return self.solve(costs)

    def thresholds(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        """Like ``breakpoints``, but with the duals of ``at`` held fixed. For few-row forms."""
        raise ModelError(
            "DualStein needs a linear model with bounded variables and few rows, and one cost for "
            "each variable. Use JointStein or Stein for this model."
        )

    def slopes(self, at: Optimum) -> Floats:
        """The exact ``dy[j]/dr[j] <= 0`` for every j. For curved forms."""
        raise ModelError(f"The {self.name} engine has no derivatives. Use JointStein or Stein.")
