"""The quadratic and conic engines and the KKT system, against CVXPY and finite differences."""

from dataclasses import replace
from unittest import mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from debias_solvers import plugin_solver
from debias_solvers.engines.curved.active_set import ActiveSet
from debias_solvers.engines.curved.interior import Interior
from debias_solvers.engines.kkt import KKT
from debias_solvers.engines.registry import build_engine
from debias_solvers.errors import InfeasibleError, ModelError, SolveError, UnboundedError
from debias_solvers.options import SolverOptions
from tests.solvers.forms import make_form

seeds = given(st.integers(0, 2**32 - 1))
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def general(form, **options):
    return build_engine(form, SolverOptions(**options), "highs")


def random_qp(rng, singular=False):
    """Feasible, with equality, ranged, redundant, scaled and singleton rows."""
    n, m = rng.integers(2, 14), rng.integers(1, 5)
    rows = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.7)
    rows = np.vstack([rows, rows[0] + rows[-1], np.eye(n)[:1]])
    inside = rows @ rng.random(n)
    below, above = rng.choice([0, 0.3, np.inf], (2, m + 2))
    factor = 10.0 ** rng.integers(-3, 4, m + 2)
    root = rng.normal(size=(n // 2 if singular else n + 2, n))
    return make_form(
        rows * factor[:, None],
        (inside - below) * factor,
        (inside + above) * factor,
        quadratic=sp.csc_array(root.T @ root / n),
    )


def assert_optimal(form, at, duals):
    """The KKT conditions, which prove optimality without another solver."""
    gradient = form.column_costs(at.costs) + form.quadratic @ at.x
    size = np.abs(gradient).max() + np.abs(at.costs).max()
    np.testing.assert_allclose(
        duals.row_duals @ form.rows + duals.reduced_costs, gradient, atol=1e-7 * size
    )
    norms = abs(form.rows).sum(axis=1) + 1e-30
    for values, lower, upper, multipliers, unit in (
        (at.x, form.lower, form.upper, duals.reduced_costs, 1.0),
        (form.rows @ at.x, form.row_lower, form.row_upper, duals.row_duals, norms),
    ):
        for side, slack in ((1, values - lower), (-1, upper - values)):
            assert (slack / unit > -1e-8).all()
            assert ((slack / unit)[side * multipliers > 0] < 1e-6).all()


@seeded
@seeds
@pytest.mark.parametrize("singular", [False, True])
def test_warm_solves_meet_the_kkt_conditions(singular, seed):
    rng = np.random.default_rng(seed)
    form, unit = random_qp(rng, singular), 10.0 ** rng.integers(-8, 9)
    form = replace(form, quadratic=unit * form.quadratic)
    engine = general(form)
    for spread in (1, 10, 0.1, 1):
        at = engine.solve(unit * spread * rng.normal(size=form.n_costs))
        assert_optimal(form, at, engine.sensitivity(at))


@seeded
@seeds
def test_slopes_and_probes_match_cold_solves(seed):
    rng = np.random.default_rng(seed)
    form = random_qp(rng)
    n = form.n_columns
    form = replace(form, exposure=sp.csr_array(np.eye(n) - (rng.random((n, n)) < 0.1) / 2))
    engine, costs = general(form), rng.normal(size=n)
    at = engine.solve(costs)

    def cold(moves):
        return np.array([engine.fresh().solve(costs + e * moves).y @ e for e in np.eye(n)])

    np.testing.assert_allclose(engine.slopes(at), (cold(1e-5) - at.y) / 1e-5, rtol=1e-4, atol=1e-4)
    moves = rng.normal(size=n)
    np.testing.assert_allclose(
        engine.probe(at, np.arange(n), costs + moves), cold(moves), atol=1e-8
    )


def test_a_new_cost_frees_a_bound():
    engine = general(make_form(np.ones((1, 3)), 1, 1, quadratic=sp.eye_array(3, format="csc")))
    np.testing.assert_allclose(engine.solve(np.array([0, 0, 5.0])).x, [0.5, 0.5, 0], atol=1e-12)
    np.testing.assert_allclose(engine.solve(np.array([0, 0, -0.3])).x, np.r_[7, 7, 16] / 30)


def test_a_large_sparse_system_gives_the_least_squares_inverse():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(900, 4)) * [1, 10, 1e3, 1e-2]
    target = rng.normal(size=900)
    hessian = sp.diags_array(np.r_[np.zeros(4), np.full(900, 1 / 900)], format="csc")
    rows = sp.hstack([features, -sp.eye_array(900)])
    form = make_form(rows, target, target, -np.inf, np.inf, quadratic=hessian)
    engine = general(form)
    at = engine.solve(np.zeros(904))
    np.testing.assert_allclose(at.x[:4], np.linalg.lstsq(features, target)[0], rtol=1e-7)
    inverse = KKT(form, at, engine.sensitivity(at)).solve(np.eye(904, 4))[:4]
    np.testing.assert_allclose(inverse, 900 * np.linalg.inv(features.T @ features), rtol=1e-7)


def test_a_load_along_a_flat_direction_has_no_answer():
    form = make_form(np.zeros((0, 2)), lower=-9, upper=9, quadratic=sp.csc_array(np.ones((2, 2))))
    engine = general(form)
    at = engine.solve(np.ones(2))
    moves = KKT(form, at, engine.sensitivity(at)).solve(np.array([[1.0, 1], [1, 0]]))
    assert moves[:, 0].sum() == pytest.approx(1)
    assert np.isnan(moves[:, 1]).all()


CONSTRAINTS = {
    "variance cap": lambda x, a: [cp.sum_squares(a @ x) <= 0.4, cp.sum(x) == 1, x >= 0],
    "slack cone": lambda x, a: [cp.norm(x) <= 1, cp.norm(a @ x) <= 100],
    "apex": lambda x, a: [10 * cp.norm(x[:2]) <= x[2], cp.norm(x) <= 1],
    "exponential": lambda x, a: [cp.sum(cp.exp(a @ x)) + cp.sum(cp.exp(-x)) <= 14],
    "power": lambda x, a: [cp.PowCone3D(x[0], x[1], x[2] + 1, 0.3), cp.norm(x) <= 2],
    "semidefinite": lambda x, a: [
        np.eye(4)
        + sum(
            x[j] * (np.outer(a[j, :4], a[j - 1, :4]) + np.outer(a[j - 1, :4], a[j, :4]))
            for j in range(5)
        )
        >> 0,
        cp.norm(x) <= 3,
    ],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_conic_derivatives_match_finite_differences(name, seed):
    rng = np.random.default_rng(seed)
    x, cost = cp.Variable(5), cp.Parameter(5, value=rng.normal(size=5))
    constraints = CONSTRAINTS[name](x, rng.normal(size=(5, 5)) / 2)
    problem = cp.Problem(cp.Minimize(cost @ x + 0.3 * cp.sum_squares(x)), constraints)
    solver = plugin_solver(problem)
    engine, form = solver.engine, solver.form
    at = engine.solve(cost.value)

    def exact(costs):
        """An interior-point answer has too few digits for a difference quotient."""
        cost.value = costs
        problem.solve(solver="SCS", eps=1e-12)
        return x.value

    assert engine.name == "conic"
    np.testing.assert_allclose(at.y, exact(at.costs), atol=1e-3)

    moved = [[exact(at.costs + s * e) for e in np.eye(5)] for s in (5e-4, -5e-4)]
    expected = np.subtract(*moved) / 1e-3
    loads = form.exposure.T.toarray()
    jacobian = -loads.T @ KKT(form, at, engine.sensitivity(at)).solve(loads)
    np.testing.assert_allclose(jacobian, expected, atol=1e-3)
    np.testing.assert_allclose(engine.slopes(at), np.diag(expected), atol=1e-3)


def portfolio(kind, rng, n=12):
    x, cost = cp.Variable(n), cp.Parameter(n, value=rng.normal(size=n))
    root = rng.normal(size=(n + 3, n)) / n
    level = 1.5 * np.linalg.norm(root.mean(axis=1))
    risk, budget = cp.sum_squares(root @ x), [cp.sum(x) == 1, x >= 0]
    term, constraints = {
        "variance cap": (0, [*budget, risk <= level**2]),
        "norm cap": (0, [cp.sum(x) == 1, cp.norm(root @ x) <= level]),
        "norm in the objective": (9 * cp.norm(root @ x), budget),
        "two caps and a risk term": (risk, [*budget, risk <= level**2, cp.norm(x - 1 / n) <= 0.3]),
        "slack cap": (0, [*budget, risk <= 100]),
        "apex": (4 * cp.norm(x[:3]), [cp.norm(x) <= 1]),
    }[kind]
    return cp.Problem(cp.Minimize(cost @ x + term), constraints), cost, x


@pytest.mark.parametrize(
    "kind",
    [
        "variance cap",
        "norm cap",
        "norm in the objective",
        "two caps and a risk term",
        "slack cap",
        "apex",
    ],
)
def test_second_order_cones_are_solved_warm_and_exactly(kind, monkeypatch):
    rng = np.random.default_rng(0)
    problem, cost, x = portfolio(kind, rng)
    solver, centre = plugin_solver(problem, cost), cost.value
    cold = mock.Mock(side_effect=Interior.solve)
    monkeypatch.setattr(Interior, "solve", lambda *arguments: cold(*arguments))
    for _ in range(12):
        cost.value = centre + 0.5 * rng.normal(size=len(centre))
        problem.solve(solver="SCS", eps=1e-11)
        atol = 1e-4 if kind == "apex" else 1e-7
        np.testing.assert_allclose(solver.solve(cost.value).x, x.value, atol=atol)
    assert cold.call_count <= 3 or kind == "apex"


@pytest.mark.parametrize("wealth", [1e-3, 1e3, 1e8])
@pytest.mark.parametrize("factors", [1, 2])
def test_a_variance_cap_gives_the_same_shares_in_any_currency(factors, wealth):
    rng = np.random.default_rng(1)
    roots, batch = rng.normal(size=(factors, 18, 15)) / 15, rng.normal(size=(4, 15))
    level = 2 * np.sum(roots.mean(axis=2) ** 2)

    def shares(total):
        x, cost = cp.Variable(15, nonneg=True), cp.Parameter(15, value=batch[0])
        risk = sum(cp.sum_squares(root @ x) for root in roots)
        constraints = [cp.sum(x) == total, risk <= level * total**2]
        solver = plugin_solver(cp.Problem(cp.Minimize(cost @ x), constraints), cost)
        return [solver.solve(costs).x / total for costs in batch]

    np.testing.assert_allclose(shares(wealth), shares(1.0), atol=1e-7)


def test_failures_name_their_cause():
    hessian = sp.diags_array([1.0, 0.0], format="csc")
    form = make_form([[1, 1]], 3, quadratic=hessian)
    with pytest.raises(InfeasibleError):
        general(form).solve(np.ones(2))
    with pytest.raises(UnboundedError, match=r"along x\[1\]\."):
        general(replace(form, upper=np.full(2, np.inf))).solve(-np.ones(2))
    with pytest.raises(SolveError, match="time limit"):
        general(form, time_limit=1e-9).solve(np.ones(2))
    with pytest.raises(ModelError, match="Integer variables together with quadratic"):
        build_engine(replace(form, integer=np.ones(2, bool)), SolverOptions())


def test_warm_starts_that_keep_failing_are_seldom_tried(monkeypatch):
    rng, tries = np.random.default_rng(0), mock.Mock(return_value=None)
    form = random_qp(rng)
    engine, batch = general(form), rng.normal(size=(20, form.n_costs))
    exact = [found.x for found in general(form).solve_batch(batch)]
    monkeypatch.setattr(ActiveSet, "solve", tries)
    assert np.allclose([found.x for found in engine.solve_batch(batch)], exact, atol=1e-4)
    assert tries.call_count == len(batch) + 3  # each cold solve is polished too
