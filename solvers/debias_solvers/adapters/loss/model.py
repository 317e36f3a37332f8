"""A model as a certain objective plus an average of per-sample costs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Binding
from debias_solvers.adapters.loss.curves import Curves
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import DataError, ModelError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout

DENSE = 0.05  # share of nonzeros above which a dense product is the quicker one
MAX_OBSERVATIONS = 100_000_000
# Probabilities are often typed with a few digits, as 0.333, 0.333 and 0.334.
WEIGHT_TOLERANCE = 5e-3


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``linear'x + x'(matrix)x/2 + constant``."""

    linear: Floats
    matrix: Sparse
    constant: float = 0.0

    def __add__(self, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.linear + other.linear, self.matrix + other.matrix, self.constant + other.constant
        )

    def at(self, x: Floats) -> Any:
        """The value at ``x``, or at each of its rows."""
        return x @ self.linear + (x * (self.matrix @ x.T).T).sum(axis=-1) / 2 + self.constant

    def gradient(self, x: Floats) -> Floats:
        slope: Floats = self.linear + self.matrix @ x
        return slope

    def substituted(self, basis: Sparse, origin: Floats) -> Quadratic:
        """The same function of z, where ``x = basis @ z + origin``."""
        matrix = basis.T @ self.matrix @ basis
        return Quadratic(self.gradient(origin) @ basis, matrix, float(self.at(origin)))

    @classmethod
    def zero(cls, size: int) -> Quadratic:
        return cls(np.zeros(size), sp.csc_array((size, size)))


@dataclass(frozen=True, eq=False)
class Costs:
    """A cost for each row: ``linear @ x + offset + loading @ (factor @ x + shift)**2``."""

    linear: Sparse
    offset: Floats
    loading: Sparse
    factor: Sparse
    shift: Floats

    def at(self, x: Floats) -> Floats:
        costs: Floats = self.linear @ x + self.offset
        return costs + self.loading @ (self.factor @ x + self.shift) ** 2 if self.curved else costs

    @property
    def curved(self) -> bool:
        return bool(self.loading.nnz)

    def mixed(self, mix: Sparse) -> Costs:
        """The costs ``mix @ self``, without the squares that none of them uses."""
        loading = sp.csr_array(mix @ self.loading)
        used = np.flatnonzero(np.bincount(loading.indices))
        linear = sp.csr_array(mix @ self.linear)
        return Costs(
            linear, mix @ self.offset, loading[:, used], self.factor[used], self.shift[used]
        )

    def total(self, weights: Floats) -> Quadratic:
        size = weights @ self.loading
        if self.factor.nnz > DENSE * np.prod(self.factor.shape, dtype=float):
            factor = self.factor.toarray()
            matrix = factor.T @ (size[:, None] * factor)
        else:
            matrix = self.factor.T @ sp.diags_array(size) @ self.factor
        return Quadratic(
            weights @ self.linear + 2 * (size * self.shift) @ self.factor,
            sp.csc_array(matrix + matrix.T),
            float(weights @ self.offset + size @ self.shift**2),
        )


@dataclass(frozen=True, eq=False)
class LossModel:
    """``min certain(x) + penalty(x) + the mean of costs(x) over the observations``.

    Attributes:
        form: The constraints and the user's sense. Its objective is not used.
        costs: Each sample's cost, over epigraph columns where it is neither affine nor a square.
        curves: The same costs with smooth functions in place of epigraph columns.
        counts: How many times each sample was observed.
        scale: What the objective multiplies the mean loss by: 1 for a mean and n for a sum.
        variable: For each column, its place in ``variables``, or -1 for an auxiliary one.
        score: The user's scoring loss at x, in the user's sense, where there is one.
    """

    form: StandardForm
    certain: Quadratic
    penalty: Quadratic
    costs: Costs
    curves: Curves
    samples: Layout
    counts: Ints
    scale: float
    variable: Ints
    variables: Sequence[Any]
    binding: Binding
    score: Callable[[Floats], Floats] | None = None

    @property
    def weights(self) -> Floats:
        """Each sample's share of the observations."""
        return self.counts / int(self.counts.sum())


def read_counts(counts: Any, samples: Layout) -> Ints:
    if samples.size < 2:
        raise ModelError(
            f"loss has {samples.size} entry, but it must have one for each sample. Pass the vector "
            "of per-sample costs, before it is summed."
        )
    if counts is None:
        return np.ones(samples.size, dtype=int)
    numbers = samples.flatten(counts, "counts")
    samples.refuse(
        (numbers < 1) | (abs(numbers - np.round(numbers)) > 1e-6),
        "counts is not a positive whole number",
        "Give the number of times that each scenario was observed.",
    )
    if numbers.sum() > MAX_OBSERVATIONS:
        raise DataError(f"counts adds up to more than {MAX_OBSERVATIONS:,}. Pass fewer.")
    return np.round(numbers).astype(int)


def per_observation(weights: Floats, counts: Ints, samples: Layout) -> Floats:
    """The objective's ``weights`` on the loss, divided by each sample's share of the data."""
    if not weights.any():
        raise not_in_objective()
    if not weights.all():
        raise ModelError(
            f"loss has {samples.size} entries, but the objective leaves out those at "
            f"{samples.describe(weights == 0)}. Pass a loss with one entry for each sample used."
        )
    scales: Floats = weights * counts.sum() / counts
    if abs(scales / np.median(abs(scales)) * np.sign(scales[0]) - 1).max() > WEIGHT_TOLERANCE:
        raise ModelError(
            "The objective weights the entries of loss unequally, and not in proportion to counts, "
            "so they are not equal observations. For scenarios with unequal probabilities, pass "
            "counts= with the number of times that each was observed."
        )
    return scales


def refuse_probabilities(factors: Floats) -> None:
    """``factors`` multiply the entries of a loss, inside it."""
    unequal = factors.min() > 0 and np.ptp(factors) > WEIGHT_TOLERANCE * factors.max()
    if unequal and abs(factors.sum() - 1) < WEIGHT_TOLERANCE:
        raise ModelError(
            "loss holds unequal probabilities, so its entries are not equal observations. Pass "
            "each scenario's cost without them, and counts= with how often each was observed."
        )


def not_in_objective() -> ModelError:
    return ModelError(
        "loss is not a term of this model's objective. Pass the cost of each sample whose sum or "
        "mean the objective holds, as a list if it adds them up one by one, and with counts= if it "
        "weights them unequally. For a loss that only scores the decision, use score=. Where "
        "the objective holds only estimates, such as a covariance, use EstimateThenOptimize."
    )
