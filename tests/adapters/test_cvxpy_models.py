"""Models as people write them, against CVXPY's own solve of a new copy with plain numbers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from debias_solvers import plugin_solver

MODELS = {}
W = np.array([3.0, 1.0, 4.0, 2.0, 5.0, 2.5])
A = np.random.default_rng(0).uniform(0.1, 1, (3, 6))
COVARIANCE = A.T @ A + np.eye(6) / 10
SCENARIOS = np.random.default_rng(1).normal(size=(30, 6))
TIGHT = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9}


def model(shape=(6,), duals=True):
    """Registers ``build(costs) -> problem``. ``duals`` is False where they are not unique."""
    return lambda build: MODELS.setdefault(build.__name__, (build, shape, duals))


def budget(x):
    return [x >= 0, x <= 1, W @ x <= 6.2]


def most(objective, constraints):
    return cp.Problem(cp.Maximize(objective), constraints)


def least(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints)


def on_budget(name, objective, more=lambda x: [], duals=True):
    def build(c):
        x = cp.Variable(6)
        return most(objective(c, x), budget(x) + more(x))

    MODELS[name] = build, (6,), duals


def given(value, **attributes):
    return cp.Parameter(np.shape(value), value=value, **attributes)


for name, objective in {
    "dot": lambda c, x: c @ x,
    "dot_reversed": lambda c, x: x.T @ c,
    "python_sum": lambda c, x: sum(c[i] * x[i] for i in range(6)),
    "stacked": lambda c, x: cp.sum(cp.hstack([c[i] * x[i] for i in range(6)])),
    "diagonal": lambda c, x: cp.sum(cp.diag(c) @ x),
    "einsum": lambda c, x: cp.einsum("i,i->", c, x),
    "offset": lambda c, x: (c - W / 9) @ x + 1e3 - cp.sum(c),
    "second_parameter": lambda c, x: given(2.5) * (c @ x),
    "rate_times_quantity": lambda c, x: cp.multiply(given(W[::-1]), c) @ x / given(4.0),
    "affine_decision": lambda c, x: c @ (1 - x[::-1]) * -2 + c[:3] @ (A @ x),
    "shared_cost": lambda c, x: c[[0, 0, 1, 1, 2, 3]] @ x,
    "running_total": lambda c, x: c @ cp.cumsum(x),
    "risk_aversion": lambda c, x: c @ x - given(0.7, nonneg=True) * cp.quad_form(x, COVARIANCE),
    "risk_as_product": lambda c, x: c @ x - x.T @ COVARIANCE @ x,
    "risk_in_parameter": lambda c, x: c @ x - cp.quad_form(x, given(COVARIANCE, PSD=True)),
    "factor_risk": lambda c, x: c @ x - cp.sum_squares(A @ x - 0.2) - W @ cp.square(x) / 9,
    "standard_deviation": lambda c, x: c @ x - 0.8 * cp.norm(np.linalg.cholesky(COVARIANCE).T @ x),
    "turnover": lambda c, x: c @ x - 0.3 * cp.norm1(x - 0.27),
    "worst_case": lambda c, x: c @ x + cp.min(A @ x),
    "huber": lambda c, x: c @ x - cp.sum(cp.huber(x - 0.1, given(0.3, nonneg=True))),
    "entropy": lambda c, x: c @ x + cp.sum(cp.entr(x)),
    "diminishing": lambda c, x: c @ x + cp.sum(cp.sqrt(x + 0.1)) + cp.log(1 + x[0]),
    "power_cone": lambda c, x: c @ x - cp.sum(cp.power(x + 0.1, 2.7, approx=False)),
    "cvar_penalty": lambda c, x: c @ x - cp.cvar(SCENARIOS @ x, 0.8),
    "indicator": lambda c, x: c @ x - cp.transforms.indicator([x[0] + x[1] <= 0.7]),
}.items():
    on_budget(name, objective)

for name, more in {
    "norm1_cap": lambda x: [cp.norm1(x - 0.2) <= 1.3],
    "abs_cap": lambda x: [cp.abs(x - 0.3) <= 0.25],
    "max_cap": lambda x: [cp.max(A @ x) <= 1.1, cp.maximum(x[0], 2 * x[1]) <= 0.9],
    "concave_floor": lambda x: [cp.min(x[:3]) >= 0.1, cp.sum(cp.sqrt(x + 0.1)) >= 4],
    "variance_cap": lambda x: [cp.quad_form(x, COVARIANCE) <= given(2.0)],
    "sum_largest": lambda x: [cp.sum_largest(x, 2) <= 1.3],
    "second_order_cone": lambda x: [cp.SOC(0.9 + x[0] / 9, x)],
    "exponential_cone": lambda x: [cp.ExpCone(cp.sum(x) - 1, cp.Constant(1), 2 - x[0])],
    "explicit_classes": lambda x: [cp.Zero(x[0] + x[1] - 0.7), cp.NonNeg(0.6 - x[2] - x[3])],
    "infinite_bound": lambda x: [x <= np.array([np.inf, 0.5, np.inf, 0.3, np.inf, 0.4])],
    "sparse_rows": lambda x: [sp.csr_matrix(A * (A > 0.5)) @ x <= given(np.array([0.9, 1, 0.8]))],
    "rows_in_a_loop": lambda x: [A[i] @ x <= 1.1 for i in range(3)],
}.items():
    on_budget(name, lambda c, x: c @ x, more)

on_budget("fixed_entry", lambda c, x: c @ x, lambda x: [x[2] == 0.4])
on_budget("trivial_rows", lambda c, x: c @ x, lambda x: [True, x[:0] <= 1, 0 * x[0] <= 1])


def ships(x):
    return [cp.sum(x, axis=1) <= [36, 48], cp.sum(x, axis=0) >= [20, 25, 30], x >= 0]


def transport(name, objective):
    def build(c):
        x = cp.Variable((2, 3))
        return least(objective(c, x), ships(x))

    MODELS[f"transport_{name}"] = build, (2, 3), True


for name, objective in {
    "multiply": lambda c, x: cp.sum(cp.multiply(c, x)),
    "vdot": cp.vdot,
    "trace": lambda c, x: cp.trace(c.T @ x),
    "scaled_trace": lambda c, x: cp.trace(x @ c.T / 3),
    "diagonal": lambda c, x: cp.sum(cp.diag(c @ x.T)),
    "flattened": lambda c, x: cp.vec(c, "F") @ cp.vec(x, "F"),
    "by_rows": lambda c, x: sum(c[i] @ x[i, :] for i in range(2)),
    "by_entries": lambda c, x: cp.sum([c[i, j] * x[i, j] for j in range(3) for i in range(2)]),
}.items():
    transport(name, objective)


@model((2, 3))
def scalar_variables(c):
    x = [[cp.Variable(nonneg=True) for _ in range(3)] for _ in range(2)]
    return least(sum(c[i, j] * x[i][j] for i in range(2) for j in range(3)), ships(cp.bmat(x))[:2])


@model((2, 3, 2))
def three_indices(c):
    x = cp.Variable((2, 3, 2), nonneg=True)
    limits = [cp.sum(x, axis=(0, 2)) >= [1, 2, 3], cp.norm1(x[0]) <= 2.5]
    return least(cp.sum(cp.multiply(c, x)), limits)


@model((2, 1))
def cost_per_row(c):
    x = cp.Variable((2, 3))
    return least(cp.sum(cp.multiply(c + A[:2, :3], x)), ships(x))


@model(())
def one_cost(c):
    x = cp.Variable(6)
    return most(c * x[0] + np.sqrt(W[1:]) @ x[1:], budget(x))


@model()
def unconstrained_item(c):
    x, spare = cp.Variable(5), cp.Variable(bounds=[0, 1])
    return most(c[:5] @ x + c[5] * spare, [x >= 0, W[:5] @ x <= 3])


@model()
def bounds_as_attributes(c):
    x = cp.Variable(6, nonneg=True, bounds=[-1, W / 4])
    return most(c @ x, [W @ x <= 6.2])


@model()
def bounds_from_parameters(c):
    x = cp.Variable(6, bounds=[given(-0.1), 2 * given(W / 8)])
    return most(c @ x, [W @ x <= 6.2])


@model()
def bounds_beside_a_cone(c):
    x = cp.Variable(6, bounds=[given(0.1), W / 6])
    return most(c @ x, [cp.norm(x) <= 0.9])


@model()
def nonpositive(c):
    x = cp.Variable(6, nonpos=True)
    return least(c @ x, [W @ x >= -4])


@model(duals=False)
def knapsack_with_large_offset(c):
    x = cp.Variable(6, boolean=True)
    return most(c @ x + 1e6, [W @ x <= 7.2])


@model(duals=False)
def general_integers(c):
    x = cp.Variable(6, integer=True, bounds=[-1.5, 2.5])
    return most(c @ x, [W @ x <= 7.2])


@model((2, 3), duals=False)
def partly_integer(c):
    x = cp.Variable((2, 3), integer=((0, 1, 1), (1, 0, 2)), boolean=((0,), (2,)))
    return most(cp.vdot(c, x), [x >= 0, x <= 1.6, cp.vdot(W.reshape(2, 3), x) <= 19.3])


@model(duals=False)
def integers_under_abs(c):
    x = cp.Variable(6, integer=True)
    return most(c @ x, [cp.norm1(x - 0.2) <= 3.5, cp.abs(x) <= 2])


@model(duals=False)
def finite_set(c):
    x = cp.Variable(6)
    return most(c @ x, [cp.FiniteSet(x, [0, 0.3, 1.1]), W @ x <= 7.2])


@model(duals=False)
def fixed_charges(c):
    x, is_open = cp.Variable(6, nonneg=True), cp.Variable(6, boolean=True)
    return least(W / 3 @ is_open + c @ x, [x <= 2 * is_open, cp.sum(x) >= 4.5])


@model((3, 3))
def symmetric(c):
    x = cp.Variable((3, 3), symmetric=True, nonneg=True)
    return most(cp.vdot(c, x), [cp.sum(x, axis=1) <= [1, 1.7, 2.9]])


@model((3, 3))
def semidefinite(c):
    x = cp.Variable((3, 3), PSD=True)
    return most(cp.trace(c @ x), [cp.trace(x) == 1])


@model((3, 3))
def matrix_inequality(c):
    x = cp.Variable((3, 3), symmetric=True)
    return most(cp.trace(c @ x), [x >> np.eye(3) / 9, cp.trace(x) <= 1])


@model((3, 3))
def diagonal_variable(c):
    x = cp.Variable((3, 3), diag=True)
    return most(cp.vdot(c, x), [cp.diag(x) >= 0, cp.trace(x) <= 1])


@model((2, 3))
def sparse_variable(c):
    x = cp.Variable((2, 3), sparsity=([0, 0, 1, 1], [0, 2, 1, 2]), nonneg=True)
    return least(cp.vdot(c, x), ships(x)[:2])


@model()
def cost_on_abs(c):
    x = cp.Variable(6)
    return least(c @ cp.abs(x - 0.2), [A @ x == [1, -1, 2]])


@model()
def cost_on_concave_term(c):
    x = cp.Variable(6)
    return most(c @ cp.minimum(x, W / 4), [x >= 0, cp.sum(x) <= 2.1])


@model()
def cost_on_square(c):
    x = cp.Variable(6)
    return least(c @ cp.square(x), [cp.sum(x) == 2])


@model()
def long_running_total(c):
    x = cp.Variable(400, nonneg=True)
    stock = cp.cumsum(x) - np.arange(1, 401) / 100
    return least(c[np.arange(400) % 6] @ x + np.linspace(0.01, 0.02, 400) @ stock, [stock >= 0])


@model()
def perspective(c):
    x, s = cp.Variable(6), cp.Variable(nonneg=True)
    return most(c @ x - cp.perspective(cp.sum_squares(x), s) - s / 2, budget(x))


@model()
def partly_optimised(c):
    x, y = cp.Variable(6), cp.Variable()
    recourse = least(2 * y, [y >= cp.sum(x) - 1.5, y >= 0])
    return most(c @ x - cp.transforms.partial_optimize.partial_optimize(recourse, [y]), budget(x))


def own_solve(problem):
    if problem.is_mixed_integer() or cp.FiniteSet in map(type, problem.constraints):
        return problem.solve(cp.HIGHS, mip_rel_gap=0, canon_backend="SCIPY")
    return problem.solve(cp.CLARABEL, canon_backend="SCIPY", **TIGHT)


def draw(rng, shape):
    return rng.uniform(0.5, 3, shape)


@pytest.mark.filterwarnings("ignore:Reading from a sparse", "ignore:Accessing a sparse")
@pytest.mark.filterwarnings("ignore:You are solving a parameterized", "ignore:\\s*You didn.t spec")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_cvxpy_at_new_costs(name):
    build, shape, has_duals = MODELS[name]
    rng = np.random.default_rng(3)
    c = cp.Parameter(shape, value=draw(rng, shape), nonneg=True)
    problem = build(c)
    solver = plugin_solver(problem, c)
    solver.solve()
    costs = draw(rng, shape)
    solution = solver.solve(costs)

    plain = build(cp.Constant(costs))
    assert solution.objective == pytest.approx(own_solve(plain), abs=1e-6, rel=0)
    for ours, theirs in zip(problem.variables(), plain.variables(), strict=True):
        expected = theirs.value.toarray() if sp.issparse(theirs.value) else theirs.value
        np.testing.assert_allclose(solution.values[ours], expected, atol=2e-4)
    for ours, theirs in zip(problem.constraints, plain.constraints, strict=True):
        if has_duals and theirs.size:
            dual, expected = solution.dual(ours), theirs.dual_value
            pairs = (
                zip(dual, expected, strict=True) if type(expected) is list else [(dual, expected)]
            )
            for found, wanted in pairs:
                np.testing.assert_allclose(found, wanted, atol=1e-3)
                assert np.shape(found) == np.shape(wanted) or np.size(wanted) == 1

    # The exposure is what the objective gains, at this decision, when the costs move.
    solution.load()
    change = c.value - costs
    gain = problem.objective.value - solution.objective
    assert np.sum(change * solution.x) == pytest.approx(gain, abs=1e-5)
    assert pickle.loads(pickle.dumps(solver)).solve(costs).objective == pytest.approx(
        solution.objective
    )


@pytest.mark.parametrize("name", ["dot", "offset", "turnover", "factor_risk", "transport_trace"])
def test_a_variable_stands_for_its_linear_coefficients(name):
    build, shape, _ = MODELS[name]
    rng = np.random.default_rng(4)
    first, second = draw(rng, shape), draw(rng, shape)
    problem, shift = build(cp.Constant(first)), W / 9 if name == "offset" else 0
    solver = plugin_solver(problem)
    np.testing.assert_allclose(solver.blocks[0].held, np.ravel(first - shift))
    plain = build(cp.Constant(second))
    own_solve(plain)
    np.testing.assert_allclose(
        solver.solve(second - shift).x, plain.variables()[0].value, atol=1e-5
    )
