"""Reads the active constraints as rows and cones."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyomo.core import Constraint
from scipy import sparse

from debias_solvers.adapters.pyomo.columns import cost_outside_objective, limits
from debias_solvers.adapters.pyomo.expander import Expander, describe
from debias_solvers.adapters.pyomo.polynomials import Polynomial
from debias_solvers.adapters.pyomo.quadratics import (
    SecondOrderCone,
    affine_rows,
    as_cone,
    not_convex,
    not_finite,
    quadratic_terms,
)
from debias_solvers.arrays import Ints
from debias_solvers.errors import InfeasibleError, ModelError
from debias_solvers.form import Cone, Cones

FEASIBILITY = 1e-7  # HiGHS's tolerance, for rows that hold only constants


class Constraints:
    """The constraints of a model, over all the columns that ``expander`` has after reading them.

    Attributes:
        linear: The constraint of each of ``rows``, which lie between ``lower`` and ``upper``.
        conic: Each quadratic constraint with its cone.
        idle: The constraints that no decision can break.
    """

    def __init__(self, model: Any, expander: Expander) -> None:
        owners = list(model.component_data_objects(Constraint, active=True))
        bodies, lows, highs = [], [], []
        for owner in owners:
            low, body, high = bounded_expression(owner)
            bodies.append(expander.expand(body, owner))
            lows.append(low)
            highs.append(high)
        lower = limits(expander, lows, owners, -np.inf)
        upper = limits(expander, highs, owners, np.inf)
        self.conic: list[tuple[Any, SecondOrderCone]] = []
        is_row = np.ones(len(owners), dtype=bool)
        for k, body in enumerate(bodies):
            if expander.costs and (cost := expander.first_cost(body)) is not None:
                raise cost_outside_objective(cost, owners[k])
            if body.degree == 2 and quadratic_terms(body, owners[k])[2].any():
                self._add_cone(owners[k], body, lower[k], upper[k])
                bodies[k], is_row[k] = Polynomial(), False
        rows, constants = affine_rows(bodies, len(expander.variables))
        for k in np.flatnonzero(~np.isfinite(abs(rows).sum(axis=1) + constants)):
            raise not_finite(owners[k])
        lower, upper = lower - constants, upper - constants
        empty = is_row & (np.diff(rows.indptr) == 0)
        slack = FEASIBILITY * np.maximum(1, abs(constants))
        for k in np.flatnonzero(empty & ((lower > slack) | (upper < -slack))):
            raise InfeasibleError(
                f"The model is infeasible: {describe(owners[k])} fails whatever the free variables "
                "are. Check its data and the variables that are fixed."
            )
        kept = np.flatnonzero(is_row & ~empty)
        self.linear = [owners[k] for k in kept.tolist()]
        self.idle = [owners[k] for k in np.flatnonzero(empty)]
        self.rows, self.lower, self.upper = rows[kept], lower[kept], upper[kept]

    def _add_cone(self, owner: Any, body: Polynomial, lower: float, upper: float) -> None:
        if np.isfinite(lower) and np.isfinite(upper):
            raise not_convex(owner)
        side, bound = (1, upper) if np.isfinite(upper) else (-1, lower)
        self.conic.append((owner, as_cone(body, side, bound, owner)))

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
