"""What a call promises, whatever the method: units, seeds, and the user's model."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import debias_opt as dbo
import debias_opt.cvxpy
import debias_opt.pyomo
from benchmarks import models
from tests.stein.problems import noisy_costs, solver_of, top

MODELS = [
    models.grid_path(6),
    models.assignment(6),
    models.few_rows(3, 40),
    models.random_lp(30, 9),
]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("noise", ["stderr", "samples"])
def test_the_unit_of_cost_scales_the_figures_only(model, unit, noise):
    seen = np.random.default_rng(0).normal(model.costs, model.stderr, (6, len(model.costs)))
    data = {"estimate": model.costs, "stderr": model.stderr}
    data = {"samples": seen} if noise == "samples" else data
    usual = dbo.stein_select(solver_of(model), **data)
    scaled = dbo.stein_select(solver_of(model), **{key: unit * data[key] for key in data})
    assert scaled.x == pytest.approx(usual.x, abs=1e-7)
    assert scaled.value / unit == pytest.approx(usual.value, rel=1e-6)
    assert scaled.stderr / unit == pytest.approx(usual.stderr, rel=1e-6)


def best_three(costs):
    x = cp.Variable(costs.shape[0], bounds=[0, 1])
    return cp.Problem(cp.Minimize(costs @ x), [cp.sum(x) == 3]), x


def test_a_rate_times_a_quantity_equals_the_plain_coefficient():
    _, stderr, estimate = noisy_costs(30)
    rate = np.random.default_rng(1).uniform(0.5, 4, 30)
    problem, _ = best_three(rate * estimate)
    plain = dbo.evaluate(problem, stderr=rate * stderr)
    quantity = cp.Parameter(30, value=estimate)
    for found in (
        dbo.evaluate(problem, estimate=estimate, stderr=stderr, scale=rate),
        dbo.evaluate(best_three(cp.multiply(rate, quantity))[0], stderr=stderr),
    ):
        assert (found.value, found.stderr) == pytest.approx((plain.value, plain.stderr))


def test_only_selection_writes_and_only_on_success():
    _, stderr, estimate = noisy_costs(30)
    costs = cp.Parameter(30, value=estimate)
    problem, x = best_three(costs)
    dbo.evaluate(problem, stderr=stderr)
    with pytest.raises(dbo.DebiasError, match="NaN"):
        problem.stein_select(stderr=stderr, policies=[dbo.PlugIn(lambda z, _: np.log(z))])
    assert x.value is None
    found = problem.stein_select(stderr=stderr)
    assert x.value == pytest.approx(found.x)
    assert np.array_equal(costs.value, estimate)
    assert found.in_sample == pytest.approx(estimate @ x.value)


def test_the_pyomo_method_agrees_with_the_cvxpy_one():
    _, stderr, estimate = noisy_costs(30)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(30), bounds=(0, 1))
    model.three = pyo.Constraint(expr=sum(model.x.values()) == 3)
    model.profit = pyo.Objective(expr=7 - sum(estimate * list(model.x.values())), sense="maximize")
    found = model.stein_select(stderr=stderr)
    problem, x = best_three(estimate)
    assert found.value == pytest.approx(7 - problem.stein_select(stderr=stderr).value)
    assert [v.value for v in model.x.values()] == pytest.approx(x.value)


def test_the_seed_alone_fixes_the_result():
    _, stderr, estimate = noisy_costs(100)
    solver, data = top(10, 100), {"estimate": estimate, "stderr": stderr}
    first = dbo.stein_select(solver, **data)
    solver.solve(-estimate)
    assert dbo.stein_select(solver, n_jobs=2, **data).table.equals(first.table)
    assert dbo.stein_select(solver, seed=1, **data).value != first.value


def test_a_fixed_decision_needs_no_correction():
    _, stderr, estimate = noisy_costs(30)
    x = np.arange(30) < 3
    found = dbo.evaluate(best_three(estimate)[0], stderr=stderr, policy=dbo.Fixed(x))
    assert found.value == pytest.approx(estimate[:3].sum())
    assert found.stderr == pytest.approx(np.linalg.norm(stderr[:3]))
    with pytest.raises(dbo.DebiasError, match="breaks the model"):
        dbo.evaluate(best_three(estimate)[0], stderr=stderr, policy=dbo.Fixed(np.ones(30)))


def test_a_few_observations_give_students_interval():
    x = cp.Variable(1, bounds=[1, 2])
    found = dbo.evaluate(cp.Problem(cp.Minimize(10 * x)), samples={0: [9.0, 10.0, 11.0]})
    assert found.interval()[1] - found.value == pytest.approx(4.303 / np.sqrt(3), rel=1e-3)


def test_leave_one_out_equals_refitting_by_hand():
    seen = np.random.default_rng(0).normal(size=(7, 12))
    rest = (seen.sum(axis=0) - seen) / 6
    expected = np.mean(
        [row[np.argsort(mean)[:3]].sum() for row, mean in zip(seen, rest, strict=True)]
    )
    found = dbo.evaluate(top(3, 12), samples=seen, method=dbo.CrossValidation("loo"))
    assert found.value == pytest.approx(expected)


def test_large_few_row_models_take_one_solve_a_candidate():
    model = models.few_rows(3, 20_000)
    found = dbo.stein_select(solver_of(model), estimate=model.costs, stderr=model.stderr)
    assert found.stats.solves == len(found.table)
    today = dbo.evaluate(
        solver_of(model), estimate=-model.costs, stderr=model.stderr, policy=dbo.Fixed(found.x)
    )
    assert today.value == pytest.approx(-found.in_sample)


def test_a_big_m_leaves_the_other_costs_prior_alone():
    _, stderr, estimate = noisy_costs(60)
    shrunk = {"policy": dbo.EmpiricalBayes(), "method": dbo.InSample()}
    without = dbo.evaluate(top(10, 50), estimate=estimate[:50], stderr=stderr[:50], **shrunk)
    estimate[50:] = 1e6
    found = dbo.evaluate(top(10, 60), estimate=estimate, stderr=stderr, **shrunk)
    assert found.x[:50] == pytest.approx(without.x)
    assert found.in_sample > np.sort(estimate)[:10].sum()


def test_a_known_part_of_the_costs_is_not_dropped():
    seen = np.random.default_rng(0).normal(10, 2, (4, 30))
    costs = seen.mean(axis=0) + np.repeat([3.0, 5.0], 15)
    problem, _ = best_three(costs)
    with pytest.raises(dbo.DataError, match="plus known amounts"):
        dbo.evaluate(problem, samples=seen)
    kept = dbo.evaluate(problem, samples=seen, estimate=costs)
    assert kept.in_sample == pytest.approx(np.sort(costs)[:3].sum())
    stale = dbo.evaluate(best_three(np.linspace(8, 12, 30))[0], samples=seen)
    assert "replace the model's coefficients" in " ".join(stale.notes)


@pytest.mark.parametrize("marks", [(1, 0), (-1, 0), (1, -1)])
def test_coefficients_of_both_signs_are_not_placeholders(marks):
    """Means that replaced them would drop the signs, so that must not pass in silence."""
    seen = np.random.default_rng(0).normal(2, 0.1, (4, 30))
    found = dbo.evaluate(best_three(np.resize(marks, 30).astype(float))[0], samples=seen)
    assert ("replace the model's" in " ".join(found.notes)) == (0 not in marks)


def test_grouped_observations_are_samples():
    log = pd.DataFrame({"item": np.arange(40) % 10, "cost": np.random.default_rng(0).random(40)})
    grouped = dbo.evaluate(top(3, 10), samples=log.groupby("item")["cost"])
    assert grouped.value == dbo.evaluate(top(3, 10), samples=log.set_index("item")["cost"]).value


def buy_and_sell():
    """Selling above the buying price would be unbounded, but the estimates are short of it."""
    trade = cp.Variable(2, nonneg=True, name="trade")
    return cp.Problem(cp.Minimize(np.array([210, -170]) @ trade), [trade[0] - trade[1] == 5])


@pytest.mark.parametrize("method", ["auto", dbo.CrossValidation(5)])
def test_a_perturbed_price_may_open_an_arbitrage(method):
    found = dbo.evaluate(buy_and_sell(), stderr=60.0, method=method)
    assert found.value == pytest.approx(5 * 210)


@pytest.mark.parametrize("method", [dbo.Stein(), dbo.Stein(kernel="sinc"), dbo.VGC()])
def test_methods_that_meet_the_arbitrage_point_to_the_default(method):
    with pytest.raises(dbo.UnboundedError, match=r"bounded at the estimates.*default.*trade\[1\]"):
        dbo.evaluate(buy_and_sell(), stderr=60.0, method=method)
