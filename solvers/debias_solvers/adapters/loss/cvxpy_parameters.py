"""Reads a CVXPY problem at other values of its Parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from debias_solvers.adapters import cvxpy as adapter
from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.loss.parameters import (
    ParameterReader,
    estimate_in_score,
    not_a_parameter,
    refused_value,
)
from debias_solvers.arrays import Floats
from debias_solvers.layout import Layout


class Parameters(ParameterReader):
    def __init__(self, problem: Any, parameters: Sequence[Any], score: Any) -> None:
        super().__init__(problem.parameters())
        in_score = score.parameters() if hasattr(score, "parameters") else []
        for parameter in parameters:
            if not any(parameter is holder for holder in self._holders):
                raise not_a_parameter(str(parameter))
            if any(parameter is other for other in in_score):
                raise estimate_in_score(parameter.name())
        self._problem, self._parameters = problem, parameters
        self.layouts = [Layout(parameter.name(), parameter.shape) for parameter in parameters]
        self.variables = problem.variables()

    def _assign(self, values: Sequence[Floats]) -> None:
        for parameter, value in zip(self._parameters, values, strict=True):
            try:
                parameter.value = value.reshape(parameter.shape)
            except ValueError as error:
                raise refused_value(parameter.name(), error) from error

    def _read(self) -> Reading:
        return adapter.read(self._problem, self.variables)
