"""Traces a CVXPY problem's equalities and inequalities, and sets its other constraints aside."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.knowns import Knowns, check_leaves
from debias_solvers.adapters.cvxpy.refusals import also_in_constraint, not_dcp, not_finite, show
from debias_solvers.adapters.cvxpy.terms import Terms
from debias_solvers.adapters.cvxpy.tracer import Slots, Tracer
from debias_solvers.arrays import Bools, Floats, Sparse
from debias_solvers.layout import Layout

# Each of these says that its sign times its expression is zero, or at most zero.
SIGNS = {Equality: 1.0, Zero: 1.0, Inequality: 1.0, NonPos: 1.0, NonNeg: -1.0}


class Constraints:
    """Rows follow the user's constraints, each in C order.

    Attributes:
        spans: The rows of each equality and inequality.
        layouts: Their names and shapes.
        others: Cones and the like, which are for CVXPY's compiler.
    """

    def __init__(self, written: Sequence[Any], knowns: Knowns, atoms: Atoms, slots: Slots) -> None:
        self.spans: dict[Any, slice] = {}
        self.layouts: list[Layout] = []
        self.others: list[Any] = []
        self._knowns = knowns
        self._n_rows = 0
        self._tracer = Tracer(knowns, atoms, slots, self._stop)
        for constraint, position in {c: k for k, c in enumerate(written)}.items():
            self._current = constraint
            self._checked = False
            if type(constraint) in SIGNS:
                self._trace(constraint, getattr(constraint, "label", None), position)
            else:
                self._check()
                self.others.append(constraint)

    def rows(self) -> tuple[Sparse, Floats, Bools]:
        """``matrix @ slots <= rhs``, and which of these rows are equalities."""
        matrix, offset = self._tracer.result(self._n_rows)
        kinds = np.array([isinstance(c, Equality | Zero) for c in self.spans], dtype=bool)
        equal = kinds.repeat([span.stop - span.start for span in self.spans.values()])
        bad = ~np.isfinite(offset) & (equal | (offset != -np.inf))
        entries = np.flatnonzero(~np.isfinite(matrix.data))
        bad[np.searchsorted(matrix.indptr, entries, side="right") - 1] = True
        if bad.any():
            raise not_finite(next(show(c) for c, span in self.spans.items() if bad[span].any()))
        return matrix, 0.0 - offset, equal

    def _trace(self, constraint: Any, label: str | None, position: int) -> None:
        expression, first = constraint.expr, self._n_rows
        self._n_rows += math.prod(expression.shape)
        self.spans[constraint] = slice(first, self._n_rows)
        self.layouts.append(Layout(label or f"constraints[{position}]", expression.shape))
        terms = Terms.each(self._n_rows - first, first, SIGNS[type(constraint)])
        self._tracer.trace(expression, terms)

    def _stop(self, node: Any, terms: Terms) -> None:
        if not self._checked:
            self._check()
        self._tracer.keep(node, terms)

    def _check(self) -> None:
        constraint = self._current
        for cost in self._knowns.costs_in(constraint):
            raise also_in_constraint(cost, f"the constraint {show(constraint)}")
        check_leaves(constraint)
        if not constraint.is_dcp():
            raise not_dcp(constraint)
        self._checked = True
