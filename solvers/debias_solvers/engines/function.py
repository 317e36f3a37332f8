"""An engine around the user's own ``solve(costs) -> x``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.errors import DataError, ModelError, SolveError
from debias_solvers.form import StandardForm
from debias_solvers.numeric import as_array, as_floats, is_pandas
from debias_solvers.options import SolverOptions


class FunctionEngine(Engine):
    """Takes the function's word that its answer is optimal."""

    name = "function"
    probe_chunks = 16

    def __init__(
        self, form: StandardForm, options: SolverOptions, function: Callable[[Floats], Any]
    ) -> None:
        super().__init__(form, options)
        self._function = function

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
        return Optimum(costs.copy(), x, x)

    def _decision(self, answer: Any) -> Floats:
        n = self.form.n_costs
        need = f"It must return the decision alone, as {n} finite numbers."
        if is_pandas(answer, "Series") and set(answer.index) == set(range(n)):
            answer = answer.sort_index()
        try:
            # A copy, since the function may reuse its array.
            x = np.atleast_1d(as_floats(as_array(answer, "x"), "x"))
        except DataError:
            x = None
        if answer is None or x is None:
            raise SolveError(f"The solve function returned a {type(answer).__name__}. {need}")
        if x.size != n or max(x.shape) != n:
            raise SolveError(f"The solve function returned shape {x.shape}. {need}")
        if not np.isfinite(x).all():
            raise SolveError(f"The solve function returned NaN or infinity. {need}")
        return x.ravel()
