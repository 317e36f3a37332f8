"""Finds the reader for a model's library."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from debias_solvers.constructors import library_of
from debias_solvers.layout import Layout


def reader_for(model: Any, part: str = "") -> Any:
    return importlib.import_module(f"debias_solvers.adapters.loss.{library_of(model)}{part}")


def is_function(thing: Any) -> bool:
    """Pyomo's components can be called too."""
    return callable(thing) and not (hasattr(thing, "ctype") or hasattr(thing, "is_expression_type"))


def read_score(
    model: Any, score: Any, samples: Layout | None
) -> Callable[[Mapping[Any, Any]], Any]:
    """A score as a function of the variables' values, with its entries in ``samples``' order."""
    found: Callable[[Mapping[Any, Any]], Any] = (
        score if is_function(score) else reader_for(model).read_score(model, score, samples)
    )
    return found
