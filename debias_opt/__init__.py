"""Better decisions and honest objective values for CVXPY and Pyomo models with noisy costs."""

from debias_opt.api import evaluate, stein_select
from debias_opt.estimators import VGC, CrossValidation, DualStein, InSample, JointStein, Stein
from debias_opt.policies import (
    SAA,
    EmpiricalBayes,
    Fixed,
    Linear,
    MixedEffects,
    PlugIn,
    Regularized,
    Shrink,
)
from debias_opt.results import Result
from debias_opt.simulation import Simulation, simulate
from debias_solvers import (
    DataError,
    DebiasError,
    InfeasibleError,
    ModelError,
    PluginSolver,
    SizeError,
    Solution,
    SolveError,
    SolverOptions,
    UnboundedError,
    from_function,
    plugin_solver,
    polyhedron,
    read_model,
)

__all__ = [
    "SAA",
    "VGC",
    "CrossValidation",
    "DataError",
    "DebiasError",
    "DualStein",
    "EmpiricalBayes",
    "Fixed",
    "InSample",
    "InfeasibleError",
    "JointStein",
    "Linear",
    "MixedEffects",
    "ModelError",
    "PlugIn",
    "PluginSolver",
    "Regularized",
    "Result",
    "Shrink",
    "Simulation",
    "SizeError",
    "Solution",
    "SolveError",
    "SolverOptions",
    "Stein",
    "UnboundedError",
    "evaluate",
    "from_function",
    "plugin_solver",
    "polyhedron",
    "read_model",
    "simulate",
    "stein_select",
]
