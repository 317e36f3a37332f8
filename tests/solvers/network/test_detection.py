"""Which engine a model gets, however it is written, and that look-alikes stay right."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks.models import grid_path, margins, transport
from debias_solvers import SolverOptions
from debias_solvers.engines.network.detection import find_network
from debias_solvers.engines.registry import build_engine
from tests.solvers.forms import cold_solve, make_form
from tests.solvers.network import networks
from tests.solvers.network.networks import seeded, with_rows

GRID = grid_path(5).form
ROADS = networks.path(np.random.default_rng(0), cyclic=True, n=14)
MODELS = {
    "grid": ("shortest-path", GRID),
    "roads": ("shortest-path", ROADS),
    "no return": ("shortest-path", with_rows(ROADS, ROADS.rows[[0]].toarray() < 0, 0, 0)),
    "square": ("assignment", networks.assignment(6, upper=np.inf)),
    "optional": ("assignment", make_form(margins(5, 7), row_upper=1)),
    "carriers": ("assignment", make_form(margins(9, 3), [1] * 9 + [0] * 3, [1] * 9 + [4] * 3)),
    "forced": ("assignment", networks.assignment(6, lower=np.arange(36) == 8)),
    "transport": ("min-cost-flow", transport(10, 12).form),
}
every_model = pytest.mark.parametrize(("name", "form"), MODELS.values(), ids=MODELS)


def checked_engine(form, rng, low=0.1):
    engine, costs = build_engine(form, SolverOptions()), rng.uniform(low, 2, form.n_costs)
    assert costs @ engine.solve(costs).x == pytest.approx(costs @ cold_solve(form, costs))
    return engine.name


@every_model
@seeded(10)
def test_disguises_and_integer_variables_keep_the_engine(name, form, rng):
    integer = rng.random(form.n_columns) < rng.choice([0, 0.5, 1])
    assert checked_engine(networks.disguise(replace(form, integer=integer), rng), rng) == name


@pytest.mark.parametrize("model", ["grid", "roads", "square"])
@seeded(8)
def test_one_balance_row_may_be_missing(model, rng):
    name, form = MODELS[model]
    keep = np.arange(form.n_rows) != rng.integers(form.n_rows)
    supply = form.row_lower[keep]
    form = make_form(form.rows[keep], supply, supply, upper=form.upper)
    found = checked_engine(networks.disguise(form, rng), rng)
    assert found in ({name, "min-cost-flow"} if model == "square" else {name})


@pytest.mark.parametrize("model", ["grid", "roads", "square"])
@seeded(8)
def test_sum_of_rows_is_redundant(model, rng):
    name, form = MODELS[model]
    weights = np.isin(range(form.n_rows), rng.choice(form.n_rows, 4)) + 0.0
    total = weights @ form.row_lower
    form = with_rows(form, weights @ form.rows, total, total)
    assert checked_engine(networks.disguise(form, rng), rng) == name


@seeded(10)
def test_side_constraint_is_dropped_only_if_no_path_breaks_it(rng):
    tolls = rng.random(GRID.n_columns)
    least, most = (tolls @ cold_solve(GRID, sign * tolls) for sign in (1, -1))
    form = replace(GRID, integer=np.full(GRID.n_columns, rng.random() < 0.5))
    assert checked_engine(with_rows(form, tolls, -np.inf, most + 0.01), rng) == "shortest-path"
    for budget in (most - 0.01, least + 0.01):
        limited = with_rows(form, tolls, -np.inf, budget)
        assert find_network(limited) is None
        checked_engine(limited, rng)


@seeded(15)
def test_rows_that_only_forbid_loops_keep_a_path_fast_and_right(rng):
    form = networks.path(rng, cyclic=True, n=8)
    balance = form.rows.toarray()
    both_ways = np.unique(np.abs(balance).T @ np.abs(balance) == 2, axis=0)
    limits = np.vstack([balance > 0, balance < 0, both_ways])
    form = with_rows(form, limits, np.full(len(limits), -np.inf), np.ones(len(limits)))
    form = replace(form, integer=np.full(form.n_columns, rng.random() < 0.5))
    disguised = networks.disguise(form, rng)
    assert checked_engine(disguised, rng) == checked_engine(disguised, rng, -2) == "shortest-path"

    engine, costs = build_engine(form, SolverOptions()), rng.uniform(0.1, 2, form.n_costs)
    index = rng.integers(form.n_costs, size=6)
    values = costs[index] * rng.choice([-4, 0.1, 3], 6)
    for j, value, y in zip(
        index, values, engine.probe(engine.solve(costs), index, values), strict=True
    ):
        moved = np.where(np.arange(len(costs)) == j, value, costs)
        assert y == pytest.approx(cold_solve(form, moved)[j], abs=1e-7)


@pytest.mark.parametrize(
    ("arcs", "low", "high"),
    [([5, 26], 0.5, 1), ([0, 1], -np.inf, 1), ([5, 26], -np.inf, 0.5)],
    ids=["must visit", "two in a row", "half a visit"],
)
def test_rows_that_a_path_can_break_are_kept(arcs, low, high):
    ends = GRID.rows.toarray() < 0
    rows = np.vstack([ends, np.isin(range(GRID.n_columns), arcs)])
    form = with_rows(GRID, rows, [-np.inf] * len(ends) + [low], [1] * len(ends) + [high])
    assert build_engine(form, SolverOptions()).name == "highs-lp"


@seeded(10)
def test_shares_of_demand_are_a_flow_unless_they_are_whole(rng):
    demand = rng.uniform(1, 3, 9)
    rows = sp.vstack([sp.kron(np.eye(4), demand[None]), sp.kron(np.ones((1, 4)), np.eye(9))])
    form = make_form(rows, [0] * 4 + [1] * 9, [demand.sum() / 3] * 4 + [1] * 9)
    assert find_network(form) is not None
    checked_engine(form, rng)
    assert find_network(replace(form, integer=np.ones(36, dtype=bool))) is None


@pytest.mark.parametrize("integer", [True, np.arange(12) < 6])
@seeded(5)
def test_fractional_capacities_stay_right_with_integer_variables(integer, rng):
    form = make_form(margins(3, 4), 0, rng.uniform(1, 4, 7), upper=2.5, integer=integer)
    checked_engine(form, rng, low=-4)
    assert (find_network(form) is not None) == (integer is True)


def test_odd_cycles_and_gains_are_not_networks():
    triangle = np.abs(networks.incidence([0, 1, 2], [1, 2, 0], 3))
    assert find_network(make_form(triangle, row_upper=1)) is None
    lossy = networks.incidence([0, 1, 2, 0], [1, 2, 0, 2], 3)
    lossy[1, 0] = -0.999999
    assert find_network(make_form(lossy, 0, 0)) is None
