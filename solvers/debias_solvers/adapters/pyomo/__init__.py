"""Reads a concrete Pyomo model into the standard form, and leaves the model as it was."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from pyomo.core import maximize

from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.convexity import square_root
from debias_solvers.adapters.pyomo.binding import PyomoBinding
from debias_solvers.adapters.pyomo.columns import read_columns
from debias_solvers.adapters.pyomo.components import Names
from debias_solvers.adapters.pyomo.constraints import Constraints
from debias_solvers.adapters.pyomo.costs import find_uncertain
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.objective import Terms, expose, symbols_of
from debias_solvers.adapters.pyomo.refusals import not_convex
from debias_solvers.adapters.pyomo.structure import checked_objective
from debias_solvers.arrays import Ints, Sparse
from debias_solvers.form import StandardForm


def read(model: Any, uncertain: Any = None) -> Reading:
    """Read a linear, mixed-integer linear or convex quadratic model.

    ``uncertain`` is a mutable Param, a Var, a list of these, or None for the objective's only
    indexed Param, or else its only Var.
    """
    objective = checked_objective(model)
    items = find_uncertain(model, objective, uncertain)
    expander = Expander(*symbols_of(items))
    polynomial = expander.expand(objective.expr, objective)
    constraints = Constraints(expander)
    constraints.shorten_squares(polynomial, sense_of(objective))
    constraints.read(model)
    terms, blocks = expose(polynomial, expander, items, objective)
    form, binding = assemble(model, objective, terms, constraints, expander)
    return Reading(form, blocks, binding)


def sense_of(objective: Any) -> Literal[1, -1]:
    return -1 if objective.sense == maximize else 1


def assemble(
    model: Any,
    objective: Any,
    terms: Terms,
    constraints: Constraints,
    expander: Expander,
    convex: bool = True,
) -> tuple[StandardForm, PyomoBinding]:
    """The form and its binding, with the exposed columns first and in the order of their costs.

    ``convex=False`` lets a non-convex objective pass, for a solver that can take one.
    """
    sense = sense_of(objective)
    met = np.r_[terms.exposure.indices, np.arange(len(expander.variables))]
    order = met[np.sort(np.unique(met, return_index=True)[1])]
    position = np.argsort(order)
    variables = [expander.variables[j] for j in order.tolist()]
    lower, upper, integer = read_columns(expander, variables)
    quadratic = None
    if terms.quadratic.nnz:
        quadratic = (sense * terms.quadratic[order][:, order]).tocsc().sorted_indices()
        if convex and square_root(quadratic) is None:
            raise not_convex(objective)
    form = StandardForm(
        exposure=_renumbered(terms.exposure, position),
        exposure_offset=terms.offset,
        linear=sense * (terms.linear + terms.cross)[order] + 0.0,
        rows=_renumbered(constraints.rows, position),
        row_lower=constraints.lower,
        row_upper=constraints.upper,
        lower=lower,
        upper=upper,
        integer=integer,
        constant=sense * terms.constant,
        quadratic=quadratic,
        cones=constraints.cones(position),
        sense=sense,
        column_names=Names(variables),
        row_names=Names(constraints.linear),
    )
    conic, start = [], 0
    for owner, cone in constraints.conic:
        conic.append((owner, start, cone.slopes))
        start += len(cone.offset)
    binding = PyomoBinding(
        model, sense, variables, expander.fixed, constraints.linear, conic, constraints.idle
    )
    return form, binding


def _renumbered(matrix: Sparse, position: Ints) -> Sparse:
    parts = matrix.data, position[matrix.indices].astype(np.int32), matrix.indptr.astype(np.int32)
    return type(matrix)(parts, shape=matrix.shape).sorted_indices()
