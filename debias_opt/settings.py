"""Checks and short names for the settings of policies and methods."""

from __future__ import annotations

import math
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

from debias_solvers.errors import DataError
from debias_solvers.numeric import as_number


def require_number(
    value: Any, name: str, *, least: float = -math.inf, strict: bool = False, finite: bool = True
) -> None:
    number = as_number(value)
    if (number > least or (number == least and not strict)) and (
        number == 0 or 1e-60 < abs(number) < 1e100 or (number == math.inf and not finite)
    ):
        return
    if 0 < abs(number) < math.inf and number > least:
        raise DataError(f"{name} is {number:g}. Change its unit, to lie between 1e-60 and 1e100.")
    bound = "" if least == -math.inf else f" {'above' if strict else 'of at least'} {least:g}"
    raise DataError(f"{name} must be a{' finite' * finite} number{bound}, but is {value!r:.80}.")


def require_whole(value: Any, name: str, least: int, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or not least <= as_number(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise DataError(f"{name} must be a whole number {span}, but is {value!r}.")


class Named:
    """Prints a dataclass as the call that makes it, without its defaults or its data."""

    def __repr__(self) -> str:
        settings = [
            "..." if k == 0 and _brief(value) == "..." else f"{field.name}={_brief(value)}"
            for k, field in enumerate(fields(self))  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) is not field.default
            and not (isinstance(value, Real | str) and value == field.default)
        ]
        return f"{type(self).__name__}({', '.join(settings)})"


def _brief(value: Any) -> str:
    if isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, Real):
        return f"{as_number(value):.4g}"
    if isinstance(value, tuple) and len(value) <= 4:
        return f"({', '.join(map(_brief, value))}{',' * (len(value) == 1)})"
    return value.__name__ if callable(value) and hasattr(value, "__name__") else "..."
