"""Reads a model at other values of some parameters, and leaves it as it was."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from debias_solvers.adapters.base import Reading
from debias_solvers.arrays import Floats
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout


class ParameterReader(ABC):
    """The model's other parameters keep the values that they had when this reader was made.

    Attributes:
        layouts: Of the parameters that move.
        variables: All the model's variables. They take the first columns of every reading.
    """

    layouts: list[Layout]
    variables: list[Any]

    def __init__(self, holders: Sequence[Any]) -> None:
        """``holders`` are all the things in the model that have a value to set."""
        self._holders = holders
        self._frozen = list(map(self._get, holders))

    def read(self, values: Sequence[Floats]) -> Reading:
        before = list(map(self._get, self._holders))
        try:
            self._restore(self._frozen)
            self._assign(values)
            return self._read()
        finally:
            self._restore(before)

    def _restore(self, values: Sequence[Any]) -> None:
        for holder, value in zip(self._holders, values, strict=True):
            holder._value = value

    @staticmethod
    def _get(holder: Any) -> Any:
        # Both libraries keep it here, and their setters refuse to take "no value" back.
        return holder._value

    @abstractmethod
    def _assign(self, values: Sequence[Floats]) -> None: ...

    @abstractmethod
    def _read(self) -> Reading: ...


def not_a_parameter(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a Parameter or mutable Param that this model uses. Key each estimate by "
        "the parameter that it fills."
    )


def refused_value(name: str, error: Exception) -> ModelError:
    return ModelError(f"{name} cannot take its estimate: {error} Loosen its declaration.")


def estimate_in_score(name: str) -> ModelError:
    return ModelError(
        f"score holds the estimated {name}, but must be the cost that each sample really brings. "
        "Write it with the data."
    )
