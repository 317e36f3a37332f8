"""What reading a CVXPY problem keeps, leaves alone and refuses."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from debias_solvers import (
    DataError,
    InfeasibleError,
    ModelError,
    SizeError,
    UnboundedError,
    plugin_solver,
)

COSTS = np.array([3.0, 1.0, 2.0])


@pytest.fixture
def x():
    return cp.Variable(3, name="x")


@pytest.fixture
def c():
    return cp.Parameter(3, name="c", value=COSTS)


def on_simplex(objective, x, *more):
    return cp.Problem(cp.Minimize(objective), [x >= 0, cp.sum(x) == 1, *more])


def unset(shape=()):
    return cp.Parameter(shape, name="unset")


REFUSED = {
    "square": (lambda c, x: (cp.square(c) @ x,), r"not linear in the uncertain cost: see .*c"),
    "inside_norm": (lambda c, x: (cp.norm(cp.multiply(c, x)),), "not linear in the uncertain"),
    "target": (lambda c, x: (cp.sum_squares(x - c),), "not linear in the uncertain"),
    "divisor": (lambda c, x: (cp.sum(x / c),), "not linear in the uncertain"),
    "twice": (lambda c, x: (c[0] * (c @ x),), "not linear in the uncertain"),
    "threshold": (lambda c, x: (c @ x + cp.max(c),), "not linear in the uncertain"),
    "in_row": (lambda c, x: (c @ x, c @ x <= 2), "cost c also stands in the constraint c @ x <= 2"),
    "in_bound": (lambda c, x: (c @ x, x <= c), "cost c also stands in the constraint"),
    "in_cone": (lambda c, x: (c @ x, cp.SOC(c[0], x)), "cost c also stands in the constraint"),
    "in_attribute": (
        lambda c, x: (c @ x + cp.sum(cp.Variable(3, name="y", bounds=[0, c])),),
        "cost c also stands in the bounds of y",
    ),
    "unset_factor": (lambda c, x: (unset() * (c @ x),), r"Set unset\.value"),
    "unset_budget": (lambda c, x: (c @ x, x <= unset(3)), r"Set unset\.value"),
    "unset_in_norm": (lambda c, x: (c @ x + cp.norm(x - unset(3)),), r"Set unset\.value"),
    "nan_in_row": (lambda c, x: (c @ x, x[0] <= np.nan), r"x\[0\] <= nan hold NaN"),
    "nan_in_norm": (lambda c, x: (c @ x + cp.norm(x - np.nan),), "hold NaN"),
    "infinite_cost": (lambda c, x: (c @ x + np.inf * x[0],), "the objective hold NaN or infinity"),
    "infinite_row": (lambda c, x: (c @ x, x[0] == np.inf), "NaN or infinity"),
    "zero_divisor": (lambda c, x: (c @ x, x[0] / 0 <= 1), "divide by zero"),
    "concave_term": (lambda c, x: (c @ x - cp.norm1(x),), r"norm1\(x\) does not keep"),
    "bilinear": (lambda c, x: (c @ x + x[0] * x[1],), r"x\[0\] \* x\[1\] does not follow"),
    "concave_cap": (lambda c, x: (c @ x, cp.norm(x) >= 1), "does not follow CVXPY's convexity"),
    "curved_equality": (lambda c, x: (c @ x, cp.abs(x) == 1), "does not follow CVXPY's convexity"),
    "both_curvatures": (lambda c, x: (c[0] * cp.abs(x[0]) - c[1] * cp.abs(x[1]),), "does not keep"),
    "rebate_on_abs": (lambda c, x: ((c - 1) @ cp.abs(x),), r"abs\(x\) does not keep"),
    "complex": (lambda c, x: (c @ x, cp.Variable(name="z", complex=True) == 1), "z is complex"),
    "complex_data": (lambda c, x: (c @ x, 1j * x[0] == 0), "is complex"),
    "integer_risk": (
        lambda c, x: (c @ x + cp.sum_squares(x), cp.Variable(integer=True) == x[0]),
        "Integer variables together with quadratic",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_offending_part(name, c, x):
    write, message = REFUSED[name]
    objective, *more = write(c, x)
    with pytest.raises(ModelError, match=message):
        plugin_solver(on_simplex(objective, x, *more), c)


def test_uncertain_must_be_whole_leaves_of_the_problem(c, x):
    problem = on_simplex(c @ x, x)
    for uncertain, message in [
        (c[:2], "whole CVXPY Parameters or Variables"),
        (COSTS, "not a ndarray"),
        ("c", "Pass one or a list of: c, x"),
        ([], "not a list"),
        ([c, c], "lists c twice"),
        (cp.Parameter(3, name="other"), "other is not in the objective"),
        (cp.Variable(3, name="other"), "other is not in this problem"),
    ]:
        with pytest.raises(ModelError, match=message):
            plugin_solver(problem, uncertain)


def test_default_is_the_one_vector_parameter_or_else_the_one_variable(c, x):
    aversion, y = cp.Parameter(nonneg=True, value=2.0), cp.Variable(3, name="y", nonneg=True)
    for objective, name in [(c @ x, "c"), (COSTS @ x, "x")]:
        solver = plugin_solver(on_simplex(objective + aversion * cp.sum_squares(x), x))
        assert solver.blocks[0].layout.name == name
    with pytest.raises(ModelError, match="one or a list of: x, y"):
        plugin_solver(on_simplex(COSTS @ x + COSTS @ y, x))
    with pytest.raises(ModelError, match="The objective has no variable"):
        plugin_solver(on_simplex(0, x))


def test_two_blocks_of_which_one_or_both_are_uncertain(c, x):
    d, y = cp.Parameter(2, value=[5.0, 0.5]), cp.Variable(2, nonneg=True)
    problem = cp.Problem(cp.Minimize(c @ x + d @ y), [x >= 0, cp.sum(x) + cp.sum(y) == 1])
    assert plugin_solver(problem, c).solve([0.7, 4, 4]).objective == pytest.approx(0.5)
    for uncertain in ([d, c], [y, c], [y, x]):
        solution = plugin_solver(problem, uncertain).solve([[2, 3], [4, 4, 1.5]])
        assert solution.objective == pytest.approx(1.5)
        np.testing.assert_allclose(np.concatenate(solution.x), [0, 0, 0, 0, 1], atol=1e-9)


def test_an_unset_cost_is_asked_for(x):
    solver = plugin_solver(on_simplex(unset(3) @ x, x))
    assert solver.solve(COSTS).objective == pytest.approx(1)
    with pytest.raises(DataError, match="holds no values for unset"):
        solver.solve()


def test_a_zero_estimate_in_no_constraint_keeps_its_place():
    x = cp.Variable(3, bounds=[0, 1])
    solver = plugin_solver(cp.Problem(cp.Maximize(np.array([1.0, 0.0, 2.0]) @ x), [x[0] <= x[2]]))
    np.testing.assert_array_equal(solver.solve([1, 5, -3]).x, [0, 1, 0])


def test_a_symmetric_parameter_counts_each_estimate_once():
    c = cp.Parameter((2, 2), symmetric=True, value=[[1.0, 2.0], [2.0, 3.0]])
    x = cp.Variable((2, 2), bounds=[1, 2])
    solution = plugin_solver(cp.Problem(cp.Minimize(cp.vdot(c, x)))).solve()
    assert solution.objective == 8
    np.testing.assert_array_equal(solution.x, [[1, 2], [0, 1]])


def test_a_cost_on_abs_must_keep_its_sign(c, x):
    solver = plugin_solver(on_simplex(c @ cp.abs(x), x))
    with pytest.raises(DataError, match=r"c\[1\] is -1.0.*\[0.0, inf\]"):
        solver.solve([1, -1, 1])


@pytest.mark.parametrize(("atom", "exact"), [(cp.abs, np.abs), (cp.square, np.square)])
def test_exposure_to_a_convex_term_stays_exact_at_zero_cost(atom, exact, c, x):
    cap = cp.sum(atom(x)) <= 50
    problem = cp.Problem(cp.Minimize(c @ atom(x)), [x[:2] == [-2, 1.5], x[2] >= 1, cap])
    solution = plugin_solver(problem).solve([0, 0, 1])
    np.testing.assert_allclose(solution.x, exact([-2, 1.5, 1]), rtol=1e-2)
    assert solution.objective == pytest.approx(1)


def test_a_cvar_loss_is_reweighted():
    losses, n = np.random.default_rng(0).normal(size=(40, 4)), 40

    def cvar_problem(weights):
        x, level = cp.Variable(4), cp.Variable()
        return on_simplex(weights @ (level + cp.pos(losses @ x - level) / 0.2), x)

    solver = plugin_solver(cvar_problem(cp.Parameter(n, nonneg=True, value=np.full(n, 1 / n))))
    worst = np.argmax(solver.solve().x)
    left_out = np.where(np.arange(n) == worst, 0, 1 / (n - 1))
    for weights in (left_out, np.random.default_rng(1).dirichlet(np.ones(n))):
        expected = cvar_problem(weights).solve(cp.CLARABEL)
        assert solver.solve(weights).objective == pytest.approx(expected, abs=1e-7)


def test_the_form_pickles_without_the_model(c, x):
    form = plugin_solver(on_simplex(c @ x + cp.norm(x), x)).form
    data = pickle.dumps(form)
    assert b"cvxpy" not in data
    copy = pickle.loads(data)
    assert (copy.cones.matrix != form.cones.matrix).nnz == 0
    assert (copy.column_name(1), copy.row_name(0)) == ("x[1]", "constraints[1]")


def test_the_model_and_its_compile_cache_are_left_alone(c, x):
    problem = on_simplex(c @ x + cp.norm1(x - 0.1), x, cp.SOC(cp.Constant(5), x))
    value = problem.solve(cp.CLARABEL)
    cache, decision = problem._cache.param_prog, x.value.copy()
    duals = [str(constraint.dual_value) for constraint in problem.constraints]
    solution = plugin_solver(problem).solve([0, 5, 5])
    for constraint in problem.constraints:
        solution.dual(constraint)
    assert problem._cache.param_prog is cache is not None
    assert problem.value == value
    assert duals == [str(constraint.dual_value) for constraint in problem.constraints]
    np.testing.assert_array_equal(x.value, decision)
    np.testing.assert_array_equal(c.value, COSTS)
    assert problem.solve(cp.CLARABEL) == pytest.approx(value)


def test_each_solver_is_a_snapshot(c, x):
    cap = cp.Parameter(value=1.0)
    problem = on_simplex(c @ x, x, x[1] <= cap)
    assert problem.solve(cp.HIGHS) == 1
    before = plugin_solver(problem)
    cap.value, c.value = 0.25, 2 * COSTS
    assert plugin_solver(problem).solve().objective == problem.solve(cp.HIGHS) == 3.5
    assert before.solve().objective == 1


def test_load_writes_values_that_cvxpy_accepts(c):
    x = cp.Variable(3, nonneg=True)
    reading = plugin_solver(on_simplex(c @ x, x))
    reading.binding.load(np.array([-1e-9, 1, 0]))
    x.value = x.value
    np.testing.assert_array_equal(x.value, [0, 1, 0])


def test_an_interrupted_load_writes_nothing(c, x):
    class Interrupted(cp.Variable):
        def save_value(self, *args):
            raise KeyboardInterrupt

    x.value = np.full(3, 7.0)
    solution = plugin_solver(on_simplex(c @ x, x, Interrupted() == 1)).solve()
    with pytest.raises(KeyboardInterrupt):
        solution.load()
    np.testing.assert_array_equal(x.value, [7, 7, 7])


def test_lookups_of_foreign_things_are_explained(c, x):
    solution = plugin_solver(on_simplex(c @ x, x)).solve()
    for key in (x[0], "x", [x], cp.Variable(3)):
        with pytest.raises(DataError, match="not a Variable of this problem"):
            solution.values[key]
    for key in (x >= 0, None, [1]):
        with pytest.raises(DataError, match="not a constraint of this problem"):
            solution.dual(key)


def test_infeasible_and_unbounded_models(c, x):
    for more in (x >= 1, x <= -1, False):
        with pytest.raises(InfeasibleError):
            plugin_solver(on_simplex(c @ x, x, more)).solve()
    with pytest.raises(UnboundedError, match=r"x\[1\]"):
        plugin_solver(cp.Problem(cp.Minimize(c @ x), [x >= 0])).solve([1, -1, 1])


def test_threads_may_read_one_problem_at_once(c, x):
    problem = on_simplex(c @ x + cp.norm1(x - 0.2), x)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: plugin_solver(problem).solve().objective, range(12)))
    assert found == pytest.approx([problem.solve(cp.HIGHS)] * 12)


def test_structure_arrives_intact_however_it_is_written():
    c, x = cp.Parameter((3, 4), value=np.ones((3, 4))), cp.Variable((3, 4))
    sums = sp.vstack([sp.kron(sp.eye(3), np.ones((1, 4))), sp.kron(np.ones((1, 3)), sp.eye(4))])
    for rows in (
        [cp.sum(x, axis=1) == 1, cp.sum(x, axis=0) <= 1],
        [x @ np.ones(4) == 1, x.T @ np.ones(3) <= 1],
        [sum(x[i]) == 1 for i in range(3)] + [cp.sum(x[:, j]) <= 1 for j in range(4)],
    ):
        problem = cp.Problem(cp.Minimize(cp.trace(c.T @ x)), [x >= 0, *rows, 2 * x <= 2])
        form = plugin_solver(problem).form
        assert form.exposes_columns
        np.testing.assert_array_equal(form.rows.toarray(), sums.toarray())
        assert (set(form.lower), set(form.upper)) == ({0}, {1})


OBJECTIVES = {
    "multiply": lambda c, x: cp.sum(cp.multiply(c, x)),
    "vdot": cp.vdot,
    "trace": lambda c, x: cp.trace(c.T @ x / 2),
    "diagonal_of_product": lambda c, x: cp.sum(cp.diag(c @ x.T)),
    "diagonal_matrix": lambda c, x: cp.sum(cp.diag(cp.vec(c, "F")) @ cp.vec(x, "F")),
    "rows": lambda c, x: sum(c[i] @ x[i] for i in range(c.shape[0])),
    "quadratic": lambda c, x: cp.vdot(c, x) + cp.sum_squares(x),
    "norm_of_product": lambda c, x: cp.vdot(c, x) + cp.norm(x @ np.arange(c.shape[0])),
}


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_memory_is_linear(name, plain):
    from debias_solvers.adapters.cvxpy import read

    def peak_per_cost(k):
        costs, x = np.random.default_rng(0).random((k, k)), cp.Variable((k, k))
        c = cp.Constant(costs) if plain else cp.Parameter((k, k), value=costs)
        problem = on_simplex(OBJECTIVES[name](c, x), x, x @ costs[0] <= 1)
        tracemalloc.start()
        read(problem)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / k**2

    assert peak_per_cost(150) < min(1.2 * peak_per_cost(50), 1500)


def test_a_dense_coupling_past_the_limit_is_refused():
    c, x = cp.Parameter(20_000), cp.Variable(20_000)
    for objective in (cp.sum(c) * cp.sum(x), c @ (x - cp.mean(x))):
        with pytest.raises(SizeError, match="400,000,000 coefficients"):
            plugin_solver(on_simplex(objective, x))
