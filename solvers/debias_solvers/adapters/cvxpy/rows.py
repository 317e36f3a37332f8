"""Sorts constraints into the form's rows, column bounds and cones, and carries duals back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.cvxpy.columns import Columns
from debias_solvers.adapters.cvxpy.constraints import Constraints
from debias_solvers.adapters.names import Names
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.form import Cones
from debias_solvers.layout import Layout


class Rows:
    """The user's rows, then the compiler's. An inequality on one column becomes a bound."""

    def __init__(self, constraints: Constraints, columns: Columns, as_rows: Sequence[Any]) -> None:
        traced, rhs, equal = constraints.rows()
        matrix, compiled = columns.from_slots(traced), columns.compiled
        self.n_written = len(rhs)
        self.cones = None
        if compiled is not None:
            added, conic = compiled.model_rows, slice(compiled.n_linear, None)
            theirs = columns.from_compiled(compiled.matrix)
            matrix = sp.vstack([matrix, theirs[added]], format="csr")
            rhs = np.concatenate([rhs - traced @ columns.offset, compiled.rhs[added]])
            equal = np.concatenate([equal, added < compiled.n_equalities])
            if compiled.cones:
                self.cones = Cones(theirs[conic], compiled.rhs[conic], compiled.cones)

        is_bound = (np.diff(matrix.indptr) == 1) & ~equal
        for constraint in as_rows:
            is_bound[constraints.spans.get(constraint, slice(0))] = False
        self._n_all = len(rhs)
        self._kept = np.flatnonzero(~is_bound)
        self.matrix = matrix[self._kept] if is_bound.any() else matrix
        self.row_upper = rhs[self._kept]
        self.row_lower = np.where(equal[self._kept], self.row_upper, -np.inf)
        auxiliary = Layout("auxiliary", (len(rhs) - self.n_written,))
        self.names = Names([*constraints.layouts, auxiliary], self._kept)
        self.lower, self.upper = columns.lower.copy(), columns.upper.copy()
        self._read_bounds(matrix, rhs, np.flatnonzero(is_bound))

    def _read_bounds(self, matrix: Sparse, rhs: Floats, rows: Ints) -> None:
        entry = matrix.indptr[rows]
        column, slope = matrix.indices[entry].astype(int), matrix.data[entry]
        bound, above = rhs[rows] / slope + 0.0, slope > 0
        np.maximum.at(self.lower, column[~above], bound[~above])
        np.minimum.at(self.upper, column[above], bound[above])
        tight = bound == np.where(above, self.upper[column], self.lower[column])
        self._bounds = rows[tight], column[tight], slope[tight]

        # Two rows that pin a column, such as 3x <= 0.3 and x >= 0.1, can cross by rounding.
        crossed = np.flatnonzero(self.lower > self.upper)
        pinned = crossed[np.isclose(self.lower[crossed], self.upper[crossed], rtol=1e-9, atol=0)]
        self.lower[pinned] = self.upper[pinned]

    def multipliers(self, row_duals: Floats, reduced_costs: Floats) -> Floats:
        """``z`` with ``gradient + matrix'z = 0``, over all rows before any became a bound."""
        z = np.zeros(self._n_all)
        z[self._kept] = -row_duals
        # A column's reduced cost goes to the first row that states its active bound.
        rows, column, slope = self._bounds
        share = -reduced_costs[column] / slope
        active = np.flatnonzero(share > 0)
        first = active[np.unique(column[active], return_index=True)[1]]
        z[rows[first]] = share[first]
        return z + 0.0
