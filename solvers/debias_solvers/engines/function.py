"""An engine around the user's own ``solve(costs) -> x``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.steps import steps_by_halving
from debias_solvers.errors import DataError, ModelError, SolveError
from debias_solvers.form import StandardForm
from debias_solvers.numeric import as_numbers, is_pandas
from debias_solvers.options import SolverOptions

WRONG_WAY = 12  # decisions that follow dearer costs, with none against, before that is refused
BESIDE = 1e-6  # share of a window at which a step is confirmed, on either side of it


class FunctionEngine(Engine):
    """Takes the function's word that its answer is optimal, for an objective that it keeps."""

    name = "function"
    probe_chunks = 16

    def __init__(
        self, form: StandardForm, options: SolverOptions, function: Callable[[Floats], Any]
    ) -> None:
        super().__init__(form, options)
        self._function = function
        self._last: Optimum | None = None
        self._wrong_way: int | None = 0  # None once a decision has moved the right way

    def fresh(self) -> Engine:
        return FunctionEngine(self.form, self.options, self._function)

    def with_form(self, form: StandardForm) -> Engine:
        raise ModelError(
            "This policy adds a term to the objective, which your function cannot receive. Use a "
            "policy that only changes the costs, such as Shrink."
        )

    def solve(self, costs: Floats) -> Optimum:
        self.solves += 1
        try:
            answer = self._function(self.form.sense * costs)
        except Exception as error:
            raise SolveError(
                f"The solve function failed with {type(error).__name__}: {error}. It must accept "
                "any costs that noise can produce; cost_bounds= restricts them."
            ) from error
        x = self._decision(answer)
        found = Optimum(costs.copy(), x, x)
        self._check_sense(found)
        return found

    def _check_sense(self, found: Optimum) -> None:
        """A minimiser moves toward the costs that fell. Only a heuristic errs, and not always."""
        last, self._last = self._last, found
        if last is None or self._wrong_way is None:
            return
        costs, move = found.costs - last.costs, found.x - last.x
        if (np.abs(move) <= 1e-6 * np.abs(found.x).max()).all() or costs @ move == 0:
            return
        self._wrong_way = self._wrong_way + 1 if costs @ move > 0 else None
        if self._wrong_way is not None and self._wrong_way >= WRONG_WAY:
            maximises = self.form.sense == 1
            raise ModelError(
                f"The solve function {'maximises' if maximises else 'minimises'}, to judge by how "
                f"its decisions follow the costs. Pass maximize={maximises} to from_function."
            )

    def _steps_toward(self, at: Optimum, j: int, reach: float) -> Iterator[tuple[float, float]]:
        """Objective values place the steps only if the function adds no terms of its own."""

        @cache
        def exposure(move: float) -> float:
            return float(self._solve_moved(at, j, at.costs[j] + move).y[j] if move else at.y[j])

        low, high = sorted((0.0, reach))
        steps, beside = [], BESIDE * abs(reach)
        for move, drop in super()._steps_toward(at, j, reach):
            fall = exposure(max(move - beside, low)) - exposure(min(move + beside, high))
            if not np.isclose(fall, drop, rtol=1e-6, atol=0):
                return steps_by_halving(exposure, low, high)
            steps.append((move, drop))
        return iter(steps)

    def _decision(self, answer: Any) -> Floats:
        n = self.form.n_costs
        need = f"It must return the decision alone, as {n} finite numbers."
        if is_pandas(answer, "Series") and set(answer.index) == set(range(n)):
            answer = answer.sort_index()
        try:
            # A copy, since the function may reuse its array.
            x = np.atleast_1d(as_numbers(answer, "x"))
        except DataError:
            x = None
        if answer is None or x is None:
            raise SolveError(f"The solve function returned a {type(answer).__name__}. {need}")
        if x.size != n or max(x.shape) != n:
            raise SolveError(f"The solve function returned shape {x.shape}. {need}")
        if not np.isfinite(x).all():
            raise SolveError(f"The solve function returned NaN or infinity. {need}")
        return x.ravel()
