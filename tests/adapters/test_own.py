"""``solver=`` runs the user's solver on a private model, and takes only proven optima."""

import itertools
import pickle
import shutil

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.opt import SolverResults, SolverStatus, TerminationCondition
from pytest import approx

from debias_solvers import (
    DataError,
    InfeasibleError,
    ModelError,
    SolveError,
    UnboundedError,
    plugin_solver,
)
from tests.adapters.pyomo_models import (
    COSTS,
    ITEMS,
    STYLES,
    WEIGHTS,
    fingerprint,
    knapsack,
    objective_of,
    own_solve,
    plainly_written,
    violation,
)

OTHER = np.array([8.0, 2.5, 3.0, 7.5, 1.0, 9.25])


def enumerate_binaries(model, pick=min, sos=True):
    """Try every value of the free binary variables, and leave the best in the model."""
    free = [v for v in model.component_data_objects(pyo.Var) if v.is_binary() and not v.fixed]
    for variable in model.component_data_objects(pyo.Var):
        if variable.has_lb() and variable.lb == variable.ub:
            variable.set_value(variable.lb)
    sense = next(model.component_data_objects(pyo.Objective, active=True)).sense
    sets = list(model.component_data_objects(pyo.SOSConstraint)) if sos else []

    def put(values):
        for variable, value in zip(free, values, strict=True):
            variable.set_value(value)
        crowded = any(sum(v.value for v in one.get_variables()) > 1 for one in sets)
        return violation(model) < 1e-9 and not crowded

    points = itertools.product([0, 1], repeat=len(free))
    put(pick((sense * objective_of(model), values) for values in points if put(values))[1])
    return objective_of(model)


class Enumerator:
    """A Pyomo solver for any small binary model. Its options make it misbehave."""

    def __init__(self):
        self.options = {}

    def available(self, exception_flag=True):
        return True

    def solve(self, model, load_solutions=True):
        enumerate_binaries(model, self.options.get("pick", min), self.options.get("sos", True))
        self.options.get("then", id)(model)
        results = SolverResults()
        results.solver.status = SolverStatus[self.options.get("status", "ok")]
        results.solver.termination_condition = TerminationCondition[
            self.options.get("condition", "optimal")
        ]
        return results


@pytest.fixture(autouse=True, scope="module")
def enumerator():
    pyo.SolverFactory.register("enumerator")(Enumerator)
    yield
    pyo.SolverFactory.unregister("enumerator")


def linear(m):
    return pyo.sum_product(m.c, m.x)


OBJECTIVES = {
    "logarithm": lambda m: sum(m.c[j] * pyo.log(1 + m.x[j] + m.mix / 9) for j in ITEMS),
    "risk": lambda m: linear(m) - 9 * pyo.sqrt(1 + sum(m.x[j] ** 2 * j for j in ITEMS)),
    "congestion": lambda m: sum((m.c[j] - 4) * m.x[j] / (m.two - m.x[j - 1]) for j in range(1, 6)),
    "cost on a square": lambda m: sum(9 * m.x[j] - m.c[j] * m.x[j] ** 2 for j in ITEMS),
    "cubic": lambda m: linear(m) - m.c[0] * m.x[0] * m.x[3] * m.x[4],
    "nested": lambda m: linear(m) - pyo.exp(m.mix / 2) ** 2 + m.x[4] * pyo.cos(m.mix),
    "quadratic": lambda m: linear(m) - sum(m.x.values()) ** 2,
}
CONSTRAINTS = {
    "exponential": lambda m: pyo.Constraint(expr=pyo.exp(m.mix) + m.x[3] <= 2.5),
    "bilinear": lambda m: pyo.Constraint(expr=m.x[0] * m.x[4] + m.x[3] * m.two == 2),
    "ordered set": lambda m: pyo.SOSConstraint(var=m.x, index=[0, 3, 4], sos=1),
}


def nonlinear(name, costs, domain=pyo.Binary):
    m = knapsack(costs, domain)
    m.two = pyo.Var()
    m.two.fix(2)
    m.mix = pyo.Expression(expr=m.x[0] + m.budget * m.x[4] / 10)
    if name in OBJECTIVES:
        m.value.expr = OBJECTIVES[name](m)
    else:
        m.extra = CONSTRAINTS[name](m)
    return m


@pytest.mark.parametrize("name", [*OBJECTIVES, *CONSTRAINTS])
def test_nonlinear_parts_reach_the_solver(name):
    model = nonlinear(name, COSTS)
    with pytest.raises(ModelError, match="solver="):
        plugin_solver(model, model.c)
    before = fingerprint(model)
    solver = plugin_solver(model, model.c, solver="enumerator")
    assert solver.solve(OTHER).objective == approx(enumerate_binaries(nonlinear(name, OTHER)))
    solution = solver.solve()
    assert fingerprint(model) == before
    assert [variable.name for variable in solution.values if variable is not model.two] == ["x"]
    solution.load()
    assert objective_of(model) == approx(solution.objective)
    assert solution.objective == approx(enumerate_binaries(nonlinear(name, COSTS)))


def test_the_private_model_is_a_snapshot_that_pickles():
    model = nonlinear("risk", COSTS)
    model.x[3].fix(1)
    solver = plugin_solver(model, model.x, solver="enumerator")
    solver.solve()
    model.budget, fresh = 1, nonlinear("risk", OTHER)
    fresh.x[3].fix(1)
    engine = pickle.loads(pickle.dumps(solver.engine))
    assert solver.solve(OTHER).objective == approx(enumerate_binaries(fresh))
    assert list(engine.solve(-OTHER).y) == [v.value for v in fresh.x.values()]


@pytest.mark.skipif(shutil.which("ipopt") is None, reason="Ipopt is not installed")
@pytest.mark.parametrize("name", ["logarithm", "risk", "cost on a square", "exponential"])
def test_ipopt(name):
    model, fresh = nonlinear(name, COSTS, pyo.Reals), nonlinear(name, OTHER, pyo.Reals)
    pyo.SolverFactory("ipopt").solve(fresh)
    found = plugin_solver(model, model.c, solver="ipopt").solve(OTHER)
    assert found.objective == approx(objective_of(fresh), abs=1e-5)


@pytest.mark.parametrize("solver", ["highs", "appsi_highs", "HIGHS", "SCIPY"])
@pytest.mark.parametrize("name", ["price_less_cost", "huge_offset", "partly_integer", "gdp_hull"])
def test_free_solvers_on_pyomo_models(name, solver, capfd):
    found = plugin_solver(*STYLES[name](COSTS), solver=solver).solve(OTHER)
    assert found.objective == approx(own_solve(plainly_written(STYLES[name](OTHER)[0])), abs=1e-6)
    assert capfd.readouterr() == ("", "")


def test_a_solver_object_lends_its_options_and_is_not_run():
    theirs = pyo.SolverFactory("enumerator")
    theirs.options["pick"], theirs.solve = max, None
    assert plugin_solver(knapsack(), solver=theirs).solve().objective == 0


CONVEX = {
    "quadratic": lambda x: (cp.quad_form(x, np.eye(6) + 0.5), []),
    "second order": lambda x: (cp.norm(x - 0.2), [cp.norm(x[:3]) <= 0.6, cp.norm(x[3:]) <= 0.9]),
    "exponential": lambda x: (-cp.sum(cp.entr(x)), [cp.log_sum_exp(x) <= 2.2]),
    "semidefinite": lambda x: (9 * cp.sigma_max(cp.reshape(x, (2, 3), order="C")), []),
    "power": lambda x: (0, [cp.PowCone3D(x[0], x[2], x[4] + 0.1, 0.3)]),
    "general power": lambda x: (0, [cp.PowConeND(x[:3], x[4] + 0.1, np.array([0.2, 0.3, 0.5]))]),
}


def convex(name, costs, **attributes):
    x = cp.Variable(6, **attributes)
    penalty, more = CONVEX[name](x) if name else (0, [])
    rows = [x >= 0, x <= 1, np.array(WEIGHTS) @ x <= 13, *more]
    return cp.Problem(cp.Maximize(costs @ x - penalty), rows)


@pytest.mark.parametrize(
    ("name", "solver"), [*((name, "CLARABEL") for name in CONVEX), ("quadratic", "osqp")]
)
def test_cvxpy_solvers(name, solver):
    problem = convex(name, cp.Parameter(6, value=COSTS))
    found = plugin_solver(problem, solver=solver).solve(OTHER)
    assert found.objective == approx(convex(name, OTHER).solve(cp.CLARABEL), rel=1e-4)
    assert problem.variables()[0].value is None and problem.status is None


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_cost_does_not_matter(unit):
    solver = plugin_solver(convex(None, COSTS, boolean=True), solver="HIGHS")
    assert solver.solve(unit * OTHER).objective / unit == approx(own_solve(knapsack(OTHER)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"condition": "maxTimeLimit"}, "'maxTimeLimit', which proves no optimum"),
        ({"condition": "locallyOptimal"}, "proves no optimum"),
        ({"condition": "feasible"}, "proves no optimum"),
        ({"status": "warning"}, "with a warning"),
        ({"then": lambda m: 1 / 0}, r"failed \(division by zero\)"),
        ({"then": lambda m: m.x[1].set_value(0.5, True)}, r"x\[1\] the value 0.5"),
        ({"then": lambda m: m.x[1].set_value(np.nan, True)}, "not finite"),
        ({"sos": False}, "ignored an SOS constraint"),
    ],
)
def test_only_proven_optima_count(settings, message):
    solver = plugin_solver(nonlinear("ordered set", COSTS), solver=("enumerator", settings))
    with pytest.raises(SolveError, match=message):
        solver.solve([9, 1, 1, 9, 9, 1])


def test_a_false_claim_of_optimality_is_exposed_by_another_solution():
    solver = plugin_solver(knapsack(), solver=("enumerator", {"pick": max}))
    solver.solve(COSTS)
    with pytest.raises(SolveError, match="another of its decisions beats"):
        solver.solve(-COSTS)


def test_limits_reach_the_solver():
    problem = convex("second order", COSTS)
    for solver, options in [(("SCS", {"max_iters": 2}), None), ("CLARABEL", {"time_limit": 1e-9})]:
        with pytest.raises(SolveError, match="proves no optimum"):
            plugin_solver(problem, solver=solver, solver_options=options).solve()
    with pytest.raises(DataError, match=r"cannot pass time_limit.*own name"):
        plugin_solver(knapsack(), solver="enumerator", solver_options={"time_limit": 5}).solve()


@pytest.mark.parametrize("solver", ["highs", "CLARABEL"])
def test_infeasible_and_unbounded(solver):
    model = knapsack(domain=pyo.Reals)
    model.budget = -1
    with pytest.raises(InfeasibleError):
        plugin_solver(model, solver=solver).solve()
    model.x.setlb(None), model.x.setub(None)
    with pytest.raises(UnboundedError):
        plugin_solver(model, solver=solver).solve()


def test_a_solver_that_cannot_take_the_model_says_so():
    for model, solver in [
        (convex("second order", COSTS, boolean=True), "CLARABEL"),
        (nonlinear("risk", COSTS), "highs"),
    ]:
        with pytest.raises(SolveError, match="takes this kind of model"):
            plugin_solver(model, solver=solver).solve()


@pytest.mark.parametrize(
    "solver", ["no_such_solver", "NO_SUCH", "mindtpy", 3, ("highs", 3), [], {}]
)
def test_unknown_solvers(solver):
    for model in (knapsack(), convex(None, COSTS)):
        with pytest.raises(DataError):
            plugin_solver(model, solver=solver)


def test_a_cost_inside_a_nonlinear_term_is_still_refused():
    model = knapsack()
    model.value.expr = pyo.log(1 + linear(model))
    with pytest.raises(ModelError, match="must be linear in an uncertain cost"):
        plugin_solver(model, solver="enumerator")


def test_duals_are_refused():
    model = knapsack(domain=pyo.Reals)
    with pytest.raises(ModelError, match="Leave out solver="):
        plugin_solver(model, solver="highs").solve().dual(model.room)
