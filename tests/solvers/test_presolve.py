"""The tidied rows describe the same model, and their duals lead back to the user's rows."""

import numpy as np
import pytest

from debias_solvers import SolverOptions
from debias_solvers.engines.presolve import presolve
from debias_solvers.engines.registry import build_engine
from tests.solvers.forms import cold_solve, make_form
from tests.solvers.network.networks import disguise, seeded


def dual_objective(duals, lower, upper):
    active = np.abs(duals) > 1e-9
    return duals[active] @ np.where(duals > 0, lower, upper)[active]


@seeded(40)
def test_restored_duals_prove_the_optimum_of_the_original(rng):
    rows, x = rng.normal(size=(5, 7)) * (rng.random((5, 7)) < 0.4), rng.random(7)
    free, slack = rng.random(7) < 0.8, rng.random(5) * (rng.random(5) < 0.7)
    form = disguise(make_form(rows, rows @ x - slack, rows @ x + slack, x - free, x + free), rng)
    tidy, costs = presolve(form), rng.normal(size=7)
    assert tidy.rows.shape[0] <= 5

    reduced = make_form(tidy.rows, tidy.row_lower, tidy.row_upper, tidy.lower, tidy.upper)
    engine = build_engine(reduced, SolverOptions(), "highs")
    at = engine.solve(costs)
    best = pytest.approx(costs @ cold_solve(form, costs), abs=1e-7)
    assert costs @ at.x == best
    row_duals, reduced_costs = tidy.restore_duals(engine.sensitivity(at).row_duals, costs)
    assert row_duals @ form.rows + reduced_costs == pytest.approx(costs)
    from_rows = dual_objective(row_duals, form.row_lower, form.row_upper)
    assert from_rows + dual_objective(reduced_costs, form.lower, form.upper) == best


def test_contradictory_bounds_are_left_to_the_general_engine():
    assert presolve(make_form([[2, 0]], row_lower=3)) is None
    assert presolve(make_form([[1, 1], [-2, -2]], row_lower=1)) is None
