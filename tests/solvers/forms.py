"""Standard forms from plain matrices, and cold solves that share no code with the engines."""

from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.models import make_form

__all__ = ["cold_solve", "make_form"]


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
