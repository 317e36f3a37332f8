"""Linear systems with the matrix ``[[H, A'], [A, -D]]`` and its principal submatrices.

Redundant rows and flat directions make such a matrix singular. A small shift of the diagonal, up
for columns and down for rows, gives it a factorisation in any order (Vanderbei, 1995), and
iterative refinement then removes the shift wherever the system has a solution.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.linalg import lapack

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.scaling import typical

Inverse = Callable[[Floats], Floats]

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


def _first_units(curvature: Floats, rows: Sparse) -> tuple[Floats, Floats]:
    """Curved columns set the units of their rows, and those the units of the flat columns."""
    unit = 1 / np.sqrt(typical(curvature))
    columns = unit * (curvature > 0)
    sizes = row_sizes(rows @ sp.diags_array(columns), np.inf)
    flat = row_sizes(sp.csr_array(rows.T @ sp.diags_array(1 / sizes)), 1 / unit)
    columns = np.where(curvature > 0, unit, 1 / flat)
    return columns, 1 / row_sizes(rows @ sp.diags_array(columns))


class Saddle:
    """``matrix`` is the system for ``H = hessian + roots' roots`` and ``A = rows``, equilibrated.

    Its unknowns are the columns, the rows and the roots, each in units of ``scale``. The roots
    stay rows of their own, with ``D = 1``, because their product can be dense.
    """

    def __init__(
        self, hessian: Sparse | None, rows: Sparse, roots: Sparse | None = None, dense: bool = False
    ) -> None:
        n = self.n_columns = rows.shape[1]
        hessian = sp.csr_array((n, n) if hessian is None else hessian)
        roots = sp.csr_array((0, n) if roots is None else roots)
        curvature = hessian.diagonal() + roots.power(2).sum(axis=0)
        soft = np.ones(roots.shape[0])
        blocks = [
            [hessian, rows.T, roots.T],
            [rows, None, None],
            [roots, None, -sp.diags_array(soft)],
        ]
        matrix = sp.csr_array(sp.block_array(blocks))
        entries, counts = matrix.data, np.diff(matrix.indptr)
        self.scale = np.concatenate([*_first_units(curvature, rows), soft])
        for passes_left in range(3, -1, -1):  # Ruiz's equilibration
            self.scale = np.exp2(np.round(np.log2(self.scale)))
            matrix.data = entries * np.repeat(self.scale, counts) * self.scale[matrix.indices]
            if passes_left:
                self.scale /= np.sqrt(row_sizes(matrix))
        self.dense = dense or is_dense(len(self.scale), matrix.nnz)
        self.matrix = matrix.toarray() if self.dense else matrix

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
