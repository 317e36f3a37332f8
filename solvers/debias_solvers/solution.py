"""One optimum in the user's own sense, units and shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from debias_solvers.adapters.base import Reading
from debias_solvers.costs import restore, valid_range
from debias_solvers.engines.base import Optimum, Sensitivity
from debias_solvers.errors import ModelError


class Solution:
    """A proven optimum. Later solves leave it alone, its duals and ranges included.

    Whatever goes by cost is shaped or labelled like the uncertain thing, and is a list where there
    are several.

    Attributes:
        objective: The user's objective, certain terms included.
    """

    def __init__(
        self, reading: Reading, optimum: Optimum, sensitivity: Callable[[Optimum], Sensitivity]
    ) -> None:
        self._reading = reading
        self._optimum = optimum
        self._find_sensitivity = sensitivity
        form = reading.form
        minimised = float(optimum.costs @ optimum.y) + form.certain_objective(optimum.x)
        self.objective = form.sense * minimised + 0.0

    def __repr__(self) -> str:
        return f"Solution(objective={self.objective:.6g})"

    @cached_property
    def x(self) -> Any:
        """The exposure: how much of each uncertain cost the decision takes."""
        return restore(self._reading.blocks, self._optimum.y)

    @cached_property
    def values(self) -> Mapping[Any, Any]:
        """The whole decision, keyed by the model's variables."""
        return self._reading.binding.values(self._optimum.x)

    def load(self) -> None:
        """Write the decision into the model's variables."""
        self._reading.binding.load(self._optimum.x)

    def dual(self, constraint: Any = None) -> Any:
        """A constraint's dual, in the sign and shape that its own library gives it.

        For matrices and files, pass a row's position or name, or nothing for all rows. The dual
        is then the change of the objective per unit of the right-hand side.
        """
        at = self._sensitivity
        return self._reading.binding.dual(constraint, at.row_duals, at.reduced_costs, at.cone_duals)

    @cached_property
    def reduced_costs(self) -> Any:
        """The change of the objective per unit of each exposure that is moved off its bound."""
        form = self._reading.form
        exposure = form.exposure
        counts = np.diff(exposure.indptr)
        if (counts > 1).any():
            raise ModelError(
                "Reduced costs belong to single variables, and here a cost multiplies several. "
                "Pass the variable as uncertain= to get them."
            )
        reduced = np.zeros(form.n_costs)
        reduced[counts == 1] = self._sensitivity.reduced_costs[exposure.indices] / exposure.data
        return restore(self._reading.blocks, form.sense * reduced)

    @cached_property
    def cost_ranges(self) -> tuple[Any, Any]:
        """``(low, high)``: the decision stays optimal while one cost alone moves in its range.

        At a degenerate optimum it may stay optimal beyond.
        """
        at, blocks = self._sensitivity, self._reading.blocks
        minimises = self._reading.form.sense == 1
        ends = (at.cost_low, at.cost_high) if minimises else (-at.cost_high, -at.cost_low)
        low, high = np.clip(ends, *valid_range(blocks))
        return restore(blocks, low), restore(blocks, high)

    @cached_property
    def _sensitivity(self) -> Sensitivity:
        return self._find_sensitivity(self._optimum)
