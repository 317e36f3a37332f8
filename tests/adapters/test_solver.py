"""PluginSolver and Solution, used alone."""

import contextlib
import itertools
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from debias_solvers import (
    DataError,
    DebiasError,
    ModelError,
    SolverOptions,
    from_function,
    plugin_solver,
    polyhedron,
    read_model,
)
from debias_solvers.cancel import cancelled, interruptible
from tests.data.test_refusals import ODDITIES

WEIGHTS = np.array([2.0, 1.0, 4.0])
VALUES = np.array([6.0, 2.0, 4.0])  # 3, 2 and 1 for each unit of weight


@pytest.fixture(params=["auto", "highs"])
def engine(request):
    return request.param


@pytest.fixture(params=[1, -1], ids=["maximise", "minimise"])
def sign(request):
    return request.param


@pytest.fixture
def knapsack(engine, sign):
    """Takes the first item, and half of the second."""
    return polyhedron(WEIGHTS, 2.5, maximize=sign == 1, engine=engine)


def test_sensitivity_is_in_the_users_sense_and_outlives_later_solves(knapsack, sign):
    solution = knapsack.solve(sign * VALUES)
    knapsack.solve(sign * VALUES[::-1] ** 3)
    assert solution.objective == pytest.approx(7 * sign)
    np.testing.assert_allclose(solution.x, [1, 0.5, 0])
    assert solution.dual(0) == pytest.approx(2 * sign)
    np.testing.assert_allclose(solution.reduced_costs, sign * np.array([2, 0, -4]), atol=1e-9)
    low, high = sign * np.array(solution.cost_ranges)[::sign]
    np.testing.assert_allclose([low, high], [[4, 1, -np.inf], [np.inf, 3, 8]])


def test_probes_and_breakpoints_are_in_the_users_sense(knapsack, sign):
    costs = sign * VALUES
    np.testing.assert_allclose(knapsack.probe(sign * np.array([3, 4, 9]), costs), [0.75, 1, 0.125])
    steps = knapsack.breakpoints(costs - 2.5, costs + 2.5, costs)
    found = sorted(zip(steps.index, sign * steps.cost, sign * steps.change, strict=True))
    np.testing.assert_allclose(found, [(0, 4, 0.25), (1, 1, 0.5), (1, 3, 0.5)])
    with pytest.raises(DataError, match="Each window must hold its cost"):
        knapsack.breakpoints(costs + 1, costs + 2, costs)


def test_a_batch_streams_the_same_solutions_from_any_container(knapsack):
    batch = np.random.default_rng(0).normal(size=(5, 3))
    expected = [knapsack.solve(costs).objective for costs in batch]
    for container in (batch, batch.tolist(), iter(batch), pd.DataFrame(batch)[[2, 0, 1]]):
        assert [s.objective for s in knapsack.solve_batch(container)] == pytest.approx(expected)


@pytest.mark.parametrize("batch", [VALUES, [1, 2, 3], {0: VALUES}, 3.0, np.array(3.0), None, "abc"])
def test_one_vector_is_not_a_batch(batch):
    with pytest.raises(DataError, match="use solve"):
        list(polyhedron(WEIGHTS, 1).solve_batch(batch))


def test_threads_may_share_a_solver(knapsack):
    batch = np.random.default_rng(1).normal(size=(60, 3))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda costs: knapsack.solve(costs).dual(0), batch))
    assert found == pytest.approx([knapsack.solve(costs).dual(0) for costs in batch])


def test_answers_are_the_users_to_change(knapsack, sign):
    costs = sign * VALUES
    solution = knapsack.solve(costs)
    solution.x[:], costs[:] = 9, 0
    np.testing.assert_allclose(solution.values["x"], [1, 0.5, 0])
    assert pickle.loads(pickle.dumps(solution)).dual(0) == pytest.approx(2 * sign)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (None, "holds no values"),
        ([1, 2], r"shape \(2,\)"),
        ([1, np.nan, 2], "NaN"),
        ([1, np.inf, 2], "infinite"),
        ("abc", "real numbers"),
        ({0: 1, 1: 2}, "missing"),
    ],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(DataError, match=message):
        polyhedron(WEIGHTS, 1).solve(costs)


@pytest.mark.parametrize(
    "options",
    [{"time_limit": 0}, {"time_limit": "1"}, {"gap": -1}, {"gap": np.nan}, {"threads": 2}, 5],
)
def test_bad_options_are_refused(options):
    with pytest.raises(DataError, match=r"time_limit|gap"):
        polyhedron(WEIGHTS, 1, solver_options=options)


def test_no_other_error_is_reachable_through_a_solver():
    solver = polyhedron(np.ones((1, 3)), [2])
    solution = solver.solve([-1, -2, -3])
    calls = [
        *(solver.solve, solver.probe, solution.dual, solution.values.__getitem__),
        *(plugin_solver, read_model, SolverOptions),
        lambda junk: list(solver.solve_batch(junk)),
        lambda junk: plugin_solver(solver, engine=junk),
        lambda junk: polyhedron(junk, 1),
        lambda junk: from_function(len, junk),
        lambda junk: from_function(lambda costs: junk, 3).solve(1),
    ]
    for call, junk in itertools.product(calls, ODDITIES):
        with contextlib.suppress(DebiasError):
            call(junk)


def test_a_solver_passes_through_or_is_reconfigured():
    solver = polyhedron(WEIGHTS, 1, solver_options={"time_limit": 5})
    assert plugin_solver(solver) is solver
    general = plugin_solver(solver, engine="highs")
    assert (general.engine.name, general.options) == ("highs-lp", SolverOptions(time_limit=5))
    assert plugin_solver(general, solver_options={"gap": 0.1}).engine.name == "highs-lp"
    for arguments in ({"uncertain": "x"}, {"engine": "gurobi"}, {"engine": None}):
        with pytest.raises(DataError):
            plugin_solver(solver, **arguments)


@pytest.mark.parametrize("model", [None, "plan.mps", WEIGHTS, cp.Minimize(0), cp.Problem])
def test_other_things_are_not_models(model):
    with pytest.raises(ModelError, match=r"Pass a cvxpy\.Problem"):
        plugin_solver(model)


def test_questions_that_do_not_fit_the_model_are_refused():
    c, x = cp.Parameter(2, value=[1, 2]), cp.Variable(3, bounds=[0, 1])
    curved = plugin_solver(cp.Problem(cp.Minimize(c @ (x[1:] + x[0]) + cp.sum_squares(x))))
    with pytest.raises(ModelError, match="no breakpoints"):
        curved.breakpoints(0, 3)
    with pytest.raises(ModelError, match="a cost multiplies several"):
        _ = curved.solve().reduced_costs


def test_ctrl_c_waits_for_the_solver_to_return():
    seen = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        signal.raise_signal(signal.SIGINT)
        seen.append(cancelled())
    assert seen == [True]
    assert not cancelled()
