"""Puts the standard form of a CVXPY problem together."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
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


def read(problem: Any, uncertain: Any = None, as_rows: Sequence[Any] = ()) -> Reading:
    """Read ``problem`` as it is now, and leave it as it was.

    The constraints ``as_rows`` stay rows even where they only bound a column.
    """
    try:
        # NaN and infinity are refused later, by name, and CVXPY's advice would be about our copy.
        with LOCK, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _read(problem, uncertain, as_rows)
    except RecursionError:
        raise ModelError(
            "An expression is nested too deeply for CVXPY. Give its intermediate results "
            "Variables of their own, with equality constraints."
        ) from None


def _read(problem: Any, uncertain: Any, as_rows: Sequence[Any]) -> Reading:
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
    rows = Rows(constraints, columns, as_rows)

    sense, compiled = objective.sense, columns.compiled
    linear = sense * columns.costs_from_slots(exposure.certain) + 0.0
    constant = sense * float(exposure.constant + exposure.certain @ columns.offset)
    if compiled is not None:
        linear += columns.from_compiled(compiled.linear[None]).toarray()[0]
        constant += compiled.constant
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
        quadratic=_curvature(objective, slots, columns),
        cones=rows.cones,
        sense=sense,
        column_names=Names(layouts, first_places(columns.of_entry, len(columns))),
        row_names=rows.names,
        epigraph=exposure.epigraph,
    )
    binding = CvxpyBinding(variables, columns.of_entry, constraints, compiled, rows)
    return Reading(form, exposure.blocks, binding)


def _curvature(objective: Objective, slots: Slots, columns: Columns) -> Sparse | None:
    parts = []
    for variable, hessian in objective.hessians:
        # A Variable's entry is one column, or a structural zero.
        column = columns.of_entry[slots.span(variable)]
        first, second = column.repeat(np.diff(hessian.indptr)), column[hessian.indices]
        kept = (first >= 0) & (second >= 0)
        places = first[kept].astype(np.int32), second[kept].astype(np.int32)
        parts.append(sp.csc_array((hessian.data[kept], places), shape=(len(columns),) * 2))
    if columns.compiled is not None and columns.compiled.quadratic is not None:
        placed = columns.from_compiled(columns.from_compiled(columns.compiled.quadratic).T)
        parts.append(((placed + placed.T) / 2).tocsc())
    return sum(parts[1:], parts[0]) if any(part.nnz for part in parts) else None
