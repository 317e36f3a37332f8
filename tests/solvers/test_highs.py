"""The general engines on the inputs that lead HiGHS itself astray, and on larger models."""

import itertools
import signal
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest
import scipy.sparse as sp

from benchmarks import models
from debias_solvers import InfeasibleError, ModelError, SolveError, SolverOptions, UnboundedError
from debias_solvers.engines.base import Engine
from debias_solvers.engines.highs import counting, enumeration, lp, session, tree
from debias_solvers.engines.highs.session import Session, Status
from debias_solvers.engines.registry import build_engine
from tests.solvers.forms import cold_solve, make_form, market_split

both = pytest.mark.parametrize("integer", [False, True], ids=["lp", "milp"])


def engine_for(form, **options):
    return build_engine(form, SolverOptions(**options), "highs")


@pytest.fixture(params=["enumeration", "tree", "branch and cut"])
def either_search(request, monkeypatch):
    """Small integer models never outgrow our own searches, so take those away too."""
    if request.param != "enumeration":
        monkeypatch.setattr(enumeration, "MOST_ROWS", -1)
    if request.param == "branch and cut":
        monkeypatch.setattr(tree, "NODES", 0)


def enumerated(form):
    """Every feasible point of a small binary form."""
    points = np.array(list(itertools.product([0.0, 1.0], repeat=form.n_columns)))
    return points[(form.rows @ points.T <= form.row_upper[:, None]).all(axis=0)]


def test_500_warm_solves_of_a_badly_scaled_lp():
    rng, model = np.random.default_rng(0), models.random_lp(40, 20)
    plain, row, unit = model.form, *(10 ** rng.uniform(-6, 6, size) for size in (20, 40))
    rows = sp.diags_array(row) @ plain.rows @ sp.diags_array(unit)
    scaled = engine_for(make_form(rows, row_upper=row * plain.row_upper, upper=1 / unit))
    for number in range(500):
        costs = rng.normal(model.costs, model.stderr)
        x = scaled.solve(costs * unit).x * unit
        assert (plain.rows @ x <= plain.row_upper + 1e-7).all()
        if number % 5 == 4:
            assert costs @ x == pytest.approx(costs @ cold_solve(plain, costs), rel=1e-8)


@both
def test_the_time_limit_holds_for_each_of_2000_solves(integer):
    """HiGHS adds up its run time, so the limit it receives must move along."""
    engine = engine_for(make_form(np.ones((1, 4)), 2, 2, integer=integer), time_limit=5.0)
    for costs in np.random.default_rng(0).normal(size=(2000, 4)):
        assert costs @ engine.solve(costs).x == pytest.approx(np.sort(costs)[:2].sum())
    held = engine.tree.session if integer else engine.session
    before = held.highs.getRunTime()
    held.attempt()
    assert before > 0 and held.highs.getOptionValue("time_limit")[1] == before + 5.0


@pytest.mark.parametrize("form", [models.random_lp(600, 300).form, market_split()])
def test_a_solve_that_reaches_the_time_limit_raises(form):
    costs = np.random.default_rng(0).normal(size=form.n_costs)
    with pytest.raises(SolveError, match="time limit"):
        engine_for(form, time_limit=1e-4).solve(costs)


def test_the_time_limit_covers_all_nodes_of_the_tree(monkeypatch):
    monkeypatch.setattr(tree, "NODES", 10**9)
    form = market_split()
    engine = engine_for(form, time_limit=0.2)
    with pytest.raises(SolveError, match="time limit"):
        engine.solve(np.ones(form.n_costs))
    assert "session" not in vars(engine)


def test_ctrl_c_stops_a_long_integer_solve():
    form = market_split()
    engine = engine_for(form)
    main = threading.main_thread().ident
    timer = threading.Timer(0.3, signal.pthread_kill, [main, signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        engine.solve(np.ones(form.n_costs))


def failing_runs(monkeypatch, count):
    attempt, calls = Session.attempt, itertools.count()
    monkeypatch.setattr(
        Session,
        "attempt",
        lambda self, **more: Status.kUnknown if next(calls) < count else attempt(self, **more),
    )


@both
def test_an_unknown_status_is_solved_again_from_cold(integer, monkeypatch):
    model = models.knapsack(4, 10)
    form = replace(model.form, integer=np.full(10, integer))
    engine = engine_for(form)
    engine.solve(-model.costs)
    failing_runs(monkeypatch, 3)
    assert np.allclose(engine.solve(model.costs).x, cold_solve(form, model.costs))


@both
def test_no_unproven_solve_is_returned(integer, monkeypatch):
    model = models.knapsack(2, 10)
    engine = engine_for(replace(model.form, integer=np.full(10, integer)))
    engine.solve(model.costs)
    failing_runs(monkeypatch, np.inf)
    with pytest.raises(SolveError, match="from cold too"):
        engine.solve(model.costs + 1)


@pytest.mark.usefixtures("either_search")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("as_column", [False, True])
def test_an_offset_of_a_million_does_not_widen_the_gap(seed, as_column):
    model = models.knapsack(2, 12, seed)
    best = (enumerated(model.form) @ model.costs).min()
    form = replace(model.form, constant=1e6)
    if as_column:
        fixed = np.eye(13)[12]
        rows, exposure = sp.hstack([form.rows, np.zeros((2, 1))]), sp.eye_array(12, 13)
        more = {"exposure": exposure, "linear": 1e6 * fixed}
        form = make_form(rows, row_upper=form.row_upper, lower=fixed, integer=True, **more)
    assert model.costs @ engine_for(form).solve(model.costs).y == pytest.approx(best, abs=1e-9)


@both
@pytest.mark.usefixtures("either_search")
@pytest.mark.parametrize("unit", [1e-12, 1e-8, 1e-6, 1e6, 1e21])
def test_tiny_and_huge_costs_give_the_same_decision(integer, unit):
    model = models.knapsack(3, 12)
    form = replace(model.form, integer=np.full(12, integer))
    assert np.allclose(engine_for(form).solve(unit * model.costs).x, cold_solve(form, model.costs))


def test_penalties_on_most_columns_do_not_drown_the_other_costs():
    rng, form = np.random.default_rng(0), models.assignment(30).form
    allowed = ((rng.random((30, 30)) < 0.1) | np.eye(30, dtype=bool)).ravel()
    costs = rng.random(900)
    expected = cold_solve(replace(form, upper=allowed.astype(float)), costs)
    assert np.allclose(engine_for(form).solve(np.where(allowed, costs, 1e9)).x, expected)


@both
def test_tiny_matrix_entries_still_bind(integer):
    form = make_form(np.full((1, 3), 1e-11), row_upper=2e-11, integer=integer)
    assert np.allclose(engine_for(form).solve(np.array([-3.0, -1, -2])).x, [1, 0, 1])


@pytest.mark.usefixtures("either_search")
def test_a_big_m_does_not_leak():
    """Making one unit needs the plant open, however little of 1e8 that is."""
    rows = [[1, 0, -1e8], [1, 1, 0]]
    form = make_form(rows, [-np.inf, 1], [0, np.inf], upper=[np.inf, np.inf, 1], integer=[0, 0, 1])
    assert np.allclose(engine_for(form).solve(np.array([1.0, 5, 10])).x, [0, 1, 0])


@both
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_costs_that_are_not_finite_are_refused(integer, bad):
    with pytest.raises(SolveError, match="NaN or infinite"):
        engine_for(make_form(np.ones((1, 2)), 1, 1, integer=integer)).solve(np.array([1, bad]))


def test_short_costs_never_reach_highs():
    with pytest.raises(ValueError, match="broadcast"):
        Session(make_form(np.ones((1, 5))), SolverOptions()).set_costs(np.ones(3))


def test_a_bound_that_highs_cannot_read_is_refused():
    with pytest.raises(ModelError, match="lower bound of"):
        Session(make_form(np.ones((1, 2)), lower=np.inf, upper=np.inf), SolverOptions())


@both
def test_an_unbounded_model_names_the_variables_on_the_ray(integer):
    names = ["buy", "stock", "sell"]
    form = make_form([[1, 0, -1]], 0, 0, upper=[np.inf, 4, np.inf], integer=integer)
    engine = engine_for(replace(form, column_names=names))
    with pytest.raises(UnboundedError, match=r"along buy, sell\."):
        engine.solve(np.array([1.0, -1, -2]))
    at = engine.solve(np.array([2.0, -1, -1]))
    assert np.allclose(at.x, [0, 4, 0])
    assert np.allclose(engine.probe(at, np.array([0, 2]), np.array([1.4, -1.6])), 0)
    with pytest.raises(UnboundedError, match="buy, sell"):
        engine.probe(at, np.array([2]), np.array([-3.0]))


@both
def test_a_subnormal_bound_is_solved(integer):
    form = make_form(np.eye(2), 1e-320, 1e-320, integer=integer)
    assert np.allclose(engine_for(form).solve(np.ones(2)).x, 0)


def test_a_model_with_only_fractional_points_is_infeasible_even_with_a_ray():
    form = make_form([[2, 2, 0]], 1, 1, upper=[1, 1, np.inf], integer=True)
    with pytest.raises(InfeasibleError):
        engine_for(form).solve(-np.ones(3))


def test_branch_and_cut_starts_no_threads(monkeypatch):
    """They would race, and settle ties differently from one run to the next."""
    model, counts, count = models.knapsack(3, 25), [], psutil.Process().num_threads
    monkeypatch.setattr(session, "cancelled", lambda: bool(counts.append(count())))
    before = count()
    engine_for(model.form)._branch_and_cut(model.costs, None, {})
    assert max(counts) <= before


@both
def test_highs_prints_nothing(integer, capfd):
    model = models.knapsack(3, 30)
    engine_for(replace(model.form, integer=np.full(30, integer))).solve(model.costs)
    assert capfd.readouterr() == ("", "")


LARGER = {
    "packing": models.random_lp(60, 25),
    "assignment": models.assignment(7),
    "transport": models.transport(5, 8),
}


@pytest.mark.parametrize("route", ["pivots", "walks cut short", "ranges"])
@pytest.mark.parametrize("name", LARGER)
def test_lp_probes_and_breakpoints_equal_those_from_solves(name, route, monkeypatch):
    """Ranges describe a basis, so on degenerate models they settle less than is unchanged."""
    monkeypatch.setattr(lp.HighsLP, "pivots_from", 0)
    if route == "ranges":
        monkeypatch.setattr(lp, "TABLEAU_ENTRIES", 0)
    if route == "walks cut short":
        monkeypatch.setattr("debias_solvers.engines.highs.tableau.LONGEST", 3)
    model = LARGER[name]
    engine, solving = engine_for(model.form), engine_for(model.form)
    at, index = engine.solve(model.costs), np.tile(np.arange(len(model.costs)), 2)
    low, high = model.costs - 1.5, model.costs + 1.5
    expected = [
        solving._solve_moved(at, j, value).y[j]
        for j, value in zip(index, np.r_[low, high], strict=True)
    ]
    assert np.allclose(engine.probe(at, index, np.r_[low, high]), expected, atol=1e-7)
    assert engine.solves < 0.6 * len(index)
    ours, theirs = engine.breakpoints(at, low, high), Engine.breakpoints(solving, at, low, high)
    for power in range(3):
        moments = [np.bincount(s.index, s.drop * s.cost**power, len(low)) for s in (ours, theirs)]
        assert np.allclose(*moments, atol=1e-6)


@pytest.mark.usefixtures("either_search")
@pytest.mark.parametrize("seed", range(4))
def test_binary_probes_equal_enumeration_in_fewer_solves(seed):
    model = models.knapsack(2, 12, seed)
    points, engine = enumerated(model.form), engine_for(model.form)
    index, moves = np.tile(np.arange(12), 2), np.repeat([0.8, -0.8], 12)
    best = np.argmin((points @ model.costs)[:, None] + points[:, index] * moves, axis=0)
    answers = engine.probe(engine.solve(model.costs), index, model.costs[index] + moves)
    assert np.array_equal(answers, points[best, index])
    assert engine.solves <= 13


def small_integer_form(rng):
    """A few rows over bounded integers and pick-one groups, and all its feasible points."""
    m, loose, sizes = rng.integers(1, 4), rng.integers(1, 5), rng.integers(2, 4, rng.integers(3))
    lower = np.r_[rng.integers(-2, 2, loose), np.zeros(sizes.sum(), int)]
    upper = lower + np.r_[rng.choice([0, 1, 1, 2, 5], loose), np.ones(sizes.sum(), int)]
    owner = np.repeat(np.arange(-1, len(sizes)), np.r_[loose, sizes])
    groups = owner == np.arange(len(sizes))[:, None]
    points = np.array(list(itertools.product(*map(range, lower, upper + 1))), float)
    rows = rng.integers(-4, 8, (m, len(lower))) * rng.choice([1, 0.1])
    at = rows @ rng.choice(points[(points @ groups.T == 1).all(axis=1)])
    low, high = at + [[-1], [1]] * rng.choice([0, 1.5, np.inf], (2, m))
    low, high = np.r_[low, rng.choice([1, -np.inf], len(sizes))], np.r_[high, np.ones(len(sizes))]
    rows = np.r_[rows, groups]
    feasible = ((points @ rows.T > low - 1e-9) & (points @ rows.T < high + 1e-9)).all(axis=1)
    return make_form(rows, low, high, lower, upper, integer=True), points[feasible]


@pytest.mark.parametrize("rounds", [counting.ROUNDS, ((2, 3, 0.0), (6, 9, 0.0))])
def test_an_enumeration_proves_only_optima_whatever_its_prices(rounds):
    rng, proofs = np.random.default_rng(0), []
    for _ in range(300):
        form, points = small_integer_form(rng)
        costs, known = rng.normal(size=form.n_columns).round(rng.integers(3)), rng.choice(points)
        found = enumeration.Enumeration.of(form, np.ones(form.n_rows))
        prices = np.maximum(rng.normal(size=len(found.limits)), 0)
        x, proven = found.search(costs, prices, known if rng.random() < 0.5 else None, rounds)
        assert x is None or (points == x).all(axis=1).any()
        assert not proven or costs @ x == pytest.approx((points @ costs).min())
        proofs.append(proven)
    assert all(proofs) if len(rounds) > 2 else 0.3 < np.mean(proofs) < 1


def test_a_split_by_the_count_cuts_off_no_optimum(monkeypatch):
    monkeypatch.setattr(counting, "ROUNDS", ((1, 0, 0.0), (4096, 64, 0.0)))
    rng, splits = np.random.default_rng(0), 0
    for _ in range(200):
        form, points = small_integer_form(rng)
        engine = engine_for(form)
        for costs in rng.normal(rng.choice([-3, 0, 3]), 1, (2, form.n_columns)):
            assert costs @ engine.solve(costs).x == pytest.approx((points @ costs).min())
        splits += "session" in vars(engine.enumeration)
    assert splits > 50


@pytest.mark.parametrize("spread", [1.0, 0.01])
@pytest.mark.parametrize("choices", [1, 4])
def test_budgets_over_groups_and_equal_values_need_no_branch_and_cut(choices, spread):
    rng, n = np.random.default_rng(0), 120
    groups = np.kron(np.eye(n // choices), np.ones(choices))
    limits = np.r_[500.0, np.ones(len(groups))]
    form = make_form(np.r_[rng.uniform(1, 100, (1, n)), groups], -np.inf, limits, integer=True)
    engine = engine_for(form)
    for costs in rng.normal(-10, spread, (2, n)):
        assert np.allclose(engine.solve(costs).x, cold_solve(form, costs))
    assert engine.credit == {"enumeration": 3, "tree": 1}


@pytest.mark.parametrize("size", [(1, 300), (3, 40), (10, 20)])
def test_knapsacks_are_solved_without_branch_and_cut(size):
    model = models.knapsack(*size)
    engine = engine_for(model.form)
    for costs in np.random.default_rng(0).normal(model.costs, model.stderr, (3, size[1])):
        assert np.allclose(engine.solve(costs).x, cold_solve(model.form, costs))
    assert "session" not in vars(engine)


@pytest.mark.parametrize("model", [models.facility_location(6, 14), models.knapsack(3, 16)])
@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_the_tree_cuts_off_no_optimum(model, unit, monkeypatch):
    monkeypatch.setattr(enumeration, "MOST_ROWS", -1)
    form, rng = model.form, np.random.default_rng(0)
    form = replace(
        form,
        rows=form.rows * unit,
        row_lower=form.row_lower * unit,
        row_upper=form.row_upper * unit,
    )
    engine = engine_for(form)
    for costs in rng.normal(model.costs, model.stderr, (4, form.n_costs)):
        assert np.allclose(engine.solve(costs).x, cold_solve(model.form, costs), atol=1e-6)
    assert "session" not in vars(engine)


def test_facility_probes_equal_single_solves():
    model = models.facility_location(4, 8)
    engine, index = engine_for(model.form), np.tile(np.arange(32), 2)
    at = engine.solve(model.costs)
    values = model.costs[index] + np.r_[model.stderr, -model.stderr] * 2
    answers = engine.probe(at, index, values)
    assert not np.allclose(answers, at.y[index])
    assert np.allclose(answers, Engine.probe(engine.fresh(), at, index, values), atol=1e-7)


@pytest.mark.usefixtures("either_search")
@pytest.mark.parametrize(
    "model", [models.assignment(25), models.random_lp(150, 80), models.knapsack(3, 25)]
)
def test_ties_fall_the_same_way_whatever_came_before(model):
    rng, engine = np.random.default_rng(0), engine_for(model.form)
    batch = np.round(rng.normal(model.costs, model.stderr, (4, len(model.costs))))
    start = engine.solve(np.round(model.costs))
    other = engine.fresh()
    other.solve(10 ** rng.uniform(-5, 5, len(model.costs)))
    runs = []
    for used in (engine, engine.fresh(), other, engine):
        used.restart(start)
        runs.append([found.x for found in used.solve_batch(batch)])
    assert all(np.array_equal(runs[0], run) for run in runs)


@pytest.mark.parametrize("none", [1e9, 1e15, 1e30])
def test_huge_bounds_that_stand_for_none_do_not_hide_the_demands(none):
    model = models.grid_path(5)
    engine = engine_for(replace(model.form, upper=np.full(40, none)))
    assert np.allclose(engine.solve(model.costs).x, cold_solve(model.form, model.costs))
