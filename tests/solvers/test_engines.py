"""Every registered engine, on every family of forms that it accepts, against cold solves."""

import pickle
import pkgutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from debias_solvers import InfeasibleError, SolverOptions
from debias_solvers.engines import registry
from tests.solvers.families import CURVED, LINEAR, draw_costs, untidy
from tests.solvers.forms import PivotingLP, cold_curved_solve, cold_solve

KINDS = [
    pkgutil.resolve_name(f"debias_solvers.engines.{path}")
    for path in registry.STRUCTURED + registry.GENERAL
] + [PivotingLP]


def seeded(families, examples):
    def decorate(test):
        test = given(rng=st.integers(0, 2**32).map(np.random.default_rng))(test)
        test = settings(
            max_examples=examples,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )(test)
        return pytest.mark.parametrize("family", families, ids=lambda f: f.__name__)(test)

    return decorate


def engines(form):
    found = [engine for kind in KINDS if (engine := kind.detect(form, SolverOptions()))]
    assert found
    return found


def objective(form, costs, x):
    return costs @ form.exposure_at(x) + form.certain_objective(x)


def moved(costs, j, value):
    return np.where(np.arange(len(costs)) == j, value, costs)


def cold_range(form, costs, j, value):
    """The least and the most ``y[j]`` among optima with cost j at ``value``, from either side."""
    return [
        form.exposure_at(cold_solve(form, moved(costs, j, value + side)))[j]
        for side in (1e-5, -1e-5)
    ]


def assert_optimal(engine, costs, found, best, tolerance=1e-7):
    form, x = engine.form, found.x
    slack = tolerance * (1 + abs(form.rows) @ np.abs(x) + abs(form.rows).sum(axis=1))
    assert (form.row_lower - slack <= form.rows @ x).all(), engine.name
    assert (form.rows @ x <= form.row_upper + slack).all(), engine.name
    assert np.allclose(x, np.clip(x, form.lower, form.upper), atol=tolerance), engine.name
    assert np.allclose(x[form.integer], np.round(x[form.integer]), atol=1e-9), engine.name
    assert np.allclose(found.y, form.exposure_at(x)), engine.name
    expected = pytest.approx(objective(form, costs, best), rel=tolerance, abs=10 * tolerance)
    assert objective(form, costs, x) == expected, engine.name


def test_each_engine_accepts_some_family():
    forms = [family(np.random.default_rng(seed)) for family in LINEAR + CURVED for seed in range(4)]
    idle = [k for k in KINDS if not any(k.detect(form, SolverOptions()) for form in forms)]
    assert not idle, "add a family that these engines accept"


@seeded(LINEAR, 8)
def test_solves_agree_with_cold_highs(family, rng):
    form = untidy(family(rng), rng)
    batch = [draw_costs(family, form, rng, tied) for tied in (False, True, True, False)]
    batch.append(np.zeros(form.n_costs))
    best = [cold_solve(form, costs) for costs in batch]
    for engine in engines(form):
        for found in ([*map(engine.solve, batch)], [*engine.solve_batch(iter(batch))]):
            for costs, optimum, x in zip(batch, found, best, strict=True):
                assert_optimal(engine, costs, optimum, x)


@seeded(CURVED, 8)
def test_curved_solves_agree_with_cold_clarabel(family, rng):
    form = untidy(family(rng), rng)
    batch = rng.normal(size=(3, form.n_costs))
    for engine in engines(form):
        for costs, found in zip(batch, engine.solve_batch(batch), strict=True):
            assert_optimal(engine, costs, found, cold_curved_solve(form, costs), 1e-6)


@seeded(LINEAR, 4)
def test_probes_agree_with_cold_highs(family, rng):
    """Where the optimum is unique the two sides coincide, and otherwise they bracket the answer."""
    form = untidy(family(rng), rng)
    costs = draw_costs(family, form, rng, tied=rng.random() < 0.4)
    index = rng.integers(form.n_costs, size=6)
    values = costs[index] + rng.choice([-1.5, -1, -0.3, 0.3, 1, 1.5], 6)
    low, high = np.transpose(
        [cold_range(form, costs, j, value) for j, value in zip(index, values, strict=True)]
    )
    for engine in engines(form):
        answers = engine.probe(engine.solve(costs), index, values)
        assert np.allclose(answers, np.clip(answers, low, high), atol=1e-6), engine.name


@seeded(LINEAR, 3)
def test_breakpoints_rebuild_the_step_function(family, rng):
    form = untidy(family(rng), rng)
    costs = draw_costs(family, form, rng, tied=rng.random() < 0.4)
    asked = rng.permutation(form.n_costs)[:3]
    reach = 1.4 * np.isin(np.arange(form.n_costs), asked)
    points = [(j, costs[j] + move) for j in asked for move in rng.uniform([-1.4, 0], [0, 1.4])]
    truth = [form.exposure_at(cold_solve(form, moved(costs, j, at)))[j] for j, at in points]
    for engine in engines(form):
        base = engine.solve(costs)
        steps = engine.breakpoints(base, costs - reach, costs + reach)
        assert (steps.drop > 0).all() and np.isin(steps.index, asked).all(), engine.name
        assert (abs(steps.cost - costs[steps.index]) <= 1.4 + 1e-9).all(), engine.name
        for j, below, above, y_below, y_above in zip(
            asked, points[::2], points[1::2], truth[::2], truth[1::2], strict=True
        ):
            inside = (steps.index == j) & (below[1] < steps.cost) & (steps.cost < above[1])
            assert steps.drop[inside].sum() == pytest.approx(y_below - y_above, abs=1e-6)
            # The optimal value is the integral of y[j], which pins down the places of the steps.
            area = y_above * (above[1] - below[1])
            area += steps.drop[inside] @ (steps.cost[inside] - below[1])
            ends = [moved(costs, j, at) for _, at in (below, above)]
            first, last = (objective(form, c, engine.solve(c).x) for c in ends)
            assert area == pytest.approx(last - first, abs=1e-6), engine.name


@seeded(LINEAR, 4)
def test_duals_prove_optimality_and_ranges_hold(family, rng):
    form = untidy(family(rng), rng)
    form = replace(form, integer=np.zeros_like(form.integer))
    costs = draw_costs(family, form, rng, tied=rng.random() < 0.4)
    for engine in engines(form):
        at = engine.solve(costs)
        engine.solve(draw_costs(family, form, rng))
        found = engine.sensitivity(at)
        gradient = form.rows.T @ found.row_duals + found.reduced_costs
        assert np.allclose(gradient, form.column_costs(costs), atol=1e-6), engine.name
        duals, values = np.r_[found.row_duals, found.reduced_costs], np.r_[form.rows @ at.x, at.x]
        bounds = np.where(
            duals > 0, np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
        )
        active = np.abs(duals) > 1e-7
        assert np.allclose(values[active], bounds[active], atol=1e-5), engine.name
        j = rng.integers(form.n_costs)
        assert found.cost_low[j] <= costs[j] + 1e-9 and costs[j] - 1e-9 <= found.cost_high[j]
        for end in np.clip([found.cost_low[j], found.cost_high[j]], costs[j] - 2, costs[j] + 2):
            edge = moved(costs, j, end)
            assert_optimal(engine, edge, at, cold_solve(form, edge))


@seeded(LINEAR + CURVED, 3)
def test_answers_after_a_restart_ignore_history_and_pickling(family, rng):
    form = untidy(family(rng), rng)
    costs, *batch = (draw_costs(family, form, rng, tied=True) for _ in range(5))
    index = np.arange(form.n_costs)[:4]

    def answers(engine, start):
        engine.restart(start)
        solved = [found.x for found in engine.solve_batch(batch)]
        return np.concatenate([*solved, engine.probe(start, index, costs[index] + 1)])

    for engine in engines(form):
        start = engine.solve(costs)
        first = answers(engine, start)
        engine.solve(1e3 * draw_costs(family, form, rng))
        assert np.array_equal(first, answers(engine, start)), engine.name
        assert np.array_equal(first, answers(*pickle.loads(pickle.dumps((engine.fresh(), start)))))


@seeded(LINEAR, 3)
def test_the_unit_of_cost_does_not_matter(family, rng):
    form = untidy(family(rng), rng)
    costs = draw_costs(family, form, rng)
    best = cold_solve(form, costs)
    index = np.arange(form.n_costs)[:4]
    values = costs[index] + rng.uniform(-1.5, 1.5, len(index))
    reference = engines(form)[-1]
    probed = reference.probe(reference.solve(costs), index, values)
    for unit in (1e-6, 1e6):
        for engine in engines(replace(form, linear=unit * form.linear)):
            at = engine.solve(unit * costs)
            assert_optimal(reference, costs, at, best)
            assert np.allclose(engine.probe(at, index, unit * values), probed, atol=1e-6)


@seeded(LINEAR, 1)
def test_an_infeasible_form_is_never_solved(family, rng):
    form = family(rng)
    costs = draw_costs(family, form, rng)
    column_costs = form.column_costs(costs)
    beyond = column_costs @ cold_solve(form, costs) - 1
    form = replace(
        form,
        rows=sp.vstack([form.rows, sp.csr_array(column_costs[None])], format="csr"),
        row_lower=np.r_[form.row_lower, -np.inf],
        row_upper=np.r_[form.row_upper, beyond],
    )
    for kind in KINDS:
        with pytest.raises(InfeasibleError):
            (
                kind.detect(form, SolverOptions()) or registry.build_engine(form, SolverOptions())
            ).solve(costs)
