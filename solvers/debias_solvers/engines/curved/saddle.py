"""Linear systems with the matrix ``[[H, A'], [A, -D]]`` and its principal submatrices.

Redundant rows and flat directions make such a matrix singular. A small shift of the diagonal, up
for columns and down for rows, gives it a factorisation in any order (Vanderbei, 1995), and
iterative refinement then removes the shift wherever the system has a solution.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lapack

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.scaling import typical

Inverse = Callable[[Floats], Floats]
Entries = tuple[Ints, Ints, Floats]  # rows, columns and values

DENSE_SIZE = 600
DENSE_SHARE = 0.1
# Without pivoting, rounding grows to eps / shift, which must stay below the shift itself.
DENSE_SHIFT, SPARSE_SHIFT = 1e-10, 1e-7
REFINEMENTS = 30


def row_sizes(matrix: Sparse, empty: float = 1.0) -> Floats:
    """The largest entry of each row of a csr matrix."""
    sizes = np.zeros(matrix.shape[0])
    filled = np.diff(matrix.indptr) > 0
    sizes[filled] = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1][filled])
    return np.where(sizes > 0, sizes, empty)


def is_dense(size: int, entries: int) -> bool:
    return size <= DENSE_SIZE or entries > DENSE_SHARE * size**2


def _entries(matrix: Sparse | Floats | None) -> Entries:
    """SciPy's own operations would take far longer than a small system's factorisation."""
    if matrix is None:
        return np.arange(0), np.arange(0), np.zeros(0)
    if isinstance(matrix, np.ndarray):
        row, column = np.nonzero(matrix)
        return row, column, matrix[row, column]
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    line = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    across = matrix.indices.astype(int)
    return (across, line, matrix.data) if matrix.format == "csc" else (line, across, matrix.data)


def _largest(line: Ints, sizes: Floats, count: int, empty: float = 1.0) -> Floats:
    found = np.zeros(count)
    np.maximum.at(found, line, sizes)
    return np.where(found > 0, found, empty)


def _first_units(curvature: Floats, rows: Entries, n_rows: int) -> tuple[Floats, Floats]:
    """Curved columns set the units of their rows, and those the units of the flat columns."""
    row, column, entries = rows[0], rows[1], np.abs(rows[2])
    unit = 1 / np.sqrt(typical(curvature))
    sizes = _largest(row, entries * (unit * (curvature > 0))[column], n_rows, np.inf)
    flat = _largest(column, entries / sizes[row], len(curvature), 1 / unit)
    columns = np.where(curvature > 0, unit, 1 / flat)
    return columns, 1 / _largest(row, entries * columns[column], n_rows)


class Saddle:
    """``matrix`` is the system for ``H = hessian + roots' roots`` and ``A = rows``, equilibrated.

    Its unknowns are the columns, the rows and the roots, each in units of ``scale``. The roots
    stay rows of their own, with ``D = 1``, because their product can be dense.
    """

    def __init__(
        self,
        hessian: Sparse | Floats | None,
        rows: Sparse | Floats,
        roots: Sparse | None = None,
        dense: bool = False,
    ) -> None:
        m, n = rows.shape
        self.n_columns, size = n, n + m + (0 if roots is None else roots.shape[0])
        (i, j, h), a, r = _entries(hessian), _entries(rows), _entries(roots)
        curvature: Any = np.bincount(i, h * (i == j), n) + np.bincount(r[1], r[2] ** 2, n)
        soft = np.arange(n + m, size)
        ones, below = np.ones(len(soft)), (n + a[0], n + m + r[0])
        row = np.concatenate([i, *below, a[1], r[1], soft])
        column = np.concatenate([j, a[1], r[1], *below, soft])
        entries = np.concatenate([h, a[2], r[2], a[2], r[2], -ones])
        self.scale = np.concatenate([*_first_units(curvature, a, m), ones])
        for passes_left in range(3, -1, -1):  # Ruiz's equilibration
            self.scale = np.exp2(np.round(np.log2(self.scale)))
            scaled = entries * self.scale[row] * self.scale[column]
            if passes_left:
                self.scale /= np.sqrt(_largest(row, np.abs(scaled), size))
        self.dense = dense or is_dense(size, len(entries))
        self.matrix: Any = (
            np.bincount(row * size + column, scaled, size**2).reshape(size, size).astype(float)
            if self.dense
            else sp.csr_array((scaled, (row, column)), shape=(size, size))
        )

    def factorise(self, kept: Ints) -> Inverse:
        """The inverse of the shifted submatrix on ``kept``, for a vector or for columns."""
        if not len(kept):
            return np.copy
        sign = np.where(kept < self.n_columns, 1.0, -1.0)
        if self.dense:
            part = self.matrix.take(kept, axis=0).take(kept, axis=1)
            part.flat[:: len(kept) + 1] += DENSE_SHIFT * sign
            # Unlike LU, these leave SciPy's BLAS threads asleep, which would fight NumPy's.
            factors, pivots, _ = lapack.dsytrf(part.T, lwork=32 * len(kept))
            return lambda target: (
                lapack.dsytrs(factors, pivots, target)[0]
                if target.size == len(kept)
                else np.linalg.solve(part, target)
            )
        part = self.matrix[kept][:, kept] + sp.diags_array(SPARSE_SHIFT * sign)
        solve = qdldl.Solver(sp.triu(part, format="csc"), upper=True).solve
        return lambda target: (
            solve(target) if target.ndim == 1 else np.column_stack([*map(solve, target.T)])
        )

    def refine(self, kept: Ints, inverse: Inverse, targets: Floats) -> Floats:
        """Solve the unshifted submatrix for each column, or give NaN where nothing does."""
        found = np.zeros((len(self.scale), targets.shape[1]))
        residual, error = targets, np.abs(targets).max(axis=0, initial=0)
        for _ in range(REFINEMENTS):
            found[kept] += inverse(residual)
            residual = targets - (self.matrix @ found)[kept]
            before, error = error, np.abs(residual).max(axis=0, initial=0)
            size = np.abs(found).max(axis=0)
            if ((error <= 1e-14 * size) | (error > 0.7 * before)).all():
                break
        # Each pass adds residual / shift along a flat direction, far above this share.
        found[:, error > 1e-12 * size] = np.nan
        return found
