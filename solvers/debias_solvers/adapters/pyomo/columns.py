"""The bounds and integrality of the columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.refusals import cost_outside_objective
from debias_solvers.arrays import Bools, Floats
from debias_solvers.errors import InfeasibleError, ModelError


def limits(expander: Expander, bounds: list[Any], owners: Sequence[Any], absent: float) -> Floats:
    """Evaluate one side's bounds of variables or constraints. None becomes ``absent``."""
    if not set(map(type, bounds)) <= {int, float, np.float64, type(None)}:
        # Many bounds are often one Param.
        distinct = dict(zip(map(id, bounds), range(len(bounds)), strict=True))
        numbers = {key: _limit(expander, bounds[k], owners[k]) for key, k in distinct.items()}
        bounds = [numbers[id(bound)] for bound in bounds]
    values = np.array([absent if bound is None else bound for bound in bounds], dtype=float)
    for k in np.flatnonzero(np.isnan(values) | (values == -absent)).tolist():
        raise ModelError(
            f"{describe(owners[k])} has the bound {values[k]}. Use a number, or None for no bound."
        )
    return values


def _limit(expander: Expander, bound: Any, owner: Any) -> Any:
    if bound is None:
        return None
    polynomial = expander.expand(bound, owner)
    if (cost := expander.first_cost(polynomial)) is not None:
        raise cost_outside_objective(cost, owner)
    # A ranged constraint's bound may hold a fixed variable that has a column.
    return bound() if polynomial.degree else polynomial.constant


def read_columns(expander: Expander, variables: list[Any]) -> tuple[Floats, Floats, Bools]:
    """Lower bounds, upper bounds and integrality.

    ``Var.bounds`` looks its domain up anew for every entry, which takes longer than reading the
    whole model, and it hides a Param in a bound. So this reads the entries' fields.
    """
    lower = limits(expander, [v._lb for v in variables], variables, -np.inf)
    upper = limits(expander, [v._ub for v in variables], variables, np.inf)
    fixed = np.array([v._fixed for v in variables], dtype=bool)
    domains = np.array([id(v._domain) for v in variables], dtype=np.int64) * ~fixed
    _, first, which = np.unique(domains, return_index=True, return_inverse=True)
    table = np.array([_interval(variables[j]) for j in first], dtype=float).reshape(-1, 3)[which]
    lower, upper = np.maximum(lower, table[:, 0]), np.minimum(upper, table[:, 1])
    integer = table[:, 2] == 1
    # As in Pyomo's solvers, a fixed value overrides the bounds and the domain.
    lower[fixed] = upper[fixed] = [variables[j].value for j in np.flatnonzero(fixed)]
    for j in np.flatnonzero(lower > upper + 1e-9):
        raise InfeasibleError(
            f"The model is infeasible: {describe(variables[j])} has the lower bound {lower[j]:g}, "
            f"above its upper bound {upper[j]:g}. Correct the bounds."
        )
    return np.minimum(lower, upper), upper, integer


def _interval(variable: Any) -> tuple[float, float, bool]:
    if variable.fixed:
        return -np.inf, np.inf, False
    if not (variable.is_continuous() or variable.is_integer()):
        raise ModelError(
            f"The domain of {describe(variable)} is neither an interval nor a run of consecutive "
            "integers. Use an integer variable times the step, or a binary for each value."
        )
    low, high = variable.domain.bounds()
    return -np.inf if low is None else low, np.inf if high is None else high, variable.is_integer()
