"""Stein's correction with all costs perturbed at once.

At level ``l``, decide on a copy of the data with ``1 + l`` times the variance and score on an
independent copy (the coupled bootstrap, arXiv 2111.09447). That is unbiased for the smoothed
decision ``E[y(copy) | Z]``. Two levels extrapolate it to level 0, giving ``smooth``. What is left,
``mu @ (y - smooth)``, is small, and a forecast of the true costs stands in for ``mu`` there:

    value = certain + forecast @ (y - smooth) + Z @ smooth + optimism of smooth.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, TypeAlias

import numpy as np

from debias_opt.data.noise import Noise
from debias_opt.estimators.base import Method, Score
from debias_opt.plans import Plan, Pricing
from debias_opt.settings import require_number, require_whole
from debias_opt.task import Solve
from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.errors import DataError, SizeError

MAX_PAIRS = 1_000
MAX_ENTRIES = 400_000_000  # pairs times levels times costs, all of which are held at once

# Where a copy's exposure differs from the plan's, and by what.
Move: TypeAlias = tuple[Ints, Floats]


@dataclass(frozen=True, eq=False)
class Draw:
    """One pair of copies, with ``moves[plan, side, level]``."""

    contrasts: list[Floats]
    rows: Floats | None
    moves: dict[tuple[int, int, int], Move]


@dataclass(frozen=True, repr=False)
class JointStein(Method):
    """By default it sets both fields from the problem.

    Attributes:
        levels: One level, or two to extrapolate from. Lower ones have less bias and more noise.
        pairs: Pairs of copies. Each takes two solves for each level and policy.
    """

    levels: tuple[float, ...] | None = None
    pairs: int | None = None

    gives_errors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.pairs is not None:
            require_whole(self.pairs, "pairs", 4, MAX_PAIRS)
        if self.levels is not None:
            if not isinstance(self.levels, tuple | list) or len(self.levels) not in (1, 2):
                raise DataError(f"levels must be one or two numbers in a tuple: {self.levels!r}.")
            for level in self.levels:
                require_number(level, "Each level", least=0, strict=True)
            object.__setattr__(self, "levels", tuple(sorted(map(float, set(self.levels)))))

    def settle(self, first: Plan) -> Self:
        levels = self.levels
        if levels is None:
            level = round(lowest_level(_flips(first)), 2)
            levels = level, 4 * level
        pairs = self.pairs or min(2 * math.ceil(5.5 / math.sqrt(levels[0])), 64)
        if pairs * len(levels) * first.task.form.n_costs > MAX_ENTRIES:
            raise SizeError(
                f"{pairs} pairs at {len(levels)} levels of {first.task.form.n_costs:,} costs pass "
                f"the limit of {MAX_ENTRIES:,} numbers. Pass fewer, as JointStein(pairs=8)."
            )
        return replace(self, levels=levels, pairs=pairs)

    def score(self, plans: Sequence[Plan]) -> list[Score]:
        assert self.levels and self.pairs, "settle comes first"
        draws = _draws(plans, self.levels, range(1, self.pairs + 1))
        return [_score(plan, k, draws, self.levels) for k, plan in enumerate(plans)]


def lowest_level(flips: float) -> float:
    """Keeps the bias, of order ``level**2``, in step with the error, of order ``flips**-0.5``.

    Below 81 flips the bias hardly counts, and the accuracy study favours higher levels.
    """
    flips = max(flips, 9.0)
    return float(max(flips**-0.25, 3 * flips**-0.5))


def _draws(plans: Sequence[Plan], levels: Sequence[float], numbers: range) -> list[Draw]:
    first, task = plans[0], plans[0].task
    bases = [(plan.pricing, plan.optimum.y) for plan in plans]
    run = partial(_draw, task.solve, task.noise, levels, bases, first.optimum)
    return task.workers.map(run, [task.rng(k) for k in numbers], first.engine, first.optimum)


def _draw(
    solve: Solve,
    noise: Noise,
    levels: Sequence[float],
    bases: Sequence[tuple[Pricing, Floats]],
    start: Optimum,
    engine: Engine,
    rng: np.random.Generator,
) -> Draw:
    pair = noise.pair(levels, rng)
    moves: dict[tuple[int, int, int], Move] = {}
    # Through the plans and back again, so that each solve starts near the last.
    order = [(k, v) for v in range(len(levels)) for k in range(len(bases))[:: -1 if v else 1]]
    for side, copies in enumerate(pair.copies):
        if side:
            engine.restart(start)
        found = solve(engine, (bases[k][0](copies[level]) for k, level in order))
        for (k, level), optimum in zip(order, found, strict=True):
            moved = np.flatnonzero(optimum.y != bases[k][1])
            moves[k, side, level] = moved, optimum.y[moved] - bases[k][1][moved]
    return Draw(pair.contrasts, pair.rows, moves)


def _gather(plan: Plan, k: int, draws: Sequence[Draw]) -> tuple[Ints, Floats, Floats]:
    """The costs whose exposure ever moves, and on them two arrays indexed by pair and level.

    These are the mean move of a pair's two sides, and their difference.
    """
    keys = [(side, level) for side in (0, 1) for level in range(len(draws[0].contrasts))]
    ever = np.zeros(len(plan.exposure), dtype=bool)
    for draw in draws:
        for key in keys:
            ever[draw.moves[k, *key][0]] = True
    moved, place = np.flatnonzero(ever), np.cumsum(ever) - 1
    moves = np.zeros((2, len(draws), len(keys) // 2, len(moved)))
    for p, draw in enumerate(draws):
        for side, level in keys:
            index, change = draw.moves[k, side, level]
            moves[side, p, level, place[index]] = change
    moves *= plan.task.unit[moved]
    return moved, moves.mean(axis=0), moves[0] - moves[1]


def _flips(plan: Plan) -> float:
    """The effective number of exposures that differ between two copies at level 1."""
    moved, _, differences = _gather(plan, 0, _draws([plan], [1.0], range(1)))
    sizes = np.abs(differences[0, 0]) * np.sqrt(plan.task.noise.evidence.variance[moved])
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0


def _weights(noise: Noise, levels: Sequence[float], moved: Ints, activity: Floats) -> Floats:
    """Extrapolate to level 0, from the mean of the levels that the active costs really had."""
    if len(levels) == 1 or not activity.any():
        return np.eye(1, len(levels)).ravel()
    low, high = (
        np.average(np.broadcast_to(level, len(noise.stderr))[moved], weights=activity)
        for level in noise.levels(levels)
    )
    if high <= low:  # two observations allow one level only
        return np.full(2, 0.5)
    # A longer reach would add more noise than it removes bias.
    beyond = min(low / (high - low), 1.5)
    return np.array([1 + beyond, -beyond])


def _beyond_shared_rows(products: Floats, rows: Floats, weights: Floats) -> Floats:
    """Two splits of a few rows overlap by chance, and their product then holds the optimism."""
    sizes = np.einsum("plr,plr->l", rows, rows)
    overlaps = np.einsum("plr,qlr,l->pq", rows, rows, weights / np.where(sizes > 0, sizes, 1))
    np.fill_diagonal(overlaps, 0.0)
    share = np.sum(products * overlaps) / (np.sum(overlaps**2) or 1.0)
    return np.asarray(products - share * overlaps)


def _score(plan: Plan, k: int, draws: Sequence[Draw], levels: Sequence[float]) -> Score:
    task, pairs = plan.task, len(draws)
    noise, forecast = task.noise, task.forecast
    moved, means, differences = _gather(plan, k, draws)
    activity = np.abs(differences).sum(axis=(0, 1)) * np.sqrt(noise.evidence.variance[moved])
    weights = _weights(noise, levels, moved, activity)
    shifts = np.einsum("l,plj->pj", weights, means)  # each pair's estimate of smooth - y
    contrasts = np.array([[contrast[moved] for contrast in draw.contrasts] for draw in draws])
    contrasts *= weights[:, None]

    # A cost that was seen once has no scoring copy, and takes the forecast throughout.
    surprise = task.estimate - forecast.mean
    shares = -surprise * plan.exposure * noise.unscored
    terms = np.einsum("plj,plj->pj", contrasts, differences)
    terms += (surprise * ~noise.unscored)[moved] * shifts
    shares[moved] += terms.mean(axis=0)

    # Second-order Stein: the variance is |whitened smooth|^2 + tr(J^2), for the Jacobian J of
    # smooth. Products across different pairs estimate both without bias.
    halves = np.zeros((2, len(shares)))
    halves[:, moved] = shifts[::2].mean(axis=0), shifts[1::2].mean(axis=0)
    smooth = [noise.whiten(plan.exposure + half, forecast.mean) for half in halves]
    contrasts *= noise.pairwise()[moved] ** 0.5
    jacobian = contrasts.reshape(pairs, -1) @ differences.reshape(pairs, -1).T
    np.fill_diagonal(jacobian, 0.0)
    if draws[0].rows is not None:
        jacobian = _beyond_shared_rows(jacobian, np.array([draw.rows for draw in draws]), weights)
    jacobian /= math.sqrt(pairs * (pairs - 1))
    totals = terms.sum(axis=1)
    chance = (totals - totals.mean()) / math.sqrt(pairs * (pairs - 1))
    rest = forecast.stderr * halves.mean(axis=0)
    errors = {
        "noise": (smooth[0], smooth[1]),
        "jacobian": (jacobian.ravel(), jacobian.T.ravel()),
        "draws": (chance, chance),
        "forecast": (rest, rest),
    }
    return Score.corrected(plan, shares, errors)
