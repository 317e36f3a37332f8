"""Views that let a result hand out its arrays without letting them change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from debias_solvers.numeric import is_pandas


def read_only(value: Any) -> Any:
    """A view, not a copy, so that ``result.x[j]`` in a loop stays cheap."""
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if is_pandas(value, "Series"):
        numbers = read_only(value.to_numpy())
        return type(value)(numbers, index=value.index.view(), name=value.name, copy=False)
    if isinstance(value, list):
        return [read_only(item) for item in value]
    return value.copy() if hasattr(value, "copy") else value


class ReadOnlyField:
    """A dataclass field that is read through ``read_only``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            raise AttributeError(self.name)  # tells dataclass that there is no default
        return read_only(vars(instance)[self.name])


class ReadOnlyMapping(Mapping[Any, Any]):
    """Keyed as the wrapped mapping is, which matters for variables that cannot be hashed."""

    def __init__(self, mapping: Mapping[Any, Any]) -> None:
        self._mapping = mapping

    def __getitem__(self, key: Any) -> Any:
        return read_only(self._mapping[key])

    def __contains__(self, key: Any) -> bool:
        return key in self._mapping

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping)

    def __len__(self) -> int:
        return len(self._mapping)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key}: {value!r}" for key, value in self.items()) + "}"
