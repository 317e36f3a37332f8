"""Puts the standard form of a CVXPY problem together."""

from __future__ import annotations

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.binding import CvxpyBinding
from debias_solvers.adapters.cvxpy.columns import Columns, first_places, sole_columns
from debias_solvers.adapters.cvxpy.compiler import LOCK
from debias_solvers.adapters.cvxpy.constraints import Constraints
from debias_solvers.adapters.cvxpy.costs import choose
from debias_solvers.adapters.cvxpy.exposure import Exposure
from debias_solvers.adapters.cvxpy.knowns import Knowns
from debias_solvers.adapters.cvxpy.leaves import Leaves
from debias_solvers.adapters.cvxpy.objective import Objective
from debias_solvers.adapters.cvxpy.rows import Rows
from debias_solvers.adapters.cvxpy.terms import MAX_TERMS
from debias_solvers.adapters.cvxpy.tracer import Slots
from debias_solvers.adapters.names import Names
from debias_solvers.arrays import Sparse
from debias_solvers.errors import ModelError, SizeError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout


def read(problem: Any, uncertain: Any = None) -> Reading:
    """Read ``problem`` as it is now, and leave it as it was."""
    try:
        # NaN and infinity are refused later, by name, and CVXPY's advice would be about our copy.
        with LOCK, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _read(problem, uncertain)
    except RecursionError:
        raise ModelError(
            "An expression is nested too deeply for CVXPY. Give its intermediate results "
            "Variables of their own, with equality constraints."
        ) from None


def _read(problem: Any, uncertain: Any) -> Reading:
    leaves = Leaves([problem.objective.expr])
    variables = list(leaves.variables | Leaves(problem.constraints).variables)
    things = choose(leaves, variables, uncertain)
    parameters = [thing for thing in things if isinstance(thing, cp.Parameter)]
    slots, knowns = Slots(variables), Knowns(parameters)
    if not slots.size:
        raise ModelError("The problem has no variable, so there is no decision. Add one.")
    if slots.size > MAX_TERMS:
        raise SizeError(
            f"The Variables have {slots.size:,} entries, and the limit is {MAX_TERMS:,}. Where "
            "most are zero, use a vector with one entry for each of the others."
        )
    atoms = Atoms(knowns)
    objective = Objective(problem.objective, parameters, knowns, atoms, slots)
    constraints = Constraints(problem.constraints, knowns, atoms, slots)
    exposure = Exposure(things, objective, slots, leaves)
    leading = sole_columns(exposure.matrix)
    columns = Columns(slots, knowns, objective.nonlinear, constraints.others, leading)
    rows = Rows(constraints, columns)

    sense, compiled = objective.sense, columns.compiled
    linear = sense * columns.from_slots(sp.csr_array(exposure.certain[None])).toarray()[0] + 0.0
    constant = sense * float(exposure.constant + exposure.certain @ columns.offset)
    quadratic = None
    if compiled is not None:
        linear += columns.from_compiled(compiled.linear[None]).toarray()[0]
        constant += compiled.constant
        quadratic = _curvature(compiled.quadratic, columns)
    layouts = [Layout(variable.name(), variable.shape) for variable in variables]
    layouts.append(Layout("auxiliary", (len(columns),)))
    form = StandardForm(
        exposure=columns.from_slots(exposure.matrix),
        exposure_offset=exposure.offset + exposure.matrix @ columns.offset,
        linear=linear,
        rows=rows.matrix,
        row_lower=rows.row_lower,
        row_upper=rows.row_upper,
        lower=rows.lower,
        upper=rows.upper,
        integer=columns.integer,
        constant=constant,
        quadratic=quadratic,
        cones=rows.cones,
        sense=sense,
        column_names=Names(layouts, first_places(columns.of_entry, len(columns))),
        row_names=rows.names,
        epigraph=exposure.epigraph,
    )
    binding = CvxpyBinding(variables, columns.of_entry, constraints, compiled, rows)
    return Reading(form, exposure.blocks, binding)


def _curvature(quadratic: Sparse | None, columns: Columns) -> Sparse | None:
    if quadratic is None:
        return None
    placed = columns.from_compiled(columns.from_compiled(quadratic).T)
    symmetric = ((placed + placed.T) / 2).tocsc()
    return symmetric if symmetric.nnz else None
