"""One call's model and data, joined: the noise, the range of the costs, and a fresh engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from debias_opt.data.inputs import Correlated, Counts, Independent, Inputs
from debias_opt.data.noise import GaussianNoise, Noise
from debias_opt.data.noise_splits import CountNoise, RateNoise, SampleNoise
from debias_opt.data.variances import computed_from_estimates, implied_trials
from debias_opt.policies.base import Policy, Setting
from debias_opt.policies.calibration import calibrate
from debias_opt.policies.classes import PolicyClass
from debias_opt.policies.forecast import Forecast, forecast
from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.parallel import Workers
from debias_solvers.solver import PluginSolver

_MOST_HINTS = 8
_NUDGE = 1e-6  # in standard errors: far below the noise, and above the solvers' tolerance

Solve: TypeAlias = Callable[[Engine, Iterable[Floats]], Iterator[Optimum]]


class Task:
    """Everything that an estimator works on. All of it minimises.

    Attributes:
        unit: An engine's cost is ``unit`` times the measured quantity, so ``unit * y`` is a
            decision's exposure to that quantity.
        low, high: The range of the engine's costs.
        covariates: The first of the offered policies', which the forecast may use too.
    """

    def __init__(
        self,
        solver: PluginSolver,
        inputs: Inputs,
        workers: Workers,
        seed: int,
        offered: Sequence[Policy | PolicyClass],
        listed: bool,
    ) -> None:
        self.solver, self.form, self.workers, self.seed = solver, solver.form, workers, seed
        self.engine = solver.engine.fresh()
        self.engines: list[Engine] = [self.engine]
        given = (getattr(item, "covariates", None) for item in offered)
        self.covariates: Any = next((found for found in given if found is not None), None)
        self.offered, self.estimate = offered, inputs.estimate
        self.unit = self.form.sense * inputs.scale
        ends = np.cumsum([layout.size for layout in inputs.layouts]).tolist()
        blocks = list(map(slice, [0, *ends], ends))
        weighs = any(not isinstance(item, Policy) or item.reads_precision for item in offered)
        noise, self_informed = _checked(_noise(inputs, blocks), blocks, weighs)
        self.noise = noise
        self.setting = Setting(inputs.layouts, blocks, inputs.scale, noise, self_informed, listed)
        self.low, self.high = self._range(inputs)

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    @property
    def solves(self) -> int:
        return sum(engine.solves for engine in self.engines)

    @cached_property
    def solve(self) -> Solve:
        """Solves a batch of plug-in costs, which may leave the model unbounded. It pickles."""
        from debias_solvers.engines.rays import solve_bounded

        safe = np.clip(self.unit * self.estimate, self.low, self.high)
        variance = self.unit**2 * self.noise.evidence.variance
        return partial(solve_bounded, safe=safe, variance=variance)

    @cached_property
    def factors(self) -> Floats:
        """What multiplies each measured quantity in the objective, be it ``scale`` or the model."""
        rows, factors = self.form.exposure, self.setting.scale.copy()
        single = np.diff(rows.indptr) == 1
        factors[single] *= np.abs(rows.data[rows.indptr[:-1][single]])
        return factors

    @cached_property
    def anchor(self) -> Forecast:
        """The forecast that takes the measured quantities to be alike, as the policies do."""
        hints: list[Floats] = []
        if np.ptp(self.factors) and self.factors.all():  # it may be the products that are alike
            hints.append(1 / self.factors)
        for item in self.offered:
            if len(hints) < _MOST_HINTS and getattr(item, "covariates", 0) is not self.covariates:
                hint = item.hint(self.setting)
                if hint is not None and not any(np.array_equal(hint, seen) for seen in hints):
                    hints.append(hint)
        return forecast(self.setting, self.covariates, hints)

    @cached_property
    def forecast(self) -> Forecast:
        """The forecast for scores, which is the same however a coefficient splits into factors."""
        factors = self.factors
        if self.noise.resampled or not any(np.ptp(factors[b]) for b in self.setting.blocks):
            return self.anchor
        noise = GaussianNoise(factors * self.estimate, np.abs(factors) * self.noise.stderr)
        noise.calibration = self.noise.calibration
        found = forecast(replace(self.setting, noise=noise), None, [])
        factors = np.where(factors == 0, 1, factors)
        return Forecast(found.mean / factors, found.stderr / np.abs(factors), found.doubts[:, :0])

    @cached_property
    def nudges(self) -> Floats:
        """Tiny fixed additions to the uncertain costs, which settle ties.

        A warm solve would settle them in favour of the full data's decision, and so let a
        training copy see the scoring copy.
        """
        nudges = np.zeros(self.form.n_costs)
        if self.form.curved or self.engine.name in ("function", "own"):
            return nudges
        stderr = np.abs(self.unit) * np.sqrt(self.noise.evidence.variance)
        for block in self.setting.blocks:
            noisy = stderr[block] > 0
            if noisy.any():
                spread = (self.unit * self.estimate)[block][noisy].std()
                typical = np.median(stderr[block][noisy])
                nudges[block] = noisy * (spread if 1e-3 * typical < spread < typical else typical)
        return _NUDGE * nudges * np.random.default_rng(0).uniform(1, 4, len(nudges))

    def _range(self, inputs: Inputs) -> tuple[Floats, Floats]:
        from debias_solvers.engines.signs import needs_nonnegative_costs

        low, high = (
            (inputs.low, inputs.high) if self.form.sense == 1 else (-inputs.high, -inputs.low)
        )
        if inputs.bounded:
            return low, high
        costs = self.unit * self.estimate
        open_below = [b for b in self.setting.blocks if low[b].min() < 0 <= costs[b].min()]
        if open_below and needs_nonnegative_costs(self.engine):
            low = low.copy()
            for block in open_below:
                low[block] = np.maximum(low[block], 0.0)
        return low, high


def _checked(noise: Noise, blocks: list[slice], weighs: bool) -> tuple[Noise, bool]:
    """Allows for stated errors that came from the data, and says if the estimates set them."""
    if noise.resampled:
        return noise, False
    estimate, stated = noise.evidence.estimate, noise.evidence.variance
    if any(computed_from_estimates(estimate[block], noise.stderr[block]) for block in blocks):
        trials = None if noise.correlated else implied_trials(estimate, noise.stderr)
        return noise if trials is None else RateNoise(estimate, noise.stderr, trials, blocks), True
    if weighs and not noise.correlated:
        noise.calibration = calibrate(estimate, stated, blocks)
    return noise, False


def _noise(inputs: Inputs, blocks: list[slice]) -> Noise:
    given = inputs.noise
    if isinstance(given, Independent):
        return GaussianNoise(inputs.estimate, given.stderr)
    if isinstance(given, Correlated):
        variance = np.asarray((given.factor**2).sum(axis=1)).ravel()
        return GaussianNoise(inputs.estimate, np.sqrt(variance), given.factor)
    if isinstance(given, Counts):
        return CountNoise(inputs.estimate, given, blocks)
    return SampleNoise(inputs.estimate, given, blocks)
