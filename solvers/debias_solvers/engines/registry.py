"""Chooses the engine for a form. A new engine is one line in one of these tuples."""

from __future__ import annotations

import pkgutil

from debias_solvers.engines.base import Engine
from debias_solvers.errors import DataError, ModelError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

# Tried in order, and imported only when reached. "highs" skips the structured ones.
STRUCTURED: tuple[str, ...] = (
    "few_rows.groups:PickOne",
    "network.path:ShortestPath",
    "network.assignment:Assignment",
    "few_rows.boxed:FewRows",
    "network.flow:MinCostFlow",
    "network.simple_path:SimplePath",
    "few_rows.separable:Separable",
)
GENERAL: tuple[str, ...] = (
    "highs.lp:HighsLP",
    "highs.milp:HighsMILP",
    "curved.engine:Quadratic",
    "curved.engine:Conic",
)


def build_engine(form: StandardForm, options: SolverOptions, engine: str = "auto") -> Engine:
    if engine not in ("auto", "highs"):
        raise DataError(f"engine={engine!r} is unknown. Use 'auto' or 'highs'.")
    for path in (STRUCTURED if engine == "auto" else ()) + GENERAL:
        kind: type[Engine] = pkgutil.resolve_name(f"debias_solvers.engines.{path}")
        found = kind.detect(form, options)
        if found is not None:
            return found
    raise ModelError(
        "Integer variables together with quadratic or conic terms are not supported. Relax the "
        "integer variables, or run your own solver: plugin_solver(model, solver=...)."
    )
