"""Sorts compiled rows into the form's rows, column bounds and cones, and carries duals back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias_solvers.adapters.cvxpy.compiler import Compiled
from debias_solvers.adapters.cvxpy.snapshot import show
from debias_solvers.adapters.names import Names
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import ModelError
from debias_solvers.form import Cones
from debias_solvers.layout import Layout


class Rows:
    """The constraints of a compiled model over the kept ``columns``.

    Rows follow the user's constraints, each in C order, and those that the compiler added come
    last. An inequality on one column, as in ``x >= 0``, becomes a bound.
    """

    def __init__(self, compiled: Compiled, constraints: Sequence[Any], columns: Ints) -> None:
        spans = [compiled.rows(constraint) for constraint in constraints]
        written = np.concatenate([np.arange(0), *spans])
        added = np.ones(compiled.n_linear, dtype=bool)
        added[written] = added[compiled.watch_rows] = False
        rows = np.concatenate([written, np.flatnonzero(added)])
        layouts = [
            Layout(f"constraints[{k}]", constraint.shape)
            for k, (constraint, span) in enumerate(zip(constraints, spans, strict=True))
            if len(span)
        ]
        layouts.append(Layout("auxiliary", (int(added.sum()),)))
        _refuse_infinite(compiled, constraints, spans)

        matrix, rhs = compiled.matrix, compiled.rhs
        is_bound = (np.diff(matrix.indptr)[rows] == 1) & (rows >= compiled.n_equalities)
        self._n_compiled = len(rhs)
        self._kept = rows[~is_bound]
        self.matrix = matrix[self._kept][:, columns].sorted_indices()
        self.row_upper = rhs[self._kept]
        self.row_lower = np.where(self._kept < compiled.n_equalities, self.row_upper, -np.inf)
        self.names = Names(layouts, np.flatnonzero(~is_bound))
        self.cones = None
        if compiled.cones:
            conic = slice(compiled.n_linear, None)
            self.cones = Cones(matrix[conic][:, columns], rhs[conic], compiled.cones)
        self._read_bounds(compiled, rows[is_bound], columns)

    def _read_bounds(self, compiled: Compiled, rows: Ints, columns: Ints) -> None:
        position = np.empty(len(compiled.linear), dtype=int)
        position[columns] = np.arange(len(columns))
        entry = compiled.matrix.indptr[rows]
        column, slope = position[compiled.matrix.indices[entry]], compiled.matrix.data[entry]
        bound, above = compiled.rhs[rows] / slope + 0.0, slope > 0
        self.lower, self.upper = compiled.lower[columns], compiled.upper[columns]
        np.maximum.at(self.lower, column[~above], bound[~above])
        np.minimum.at(self.upper, column[above], bound[above])
        tight = bound == np.where(above, self.upper[column], self.lower[column])
        self._bounds = rows[tight], column[tight], slope[tight]

        # Two rows that pin a column, such as 3x <= 0.3 and x >= 0.1, can cross by rounding.
        crossed = np.flatnonzero(self.lower > self.upper)
        pinned = crossed[
            np.isclose(self.lower[crossed], self.upper[crossed], rtol=1e-9, atol=1e-12)
        ]
        self.lower[pinned] = self.upper[pinned]

    def multipliers(
        self, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Floats:
        """``z`` with ``gradient + matrix'z = 0`` over the compiled rows."""
        z = np.zeros(self._n_compiled)
        z[self._kept] = -row_duals
        if cone_duals is not None:
            z[len(z) - len(cone_duals) :] = cone_duals
        # A column's reduced cost goes to the first row that states its active bound.
        rows, column, slope = self._bounds
        share = -reduced_costs[column] / slope
        active = np.flatnonzero(share > 0)
        first = active[np.unique(column[active], return_index=True)[1]]
        z[rows[first]] = share[first]
        return z + 0.0


def _refuse_infinite(compiled: Compiled, constraints: Sequence[Any], spans: list[Ints]) -> None:
    """Only ``<= inf`` has a meaning."""
    bad = ~np.isfinite(compiled.rhs)
    inequalities = slice(compiled.n_equalities, compiled.n_linear)
    bad[inequalities] &= compiled.rhs[inequalities] != np.inf
    entries = np.flatnonzero(~np.isfinite(compiled.matrix.data))
    bad[np.searchsorted(compiled.matrix.indptr, entries, side="right") - 1] = True
    if bad.any():
        culprits = (c for c, span in zip(constraints, spans, strict=True) if bad[span].any())
        raise ModelError(
            f"The data in {next(map(show, culprits), 'a nonlinear term')} are infinite. Use finite "
            "numbers; infinity may only stand for an absent bound."
        )
