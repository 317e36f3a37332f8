"""Leave-one-out in a linear program, where samples whose costs have one slope share a refit."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from debias_opt.influence.program import Program, Recourse
from debias_solvers.adapters.loss.structure import SHARED
from debias_solvers.arrays import Bools, Floats, Ints


def equal_slopes(gradients: Floats) -> Ints:
    """A number for each row, the same for equal rows."""
    unit = abs(gradients).max(axis=0, initial=0) + np.finfo(float).tiny
    return np.unique(np.round(gradients / unit, 7) + 0.0, axis=0, return_inverse=True)[1]


def shared_refits(
    program: Program, recourse: Recourse, costs_at: Callable[[Floats], Floats], samples: Ints
) -> Floats:
    """Each sample's entry of ``costs_at`` the optimum without one observation of it."""
    model, fitted = program.model, program.optimum.x
    gradients = program.gradients(program.optimum, model.weights)
    unit = abs(gradients).max(axis=0) + np.finfo(float).tiny
    group = equal_slopes(gradients[samples])
    shared, base = program.owners.column == SHARED, model.costs.at(fitted)
    costs, waiting = np.empty(len(samples)), np.ones(len(samples), dtype=bool)
    for k in _tour(gradients[samples] / unit, waiting):
        counts = model.counts.copy()
        counts[i := samples[k]] -= 1
        weights = counts / counts.sum()
        served = np.arange(len(samples)) == k
        peers = waiting & (group == group[k])
        if peers.sum() <= 2 and (near := program.solve_nearby(counts)):
            costs[k], waiting[k] = costs_at(recourse.complete(*near))[i], False
            continue
        optimum = program.solve(weights)
        x = recourse.complete(optimum.x, np.flatnonzero(weights == 0))
        # The refit without i is also one without j, if both have i's slope at its optimum.
        if peers.sum() > 2:
            error = model.costs.at(x)[i] - base[i] - gradients[i] @ (x - fitted)[shared]
            if abs(error) <= 1e-9 * abs(base).max():
                moved = program.gradients(optimum, weights)[samples]
                served |= peers & (abs(moved - gradients[i]) <= 1e-7 * unit).all(axis=1)
        costs[served], waiting[served] = costs_at(x)[samples[served]], False
    return costs


def _tour(points: Floats, waiting: Bools) -> Iterator[int]:
    """Each time the nearest waiting point, since like samples' refits are few pivots apart."""
    sizes, k = (points**2).sum(axis=1), 0
    while waiting.any():
        k = int(np.argmin(np.where(waiting, sizes - 2 * (points @ points[k]), np.inf)))
        yield k
