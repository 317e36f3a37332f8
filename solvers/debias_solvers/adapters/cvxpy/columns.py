"""The columns of the standard form: the traced slots, joined with what the compiler adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.cvxpy.compiler import Compiled
from debias_solvers.adapters.cvxpy.knowns import Knowns, check_leaves, dense
from debias_solvers.adapters.cvxpy.refusals import also_in_constraint, refuse_complex, show
from debias_solvers.adapters.cvxpy.tracer import Slots
from debias_solvers.arrays import Floats, Ints, Sparse

# Attributes that only bound entries. A Variable with any other is left to the compiler.
SIMPLE = frozenset({"nonneg", "nonpos", "pos", "neg", "bounds"})


class Columns:
    """``slots = substitution @ x + offset``, for the columns x.

    Columns follow ``leading`` (slots, in the order of their costs), then the user's other
    entries, then the compiler's own. In most linear models they are simply the slots.

    Attributes:
        compiled: The nonlinear part, or None where there is none.
        of_entry: The column of each entry of each variable, and -1 for a structural zero.
    """

    def __init__(
        self,
        slots: Slots,
        knowns: Knowns,
        nonlinear: list[Any],
        constraints: list[Any],
        leading: Ints,
    ) -> None:
        variables = [thing for thing in slots.first if isinstance(thing, cp.Variable)]
        atoms = list(slots.first)[len(variables) :]
        compiled = {v for part in (*nonlinear, *constraints, *atoms) for v in part.variables()}
        if constraints and not compiled:  # cones over numbers alone can still be infeasible
            compiled = {*variables}
        lower, upper = np.full(slots.size, -np.inf), np.full(slots.size, np.inf)
        integer, own = np.zeros(slots.size, dtype=bool), np.zeros(slots.size, dtype=bool)
        watched = []
        for variable in variables:
            _check(variable, knowns)
            span = slots.span(variable)
            if variable.size and (variable in compiled or not _is_simple(variable)):
                watched.append(variable)
                continue
            own[span] = True
            integer[span] = variable.attributes["integer"] or variable.attributes["boolean"]
            lower[span], upper[span] = _bounds(variable, knowns)

        self.compiled = Compiled(nonlinear, constraints, watched + atoms) if watched else None
        self.offset: Floats = np.zeros(slots.size)
        self._substitution: Sparse | None = None
        self.lower, self.upper, self.integer = lower[own], upper[own], integer[own]
        self._n_own = len(self.lower)
        of_slot: Ints = np.arange(slots.size)
        if self.compiled is not None:
            self._join(self.compiled, own)
            of_slot = sole_columns(self._substitution)
        of_entry = of_slot[: sum(variable.size for variable in variables)]
        self._arrange(np.concatenate([of_slot[leading[leading >= 0]], of_entry]))
        self.of_entry: Ints = np.append(self._position, -1)[of_entry]

    def __len__(self) -> int:
        return len(self.lower)

    def from_slots(self, matrix: Sparse) -> Sparse:
        """Rows over the slots as rows over the columns, apart from ``matrix @ offset``."""
        if self._substitution is not None:
            matrix = matrix @ self._substitution
        return self._renumbered(matrix, 0)

    def costs_from_slots(self, costs: Floats) -> Floats:
        """The same for one dense row."""
        found = np.empty(len(self))
        found[self._position] = costs if self._substitution is None else costs @ self._substitution
        return found

    def from_compiled(self, matrix: Sparse) -> Sparse:
        return self._renumbered(sp.csr_array(matrix), self._n_own)

    def _join(self, compiled: Compiled, own: Any) -> None:
        n = len(compiled.linear)
        stacked = sp.block_diag([sp.eye_array(self._n_own), compiled.watch], format="csr")
        place = np.where(own, np.cumsum(own), self._n_own + np.cumsum(~own)) - 1
        self._substitution = sp.csr_array(stacked)[place]
        self.offset[~own] = compiled.watch_offset
        self.lower = np.append(self.lower, np.full(n, -np.inf))
        self.upper = np.append(self.upper, np.full(n, np.inf))
        self.integer = np.append(self.integer, np.zeros(n, dtype=bool))
        boolean = self._n_own + compiled.boolean
        self.lower[boolean], self.upper[boolean] = 0, 1
        self.integer[boolean] = self.integer[self._n_own + compiled.integer] = True

    def _arrange(self, wanted: Ints) -> None:
        places = first_places(wanted, len(self))
        order = np.argsort(places, kind="stable")
        self._position = np.empty_like(order)
        self._position[order] = np.arange(len(order))
        self.lower, self.upper = self.lower[order], self.upper[order]
        self.integer = self.integer[order]

    def _renumbered(self, matrix: Sparse, first: int) -> Sparse:
        indices = self._position[first:].astype(matrix.indices.dtype)[matrix.indices]
        shape = matrix.shape[0], len(self)
        renumbered = sp.csr_array((matrix.data, indices, matrix.indptr), shape)
        return renumbered if renumbered.has_sorted_indices else renumbered.sorted_indices()


def sole_columns(matrix: Sparse) -> Ints:
    """For each row its one column, or -1 where it has none or several."""
    single = np.diff(matrix.indptr) == 1
    columns = np.full(len(single), -1)
    columns[single] = matrix.indices[matrix.indptr[:-1][single]]
    return columns


def first_places(columns: Ints, n_columns: int) -> Ints:
    """Where each column first occurs in ``columns``; the absent ones follow, in their order."""
    places = len(columns) + np.arange(n_columns + 1)  # the last place serves the index -1
    np.minimum.at(places, columns, np.arange(len(columns)))
    return places[:-1]


def _expression_bounds(variable: Any) -> Sequence[Any]:
    return [b for b in variable.attributes["bounds"] or () if isinstance(b, cp.Expression)]


def _check(variable: Any, knowns: Knowns) -> None:
    refuse_complex(variable)
    for bound in _expression_bounds(variable):
        for cost in knowns.costs_in(bound):
            raise also_in_constraint(cost, f"the bounds of {show(variable)}")
        check_leaves(bound)


def _is_simple(variable: Any) -> bool:
    return all(
        value is False
        or value is None
        or name in SIMPLE
        or (value is True and name in ("boolean", "integer"))
        for name, value in variable.attributes.items()
    )


def _bounds(variable: Any, knowns: Knowns) -> tuple[Any, Any]:
    lower = 0.0 if variable.is_nonneg() else -np.inf
    upper = 0.0 if variable.is_nonpos() else 1.0 if variable.attributes["boolean"] else np.inf
    if variable.attributes["bounds"] is None:
        return lower, upper
    low, high = (
        dense(knowns.value(bound) if isinstance(bound, cp.Expression) else bound).ravel()
        for bound in variable.attributes["bounds"]
    )
    return np.maximum(lower, low), np.minimum(upper, high)
