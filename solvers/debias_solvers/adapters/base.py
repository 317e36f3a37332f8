"""What an adapter returns: the standard form and the way back to the user's model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout


@dataclass(frozen=True, eq=False)
class CostBlock:
    """One uncertain thing: a Parameter, a Param, or the coefficients on a variable.

    Attributes:
        layout: Its name, shape and labels.
        held: The costs that the model holds, flat, in the user's sense; NaN where it holds none.
        low, high: The range that the model declares for these costs, or is valid on.
    """

    layout: Layout
    held: Floats
    low: float = -np.inf
    high: float = np.inf


class Binding(Protocol):
    """Translates the columns and rows of a standard form back into the user's model."""

    def values(self, x: Floats) -> Mapping[Any, Any]:
        """The decision, keyed by the user's variables and shaped or labelled like them."""
        ...

    def load(self, x: Floats) -> None:
        """Write the decision into the variables' values, all of it or none, and nothing else."""
        ...

    def dual(self, constraint: Any, row_duals: Floats, cone_duals: Floats | None) -> Any:
        """A constraint's dual in its library's own sign and shape, from ``Sensitivity``'s."""
        ...


@dataclass(frozen=True, eq=False)
class Reading:
    """A model as read once. The blocks partition the form's exposures, in order."""

    form: StandardForm
    blocks: tuple[CostBlock, ...]
    binding: Binding
