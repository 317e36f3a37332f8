"""Standard forms from plain matrices, and cold solves that share no code with the engines."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, LinearConstraint, milp

from debias_solvers.form import StandardForm


def make_form(rows, row_lower=-np.inf, row_upper=np.inf, lower=0, upper=1, integer=False, **more):
    rows = sp.csr_array(rows, dtype=float)
    rows.eliminate_zeros()
    m, n = rows.shape
    exposure = sp.csr_array(more.pop("exposure", sp.eye_array(n)))
    return StandardForm(
        exposure=exposure,
        exposure_offset=more.pop("exposure_offset", np.zeros(exposure.shape[0])),
        linear=more.pop("linear", np.zeros(n)),
        rows=rows,
        row_lower=np.full(m, row_lower, float),
        row_upper=np.full(m, row_upper, float),
        lower=np.full(n, lower, float),
        upper=np.full(n, upper, float),
        integer=np.full(n, integer, bool),
        **more,
    )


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
