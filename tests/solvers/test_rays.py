"""Costs at which a model is unbounded give way to the nearest at which it is not."""

import numpy as np
import pytest

from debias_solvers import SolverOptions, UnboundedError
from debias_solvers.engines.rays import INSIDE, solve_bounded
from debias_solvers.engines.registry import build_engine
from tests.solvers.forms import cold_solve, make_form

GOODS = 40


def trade(integer=False, engine="auto"):
    """Each good is bought and sold without limit, to meet a need or to shed a surplus."""
    need = np.resize([3.0, -2.0], GOODS)
    rows = np.hstack([np.eye(GOODS), -np.eye(GOODS)])
    form = make_form(rows, need, need, upper=np.inf, integer=integer)
    return build_engine(form, SolverOptions(), engine)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("engine", ["auto", "highs"])
@pytest.mark.parametrize("integer", [False, True])
def test_prices_that_cross_meet_at_their_weighted_mean(integer, engine, unit):
    rng, solver = np.random.default_rng(0), trade(integer, engine)
    safe = unit * np.repeat([10.0, -9.0], GOODS)
    stderr = unit * np.r_[rng.uniform(0.5, 2, GOODS + 30), np.zeros(10)]
    batch = [safe, *rng.normal(safe, stderr, (3, 2 * GOODS)), safe]
    found = list(solve_bounded(solver, iter(batch), safe, stderr**2))
    variance = stderr.reshape(2, -1) ** 2
    for costs, optimum in zip(batch, found, strict=True):
        profit = np.maximum(-costs.reshape(2, -1).sum(axis=0), 0)
        edge = costs + (profit * variance / variance.sum(axis=0)).ravel()
        expected = edge + INSIDE * (safe - edge) if profit.any() else costs
        assert np.allclose(optimum.costs / unit, expected / unit, atol=1e-5)
        assert np.allclose(optimum.x, cold_solve(solver.form, expected / unit))


def test_a_model_that_is_unbounded_at_the_safe_costs_is_still_refused():
    costs = np.repeat([10.0, -11.0], GOODS)
    with pytest.raises(UnboundedError):
        list(solve_bounded(trade(), [costs], costs, np.ones(2 * GOODS)))
