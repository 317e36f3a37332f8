"""What the methods need to know of a procedure that has been run on the data.

Costs are minimised here, whatever the user's sense, and include the objective's certain terms.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from debias_opt.results import Decision
from debias_solvers.adapters.base import Binding
from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.errors import DataError
from debias_solvers.layout import Layout
from debias_solvers.numeric import as_numbers

Scorer: TypeAlias = Callable[[Ints], Floats]  # one decision's cost on each of the given samples

STEP = 0.05  # of a typical leave-one-out move, for central differences
NUDGE = 1e-5  # of such a move: too little to meet a jump, and enough to show a slope


@dataclass(frozen=True, eq=False)
class Linearised:
    """How much each sample's cost rises when one observation of it is left out of the fit.

    Attributes:
        first_order: By the influence function.
        corrected: By a Newton step without the sample's own curvature, where there is one.
        doubtful: The samples for which the better of the two may be far from a refit.
        refits: How many solves an exact answer would take.
    """

    first_order: Floats
    corrected: Floats | None
    doubtful: Bools
    refits: int


@dataclass(frozen=True, eq=False)
class ModelDecision:
    binding: Binding
    x: Floats

    def values(self) -> Any:
        return self.binding.values(self.x)

    def load(self) -> None:
        self.binding.load(self.x)


class PlainDecision:
    """A decision that no model holds, so that ``result.x`` is all of it."""

    def values(self) -> Any:
        return {}

    def load(self) -> None:
        pass


class Fit(ABC):
    """Attributes:
    costs: The fitted decision's cost on each sample.
    signature: A number for each sample that depends on its data alone. Folds are dealt in its
        order, so that the order of the rows does not matter.
    rounds: How many times a split into folds may be repeated at little cost.
    separate: Whether each sample has a decision of its own, so that scoring it takes a solve.
    limited: Whether a constraint built from the samples may bind. ``linearise`` holds it fixed.
    """

    samples: Layout
    counts: Ints
    sense: int
    costs: Floats
    signature: Floats
    x: Any
    decision: Decision
    engine: str
    solves: int
    n_decisions: int
    rounds = 3
    separate = False
    limited = False
    notes: tuple[str, ...] = ()

    @property
    def weights(self) -> Floats:
        return self.counts / int(self.counts.sum())

    @abstractmethod
    def refit(self, counts: Ints) -> Scorer:
        """Run the procedure again, with each sample observed this many times."""

    def refits(self, counts: Iterable[Ints]) -> Iterator[Scorer]:
        """Several refits, for a procedure that solves them faster together."""
        return map(self.refit, counts)

    @abstractmethod
    def linearise(self) -> Linearised | None:
        """None where the decision has no derivative in the weights of the samples."""

    def leave_one_out(self, samples: Ints) -> Floats:
        """Each sample's cost under the decision fitted without one observation of it."""
        return np.array([self.refit(self.without(i))(np.array([i]))[0] for i in samples])

    def without(self, sample: int) -> Ints:
        counts = self.counts.copy()
        counts[sample] -= 1
        return counts


def checked_score(values: Any, samples: Layout) -> Floats:
    """What a user's score returned, as one finite number for each sample."""
    if samples.labels is not None and hasattr(values, "keys"):
        return samples.flatten(values, "score")
    scores = as_numbers(values, "score").ravel()
    if len(scores) != samples.size:
        raise DataError(
            f"score has {len(scores)} entries, but there are {samples.size} samples. Give one "
            "entry for each sample."
        )
    samples.refuse(
        ~np.isfinite(scores),
        "score is NaN or infinite",
        "Give a score that is finite at every decision that the procedure can make.",
    )
    return scores


def slopes(costs: Callable[[Floats], Floats], x: Floats, moves: Floats) -> Floats:
    """The derivative of each sample's cost along its own row of ``moves``.

    It takes central differences along the principal axes of the moves, which keep to the active
    constraints. All are NaN where the costs change in jumps alone, as a count of errors does.
    """
    unit = np.sqrt((moves**2).mean(axis=0))
    moving = np.flatnonzero(unit > 1e-12 * abs(x))
    scaled = moves[:, moving] / unit[moving]
    sizes, axes = np.linalg.eigh(scaled.T @ scaled / len(moves))
    total, step = np.zeros(len(moves)), np.zeros(len(x))
    step[moving] = axes @ np.sqrt(abs(sizes)) * unit[moving]
    if np.array_equal(here := costs(x), costs(x + NUDGE * step)):
        far = 3 * np.sqrt(len(moves)) * step  # a few standard errors of the decision
        if not all(np.allclose(here, costs(x + sign * far), 1e-9, 0) for sign in (1, -1)):
            return total + np.nan
    for k in np.flatnonzero(sizes > 1e-12):
        length = STEP * np.sqrt(sizes[k])
        step[moving] = length * axes[:, k] * unit[moving]
        total += (costs(x + step) - costs(x - step)) / (2 * length) * (scaled @ axes[:, k])
    return total
