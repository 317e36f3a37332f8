"""A general solver layer: read a model once, then solve it for many cost vectors."""

from debias_solvers.constructors import from_function, plugin_solver, polyhedron, read_model
from debias_solvers.errors import (
    DataError,
    DebiasError,
    InfeasibleError,
    ModelError,
    SizeError,
    SolveError,
    UnboundedError,
)
from debias_solvers.options import SolverOptions
from debias_solvers.solution import Solution
from debias_solvers.solver import Breakpoints, PluginSolver

__all__ = [
    "Breakpoints",
    "DataError",
    "DebiasError",
    "InfeasibleError",
    "ModelError",
    "PluginSolver",
    "SizeError",
    "Solution",
    "SolveError",
    "SolverOptions",
    "UnboundedError",
    "from_function",
    "plugin_solver",
    "polyhedron",
    "read_model",
]
