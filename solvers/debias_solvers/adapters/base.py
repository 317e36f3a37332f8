"""What an adapter returns: the standard form and the way back to the user's model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError, ModelError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout

Thing = TypeVar("Thing")


@dataclass(frozen=True, eq=False)
class CostBlock:
    """One uncertain thing: a Parameter, a Param, or the coefficients on a variable.

    Attributes:
        layout: Its name, shape and labels.
        held: The costs that the model holds, flat, in the user's sense; NaN where it holds none.
        low, high: The range that the model declares for these costs, or is valid on.
        absent: Whether it is a variable without a linear term, in an objective that has terms.
    """

    layout: Layout
    held: Floats
    low: float = -np.inf
    high: float = np.inf
    absent: bool = False


class UnknownVariableError(DataError, KeyError):
    """Also a KeyError, so that ``in`` and ``get`` work on a decision's values."""

    __str__ = DataError.__str__


class Values(Mapping[Any, Any]):
    """A decision under keys of one ``kind``. A dict would do, but for its error on a wrong key."""

    def __init__(self, values: dict[Any, Any], kind: type, fix: str) -> None:
        self._values, self._kind, self._fix = values, kind, fix

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, self._kind) or key not in self._values:
            raise UnknownVariableError(
                f"{key!s:.160} is not a Variable of this problem. {self._fix}"
            )
        return self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr({str(key): value for key, value in self._values.items()})


class Binding(Protocol):
    """Translates the columns and rows of a standard form back into the user's model."""

    def values(self, x: Floats) -> Mapping[Any, Any]:
        """The decision, keyed by the user's variables and shaped or labelled like them."""
        ...

    def load(self, x: Floats) -> None:
        """Write the decision into the variables' values, all of it or none, and nothing else."""
        ...

    def dual(
        self, constraint: Any, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Any:
        """A constraint's dual in its library's own sign and shape, from ``Sensitivity``'s."""
        ...


@dataclass(frozen=True, eq=False)
class Reading:
    """A model as read once. The blocks partition the form's exposures, in order."""

    form: StandardForm
    blocks: tuple[CostBlock, ...]
    binding: Binding


def default_uncertain(
    parameters: Sequence[Thing], variables: Sequence[Thing], name: Callable[[Thing], str]
) -> Thing:
    """The objective's one non-scalar parameter, or else its one variable."""
    for candidates in (parameters, variables):
        if len(candidates) == 1:
            return candidates[0]
    if not variables:
        raise ModelError("The objective has no variable, so it has no costs. Give it a cost term.")
    raise ModelError(
        "Cannot tell which costs are uncertain. Pass uncertain= with one or a list of: "
        f"{listing([name(thing) for thing in (*parameters, *variables)])}. A variable stands for "
        "the objective's linear coefficients on it, and a dict of scalars counts as one thing."
    )


def listing(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
