"""Reads a problem together with the matrices of chosen expressions, over the same columns."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Binding
from debias_solvers.adapters.cvxpy.compiler import LOCK
from debias_solvers.adapters.cvxpy.reader import read
from debias_solvers.adapters.cvxpy.tracer import Slots
from debias_solvers.arrays import Floats, Ints, Sparse


class Watched:
    """``min objective``, with each ``watched`` expression, affine or convex, read as an exposure.

    ``stand_ins`` are Variables that mark places in the objective or in watched expressions, and
    are in no constraint.

    Attributes:
        whole: The form over all columns, those of the stand-ins included.
        kept: The columns that are not stand-ins.
        form: The constraints over the kept columns, each of which has a cost of its own.
        binding: The way back from ``form``.
    """

    def __init__(
        self, objective: Any, constraints: list[Any], watched: Sequence[Any], stand_ins: list[Any]
    ) -> None:
        self._rows = Slots([*watched, *stand_ins])
        costs = cp.Parameter(self._rows.size, nonneg=True)
        priced = costs @ cp.hstack([cp.vec(thing, order="C") for thing in self._rows.first])
        with LOCK, warnings.catch_warnings(action="ignore"):  # of a long objective, which is ours
            problem = cp.Problem(cp.Minimize(objective + priced), constraints)
        reading = read(problem, costs)
        self.whole = whole = reading.form
        self.kept = kept = np.delete(np.arange(whole.n_columns), self.columns(*stand_ins))
        self.binding: Binding = _Narrowed(reading.binding, kept, whole.n_columns)
        self.form = replace(
            whole,
            exposure=sp.eye_array(len(kept), format="csr"),
            exposure_offset=np.zeros(len(kept)),
            linear=np.zeros(len(kept)),
            rows=whole.rows[:, kept],
            lower=whole.lower[kept],
            upper=whole.upper[kept],
            integer=whole.integer[kept],
            constant=0.0,
            quadratic=None,
            cones=whole.cones and replace(whole.cones, matrix=whole.cones.matrix[:, kept]),
            column_names=None,
            epigraph=None,
        )

    def affine(self, expressions: Sequence[Any]) -> tuple[Sparse, Floats]:
        """The matrix and offset of watched expressions, one after another, each in C order."""
        rows = self._rows_of(expressions)
        return self.whole.exposure[rows], self.whole.exposure_offset[rows]

    def columns(self, *stand_ins: Any) -> Ints:
        exposure = self.whole.exposure  # in which a stand-in's row has one entry
        return np.asarray(exposure.indices[exposure.indptr[self._rows_of(stand_ins)]])

    def _rows_of(self, expressions: Sequence[Any]) -> Ints:
        spans = (slice(0, 0), *map(self._rows.span, expressions))
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])


@dataclass(frozen=True, eq=False)
class _Narrowed:
    binding: Binding
    kept: Ints
    n_columns: int

    def values(self, x: Floats) -> Mapping[Any, Any]:
        return self.binding.values(self._widened(x))

    def load(self, x: Floats) -> None:
        self.binding.load(self._widened(x))

    def dual(
        self, constraint: Any, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Any:
        return self.binding.dual(constraint, row_duals, self._widened(reduced_costs), cone_duals)

    def _widened(self, values: Floats) -> Floats:
        wide = np.zeros(self.n_columns)
        wide[self.kept] = values
        return wide
