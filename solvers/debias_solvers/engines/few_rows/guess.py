"""Guesses the duals of a few-row program with many columns, for a batch of costs at once.

With many columns the dual function is nearly smooth. A small sample of them locates its peak
roughly. Newton steps then close in, with the exact gradient and with a Hessian estimated from the
columns near the margin. A poor guess costs time and nothing else, so single precision will do.
"""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.few_rows.simplex import Box, from_slacks, product, uniforms

STEPS = 8
NEAR_PER_ROW = 25  # columns behind the Hessian
TRUST = 2.0  # a step may move prices by this many times the reach of those columns


def sample_size(n: int, m: int) -> int:
    return int(20 * m + 2 * np.sqrt(n))


def _draw(weight: Floats, size: int) -> tuple[Ints, Floats]:
    """About ``size`` items, more likely the more they weigh, and the chance that each had."""
    share = (weight / (weight.sum() or 1) + (weight > 0) / len(weight)) / 2
    chance = np.minimum(size * share, 1)
    drawn = np.flatnonzero(uniforms(len(weight)) < chance)
    return drawn, chance[drawn]


class Guesser:
    """For a box with no batch of its own, whose last columns are the slacks."""

    def __init__(self, box: Box) -> None:
        matrix, norms, width, self._rhs, _ = (array[0] for array in box)
        m, n = len(matrix), len(width) - len(matrix)
        weight = (width * norms)[:n]
        # Each drawn column is widened to stand for those that were not.
        drawn, chance = _draw(weight, sample_size(n, m))
        self._drawn = np.r_[drawn, n : n + m]
        self._sample = box._replace(
            matrix=box.matrix[:, :, self._drawn],
            norms=box.norms[:, self._drawn],
            width=np.r_[width[drawn] / chance, width[n:]][None],
        )
        self._witnesses, chance = _draw(weight, 8 * sample_size(n, m))
        self._directions = matrix[:, self._witnesses] / norms[self._witnesses]
        self._norms, self._mass = norms[self._witnesses], weight[self._witnesses] / chance
        self._matrix, self._width = matrix[:, :n].astype(np.float32), width[:n].astype(np.float32)
        self._slack_sign, self._slack_width = matrix[:, n:].diagonal(), width[n:]

    def guess(self, cost: Floats, enough: float) -> Floats:
        """Duals that leave about ``enough`` columns on the wrong side."""
        start = from_slacks(self._sample, cost[:, self._drawn])
        duals = start.duals * start.optimal[:, None]
        duals[np.abs(duals) < 1e-12 * np.abs(duals).max(axis=1, keepdims=True)] = 0.0
        (m, n), count = self._matrix.shape, len(self._witnesses)
        near = NEAR_PER_ROW * m
        if count <= near:
            return duals
        seen = cost[:, self._witnesses] / self._norms
        unit = np.abs(seen).mean(axis=1, keepdims=True) + 1e-100
        with np.errstate(over="ignore"):
            rough = np.multiply(cost[:, :n], 1 / unit, out=np.empty((len(cost), n), np.float32))
        seen, duals, live = seen / unit, duals / unit, np.ones(len(cost), dtype=bool)
        for _ in range(STEPS):
            distance = np.abs(seen - duals @ self._directions)
            nearest = distance.argpartition(near, axis=1)[:, : near + 1]
            reach = np.take_along_axis(distance, nearest[:, near:], axis=1) + 1e-12
            directions = self._directions.T[nearest]
            density = self._mass[nearest] / (2 * reach)
            hessian = directions.transpose(0, 2, 1) @ (density[:, :, None] * directions)
            x = duals.astype(np.float32) @ self._matrix
            np.multiply(rough < x, self._width, out=x)
            step = self._newton(hessian, self._rhs - x @ self._matrix.T, duals)
            moved = np.abs(product(directions, step)).mean(axis=1) / reach[:, 0]
            duals += step * (live * TRUST / np.maximum(moved, TRUST))[:, None]
            live &= moved * near * n / count > enough
            if not live.any():
                break
        return np.asarray(duals * unit)

    def _newton(self, hessian: Floats, unused: Floats, duals: Floats) -> Floats:
        """A step that stops each inequality's dual at zero."""
        sign, width, identity = self._slack_sign, self._slack_width, np.eye(duals.shape[1])
        slack = np.where(duals == 0, np.clip(sign * unused, 0, width), width * (sign * duals > 0))
        gradient = unused - sign * slack
        side = np.where(duals == 0, gradient, duals)
        hessian = hessian + 1e-6 * hessian.trace(axis1=1, axis2=2)[:, None, None] * identity
        pinned = (side == 0) & (width > 0)
        while True:
            system = np.where(pinned[:, :, None], identity, hessian)
            step = np.linalg.solve(system, np.where(pinned, -duals, gradient)[:, :, None])[:, :, 0]
            crossed = ((duals + step) * side < 0) & (width > 0) & ~pinned
            if not crossed.any():
                return np.where(pinned, -duals, step)
            pinned |= crossed
