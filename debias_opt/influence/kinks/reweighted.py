"""The worst case of a model of hinges over a chi-square ball, by Newton steps that keep the kinks.

The worst weights are affine in the costs on the samples that keep any. With P the share of those,
the worst case is ``mean + k * deviation`` of their costs, where ``k**2 = P (1 + radius) - 1``. Each
step minimises the costs under these weights, plus the curvature of that deviation. A point that its
own step does not move is optimal.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_opt.influence.kinks.hinges import Hinges
from debias_opt.influence.kinks.kinked import Kinked
from debias_opt.influence.kinks.pivoting import Corner, Objective, times
from debias_opt.influence.kinks.working_set import Solved
from debias_solvers.arrays import Bools, Floats, Ints

MAX_STEPS = 40
STILL = 1e-8  # a step's mean effect on the costs, against their deviation
DAMPING = 0.1  # curvature in every direction, against a typical one, after a step that went uphill
MAX_SWAMPING = 1e6  # past this many times the slopes, the added terms leave those too few digits


class _Worst(NamedTuple):
    """``shares`` are the plain weights among the samples that keep any. NaN if all those tie."""

    costs: Floats
    weights: Floats
    shares: Floats
    deviation: Floats
    factor: Floats
    value: Floats


class Reweighted(Kinked):
    shares_refits = False

    def __init__(self, hinges: Hinges, counts: Ints, signature: Floats, radius: float) -> None:
        super().__init__(hinges, counts, signature)
        self._radius = radius

    def _optimise(self, weights: Floats, start: Corner, tilt: Floats | float = 1.0) -> Solved:
        weights, members, damping = weights * tilt, np.arange(len(weights)), np.zeros(len(weights))
        if start is self._cold:
            start = super()._optimise(weights, start).corner
        corner = start.take(members % len(start.z))
        solved, worst = Solved.failed(corner.take(members)), self._worst(weights, corner.z)
        going = np.isfinite(worst.value)
        for _ in range(MAX_STEPS):
            if not going.any():
                break
            members, corner = members[going], corner.take(going)
            worst = _Worst(*(part[going] for part in worst))
            found, still = self._step(worst, corner, damping[members])
            moved = self._worst(weights[members], found.corner.z)
            effect = (weights[members] * abs(moved.costs - worst.costs)).sum(axis=1)
            still &= effect <= STILL * worst.deviation
            solved.put(members[still], found.take(np.flatnonzero(still)))
            lower = moved.value <= worst.value + 1e-12 * (abs(worst.value) + worst.deviation)
            corner.put(lower, found.corner.take(lower))
            for part, new in zip(worst, moved, strict=True):
                part[lower] = new[lower]
            damping[members] = np.where(lower, damping[members] / 4, 8 * damping[members] + DAMPING)
            going = found.feasible & ~still
        # Costs that all tie have no worst weights. A plain optimum where they do is robust.
        if len(left := np.flatnonzero(~solved.feasible)):
            plain = super()._optimise(weights[left], self._cold)
            costs = np.where(weights[left] > 0, self.hinges.costs(plain.corner.z), np.nan)
            even = np.nanstd(costs, axis=1) <= self._rounding(np.nan_to_num(costs), plain.corner.z)
            solved.put(left[even], plain.take(np.flatnonzero(even)))
        return solved

    def _rounding(self, costs: Floats, z: Floats) -> Floats:
        sizes = self.hinges.loading.sum(axis=0) / costs.shape[1]
        terms = sizes.sum() * np.linalg.norm(z, axis=1) + sizes @ abs(self.hinges.offset)
        found: Floats = 1e-9 * (abs(costs).max(axis=1) + terms)
        return found

    def _step(self, worst: _Worst, corner: Corner, damping: Floats) -> tuple[Solved, Bools]:
        """Also whether the added curvature had no part in where the step ended."""
        added, size = np.empty_like(corner.edges), corner.z.shape[1]
        for k, shares in enumerate(worst.shares):
            gradients = self.hinges.gradients(corner.z[k])
            gradients -= shares @ gradients
            scores = (worst.costs[k] - shares @ worst.costs[k]) / worst.deviation[k]
            gradients -= np.outer(scores, (shares * scores) @ gradients)
            added[k] = gradients.T @ (shares[:, None] * gradients)
        plain = self._solver.objective(worst.weights)
        added += (damping * (plain.size / size) ** 2)[:, None, None] * np.eye(size)
        added *= (worst.factor / worst.deviation)[:, None, None]
        shift = times(added, corner.z)
        swamping = np.linalg.norm(added, axis=(1, 2)) * np.linalg.norm(corner.z, axis=1)
        curvature = added if plain.curvature is None else added + plain.curvature
        objective = Objective(
            plain.weights, plain.linear - shift, curvature, plain.size + swamping / 100
        )
        found = self._solver.solve(objective, corner)
        found.feasible[swamping > MAX_SWAMPING * plain.size] = False
        pull = np.linalg.norm(times(added, found.corner.z) - shift, axis=1)
        return found, pull <= STILL * plain.size

    def _worst(self, weights: Floats, z: Floats) -> _Worst:
        """Drop the samples whose weight would be negative, until none is."""
        costs, kept = self.hinges.costs(z), weights / weights.sum(axis=1, keepdims=True)
        rounding = self._rounding(costs, z)
        with np.errstate(all="ignore"):
            while True:
                mass = kept.sum(axis=1)
                shares = kept / mass[:, None]
                mean = np.einsum("bi,bi->b", shares, costs)
                centred = costs - mean[:, None]
                deviation = np.sqrt(np.einsum("bi,bi,bi->b", shares, centred, centred))
                deviation[deviation <= rounding] = np.nan
                factor = np.sqrt(mass * (1 + self._radius) - 1)
                worst = shares * (1 + centred * (factor / deviation)[:, None])
                if not (worst < 0).any():
                    break
                kept = kept * ~(worst < 0)
        value = mean + factor * deviation + self.hinges.outside.at(z)
        return _Worst(costs, worst, shares, deviation, factor, value)
