"""Per-sample costs as a network of smooth scalar functions, with first and second derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats, Ints, Sparse

if TYPE_CHECKING:
    from debias_solvers.adapters.loss.model import Costs

Derivatives = tuple[Floats, Floats, Floats]  # value, slope, curvature


def scaled_columns(matrix: Sparse, factors: Floats) -> Sparse:
    """``matrix @ diag(factors)``, at a fraction of the cost of a sparse product."""
    scaled = sp.csr_array(matrix, dtype=float, copy=True)
    scaled.data *= factors[scaled.indices]
    scaled.eliminate_zeros()
    return scaled


def scaled_rows(matrix: Sparse, factors: Floats) -> Sparse:
    return sp.csr_array(sp.diags_array(factors) @ matrix)


def _power(u: Floats, p: float) -> Derivatives:
    if not (p > 1 and np.log2(p).is_integer()):  # the others are defined for u >= 0 alone
        u = np.where(u < 0, np.nan, u)
    return u**p, p * u ** (p - 1), p * (p - 1) * u ** (p - 2)


def _huber(u: Floats, width: float) -> Derivatives:
    inner = np.clip(u, -width, width)
    return inner * (2 * u - inner), 2 * inner, 2.0 * (inner == u)


def _logistic(u: Floats, _: float) -> Derivatives:
    odds = np.exp(-abs(u))
    share = 1 / (1 + odds)
    return np.maximum(u, 0) + np.log1p(odds), np.maximum(odds, u > 0) * share, odds * share**2


# "pos" and "abs" are smooth only beneath a power above one.
FUNCTIONS: dict[str, Callable[[Floats, float], Derivatives]] = {
    "power": _power,
    "huber": _huber,
    "exp": lambda u, _: (np.exp(u),) * 3,
    "log": lambda u, _: (np.log(u), 1 / u, -1 / u**2),
    "entr": lambda u, _: (-u * np.log(u), -1 - np.log(u), -1 / u),
    "logistic": _logistic,
    "pos": lambda u, _: (np.maximum(u, 0), 1.0 * (u > 0), 0 * u),
    "abs": lambda u, _: (abs(u), np.sign(u), 0 * u),
}


@dataclass(frozen=True, eq=False)
class Expansion:
    """Sample i has the Hessian ``sum(curvature[i, k] * outer(vectors[k], vectors[k]))``."""

    values: Floats
    gradients: Floats
    vectors: Floats
    curvature: Sparse

    def hessian(self, weights: Floats) -> Floats:
        product = self.vectors.T @ ((weights @ self.curvature)[:, None] * self.vectors)
        symmetric: Floats = (product + product.T) / 2
        return symmetric

    @property
    def finite(self) -> bool:
        parts = self.values, self.gradients, self.vectors, self.curvature.data
        return all(np.isfinite(part).all() for part in parts)


@dataclass(frozen=True, eq=False)
class Layer:
    """The ``entries`` of v that apply one function, and are fed by earlier layers alone."""

    function: str
    setting: float
    entries: Ints


@dataclass(frozen=True, eq=False)
class Curves:
    """``linear @ x + offset + loading @ v``, with ``v = f(inner @ x + feed @ v + shift)``."""

    linear: Sparse
    offset: Floats
    loading: Sparse
    inner: Sparse | Floats
    feed: Sparse
    shift: Floats
    layers: tuple[Layer, ...]

    @classmethod
    def of_squares(cls, costs: Costs) -> Curves:
        size = len(costs.shift)
        feed, layers = sp.csr_array((size, size)), (Layer("power", 2, np.arange(size)),)
        parts = costs.linear, costs.offset, costs.loading, costs.factor
        return cls(*parts, feed, costs.shift, layers if size else ())

    @property
    def quadratic(self) -> bool:
        squares = all((layer.function, layer.setting) == ("power", 2) for layer in self.layers)
        return squares and not self.feed.nnz

    def substituted(self, basis: Sparse, origin: Floats) -> Curves:
        """The same costs in a few columns z, where ``x = basis @ z + origin``."""
        return replace(
            self,
            linear=self.linear @ basis,
            offset=self.offset + self.linear @ origin,
            inner=sp.csr_array(self.inner @ basis).toarray(),
            shift=self.shift + self.inner @ origin,
        )

    def at(self, x: Floats) -> Floats:
        values: Floats = self.linear @ x + self.offset + self.loading @ self._forward(x)[0]
        return values

    def expand(self, x: Floats) -> Expansion:
        """The derivatives at ``x``, for curves that have been ``substituted``."""
        value, slope, bend = self._forward(x)
        vectors, adjoint = self.inner, self.loading
        with np.errstate(all="ignore"):
            if self.feed.nnz:
                slopes = sp.diags_array(slope)
                for _ in self.layers[1:]:
                    vectors = self.inner + self.feed @ (slopes @ vectors)
                    adjoint = self.loading + adjoint @ slopes @ self.feed
            return Expansion(
                self.linear @ x + self.offset + self.loading @ value,
                self.linear.toarray() + scaled_columns(self.loading, slope) @ vectors,
                vectors,
                scaled_columns(adjoint, bend),
            )

    def weighted(self, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """At each row of ``x``, the costs and the gradient of their sum by that row of weights."""
        value, slope, _ = self._forward(x)
        pulls = adjoint = self.loading.T @ weights.T
        with np.errstate(all="ignore"):
            for _ in self.layers[1:] if self.feed.nnz else ():
                adjoint = pulls + self.feed.T @ (slope * adjoint)
            costs = (self.linear @ x.T + self.loading @ value).T + self.offset
            return costs, weights @ self.linear + (slope * adjoint).T @ self.inner

    def _forward(self, x: Floats) -> Floats:
        direct = ((self.inner @ x.T).T + self.shift).T
        found = np.zeros((3, *direct.shape))
        with np.errstate(all="ignore"):
            for layer in self.layers:
                u = (direct + self.feed @ found[0] if self.feed.nnz else direct)[layer.entries]
                found[:, layer.entries] = FUNCTIONS[layer.function](u, layer.setting)
        return found
