"""A covariance matrix, checked and factored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from debias_opt.data.blocks import per_block
from debias_opt.data.inputs import Correlated, Independent
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import DataError, SizeError
from debias_solvers.layout import Layout
from debias_solvers.numeric import MAX_MAGNITUDE, as_floats, as_numbers, is_pandas, is_sparse

MAX_DENSE = 10_000  # costs
MAX_ENVELOPE = 200_000_000  # entries between each row's first and the diagonal, once reordered
ALWAYS_DENSE = 500  # costs; the sparse factorisation gains nothing below this

# A singular matrix has no Cholesky factor, so the least of these that gives one is added to the
# diagonal of the correlations. The last forgives rounding in single precision, and no more.
JITTERS = (0.0, 1e-11, 1e-8, 1e-5)


def read_covariance(cov: Any, layouts: Sequence[Layout], listed: bool) -> Independent | Correlated:
    """From one matrix for each block, or one over all of them."""
    if len(layouts) > 1 and not isinstance(cov, list | tuple):
        labels = [key for layout in layouts for key in layout.labels or [None]]
        size = sum(layout.size for layout in layouts)
        named = None not in labels and len(set(labels)) == size
        name = " and ".join(layout.name for layout in layouts)
        layouts = [Layout(name, (size,), labels if named else None)]
    entries = per_block(cov, "cov", layouts, listed)
    factors = [_factor(_matrix(e, own), own) for e, own in zip(entries, layouts, strict=True)]
    if all(factor.ndim == 1 for factor in factors):
        return Independent(np.concatenate(factors))
    if len(factors) == 1:
        return Correlated(factors[0])
    blocks = [sparse.diags_array(f) if f.ndim == 1 else sparse.csr_array(f) for f in factors]
    return Correlated(sparse.csr_array(sparse.block_diag(blocks)))


def _matrix(cov: Any, layout: Layout) -> Floats | Sparse:
    """A copy in the model's order, sparse or dense by its content, so that both give one result."""
    n = layout.size
    if isinstance(cov, Mapping) or is_pandas(cov, "Series"):
        raise DataError("cov must be a matrix. Pass a DataFrame with the labels on both axes.")
    if is_pandas(cov, "DataFrame"):
        rows = layout.order(layout.keys_of(cov.index), "the index of cov")
        columns = layout.order(layout.keys_of(cov.columns), "the header of cov")
        if hasattr(cov, "sparse") and all(kind.fill_value == 0 for kind in cov.dtypes):
            cov = sparse.csr_array(cov.sparse.to_coo())[rows][:, columns]
        else:
            _check_dense(n)
            cov = cov.to_numpy()[np.ix_(rows, columns)]
    if not is_sparse(cov):
        if getattr(cov, "shape", None) == (n, n):
            _check_dense(n)
        cov = as_numbers(cov, "cov")
        cov = cov.reshape(1, 1) if cov.size == 1 == n else cov
    if cov.shape != (n, n):
        raise DataError(
            f"cov has shape {cov.shape}, but {layout.name} has {n} costs and needs {(n, n)}, with "
            "the costs counted row by row. For independent errors, pass stderr= instead."
        )
    if not is_sparse(cov):
        return sparse.csr_array(cov) if n > ALWAYS_DENSE and _is_thin(cov) else cov
    cov = sparse.csr_array(cov, copy=True)
    cov.data = as_floats(cov.data, "cov")
    cov.sum_duplicates()
    cov.eliminate_zeros()
    return cov if n > MAX_DENSE or (n > ALWAYS_DENSE and _is_thin(cov)) else cov.toarray()


def _is_thin(matrix: Floats | Sparse) -> bool:
    return bool((matrix != 0).sum() < matrix.shape[0] ** 2 / 10)


def _check_dense(n: int) -> None:
    if n > MAX_DENSE:
        raise SizeError(
            f"A dense cov over {n:,} costs is past the limit of {MAX_DENSE:,}. Pass a scipy.sparse "
            "matrix, or the joint observations as samples=."
        )


@np.errstate(over="ignore")  # what overflows is refused as infinite
def _factor(cov: Floats | Sparse, layout: Layout) -> Floats | Sparse:
    """``F`` with ``F F' = cov``, or the standard errors alone where ``cov`` is diagonal."""
    total = abs(cov).sum(axis=1)
    layout.refuse(
        ~(total <= MAX_MAGNITUDE**2), "cov is NaN or infinite", "Give finite numbers throughout."
    )
    variance = cov.diagonal()
    indefinite = "cov is not positive semidefinite"
    layout.refuse(
        variance < 0, f"{indefinite}: it has a negative variance", "Correct its diagonal."
    )
    layout.refuse(
        (variance == 0) & (total + abs(cov).sum(axis=0) > 0),
        f"{indefinite}: it has covariances but no variance",
        "A known cost has zeros in its whole row and column.",
    )
    stderr = np.sqrt(variance)
    if (cov != 0).sum() == np.count_nonzero(variance):
        return stderr
    # Correlations make every tolerance free of units, however unequal the variances are.
    inverse = sparse.diags_array(1 / np.where(stderr > 0, stderr, 1))
    correlation = inverse @ cov @ inverse
    layout.refuse(
        (abs(correlation) > 1 + JITTERS[-1]).sum(axis=1) > 0,
        f"{indefinite}: it has a correlation beyond 1",
        "Its diagonal must hold variances, not standard errors.",
    )
    layout.refuse(
        (abs(correlation - correlation.T) > JITTERS[-1]).sum(axis=1) > 0,
        "cov is not symmetric",
        "Pass the whole matrix, with both of its triangles.",
    )
    correlation = (correlation + correlation.T) / 2
    cholesky = _sparse_cholesky if is_sparse(cov) else np.linalg.cholesky
    for jitter in JITTERS:
        try:
            root = cholesky(correlation + sparse.diags_array(jitter + (stderr == 0)))
        except np.linalg.LinAlgError:
            continue
        return sparse.diags_array(stderr) @ root
    raise DataError(
        f"{indefinite}: it gives some combination of the costs of {layout.name} a negative "
        "variance. That often comes of rounding, or of estimating each pair from different rows. "
        "Set its negative eigenvalues to zero, or pass the observations as samples=."
    )


def _sparse_cholesky(matrix: Sparse) -> Sparse:
    """From LU without pivoting, which is ``L D L'`` for a positive definite matrix."""
    matrix = sparse.csr_array(matrix)
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    banded = matrix[order][:, order]
    first = np.minimum.reduceat(banded.indices, banded.indptr[:-1])
    envelope = int((np.arange(len(order)) - first).sum())  # bounds the factor's size in this order
    if envelope > MAX_ENVELOPE:
        raise SizeError(
            f"The factor of this sparse cov could have {envelope:,} entries, and the limit is "
            f"{MAX_ENVELOPE:,}. Drop weak correlations, or pass the joint observations as samples=."
        )
    try:
        lu = splu(
            banded.tocsc(),
            permc_spec="NATURAL" if envelope < 5 * matrix.nnz else "MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
    except RuntimeError as error:  # a pivot of exactly zero
        raise np.linalg.LinAlgError from error
    pivots = lu.U.diagonal()
    if not ((pivots > 0).all() and np.array_equal(lu.perm_r, lu.perm_c)):
        raise np.linalg.LinAlgError
    root = sparse.csr_array(lu.L) @ sparse.diags_array(np.sqrt(pivots))
    return root[lu.perm_r[np.argsort(order)]]
