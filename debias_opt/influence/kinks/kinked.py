"""Fits a model of hinges, and refits it for many weights on its samples at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from debias_opt.influence.kinks.hinges import Hinges
from debias_opt.influence.kinks.pivoting import Corner
from debias_opt.influence.kinks.working_set import ON_KINK, Solved, WorkingSet
from debias_opt.influence.program import jitter
from debias_opt.influence.sharing import equal_slopes
from debias_solvers.arrays import Bools, Floats, Ints

BATCH_ENTRIES = 2**18
FIRST_ENTRIES = 2**15  # nothing is known of how far the first refits move, so they take every term
SHARING_ROUNDS = 3


class Kinked:
    """A decision z is NaN where no optimum was proven, which leaves it to a general solver."""

    shares_refits = True

    def __init__(self, hinges: Hinges, counts: Ints, signature: Floats) -> None:
        self.hinges, self._counts, self._jitter = hinges, counts, jitter(signature)
        self._reach = np.zeros(hinges.first_rule)
        self._solver, self._cold = WorkingSet(hinges, self._reach), Corner.origin(len(hinges.unit))
        self._entries = len(hinges.offset) + len(counts) + len(hinges.unit) ** 2
        self.solves = 1

    @property
    def z(self) -> Floats:
        return np.where(self._fitted.feasible, self._fitted.corner.z[0], np.nan)

    def columns(self, z: Floats) -> Floats:
        return self.hinges.lift(z)

    def solve(self, counts: Iterable[Ints]) -> Iterator[tuple[Ints, Floats]]:
        """Each of the counts with its decision."""
        stream = iter(counts)
        while batch := list(islice(stream, self._batch_size())):
            yield from zip(batch, self._refits(np.array(batch)), strict=True)

    def leave_one_out(self, samples: Ints) -> Floats:
        """The decision without one observation of each sample.

        That without i also serves j, if both keep one and the same slope all the way to it.
        """
        z, waiting = np.empty((len(samples), len(self.z))), np.ones(len(samples), dtype=bool)
        group = equal_slopes(self.hinges.gradients(self.z)[samples])
        able = self._straight(self.z)[samples] & self.shares_refits
        for _ in range(SHARING_ROUNDS):
            peers = np.flatnonzero(waiting & able)
            _, first, sizes = np.unique(group[peers], return_index=True, return_counts=True)
            leaders = peers[first[sizes > 2]]
            z[leaders], waiting[leaders] = self._without(samples[leaders]), False
            for k in leaders:
                if (straight := self._straight(z[k])[samples])[k]:
                    served = waiting & straight & (group == group[k])
                    z[served], waiting[served] = z[k], False
        z[waiting] = self._without(samples[waiting])
        return z

    def _optimise(self, weights: Floats, start: Corner, tilt: Floats | float = 1.0) -> Solved:
        """``tilt`` multiplies the weights in the objective."""
        return self._solver.solve(self._solver.objective(weights * tilt), start)

    @cached_property
    def _fitted(self) -> Solved:
        return self._optimise(self._counts[None] / self._counts.sum(), self._cold)

    def _batch_size(self) -> int:
        first = max(FIRST_ENTRIES // self._entries, 3) + self.solves
        return min(first, BATCH_ENTRIES // self._entries + 1)

    def _refits(self, counts: Ints) -> Floats:
        """The fit has seen the left-out samples, so it must not settle a tie as a warm start."""
        weights = counts / counts.sum(axis=1, keepdims=True)
        self.solves += len(counts)
        warm = len(self.z) < len(self._counts) - 1
        solved = self._optimise(weights, self._fitted.corner if warm else self._cold, self._jitter)
        if warm and len(tied := np.flatnonzero(solved.tied)):
            solved.put(tied, self._optimise(weights[tied], self._cold, self._jitter))
        return np.where(solved.feasible[:, None], solved.corner.z, np.nan)

    def _without(self, samples: Ints) -> Floats:
        places = np.arange(len(self._counts))
        found = [z for _, z in self.solve(self._counts - (places == i) for i in samples)]
        return np.reshape(found, (len(samples), len(self.z)))

    def _straight(self, z: Floats) -> Bools:
        """The samples that meet no kink between the fit and ``z``, the ends included."""
        ends = np.array([self.z, z])
        gaps, room = self.hinges.gaps(ends), 10 * ON_KINK * np.linalg.norm(ends)
        clear = (gaps > room).all(axis=0) | (gaps < -room).all(axis=0)
        found: Bools = self.hinges.loading @ (1.0 - clear) == 0
        return found
