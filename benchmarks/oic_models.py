"""Sample-based models as users write them, for the OIC benchmarks and tests.

Each CVXPY builder returns the problem and its per-sample loss.
"""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

PRICE, COST = 5.0, 2.0
TAIL = 0.1
SHORTAGE = 6.0


def regression_data(rng, n, d):
    features = rng.standard_normal((n, d))
    return features, features @ np.full(d, d**-0.5) + rng.standard_normal(n)


def least_squares(features, outcomes, ridge=0.0, lasso=0.0):
    beta = cp.Variable(features.shape[1], name="beta")
    loss = cp.square(features @ beta - outcomes)
    objective = cp.mean(loss)
    if ridge:
        objective += ridge * cp.sum_squares(beta)
    if lasso:
        objective += lasso * cp.norm1(beta)
    return cp.Problem(cp.Minimize(objective)), loss


def logistic(features, outcomes):
    beta = cp.Variable(features.shape[1], name="beta")
    loss = cp.logistic(-cp.multiply(np.sign(outcomes), features @ beta))
    return cp.Problem(cp.Minimize(cp.mean(loss) + 0.01 * cp.sum_squares(beta))), loss


def market(d):
    """The mean and covariance of d assets with one common factor."""
    spread = np.linspace(1.0, 2.5, d)
    return np.linspace(0.2, 1.0, d), np.outer(spread, spread) * (0.3 + 0.7 * np.eye(d))


def returns(rng, n, d):
    return rng.multivariate_normal(*market(d), n)


def portfolio_loss(sample, centre, x, ridge=2.0):
    """The cost in Iyengar, Lam and Wang's portfolio."""
    return cp.square((sample - centre) @ x) - sample @ x + ridge * cp.sum_squares(x)


def portfolio(sample, centre, budget=False, ridge=2.0):
    x = cp.Variable(sample.shape[1], name="x")
    loss = portfolio_loss(sample, centre, x, ridge)
    return cp.Problem(cp.Minimize(cp.mean(loss)), [cp.sum(x) == 1, x >= 0] if budget else []), loss


def cvar(sample, target=None):
    x, level = cp.Variable(sample.shape[1], nonneg=True, name="x"), cp.Variable(name="level")
    loss = cp.pos(-sample @ x - level)
    rules = [cp.sum(x) == 1] + ([] if target is None else [sample.mean(axis=0) @ x >= target])
    return cp.Problem(cp.Minimize(level + cp.mean(loss) / TAIL), rules), loss


def limited(sample, cvar=None, variance=None):
    """The best mean return within one limit on the risk. What is not invested stays in cash."""
    x = cp.Variable(sample.shape[1], nonneg=True, name="x")
    loss = -sample @ x
    if cvar is None:
        limit = cp.quad_form(x, np.cov(sample.T)) <= variance
    else:
        limit = cp.cvar(loss, 1 - TAIL) <= cvar
    return cp.Problem(cp.Minimize(cp.mean(loss)), [cp.sum(x) <= 1, limit]), loss


def newsvendor(demand):
    order = cp.Variable(nonneg=True, name="order")
    loss = COST * order - PRICE * cp.minimum(order, demand)
    return cp.Problem(cp.Minimize(cp.mean(loss))), loss


def demands(rng, n, d):
    return rng.gamma(4.0, 5.0, (n, d))


def stock_costs(d):
    return COST + 0.3 * np.sin(np.arange(1, d + 1))


def two_stage(demand):
    """Stock each site, then meet its demand from stock, from the next site, or at a penalty."""
    n, d = demand.shape
    stock = cp.Variable(d, nonneg=True, name="stock")
    moved, short = cp.Variable((n, d), nonneg=True), cp.Variable((n, d), nonneg=True)
    loss = cp.sum(moved + SHORTAGE * short, axis=1)
    supply = stock[None, :] - moved + moved[:, np.roll(np.arange(d), -1)] + short
    return cp.Problem(cp.Minimize(stock_costs(d) @ stock + cp.mean(loss)), [supply >= demand]), loss


def pyomo_two_stage(demand):
    n, d = demand.shape
    m = pyo.ConcreteModel()
    m.days, m.sites = pyo.RangeSet(0, n - 1), pyo.RangeSet(0, d - 1)
    m.stock = pyo.Var(m.sites, within=pyo.NonNegativeReals)
    m.moved = pyo.Var(m.days, m.sites, within=pyo.NonNegativeReals)
    m.short = pyo.Var(m.days, m.sites, within=pyo.NonNegativeReals)
    m.meet = pyo.Constraint(
        m.days,
        m.sites,
        rule=lambda m, i, j: (
            m.stock[j] - m.moved[i, j] + m.moved[i, (j + 1) % d] + m.short[i, j] >= demand[i, j]
        ),
    )
    m.loss = pyo.Expression(
        m.days, rule=lambda m, i: sum(m.moved[i, j] + SHORTAGE * m.short[i, j] for j in m.sites)
    )
    recourse = sum(m.loss.values()) / n
    m.total = pyo.Objective(
        expr=sum(c * m.stock[j] for j, c in enumerate(stock_costs(d))) + recourse
    )
    return m, m.loss


def pyomo_least_squares(features, outcomes, ridge=0.0):
    n, d = features.shape
    rows, targets = features.tolist(), outcomes.tolist()
    m = pyo.ConcreteModel()
    m.beta = pyo.Var(range(d))
    m.loss = pyo.Expression(
        range(n),
        rule=lambda m, i: (sum(a * m.beta[j] for j, a in enumerate(rows[i])) - targets[i]) ** 2,
    )
    m.total = pyo.Objective(
        expr=sum(m.loss.values()) / n + ridge * sum(b**2 for b in m.beta.values())
    )
    return m, m.loss
