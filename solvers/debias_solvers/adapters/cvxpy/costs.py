"""Which Parameters and Variables of a CVXPY problem are the uncertain costs."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import default_uncertain, listing
from debias_solvers.adapters.cvxpy.snapshot import parameter_value, show
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError


def choose(problem: Any, uncertain: Any) -> list[Any]:
    """The uncertain things, checked against the problem."""
    parameters = problem.objective.parameters()
    if uncertain is None:
        vectors = [parameter for parameter in parameters if parameter.size > 1]
        return [default_uncertain(vectors, problem.objective.variables(), show)]
    things = list(uncertain) if isinstance(uncertain, list | tuple) else [uncertain]
    leaves = [*parameters, *problem.variables()]
    unused = {id(leaf) for leaf in leaves}
    for thing in things or [things]:
        if id(thing) in unused:
            unused.remove(id(thing))
            continue
        if any(thing is leaf for leaf in leaves):
            raise ModelError(f"uncertain= lists {show(thing)} twice. List it once.")
        if isinstance(thing, cp.Parameter):
            fault = f"The Parameter {show(thing)} is not in the objective"
        elif isinstance(thing, cp.Variable):
            fault = f"The Variable {show(thing)} is not in this problem"
        else:
            fault = f"uncertain= takes whole CVXPY Parameters or Variables, not {show(thing)}"
        raise ModelError(
            f"{fault}. Pass one or a list of: {listing([show(leaf) for leaf in leaves])}. A "
            "Variable stands for the objective's linear coefficients on it."
        )
    return things


def held_costs(parameter: Any) -> Floats:
    value = parameter_value(parameter)
    if value is None:
        return np.full(parameter.size, np.nan)
    return np.array(value.toarray() if sp.issparse(value) else value, dtype=float).ravel()


def declared_range(parameter: Any) -> tuple[float, float]:
    low = 0.0 if parameter.is_nonneg() else -np.inf
    high = 0.0 if parameter.is_nonpos() else np.inf
    bounds = parameter.attributes["bounds"]
    if bounds is not None and not any(isinstance(bound, cp.Expression) for bound in bounds):
        low, high = max(low, np.min(bounds[0])), min(high, np.max(bounds[1]))
    return float(low), float(high)


def entry_map(parameter: Any) -> Sparse | None:
    """``T`` with ``entries = T @ costs``, for a Parameter whose entries are not all free.

    A symmetric Parameter holds each estimate twice, with the same error. Counting the two as
    independent would halve the correction, so the upper triangle takes the exposure of both.
    Entries outside a diagonal or sparse pattern are exactly zero and take none.
    """
    position = np.arange(parameter.size).reshape(parameter.shape)
    if any(parameter.attributes[name] for name in ("symmetric", "PSD", "NSD")):
        entry, cost = position.ravel(), np.minimum(position, position.swapaxes(-1, -2)).ravel()
    elif parameter.attributes["diag"]:
        entry = cost = position.diagonal()
    elif parameter.sparse_idx is not None:
        entry = cost = position[parameter.sparse_idx]
    else:
        return None
    return sp.csr_array((np.ones(len(entry)), (entry, cost)), shape=(parameter.size,) * 2)
