"""References that share no code with the product: cold CVXPY solves and NumPy."""

import warnings

import cvxpy as cp
import numpy as np

from debias_opt.estimators import CrossValidation

LOO = CrossValidation("loo")


def solve(problem):
    """At tolerances that Clarabel does not always reach. The comparison judges the answer."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        return problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def correction(result):
    return result.value - result.in_sample


def reweighted(loss, weights, rest=0.0, constraints=()):
    """The entries of ``loss`` at the optimum for these weights."""
    used = np.flatnonzero(weights)
    objective = cp.Minimize(weights[used] @ loss[used] + rest)
    solve(cp.Problem(objective, list(constraints)))
    return loss.value.copy()


def refitted(loss, rest=0.0, constraints=(), score=None):
    """Each sample's leave-one-out cost."""
    n, costs = loss.size, []
    for i in range(n):
        values = reweighted(loss, (np.arange(n) != i) / (n - 1), rest, constraints)
        costs.append((values if score is None else score.value)[i])
    return np.array(costs)


def sample_costs(result, in_sample):
    """Each sample's debiased cost, from its share."""
    return in_sample + len(in_sample) * result.influence.to_numpy()
