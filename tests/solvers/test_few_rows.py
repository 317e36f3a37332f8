"""The few-row and pick-one engines at sizes that reach their cores, against general solvers."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from debias_solvers import InfeasibleError, SolverOptions
from debias_solvers.engines import jit
from debias_solvers.engines.few_rows import groups, linear, lockstep
from debias_solvers.engines.registry import build_engine
from tests.solvers.families import untidy
from tests.solvers.forms import cold_solve, make_form
from tests.solvers.test_curved import assert_optimal


def seeded(examples):
    draws = given(rng=st.integers(0, 2**32).map(np.random.default_rng))
    fixed = settings(derandomize=True, deadline=None, max_examples=examples, database=None)
    return lambda test: fixed(draws(test))


def engine_for(form, name=None, kind="auto"):
    engine = build_engine(form, SolverOptions(), kind)
    assert name in (None, engine.name)
    return engine


def coupling(rng, m, inside):
    """Rows of several kinds that hold at ``inside``: one-sided, ranged and equalities."""
    shape = m, len(inside)
    rows = (
        rng.random(shape),
        rng.normal(size=shape),
        rng.lognormal(0, 2, shape) * (rng.random(shape) < 0.5),
        rng.integers(0, 4, shape).astype(float),
    )[rng.integers(4)]
    below, above = np.array([(np.inf, 0), (0, np.inf), (0, 0), (2, 2)])[rng.integers(4, size=m)].T
    return rows, rows @ inside - below, rows @ inside + above


def boxed(rng, n):
    lower = rng.integers(-2, 2, n) * rng.integers(2) / 3
    upper = lower + rng.choice([1, 1, 1, 0, 7.7], n)
    inside = lower + (upper - lower) * (rng.random(n) < rng.choice([0.03, 0.3]))
    return make_form(*coupling(rng, rng.integers(1, 7), inside), lower, upper)


def grouped(rng, n, m=None):
    """Ragged groups, of which some may stay empty, and a few columns in no group."""
    owner = rng.permutation(np.arange(n) % (n // 4)) - 2
    owner[rng.random(n) < 0.1] //= 2
    owner = np.unique(np.maximum(owner, -1), return_inverse=True)[1] - 1
    member = sp.csr_array(owner == np.arange(owner.max() + 1)[:, None], dtype=float)
    weight = rng.choice([1, 1, 2.0], n)
    inside = np.where(owner < 0, 0.5, 1 / np.bincount(owner + 1)[owner + 1]) / weight
    rows, low, high = coupling(rng, rng.integers(1, 4) if m is None else m, inside)
    least = rng.choice([1, 1, -np.inf], member.shape[0])
    rows = sp.vstack([member * weight, sp.csr_array(rows)])
    return make_form(rows, np.r_[least, low], np.r_[np.ones(len(least)), high])


def uncoupled(rng, n):
    return grouped(rng, n, 0)


LINEAR = {boxed: "few-rows", grouped: "groups", uncoupled: "groups"}
families = pytest.mark.parametrize("family", LINEAR, ids=lambda family: family.__name__)


@pytest.fixture(autouse=True, scope="module")
def small_groups_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "SMALL_COLUMNS", 0)
        yield


def assert_best(form, costs, at):
    activity, slack = form.rows @ at.x, 1e-9 * abs(form.rows).sum(axis=1)
    assert ((form.row_lower - slack <= activity) & (activity <= form.row_upper + slack)).all()
    assert ((form.lower - 1e-12 <= at.x) & (at.x <= form.upper + 1e-12)).all()
    best = form.column_costs(costs) @ cold_solve(form, costs)
    assert form.column_costs(costs) @ at.x == pytest.approx(best, rel=1e-8, abs=1e-7)


@families
@seeded(10)
def test_batches_are_optimal(family, rng):
    n = int(rng.choice([150, 1200]))
    form = untidy(family(rng, n), rng)
    smooth, whole = rng.normal(rng.choice([0, -8]), size=n), rng.integers(-2, 3, n).astype(float)
    batch = [smooth, whole, np.zeros(n), smooth * rng.lognormal(0, 2, n)]
    engine = engine_for(form, LINEAR[family])
    for costs, at in zip(batch, engine.solve_batch(batch), strict=True):
        assert_best(form, costs, at)


@families
@seeded(8)
def test_probes_breakpoints_and_ranges_match_highs(family, rng):
    n = 160
    form = untidy(family(rng, n), rng)
    exposure = sp.diags_array(rng.choice([1, -2, 0.5, 0], n), format="csr")
    form = replace(form, exposure=exposure, linear=rng.normal(size=n))
    costs, index = rng.normal(size=n), np.tile(np.arange(n), 2)
    low, high = costs - rng.exponential(size=n), costs + rng.exponential(size=n)
    ours, theirs = engine_for(form, LINEAR[family]), engine_for(form, kind="highs")
    at, reference = ours.solve(costs), theirs.solve(costs)
    expected = theirs.probe(reference, index, np.r_[low, high])
    np.testing.assert_allclose(ours.probe(at, index, np.r_[low, high]), expected, atol=1e-6)

    def moments(steps):
        return [np.bincount(steps.index, steps.drop * steps.cost**p, n) for p in range(3)]

    expected = moments(theirs.breakpoints(reference, low, high))
    np.testing.assert_allclose(moments(ours.breakpoints(at, low, high)), expected, atol=1e-5)
    ranges = ours.sensitivity(at)
    ends = np.clip([ranges.cost_low, ranges.cost_high], costs - 9, costs + 9)
    inside = theirs.probe(reference, index, (costs + 0.999 * (ends - costs)).ravel())
    np.testing.assert_allclose(inside, at.y[index], atol=1e-6)


@families
@seeded(4)
def test_thresholds_are_the_breakpoints_of_the_priced_problem(family, rng):
    form, costs = family(rng, 160), rng.normal(size=160)
    engine = engine_for(form, LINEAR[family])
    at = engine.solve(costs)
    kept = form.n_rows - engine.coupling_rows
    duals = engine.sensitivity(at).row_duals
    priced = replace(
        form,
        linear=-duals[kept:] @ form.rows[kept:],
        rows=form.rows[:kept],
        row_lower=form.row_lower[:kept],
        row_upper=form.row_upper[:kept],
    )
    reference = engine_for(priced, kind="highs")
    expected = reference.breakpoints(reference.solve(costs), costs - 1, costs + 1)
    found = engine.thresholds(at, costs - 1, costs + 1)
    for power in (0, 1):
        sums = (np.bincount(s.index, s.drop * s.cost**power, 160) for s in (found, expected))
        np.testing.assert_allclose(*sums, atol=1e-6)


@families
@seeded(8)
def test_curved_answers_are_optimal_and_match_finite_differences(family, rng):
    n = int(rng.choice([60, 600]))
    form = untidy(family(rng, n), rng).with_curvature(rng.choice([0.05, 2]) * rng.uniform(1, 3, n))
    engine, costs = engine_for(form, "few-rows-qp"), rng.normal(size=n)
    engine.solve(3 * rng.normal(size=n))
    at = engine.solve(costs)
    assert_optimal(form, at, engine.sensitivity(at))

    general, slopes = engine_for(form, "qp", "highs"), engine.slopes(at)
    index = np.r_[np.argsort(slopes)[:3], rng.integers(n, size=5)]
    reference, values = general.solve(costs), costs[index] + rng.normal(size=8)
    expected = general.probe(reference, index, values)
    np.testing.assert_allclose(engine.probe(at, index, values), expected, atol=1e-6)
    change = general.probe(reference, index, costs[index] + 1e-5) - reference.y[index]
    np.testing.assert_allclose(slopes[index], change / 1e-5, atol=1e-2, rtol=1e-3)


def test_large_models_need_no_general_solver_and_few_re_solves(monkeypatch):
    monkeypatch.delattr(linear.Linear, "_hand_over")
    rng = np.random.default_rng(3)
    for family in (boxed, grouped):
        form, costs = family(rng, 8000), rng.normal(size=8000)
        engine = engine_for(form, LINEAR[family])
        at = engine.solve(costs)
        assert_best(form, costs, at)
        engine.breakpoints(at, costs - 0.3, costs + 0.3)
        assert engine.solves < 80


@pytest.mark.parametrize("family", [boxed, grouped])
def test_compiling_changes_no_digit(family, monkeypatch):
    rng = np.random.default_rng(2)
    form, batch = family(rng, 2500), [rng.normal(size=2500), rng.integers(-9, 9, 2500) / 7]
    answers = []
    for steps in (np.inf, 0):
        monkeypatch.setattr(jit, "INTERPRETED_STEPS", steps)
        answers.append([at.x for at in engine_for(form, LINEAR[family]).solve_batch(batch)])
    np.testing.assert_array_equal(*answers)


def test_a_solve_with_no_proof_goes_to_highs(monkeypatch):
    rng = np.random.default_rng(0)
    form, costs, index = boxed(rng, 30), rng.normal(size=30), np.arange(30)
    engine = engine_for(form, "few-rows")
    native = engine.solve(costs)
    expected = engine.probe(native, index, -costs)
    monkeypatch.setattr(lockstep, "ATTEMPTS", 0)
    at = engine.solve(costs)
    assert at.state.vertex is None
    np.testing.assert_allclose(at.state.duals, native.state.duals, atol=1e-7)
    np.testing.assert_allclose(engine.probe(at, index, -costs), expected, atol=1e-7)


@pytest.mark.parametrize("curvature", [None, 1.0])
def test_rows_that_no_decision_meets_are_infeasible(curvature):
    rows = np.random.default_rng(0).random((2, 5000))
    form = make_form([*rows, rows.sum(axis=0)], [-np.inf, -np.inf, 200.01], [100, 100, np.inf])
    form = form if curvature is None else form.with_curvature(np.full(5000, curvature))
    with pytest.raises(InfeasibleError):
        engine_for(form).solve(np.linspace(-1, 1, 5000))


@pytest.mark.parametrize(
    ("rows", "low", "high", "name"),
    [
        (np.ones((1, 12)), -np.inf, 3.7, "few-rows"),
        ([[2] * 12, [-1] * 5 + [0] * 7, [1, 1, 1] + [0] * 9], [0, -3, 0], [13, 0, 2], "few-rows"),
        (np.kron(np.eye(4), np.ones(3)), 1, 1, "groups"),
        (
            [*np.kron(np.eye(4), np.ones(3)), np.ones(12)],
            [1, 1, 1, 1, 4],
            [1, 1, 1, 1, 4],
            "groups",
        ),
        (np.kron(np.eye(4), [1, 1, 2]), -np.inf, 1, None),
        (np.kron([[1, 1, 0], [0, 1, 1], [1, 0, 1]], np.ones(4)), -np.inf, 3, "highs-milp"),
        ([[1, 2, 3] * 4], -np.inf, 7.5, "highs-milp"),
    ],
    ids=["top-k", "nested", "groups", "redundant", "half amounts", "odd cycle", "knapsack"],
)
def test_integer_models_are_taken_only_on_integral_polytopes(rows, low, high, name):
    rng = np.random.default_rng(0)
    form = make_form(rows, low, high, integer=True)
    engine = engine_for(untidy(form, rng), name)
    for costs in rng.normal(-1, size=(5, 12)):
        at = engine.solve(costs)
        assert np.array_equal(at.x, np.round(at.x))
        assert_best(form, costs, at)


def test_a_small_model_never_loads_the_compiler():
    script = """
import sys, numpy as np, debias_solvers
rng = np.random.default_rng(1)
solver = debias_solvers.polyhedron(rng.random((5, 100)), np.full(5, 5.0))
costs = rng.normal(size=(500, 100))
list(solver.solve_batch(costs))
solver.breakpoints(costs[0] - 1, costs[0] + 1, costs[0])
assert solver.engine.name == "few-rows"
list(debias_solvers.polyhedron(rng.random((20, 100)), np.full(20, 5.0)).solve_batch(costs))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
