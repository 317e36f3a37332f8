"""Reads a Pyomo model at other values of its mutable Params."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyomo.core import Constraint, Objective, Param, Var
from pyomo.core.expr import numeric_expr
from pyomo.core.expr.visitor import identify_mutable_parameters

from debias_solvers.adapters import pyomo as adapter
from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.loss.parameters import (
    ParameterReader,
    Slopes,
    estimate_in_score,
    not_a_parameter,
    refused_value,
)
from debias_solvers.adapters.pyomo.components import layout_of
from debias_solvers.arrays import Floats
from debias_solvers.layout import Layout

BENT = (
    numeric_expr.UnaryFunctionExpression,
    numeric_expr.MinExpression,
    numeric_expr.MaxExpression,
    numeric_expr.Expr_ifExpression,
)


class Parameters(ParameterReader):
    def __init__(self, model: Any, parameters: Sequence[Any], score: Any) -> None:
        mutable = [param for param in model.component_objects(Param) if param.mutable]
        self.layouts, self._entries = [], []
        for param in parameters:
            if not any(param is other for other in mutable):
                raise not_a_parameter(f"'{getattr(param, 'name', param)}'")
            # A Param with no values has no entries yet, although the model's expressions use them.
            layout = layout_of(param)
            if param.is_indexed() and len(param._data) > layout.size:
                layout = Layout(param.name, (len(param._data),), list(param._data))
            self.layouts.append(layout)
            self._entries.append([param[label] for label in layout.labels or [None]])
        if hasattr(score, "ctype") and score.ctype is not Var:
            for entry in identify_mutable_parameters(next(iter(score.values()))):
                if any(entry.parent_component() is param for param in parameters):
                    raise estimate_in_score(entry.name)
        super().__init__([entry for param in mutable for entry in param._data.values()])
        self._model = model
        self.variables = [var for var in model.component_objects(Var) if len(var)]

    def slopes(
        self, values: Floats, reading: Reading, symmetric: Sequence[bool]
    ) -> dict[str, Slopes] | None:
        return None if self._is_bent() else super().slopes(values, reading, symmetric)

    def _is_bent(self) -> bool:
        """Whether numbers come from a function like ``abs(mean)``, whose kink a probe may miss."""
        moving = {id(entry) for entries in self._entries for entry in entries}
        parts = self._model.component_data_objects((Objective, Constraint), active=True)
        nodes = [part.expr for part in parts]
        nodes += [b for var in self.variables for v in var.values() for b in (v.lower, v.upper)]
        for node in nodes:
            if isinstance(node, BENT):
                if any(id(entry) in moving for entry in identify_mutable_parameters(node)):
                    return True
            else:
                nodes += getattr(node, "args", ())
        return False

    def _assign(self, values: Sequence[Floats]) -> None:
        for entries, numbers in zip(self._entries, values, strict=True):
            for entry, number in zip(entries, numbers.tolist(), strict=True):
                try:
                    entry.set_value(number)
                except ValueError as error:
                    raise refused_value(entry.name, error) from error

    def _read(self) -> Reading:
        return adapter.read(self._model, self.variables)
