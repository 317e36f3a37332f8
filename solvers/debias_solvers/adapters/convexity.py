"""Tells whether a quadratic is convex, by factorising it."""

import numpy as np
from scipy import sparse

from debias_solvers.arrays import Sparse

# An eigenvalue above minus this, in a matrix scaled to a unit diagonal, is rounding error.
ROUNDING = 1e-9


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
