"""One random problem gives one answer: by each library's own solve, and by ours from each."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

from debias_solvers import InfeasibleError, UnboundedError, plugin_solver, polyhedron, read_model
from tests.adapters.cross_models import Problem, problems
from tests.adapters.pyomo_models import own_solve, plainly_written


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None)


def cvxpy_solve(problem):
    if problem.is_lp():
        return problem.solve(cp.HIGHS, mip_rel_gap=0, presolve="off")
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


@examples(120)
@given(problems(), st.sampled_from(["auto", "highs"]))
def test_both_libraries_agree_with_their_own_solves(problem, engine):
    moved = replace(problem, costs=problem.costs[::-1] + 0.3)
    reference, _, x, _ = moved.cvxpy()
    objective = cvxpy_solve(reference)
    assert own_solve(plainly_written(moved.pyomo()[0])) == approx(objective, abs=1e-5)
    for model, uncertain, variable, _ in (problem.cvxpy(), problem.pyomo()):
        solver = plugin_solver(model, uncertain, engine)
        assert solver.blocks[0].held == approx(problem.costs)
        solver.solve()
        found = solver.solve(moved.costs)
        assert found.objective == approx(objective, abs=1e-5)
        assert np.asarray(found.values[variable]) == approx(x.value, abs=1e-3)
        exposure = x.value if moved.exposure is None else moved.exposure @ x.value + moved.shift
        assert np.asarray(found.x) == approx(exposure, abs=1e-3)


@examples(60)
@given(problems(kinds=("linear", "quadratic")))
def test_duals_match_each_librarys_own(problem):
    model, uncertain, _, rows = problem.cvxpy()
    found = plugin_solver(model, uncertain).solve()
    cvxpy_solve(model)
    assert [found.dual(row) for row in rows] == approx([row.dual_value for row in rows], abs=1e-4)

    model, uncertain, _, rows = problem.pyomo()
    found = plugin_solver(model, uncertain).solve()
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    own_solve(plainly_written(model))
    assert [found.dual(row) for row in rows] == approx([model.dual[row] for row in rows], abs=1e-4)


@examples(80)
@given(problems(kinds=("linear", "integer"), solvable=False, plain=True))
def test_files_agree_too_and_so_do_models_without_an_optimum(tmp_path_factory, problem):
    path = tmp_path_factory.getbasetemp() / "problem.mps"
    readers = [
        lambda: read_model(path, problem.write(path)),
        lambda: plugin_solver(*problem.cvxpy()[:2]),
        lambda: plugin_solver(*problem.pyomo()[:2]),
    ]
    # The optimum inside a huge box moves with the box only if the problem is unbounded.
    boxes = (replace(problem, upper=np.minimum(problem.upper, size)) for size in (1e5, 2e5))
    objective, farther = (cvxpy_solve(box.cvxpy()[0]) for box in boxes)
    feasible = np.isfinite(objective)
    for read in readers:
        if feasible and objective == approx(farther, abs=1e-5):
            assert read().solve().objective == approx(objective, abs=1e-5)
        else:
            with pytest.raises(UnboundedError if feasible else InfeasibleError):
                read().solve()


@examples(30)
@given(st.integers(1, 4), st.integers(2, 30), st.sampled_from([1, -1]), st.integers(0, 2**16))
def test_a_polyhedron_is_the_same_problem(m, n, sense, seed):
    rng = np.random.default_rng(seed)
    A, b, costs = rng.uniform(-0.3, 1, (m, n)), rng.uniform(0.05, 0.2, m) * n, rng.normal(size=n)
    zeros = np.zeros(n)
    problem = Problem(
        costs, None, zeros, zeros, 0.0, None, A, b - np.inf, b, zeros, zeros + 1, zeros > 0, sense,
        as_parameter=bool(seed % 2), bounds_as_rows=bool(seed % 3),
    )  # fmt: skip
    expected = linprog(sense * costs, A, b, bounds=(0, 1)).x
    for solver in (
        polyhedron(A, b, maximize=sense == -1),
        plugin_solver(*problem.cvxpy()[:2]),
        plugin_solver(*problem.pyomo()[:2]),
    ):
        assert np.asarray(solver.solve(costs).x) == approx(expected, abs=1e-7)
