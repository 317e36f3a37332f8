"""Reads the active constraints as rows and cones."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyomo.core import Constraint
from scipy import sparse

from debias_solvers.adapters.pyomo.columns import limits, read_columns
from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial, cost_symbol
from debias_solvers.adapters.pyomo.quadratics import SecondOrderCone, as_cone
from debias_solvers.adapters.pyomo.refusals import cost_outside_objective, not_convex, not_finite
from debias_solvers.arrays import Ints, Sparse
from debias_solvers.errors import InfeasibleError, ModelError
from debias_solvers.form import Cone, Cones

FEASIBILITY = 1e-7  # HiGHS's tolerance, for rows that hold only constants
LONG_SUM = 100  # terms


class Constraints:
    """The constraints of a model, over all the columns that ``expander`` has after reading them.

    Attributes:
        linear: The owner of each of ``rows``, which lie between ``lower`` and ``upper``.
        conic: Each quadratic constraint with its cone.
        idle: The constraints that no decision can break.
    """

    def __init__(self, expander: Expander) -> None:
        self.conic: list[tuple[Any, SecondOrderCone]] = []
        self._expander = expander
        # All rows share one polynomial: an object for each would wake the garbage collector,
        # which then walks the user's whole model.
        self._terms = Polynomial()
        self._owners: list[Any] = []
        self._starts = [0]
        self._constants: list[float] = []
        self._lows: list[Any] = []
        self._highs: list[Any] = []

    def read(self, model: Any) -> None:
        terms, add = self._terms, self._expander.add
        for owner in model.component_data_objects(Constraint, active=True):
            low, body, high = bounded_expression(owner)
            add(terms, body, owner)
            if terms.weights or terms.squares:
                self._add_quadratic(owner, low, terms.split_off(self._starts[-1]), high)
            else:
                self._end_row(owner, low, high)
        if not self._expander.variables:
            self._expander.auxiliary()  # every variable is fixed, and solvers need a column
        self._gather()

    def shorten_squares(self, polynomial: Polynomial, side: int) -> None:
        """Set a new column equal to each long squared sum, so that memory stays linear.

        ``side`` is the sign of convex terms. Beside a term of the other sign, as in a variance
        written as two moments, only multiplying out can show convexity.
        """
        squares, expander = polynomial.squares, self._expander
        if any(side * weight < 0 for weight, _ in squares):
            return
        for k, (weight, base) in enumerate(squares):
            if len(base.symbols) > LONG_SUM and expander.first_cost(base) is None:
                column = expander.auxiliary()
                squares[k] = weight, Polynomial.of(column)
                self._terms.add(1.0, base)
                self._terms.add_multiple(Polynomial(-1.0), column)
                self._end_row(expander.variables[column], 0.0, 0.0)

    def _end_row(self, owner: Any, low: Any, high: Any) -> None:
        self._owners.append(owner)
        self._starts.append(len(self._terms.symbols))
        self._constants.append(self._terms.constant)
        self._terms.constant = 0.0
        self._lows.append(low)
        self._highs.append(high)

    def _add_quadratic(self, owner: Any, low: Any, body: Polynomial, high: Any) -> None:
        if (cost := self._expander.first_cost(body)) is not None:
            raise cost_outside_objective(cost, owner)
        (lower,) = limits(self._expander, [low], [owner], -np.inf)
        (upper,) = limits(self._expander, [high], [owner], np.inf)
        if np.isfinite(lower) and np.isfinite(upper):
            raise not_convex(owner)
        if np.isfinite(lower) or np.isfinite(upper):
            side, bound = (1, upper) if np.isfinite(upper) else (-1, lower)
            self.shorten_squares(body, side)
            self.conic.append((owner, as_cone(body, side, bound, owner, self._lower_bound)))
        else:
            self._end_row(owner, None, None)

    def _lower_bound(self, column: int) -> float:
        return float(read_columns(self._expander, [self._expander.variables[column]])[0][0])

    def _gather(self) -> None:
        owners, constants = self._owners, np.array(self._constants, dtype=float)
        rows = self._matrix()
        for k in np.flatnonzero(~np.isfinite(abs(rows).sum(axis=1) + abs(constants))):
            raise not_finite(owners[k])
        lower = limits(self._expander, self._lows, owners, -np.inf) - constants
        upper = limits(self._expander, self._highs, owners, np.inf) - constants
        for k in np.flatnonzero(lower > upper + FEASIBILITY):
            raise InfeasibleError(
                f"The model is infeasible: the lower bound of {describe(owners[k])} is above its "
                "upper bound. Correct the bounds."
            )
        empty = np.diff(rows.indptr) == 0
        slack = FEASIBILITY * np.maximum(1, abs(constants))
        for k in np.flatnonzero(empty & ((lower > slack) | (upper < -slack))):
            raise InfeasibleError(
                f"The model is infeasible: {describe(owners[k])} fails whatever the free variables "
                "are. Check its data and the variables that are fixed."
            )
        kept = np.flatnonzero(~empty)
        self.linear = [owners[k] for k in kept.tolist()]
        self.idle = [owners[k] for k in np.flatnonzero(empty).tolist()]
        self.rows, self.lower, self.upper = rows[kept], np.minimum(lower, upper)[kept], upper[kept]

    def _matrix(self) -> Sparse:
        symbols = np.array(self._terms.symbols, dtype=np.int64)
        for entry in np.flatnonzero(symbols < ONE):
            owner = self._owners[np.searchsorted(self._starts, entry, side="right") - 1]
            raise cost_outside_objective(self._expander.costs[cost_symbol(symbols[entry])], owner)
        matrix = sparse.csr_array(
            (np.array(self._terms.coefficients, dtype=float), symbols, self._starts),
            shape=(len(self._owners), len(self._expander.variables)),
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def cones(self, position: Ints) -> Cones | None:
        """All cones together, with the expander's column j at ``position[j]``."""
        if not self.conic:
            return None
        cones = [cone for _, cone in self.conic]
        blocks = [
            sparse.coo_array(
                (-cone.matrix.data, (cone.matrix.row, position[cone.columns[cone.matrix.col]])),
                shape=(len(cone.offset), len(position)),
            )
            for cone in cones
        ]
        return Cones(
            sparse.vstack(blocks).tocsr(),
            np.concatenate([cone.offset for cone in cones]),
            tuple(Cone("soc", len(cone.offset)) for cone in cones),
        )


def bounded_expression(constraint: Any) -> Any:
    """``(lower, body, upper)`` as Pyomo's solvers see it, which settles the sign of the dual."""
    try:
        return constraint.to_bounded_expression()
    except ValueError as error:
        raise ModelError(
            f"{describe(constraint)} is a range with a variable at one end. Write it as two "
            "constraints."
        ) from error
