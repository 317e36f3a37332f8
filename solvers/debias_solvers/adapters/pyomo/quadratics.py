"""Quadratic terms as sparse matrices, the test of convexity, and convex constraints as cones."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from debias_solvers.adapters.pyomo.polynomials import MAX_TERMS, ONE, Polynomial
from debias_solvers.adapters.pyomo.refusals import not_convex, not_finite, too_long
from debias_solvers.arrays import Floats, Ints, Sparse

# An eigenvalue above minus this, in a matrix scaled to a unit diagonal, is rounding error.
ROUNDING = 1e-9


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


def square_root(matrix: Sparse) -> Sparse | None:
    """An F with ``F'F`` equal to a symmetric matrix, or None if it is not positive semidefinite."""
    from scipy.sparse.linalg import splu

    diagonal = matrix.diagonal()
    kept = np.flatnonzero(abs(matrix).sum(axis=0))
    if (diagonal[kept] <= 0).any():
        return None
    roots = np.sqrt(diagonal[kept])
    spread = sparse.csr_array(
        (roots, (np.arange(len(kept)), kept)), shape=(len(kept), len(diagonal))
    )
    if matrix.nnz == len(kept):
        return spread
    unit = sparse.diags_array(1 / roots) @ matrix[kept][:, kept] @ sparse.diags_array(1 / roots)
    if unit.nnz > len(kept) ** 2 / 20:
        values, vectors = np.linalg.eigh(unit.toarray())
        if values[0] < -ROUNDING * values[-1]:
            return None
        rank = values > np.finfo(float).eps * len(kept) * values[-1]
        # QR makes the factor triangular, which halves its entries.
        factor = np.linalg.qr((vectors[:, rank] * np.sqrt(values[rank])).T, mode="r")
        return sparse.csr_array(factor) @ spread
    # With diagonal pivots LU is LDL', and D has the signs of the eigenvalues.
    shifted = (unit + ROUNDING * sparse.eye_array(len(kept))).tocsc()
    try:
        lu = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    pivots = lu.U.diagonal()
    if (pivots <= 0).any() or (lu.perm_r != lu.perm_c).any():
        return None
    return (sparse.diags_array(pivots**-0.5) @ lu.U)[:, lu.perm_c].tocsr() @ spread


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


def as_cone(body: Polynomial, side: int, bound: float, owner: Any) -> SecondOrderCone:
    """The cone of ``side * body <= side * bound``, over the columns that it uses."""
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
    factor = square_root(q)
    if factor is None:
        raise not_convex(owner)
    rest = np.zeros(factor.shape[0])
    if not a.nnz and b > 0:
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
