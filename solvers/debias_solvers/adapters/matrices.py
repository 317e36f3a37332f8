"""Models given as arrays, and the binding of models that have no variable objects."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import CostBlock, Reading, Values
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import DataError, SizeError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout
from debias_solvers.numeric import MAX_NUMBERS, as_array, as_floats, as_number, is_pandas


@dataclass(frozen=True, eq=False)
class MatrixBinding:
    """Values go by column name, or as ``"x"``. Duals go by row name or position."""

    form: StandardForm

    def values(self, x: Floats) -> Mapping[Any, Any]:
        names = self.form.column_names
        if names is None:
            return Values({"x": x.copy()}, str, "Index with 'x'.")
        return Values(dict(zip(names, x.tolist(), strict=True)), str, "Index with a column's name.")

    def load(self, x: Floats) -> None:
        """There are no variables to write to."""

    def dual(
        self, constraint: Any, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Any:
        """The change of the user's objective per unit of the right-hand side."""
        rows = slice(None) if constraint is None else constraint
        try:
            picked = row_duals[self._positions[rows] if isinstance(rows, str) else rows]
        except (KeyError, IndexError, OverflowError, TypeError, ValueError):
            raise DataError(
                f"{constraint!r} is not among the model's {len(row_duals)} rows. Pass a row's name "
                "or position, or nothing for all rows."
            ) from None
        return self.form.sense * picked + 0.0

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.form.row_names or ())}


def read_polyhedron(A: Any, b: Any, maximize: bool) -> Reading:
    """``{x in [0,1]^n : Ax <= b}``. A DataFrame's columns label the costs, and its index ``b``."""
    matrix = A if sp.issparse(A) else as_array(A, "A")
    if matrix.ndim == 1:
        matrix = matrix.reshape(1, -1)
    if matrix.dtype.kind not in "fiub" and not sp.issparse(matrix):
        matrix = as_floats(matrix, "A")
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind == "c":
        raise DataError(
            f"A has shape {matrix.shape} and type {matrix.dtype}. It must be real, with a row for "
            "each constraint and a column for each variable; np.empty((0, n)) has no rows."
        )
    m, n = matrix.shape
    costs = Layout("costs", (n,), _labels(getattr(A, "columns", getattr(A, "index", None))))
    limits = Layout("A's rows", (m,), _labels(A.index) if is_pandas(A, "DataFrame") else None)
    free = _free_form(n, maximize)
    rows, rhs = to_csr(matrix), limits.flatten(b, "b", finite=False)
    if not np.isfinite(rows.data).all() or (rhs == -np.inf).any():
        raise DataError("A or b holds NaN or infinity. Use finite numbers; only b may be +inf.")
    form = replace(
        free,
        rows=rows,
        row_lower=np.full(m, -np.inf),
        row_upper=rhs,
        lower=np.zeros(n),
        upper=np.ones(n),
        row_names=tuple(map(str, limits.labels or ())) or None,
    )
    return _reading(form, costs)


def read_function(n: Any, maximize: bool) -> Reading:
    """A form that knows only the number of costs and the sense."""
    if not (isinstance(n, Integral) and as_number(n) >= 1):
        raise DataError(f"n={n!r} must be the number of costs, a positive integer.")
    return _reading(_free_form(int(n), maximize), Layout("costs", (int(n),)))


def _labels(index: Any) -> tuple[Hashable, ...] | None:
    """The labels on an axis of a pandas object, unless they are just the positions."""
    if not is_pandas(index, "Index") or np.array_equal(index, np.arange(len(index))):
        return None
    if not index.is_unique:
        raise DataError(f"A repeats the label {index[index.duplicated()][0]!r}. Use each once.")
    return tuple(index)


def to_csr(matrix: Any) -> Sparse:
    """A copy of a dense or sparse matrix, with sorted entries and no stored zeros."""
    if sp.issparse(matrix):
        rows = sp.csr_array(matrix, dtype=float, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows
    # Several times faster and leaner than SciPy's own conversion, which goes through COO.
    filled, n = matrix != 0, matrix.shape[1]
    index = sp.get_index_dtype(maxval=max(matrix.size, n))
    columns = np.broadcast_to(np.arange(n, dtype=index), matrix.shape)[filled]
    starts = np.zeros(len(matrix) + 1, dtype=index)
    starts[1:] = np.cumsum(filled.sum(axis=1))
    return sp.csr_array((matrix[filled], columns, starts), shape=matrix.shape, dtype=float)


def _free_form(n: int, maximize: bool) -> StandardForm:
    if not isinstance(maximize, bool | np.bool_):
        raise DataError(f"maximize={maximize!r} must be True or False.")
    if n > MAX_NUMBERS:
        raise SizeError(f"There are {n:,} costs and the limit is {MAX_NUMBERS:,}. Use fewer.")
    return StandardForm(
        exposure=sp.eye_array(n, format="csr"),
        exposure_offset=np.zeros(n),
        linear=np.zeros(n),
        rows=sp.csr_array((0, n)),
        row_lower=np.zeros(0),
        row_upper=np.zeros(0),
        lower=np.full(n, -np.inf),
        upper=np.full(n, np.inf),
        integer=np.zeros(n, dtype=bool),
        sense=-1 if maximize else 1,
    )


def _reading(form: StandardForm, costs: Layout) -> Reading:
    block = CostBlock(costs, np.full(form.n_costs, np.nan))
    return Reading(form, (block,), MatrixBinding(form))
