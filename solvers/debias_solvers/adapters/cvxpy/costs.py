"""Which Parameters and Variables of a CVXPY problem are the uncertain costs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import default_uncertain, listing
from debias_solvers.adapters.cvxpy.knowns import dense, leaf_value
from debias_solvers.adapters.cvxpy.leaves import Leaves
from debias_solvers.adapters.cvxpy.refusals import refuse_complex, show
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError


def choose(objective: Leaves, variables: Collection[Any], uncertain: Any) -> list[Any]:
    """The uncertain things, checked against the objective and all the problem's ``variables``."""
    if uncertain is None:
        vectors = [p for p in objective.parameters if p.size > 1]
        uncertain = default_uncertain(vectors, list(objective.variables), show)
    things = uncertain if isinstance(uncertain, list) else [uncertain]
    candidates = {id(leaf): leaf for leaf in (*objective.parameters, *variables)}
    listed = set()
    for thing in things or [things]:
        if id(thing) not in candidates:
            raise _no_candidate(thing, candidates.values())
        if id(thing) in listed:
            raise ModelError(f"uncertain= lists {show(thing)} twice. List it once.")
        if not thing.size:
            raise ModelError(f"{show(thing)} has no entries, so it has no costs. Leave it out.")
        refuse_complex(thing)
        listed.add(id(thing))
    return things


def _no_candidate(thing: Any, candidates: Collection[Any]) -> ModelError:
    if isinstance(thing, cp.Parameter):
        fault = f"The Parameter {show(thing)} is not in the objective"
    elif isinstance(thing, cp.Variable):
        fault = f"The Variable {show(thing)} is not in this problem"
    else:
        fault = f"uncertain= takes whole CVXPY Parameters or Variables, not {show(thing)}"
    names = [leaf.name() for leaf in candidates]
    return ModelError(
        f"{fault}. Pass one or a list of: {listing(names)}. A Variable stands for the "
        "objective's linear coefficients on it, and a stderr of 0 marks those that are known."
    )


def held_costs(parameter: Any) -> Floats:
    value = leaf_value(parameter)
    return np.full(parameter.size, np.nan) if value is None else dense(value).flatten()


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
