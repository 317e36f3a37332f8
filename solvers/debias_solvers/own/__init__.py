"""Runs the user's own CVXPY or Pyomo solver, on a private model built from the standard form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from debias_solvers.adapters.base import Reading
from debias_solvers.options import SolverOptions
from debias_solvers.own.engine import OwnEngine


def read(
    model: Any,
    uncertain: Any,
    solver: Any,
    options: SolverOptions,
    adapter: Callable[[Any, Any], Reading],
) -> tuple[Reading, OwnEngine]:
    """Read a model for ``solver``: a name, a pair of name and settings, or a Pyomo solver object.

    A name in capitals is CVXPY's, and solves whatever ``adapter`` can read. Pyomo's solvers also
    take the SOS constraints and nonlinear terms of a Pyomo model.
    """
    settings: dict[str, Any] = {}
    if isinstance(solver, tuple) and len(solver) == 2 and isinstance(solver[1], dict):
        solver, settings = solver
    in_pyomo = any(kind.__module__.startswith("pyomo.") for kind in type(model).__mro__)
    if in_pyomo and not (isinstance(solver, str) and solver.isupper()):
        from debias_solvers.own.nonlinear import read_nonlinear
        from debias_solvers.own.pyomo import PyomoSolver

        reading, extras = read_nonlinear(model, uncertain)
        chosen = PyomoSolver.choose(solver, settings, extras)
        return reading, OwnEngine(reading.form, options, chosen)

    from debias_solvers.own.cvxpy import CvxpySolver

    reading = adapter(model, uncertain)
    return reading, OwnEngine(reading.form, options, CvxpySolver.choose(solver, settings))
