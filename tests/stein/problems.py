"""Small models with known true costs."""

import numpy as np

from benchmarks import models
from benchmarks.accuracy_cells import solver_of


def noisy_costs(n, seed=0, tie=0.0):
    """True costs, their standard errors and estimates. ``tie`` links the first two."""
    rng = np.random.default_rng(seed)
    stderr = np.exp(rng.uniform(np.log(0.4), np.log(3), n))
    truth = rng.normal(tie * np.log(stderr), 0.5 if tie else 1.0)
    return truth, stderr, rng.normal(truth, stderr)


def top(k, n):
    return solver_of(models.top_k(k, n))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def by_method(simulation, method):
    return simulation.choices[simulation.choices.method == str(method)]
