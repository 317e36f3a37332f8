"""``evaluate`` and ``stein_select`` depend on the problem, and not on how or when it is written."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from pytest import approx

import debias_opt as dbo
from tests.adapters import pyomo_models as models
from tests.adapters.cross_models import problems
from tests.adapters.pyomo_models import (
    COSTS,
    STYLES,
    WEIGHTS,
    fingerprint,
    knapsack,
    objective_of,
    own_solve,
    plainly_written,
    violation,
)

STDERR = np.array([2.1, 0.7, 3.3, 1.2, 1.7, 2.6])
STEP = dbo.Stein(step=0.9)
FEW = [dbo.SAA(), dbo.Shrink(1.0, toward=5.0)]


def figures(result):
    return approx([result.value, result.in_sample, result.stderr, *np.ravel(result.x)], abs=1e-5)


def same(one, other):
    return figures(one).expected == figures(other)


def cvxpy_knapsack(budget=13, **attributes):
    x = cp.Variable(6, **attributes or {"boolean": True})
    return cp.Problem(cp.Maximize(COSTS @ x), [np.array(WEIGHTS) @ x <= budget])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(problems(plain=True))
def test_one_answer_through_cvxpy_pyomo_and_a_file(tmp_path_factory, problem):
    stderr = np.linspace(0.3, 1, len(problem.costs))
    written = [problem.cvxpy()[:2], problem.pyomo()[:2]]
    if problem.risk is None:
        path = tmp_path_factory.getbasetemp() / "estimates.mps"
        written.append((dbo.read_model(path, problem.write(path)), None))
    for call, options in [(dbo.evaluate, {"method": STEP}), (dbo.stein_select, {"policies": FEW})]:
        first, *others = (call(m, uncertain=u, stderr=stderr, **options) for m, u in written)
        assert all(same(first, other) for other in others)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(problems())
def test_maximising_costs_is_minimising_their_negatives(problem):
    mirrored = replace(
        problem,
        costs=-problem.costs,
        certain=-problem.certain,
        offset=-problem.offset,
        sense=-problem.sense,
    )
    one, other = (
        dbo.evaluate(model, uncertain=uncertain, stderr=0.5, method=STEP)
        for model, uncertain, *_ in (problem.pyomo(), mirrored.cvxpy())
    )
    assert (one.value, one.in_sample) == approx((-other.value, -other.in_sample), abs=1e-5)


@pytest.mark.parametrize(
    "name", ["price_less_cost", "cost_on_a_fixed_variable", "nested_blocks", "gdp_big_m"]
)
def test_stein_equals_differences_of_pyomos_own_solves(name):
    def optimum(j, move):
        return own_solve(plainly_written(STYLES[name](COSTS + move * np.eye(6)[j])[0]))

    def exposure(j, move):
        return (optimum(j, move + 1e-3) - optimum(j, move)) / 1e-3

    slopes = np.array([exposure(j, 0.9) - exposure(j, -0.9) for j in range(6)]) / 1.8
    model, uncertain = STYLES[name](COSTS)
    result = dbo.evaluate(model, uncertain=uncertain, stderr=STDERR, method=STEP)
    assert slopes.any()
    assert result.value == approx(optimum(0, 0) - STDERR**2 @ slopes, abs=1e-4)


@pytest.mark.parametrize("name", STYLES)
def test_selection_loads_a_feasible_decision_that_has_the_claimed_objective(name):
    model, uncertain = STYLES[name](COSTS)
    result = dbo.stein_select(model, uncertain=uncertain, stderr=STDERR, policies=FEW, method=STEP)
    assert violation(model) < 1e-7
    assert objective_of(model) == approx(result.in_sample, abs=1e-6)


@pytest.mark.parametrize("name", ["dictionary", "numpy_array", "data_frame", "immutable_param"])
def test_a_transport_model_in_both_libraries(name):
    x = cp.Variable((2, 3), nonneg=True)
    problem = cp.Problem(
        cp.Minimize(cp.sum(cp.multiply(COSTS.reshape(2, 3), x))),
        [x.sum(axis=1) <= [*models.SUPPLY.values()], x.sum(axis=0) >= [*models.DEMAND.values()]],
    )
    stderr = dict(reversed(list(zip(models.ROUTES, STDERR, strict=True))))
    assert same(
        dbo.stein_select(STYLES[name](COSTS)[0], stderr=stderr),
        dbo.stein_select(problem, stderr=STDERR.reshape(2, 3)),
    )


def test_edits_between_calls_are_seen():
    def call(model):
        return dbo.stein_select(model, stderr=STDERR, policies=FEW, method=STEP)

    budget = cp.Parameter(value=13)
    model, problem = knapsack(), cvxpy_knapsack(budget)
    first = call(model)
    assert same(first, call(problem))
    model.budget = budget.value = 9
    smaller = call(cvxpy_knapsack(9))
    assert same(call(model), smaller) and same(call(problem), smaller) and not same(first, smaller)

    model.x[2].fix(1)
    pinned = cp.Problem(problem.objective, [*problem.constraints, problem.variables()[0][2] == 1])
    assert same(call(model), call(pinned)) and not same(call(model), smaller)
    model.x[2].unfix()
    assert same(call(model), smaller)


def test_the_users_own_solves_before_and_after_ours():
    model, problem, highs = knapsack(), cvxpy_knapsack(), pyo.SolverFactory("highs")
    first = dbo.evaluate(knapsack(), stderr=STDERR, method=STEP)
    for _ in range(2):
        highs.solve(model)
        assert objective_of(model) == approx(first.in_sample) == problem.solve(cp.HIGHS)
        before = fingerprint(model)
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(
                lambda m: dbo.evaluate(m, stderr=STDERR, method=STEP, n_jobs=2),
                [model, model, problem],
            )
            assert all(same(first, result) for result in results)
        assert fingerprint(model) == before
        for written in (model, problem):
            dbo.stein_select(written, stderr=STDERR, policies=[dbo.Shrink(99.0, 1.0)], method=STEP)


def test_a_failed_selection_leaves_the_values():
    model = knapsack()
    model.x.set_values(dict.fromkeys(range(6), 0))
    before = fingerprint(model)
    policies = [dbo.SAA(), dbo.PlugIn(lambda estimate, precision: estimate * np.nan)]
    with pytest.raises(dbo.DebiasError):
        dbo.stein_select(model, stderr=STDERR, policies=policies)
    assert fingerprint(model) == before


def test_a_model_whose_every_exposure_is_fixed_points_to_fixed():
    model = knapsack()
    model.x.fix(0)
    model.x[2].fix(1)
    for uncertain in (model.c, model.x):
        with pytest.raises(dbo.DebiasError, match="Fixed"):
            dbo.evaluate(model, uncertain=uncertain, stderr=STDERR)


@pytest.mark.parametrize("solver", ["highs", "CLARABEL"])
@pytest.mark.parametrize("policy", [dbo.SAA(), dbo.Regularized(2.0)], ids=repr)
def test_your_own_solver_gives_our_estimate(solver, policy):
    model, options = (
        knapsack(domain=pyo.Reals),
        {"stderr": STDERR, "policy": policy, "method": STEP},
    )
    ours, theirs = dbo.evaluate(model, **options), dbo.evaluate(model, solver=solver, **options)
    assert theirs.stats.engine == "own"
    assert theirs.value == approx(ours.value, abs=1e-3)
