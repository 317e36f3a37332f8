"""The cells of the accuracy study: a problem, a prior for its true costs, and a kind of noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import debias_opt as dbo
from benchmarks import models


@dataclass(frozen=True)
class Instance:
    """``stderr`` holds the true standard errors, and ``draw`` gives what the user would pass."""

    solver: dbo.PluginSolver
    truth: np.ndarray
    stderr: np.ndarray
    draw: Callable


@dataclass(frozen=True)
class Cell:
    """``make(rng)`` builds an instance. ``effort`` scales the number of data sets."""

    family: str
    problem: str
    prior: str
    noise: str
    make: Callable
    effort: float = 1.0

    @property
    def name(self):
        return f"{self.problem}, {self.prior}, {self.noise}"


PRIORS = {
    "Gaussian": lambda rng, sigma: rng.normal(size=len(sigma)),
    "a few bargains": lambda rng, sigma: 1 - rng.exponential(size=len(sigma)),
    "a few duds": lambda rng, sigma: rng.exponential(size=len(sigma)) - 1,
    "noisy is cheap": lambda rng, sigma: rng.normal(-1.2 * np.log(sigma), 0.5),
    "noisy is dear": lambda rng, sigma: rng.normal(1.2 * np.log(sigma), 0.5),
}

# Family, name, builder from a seed, effort.
PROBLEMS = [
    ("top-k", "top 2 of 10", partial(models.top_k, 2, 10), 2),
    ("top-k", "top 10 of 100", partial(models.top_k, 10, 100), 2),
    ("top-k", "top 100 of 2,000", partial(models.top_k, 100, 2000), 1),
    ("5 rows", "5 rows by 300", partial(models.few_rows, 5, 300), 1),
    ("5 rows", "5 rows by 100,000", partial(models.few_rows, 5, 100_000), 0.25),
    ("grid path", "grid 10x10", partial(models.grid_path, 10), 2),
    ("grid path", "grid 40x40", partial(models.grid_path, 40), 1),
    ("assignment", "assignment 15x15", partial(models.assignment, 15), 2),
    ("assignment", "assignment 60x60", partial(models.assignment, 60), 1),
    ("MILP", "knapsack of 25", partial(models.knapsack, 1, 25), 0.5),
]

ZONES = {"SiouxFalls": 24, "Anaheim": 38, "ChicagoSketch": 387}


def solver_of(model):
    """With flat costs, and no estimates of its own."""
    problem, costs = models.Model(model.form, model.costs, model.stderr).cvxpy()
    costs.value = None
    return dbo.plugin_solver(problem, costs)


def _gaussian(truth, sigma):
    return lambda rng: {"estimate": rng.normal(truth, sigma), "stderr": sigma}


def _skewed(truth, sigma, rng, count=5):
    """Observations with exponential errors, whose mean has the standard error ``sigma``."""
    return truth + sigma * np.sqrt(count) * (rng.exponential(size=(count, len(truth))) - 1)


def _samples(truth, sigma):
    return lambda rng: {"samples": dict(enumerate(_skewed(truth, sigma, rng).T))}


def _sample_errors(truth, sigma):
    def draw(rng):
        seen = rng.normal(truth, sigma * np.sqrt(10), (10, len(truth)))
        return {"estimate": seen.mean(axis=0), "stderr": seen.std(axis=0, ddof=1) / np.sqrt(10)}

    return draw


def _joint(truth, sigma):
    """Twelve days, on each of which one shock moves half of the costs together."""
    loading = 0.6 * (np.arange(len(truth)) % 2)

    def draw(rng):
        errors = loading * rng.normal(size=(12, 1))
        errors += np.sqrt(1 - loading**2) * rng.normal(size=errors.shape)
        return {"samples": truth + sigma * np.sqrt(12) * errors}

    return draw


NOISES = {
    "Gaussian": _gaussian,
    "5 skewed samples": _samples,
    "stderr from 10 samples": _sample_errors,
    "12 joint samples": _joint,
}


def synthetic(build, prior, noise, rng):
    model = build(seed=int(rng.integers(2**31)))
    sigma = np.exp(rng.uniform(np.log(0.4), np.log(3), model.form.n_costs))
    truth = PRIORS[prior](rng, sigma) - 2 * bool(model.form.integer.any())  # items worth packing
    return Instance(solver_of(model), truth, sigma, NOISES[noise](truth, sigma))


def rates(k, n, noise, rng):
    """The best ``k`` of ``n`` click rates near 2%, from 30 to 500 trials each."""
    truth, trials = rng.beta(4, 196, n), np.exp(rng.uniform(np.log(30), np.log(500), n)).astype(int)

    def draw(rng):
        clicks = rng.binomial(trials, truth)
        if noise == "rare counts":
            return {"counts": (clicks, trials)}
        rate = clicks / trials
        return {"estimate": rate, "stderr": np.sqrt(rate * (1 - rate) / trials)}

    solver = dbo.polyhedron(np.ones((1, n)), [k], maximize=True)
    return Instance(solver, truth, np.sqrt(truth * (1 - truth) / trials), draw)


def roads(folder, name, noise, rng):
    """The longest of five random trips between zones."""
    model = models.road_path(folder, name)
    zones, form = ZONES[name], model.form
    trips = []
    for ends in (rng.choice(zones, 2, replace=False) for _ in range(5)):
        supply = np.zeros(len(form.row_lower))
        supply[ends] = form.row_lower[0], -form.row_lower[0]
        trips.append(replace(form, row_lower=supply, row_upper=supply, upper=form.lower + np.inf))
    solvers = [solver_of(replace(model, form=trip)) for trip in trips]
    solver = max(solvers, key=lambda solver: solver.solve(model.stderr).objective)
    truth = 2 * model.stderr * rng.lognormal(0, 0.1, len(model.stderr))
    # The standard errors follow the times, but do not give them away.
    sigma = truth / 2 * rng.uniform(0.7, 1.3, len(truth))
    shape = (truth / np.maximum(sigma, 1e-9)) ** 2 + (truth == 0)

    def draw(rng):
        if noise == "5 gamma samples":
            seen = rng.gamma(shape / 5, 5 * truth / shape, (5, len(truth)))
            return {"samples": dict(enumerate(seen.T))}
        estimate = rng.gamma(shape, truth / shape)
        return {"estimate": estimate, "stderr": sigma if noise == "gamma" else estimate / 2}

    return Instance(solver, truth, sigma, draw)


def flights(problem, rng):
    from examples import flights as example

    seen = example.load_flights()
    groups = seen.groupby(level=example.ROUTE)
    truth, delays = groups.mean(), [part.to_numpy(float) for _, part in groups]
    solver = dbo.plugin_solver(example.build_model(truth.index)[0])
    if problem == "top-k":
        solver = solver_of(models.top_k(30, len(truth)))

    def draw(rng):
        return {"samples": {k: rng.choice(part, 5) for k, part in enumerate(delays)}}

    return Instance(solver, truth.to_numpy(), groups.std().to_numpy() / np.sqrt(5), draw)


def cells(data=None):
    """The road cells need the folder ``data``."""
    for family, problem, build, effort in PROBLEMS:
        kinds = [(prior, "Gaussian") for prior in PRIORS]
        if problem in ("top 10 of 100", "grid 10x10", "assignment 15x15", "5 rows by 300"):
            kinds += [("Gaussian", noise) for noise in list(NOISES)[1:]]
            kinds += [("noisy is cheap", "5 skewed samples")]
        for prior, noise in kinds:
            make = partial(synthetic, build, prior, noise)
            yield Cell(family, problem, prior, noise, make, effort / (1 + (noise != "Gaussian")))
    for k, n in (10, 200), (100, 2000):
        for noise in "rare counts", "binomial stderr":
            yield Cell("top-k", f"top {k} of {n:,}", "beta", noise, partial(rates, k, n, noise))
    for name in ZONES if data else ():
        for noise in "gamma", "gamma, stderr from the estimate", "5 gamma samples":
            make = partial(roads, Path(data, "roads"), name, noise)
            yield Cell("road path", name, "travel times", noise, make)
    for family, problem in ("top-k", "top 30 flight routes"), ("flights", "flights matching"):
        yield Cell(family, problem, "real", "5 real flights", partial(flights, family))
