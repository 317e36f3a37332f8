"""Models given as arrays, files and functions."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from debias_solvers import (
    DataError,
    InfeasibleError,
    ModelError,
    SizeError,
    SolveError,
    from_function,
    polyhedron,
    read_model,
)
from debias_solvers.adapters.matrices import read_polyhedron


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from(
        [np.asarray, np.asfortranarray, np.ndarray.tolist, sp.csc_matrix, sp.coo_array]
    ),
    st.booleans(),
)
def test_polyhedron_agrees_with_linprog(seed, container, maximize):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 4), rng.integers(5, 12)
    A = rng.random((m, n)) * (rng.random((m, n)) < 0.7)
    b, costs, sense = rng.uniform(0.3, 1.5, m), rng.normal(size=n), -1 if maximize else 1
    expected = linprog(sense * costs, A, b, bounds=(0, 1))
    solution = polyhedron(container(A), b, maximize).solve(costs)
    assert solution.objective == pytest.approx(sense * expected.fun)
    np.testing.assert_allclose(solution.x, expected.x, atol=1e-8)
    np.testing.assert_allclose(solution.dual(), sense * expected.ineqlin.marginals, atol=1e-8)
    reduced = expected.lower.marginals + expected.upper.marginals
    np.testing.assert_allclose(solution.reduced_costs, sense * reduced, atol=1e-8)


def test_polyhedron_with_one_row_or_none():
    costs = [-1, 2, -3]
    np.testing.assert_array_equal(polyhedron([1, 1, 1], 1).solve(costs).x, [0, 0, 1])
    np.testing.assert_array_equal(polyhedron(np.empty((0, 3)), []).solve(costs).x, [1, 0, 1])
    np.testing.assert_array_equal(polyhedron([True] * 3, np.inf).solve(costs).x, [1, 0, 1])
    with pytest.raises(InfeasibleError):
        polyhedron([1, 1, 1], -1).solve(costs)


def test_polyhedron_matches_tables_by_label():
    A = pd.DataFrame([[1, 1], [4, 0]], index=["count", "weight"], columns=["u", "v"], dtype="Int64")
    solver = polyhedron(A, pd.Series({"weight": 1, "count": 1.125}), maximize=True)
    solution = solver.solve({"v": 1, "u": 3})
    assert solution.x.to_dict() == pytest.approx({"u": 0.25, "v": 0.875})
    assert solution.dual("weight") == pytest.approx(0.5)


def test_polyhedron_keeps_its_own_copy():
    A, b = np.ones((1, 2)), np.ones(1)
    solver = polyhedron(A, b)
    A[:], b[:] = 0, 5
    assert solver.solve([-1, -2]).objective == -2


@pytest.mark.parametrize(
    ("A", "b", "message"),
    [
        ([[1, np.nan]], 1, "NaN or infinity"),
        ([[1, 1]], np.nan, "b is NaN"),
        ([[1, 1]], [1, 2], r"b has shape \(2,\)"),
        ([[1, 1], [1]], 1, "not a rectangular array"),
        ([["a", "b"]], 1, "must hold real numbers"),
        (sp.csr_array([[1j]]), 1, "must be real"),
        (None, 1, "a row for each constraint"),
        (np.ones((2, 2, 2)), 1, "a row for each constraint"),
        (pd.DataFrame([[1, 1]], columns=["u", "u"]), 1, "repeats the label 'u'"),
    ],
)
def test_polyhedron_refuses_bad_data(A, b, message):
    with pytest.raises(DataError, match=message):
        polyhedron(A, b)


def test_polyhedron_is_lean():
    A = np.random.default_rng(0).random((5, 100_000))
    tracemalloc.start()
    read_polyhedron(A, 1.0, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * A.nbytes


# Twelve chairs, then tables until the wood runs out: 360 + 13 * 100 + 7.5.
MPS = """NAME PLAN
OBJSENSE
    MAX
ROWS
 N  profit
 L  wood
 G  staff
COLUMNS
    chairs  profit  30   wood  2
    chairs  staff   1
    tables  profit  100  wood  50
    spare   staff   1
RHS
    rhs  wood    674  staff  3
    rhs  profit  -7.5
RANGES
    range  staff  20
BOUNDS
 UP bound  chairs  12
ENDATA
"""
LP = """Maximize
 profit: 30 chairs + 100 tables + 7.5
Subject To
 wood: 2 chairs + 50 tables <= 699
Bounds
 chairs <= 12
General
 tables
End
"""
SENSE = "OBJSENSE\n    MAX\n"


def written(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.mps", MPS),
        ("integer.lp", LP),
        ("CAPITALS é.MPS", MPS),
        ("packed.mps.gz", gzip.compress(MPS.encode(), mtime=0)),
        ("windows.lp", "\ufeff" + LP.replace("\n", "\r\n")),
        ("pasted.lp", LP.replace("50 tables", "50\xa0tables")),
        ("mac.mps", MPS.replace("\n", "\r")),
        ("latin1.mps", MPS.replace("spare", "späre").encode("latin1")),
        ("one_line_sense.mps", MPS.replace(SENSE, "OBJSENSE MAXIMIZE\n")),
        ("pulp.mps", "*SENSE:Maximize\n" + MPS.replace(SENSE, "")),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_files_as_people_save_them(name, content, tmp_path, capfd):
    solution = read_model(written(tmp_path, name, content)).solve()
    assert solution.objective == pytest.approx(1667.5)
    assert solution.x.to_dict() == pytest.approx({"chairs": 12, "tables": 13})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("typo.mps", MPS.replace("100  wood", "100  wod"), "wod"),
        ("twice.mps", MPS.replace("staff   1", "wood 1", 1), "duplicate"),
        ("comma.mps", MPS.replace("674", "674,5"), "674,5"),
        ("cut.mps", MPS[: MPS.index("BOUNDS")], "whole MPS or LP file"),
        ("constant.lp", LP.replace("50 tables", "50 tables + 9"), "constant on the left"),
        ("wide.mps", MPS.encode("utf-16"), "UTF-16"),
        ("empty.mps", "", "Cannot read"),
        ("cut.mps.gz", gzip.compress(MPS.encode(), mtime=0)[:60], "Cannot open"),
        ("plan.txt", MPS, "Name it .mps"),
        ("semi.mps", MPS.replace("UP bound", "SC bound"), "Semi-continuous.*chairs"),
        (
            "convex.mps",
            MPS.replace("ENDATA", "QUADOBJ\n    tables tables 2\nENDATA"),
            "not concave",
        ),
    ],
    ids=lambda value: value if 5 < len(value) < 14 else "",
)
def test_a_faulty_file_is_refused_with_the_cause(name, content, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read_model(written(tmp_path, name, content))


def test_a_missing_file_is_refused(tmp_path):
    for path in (tmp_path / "absent.mps", tmp_path, None, 3):
        with pytest.raises(ModelError):
            read_model(path)


def test_a_quadratic_file(tmp_path):
    text = MPS.replace("ENDATA", "QUADOBJ\n    tables tables -20\nENDATA")
    solution = read_model(written(tmp_path, "risk.mps", text)).solve()
    assert solution.objective == pytest.approx(360 + 100 * 5 - 10 * 5**2 + 7.5)


def test_columns_and_rows_go_by_name(tmp_path):
    path = written(tmp_path, "plan.mps", MPS)
    solution = read_model(path, ["spare", "tables"]).solve({"tables": 50, "spare": 1})
    assert solution.objective == pytest.approx(360 + 650 + 11 + 7.5)
    assert solution.values["chairs"] == pytest.approx(12)
    assert solution.dual("wood") == solution.dual(0) == pytest.approx(1)
    for row in ("oak", 2, 0.5, object()):
        with pytest.raises(DataError, match="not among the model's 2 rows"):
            solution.dual(row)
    for uncertain, message in [("table", "no column 'table'"), ([], "empty"), (0, "no column 0")]:
        with pytest.raises(ModelError, match=message):
            read_model(path, uncertain)


def cheapest(costs):
    return np.arange(len(costs)) == np.argmin(costs)


def test_a_function_sees_costs_in_the_users_sense():
    solution = from_function(lambda costs: cheapest(-costs), 3, maximize=True).solve([1, 5, 2])
    assert solution.objective == 5
    with pytest.raises(ModelError, match="has no duals"):
        solution.dual()


@pytest.mark.parametrize("maximize", [False, True])
def test_a_function_with_the_other_sense_is_refused(maximize):
    sign, draws = (1 if maximize else -1), np.random.default_rng(0).normal(size=(60, 3))
    solver = from_function(lambda costs: cheapest(sign * costs), 3, maximize)
    with pytest.raises(ModelError, match=f"Pass maximize={not maximize}"):
        list(solver.solve_batch(draws))
    rough = from_function(lambda costs: cheapest(-sign * costs.round()), 3, maximize)
    assert len(list(rough.solve_batch(draws))) == 60


@pytest.mark.parametrize(("fees", "error"), [([0, 0, 0], 1e-12), ([0, 1.5, -0.25], 0.01)])
def test_a_functions_steps_allow_for_terms_of_its_own(fees, error):
    costs = np.array([1.0, 2.0, 3.0])
    solver = from_function(lambda costs: cheapest(costs + fees), 3)
    steps = solver.breakpoints(costs - 4, costs + 4, costs)
    full = costs + fees
    assert (steps.index.tolist(), steps.change.tolist()) == ([0, 1, 2], [-1, -1, -1])
    assert np.allclose(steps.cost + fees, [full[1:].min(), 1, 1], rtol=0, atol=error)


def test_a_smooth_functions_steps_are_spread_over_the_window():
    solver = from_function(lambda costs: 10 - costs, 1)
    steps = solver.breakpoints([1.0], [5.0], [3.0])
    assert np.allclose(np.histogram(steps.cost, 4, (1, 5), weights=steps.change)[0], -1)


def test_a_function_may_reuse_or_reorder_its_arrays():
    answer = np.zeros(3)

    def in_place(costs):
        answer[:], costs[:] = cheapest(costs), 0
        return answer

    for solve in (in_place, lambda costs: pd.Series(cheapest(costs))[::-1]):
        first, second = from_function(solve, 3).solve_batch([[1, 2, 3], [6, 5, 4]])
        assert (first.x.tolist(), first.objective, second.objective) == ([1, 0, 0], 1, 4)


@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda costs: 1 / 0, "failed with ZeroDivisionError"),
        (lambda costs: None, "returned a NoneType"),
        (lambda costs: (cheapest(costs), 1.0), "returned a tuple"),
        (lambda costs: [1, 0], r"returned shape \(2,\)"),
        (lambda costs: costs * np.nan, "NaN or infinity"),
    ],
)
def test_a_failing_function_is_reported(solve, message):
    with pytest.raises(SolveError, match=message):
        from_function(solve, 3).solve([1, 2, 3])


def test_from_function_checks_its_arguments():
    for arguments in [(None, 3), (cheapest, 0), (cheapest, 2.5), (cheapest, 3, "max")]:
        with pytest.raises(DataError):
            from_function(*arguments)
    with pytest.raises(SizeError):
        from_function(cheapest, 10**12)
