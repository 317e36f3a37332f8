"""Reads what the user passes: models and functions."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from debias_solvers.constructors import library_of
from debias_solvers.errors import DataError
from debias_solvers.layout import Layout


def checked(function: Any, call: str) -> Callable[..., Any]:
    """A user's function. Where it does not fit the way that we ``call`` it, the error says so."""
    if not is_function(function):
        raise DataError(f"{call} needs a function, but got a {type(function).__name__}. Pass one.")

    def run(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except (TypeError, ValueError, LookupError) as error:
            raise DataError(f"{call} failed with {error!r}. Check its arguments.") from error

    return run


def reader_for(model: Any, part: str = "") -> Any:
    return importlib.import_module(f"debias_solvers.adapters.loss.{library_of(model)}{part}")


def is_function(thing: Any) -> bool:
    """Pyomo's components can be called too."""
    return callable(thing) and not (hasattr(thing, "ctype") or hasattr(thing, "is_expression_type"))


def read_score(
    model: Any, score: Any, samples: Layout | None
) -> Callable[[Mapping[Any, Any]], Any]:
    """A score as a function of the variables' values, with its entries in ``samples``' order."""
    if is_function(score):
        return checked(score, "score(values)")
    found: Callable[[Mapping[Any, Any]], Any] = reader_for(model).read_score(model, score, samples)
    return found
