"""Standard forms from plain matrices, and cold solves that share no code with the engines."""

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.models import make_form
from debias_solvers.engines.highs.lp import HighsLP

__all__ = ["PivotingLP", "cold_curved_solve", "cold_solve", "make_form", "market_split"]


class PivotingLP(HighsLP):
    """Takes the route of large forms on small ones too."""

    pivots_from = 0


def cold_solve(form, costs):
    """The optimal columns, from the HiGHS inside SciPy."""
    result = milp(
        1e3 * form.column_costs(costs),
        constraints=LinearConstraint(form.rows, form.row_lower, form.row_upper),
        bounds=Bounds(form.lower, form.upper),
        integrality=form.integer,
        options={"mip_rel_gap": 0},
    )
    assert result.status == 0, result.message
    return result.x


def cold_curved_solve(form, costs):
    """The optimal columns of a form with a quadratic term or second-order cones, from Clarabel."""
    rows = sp.vstack([form.rows, sp.eye_array(form.n_columns)], format="csr")
    lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
    equal = lower == upper
    capped, floored = np.isfinite(upper) & ~equal, np.isfinite(lower) & ~equal
    matrix, offset = [rows[equal], rows[capped], -rows[floored]], [upper[equal], upper[capped]]
    offset.append(-lower[floored])
    cones = [
        clarabel.ZeroConeT(equal.sum()),
        clarabel.NonnegativeConeT(capped.sum() + floored.sum()),
    ]
    if form.cones is not None:
        matrix.append(form.cones.matrix)
        offset.append(form.cones.offset)
        cones += [clarabel.SecondOrderConeT(cone.size) for cone in form.cones.cones]
    shape = (form.n_columns, form.n_columns)
    hessian = sp.csc_array(shape) if form.quadratic is None else sp.triu(form.quadratic).tocsc()
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    matrix, offset = sp.vstack(matrix, format="csc"), np.concatenate(offset)
    solver = clarabel.DefaultSolver(
        hessian, form.column_costs(costs), matrix, offset, cones, settings
    )
    result = solver.solve()
    assert str(result.status) == "Solved"
    return np.array(result.x)


def market_split():
    """A small integer form that takes branch and bound far longer than any test."""
    rows = np.random.default_rng(0).integers(100, size=(6, 50))
    return make_form(rows, rows.sum(axis=1) // 2, rows.sum(axis=1) // 2, integer=True)
