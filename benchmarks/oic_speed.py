"""Times OIC from the user's model, in units of one plain solve of that model.

A plain solve is the quickest of Clarabel, HiGHS and OSQP through the modelling library, on a model
that is already built. Times are wall seconds, the least of several runs.
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

from benchmarks import oic_models as models
from debias_opt.estimators import CrossValidation
from debias_opt.influence import (
    Covariance,
    DistributionallyRobust,
    EstimateThenOptimize,
    Mean,
    oic,
)

RUNS = 7


def quantile_regression(features, outcomes, level):
    residuals = outcomes - features @ cp.Variable(features.shape[1])
    loss = cp.abs(residuals) / 2 + (level - 0.5) * residuals
    return cp.Problem(cp.Minimize(cp.mean(loss))), loss


def hinge(features, outcomes):
    beta = cp.Variable(features.shape[1])
    loss = cp.pos(1 - cp.multiply(np.sign(outcomes), features @ beta))
    return cp.Problem(cp.Minimize(cp.mean(loss) + 0.01 * cp.sum_squares(beta))), loss


def budgeted_newsvendor(demand):
    order = cp.Variable((1, demand.shape[1]))
    loss = cp.sum(cp.maximum(3 * (demand - order), order - demand), axis=1)
    return cp.Problem(cp.Minimize(cp.mean(loss)), [cp.sum(order) <= 20 * order.size]), loss


def cases(n):
    """Each name with its number of decisions, and a function that builds the model afresh."""
    rng = np.random.default_rng(0)
    table, narrow = models.regression_data(rng, n, 50), models.regression_data(rng, n, 20)
    sample, centre = models.returns(rng, n, 30), models.market(30)[0]
    demand = models.demands(rng, n, 20)
    return {
        "least squares": (50, lambda: models.least_squares(*table)),
        "ridge": (20, lambda: models.least_squares(*narrow, ridge=0.1)),
        "lasso": (50, lambda: models.least_squares(*table, lasso=0.25)),
        "logistic": (20, lambda: models.logistic(*narrow)),
        "portfolio": (30, lambda: models.portfolio(sample, centre)),
        "long-only portfolio": (30, lambda: models.portfolio(sample, centre, budget=True)),
        "ridge in Pyomo": (20, lambda: models.pyomo_least_squares(*narrow, ridge=0.1)),
        "CVaR": (30, lambda: models.cvar(sample)),
        "CVaR at a target return": (30, lambda: models.cvar(sample, target=0.7)),
        "least deviations": (20, lambda: quantile_regression(*narrow, 0.5)),
        "quantile regression": (50, lambda: quantile_regression(*table, 0.9)),
        "hinge and ridge": (20, lambda: hinge(*narrow)),
        "newsvendor with a budget": (20, lambda: budgeted_newsvendor(demand)),
        "two-stage": (20, lambda: models.two_stage(demand)),
        "two-stage in Pyomo": (20, lambda: models.pyomo_two_stage(demand)),
    }


def seconds(build, run):
    """Building is not timed. A run that takes over two seconds is not repeated."""
    times = []
    while len(times) < RUNS and sum(times) < 2:
        built = build()
        started = time.perf_counter()
        answer = run(*built)
        times.append(time.perf_counter() - started)
    return min(times), answer


def plain_solve(build):
    model = build()[0]
    if not isinstance(model, cp.Problem):
        return seconds(build, lambda m, _: pyo.SolverFactory("highs").solve(m))[0]
    solvers = [{"solver": cp.CLARABEL}]
    if model.is_lp():
        solvers.append({"solver": cp.HIGHS})
    elif model.is_qp():
        solvers.append({"solver": cp.OSQP, "polishing": False})  # polishing prints
    with warnings.catch_warnings(action="ignore"):
        return min(seconds(build, lambda m, _, s=s: m.solve(**s))[0] for s in solvers)


def leave_one_out(model, loss):
    return oic(model, loss, method=CrossValidation("loo"))


def speed(n, only):
    print(f"### Time at n = {n:,}\n")
    print("Refitting takes 6 plain solves for 5-fold, and n + 1 for leave-one-out.\n")
    print("| Model | Decisions | Plain solve, s | OIC, solves | Method | Exact leave-one-out |")
    print("|---|---|---|---|---|---|")
    for name, (size, build) in cases(n).items():
        if only and name not in only:
            continue
        plain, (spent, result) = plain_solve(build), seconds(build, oic)
        gain = f"{(n + 1) * plain / seconds(build, leave_one_out)[0]:,.0f} times faster"
        print(f"| {name} | {size} | {plain:.3f} | {spent / plain:.2f} | {result.method} | {gain} |")


def robust(sample, centre):
    n, (problem, loss) = len(sample), models.portfolio(sample, centre)
    level = cp.Variable()
    worst = level + np.sqrt((1 + 3 / n) / n) * cp.norm(cp.pos(loss - level))
    return cp.Problem(cp.Minimize(worst)), partial(DistributionallyRobust, problem, loss, 3)


def estimated(sample, centre, long_only=False):
    d = len(centre)
    mean, covariance, x = cp.Parameter(d), cp.Parameter((d, d), PSD=True), cp.Variable(d)
    mean.value, covariance.value = sample.mean(axis=0), np.cov(sample.T)
    budget = [cp.sum(x) == 1, x >= 0] if long_only else []
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, covariance) - mean @ x), budget)
    estimates = {mean: Mean(sample), covariance: Covariance(sample)}
    score = models.portfolio_loss(sample, centre, x, 0.0)
    return problem, partial(EstimateThenOptimize, problem, estimates, score)


def estimated_in_pyomo(sample, centre, expression=False):
    """Long-only. A score that is an Expression has far more terms than the model itself."""
    m, assets = pyo.ConcreteModel(), range(len(centre))
    m.mean = pyo.Param(assets, mutable=True, initialize=dict(enumerate(sample.mean(axis=0))))
    m.cov = pyo.Param(
        assets, assets, mutable=True, initialize=dict(np.ndenumerate(np.cov(sample.T)))
    )
    m.x = pyo.Var(assets, within=pyo.NonNegativeReals)
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    variance = sum(m.cov[a, b] * m.x[a] * m.x[b] for a in assets for b in assets)
    m.cost = pyo.Objective(expr=variance - sum(m.mean[a] * m.x[a] for a in assets))

    def gain(row):
        return sum(value * m.x[a] for a, value in enumerate(row.tolist()))

    def function(values):
        x = values[m.x].to_numpy()
        return (sample @ x - centre @ x) ** 2 - sample @ x

    if expression:
        m.score = pyo.Expression(
            range(len(sample)), rule=lambda m, i: gain(sample[i] - centre) ** 2 - gain(sample[i])
        )
    estimates = [(m.mean, Mean(sample)), (m.cov, Covariance(sample))]
    return m, partial(EstimateThenOptimize, m, estimates, m.score if expression else function)


def other_procedures(n):
    """CVXPY itself compiles the estimated model several times faster at 50 assets than at 30."""
    for name, d, builder in [
        ("robust portfolio", 30, robust),
        ("estimated portfolio", 30, estimated),
        ("estimated portfolio", 50, estimated),
        ("estimated, long-only", 20, partial(estimated, long_only=True)),
        ("estimated, long-only", 50, partial(estimated, long_only=True)),
        ("estimated in Pyomo, scored by a function", 30, estimated_in_pyomo),
        ("the same, by an Expression", 30, partial(estimated_in_pyomo, expression=True)),
    ]:
        build = partial(
            builder, models.returns(np.random.default_rng(0), n, d), models.market(d)[0]
        )
        plain = plain_solve(build)
        spent, result = seconds(build, lambda _, procedure: oic(procedure()))
        print(f"| {name} | {d} | {plain:.3f} | {spent / plain:.2f} | {result.method} | |")


def memory(sizes):
    print("\n### Peak memory of Python and NumPy, in kB for each sample\n")
    print(f"| Model | {' | '.join(f'n = {n:,}' for n in sizes)} |\n|---|{'---|' * len(sizes)}")
    rng = np.random.default_rng(0)
    builders = {
        "ridge, 20 features": lambda n: models.least_squares(
            *models.regression_data(rng, n, 20), 1
        ),
        "newsvendor": lambda n: models.newsvendor(models.demands(rng, n, 1)[:, 0]),
    }
    for name, build in builders.items():
        peaks = []
        for n in sizes:
            built = build(n)
            tracemalloc.start()
            oic(*built)
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / n / 1000:.1f}")
            tracemalloc.stop()
        print(f"| {name} | {' | '.join(peaks)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--only", nargs="*", help="names of rows, procedures or memory")
    arguments = parser.parse_args()
    for _, build in cases(40).values():  # so that no import is timed
        oic(*build())
    speed(arguments.samples, arguments.only)
    if not arguments.only or "procedures" in arguments.only:
        other_procedures(arguments.samples)
    if not arguments.only or "memory" in arguments.only:
        memory((1_000, 10_000, 100_000))


if __name__ == "__main__":
    main()
