"""Noise models whose two copies are real splits of the observations, and need no distribution.

Training on ``m`` of ``N`` observations is level ``N / m - 1``. Nothing computed from the scoring
part reaches the training copy: its variances come from the training part.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from debias_opt.data.inputs import Counts, Samples
from debias_opt.data.noise import Evidence, Noise, Pair
from debias_opt.data.variances import Moderator, student
from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.errors import DataError

# Mean over median variance, from which simulations show shrinkage chosen by mistake. That starts
# sooner with joint observations, where one shock moves the largest costs together.
_UNEVEN = {False: 7.0, True: 4.0}


class SplitNoise(Noise):
    resampled = True

    def __init__(self, sizes: Ints, blocks: Sequence[slice]) -> None:
        self.sizes = sizes
        self.blocks = blocks
        self.design = 1 / np.sqrt(sizes)
        self.unscored = sizes == 1

    def _training_sizes(self, wanted: Sequence[float]) -> list[Ints]:
        """Each level trains on fewer observations than the one before, down to one."""
        sizes = [self.sizes]
        for level in wanted:
            # The second level rounds away from the first: close ones extrapolate noisily.
            nearest = (self.sizes / (1 + level) + 0.5 * (len(sizes) == 1)).astype(int)
            most = np.maximum(sizes[-1] - 1, 1)
            if len(sizes) < len(wanted):  # leave room for the next level
                nearest = np.maximum(nearest, 2)
            sizes.append(np.clip(nearest, 1, most))
        return sizes[1:]

    def levels(self, wanted: Sequence[float]) -> list[Floats | float]:
        return [self.sizes / kept - 1 for kept in self._training_sizes(wanted)]

    @abstractmethod
    def _split(self, kept: Sequence[Ints], rng: np.random.Generator) -> list[Evidence]:
        """Nested random training parts of the given sizes."""

    def pair(self, levels: Sequence[float], rng: np.random.Generator) -> Pair:
        kept = self._training_sizes(levels)
        first, second = self._split(kept, rng), self._split(kept, rng)
        # One over the level, or zero for a cost that has nothing held out.
        leverages = [part / np.maximum(self.sizes - part, 1) * ~self.unscored for part in kept]
        contrasts = [
            (b.estimate - a.estimate) * leverage / 2
            for a, b, leverage in zip(first, second, leverages, strict=True)
        ]
        rows = [
            (b.rows - a.rows) * np.median(leverage)
            for a, b, leverage in zip(first, second, leverages, strict=True)
            if a.rows is not None and b.rows is not None
        ]
        return Pair((first, second), contrasts, np.array(rows) if rows else None)

    def _means(self, totals: Floats, kept: Ints) -> Floats:
        """Training means. A cost with no training observation takes its block's mean."""
        means: Floats = totals / np.maximum(kept, 1)
        for block in self.blocks:
            means[block][kept[block] == 0] = totals[block].sum() / max(kept[block].sum(), 1)
        return means


class CountNoise(SplitNoise):
    """Successes out of trials, split hypergeometrically."""

    def __init__(self, estimate: Floats, counts: Counts, blocks: Sequence[slice]) -> None:
        super().__init__(counts.trials, blocks)
        self.successes = counts.successes
        rates = counts.successes / counts.trials
        self.offset = estimate - rates
        self.evidence = self._evidence(self.successes, self.sizes)
        own = np.sqrt(rates * (1 - rates) / np.maximum(self.sizes - 1, 1))
        self.stderr = np.where(self.unscored, np.sqrt(self.evidence.variance), own)

    def pairwise(self) -> Floats:
        events = np.minimum(self.successes, self.sizes - self.successes)
        return np.asarray(1 - 1 / np.maximum(events, 1))

    def _evidence(self, successes: Ints, kept: Ints) -> Evidence:
        # The pooled rate sets the variance, as in the beta-binomial posterior mean.
        variance = 1 / self.sizes
        for block in self.blocks:
            rate = (successes[block].sum() + 0.5) / (kept[block].sum() + 1)
            variance[block] *= rate * (1 - rate)
        estimate = self._means(successes.astype(float), kept) + self.offset
        return Evidence(estimate, variance, self.sizes / np.maximum(kept, 1))

    def _split(self, kept: Sequence[Ints], rng: np.random.Generator) -> list[Evidence]:
        successes, size, copies = self.successes, self.sizes, []
        for part in kept:
            successes, size = rng.hypergeometric(successes, size - successes, part), part
            copies.append(self._evidence(successes, part))
        return copies

    def folds(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Evidence, Floats]]:
        successes, size = self.successes, self.sizes
        turn = rng.integers(count, size=len(size))
        for fold in range(count):
            part = (self.sizes + (turn + fold) % count) // count
            held = rng.hypergeometric(successes, size - successes, part)
            successes, size = successes - held, size - part
            training = self._evidence(self.successes - held, self.sizes - part)
            yield training, held / self.sizes + self.offset / count

    def whiten(self, exposure: Floats, costs: Floats) -> Floats:
        rates = np.clip(costs, 0.5 / self.sizes.sum(), 1 - 0.5 / self.sizes.sum())
        return np.asarray(np.sqrt(rates * (1 - rates) / self.sizes) * exposure)


class RateNoise(CountNoise):
    """Counts that were recovered from binomial standard errors. Policies still see those."""

    def __init__(self, rates: Floats, stderr: Floats, trials: Ints, blocks: list[slice]) -> None:
        self.stated = stderr**2
        super().__init__(rates, Counts(np.rint(rates * trials).astype(int), trials), blocks)
        self.stderr = stderr

    def _evidence(self, successes: Ints, kept: Ints) -> Evidence:
        return replace(super()._evidence(successes, kept), variance=self.stated)


class SampleNoise(SplitNoise):
    """Raw observations. Joint ones split by whole rows, which keeps their correlation."""

    own_variances = True

    def __init__(self, estimate: Floats, samples: Samples, blocks: Sequence[slice]) -> None:
        super().__init__(np.bincount(samples.cost), blocks)
        if any(self.unscored[block].all() for block in blocks):
            raise DataError(
                "Every cost has a single observation, so `samples` say nothing about the noise. "
                "Give two or more for some costs, or pass the observations as `estimate` with a "
                "`stderr`."
            )
        self.cost, self.row = samples.cost, samples.row
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.position = np.arange(len(self.cost)) - self.starts[self.cost]
        self.joint = self.row >= 0
        self.n_rows = int(self.row.max()) + 1
        self.correlated = self.n_rows > 0
        self.estimate = estimate
        self.residuals = samples.values - (self._total(samples.values) / self.sizes)[self.cost]
        squares = self._total(self.residuals**2)
        self.moderators = [Moderator(self.residuals, self.starts, self.sizes, b) for b in blocks]
        self.uneven = max(m.unevenness for m in self.moderators) > _UNEVEN[self.correlated]
        self.evidence = Evidence(estimate, self._variance(squares, self.sizes))
        own = squares / np.maximum(self.sizes - 1, 1) / self.sizes
        self.stderr = np.sqrt(np.where(self.unscored, self.evidence.variance, own))

    def _total(self, values: Floats | Bools) -> Floats:
        return np.asarray(np.add.reduceat(values, self.starts, dtype=float))

    def _variance(self, squares: Floats, kept: Ints) -> Floats:
        parts = [
            moderate(squares[block], kept[block] - 1)
            for moderate, block in zip(self.moderators, self.blocks, strict=True)
        ]
        return np.concatenate(parts) / self.sizes

    def _shuffled(self, rng: np.random.Generator) -> Ints:
        """The observations in random order within each cost; one order of rows serves all costs."""
        if len(self.cost) == self.n_rows * len(self.sizes) and self.joint.all():
            return (self.starts[:, None] + rng.permutation(self.n_rows)).ravel()
        if not self.correlated and np.ptp(self.sizes) == 0:
            places = np.arange(len(self.cost)).reshape(len(self.sizes), -1)
            return rng.permuted(places, axis=1).ravel()
        keys = rng.random(len(self.cost))
        keys[self.joint] = rng.random(self.n_rows)[self.row[self.joint]]
        return np.argsort(self.cost + 0.5 * keys)

    def _evidence(self, residuals: Floats, training: Bools) -> Evidence:
        part = np.where(training, residuals, 0.0)
        kept, total = self._total(training).astype(int), self._total(part)
        squares = np.maximum(self._total(part**2) - total**2 / np.maximum(kept, 1), 0.0)
        estimate = self._means(total + kept * self.estimate, kept)
        return Evidence(estimate, self._variance(squares, kept), self.sizes / np.maximum(kept, 1))

    def _split(self, kept: Sequence[Ints], rng: np.random.Generator) -> list[Evidence]:
        order, copies = self._shuffled(rng), []
        residuals = self.residuals[order]
        for part in kept:
            training = self.position < part[self.cost]
            copies.append(self._evidence(residuals, training))
            if self.correlated:
                counts = np.bincount(self.row[order[training & self.joint]], None, self.n_rows)
                copies[-1] = replace(copies[-1], rows=counts / counts.sum())
        return copies

    def folds(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Evidence, Floats]]:
        residuals = self.residuals if self.joint.all() else self.residuals[self._shuffled(rng)]
        if self.joint.all():
            fold_of = (rng.permutation(self.n_rows) % count)[self.row]
        else:
            turn = rng.integers(count, size=len(self.sizes)) * ~self.joint[self.starts]
            fold_of = (self.position + turn[self.cost]) % count
        observed = residuals + self.estimate[self.cost]
        for fold in range(count):
            held = fold_of == fold
            yield self._evidence(residuals, ~held), self._total(observed * held) / self.sizes

    def most_observations(self) -> int:
        return max(int(self.sizes.max()), self.n_rows)

    @cached_property
    def _caution(self) -> Floats:
        """With skewed noise, the costs that win by luck also have too small a sample variance."""
        factor = np.empty(len(self.sizes))
        for moderator, block in zip(self.moderators, self.blocks, strict=True):
            sizes = self.sizes[block]
            factor[block] = 1 + np.minimum(moderator.skewness**2 / sizes, 0.8)
            factor[block] *= student(int((sizes - 1).sum())) ** 2
        return factor

    def whiten(self, exposure: Floats, costs: Floats) -> Floats:
        # An estimate far from the true cost is evidence of a larger variance, too.
        variance = self.evidence.variance
        beyond = np.maximum((self.estimate - costs) ** 2 - variance, 0) / np.maximum(
            self.sizes / 2, 2
        )
        separate = np.sqrt(self._caution * (variance + beyond)) * exposure
        if self.n_rows < 2:
            return separate
        # Rows give the variance of the exposure's total directly, on few degrees of freedom.
        # A share of the separate variances counts as further rows.
        trust = np.where(self.joint[self.starts], 1 / self.n_rows, 1.0)
        return np.concatenate([np.sqrt(trust) * separate, self.shared(exposure)])

    def shared(self, exposure: Floats) -> Floats:
        weights = exposure / np.sqrt(np.maximum(self.sizes * (self.sizes - 1.0), 1))
        totals = np.bincount(
            self.row[self.joint], (self.residuals * weights[self.cost])[self.joint], self.n_rows
        )
        return student(self.n_rows + 1) * totals
