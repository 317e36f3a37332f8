"""Constraints that are built from the samples, against models built again without each one."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

from benchmarks import oic_models as models
from debias_opt import DistributionallyRobust, FirstOrder, ModelError, oic
from tests.oic.checks import LOO, solve

N, D, TAIL = 24, 4, 0.25
RETURNS = np.random.default_rng(3).normal([0.2, 0.6, 1, 1.6], [0.5, 1, 2, 4], (N, D))
x, level = cp.Variable(D, nonneg=True), cp.Variable()


def tail(returns):
    return level + cp.pos(-returns @ x - level) / TAIL


def downside(returns):
    return cp.square(cp.pos(1 - returns @ x))


def lost(returns):
    return -returns @ x


CENTRE = RETURNS.mean(axis=0)
TARGET = 0.8 * CENTRE.max()
CASES = {
    "CVaR under a target": (tail, lambda r: r.mean(axis=0) @ x >= TARGET),
    "downside at a target": (downside, lambda r: cp.mean(r @ x) == TARGET),
    "CVaR limit": (lost, lambda r: cp.mean(tail(r)) <= 0.6),
    "CVaR atom": (lost, lambda r: cp.cvar(-r @ x, 1 - TAIL) <= 0.6),
    "deviation limit": (lost, lambda r: cp.mean(cp.abs((r - CENTRE) @ x)) <= 0.6),
    "downside limit": (lost, lambda r: cp.mean(downside(r)) <= 0.7),
    "variance limit": (lost, lambda r: cp.quad_form(x, np.cov(r.T, ddof=0)) <= 0.6),
    "norm of deviations": (lost, lambda r: cp.norm((r - r.mean(0)) @ x) <= 0.8 * len(r) ** 0.5),
    "tracking error": (lost, lambda r: cp.norm(r @ x - r[:, 1]) <= 0.7 * len(r) ** 0.5),
    "semivariance": (lost, lambda r: cp.sum_squares(cp.neg(r @ x)) <= 0.1 * len(r)),
    "worst case": (lost, lambda r: r @ x >= -1),
    "smooth with a worst case": (downside, lambda r: cp.max(r @ x) <= 1.5),
}


def build(name, returns):
    loss, limit = (part(returns) for part in CASES[name])
    return cp.Problem(cp.Minimize(cp.mean(loss)), [cp.sum(x) == 1, limit]), loss


def rebuilt(name, returns=RETURNS):
    costs = []
    for i in range(len(returns)):
        solve(build(name, np.delete(returns, i, axis=0))[0])
        costs.append(CASES[name][0](returns).value[i])
    return np.mean(costs)


@pytest.mark.parametrize("name", CASES)
def test_leave_one_out_rebuilds_the_constraint(name):
    problem, loss = build(name, RETURNS)
    result = oic(problem, loss, method=LOO)
    assert result.in_sample == pytest.approx(solve(problem), abs=1e-6)
    assert np.max(np.abs(problem.constraints[1].dual_value)) > 1e-3
    assert result.value == pytest.approx(rebuilt(name), abs=1e-4)
    assert "built from the samples" in result.notes[-1]


@pytest.mark.parametrize("name", ["CVaR under a target", "CVaR limit"])
def test_the_default_ignores_the_order_of_the_samples(name):
    found, expected = (oic(*build(name, RETURNS[::step])).value for step in (1, -1))
    assert found == pytest.approx(expected, abs=1e-6)


def test_repeated_samples():
    returns = RETURNS[np.r_[:N, 0, 0, 5]]
    found = oic(*build("CVaR limit", returns), method=LOO).value
    assert found == pytest.approx(rebuilt("CVaR limit", returns), abs=1e-5)


def pyomo_portfolio():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(D), within=pyo.NonNegativeReals)
    m.level, m.excess = pyo.Var(), pyo.Var(range(N), within=pyo.NonNegativeReals)
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.gain = pyo.Expression(range(N), rule=lambda m, i: RETURNS[i] @ list(m.x.values()))
    return m, m.level + sum(m.excess.values()) / (TAIL * N)


@pytest.mark.parametrize("named", [False, True])
def test_a_cvar_limit_in_pyomo(named):
    (m, risk), days = pyomo_portfolio(), range(N)
    gain = m.gain
    if named:
        m.earned = gain = pyo.Var(days)
        m.earn = pyo.Constraint(days, rule=lambda m, i: m.earned[i] == m.gain[i])
    m.tail = pyo.Constraint(days, rule=lambda m, i: m.excess[i] >= -gain[i] - m.level)
    m.limit = pyo.Constraint(expr=risk <= 0.6)
    m.total = pyo.Objective(expr=sum(gain.values()) / N, sense=pyo.maximize)
    result = oic(m, gain, method=LOO)
    assert -result.value == pytest.approx(rebuilt("CVaR limit"), abs=1e-5)
    assert len(result.x) == 2


def test_a_mean_that_the_objective_holds_through_a_variable():
    mean, loss = cp.Variable(), tail(RETURNS)
    direct, named = (
        cp.Problem(cp.Minimize(cp.mean(loss) - 3 * gain), [cp.sum(x) == 1, *rest])
        for gain, rest in [
            (RETURNS.mean(axis=0) @ x, []),
            (mean, [mean == RETURNS.mean(axis=0) @ x]),
        ]
    )
    assert oic(named, loss, method=LOO).value == pytest.approx(oic(direct, loss, method=LOO).value)


@pytest.mark.parametrize("name", ["CVaR limit", "downside at a target", "variance limit"])
def test_a_robust_fit_rebuilds_the_constraint(name):
    costs = []
    for i in range(N):
        problem, loss = build(name, np.delete(RETURNS, i, axis=0))
        floor = cp.Variable()
        worst = floor + np.sqrt((1 + 2 / N) / (N - 1)) * cp.norm(cp.pos(loss - floor))
        solve(cp.Problem(cp.Minimize(worst), problem.constraints))
        costs.append(CASES[name][0](RETURNS).value[i])
    found = oic(DistributionallyRobust(*build(name, RETURNS), rho=2), method=LOO)
    assert found.value == pytest.approx(np.mean(costs), abs=1e-3)


def test_a_slack_limit_leaves_the_formula():
    features, outcomes = models.regression_data(np.random.default_rng(0), 200, 3)
    problem, loss = models.least_squares(features, outcomes)
    limited = cp.Problem(problem.objective, [features @ problem.variables()[0] <= 99])
    result = oic(limited, loss)
    assert result.method == FirstOrder() and result.value == pytest.approx(oic(problem, loss).value)


def test_a_target_that_some_refits_cannot_reach():
    loss, means = tail(RETURNS), RETURNS.mean(axis=0)
    problem = cp.Problem(cp.Minimize(cp.mean(loss)), [cp.sum(x) == 1, means @ x >= means.max()])
    assert oic(problem, loss).in_sample == pytest.approx(solve(problem), abs=1e-5)


def test_a_limit_that_steers_the_recourse_or_is_priced_is_refused():
    demand = models.demands(np.random.default_rng(0), N, 1)[:, 0]
    stock, risk = cp.Variable(), cp.Variable()
    rush, short = cp.Variable(N, nonneg=True), cp.Variable(N, nonneg=True)
    loss, met = 9 * rush + 3 * short, stock + rush + short >= demand
    for problem in [
        cp.Problem(cp.Minimize(2 * stock + cp.mean(loss)), [met, cp.mean(short) <= 0.1]),
        cp.Problem(cp.Minimize(2 * stock + cp.mean(loss) + risk), [met, cp.mean(short) <= risk]),
    ]:
        with pytest.raises(ModelError, match="ties several"):
            oic(problem, loss)


def test_a_target_at_the_edge_of_what_refits_can_reach():
    for seed in range(12):
        returns = np.random.default_rng(seed).normal(1, 4, (30, D)) + np.linspace(0, 1.5, D)
        means, loss = returns.mean(axis=0), cp.pos(returns.mean() - returns @ x)
        rules = [cp.sum(x) == 1, means @ x >= np.quantile(means, 0.8)]
        problem = cp.Problem(cp.Minimize(cp.mean(loss)), rules)
        assert oic(problem, loss, method=LOO).in_sample == pytest.approx(solve(problem))


def test_a_variance_limit_on_two_assets():
    def solved(returns):
        rules = [cp.sum(x) == 1, x[2:] == 0, cp.quad_form(x[:2], np.cov(returns.T, ddof=0)) <= 1]
        solve(problem := cp.Problem(cp.Maximize(cp.mean(returns @ x[:2])), rules))
        return problem, x.value[:2]

    pair = RETURNS[:, [0, 3]]
    expected = np.mean([pair[i] @ solved(np.delete(pair, i, axis=0))[1] for i in range(N)])
    assert oic(solved(pair)[0], pair @ x[:2], method=LOO).value == pytest.approx(expected, abs=1e-5)
