"""The four ways to a ``PluginSolver``. Each imports only the libraries that its model needs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.groups import Groups
from debias_solvers.arrays import Floats
from debias_solvers.engines.function import FunctionEngine
from debias_solvers.errors import DataError, ModelError
from debias_solvers.options import SolverOptions
from debias_solvers.solver import PluginSolver

Options: TypeAlias = SolverOptions | Mapping[str, float | None] | None


def plugin_solver(
    model: Any,
    uncertain: Any = None,
    engine: str = "auto",
    *,
    solver_options: Options = None,
    solver: Any = None,
) -> PluginSolver:
    """Read a CVXPY problem or a concrete Pyomo model, and leave it as it was.

    Args:
        model: The model. A ``PluginSolver`` passes through.
        uncertain: A Parameter, a mutable Param, a variable (meaning the objective's linear
            coefficients on it), a dict of scalar ones, or a list of any of these. By default the
            objective's one non-scalar parameter, or else its one variable.
        engine: ``"highs"`` turns structure detection off.
        solver_options: ``time_limit`` in seconds and ``gap``, for each single solve.
        solver: Your own CVXPY or Pyomo solver, to run on a private copy of the model.
    """
    options = _options(solver_options, engine)
    if isinstance(model, PluginSolver):
        if uncertain is not None or solver is not None:
            raise DataError(
                "A PluginSolver has its uncertain costs and its solver already. Leave out "
                "uncertain= and solver=, or pass the model itself."
            )
        if solver_options is None and engine == "auto":
            return model
        return model.configured(model.options if solver_options is None else options, engine)
    groups = Groups(uncertain)
    if solver is None:
        return PluginSolver(groups.joined(_read(model, groups.members)), options, engine)
    from debias_solvers import own

    library_of(model)
    if engine != "auto":
        raise DataError("engine= and solver= both say what should solve. Leave one of them out.")
    reading, backend = own.read(model, groups.members, solver, options, _read)
    return PluginSolver(groups.joined(reading), options, backend)


def polyhedron(
    A: Any, b: Any, maximize: bool = False, *, engine: str = "auto", solver_options: Options = None
) -> PluginSolver:
    """A solver over ``{x in [0,1]^n : Ax <= b}``. ``A`` is dense or sparse, with any rows."""
    from debias_solvers.adapters.matrices import read_polyhedron

    return PluginSolver(read_polyhedron(A, b, maximize), _options(solver_options, engine), engine)


def read_model(
    path: str | os.PathLike[str],
    uncertain: str | Iterable[str] | None = None,
    *,
    engine: str = "auto",
    solver_options: Options = None,
) -> PluginSolver:
    """A solver for an MPS or LP file. ``uncertain`` names columns, by default those with a cost."""
    from debias_solvers.adapters.mps import read

    return PluginSolver(read(path, uncertain), _options(solver_options, engine), engine)


def from_function(solve: Callable[[Floats], Any], n: int, maximize: bool = False) -> PluginSolver:
    """A solver around ``solve(costs) -> x``, which optimises ``costs @ x`` over a fixed set.

    The function may add certain terms of its own. Objectives are then reported without them.
    """
    from debias_solvers.adapters.matrices import read_function

    if not callable(solve):
        raise DataError("solve must be a function that takes the costs and returns the decision.")
    reading, options = read_function(n, maximize), SolverOptions()
    return PluginSolver(reading, options, FunctionEngine(reading.form, options, solve))


def library_of(model: Any) -> str:
    """``"cvxpy"`` or ``"pyomo"``, told from the model's classes so that neither is imported."""
    classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(model).__mro__}
    if ("cvxpy", "Problem") in classes:
        return "cvxpy"
    if ("pyomo", "BlockData") in classes or ("pyomo", "IBlock") in classes:
        return "pyomo"
    raise ModelError(
        f"Cannot read a {type(model).__name__}. Pass a cvxpy.Problem or a concrete Pyomo model, or "
        "build a solver with polyhedron, read_model or from_function."
    )


def _read(model: Any, uncertain: Any) -> Reading:
    if library_of(model) == "cvxpy":
        from debias_solvers.adapters import cvxpy

        return cvxpy.read(model, uncertain)
    from debias_solvers.adapters import pyomo

    return pyomo.read(model, uncertain)


def _options(given: Options, engine: object) -> SolverOptions:
    if not isinstance(engine, str):
        raise DataError(f"engine={engine!r} must be 'auto' or 'highs'.")
    if given is None or isinstance(given, SolverOptions):
        return given or SolverOptions()
    known = [field.name for field in dataclasses.fields(SolverOptions)]
    if not isinstance(given, Mapping) or not set(given) <= set(known):
        raise DataError(f"solver_options={given!r} must be a dict with keys among {known}.")
    settings: dict[str, Any] = dict(given)
    return SolverOptions(**settings)
