"""The chapter's examples and theorems, noisy standard errors, and the flights matching.

python -m benchmarks.accuracy_examples
"""

from itertools import product

import numpy as np
from joblib import Parallel, delayed

import debias_opt as dbo
from examples import flights


def _separate(n):
    return dbo.polyhedron(np.zeros((0, n)), np.zeros(0))


def _mean(values, digits=3):
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def saa_fails(seed, n=10_000):
    """Section 2.2: the shares of the full-information value that SAA and the default get."""
    truth, stderr = np.tile([0.0, -1.0], n // 2), np.tile([10.0, 1.0], n // 2)
    solver = dbo.polyhedron(np.array([[1], [-1]]) * np.ones(n), [n // 100, -n // 100])
    estimate = np.random.default_rng(seed).normal(truth, stderr)
    decisions = (
        solver.solve(estimate).x,
        dbo.stein_select(solver, estimate=estimate, stderr=stderr).x,
    )
    return [truth @ x / (-n / 100) for x in decisions]


def hold_out(repeats, n=20_000):
    """Each method's mean estimate for SAA over n, and how often it prefers SAA to doing nothing."""
    truth = np.where(np.arange(n) < 0.14 * n, -1.0, 1.0)
    policies, solver = [dbo.SAA(), dbo.Fixed(np.zeros(n))], _separate(n)
    ways = {
        "hold-out": {
            "draw": lambda rng: {"samples": rng.normal(truth, 1, (2, n))},
            "methods": dbo.CrossValidation("holdout"),
        },
        "default": {"precision": 2.0},
    }
    found = {}
    for name, way in ways.items():
        runs = dbo.simulate(solver, truth, policies=policies, repeats=repeats, **way)
        values = runs.scores.query("policy == 'SAA()'").value / n
        picks = (runs.choices.policy == "SAA()").mean()
        found[name] = {"value": values.mean(), "stderr": values.sem(), "picks SAA": picks}
    return found


def theorems(repeats=100):
    def run(n, noise):
        rng = np.random.default_rng(n)
        truth, stderr = rng.normal(0.5, 1, n), noise * rng.uniform(0.5, 3, n)
        grid = [dbo.SAA(), *(dbo.Shrink(tau, 0.5) for tau in (0.25, 0.5, 1, 2, 4))]
        return dbo.simulate(_separate(n), truth, stderr=stderr, policies=grid, repeats=repeats)

    for n in 100, 1_000, 10_000, 100_000:
        print(f"Theorem 0.6, n = {n:,}: regret / n = {_mean(run(n, 1).choices.regret / n, 5)}")
    for noise in 1, 0.3, 0.1, 0.01:
        runs = run(1_000, noise)
        share = runs.choices.true / runs.full_information
        print(f"Theorem 0.7, errors times {noise}: share of the optimum = {_mean(share, 4)}")


def noisy_errors(n, observations, repeats):
    """Selecting the best tenth of n costs, with lognormal errors that are exact or estimated.

    Gives each data set's error and standard error.
    """
    solver, found = dbo.polyhedron(np.ones((1, n)), [n // 10], maximize=True), []
    for seed in range(repeats):
        rng = np.random.default_rng([1, seed])
        truth, stderr = rng.normal(size=n), rng.lognormal(0, 0.5, n)
        estimate = rng.normal(truth, stderr)
        if observations:
            stderr *= np.sqrt(rng.chisquare(observations - 1, n) / (observations - 1))
        result = dbo.stein_select(solver, estimate=estimate, stderr=stderr)
        found.append([result.value - truth @ result.x, result.stderr])
    return np.transpose(found)


def flight_draws(seeds):
    """The claim, estimate and truth of the plain and the selected matching, for each seed."""
    seen = flights.load_flights()
    truth = flights.true_delays(seen)
    problem, covariates = flights.build_model(truth.index)[0], flights.covariates(truth.index)
    found = []
    for seed in seeds:
        data = {"samples": flights.draw_samples(seen, seed=seed), "labels": truth.index}
        plain = dbo.evaluate(problem, **data)
        selected = dbo.stein_select(problem, policies=dbo.MixedEffects(covariates), **data)
        found.append([[r.in_sample, r.value, truth @ r.x, r.stderr] for r in (plain, selected)])
    return np.array(found)


def main():
    shares = np.array([saa_fails(seed) for seed in range(20)])
    print(f"Section 2.2: SAA {_mean(shares[:, 0])}, default {_mean(shares[:, 1])}")
    print("Hold-out example:", hold_out(200))
    theorems()
    for n, observations in product((200, 2_000), (5, 10, None)):
        error, stderr = noisy_errors(n, observations, 400)
        rmse = np.sqrt(np.mean(error**2))
        print(
            f"{n:,} costs, stderr from {observations or 'all'} observations: covered "
            f"{_mean(abs(error) <= 1.96 * stderr, 2)}, too good by {_mean(error / stderr, 2)}, "
            f"half-width {1.96 * stderr.mean() / rmse:.2f} errors of {rmse:.3g}"
        )
    parts = np.array_split(np.arange(200), 4)
    draws = np.concatenate(Parallel(-1)(delayed(flight_draws)(part) for part in parts))
    for name, (claim, value, true, stderr) in zip(
        ("plain", "selected"), draws.transpose(1, 2, 0), strict=True
    ):
        errors = [np.sqrt(np.mean((figure - true) ** 2)) for figure in (value, claim)]
        print(
            f"Flights, {name}: error {errors[0]:.2f} against {errors[1]:.2f} in sample, bias "
            f"{_mean(value - true, 2)}, covered {np.mean(abs(value - true) <= 1.96 * stderr):.3f}"
        )
    print(f"Flights, true gain: {_mean(draws[:, 0, 2] - draws[:, 1, 2], 2)}")


if __name__ == "__main__":
    main()
