"""Finds a per-sample loss and the penalties in a Pyomo objective that has been multiplied out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.model import Costs, Quadratic, not_in_objective
from debias_solvers.arrays import Bools, Floats
from debias_solvers.form import StandardForm

ROUNDING = 1e-9


def spelled_out(objective: Quadratic, costs: Costs, shares: Floats) -> tuple[Floats, Quadratic]:
    """The weights on a loss whose terms the objective repeats, and the rest of the objective.

    Each sample's own variables tell its weight. Without those the weights go by ``shares``.
    """
    slopes = sp.csr_array(
        costs.linear + costs.loading @ sp.diags_array(2 * costs.shift) @ costs.factor
    )
    users = (slopes != 0).sum(axis=0)
    own = slopes @ sp.diags_array(1.0 * (users == 1))
    sizes, mean = own.power(2).sum(axis=1), shares @ slopes
    if sizes.all():
        weights, told = own @ objective.linear / sizes, users == 1
    elif np.count_nonzero(mean) > 1:
        weights, told = shares * (objective.linear @ mean) / (mean @ mean), users > 0
    else:
        raise not_in_objective()
    total = costs.total(weights)
    linear, matrix = objective.linear - total.linear, sp.csc_array(objective.matrix - total.matrix)
    linear[abs(linear) <= ROUNDING * (abs(weights) @ abs(slopes))] = 0
    matrix.data[abs(matrix.data) <= ROUNDING * abs(total.matrix).max()] = 0
    matrix.eliminate_zeros()
    ridge = not costs.curved or np.count_nonzero(matrix.diagonal() > 0) == matrix.nnz
    if linear[told].any() or not ridge:
        raise not_in_objective()
    return weights, Quadratic(linear, matrix, objective.constant - total.constant)


def without_penalty(outside: Quadratic, form: StandardForm) -> tuple[Quadratic, Quadratic]:
    """The terms outside the loss as a certain part and a penalty.

    A ridge or a lasso is one multiple of the squares or the sizes of variables that have no price.
    """
    penalty = Quadratic.zero(form.n_columns)
    diagonal = outside.matrix.diagonal()
    if _uniform(diagonal[diagonal != 0]) and np.count_nonzero(diagonal) == outside.matrix.nnz:
        ridge = outside.matrix * (not outside.linear @ diagonal)
        penalty = replace(penalty, matrix=ridge)
    sizes = _sizes(form, outside.linear)
    if _uniform(outside.linear[sizes]):
        penalty = replace(penalty, linear=outside.linear * sizes)
    rest = outside.linear - penalty.linear, sp.csc_array(outside.matrix - penalty.matrix)
    return Quadratic(*rest, outside.constant), penalty


def _uniform(values: Floats) -> bool:
    return len(values) > 0 and bool(np.ptp(values) <= 1e-6 * values.max())


def _sizes(form: StandardForm, prices: Floats) -> Bools:
    """The priced columns t whose only constraints are ``t >= x`` and ``t >= -x``, for a free x."""
    sizes: Bools = (prices > 0) & (np.bincount(form.rows.indices, minlength=len(prices)) == 2)
    columns = sp.csc_array(form.rows[:, sizes])
    for t, pair in zip(np.flatnonzero(sizes), columns.indices.reshape(-1, 2), strict=True):
        rows = form.rows[pair].sorted_indices()
        sides = np.r_[form.row_lower[pair], form.row_upper[pair]]
        sizes[t] = (
            rows.indptr.tolist() == [0, 2, 4]
            and np.array_equal(rows.indices[:2], rows.indices[2:])
            and np.count_nonzero(prices[rows.indices[:2]]) == 1
            and rows.data.prod() == -1
            and not sides[np.isfinite(sides)].any()
        )
    return sizes
