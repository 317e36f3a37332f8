"""The network engines' solutions, probes and breakpoints against cold solves."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume

from benchmarks.models import grid_path, margins, transport
from debias_solvers import InfeasibleError, SolverOptions, UnboundedError
from debias_solvers.engines.network.assignment import Assignment
from debias_solvers.engines.network.flow import MinCostFlow
from debias_solvers.engines.network.path import ShortestPath
from debias_solvers.engines.registry import build_engine
from tests.solvers.forms import cold_solve, make_form
from tests.solvers.network import networks
from tests.solvers.network.networks import seeded

OPTIONS = SolverOptions()
every_case = pytest.mark.parametrize(
    ("kind", "model"),
    [
        (ShortestPath, networks.dag_path),
        (ShortestPath, networks.cyclic_path),
        (Assignment, networks.matching),
        (MinCostFlow, networks.matching),
        (MinCostFlow, networks.cyclic_path),
        (MinCostFlow, networks.transport),
        (MinCostFlow, networks.flow),
    ],
)


def draw(kind, model, rng):
    """An engine, a source of costs that may tie, and the least cost that keeps it bounded."""
    form = model(rng)
    floor = 0.0 if model is networks.cyclic_path and np.isinf(form.upper).all() else -np.inf
    form = networks.disguise(form, rng)
    engine = kind.detect(networks.expose(form, rng) if rng.random() < 0.3 else form, OPTIONS)
    assume(engine is not None)
    centre, decimals = rng.choice([0, 3]), rng.choice([0, 12])

    def costs():
        values = rng.normal(centre, 1.5, form.n_costs).round(decimals)
        return np.maximum(values, 0 if centre else floor)

    return engine, costs, floor


def objective(form, costs, x=None):
    x = cold_solve(form, costs) if x is None else x
    return costs @ form.exposure_at(x) + form.certain_objective(x)


def moved(costs, j, value):
    return np.where(np.arange(len(costs)) == j, value, costs)


@every_case
@seeded(20)
def test_warm_solutions_are_feasible_and_optimal(kind, model, rng):
    engine, costs, _ = draw(kind, model, rng)
    form = engine.form
    for r in (costs(), costs(), costs()):
        x = engine.solve(r).x
        assert np.array_equal(x, np.clip(x, form.lower, form.upper))
        activity = form.rows @ x
        assert np.clip(activity, form.row_lower, form.row_upper) == pytest.approx(activity)
        assert objective(form, r, x) == pytest.approx(objective(form, r), abs=1e-8)


@every_case
@seeded(12)
def test_probes_and_steps_match_cold_solves(kind, model, rng):
    engine, costs, floor = draw(kind, model, rng)
    form, r = engine.form, costs()
    at, n = engine.solve(r), len(r)
    low, high = np.maximum(r - rng.uniform(0, 5, n), floor), r + rng.uniform(0, 5, n)
    steps = engine.breakpoints(at, low, high)
    most, least = engine.probe(at, np.tile(np.arange(n), 2), np.r_[low, high]).reshape(2, n)
    assert (steps.drop > 0).all()
    for j in {*rng.choice(n, 2), *rng.choice(np.r_[0, steps.index], 3)}:
        cheap, dear = moved(r, j, low[j]), moved(r, j, high[j])
        first, last = cold_solve(form, cheap), cold_solve(form, dear)
        assert least[j] == pytest.approx(form.exposure_at(last)[j], abs=1e-7)
        assert low[j] == floor or most[j] == pytest.approx(form.exposure_at(first)[j], abs=1e-7)
        # The optimal value is the integral of the exposure, so this places every step.
        own = steps.index == j
        integral = least[j] * (high[j] - low[j]) + steps.drop[own] @ (steps.cost[own] - low[j])
        rise = objective(form, dear, last) - objective(form, cheap, first)
        assert integral == pytest.approx(rise, abs=1e-7)


@every_case
@seeded(6)
def test_solution_stays_optimal_over_its_cost_ranges(kind, model, rng):
    engine, costs, _ = draw(kind, model, rng)
    at = engine.solve(costs())
    ranges = engine.sensitivity(at)
    for j in rng.choice(len(at.costs), 3):
        for end in (ranges.cost_low[j], ranges.cost_high[j]):
            r = moved(at.costs, j, at.costs[j] + 0.99 * np.clip(end - at.costs[j], -9, 9))
            best = objective(engine.form, r)
            assert objective(engine.form, r, at.x) == pytest.approx(best, abs=1e-7)


@seeded(15)
def test_every_arc_of_a_path_gets_its_best_replacement(rng):
    """On a directed graph, the best way round an arc may double back over the path."""
    form = networks.path(rng, cyclic=True, n=25)
    r = rng.exponential(size=form.n_costs) ** 3
    engine, flow = ShortestPath.detect(form, OPTIONS), MinCostFlow.detect(form, OPTIONS)
    at = engine.solve(r)
    steps = engine.breakpoints(at, r, r + 1e3)
    assert sorted(steps.index) == list(np.flatnonzero(at.x))
    for j, cost in zip(steps.index, steps.cost, strict=True):
        without = flow.solve(moved(r, j, 1e3))
        assert cost - r[j] == pytest.approx(r @ (without.x - at.x), abs=1e-9)


@pytest.mark.parametrize("form", [grid_path(6).form, networks.assignment(6), transport(4, 6).form])
class TestPlainModels:
    def test_queries_need_no_solves(self, form):
        engine, r = build_engine(form, OPTIONS), np.random.default_rng(0).normal(8, 1, form.n_costs)
        at = engine.solve(r)
        assert len(engine.breakpoints(at, r - 2, r + 2).index) > 5
        assert (engine.probe(at, np.arange(len(r)), r - 2) > at.y).any()
        assert engine.solves == 1

    @pytest.mark.parametrize("unit", [1e-9, 1e9])
    def test_unit_of_cost_changes_nothing(self, form, unit):
        r = np.random.default_rng(1).normal(8, 1, form.n_costs)
        assert build_engine(form, OPTIONS).solve(unit * r).x == pytest.approx(cold_solve(form, r))

    @pytest.mark.parametrize("penalty", [1e6, 1e12, 1e18])
    def test_prohibitive_costs_leave_the_rest_exact(self, form, penalty):
        engine, rng = build_engine(form, OPTIONS), np.random.default_rng(2)
        r = rng.normal(8, 1, form.n_costs)
        banned = np.flatnonzero(engine.solve(r).x)[1::4]
        allowed = replace(form, upper=np.where(np.isin(range(len(r)), banned), 0, form.upper))
        r[banned] = penalty
        assert engine.solve(r).x == pytest.approx(cold_solve(allowed, np.minimum(r, 99)))

    def test_restart_settles_ties_whatever_came_before(self, form):
        first, other, tied = np.random.default_rng(3).integers(1, 3, (3, form.n_costs)) + 0.0
        engine = build_engine(form, OPTIONS)
        start, expected = engine.solve(first), engine.solve(tied).x
        engine.solve(other)
        for restarted in (engine, engine.fresh()):
            restarted.restart(start)
            assert np.array_equal(restarted.solve(tied).x, expected)


@pytest.mark.parametrize("huge", [1e9, 1e15, 1e30])
def test_huge_bounds_that_stand_for_none_blur_nothing(huge):
    rng = np.random.default_rng(0)
    demand, r = rng.uniform(1e-3, 1, 12), rng.normal(8, 1, 120)
    rows, low = margins(10, 12), np.r_[[-np.inf] * 10, demand]
    high = np.r_[[huge] * 9, 0.5, demand]
    engine = MinCostFlow.detect(make_form(rows, low, high, upper=huge), OPTIONS)
    plain = make_form(rows, low, np.minimum(high, 99), upper=99)
    assert engine.solve(r).x == pytest.approx(cold_solve(plain, r), abs=1e-12)
    # Flow that counts from such a bound would lose the demands in rounding.
    assert MinCostFlow.detect(make_form(rows, low, high, -huge, huge), OPTIONS) is None


@pytest.mark.parametrize("penalty", [1e6, 1e10, 1e14])
def test_prohibitive_cost_that_must_be_paid_blurs_nothing(penalty):
    """One market can be served by two plants alone, at a cost that swamps the potentials."""
    form = transport(6, 8).form
    form = replace(form, upper=np.where(np.isin(range(48), range(16, 48, 8)), 0, np.inf))
    r = np.random.default_rng(0).normal(8, 1, 48)
    r[[0, 8]] = 1
    expected = r @ cold_solve(form, r)
    found = MinCostFlow.detect(form, OPTIONS).solve(np.where(r == 1, penalty, r))
    assert r @ found.x == pytest.approx(expected, rel=1e-9)


@seeded(5)
def test_cost_on_arcs_in_series_counts_on_each(rng):
    form = grid_path(4).form
    touches = abs(form.rows)  # a cost for each node, paid on the way in and on the way out
    form = replace(form, exposure=touches, exposure_offset=np.zeros(16))
    engine, r = build_engine(form, OPTIONS), rng.normal(size=16)
    values = r + rng.normal(size=16)
    expected = [(touches @ cold_solve(form, moved(r, j, values[j])))[j] for j in range(16)]
    assert engine.probe(engine.solve(r), np.arange(16), values) == pytest.approx(expected)


def two_way_line(upper):
    rows = networks.incidence([0, 1, 1, 2, 0], [1, 0, 2, 1, 2], 3)
    return build_engine(make_form(rows, [1, 0, -1], [1, 0, -1], upper=upper), OPTIONS)


def test_negative_cycle_is_collected_where_arcs_are_bounded():
    assert list(two_way_line(1).solve(np.array([1.0, -2, 5, 5, 1])).x) == [1, 1, 0, 0, 1]


def test_negative_cycle_without_bounds_is_refused():
    engine, r = two_way_line(np.inf), np.array([1.0, 1, 5, 5, 1])
    at = engine.solve(r)
    assert engine.probe(at, np.array([1]), np.array([-0.9])) == 0
    with pytest.raises(UnboundedError, match=r"x\[0\], x\[1\]"):
        engine.probe(at, np.array([1]), np.array([-1.1]))
    with pytest.raises(UnboundedError):
        engine.breakpoints(at, r - 3, r)


@pytest.mark.parametrize(
    "form",
    [
        make_form(margins(3, 4), np.r_[[0] * 3, [2] * 4], np.r_[[2.5] * 3, [2] * 4], upper=9),
        networks.assignment(5, upper=np.r_[[1, 1, 0, 0, 0] * 3, [1] * 10]),
        replace(grid_path(4).form, rows=-grid_path(4).form.rows),
    ],
)
def test_infeasible_network_is_refused(form):
    with pytest.raises(InfeasibleError):
        build_engine(form, OPTIONS).solve(np.ones(form.n_costs))
