"""The way from columns and rows back to a Pyomo model's variables and constraints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from pyomo.core import Constraint, Var

from debias_solvers.adapters.base import UnknownVariableError
from debias_solvers.adapters.pyomo.components import (
    as_component,
    belongs_to,
    describe,
    entries_of,
    layout_of,
)
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError, ModelError


@dataclass(frozen=True, eq=False)
class PyomoBinding:
    """Implements ``Binding``.

    Attributes:
        variables: The variable of each of the first columns.
        fixed: The fixed variables that have no column, with their values when they were read.
        linear: The constraint of each row.
        conic: Each quadratic constraint, its first cone row, and the weights of the duals there.
        idle: The constraints that have neither, and so a dual of zero.
    """

    model: Any
    sense: int
    variables: Sequence[Any]
    fixed: Sequence[tuple[Any, float]] = ()
    linear: Sequence[Any] = ()
    conic: Sequence[tuple[Any, int, Floats]] = ()
    idle: Sequence[Any] = ()

    def __getstate__(self) -> dict[str, Any]:
        # The cached look-ups are by id, which a copy does not keep.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _decided(self) -> list[Any]:
        return [*self.variables, *(variable for variable, _ in self.fixed)]

    @cached_property
    def _column(self) -> dict[int, int]:
        return {id(variable): j for j, variable in enumerate(self._decided)}

    @cached_property
    def _row(self) -> dict[int, int]:
        owners = [*self.linear, *(owner for owner, _, _ in self.conic), *self.idle]
        return {id(owner): k for k, owner in enumerate(owners)}

    def _decision(self, x: Floats) -> Floats:
        return np.append(x[: len(self.variables)], [value for _, value in self.fixed]) + 0.0

    def values(self, x: Floats) -> Mapping[Any, Any]:
        return _Values(self, self._decision(x))

    def load(self, x: Floats) -> None:
        changes = []
        for variable, value in zip(self._decided, self._decision(x).tolist(), strict=True):
            if not variable.fixed:
                changes.append((variable, variable.value, value))
            elif variable.value is None or abs(variable.value - value) > 1e-9 * max(1, abs(value)):
                raise ModelError(
                    f"{describe(variable)} is now fixed at {variable.value}, but this decision has "
                    f"it at {value:g}. Unfix it, or solve the model again."
                )
        try:
            for variable, _, value in changes:
                variable.set_value(value, skip_validation=True)
        except BaseException:
            for variable, before, _ in changes:
                variable.set_value(before, skip_validation=True)
            raise

    def dual(
        self, constraint: Any, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Any:
        """The change of the user's objective per unit of the bound, as in a ``dual`` Suffix."""
        constraint = as_component(constraint)
        if getattr(constraint, "ctype", None) is not Constraint:
            raise DataError(
                f"dual() takes a Constraint of the model, not a {type(constraint).__name__}."
            )
        layout = layout_of(constraint)
        rows = np.array([self._row.get(id(e), -1) for e in entries_of(constraint, layout)], int)
        if len(rows) and (rows < 0).all():
            raise DataError(
                f"{describe(constraint)} was not an active part of the model when it was read. "
                "Activate it and read the model again."
            )
        cones = np.zeros(0) if cone_duals is None else cone_duals
        conic = [-slopes @ cones[start : start + len(slopes)] for _, start, slopes in self.conic]
        # A deactivated entry of an indexed constraint reads the NaN at the end.
        duals = self.sense * np.r_[row_duals, conic, np.zeros(len(self.idle)), np.nan][rows] + 0.0
        return layout.restore(duals) if layout.shape else float(duals[0])


@dataclass(frozen=True, eq=False, repr=False)
class _Values(Mapping[Any, Any]):
    """A decision by Var or by entry. An entry that the model never uses keeps its value, or NaN."""

    binding: PyomoBinding
    decision: Floats

    def __getitem__(self, variable: Any) -> Any:
        variable = as_component(variable)
        is_variable = getattr(variable, "ctype", None) is Var
        if not (is_variable and belongs_to(variable, self.binding.model)):
            raise UnknownVariableError(
                f"'{variable}' is not a Var of this model. Pass the Var itself: values[model.x]."
            )
        layout, column = layout_of(variable), self.binding._column
        flat = np.array(
            [
                self.decision[column[id(entry)]] if id(entry) in column else entry.value
                for entry in entries_of(variable, layout)
            ],
            dtype=float,
        )
        return layout.restore(flat) if layout.shape else float(flat[0])

    def __iter__(self) -> Iterator[Any]:
        owners = (variable.parent_component() for variable in self.binding._decided)
        distinct = {id(owner): owner for owner in owners if owner is not None}.values()
        return (owner for owner in distinct if belongs_to(owner, self.binding.model))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<values of {', '.join(variable.name for variable in self)}>"
