"""Stein, VGC and DualStein against cold solves and closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.optimize import Bounds, LinearConstraint, milp

import debias_opt as dbo
from benchmarks import models
from tests.stein.problems import noisy_costs, solver_of, top

FAMILIES = {
    "path": lambda seed: models.grid_path(4, seed),
    "matching": lambda seed: models.assignment(5, seed),
    "few rows": lambda seed: models.few_rows(3, 24, seed),
    "degenerate": lambda seed: models.transport(3, 5, seed),
    "general": lambda seed: models.random_lp(20, 8, seed),
    "knapsack": lambda seed: models.knapsack(1, 10, seed),
}


def cold(form, costs):
    rows = LinearConstraint(form.rows, form.row_lower, form.row_upper)
    bounds, options = Bounds(form.lower, form.upper), {"mip_rel_gap": 0}
    return milp(costs, constraints=rows, bounds=bounds, integrality=form.integer, options=options)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_stein_equals_cold_solves(family, seed):
    model, step = FAMILIES[family](seed), 0.6
    expected = cold(model.form, model.costs).fun
    for j, move in enumerate(step * np.eye(len(model.costs))):
        down, up = (cold(model.form, model.costs + side * move).x[j] for side in (-1, 1))
        expected += model.stderr[j] ** 2 * (down - up) / (2 * step)
    found = dbo.evaluate(
        solver_of(model),
        estimate=model.costs,
        stderr=model.stderr,
        cost_bounds=(-np.inf, np.inf),
        method=dbo.Stein(step=step),
    )
    assert found.value == pytest.approx(expected, abs=1e-7, rel=1e-9)


def test_stein_follows_the_policys_slope():
    model, step, tau = models.assignment(4), 1.0, 0.7
    weight = 1 / (1 + tau * model.stderr**2)
    expected = model.costs @ cold(model.form, weight * model.costs).x
    for j, move in enumerate(step * np.eye(16)):
        down, up = (cold(model.form, weight * (model.costs + s * move)).x[j] for s in (-1, 1))
        expected += model.stderr[j] ** 2 * (down - up) / (2 * step)
    found = dbo.evaluate(
        solver_of(model),
        estimate=model.costs,
        stderr=model.stderr,
        policy=dbo.Shrink(tau),
        method=dbo.Stein(step=step),
    )
    assert found.value == pytest.approx(expected, abs=1e-7)


def unconstrained(n, maximize=False):
    return dbo.polyhedron(np.zeros((0, n)), np.zeros(0), maximize=maximize)


def test_sinc_kernel_matches_its_formula():
    _, stderr, estimate = noisy_costs(40)
    u, width = estimate / stderr, 0.4
    expected = np.minimum(estimate, 0).sum() + stderr @ (np.sin(u / width) / (np.pi * u))
    method = dbo.Stein(bandwidth=width, kernel="sinc")
    found = dbo.evaluate(unconstrained(40), estimate=estimate, stderr=stderr, method=method)
    assert found.value == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, 2])
def test_vgc_equals_its_definition_by_quadrature(order):
    model, h = models.top_k(2, 5), 0.3
    solver = solver_of(model)

    def change(j, width):
        spread = np.sqrt(width**2 + 2 * width * model.stderr[j])
        moves = spread * np.linspace(-6, 6, 401)
        values = [solver.solve(model.costs + move * np.eye(5)[j]).objective for move in moves]
        return integrate.simpson(values * stats.norm.pdf(moves, scale=spread), x=moves) - base

    base = solver.solve(model.costs).objective
    slopes = [
        change(j, h) / h if order == 1 else (4 * change(j, h) - change(j, 2 * h)) / (2 * h)
        for j in range(5)
    ]
    found = dbo.evaluate(
        solver, estimate=model.costs, stderr=model.stderr, method=dbo.VGC(order, step=h)
    )
    assert found.value == pytest.approx(base - model.stderr @ slopes, abs=2e-3)


@pytest.mark.parametrize(
    ("method", "mean"),
    [
        (dbo.InSample(), 18.35),
        (dbo.VGC(step=0.464), 0.86),
        (dbo.VGC(step=0.1), 2.81),
        (dbo.VGC(step=0.01), 2.965),
    ],
)
def test_figure_1_of_the_vgc_paper(method, mean):
    """The items are separate, so a grid of quantiles gives the expected estimate."""
    copies, stderr = 500, np.sqrt(2 / 3)
    groups = [
        sign + stderr * stats.norm.ppf((np.arange(count * copies) + 0.5) / (count * copies))
        for sign, count in ((1, 14), (-1, 86))
    ]
    solver = unconstrained(100 * copies, maximize=True)
    found = dbo.evaluate(solver, estimate=np.concatenate(groups), stderr=stderr, method=method)
    assert found.value / copies == pytest.approx(mean, abs=0.01)


def test_dual_stein_counts_the_items_near_the_margin():
    _, stderr, estimate = noisy_costs(400)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, 400)
    order = np.argsort(estimate / weights)
    marginal = order[np.searchsorted(np.cumsum(weights[order]), 40)]
    gaps = (estimate - weights * estimate[marginal] / weights[marginal]) / stderr
    method = dbo.DualStein(bandwidth=0.3, kernel="box")
    found = dbo.evaluate(
        dbo.polyhedron(weights[None], [40]), estimate=estimate, stderr=stderr, method=method
    )
    assert found.stats.solves == 1
    assert found.value - found.in_sample == pytest.approx(stderr @ (abs(gaps) < 0.3) / 0.6)


def test_regularized_policy_has_an_exact_correction():
    _, stderr, estimate = noisy_costs(50)
    curvature = 2.0 * stderr**2 / stderr.max()
    x = np.clip(-estimate / curvature, 0, 1)
    found = dbo.evaluate(
        unconstrained(50),
        estimate=estimate,
        stderr=stderr,
        policy=dbo.Regularized(2.0),
        method=dbo.DualStein(),
    )
    assert found.x == pytest.approx(x, abs=1e-7)
    assert found.value == pytest.approx(estimate @ x + stderr**2 @ ((x % 1 > 0) / curvature))


@pytest.mark.parametrize("method", [dbo.Stein(), dbo.VGC(), dbo.CrossValidation(5), dbo.InSample()])
def test_a_method_without_honest_errors_gives_no_interval(method):
    _, stderr, estimate = noisy_costs(20)
    found = dbo.evaluate(top(3, 20), estimate=estimate, stderr=stderr, method=method)
    with pytest.raises(dbo.DebiasError, match="no interval"):
        found.interval()


def test_dual_stein_is_joint_stein_in_closed_form():
    _, stderr, estimate = noisy_costs(300)
    dual, joint = (
        dbo.evaluate(unconstrained(300), estimate=estimate, stderr=stderr, method=method)
        for method in (dbo.DualStein(0.5), dbo.JointStein((0.25, 1.0), pairs=1000))
    )
    assert dual.value == pytest.approx(joint.value, abs=0.05 * joint.stderr)
    assert dual.stderr == pytest.approx(joint.stderr, rel=0.05)
