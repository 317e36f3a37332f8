"""Checks and short names for the settings of policies and methods."""

from __future__ import annotations

import math
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

from debias_solvers.errors import DataError


def require_number(
    value: Any, name: str, *, least: float = -math.inf, strict: bool = False, finite: bool = True
) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if (number > least or (number == least and not strict)) and (abs(number) < 1e100 or not finite):
        return
    bound = "" if least == -math.inf else f" {'above' if strict else 'of at least'} {least:g}"
    raise DataError(f"{name} must be a{' finite' * finite} number{bound}, but is {value!r}.")


def require_whole(value: Any, name: str, least: int, most: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise DataError(f"{name} must be a whole number {span}, but is {value!r}.")


class Named:
    """Prints a dataclass as the call that makes it, without its defaults or its data."""

    def __repr__(self) -> str:
        settings = [
            f"{field.name}={_brief(value)}"
            for field in fields(self)  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) is not field.default
            and not (isinstance(value, Real | str) and value == field.default)
        ]
        return f"{type(self).__name__}({', '.join(settings)})"


def _brief(value: Any) -> str:
    if isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, Real):
        return f"{float(value):.4g}"
    if isinstance(value, tuple) and len(value) <= 4:
        return f"({', '.join(map(_brief, value))}{',' * (len(value) == 1)})"
    return value.__name__ if callable(value) and hasattr(value, "__name__") else "..."
