"""EstimateThenOptimize on models, against cold CVXPY solves at estimates that NumPy makes."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy import stats

from benchmarks import oic_models as models
from debias_opt.influence import (
    Covariance,
    Distribution,
    EstimateThenOptimize,
    FirstOrder,
    Mean,
    Regression,
    oic,
)
from debias_solvers import DataError
from debias_solvers.adapters.loss.cvxpy_score import Score
from tests.oic.checks import LOO, correction, sample_costs, solve

D = 4
x = cp.Variable(D)
BUDGET = [cp.sum(x) == 1, x >= 0]
TILT = np.array([3.0, 0, 0, 0])  # it keeps the first asset at its bound


def least(objective, constraints=BUDGET):
    return cp.Problem(cp.Minimize(objective), constraints)


# From the mean and the covariance, as Parameters or as numbers, to the model.
SHAPES = {
    "long-only": lambda m, c: least(cp.quad_form(x, c) - (m - TILT) @ x),
    "maximised": lambda m, c: cp.Problem(cp.Maximize(m @ x - 0.3 * cp.quad_form(x, c)), BUDGET),
    "shrunken": lambda m, c: least(
        cp.quad_form(x, cp.psd_wrap(0.7 * c + np.eye(D))) + cp.sum_squares(x) - m[::-1] @ x
    ),
    "tracking": lambda m, c: least(cp.quad_form(x - 0.25, c) - m @ x),
    "lasso": lambda m, c: least(cp.quad_form(x, c) - m @ x + 0.5 * cp.norm1(x), []),
    "target": lambda m, c: least(cp.quad_form(x, c), [*BUDGET, m @ x >= 0.7]),
    "exact target": lambda m, c: least(cp.quad_form(x, c), [cp.sum(x) == 1, m @ x == 0.9]),
    "moving bounds": lambda m, c: least(
        cp.quad_form(x, c), [cp.sum(x) == m[0] + 1, x[3] >= m[3], x[0] + x[1] <= m[1] / 9]
    ),
    "two floors": lambda m, c: least(cp.quad_form(x, c) + TILT @ x, [*BUDGET, x[0] >= m[0] - 0.3]),
    "ball": lambda m, c: least(cp.quad_form(x, c) - 9 * m @ x, [cp.norm(x) <= 0.4]),
    "kinked": lambda m, c: least(cp.quad_form(x, c) - cp.abs(m - 0.3) @ x),
}
KINKED = "two floors", "kinked"  # within a sample's reach of the first mean


def procedure(shape, returns):
    mean, covariance = cp.Parameter(D), cp.Parameter((D, D), PSD=True)
    estimates = {mean: Mean(returns), covariance: Covariance(returns)}
    score = cp.square(returns @ x) - returns @ x
    return EstimateThenOptimize(SHAPES[shape](mean, covariance), estimates, score)


def cold_score(shape, returns, sample, weight):
    """A sample's score when it has this weight in the estimates, and the others have 1."""
    weights = np.where(np.arange(len(returns)) == sample, weight, 1.0)
    size = np.count_nonzero(weights)
    covariance = np.cov(returns.T, aweights=weights, ddof=0) * size / (size - 1)
    solve(SHAPES[shape](weights @ returns / weights.sum(), (covariance + covariance.T) / 2))
    gain = returns[sample] @ x.value
    return gain**2 - gain


def draw(n):
    returns = models.returns(np.random.default_rng(0), n, D)
    return returns - returns.mean(axis=0) + [0.31, 0.5, 0.8, 1.2]


@pytest.mark.parametrize("shape", SHAPES)
def test_leave_one_out_matches_cold_solves(shape):
    returns = draw(14)
    expected = np.mean([cold_score(shape, returns, i, 0) for i in range(14)])
    assert oic(procedure(shape, returns), method=LOO).value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in KINKED])
def test_the_derivative_takes_one_solve(shape):
    returns = draw(60)
    result = oic(procedure(shape, returns), method=FirstOrder())
    expected = [
        (cold_score(shape, returns, i, 0.95) - cold_score(shape, returns, i, 1.05)) / 0.1
        for i in range(5)
    ]
    assert sample_costs(result, np.zeros(60))[:5] == pytest.approx(expected, rel=5e-3, abs=1e-4)
    assert result.stats.solves == 1


@pytest.mark.parametrize("method", [FirstOrder(), LOO])
def test_a_target_in_pyomo_matches_cvxpy(method):
    returns, m, assets = draw(30), pyo.ConcreteModel(), range(D)
    m.mean, m.cov = pyo.Param(assets, mutable=True), pyo.Param(assets, assets, mutable=True)
    m.x = pyo.Var(assets, within=pyo.NonNegativeReals)
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.target = pyo.Constraint(expr=sum(m.mean[a] * m.x[a] for a in assets) >= 0.7)
    m.risk = pyo.Objective(expr=sum(m.cov[a, b] * m.x[a] * m.x[b] for a in assets for b in assets))
    estimates = [(m.mean, Mean(returns)), (m.cov, Covariance(returns))]
    fitted = EstimateThenOptimize(m, estimates, lambda v: (g := returns @ v[m.x]) ** 2 - g)
    found, expected = (oic(p, method=method) for p in (fitted, procedure("target", returns)))
    assert found.value == pytest.approx(expected.value)
    assert found.stats.solves == expected.stats.solves


@pytest.mark.parametrize("outlier", [8, 1e4])
def test_the_default_refits_a_sample_with_much_leverage(outlier):
    returns = draw(25)
    returns[0] *= outlier
    result = oic(procedure("long-only", returns))
    expected = np.mean([cold_score("long-only", returns, i, 0) for i in range(25)])
    assert result.method == LOO and result.value == pytest.approx(expected, rel=1e-4)


def test_a_refit_may_pass_the_fitted_bounds_of_a_variable():
    values, capacity = draw(20)[:, 0], cp.Parameter()
    level = cp.Variable(bounds=[None, capacity])
    problem = cp.Problem(cp.Minimize(cp.square(level - 9)))
    fitted = EstimateThenOptimize(
        problem, {capacity: Mean(values)}, lambda v: (v[level] - values) ** 2
    )
    assert oic(fitted, method=LOO).value == pytest.approx(values.var() * (20 / 19) ** 2)
    assert correction(oic(fitted, method=FirstOrder())) == pytest.approx(2 * values.var() / 20)


def test_columns_in_two_orders_are_refused():
    frame = pd.DataFrame(draw(9), columns=list("abcd"))
    estimates = Mean(frame), Covariance(frame[list("dcba")])
    parameters = cp.Parameter(D), cp.Parameter((D, D), PSD=True)
    pairs, score = dict(zip(parameters, estimates, strict=True)), draw(9) @ x
    with pytest.raises(DataError, match="different orders"):
        EstimateThenOptimize(SHAPES["long-only"](*parameters), pairs, score)
    with pytest.raises(DataError, match="different orders"):
        EstimateThenOptimize(lambda m, c: np.linalg.solve(c, m), estimates, lambda w: frame @ w)


def test_a_tie_owes_nothing_to_the_sample_that_is_left_out():
    """Without the first sample the assets are twins, and nothing says that one is safer."""
    returns = np.repeat(draw(12)[:, :1], 2, axis=1)
    returns[0] = 1, 9
    covariance, w = cp.Parameter((2, 2), PSD=True), cp.Variable(2, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, covariance)), [cp.sum(w) == 1])
    fit = EstimateThenOptimize(problem, {covariance: Covariance(returns)}, returns @ w).fit()
    assert fit.costs[0] < 2 and fit.leave_one_out(np.array([0])) == pytest.approx([5], rel=1e-3)


def test_regression_with_a_feature_that_one_sample_has():
    returns = draw(15)
    features = np.c_[np.random.default_rng(1).standard_normal(15), np.arange(15) == 3]
    design, mean = np.c_[np.ones(15), (features - features.mean(0)) / features.std(0)], []
    for i in range(15):
        fitted = np.linalg.lstsq(np.delete(design, i, 0), np.delete(returns, i, 0))[0]
        solve(least(cp.sum_squares(x) - design[i] @ fitted @ x))
        mean.append(-returns[i] @ x.value)
    forecast = cp.Parameter(D)
    problem = least(cp.sum_squares(x) - forecast @ x)
    estimates = {forecast: Regression(features, returns)}
    result = oic(EstimateThenOptimize(problem, estimates, -returns @ x))
    assert result.value == pytest.approx(np.mean(mean), rel=1e-5) and correction(result) > 0


@pytest.mark.parametrize("n", [15, 201])
@pytest.mark.parametrize(
    ("family", "fixed"),
    [(stats.norm, {}), (stats.gamma, {"loc": 0}), (stats.laplace, {}), (stats.expon, {})],
)
def test_a_distribution_without_a_sample_is_scipys_fit(family, fixed, n):
    demand = np.random.default_rng(0).gamma(6, 15, n)
    estimate = Distribution(family, demand, **fixed)
    for i in (0, demand.argmin(), demand.argmax()):
        expected = family(*family.fit(np.delete(demand, i), **{f"f{k}": 0 for k in fixed}))
        found = estimate.value(estimate.without(i), None)
        assert found.ppf([0.2, 0.9]) == pytest.approx(expected.ppf([0.2, 0.9]), rel=1e-6)


@pytest.mark.parametrize("n", [D, 30])
def test_paired_scores_match_cvxpy(n):
    rng, level = np.random.default_rng(0), cp.Variable()
    table, prices = rng.standard_normal((n, D)), rng.standard_normal(n)
    covered = [
        cp.pos(-table @ x - level) / 0.1 + level,
        cp.multiply(prices, x @ table.T) + cp.quad_form(x, np.eye(D) + 1) + cp.norm1(x - level),
        cp.huber(table[:, :2] @ x[1:3], 0.5) + 2 * cp.sum_squares(x) + cp.norm(table[:2] @ x),
        cp.minimum(x[0], prices) - cp.logistic(table @ cp.abs(x)) + cp.mean(x) + table[0] @ x,
    ]
    beyond = [cp.sum(cp.maximum(table, x[None, :]), axis=1), prices + cp.max(x)]
    values = {x: rng.standard_normal((3, D)), level: rng.standard_normal(3)}
    samples, problem = np.array([2, 0, 3]), least(cp.sum(x) + level)
    for score in covered:
        expected = []
        for i, x.value, level.value in zip(samples, *values.values(), strict=True):
            expected.append(score.value[i])
        assert Score(problem, score).paired(values, samples) == pytest.approx(expected)
    assert all(Score(problem, score).paired(values, samples) is None for score in beyond)


def test_the_size_of_an_estimate_in_pyomo():
    sample = np.random.default_rng(0).normal(size=15)
    sample += 0.02 - sample.mean()
    m = pyo.ConcreteModel()
    m.mean, m.x = pyo.Param(mutable=True, initialize=0), pyo.Var()
    m.cost = pyo.Objective(expr=m.x**2 - 2 * abs(m.mean) * m.x)
    procedure = EstimateThenOptimize(m, [(m.mean, Mean(sample))], lambda v: v[m.x] * sample)
    expected = abs(sample.sum() - sample) / 14 * sample
    assert oic(procedure, method=LOO).value == pytest.approx(expected.mean())


def test_a_score_of_a_variable_whose_bound_is_estimated():
    sample, mean = np.random.default_rng(0).normal(size=15), cp.Parameter(value=1)
    x = cp.Variable(bounds=[None, mean])
    score = cp.square(x - sample)
    problem = cp.Problem(cp.Minimize(cp.square(x - 9)))
    found = oic(EstimateThenOptimize(problem, {mean: Mean(sample)}, score), method=LOO)
    assert found.value == pytest.approx(sample.var() * (15 / 14) ** 2)
