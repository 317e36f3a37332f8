"""How much of the optimism OIC removes, and how well it chooses, where the truth is known.

A study draws many data sets, and judges each decision by its cost on a large population, computed
without the library. Every ± is one Monte Carlo standard error.

    python -m benchmarks.oic_accuracy --data DIRECTORY [--only portfolio newsvendor ...]
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import stats

import debias_opt as dbo
from benchmarks import oic_models as models

POPULATION = 50_000
PILOT = 500  # samples behind the fixed decision that serves as a control variate
FIVE_FOLD = dbo.CrossValidation(5)
INDUSTRIES = "NoDur Durbl Manuf Enrgy Chems BusEq Telcm Utils Shops Hlth Money Other".split()  # noqa: SIM905


@dataclass(frozen=True)
class Study:
    """Data sets are n rows of the population, drawn with replacement.

    ``procedures(sample)`` is a dict of candidates, and ``cost(result, rows)`` the mean cost of a
    result's decision on some rows. Where the decisions have closed forms, ``optimism`` holds each
    candidate's on many further data sets.
    """

    name: str
    population: np.ndarray
    n: int
    procedures: Callable
    cost: Callable
    repeats: int
    optimism: dict | None = None


def named(result, name):
    return next(value for variable, value in result.values.items() if variable.name() == name)


def portfolios(sample, centre, ridge, budget, radii):
    problem, loss = models.portfolio(sample, centre, budget, ridge)
    (x,), d = problem.variables(), len(centre)
    mean, covariance = cp.Parameter(d), cp.Parameter((d, d), PSD=True)
    fitted = cp.Minimize(cp.quad_form(x, covariance) - mean @ x + ridge * cp.sum_squares(x))
    estimates = {mean: dbo.Mean(sample), covariance: dbo.Covariance(sample)}
    equal = cp.Problem(problem.objective, [*problem.constraints, x[1:] == x[0]])
    return {
        "SAA": dbo.SampleAverage(problem, loss),
        "equal weights": dbo.SampleAverage(equal, loss),
        "Gaussian fit": dbo.EstimateThenOptimize(
            cp.Problem(fitted, problem.constraints), estimates, loss
        ),
        **{f"DRO, rho {rho}": dbo.DistributionallyRobust(problem, loss, rho) for rho in radii},
    }


def portfolio_study(name, population, n, repeats, ridge=2.0, budget=False, radii=(3,)):
    centre = population.mean(axis=0)

    def cost(result, rows):
        gains, x = rows @ result.x, result.x
        return np.mean((gains - centre @ x) ** 2 - gains) + ridge * x @ x

    build = partial(portfolios, centre=centre, ridge=ridge, budget=budget, radii=radii)
    return Study(name, population, n, build, cost, repeats)


def newsvendor_study(name, population, n, repeats):
    share = 1 - models.COST / models.PRICE

    def costs(order, demand):
        return models.COST * order - models.PRICE * np.minimum(order, demand)

    def procedures(demand):
        fits = {
            "normal fit": dbo.Distribution(stats.norm, demand),
            "exponential fit": dbo.Distribution(stats.expon, demand, loc=0),
        }
        score = partial(costs, demand=demand)
        return {"SAA": dbo.SampleAverage(*models.newsvendor(demand))} | {
            name: dbo.EstimateThenOptimize(lambda fitted: fitted.ppf(share), [fit], score)
            for name, fit in fits.items()
        }

    def optimism(orders):
        grid = np.linspace(orders.min(), orders.max(), 200)
        truths, fixed = [costs(order, population).mean() for order in grid], orders.mean()
        luck = costs(fixed, population).mean() - costs(fixed, sets).mean(axis=0)
        return pd.Series(np.interp(orders, grid, truths) - costs(orders, sets).mean(axis=0) - luck)

    sets = np.random.default_rng(2).choice(population, (n, POPULATION))
    known = {
        "SAA": optimism(np.quantile(sets, share, axis=0, method="inverted_cdf")),
        "normal fit": optimism(stats.norm.ppf(share, sets.mean(axis=0), sets.std(axis=0))),
        "exponential fit": optimism(stats.expon.ppf(share, scale=sets.mean(axis=0))),
    }
    return Study(
        name, population, n, procedures, lambda r, rows: costs(r.x, rows).mean(), repeats, known
    )


def squared_error(result, rows):
    """Of a regression on the first columns. The last holds the outcomes."""
    return np.mean((rows[:, : len(result.x)] @ result.x - rows[:, -1]) ** 2)


def penalty_study(kind, population, n, sizes, repeats):
    def procedures(rows):
        build = partial(models.least_squares, rows[:, :-1], rows[:, -1])
        return {f"penalty {size}": dbo.SampleAverage(*build(**{kind: size})) for size in sizes}

    name = f"{kind.title()}, {population.shape[1] - 1} features"
    return Study(name, population, n, procedures, squared_error, repeats)


def ridge_study(rng, n, d, repeats):
    population = np.column_stack(models.regression_data(rng, POPULATION, d))
    return penalty_study("ridge", population, n, (0.01, 0.2, 1), repeats)


def lasso_study(rng, n, d, repeats):
    features = rng.standard_normal((POPULATION, d))
    outcomes = features[:, :3] @ [1, 0.5, 0.25] + rng.standard_normal(POPULATION)
    return penalty_study("lasso", np.c_[features, outcomes], n, (0.05, 0.2, 0.5), repeats)


def polynomial_study(rng, n, repeats):
    def procedures(rows):
        return {
            f"degree {k}": dbo.SampleAverage(*models.least_squares(rows[:, : k + 1], rows[:, -1]))
            for k in (1, 3, 5)
        }

    points = rng.uniform(-1, 1, POPULATION)
    outcomes = np.sin(2.5 * points) + rng.normal(0, 0.5, POPULATION)
    population = np.c_[np.polynomial.legendre.legvander(points, 5), outcomes]
    return Study("Polynomial", population, n, procedures, squared_error, repeats)


def cvar_study(name, population, n, repeats, target=None):
    def cost(result, rows):
        level = named(result, "level")
        return level + np.maximum(-rows @ named(result, "x") - level, 0).mean() / models.TAIL

    build = partial(plain, partial(models.cvar, target=target))
    return Study(name, population, n, build, cost, repeats)


def limit_study(name, population, n, repeats, **limit):
    def cost(result, rows):
        return -np.mean(rows @ result.x)

    return Study(
        name, population, n, partial(plain, partial(models.limited, **limit)), cost, repeats
    )


def two_stage_study(rng, n, d, repeats):
    """The recourse is the best of its dual's whole-number points, which include the vertices."""
    prices = np.array(list(itertools.product(range(int(models.SHORTAGE) + 1), repeat=d)), float)
    prices = prices[(np.roll(prices, 1, axis=1) - prices <= 1).all(axis=1)]

    def cost(result, rows):
        return models.stock_costs(d) @ result.x + ((rows - result.x) @ prices.T).max(axis=1).mean()

    population = models.demands(rng, POPULATION // 10, d)
    build = partial(plain, models.two_stage)
    return Study(f"Two-stage LP, {d} sites", population, n, build, cost, repeats)


def plain(build, sample):
    return {"SAA": dbo.SampleAverage(*build(sample))}


def studies(part, data):
    rng = np.random.default_rng(0)
    if part == "portfolio":
        for n, d in ((50, 10), (100, 20)):
            population = models.returns(rng, POPULATION, d)
            yield portfolio_study(f"Portfolio, {d} assets", population, n, 120)
    elif part == "budget":
        population = models.returns(rng, POPULATION, 10)
        yield portfolio_study("Long-only budget, 10 assets", population, 50, 200, budget=True)
    elif part == "newsvendor":
        normal = np.maximum(rng.normal(100, 30, POPULATION), 0)
        yield newsvendor_study("Newsvendor, normal", normal, 50, 200)
        yield newsvendor_study("Newsvendor, exponential", rng.exponential(100, POPULATION), 50, 200)
    elif part == "ridge":
        yield ridge_study(rng, 100, 10, 300)
        yield ridge_study(rng, 50, 25, 300)
    elif part == "features":
        yield lasso_study(rng, 60, 15, 150)
        yield polynomial_study(rng, 60, 300)
    elif part == "linear":
        yield cvar_study("CVaR, 10 assets", models.returns(rng, POPULATION, 10), 100, 150)
        yield two_stage_study(rng, 50, 5, 130)
    elif part == "limits":
        population = models.returns(rng, POPULATION, 10)
        yield cvar_study("CVaR with a target return", population, 100, 150, target=0.6)
        yield limit_study("Return within a CVaR limit", population, 100, 150, cvar=1.0)
        yield limit_study("Return within a variance limit", population, 50, 150, variance=1.0)
    elif data is not None:
        months = 100 * pd.read_csv(data / "french_monthly.csv")[INDUSTRIES].to_numpy()
        yield portfolio_study("Real returns, long-only budget", months, 60, 200, budget=True)
        yield cvar_study("Real returns, CVaR", months, 120, 100)


def run(study, share):
    """A row for each data set and candidate."""
    rng, rows = np.random.default_rng(1), []
    pilot = study.procedures(rng.choice(study.population, PILOT))
    fixed = {name: dbo.oic(p, method=dbo.InSample()) for name, p in pilot.items()}
    fixed_truth = {name: study.cost(result, study.population) for name, result in fixed.items()}
    for repeat in range(max(round(share * study.repeats), 2)):
        sample = rng.choice(study.population, study.n)
        procedures = study.procedures(sample)
        chosen = dbo.oic_select(procedures).policy if len(procedures) > 1 else None
        for name, procedure in procedures.items():
            result = dbo.oic(procedure)
            truth, (low, high) = study.cost(result, study.population), result.interval()
            # A decision that never saw this sample has no optimism, but shares its luck.
            luck = fixed_truth[name] - study.cost(fixed[name], sample)
            folded = dbo.oic(procedure, method=FIVE_FOLD).value
            rows.append(
                {
                    "repeat": repeat,
                    "name": name,
                    "truth": truth,
                    "optimism": truth - result.in_sample - luck,
                    "claimed": result.in_sample,
                    "OIC": result.value,
                    "5-fold": folded,
                    "passed over": procedure is not chosen,
                    "covered": low <= truth <= high,
                }
            )
    return pd.DataFrame(rows)


def mean(values):
    return f"{values.mean():.3g} ± {values.sem():.2g}"


def percent(part, whole):
    ratio = part.mean() / whole.mean()
    paired = part.index.equals(whole.index)
    error = (part - ratio * whole).sem() if paired else np.hypot(part.sem(), ratio * whole.sem())
    return f"{100 * ratio:.0f} ± {100 * error / abs(whole.mean()):.0f}"


def removal(study, table):
    for name, rows in table.groupby("name", sort=False):
        if rows.truth.std() < 1e-9:  # a fixed decision has no optimism
            continue
        optimism = rows.optimism if study.optimism is None else study.optimism[name]
        removed = [percent(rows[m] - rows.claimed, optimism) for m in ("OIC", "5-fold")]
        covered = percent(rows.covered, pd.Series(1.0, rows.index))
        yield study.name, study.n, name, mean(optimism), *removed, covered


def choices(study, table):
    if table.name.nunique() > 1:
        sets = table.groupby("repeat")
        regret = table.truth - sets.truth.transform("min")
        criteria = "claimed", "OIC", "passed over", "5-fold"
        regrets = [regret[sets[m].idxmin()].reset_index(drop=True) for m in criteria]
        means = (f"{chosen.mean():.3g}" for chosen in regrets)
        yield study.name, study.n, len(sets), *means, mean(regrets[2] - regrets[3])


TABLES = {
    removal: "Study | n | Procedure | Optimism | OIC removes, % | 5-fold removes, % | Coverage, %",
    choices: "Study | n | Data sets | In sample | Least OIC | Default | 5-fold | Difference",
}


def main():
    parts = ["portfolio", "budget", "newsvendor", "ridge", "features", "linear", "limits", "real"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the directory that holds french_monthly.csv")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of data sets")
    arguments = parser.parse_args()
    chosen = [study for part in arguments.only for study in studies(part, arguments.data)]
    tables = [run(study, arguments.share) for study in chosen]
    for lines, head in TABLES.items():
        print(f"\n| {head} |\n|{'---|' * (head.count('|') + 1)}")
        for line in itertools.chain.from_iterable(map(lines, chosen, tables)):
            print(f"| {' | '.join(map(str, line))} |")


if __name__ == "__main__":
    main()
