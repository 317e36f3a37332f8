import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy import stats

from benchmarks import oic_models as models
from debias_opt.influence import (
    Covariance,
    Differentiable,
    Distribution,
    DistributionallyRobust,
    EstimateThenOptimize,
    FirstOrder,
    Mean,
    MEstimator,
    Regression,
    SampleAverage,
    oic,
    oic_select,
    oic_tune,
)
from debias_solvers import DataError
from tests.oic.checks import LOO, correction

RETURNS = models.returns(np.random.default_rng(0), 40, 3)
DEMAND = np.random.default_rng(0).gamma(6, 15, 60)


def markowitz(mean, covariance):
    """The minimum of x'Cx - mean'x on a budget."""
    system = np.block([[2 * covariance, np.ones((3, 1))], [np.ones(3), 0]])
    return np.linalg.solve(system, np.r_[mean, 1])[:3]


def risk(x):
    return (RETURNS @ x) ** 2 - RETURNS @ x


def cvxpy_plan(chained=False):
    mean, covariance, x = cp.Parameter(3), cp.Parameter((3, 3), PSD=True), cp.Variable(3)
    gain = mean @ x
    if chained:  # the same optimum, but each cost now depends on several entries
        gain = gain + cp.sum(mean) * cp.sum(x)
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, covariance) - gain), [cp.sum(x) == 1])
    estimates = {mean: Mean(RETURNS), covariance: Covariance(RETURNS)}
    procedure = EstimateThenOptimize(problem, estimates, risk(x))
    assert mean.value is None and x.value is None
    return procedure


def pyomo_plan():
    frame = pd.DataFrame(RETURNS, columns=list("abc"))
    m = pyo.ConcreteModel()
    m.assets = pyo.Set(initialize=list("abc"))
    m.mean = pyo.Param(m.assets, mutable=True, initialize=0.0)
    m.cov = pyo.Param(m.assets, m.assets, mutable=True)
    m.x = pyo.Var(m.assets)
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    variance = sum(m.cov[a, b] * m.x[a] * m.x[b] for a in m.assets for b in m.assets)
    m.utility = pyo.Objective(expr=variance - sum(m.mean[a] * m.x[a] for a in m.assets))
    gains = [sum(float(row[a]) * m.x[a] for a in m.assets) for _, row in frame.iterrows()]
    m.score = pyo.Expression(range(40), rule=lambda m, i: gains[i] ** 2 - gains[i])
    shuffled = frame[list("cab")]
    estimates = [(m.mean, Mean(shuffled)), (m.cov, Covariance(shuffled))]
    procedure = EstimateThenOptimize(m, estimates, m.score)
    assert m.mean["a"].value == 0
    return procedure


def function_plan():
    return EstimateThenOptimize(markowitz, [Mean(RETURNS), Covariance(RETURNS)], risk)


@pytest.mark.parametrize("plan", [cvxpy_plan, lambda: cvxpy_plan(True), pyomo_plan, function_plan])
def test_mean_and_covariance_against_numpy(plan):
    def cost(i, weight):
        weights = np.where(np.arange(40) == i, weight, 1.0)
        covariance = np.cov(RETURNS.T, aweights=weights, ddof=0)
        size = 40 if weight else 39
        mean = np.average(RETURNS, axis=0, weights=weights)
        return risk(markowitz(mean, covariance * size / (size - 1)))[i]

    procedure = plan()
    slopes = [(cost(i, 1 - 1e-4) - cost(i, 1 + 1e-4)) / 2e-4 for i in range(40)]
    first = oic(procedure, method=FirstOrder())
    assert 40 * first.influence.to_numpy() == pytest.approx(slopes, rel=1e-3, abs=1e-6)
    assert first.stats.solves == (25 if plan is function_plan else 1)
    assert oic(procedure, method=LOO).value == pytest.approx(
        np.mean([cost(i, 0) for i in range(40)])
    )


def newsvendor_cost(order):
    return 2 * order - 5 * np.minimum(order, DEMAND)


def test_maximum_likelihood_closed_forms():
    z, centred = stats.norm.ppf(0.6), DEMAND - DEMAND.mean()
    normal = centred + z * (centred**2 - DEMAND.var()) / (2 * DEMAND.std())
    for estimate, influence in [
        (Distribution(stats.norm, DEMAND), normal),
        (Distribution(stats.expon, DEMAND, loc=0), -np.log(0.4) * centred),
    ]:
        procedure = EstimateThenOptimize(lambda f: f.ppf(0.6), estimate, newsvendor_cost)
        result = oic(procedure, method=FirstOrder())
        slope = 2 - 5 * (result.x < DEMAND)
        assert correction(result) == pytest.approx(-slope @ influence / 60**2, rel=1e-3)


def test_a_distribution_fills_a_model_with_scenarios():
    scenarios, order = cp.Parameter(101), cp.Variable()
    problem = cp.Problem(cp.Minimize(2 * order - 5 * cp.mean(cp.minimum(order, scenarios))))
    estimate = Distribution(stats.norm, DEMAND)
    score = 2 * order - 5 * cp.minimum(order, DEMAND)
    found = oic(EstimateThenOptimize(problem, {scenarios: estimate}, score))
    expected = oic(EstimateThenOptimize(lambda f: f.ppf(60.5 / 101), estimate, newsvendor_cost))
    assert found.value == pytest.approx(expected.value) and found.method == FirstOrder()


def test_an_estimate_at_the_edge_of_its_support_is_refitted():
    estimate = Distribution(stats.expon, DEMAND)
    result = oic(EstimateThenOptimize(lambda f: f.ppf(0.6), estimate, newsvendor_cost))
    assert result.method != FirstOrder() and correction(result) > 0


def test_own_estimator_and_regression_are_least_squares():
    features, outcomes = models.regression_data(np.random.default_rng(0), 30, 2)
    design = np.c_[np.ones(30), features]
    plain = SampleAverage(*models.least_squares(design, outcomes))
    rows = np.c_[design, outcomes]
    own = MEstimator(lambda beta, rows: (rows[:, :3] @ beta - rows[:, 3]) ** 2, rows, np.zeros(3))
    fitted = EstimateThenOptimize(lambda beta: beta, own, lambda b: (design @ b - outcomes) ** 2)
    forecast, x = cp.Parameter(), cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x) - 2 * forecast * x))
    estimates = {forecast: Regression(features, outcomes, at=[0, 0])}
    contextual = EstimateThenOptimize(problem, estimates, cp.square(x - outcomes))
    for method in (FirstOrder(), LOO):
        expected = oic(plain, method=method)
        assert oic(fitted, method=method).value == pytest.approx(expected.value, rel=1e-5)
        assert oic(contextual, method=method).value == pytest.approx(expected.value)
    assert oic(contextual).x == pytest.approx(expected.x[0])


def test_jax_matches_the_same_model_in_cvxpy():
    import jax.numpy as jnp

    features, outcomes = models.regression_data(np.random.default_rng(0), 150, 3)
    procedure = Differentiable(
        lambda p, row, label: jnp.logaddexp(0, -label * (row @ p["beta"])),
        {"beta": np.zeros(3)},
        (features, np.sign(outcomes)),
        penalty=lambda p: 0.01 * p["beta"] @ p["beta"],
    )
    found, expected = oic(procedure), oic(*models.logistic(features, outcomes))
    assert found.method == expected.method == FirstOrder()
    assert correction(found) == pytest.approx(correction(expected), rel=1e-4)
    assert found.x["beta"] == pytest.approx(expected.x, rel=1e-4)
    assert jnp.zeros(1).dtype == np.float32


def test_selection_over_a_parameter_loads_the_winner():
    features, outcomes = models.regression_data(np.random.default_rng(1), 30, 20)
    beta, ridge = cp.Variable(20), cp.Parameter(nonneg=True)
    loss = cp.square(features @ beta - outcomes)
    problem = cp.Problem(cp.Minimize(cp.mean(loss) + ridge * cp.sum_squares(beta)))
    candidates = {}
    for ridge.value in (0.0, 0.3, 0.5, 30.0):
        candidates[float(ridge.value)] = SampleAverage(problem, loss)
    candidates["robust"] = DistributionallyRobust(problem, loss, 1.0)
    result = oic_select(candidates)
    table = result.table
    assert table.in_sample.idxmin() == "0.0" and table.value.idxmin() in ("0.3", "0.5")
    assert table.value["0.3"] == oic(*models.least_squares(features, outcomes, 0.3)).value
    assert table.gain.to_numpy() == pytest.approx(table.value.iloc[0] - table.value.to_numpy())
    assert result.value > table.value.min() and beta.value == pytest.approx(result.x)
    assert result.influence.sum() == pytest.approx(correction(result))


def test_the_luck_of_choosing_among_equals_is_removed():
    """Every candidate's true cost is zero, so the least score is low by 1.27 standard errors."""
    rng, least, reported = np.random.default_rng(0), [], []
    for _ in range(60):
        noise = rng.standard_normal((25, 6))
        fixed = [EstimateThenOptimize(lambda m: 0, Mean(c), lambda x, c=c: c) for c in noise.T]
        result = oic_select(fixed, method=FirstOrder())
        least.append(result.table.value.min())
        reported.append(result.value)
    assert np.mean(least) < -0.2 and abs(np.mean(reported)) < 0.08


def test_tuning_finds_the_least_criterion():
    features, outcomes = models.regression_data(np.random.default_rng(1), 30, 20)

    def build(ridge):
        return SampleAverage(*models.least_squares(features, outcomes, ridge))

    def press(ridge):
        inverse = np.linalg.inv(features.T @ features + 29 * ridge * np.eye(20))
        hat = features @ inverse @ features.T
        return np.mean(((outcomes - hat @ outcomes) / (1 - hat.diagonal())) ** 2)

    best = min(np.geomspace(1e-3, 100, 400), key=press)
    assert oic_tune(build, {"ridge": (1e-3, 100)}).policy["ridge"] == pytest.approx(best, rel=0.1)


def test_a_result_pickles():
    result = oic(*models.newsvendor(DEMAND))
    assert pickle.loads(pickle.dumps(result)).influence.equals(result.influence)


def test_importing_loads_no_heavy_library():
    heavy = "{'cvxpy', 'pyomo', 'jax', 'scipy', 'pandas'}"
    code = f"import sys, debias_opt.influence; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_parameter_fixed_as_for_scipys_fit_is_given_its_name():
    with pytest.raises(DataError, match=r"Cannot fix floc.* as in loc=0"):
        Distribution(stats.gamma, DEMAND, floc=0)
