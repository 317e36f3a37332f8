"""Models as textbooks and tutorials write them, and those whose costs are not where they seem."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pytest import approx

import debias_opt as dbo
from tests.adapters.pyomo_models import own_solve, violation

N = 4
CITIES = range(N)
ARCS = [(i, j) for i in CITIES for j in CITIES]
COST = np.random.default_rng(0).uniform(1, 9, (N, N))
DEMAND = np.array([4.0, 7.0, 2.0, 5.0])
RISK = COST.T @ COST / 50
STEP = dbo.Stein(step=0.9)


def pyomo_model(*index, **options):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(*index, **options)
    model.rows = pyo.ConstraintList()
    return model, model.x, model.rows.add


def assignment(cost=COST):
    x = cp.Variable((N, N), boolean=True)
    problem = cp.Problem(cp.Minimize(cp.trace(cost.T @ x)), [sum(x) == 1, x @ np.ones(N) == 1])
    model, y, add = pyomo_model(CITIES, CITIES, within=pyo.Binary)
    model.cost = pyo.Objective(expr=pyo.quicksum(cost[arc] * y[arc] for arc in ARCS))
    for k in CITIES:
        add(sum(y[k, :]) == 1)
        add(sum(y[:, k]) == 1)
    return problem, x, model


def integer_ties():
    return assignment((COST // 4).astype(int) + 1)


def travelling_salesman():
    problem, x, model = assignment()
    place, model.place = cp.Variable(N), pyo.Var(CITIES)
    rows = [cp.diag(x) == 0]
    for i, j in ARCS:
        if i == j:
            model.x[i, j].fix(0)
        elif i and j:
            rows.append(place[i] - place[j] + N * x[i, j] <= N - 1)
            model.rows.add(model.place[i] - model.place[j] + N * model.x[i, j] <= N - 1)
    return cp.Problem(problem.objective, problem.constraints + rows), x, model


def facility_location():
    x, built = cp.Variable((N, N), nonneg=True), cp.Variable(N, boolean=True)
    rows = [sum(x) == 1] + [x[i] <= built[i] for i in CITIES]
    problem = cp.Problem(cp.Minimize(sum(sum(cp.multiply(COST, x))) + DEMAND @ built), rows)
    model, y, add = pyomo_model(CITIES, CITIES, bounds=(0, 1))
    model.built = pyo.Var(CITIES, within=pyo.Binary)
    model.term = pyo.Expression(ARCS, rule=lambda _, i, j: COST[i, j] * y[i, j])
    model.site = pyo.Expression(CITIES, rule=lambda m, i: sum(m.term[i, :]))
    model.cost = pyo.Objective(expr=sum(model.site[:]) + pyo.sum_product(DEMAND, model.built))
    for i, j in ARCS:
        add(model.term[i, j] <= COST[i, j] * model.built[i])
    for j in CITIES:
        add(sum(y[:, j]) == 1)
    return problem, x, model


def lot_sizing():
    x, setup = cp.Variable(N, nonneg=True), cp.Variable(N, boolean=True)
    stock = cp.cumsum(x - DEMAND)
    cost = COST[1] @ x + 9 * cp.sum(setup) + cp.sum(stock) / 2
    problem = cp.Problem(cp.Minimize(cost), [stock >= 0, x <= 18 * setup])
    model, y, add = pyomo_model(CITIES, within=pyo.NonNegativeReals)
    model.setup = pyo.Var(CITIES, within=pyo.Binary)
    stock = cost = 0
    for t in CITIES:
        stock = stock + y[t] - DEMAND[t]
        cost = cost + COST[1, t] * y[t] + 9 * model.setup[t] + stock / 2
        add(stock >= 0)
        add(y[t] <= 18 * model.setup[t])
    model.cost = pyo.Objective(expr=cost)
    return problem, x, model


def portfolio():
    x = cp.Variable(N, nonneg=True)
    utility = COST[0] @ x - cp.quad_form(x, RISK) - 2 * cp.sum_squares(x)
    model, y, add = pyomo_model(CITIES, bounds=(0, None))
    risk = sum(y[i] * RISK[i, j] * y[j] for i, j in ARCS) + sum(y[i] ** 2 + y[i] * y[i] for i in y)
    model.utility = pyo.Objective(expr=pyo.sum_product(COST[0], y) - risk, sense=pyo.maximize)
    add(pyo.summation(y) == 1)
    return cp.Problem(cp.Maximize(utility), [sum(x) == 1]), x, model


def figures(result):
    return [result.in_sample, result.value, result.stderr]


@pytest.mark.parametrize(
    "write",
    [assignment, integer_ties, travelling_salesman, facility_location, lot_sizing, portfolio],
)
def test_each_library_gives_its_own_optimum_and_both_one_estimate(write):
    problem, x, model = write()
    one = dbo.evaluate(problem, uncertain=x, stderr=1.5, method=STEP)
    other = dbo.evaluate(model, uncertain=model.x, stderr=1.5, method=STEP)
    assert one.in_sample == approx(problem.solve(cp.HIGHS), abs=1e-5)
    assert figures(one) == approx(figures(other), abs=1e-5)
    other.load()
    assert violation(model) < 1e-7
    assert other.in_sample == approx(own_solve(model), abs=1e-5)


def test_a_norm_written_as_a_bound_on_its_square():
    x = cp.Variable(N, nonneg=True)
    spread = cp.norm(cp.hstack([COST @ x, 3]))
    expected = cp.Problem(cp.Maximize(COST[0] @ x - spread / 2), [sum(x) == 1]).solve(cp.CLARABEL)
    model, y, add = pyomo_model(CITIES, bounds=(0, None))
    model.t = pyo.Var(within=pyo.NonNegativeReals)
    model.utility = pyo.Objective(expr=pyo.sum_product(COST[0], y) - model.t, sense=pyo.maximize)
    add(pyo.summation(y) == 1)
    add(4 * model.t**2 >= 9 + sum(pyo.sum_product(row, y) ** 2 for row in COST))
    assert dbo.plugin_solver(model, y).solve().objective == approx(expected, abs=1e-5)
    model.t.domain = pyo.Reals
    with pytest.raises(dbo.ModelError, match=r"not convex.*non-negative t"):
        dbo.plugin_solver(model, y)


def scalar_assignment(cost):
    x = {arc: cp.Variable(boolean=True) for arc in ARCS}
    rows = [sum(x[i, j] for j in CITIES) == 1 for i in CITIES]
    rows += [sum(x[i, j] for i in CITIES) == 1 for j in CITIES]
    return cp.Problem(cp.Minimize(sum(cost[arc] * x[arc] for arc in ARCS)), rows), x


def test_a_dict_of_scalars_is_one_labelled_thing():
    problem, _, model = assignment()
    stderr = pd.DataFrame(3 + COST.T / 3)
    expected = dbo.stein_select(problem, stderr=stderr)
    cost = {arc: cp.Parameter(value=COST[arc]) for arc in ARCS}
    problem, x = scalar_assignment(cost)
    nested = {i: {j: model.x[i, j] for j in CITIES} for i in CITIES}
    for written, uncertain in (problem, x), (problem, cost), (model, nested):
        result = dbo.stein_select(written, uncertain=uncertain, stderr=stderr.iloc[::-1])
        assert figures(result) == approx(figures(expected))
        assert result.x.to_dict() == {arc: expected.x[arc] for arc in ARCS}


def test_a_list_of_scalars_takes_an_array():
    stderr, (problem, _, model) = 1 + COST.T / 3, assignment()
    expected = dbo.evaluate(problem, stderr=stderr, method=STEP)
    problem, x = scalar_assignment(COST)
    for written, uncertain in (problem, x.values()), (model, model.x.values()):
        result = dbo.evaluate(written, uncertain=uncertain, stderr=stderr.ravel(), method=STEP)
        assert figures(result) == approx(figures(expected))


def test_a_dict_takes_only_scalars_of_one_range():
    x, free, positive = cp.Variable(2), cp.Parameter(value=1), cp.Parameter(value=1, nonneg=True)
    problem = cp.Problem(cp.Minimize(free * x[0] + positive * x[1]))
    with pytest.raises(dbo.ModelError, match=r"takes scalars.*shape \(2,\)"):
        dbo.plugin_solver(problem, {"x": x})
    with pytest.raises(dbo.ModelError, match="different signs"):
        dbo.plugin_solver(problem, {"a": free, "b": positive})


def on_simplex(objective):
    """Both libraries' models, each with its ``x``. A constraint defines ``total`` from costs."""
    x, total = cp.Variable(N, nonneg=True), cp.Variable()
    rows = [sum(x) == 1, total == COST[0] @ x]
    model, y, add = pyomo_model(CITIES, bounds=(0, None))
    model.total = pyo.Var()
    model.cost = pyo.Objective(expr=objective(y, model.total))
    add(sum(y[:]) == 1)
    add(model.total == pyo.sum_product(COST[0], y))
    return (cp.Problem(cp.Minimize(objective(x, total)), rows), x), (model, y)


def test_an_objective_that_a_constraint_defines_holds_no_costs():
    for model, x in on_simplex(lambda x, total: total):
        with pytest.raises(dbo.ModelError, match=r"is only .*write its expression"):
            dbo.evaluate(model, stderr=1)
        with pytest.raises(dbo.ModelError, match=r"no linear term.*write its expression"):
            dbo.stein_select(model, uncertain=x, samples=COST)
        assert dbo.evaluate(model, stderr=1, estimate=1).in_sample == approx(COST[0].min())
        assert dbo.plugin_solver(model).solve().objective == approx(COST[0].min())


def test_returns_are_not_added_to_a_variance_that_is_minimised():
    for model, _ in on_simplex(lambda x, total: sum(x[i] ** 2 for i in CITIES)):
        with pytest.raises(dbo.ModelError, match="no linear term"):
            dbo.evaluate(model, samples=COST)


def test_zeros_hold_the_place_of_costs():
    for model, x in on_simplex(lambda x, total: sum(0.0 * x[i] for i in CITIES) + 2 * total):
        result = dbo.evaluate(model, uncertain=x, samples=COST, method=dbo.InSample())
        assert result.in_sample == approx((COST.mean(axis=0) + 2 * COST[0]).min())


def test_scalar_params_that_have_only_a_default():
    model, x, add = pyomo_model(bounds=(0, None))
    model.price = pyo.Param(default=3, mutable=True)
    model.budget = pyo.Param(default=lambda model: 7, mutable=True)
    model.revenue = pyo.Objective(expr=model.price * x, sense=pyo.maximize)
    add(x <= model.budget)
    assert dbo.plugin_solver(model, model.price).solve().objective == approx(21)
    assert not model.price.extract_values_sparse() and not model.budget.extract_values_sparse()


def test_a_parameter_in_a_bound_is_no_candidate():
    x = cp.Variable(N, bounds=[0, cp.Parameter(N, value=DEMAND)])
    solution = dbo.plugin_solver(cp.Problem(cp.Maximize(COST[0] @ x))).solve()
    assert solution.objective == approx(COST[0] @ DEMAND)
