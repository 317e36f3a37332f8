"""The leaves of a model's expressions: each is a column, an uncertain cost or a number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyomo.core import Param, Var
from pyomo.core.base.param import ParamData

from debias_solvers.adapters.pyomo.components import AUXILIARY, default_of, describe
from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial, cost_symbol
from debias_solvers.errors import ModelError


class Leaves:
    """Numbers the variables of one model as it meets them.

    Args:
        costs: Mutable Params or named Expressions to keep as symbols. None holds a place.
        exposed: Variables that take the first columns, whether fixed, free or unused.

    Attributes:
        variables: The variable of each column so far.
        fixed: Every other fixed variable met so far, with its value.
    """

    def __init__(self, costs: Sequence[Any] = (), exposed: Sequence[Any] = ()) -> None:
        self.costs = costs
        self.variables = list(exposed)
        self.fixed: list[tuple[Any, float]] = []
        self._symbols = dict(zip(map(id, costs), range(-2, -2 - len(costs), -1), strict=True))
        self._symbols.pop(id(None), None)
        self._symbols.update(zip(map(id, exposed), range(len(exposed)), strict=True))
        self._pinned = {j: _fixed_value(v) for j, v in enumerate(exposed) if v._fixed}
        self._numbers: dict[int, float] = {}
        self._owner: Any = None  # the component that is being read, for messages

    def first_cost(self, *parts: Polynomial) -> Any:
        """An uncertain cost that stands in one of these polynomials, or None."""
        lowest = min(min(part.all_symbols(), default=ONE) for part in parts)
        return self.costs[cost_symbol(lowest)] if lowest < ONE else None

    def auxiliary(self) -> int:
        """A new free column, whose variable belongs to no model."""
        variable = Var(name=AUXILIARY)
        variable.construct()
        self._meet(variable)
        return len(self.variables) - 1

    def _meet(self, variable: Any) -> int | None:
        """The column of a variable that has none yet, or None for a fixed one."""
        if not variable.fixed:
            column = self._symbols[id(variable)] = len(self.variables)
            self.variables.append(variable)
            return column
        if id(variable) not in self._numbers:
            self._numbers[id(variable)] = value = _fixed_value(variable)
            self.fixed.append((variable, value))
        return None

    def _number(self, node: Any) -> float | None:
        """The value of a leaf that is not a symbol, and None for anything else."""
        if not hasattr(node, "is_expression_type"):
            return float(node)
        key = id(node)
        if key in self._numbers:
            return self._numbers[key]
        if key in self._symbols or node.is_expression_type():
            return None
        if node.is_variable_type():
            return self._numbers[key] if self._meet(node) is None else None
        # Calling a Param that has no value would add an entry to it.
        value = node._value if isinstance(node, ParamData) else node()
        if value is Param.NoValue:
            value = default_of(node.parent_component(), node._index)
        if value is None or value is Param.NoValue:
            raise ModelError(
                f"Param '{node.name}' in {describe(self._owner)} has no value. Set it, or give "
                "the Param a default."
            )
        number = self._numbers[key] = float(value)
        return number


def _fixed_value(variable: Any) -> float:
    if variable.value is None or not abs(variable.value) < float("inf"):
        raise ModelError(
            f"Var '{variable.name}' is fixed at {variable.value}. Call fix() with a finite number, "
            "or unfix()."
        )
    return float(variable.value)
