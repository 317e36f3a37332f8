"""Pyomo models give what Pyomo's own solve of a freshly built model gives."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

from debias_solvers import DataError, ModelError, plugin_solver
from debias_solvers.adapters.pyomo import read
from tests.adapters import pyomo_models as models
from tests.adapters.pyomo_models import (
    COSTS,
    ITEMS,
    STYLES,
    fingerprint,
    knapsack,
    objective_of,
    own_solve,
    violation,
)


@pytest.mark.parametrize("name", STYLES)
def test_new_costs_give_what_a_fresh_model_gives(name):
    build = STYLES[name]
    model, uncertain = build(COSTS)
    before = fingerprint(model)
    solver = plugin_solver(model, uncertain)
    assert solver.blocks[0].held == approx(COSTS)
    solution = solver.solve()
    assert fingerprint(model) == before

    solution.load()
    assert violation(model) < 1e-7
    assert objective_of(model) == approx(solution.objective, abs=1e-7)
    for costs in [COSTS, *np.random.default_rng(0).uniform(1, 10, (2, 6))]:
        fresh = models.plainly_written(build(costs)[0])
        assert solver.solve(costs).objective == approx(own_solve(fresh), abs=1e-5)


def test_exposures_carry_the_models_labels_in_its_order():
    model, x = models.dictionary(COSTS)
    solution = plugin_solver(model).solve(dict(zip(models.ROUTES[::-1], COSTS[::-1], strict=True)))
    own_solve(model)
    assert list(solution.x.index) == models.ROUTES
    assert solution.x.to_dict() == approx(x.extract_values())
    assert solution.values[x].to_dict() == approx(x.extract_values())
    assert solution.values[x["east", "a"]] == approx(x["east", "a"].value)
    assert solution.values[x["east", :]]["a"] == approx(x["east", "a"].value)
    assert list(solution.values) == [x]


def test_the_exposure_is_what_the_cost_multiplies():
    model, _ = models.rate_times_distance(COSTS)
    solution = plugin_solver(model).solve()
    assert solution.x.to_numpy() == approx(0.09 * solution.values[model.x].to_numpy())


@pytest.mark.parametrize(
    "build", [models.cost_on_a_fixed_variable, models.uncertain_fixed_variable]
)
def test_a_fixed_variable_still_pays_its_cost(build):
    model, uncertain = build(COSTS)
    solution = plugin_solver(model, uncertain).solve([1, -50, 50, 1, 1, 1])
    assert (solution.x[1], solution.x[2]) == (1, 0)
    assert solution.values[model.x][1] == 1


def test_a_model_whose_variables_are_all_fixed():
    model = knapsack()
    model.x.fix(0)
    model.x[2].fix(1)
    assert plugin_solver(model, model.c).solve().objective == COSTS[2]


def test_a_cost_of_zero_on_a_variable_in_no_constraint_is_kept():
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(3), bounds=(0, 1))
    model.cap = pyo.Constraint(expr=model.x[0] + model.x[2] <= 1)
    model.total = pyo.Objective(expr=sum(c * model.x[j] for j, c in enumerate([-1, 0, -2])))
    solver = plugin_solver(model)
    assert list(solver.blocks[0].held) == [-1, 0, -2]
    assert list(solver.solve([-1, -0.1, -2]).x) == [0, 1, 1]


def two_blocks(shipping, opening):
    model = models.transport()
    model.c = models.param(models.ROUTES, shipping)
    model.open = pyo.Var(models.PLANTS, domain=pyo.Binary)
    model.supply.deactivate()
    model.link = pyo.Constraint(models.ROUTES, rule=lambda m, i, j: m.x[i, j] <= 30 * m.open[i])
    fixed = sum(cost * model.open[i] for cost, i in zip(opening, models.PLANTS, strict=True))
    model.total = pyo.Objective(expr=sum(model.c[r] * model.x[r] for r in models.ROUTES) + fixed)
    return model


def test_one_or_both_of_two_blocks_are_uncertain():
    model, old, new = two_blocks(COSTS, [20, 30]), [20, 30], [300, 10]
    for uncertain, costs, fresh in [
        (model.c, COSTS[::-1], (COSTS[::-1], old)),
        (model.x, COSTS[::-1], (COSTS[::-1], old)),
        (model.open, new, (COSTS, new)),
        ([model.open, model.c], [new, COSTS[::-1]], (COSTS[::-1], new)),
        ([model.x, model.open], [COSTS[::-1], new], (COSTS[::-1], new)),
    ]:
        found = plugin_solver(model, uncertain).solve(costs)
        assert found.objective == approx(own_solve(two_blocks(*fresh)))


def test_single_entries_and_scalars_may_be_uncertain():
    model = knapsack()
    model.bonus = pyo.Param(initialize=0.0, mutable=True)
    model.value.expr += model.bonus * model.x[5]
    found = plugin_solver(model, [model.c[1], model.bonus, model.x[2]]).solve([20, 30, -1])
    assert found.objective == approx(own_solve(knapsack([4, 20, -1, 5.5, 3, 37.25])))


def test_a_param_without_values_takes_them_at_the_solve():
    model = knapsack()
    model.unknown = pyo.Param(ITEMS, mutable=True, within=pyo.NonNegativeReals)
    model.value.expr = pyo.sum_product(model.unknown, model.x)
    solver = plugin_solver(model)
    assert solver.solve(COSTS).objective == approx(own_solve(knapsack()))
    assert (solver.blocks[0].low, solver.blocks[0].high) == (0, np.inf)
    with pytest.raises(DataError, match="holds no values for unknown"):
        solver.solve()


def test_a_solver_is_a_snapshot_and_a_new_one_sees_edits():
    model = knapsack()
    first, plain = plugin_solver(model), own_solve(knapsack())
    for edit in (lambda: model.budget.set_value(9), lambda: model.x[5].fix(1), model.x[5].unfix):
        edit()
        assert plugin_solver(model).solve().objective == approx(own_solve(model.clone()))
        assert first.solve().objective == approx(plain)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("curvature", [0, 0.5])
def test_duals_match_pyomos(sense, curvature):
    model = pyo.ConcreteModel()
    model.x = x = pyo.Var(range(9))
    model.p = pyo.Param(initialize=2.0, mutable=True)
    model.rows = pyo.ConstraintList()
    for row in [
        x[0] >= 1,
        -2 * x[1] <= -model.p,
        x[2] + x[0] == 5,
        model.p == x[3] - x[1],
        x[4] >= 2 * x[0],
        x[1] + 3 <= x[5] - x[0],
        (1, x[6] + x[0] / 2, 9),
        (-9, -x[7], -model.p),
        x[8] == x[7] + x[6],
        x[0] + x[1] <= 100,
    ]:
        model.rows.add(row)
    cost = sum(
        c * v + curvature * v**2
        for c, v in zip([9, 8, 1, 2, 3, 4, 2, 1, 1], x.values(), strict=True)
    )
    model.total = pyo.Objective(expr=sense * cost, sense=sense)
    solution = plugin_solver(model).solve()
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    own_solve(model)
    theirs = {k: model.dual[row] for k, row in model.rows.items()}
    assert sum(abs(dual) > 0.1 for dual in theirs.values()) == 9
    assert solution.dual(model.rows).to_dict() == approx(theirs, abs=1e-4)
    assert solution.dual(model.rows[3]) == approx(theirs[3], abs=1e-4)


def test_reduced_costs_match_pyomos():
    model = knapsack(domain=pyo.Reals)
    model.rc = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    ours = plugin_solver(model).solve().reduced_costs
    own_solve(model)
    assert list(ours) == approx([model.rc[model.x[j]] for j in ITEMS])


def test_constraints_without_a_row_have_no_price():
    model = knapsack(domain=pyo.Reals)
    model.caps = pyo.Constraint(range(3), rule=lambda m, j: m.x[j] <= 0.5)
    model.x[0].fix(0.25)
    model.caps[2].deactivate()
    solution = plugin_solver(model).solve()
    duals = solution.dual(model.caps)
    assert duals[0] == 0 and duals[1] > 0 and np.isnan(duals[2])
    for wrong in (model.caps[2], model.x, None, "caps", knapsack().room):
        with pytest.raises(DataError):
            solution.dual(wrong)


CAPS = {
    "ball": lambda x, total, bound: total([v**2 for v in x]) <= bound,
    "shifted": lambda x, total, bound: total([(v - 0.2) ** 2 for v in x]) + x[0] <= bound,
    "concave": lambda x, total, bound: x[1] - (x[0] + x[2]) ** 2 - x[3] ** 2 >= 1 - bound,
    "chain": lambda x, total, bound: total([(x[j] + x[j + 1]) ** 2 for j in range(5)]) <= bound,
}


@pytest.mark.parametrize("name", CAPS)
def test_quadratic_constraints_match_cvxpy_and_their_duals_are_slopes(name):
    def solve(bound):
        model = knapsack(domain=pyo.Reals)
        model.cap = pyo.Constraint(expr=CAPS[name](list(model.x.values()), sum, bound))
        solution = plugin_solver(model).solve()
        return solution.objective, solution.dual(model.cap)

    x = cp.Variable(6, bounds=[0, 1])
    rows = [np.array(models.WEIGHTS) @ x <= 13, CAPS[name](list(x), sum, 0.3)]
    objective, dual = solve(0.3)
    assert objective == approx(cp.Problem(cp.Maximize(COSTS @ x), rows).solve(cp.CLARABEL))
    slope = (solve(0.301)[0] - solve(0.299)[0]) / 0.002
    assert slope > 0.1
    assert dual == approx(-slope if name == "concave" else slope, rel=1e-3)


def test_long_squared_sums_match_cvxpy():
    rng = np.random.default_rng(0)
    loadings, costs = rng.normal(size=(3, 150)), rng.normal(size=150)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(150), bounds=(0, 1))
    mine, theirs = np.array(list(model.x.values())), cp.Variable(150, bounds=[0, 1])

    def parts(x):
        risk = (loadings[0] @ x - 1) ** 2 + 2 * (loadings[1] @ x) ** 2
        return costs @ x - risk, (loadings[2] @ x - 30) ** 2 + x[0] ** 2 <= 4

    model.value = pyo.Objective(expr=parts(mine)[0], sense=pyo.maximize)
    model.cap = pyo.Constraint(expr=parts(mine)[1])
    objective, cap = parts(theirs)
    solution = plugin_solver(model).solve()
    assert solution.objective == approx(
        cp.Problem(cp.Maximize(objective), [cap]).solve(cp.CLARABEL)
    )
    assert solution.dual(model.cap) == approx(cap.dual_value, rel=1e-3)
    assert list(solution.values) == [model.x]


def test_an_expression_may_be_nested_beyond_the_recursion_limit():
    model = knapsack()
    model.growth = pyo.Param(initialize=0.001, mutable=True)
    total = model.value.expr
    for _ in range(3000):
        total = total * (1 + model.growth) + model.x[0] * 0
    model.value.expr = total
    assert plugin_solver(model).solve().objective == approx(own_solve(knapsack()) * 1.001**3000)


@pytest.mark.parametrize("penalty", [0, 1])
def test_memory_is_linear(penalty):
    def peak(n):
        model = pyo.ConcreteModel()
        model.x, model.c = pyo.Var(range(n)), pyo.Param(range(n), mutable=True, initialize=1)
        model.rows = pyo.Constraint(range(1, n), rule=lambda m, j: m.x[j] >= m.x[j - 1])
        model.total = pyo.Objective(
            expr=pyo.sum_product(model.c, model.x) + penalty * (sum(model.x.values()) - 1) ** 2
        )
        tracemalloc.start()
        try:
            read(model)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4000) < 13 * peak(400)


def test_load_writes_values_and_nothing_else():
    model, _ = models.cost_on_a_fixed_variable(COSTS)
    model.unused = pyo.Var(initialize=7)
    before = fingerprint(model)
    solution = plugin_solver(model).solve()
    solution.load()
    assert [v.value for v in model.x.values()] == list(solution.x)
    assert model.unused.value == solution.values[model.unused] == 7
    for j in (0, 3, 4, 5):
        model.x[j].value = None
    assert fingerprint(model) == before


def test_load_writes_nothing_once_a_variable_is_fixed_elsewhere():
    model = knapsack()
    solution = plugin_solver(model).solve()
    model.x[5].fix(1 - solution.x[5])
    before = fingerprint(model)
    with pytest.raises(ModelError, match=r"x\[5\]' is now fixed"):
        solution.load()
    assert fingerprint(model) == before


def test_an_interrupted_load_is_undone(monkeypatch):
    model = knapsack()
    model.x.set_values(dict.fromkeys(ITEMS, 0))
    solution, kind, calls = plugin_solver(model).solve(), type(model.x[0]), iter(range(100))
    assert solution.x[:5].any()
    write = kind.set_value

    def interrupted(*arguments, **options):
        if next(calls) == 5:
            raise KeyboardInterrupt
        write(*arguments, **options)

    monkeypatch.setattr(kind, "set_value", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solution.load()
    assert not any(v.value for v in model.x.values())


def test_the_form_pickles_with_its_names_and_without_the_model():
    model, _ = models.dictionary(COSTS)
    data = pickle.dumps(plugin_solver(model).form)
    form = pickle.loads(data)
    assert (form.column_name(4), form.row_name(2)) == ("x[east,a]", "demand[c]")
    assert b"pyomo.core" not in data


def test_a_pickled_solver_answers_for_its_copy_of_the_model():
    model = knapsack(domain=pyo.Reals)
    solver = plugin_solver(model)
    price = solver.solve().dual(model.room)
    twin, copy = pickle.loads(pickle.dumps((model, solver)))
    assert copy.solve().dual(twin.room) == approx(price)
    copy.solve().load()
    assert objective_of(twin) == approx(solver.solve().objective)
    assert model.x[0].value is None
