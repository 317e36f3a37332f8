"""Quadratic terms as sparse matrices, and convex constraints as cones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from debias_solvers.adapters.convexity import square_root
from debias_solvers.adapters.pyomo.polynomials import MAX_TERMS, ONE, Polynomial
from debias_solvers.adapters.pyomo.refusals import not_convex, not_finite, too_long
from debias_solvers.arrays import Floats, Ints, Sparse


def quadratic_terms(polynomial: Polynomial, owner: Any) -> tuple[Ints, Ints, Floats]:
    """Every term of degree two, multiplied out, as ``weights * low * high`` with low <= high."""
    first = np.array(polynomial.first, dtype=np.int64)
    second = np.array(polynomial.second, dtype=np.int64)
    weights = np.array(polynomial.weights, dtype=float)
    if polynomial.squares:
        scales, bases = zip(*polynomial.squares, strict=True)
        symbols, values = zip(*(base.homogeneous() for base in bases), strict=True)
        sizes = np.array(list(map(len, symbols)))
        used, local = np.unique(list(chain.from_iterable(symbols)), return_inverse=True)
        if min(sizes @ sizes, len(used) ** 2) > MAX_TERMS:
            raise too_long(owner)
        factor = sparse.csr_array(
            (list(chain.from_iterable(values)), local, np.r_[0, sizes.cumsum()]), dtype=float
        )
        square = (factor.T @ sparse.diags_array(np.array(scales)) @ factor).tocoo()
        first, second = np.r_[first, used[square.row]], np.r_[second, used[square.col]]
        weights = np.r_[weights, square.data]
    return np.minimum(first, second), np.maximum(first, second), weights


def hessian(low: Ints, high: Ints, weights: Floats, n: int) -> Sparse:
    """The symmetric P with ``x'Px/2 = sum(weights * x[low] * x[high])``."""
    triangle = sparse.csc_array((weights, (low, high)), shape=(n, n))
    matrix = (triangle + triangle.T).tocsc()
    matrix.eliminate_zeros()
    return matrix


@dataclass(frozen=True, eq=False)
class SecondOrderCone:
    """``matrix @ x[columns] + offset`` lies in the cone.

    ``slopes`` is the derivative of the first offsets in the constraint's bound, which turns the
    cone's dual into the constraint's.
    """

    columns: Ints
    matrix: Sparse
    offset: Floats
    slopes: Floats


def as_cone(
    body: Polynomial, side: int, bound: float, owner: Any, lower: Callable[[int], float]
) -> SecondOrderCone:
    """The cone of ``side * body <= side * bound``. ``lower`` gives a column's lower bound."""
    low, high, weights = quadratic_terms(body, owner)
    symbols = np.array(body.symbols, dtype=np.int64)
    low, high = np.r_[low, np.full(len(symbols) + 1, ONE)], np.r_[high, symbols, ONE]
    weights = side * np.r_[weights, body.coefficients, body.constant - bound]
    if not np.isfinite(weights).all():
        raise not_finite(owner)
    used, local = np.unique(np.r_[low, high], return_inverse=True)
    # In (1, x) the constraint reads x'Qx + a'x <= b.
    whole = hessian(local[: len(low)], local[len(low) :], weights, len(used))
    q, a, b = whole[1:, 1:] / 2, whole[[0], 1:], -whole[0, 0] / 2
    # x'Qx <= t^2 is convex too, where t >= 0.
    t = np.flatnonzero(q.diagonal() < 0)
    is_norm = len(t) == 1 == q[:, t].nnz and not a.nnz and b <= 0 and lower(used[1 + t[0]]) >= 0
    radius = sparse.diags_array(np.minimum(q.diagonal(), 0) * -float(is_norm), format="csr")
    factor = square_root(q + radius)
    if factor is None:
        raise not_convex(owner)
    rest = np.zeros(factor.shape[0])
    if is_norm:
        # |(sqrt(-b), Fx)| <= t. The constraint's dual would depend on the value of t.
        top, offset, slopes = sparse.vstack([radius[t].sqrt(), a]), [0.0, (-b) ** 0.5], [np.nan]
    elif not a.nnz and b > 0:
        # |Fx| <= sqrt(b)
        top, offset, slopes = a, [b**0.5], [0.5 / b**0.5]
    else:
        # With s = b - a'x and any k > 0, |Fx|^2 <= s is |(s/k - k, 2Fx)| <= s/k + k. The cone is
        # best conditioned where k^2 is near s.
        k = (abs(b) or q.diagonal().max() or 1.0) ** 0.5
        top, offset, slopes = sparse.vstack([-a / k] * 2), [b / k + k, b / k - k], [1 / k, 1 / k]
        factor = 2 * factor
    matrix = sparse.vstack([top, factor]).tocoo()
    return SecondOrderCone(used[1:], matrix, np.r_[offset, rest], side * np.array(slopes))
