"""How each exposure responds when its own estimate alone moves, with the policy's fit held."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TypeVar

import numpy as np

from debias_opt.plans import Plan
from debias_opt.policies.base import Affine
from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Engine, Steps
from debias_solvers.errors import DataError, UnboundedError

Part = TypeVar("Part")

_GRID = 161  # points across a window, where the policy or the decision is not piecewise linear


@dataclass(frozen=True, eq=False)
class Drops:
    """Exposure ``index[k]`` falls by ``size[k]`` as its estimate passes ``place[k]`` errors."""

    index: Ints
    place: Floats
    size: Floats


class Response:
    """Moves are in standard errors, and exposures are to the measured quantity."""

    def __init__(self, plan: Plan, stderr: Floats | None = None) -> None:
        task = plan.task
        if task.noise.correlated and not task.noise.resampled:
            raise DataError(
                "Stein, DualStein and VGC move one cost at a time, and need independent errors. "
                "With a `cov` that is not diagonal, use JointStein, the default."
            )
        self.plan, self.task = plan, task
        self.stderr = (task.noise.stderr if stderr is None else stderr) * (task.unit != 0)
        self.count = max(int(np.count_nonzero(self.stderr)), 1)
        self.rule = plan.pricing.fit(task.noise.evidence)

    @cached_property
    def differentiable(self) -> bool:
        """Whether every uncertain exposure is held by curvature, and so never jumps."""
        form = self.plan.engine.form
        if form.quadratic is None or self.plan.engine.name == "own":
            return False
        flat = form.quadratic.diagonal() == 0
        return not (abs(form.exposure) @ flat)[self.stderr > 0].any()

    def in_errors(self, step: float) -> Floats:
        """A step in cost units, as a number of each cost's standard errors."""
        stderr = np.abs(self.task.unit) * self.stderr
        return np.asarray(step / np.where(stderr > 0, stderr, step))

    def quotient(self, move: Floats | float) -> Floats:
        """``-stderr**2`` times the central difference quotient of each exposure."""
        before, after = self._probe(-move), self._probe(move)
        return np.asarray(self.stderr * (before - after) / (2 * move))

    def derivative(self) -> Floats:
        """The limit of ``quotient``, for a curved model."""
        plan, move = self.plan, 1e-4
        before, after = (plan.pricing.clip(self._costs(u)) for u in (-move, move))
        slopes = self.task.unit * plan.engine.slopes(plan.optimum)
        return np.asarray(self.stderr * slopes * (before - after) / (2 * move))

    def smoothed(self, drops: Drops, kernel: Floats) -> Floats:
        """Each cost's sum of ``stderr * size * kernel`` over its drops."""
        totals = np.bincount(drops.index, drops.size * kernel, len(self.stderr))
        return np.asarray(self.stderr * totals)

    def drops(self, reach: Floats | float, *, fixed_duals: bool = False) -> Drops:
        """All drops within ``reach`` of the estimates."""
        plan = self.plan
        curved = plan.engine.form.curved and not fixed_duals
        grid = np.linspace(-1, 1, 2 if isinstance(self.rule, Affine) and not curved else _GRID)
        if curved:
            return self._drops_between_probes(reach, grid)
        # The two ends of a linear rule are worth keeping; a whole grid would take too much memory.
        costs_at = lru_cache(2)(lambda u: self._costs(u * reach))
        low, high = plan.optimum.costs, plan.optimum.costs
        for u in grid:
            costs = plan.pricing.clip(costs_at(u))
            low, high = np.minimum(low, costs), np.maximum(high, costs)
        if fixed_duals:
            steps = plan.engine.thresholds(plan.optimum, low, high)
        else:
            steps = self._breakpoints(low, high)
        # A step lies wherever the plug-in cost crosses it, which may be more than once.
        parts = []
        gaps = ((u, costs_at(u)[steps.index] - steps.cost) for u in grid)
        for (start, before), (stop, after) in pairwise(gaps):
            k = np.flatnonzero((before < 0) != (after < 0))
            index, rise = steps.index[k], after[k] - before[k]
            place = start - (stop - start) * before[k] / rise
            size = self.task.unit[index] * np.sign(rise) * steps.drop[k]
            parts.append((index, place * np.broadcast_to(reach, len(low))[index], size))
        return Drops(*map(np.concatenate, zip(*parts, strict=True)))

    def _costs(self, move: Floats | float) -> Floats:
        return self.plan.pricing.unclipped(self.rule, self.task.estimate + move * self.stderr)

    def _probe(self, move: Floats | float) -> Floats:
        at, values = self.plan.optimum, self.plan.pricing.clip(self._costs(move))
        moved = np.flatnonzero(values != at.costs)
        y = at.y.copy()
        if moved.size:
            parts = self._map(lambda engine, index: engine.probe(at, index, values[index]), moved)
            y[moved] = np.concatenate(parts)
        return self.task.unit * y

    def _breakpoints(self, low: Floats, high: Floats) -> Steps:
        at = self.plan.optimum

        def find(engine: Engine, index: Ints) -> Steps:
            start, stop = at.costs.copy(), at.costs.copy()
            start[index], stop[index] = low[index], high[index]
            return engine.breakpoints(at, start, stop)

        parts = self._map(find, np.flatnonzero(low < high))
        fields = ((part.index, part.cost, part.drop) for part in parts)
        return Steps(*map(np.concatenate, zip(*fields, strict=True)))

    def _map(self, work: Callable[[Engine, Ints], Part], index: Ints) -> list[Part]:
        engine = self.plan.engine
        chunks = np.array_split(index, max(min(engine.probe_chunks, len(index)), 1))
        try:
            return self.task.workers.map(work, chunks, engine, self.plan.optimum)
        except UnboundedError as error:
            raise UnboundedError(
                "Stein and VGC solve with each cost moved in turn, and have no figure here: the "
                "model is bounded at the estimates, but not after such a move, as when a selling "
                "price passes a buying price. Use the default method, which allows for that. "
                f"The failed solve said: {error}"
            ) from error

    def _drops_between_probes(self, reach: Floats | float, grid: Floats) -> Drops:
        parts = []
        for (start, before), (stop, after) in pairwise((u, self._probe(u * reach)) for u in grid):
            index = np.flatnonzero(before != after)
            place = np.broadcast_to((start + stop) / 2 * reach, len(before))
            parts.append((index, place[index], (before - after)[index]))
        return Drops(*map(np.concatenate, zip(*parts, strict=True)))
