"""A mean-variance portfolio whose mean and covariance are both estimated.

Five years of monthly returns say little about twenty assets, so the fitted portfolio looks better
than it is. The returns are simulated, which lets us compare each figure with the truth.

    python examples/oic_portfolio.py
"""

import cvxpy as cp
import numpy as np

import debias_opt as dbo

rng = np.random.default_rng(0)

MONTHS, ASSETS, AVERSION = 60, 20, 0.03
true_mean = np.linspace(0.6, 1.0, ASSETS)  # percent a month
true_covariance = 25 * (0.3 + 0.7 * np.eye(ASSETS))
returns = rng.multivariate_normal(true_mean, true_covariance, MONTHS)

# The model as it was, with a ridge that pulls toward equal weights.
weights = cp.Variable(ASSETS)
mean, covariance = cp.Parameter(ASSETS), cp.Parameter((ASSETS, ASSETS), PSD=True)
ridge = cp.Parameter(nonneg=True)
utility = mean @ weights - AVERSION * cp.quad_form(weights, covariance)
problem = cp.Problem(cp.Maximize(utility - ridge * cp.sum_squares(weights)), [cp.sum(weights) == 1])

# Where each parameter comes from, and what a portfolio earns in each month.
estimates = {mean: dbo.Mean(returns), covariance: dbo.Covariance(returns)}
earned = returns @ weights - AVERSION * cp.square((returns - returns.mean(axis=0)) @ weights)


def procedure(strength):
    ridge.value = strength
    return dbo.EstimateThenOptimize(problem, estimates, score=earned)


def truth(x):
    return true_mean @ x - AVERSION * x @ true_covariance @ x


plain = dbo.oic(procedure(0.0))
print(f"With no ridge:\n{plain}\nIts true utility is {truth(plain.x):.2f}.\n")

tuned = dbo.oic_tune(procedure, {"strength": (0.1, 100)})
print(
    f"The best ridge is {tuned.policy['strength']:.3g}. We estimate a utility of "
    f"{tuned.value:.2f}, and it truly is {truth(weights.value):.2f}."
)
