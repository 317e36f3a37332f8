"""The ways in which users write one model, each against a plain spelling or cold refits."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

from benchmarks import oic_models as models
from debias_opt import ModelError, oic
from tests.oic.checks import LOO, refitted

N = 23
FEATURES, OUTCOMES = models.regression_data(np.random.default_rng(0), N, 3)
RETURNS = models.returns(np.random.default_rng(0), N, 3)
DEMAND = models.demands(np.random.default_rng(0), N, 3)
x, level, excess = cp.Variable(3), cp.Variable(), cp.Variable(N, nonneg=True)
residual, gain = FEATURES @ x - OUTCOMES, RETURNS @ x
square, pinball = cp.square(residual), 0.2 * cp.pos(residual) + 0.8 * cp.neg(residual)
gaps = cp.scalene(x[None, :] - FEATURES, 0.3, 0.7)
BUDGET = [x >= 0, cp.sum(x) == 1]
TAIL = [*BUDGET, excess >= -gain - level]


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def assert_same(found, expected):
    assert (found.in_sample, found.value) == pytest.approx((expected.in_sample, expected.value))


def split_pinball():
    return (0.2 * cp.sum(cp.pos(residual)) + 0.8 * cp.sum(cp.neg(residual))) / N


def by_loop():
    entries = [x[0] / 9 + cp.abs(row @ x - y) for row, y in zip(FEATURES, OUTCOMES, strict=True)]
    return sum(entries) / N, entries, x[0] / 9 + cp.abs(residual)


SPELLINGS = {  # the objective, the loss that is passed, and the whole cost of a sample
    "sum_squares": (cp.sum_squares(residual) / N, square, square),
    "other sign": (cp.sum_squares(OUTCOMES - FEATURES @ x) / N, square / 2, square),
    "squared norm": (cp.norm(residual) ** 2 / N, square, square),
    "norm1": (cp.norm1(residual) / N, cp.abs(residual), cp.abs(residual)),
    "two sums": (split_pinball(), cp.maximum(0.2 * residual, -0.8 * residual), pinball),
    "one of two sums": (split_pinball(), cp.pos(residual), pinball),
    "matrix": (cp.sum(gaps) / N, cp.sum(gaps, axis=1), cp.sum(gaps, axis=1)),
    "loop": by_loop(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_cvxpy_objectives(name):
    objective, loss, whole = SPELLINGS[name]
    expected = oic(least(cp.mean(whole)), whole, method=LOO)
    assert_same(oic(least(objective), loss, method=LOO), expected)


def test_a_penalty_on_as_many_decisions_as_samples_stays_a_penalty():
    features, outcomes = models.regression_data(np.random.default_rng(0), 8, 8)
    beta = cp.Variable(8)
    error = features @ beta - outcomes
    problem = least(cp.sum_squares(error) / 8 + cp.sum_squares(beta))
    assert_same(oic(problem, error**2), oic(*models.least_squares(features, outcomes, 1.0)))


@pytest.mark.parametrize("mean", [cp.mean(gain), RETURNS.mean(axis=0) @ x])
def test_the_mean_return_beside_cvar_is_refitted_too(mean):
    result = oic(least(level + cp.mean(excess) / 0.2 - 3 * mean, TAIL), excess, method=LOO)
    whole = level + cp.pos(-gain - level) / 0.2 - 3 * gain
    assert result.value == pytest.approx(refitted(whole, 0, BUDGET).mean())


def test_the_sample_covariance_beside_the_returns_is_refitted_too():
    risk = 0.5 * cp.quad_form(x, np.cov(RETURNS.T, ddof=0))
    result = oic(least(risk - cp.mean(gain), BUDGET), gain, method=LOO)
    whole = 0.5 * cp.square((RETURNS - RETURNS.mean(axis=0)) @ x) - gain
    assert result.value == pytest.approx(refitted(whole, 0, BUDGET).mean())
    known = oic(least(risk + cp.quad_form(x, np.eye(3)) - cp.mean(gain), BUDGET), gain)
    assert "known exactly" in known.notes[-1]


@pytest.mark.parametrize("integer", [False, True])
def test_a_left_out_sample_with_no_feasible_recourse(integer):
    stock, rush = cp.Variable(integer=integer), cp.Variable(N, bounds=[0, 1])
    problem = least(stock + 2 * cp.mean(rush), [stock + rush >= DEMAND[:, 0]])
    with pytest.raises(ModelError, match="infeasible for that sample"):
        oic(problem, rush)


def test_huber_in_any_units():
    found = []
    for feature, outcome in ((1, 1), (1e-3, 1e5)):
        loss = cp.huber(feature * FEATURES @ x - outcome * (OUTCOMES + 9), outcome)
        found.append(oic(least(cp.mean(loss)), loss).value / outcome**2)
    assert found[1] == pytest.approx(found[0], rel=1e-4)


LOSSES = {
    "slice": lambda m: m.day[:].revenue,
    "list": lambda m: [day.revenue for day in m.day.values()],
    "dict": lambda m: {k: day.revenue for k, day in m.day.items()},
    "declared afterwards": lambda m: m.again,
}


@pytest.mark.parametrize("name", LOSSES)
def test_pyomo_blocks(name):
    """The last product does not pay, so its stock is held at zero by each day's constraints."""
    prices = [5.1, 4.3, 1.0]
    m = pyo.ConcreteModel()
    m.stock = pyo.Var(range(3))

    def day(b, i):
        b.sold = pyo.Var(range(3), bounds=lambda b, j: (0, DEMAND[i, j]))
        b.held = pyo.Constraint(range(3), rule=lambda b, j: b.sold[j] <= m.stock[j])
        b.revenue = pyo.Expression(expr=sum(prices[j] * b.sold[j] for j in range(3)))

    m.day = pyo.Block(range(N), rule=day)
    cost = 2 * sum(m.stock.values())
    m.profit = pyo.Objective(expr=sum(m.day[:].revenue) / N - cost, sense=pyo.maximize)
    m.again = pyo.Expression(range(N), rule=lambda m, i: m.day[i].revenue - cost)
    profits = []
    for i in range(N):
        others = np.sort(np.delete(DEMAND, i, axis=0), axis=0)
        stock = np.array([others[13, 0], others[11, 1], 0])
        profits.append(np.minimum(stock, DEMAND[i]) @ prices - 2 * stock.sum())
    assert oic(m, LOSSES[name](m), method=LOO).value == pytest.approx(np.mean(profits))


def test_pyomo_elastic_net_with_its_loss_declared_afterwards():
    m, _ = models.pyomo_least_squares(FEATURES, OUTCOMES, 0.1)
    m.size = pyo.Var(range(3))
    m.bound = pyo.Constraint(range(3), [1, -1], rule=lambda m, j, s: m.size[j] >= s * m.beta[j])
    m.total.expr += 0.3 * sum(m.size.values())
    m.again = pyo.Expression(range(N), rule=lambda m, i: m.loss[i])
    assert_same(oic(m, m.again), oic(*models.least_squares(FEATURES, OUTCOMES, 0.1, 0.3)))


MEAN, FEE = RETURNS.mean(axis=0), np.array([0.1, 0.3, 0.2])
spread, tail = cp.square((RETURNS - MEAN) @ x), cp.pos(-gain - level)
risk = level + cp.mean(tail) / 0.2


@pytest.mark.parametrize(
    ("objective", "loss", "whole"),
    [
        (cp.mean(spread) - cp.mean(gain), spread, spread - gain),
        (cp.quad_form(x, np.cov(RETURNS.T, ddof=0)) - MEAN @ x, gain, spread - gain),
        (risk - MEAN @ x + FEE @ x, tail, level + tail / 0.2 - gain + FEE @ x),
        (risk - (MEAN - 0.1) @ x, tail, level + tail / 0.2 - gain + 0.1),
        (risk - cp.mean(gain), gain, level + tail / 0.2 - gain),
    ],
)
def test_the_mean_return_outside_the_loss_is_refitted(objective, loss, whole):
    found = oic(least(objective, BUDGET), loss, method=LOO)
    assert found.value == pytest.approx(refitted(whole, constraints=BUDGET).mean(), abs=1e-5)


def test_a_mean_that_centred_data_hide_is_refused():
    problem = least(cp.mean(spread) - MEAN @ x, BUDGET)
    with pytest.raises(ModelError, match="less their mean"):
        oic(problem, spread)
    assert oic(problem, spread, penalty=False).in_sample == pytest.approx(problem.solve())


def test_a_frobenius_norm():
    misses = FEATURES @ cp.Variable((3, 3)) - RETURNS
    loss = cp.sum(cp.square(misses), axis=1)
    assert_same(oic(least(cp.norm(misses, "fro") ** 2), loss), oic(least(cp.sum(loss)), loss))


def test_the_order_of_the_rows_does_not_matter_for_kinks_or_zeros_and_ones():
    rng, chosen = np.random.default_rng(6), cp.Variable(6, boolean=True)
    events, found = 1.0 * (rng.random((N, 6)) < 0.4), []
    for rows in (np.arange(N), rng.permutation(N)):
        deviation, hits = cp.abs(FEATURES[rows] @ x - OUTCOMES[rows]), events[rows] @ chosen
        pairs = (
            (least(cp.mean(deviation)), deviation),
            (least(cp.mean(hits), [sum(chosen) == 2]), hits),
        )
        found.append([oic(*pair).value for pair in pairs])
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("below", [cp.neg(residual), cp.maximum(0, -residual)])
def test_a_squared_shortfall_is_smooth(below):
    loss = cp.square(below) + 0.2 * cp.square(cp.pos(residual))
    problem = least(cp.mean(loss))
    assert oic(problem, loss, method=LOO).value == pytest.approx(refitted(loss).mean(), rel=1e-5)
    assert oic(problem, loss).stats.engine == "newton"
