"""The way back from the standard form to a CVXPY problem's variables and constraints."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Values
from debias_solvers.adapters.cvxpy.compiler import Compiled
from debias_solvers.adapters.cvxpy.constraints import Constraints
from debias_solvers.adapters.cvxpy.refusals import show
from debias_solvers.adapters.cvxpy.rows import Rows
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError


class CvxpyBinding:
    """``columns`` has the column of each entry of each variable, and -1 for a structural zero."""

    def __init__(
        self,
        variables: Sequence[Any],
        columns: Ints,
        constraints: Constraints,
        compiled: Compiled | None,
        rows: Rows,
    ) -> None:
        self.variables = variables
        self.columns = columns
        self._spans, self._others = constraints.spans, set(constraints.others)
        self._compiled = compiled
        self._rows, self.bounds = rows, (rows.lower, rows.upper)
        self._last_duals: tuple[Floats | None, Floats, dict[int, Any]] = None, np.zeros(0), {}

    def values(self, x: Floats) -> Mapping[Any, Any]:
        """``x`` may have a row for each of several decisions, and then each value has too."""
        # CVXPY rejects a value that breaks a declared sign, even by a solver's tolerance.
        entries = np.clip(x, *self.bounds)
        if not np.array_equal(self.columns, np.arange(x.shape[-1])):
            entries = np.append(entries, np.zeros((*x.shape[:-1], 1)), axis=-1)[..., self.columns]
        arrays, start = {}, 0
        for variable in self.variables:
            part = entries[..., start : (start := start + variable.size)]
            arrays[variable] = part.reshape(x.shape[:-1] + variable.shape)
        return Values(arrays, cp.Variable, "Index with a whole Variable.")

    def load(self, x: Floats) -> None:
        values = self.values(x)
        before = [variable._value for variable in self.variables]  # a sparse one's value warns
        try:
            for variable, value in values.items():
                diagonal = variable.attributes["diag"]
                variable.save_value(sp.diags_array(value.diagonal()) if diagonal else value)
        except BaseException:
            for variable, value in zip(self.variables, before, strict=True):
                variable._value = value
            raise

    def dual(
        self, constraint: Any, row_duals: Floats, reduced_costs: Floats, cone_duals: Floats | None
    ) -> Any:
        if not isinstance(constraint, cp.Constraint) or not (
            constraint in self._spans or constraint in self._others
        ):
            raise DataError(
                f"dual() got {show(constraint)}, which is not a constraint of this problem. Pass "
                "the object that is in problem.constraints."
            )
        source, z, compiled_duals = self._last_duals  # keeps a loop over the constraints linear
        if source is not row_duals:
            z = self._rows.multipliers(row_duals, reduced_costs)
            if self._compiled is not None and self._others:
                compiled_duals = self._compiled.duals(z[self._rows.n_written :], cone_duals)
            self._last_duals = row_duals, z, compiled_duals
        if constraint in self._spans:
            return z[self._spans[constraint]].reshape(constraint.shape).copy()[()]
        if constraint.id not in compiled_duals:
            return None  # as CVXPY does for the few constraints whose duals it cannot recover
        # Each kind of cone shapes its own dual. A twin does so without touching the user's.
        twin = constraint.copy()
        twin.save_dual_value(copy.deepcopy(compiled_duals[constraint.id]))
        return twin.dual_value
