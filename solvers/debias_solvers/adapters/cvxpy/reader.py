"""Puts the standard form of a CVXPY problem together."""

from __future__ import annotations

import threading
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.cvxpy.binding import CvxpyBinding
from debias_solvers.adapters.cvxpy.compiler import Compiled
from debias_solvers.adapters.cvxpy.costs import choose
from debias_solvers.adapters.cvxpy.exposure import Bilinear, expose_variable
from debias_solvers.adapters.cvxpy.objective import Splitter, not_dcp
from debias_solvers.adapters.cvxpy.rows import Rows
from debias_solvers.adapters.cvxpy.snapshot import (
    Snapshot,
    also_in_constraint,
    refuse_complex,
    show,
)
from debias_solvers.adapters.names import Names
from debias_solvers.arrays import Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout

# CVXPY keeps its id counter and its convexity rules' mode in globals.
_LOCK = threading.RLock()


def read(problem: Any, uncertain: Any = None) -> Reading:
    """Read ``problem`` as it is now, and leave it as it was."""
    with _LOCK:
        return _read(problem, uncertain)


def _read(problem: Any, uncertain: Any) -> Reading:
    things, variables = choose(problem, uncertain), problem.variables()
    if not sum(variable.size for variable in variables):
        raise ModelError("The problem has no variable, so there is no decision. Add one.")
    sense: Literal[1, -1] = -1 if isinstance(problem.objective, cp.Maximize) else 1
    for thing in things:
        refuse_complex(thing)
    stand_ins = {id(thing): cp.Variable(thing.shape, name=thing.name()) for thing in things}
    costs = {id(p): stand_ins[id(p)] for p in things if isinstance(p, cp.Parameter)}

    snapshot = Snapshot(costs)
    written = list({id(constraint): constraint for constraint in problem.constraints}.values())
    constraints = [snapshot.copy(constraint) for constraint in written]
    for original, constraint in zip(written, constraints, strict=True):
        if snapshot.is_uncertain(original):
            cost = next(p for p in original.parameters() if id(p) in costs)
            raise also_in_constraint(cost, f"the constraint {show(original)}")
        if not constraint.is_dcp():
            raise not_dcp(original)
    splitter = Splitter(snapshot, stand_ins)
    objective = splitter.split(problem.objective.expr)
    if not (objective.is_convex() if sense == 1 else objective.is_concave()):
        raise not_dcp(problem.objective)

    copies, products = [snapshot.copy(variable) for variable in variables], splitter.products
    factors = [factor for product in products for factor in (product.cost, product.decision)]
    compiled = Compiled(
        objective if sense == 1 else -objective, constraints, [*copies, *factors], snapshot.ndim
    )
    bilinear = Bilinear(compiled, products)
    blocks, matrices, offsets = zip(
        *(
            bilinear.expose(thing, costs[id(thing)], sense)
            if id(thing) in costs
            else expose_variable(compiled, snapshot.copy(thing), stand_ins[id(thing)], sense)
            for thing in things
        ),
        strict=True,
    )
    exposure, offset = sp.vstack(matrices, format="csr"), np.concatenate(offsets) + 0.0
    exposure.eliminate_zeros()
    linear, constant = compiled.linear + bilinear.linear, compiled.constant + bilinear.constant
    quadratic = compiled.quadratic
    numbers = [linear, constant, exposure.data, offset, () if quadratic is None else quadratic.data]
    if not all(np.isfinite(part).all() for part in numbers):
        raise ModelError(
            "The objective has an infinite coefficient. To forbid a choice, fix its variable at 0."
        )

    entry_columns = _selected_columns(compiled.affine(copies)[0])
    unused = [*stand_ins.values(), *(product.stand_in for product in products)]
    columns = _column_order(compiled, _selected_columns(exposure), entry_columns, unused)
    position = np.full(len(linear) + 1, -1)  # the last place serves the index -1
    position[columns] = np.arange(len(columns))
    entry_columns = position[entry_columns]
    rows = Rows(compiled, constraints, columns)
    form = StandardForm(
        exposure=exposure[:, columns].sorted_indices(),
        exposure_offset=offset,
        linear=linear[columns],
        rows=rows.matrix,
        row_lower=rows.row_lower,
        row_upper=rows.row_upper,
        lower=rows.lower,
        upper=rows.upper,
        integer=compiled.integer[columns],
        constant=constant,
        quadratic=None if quadratic is None else _curvature(quadratic, columns),
        cones=rows.cones,
        sense=sense,
        column_names=_column_names(variables, entry_columns, len(columns)),
        row_names=rows.names,
    )
    return Reading(form, blocks, CvxpyBinding(variables, entry_columns, written, compiled, rows))


def _selected_columns(matrix: Sparse) -> Ints:
    """For each row its one column, or -1 where it has none or several."""
    single = np.diff(matrix.indptr) == 1
    columns = np.full(len(single), -1)
    columns[single] = matrix.indices[matrix.indptr[:-1][single]]
    return columns


def _first_places(columns: Ints, n_columns: int) -> Ints:
    """Where each column first occurs in ``columns``; the absent ones follow, in their order."""
    places = len(columns) + np.arange(n_columns + 1)
    np.minimum.at(places, columns, np.arange(len(columns)))
    return places[:-1]


def _column_order(compiled: Compiled, exposed: Ints, entries: Ints, stand_ins: list[Any]) -> Ints:
    """Exposed columns in the order of their costs, the user's others, then the compiler's."""
    real = np.ones(len(compiled.linear), dtype=bool)
    for stand_in in filter(compiled.has, stand_ins):
        real[compiled.columns(stand_in)] = False
    order = np.argsort(_first_places(np.concatenate([exposed, entries]), len(real)), kind="stable")
    return order[real[order]]


def _column_names(variables: list[Any], entry_columns: Ints, n_columns: int) -> Names:
    layouts = [Layout(variable.name(), variable.shape) for variable in variables]
    layouts.append(Layout("auxiliary", (n_columns,)))
    return Names(layouts, _first_places(entry_columns, n_columns))


def _curvature(quadratic: Sparse, columns: Ints) -> Sparse | None:
    kept = sp.csc_array(quadratic)[:, columns][columns]
    symmetric = ((kept + kept.T) / 2).tocsc()
    return symmetric if symmetric.nnz else None
