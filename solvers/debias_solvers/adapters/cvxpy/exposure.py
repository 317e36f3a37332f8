"""The uncertain things as blocks of costs, and what each cost multiplies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import CostBlock
from debias_solvers.adapters.cvxpy.costs import declared_range, entry_map, held_costs
from debias_solvers.adapters.cvxpy.leaves import Leaves
from debias_solvers.adapters.cvxpy.objective import Objective
from debias_solvers.adapters.cvxpy.refusals import wrong_curvature
from debias_solvers.adapters.cvxpy.tracer import Slots
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.layout import Layout


class Exposure:
    """``y = matrix @ slots + offset``, and the rest of the objective in the user's sense.

    The slot of a convex atom, as in ``c @ abs(x)``, stands for an epigraph column. That equals the
    atom only while the minimised objective presses it down, which restricts the sign of c.

    Attributes:
        epigraph: For each cost, the sign that it needs in the minimised objective, or 0.
    """

    def __init__(
        self, things: Sequence[Any], objective: Objective, slots: Slots, leaves: Leaves
    ) -> None:
        self._linear, self._slots, self._sense = objective.linear(), slots, objective.sense
        self._curvature = np.zeros(slots.size)
        for thing in slots.first:
            if thing.args and not thing.is_affine():
                self._curvature[slots.span(thing)] = 1 if thing.is_convex() else -1
        self.certain, self.constant = self._linear.certain.copy(), self._linear.constant
        self._refuse(np.flatnonzero(self._sense * self.certain * self._curvature < 0))

        self.blocks, matrices, offsets, signs = zip(
            *(
                self._of_variable(thing, leaves)
                if isinstance(thing, cp.Variable)
                else self._of_parameter(thing, objective.costs.span(thing))
                for thing in things
            ),
            strict=True,
        )
        self.matrix: Sparse = matrices[0] if len(things) == 1 else sp.vstack(matrices, format="csr")
        self.offset: Floats = np.concatenate(offsets)
        self.epigraph: Floats | None = np.concatenate(signs) if any(map(np.any, signs)) else None

    def _of_variable(
        self, variable: Any, leaves: Leaves
    ) -> tuple[CostBlock, Sparse, Floats, Floats]:
        span, n = self._slots.span(variable), variable.size
        layout, held = Layout(variable.name(), variable.shape), self.certain[span] + 0.0
        block = CostBlock(
            layout, held, absent=bool(leaves.variables) and variable not in leaves.affine
        )
        self.certain[span] = 0
        matrix = sp.eye_array(n, self._slots.size, k=span.start, format="csr")
        return block, matrix, np.zeros(n), np.zeros(n)

    def _of_parameter(
        self, parameter: Any, span: slice
    ) -> tuple[CostBlock, Sparse, Floats, Floats]:
        matrix, offset = self._linear.loading[span], self._linear.offset[span]
        if (entries := entry_map(parameter)) is not None:
            matrix, offset = (entries.T @ matrix).tocsr(), offset @ entries
        low, high = declared_range(parameter)
        signs = np.zeros(parameter.size)
        if self._curvature.any():
            terms = matrix.tocoo()
            push = np.sign(terms.data) * self._curvature[terms.col]
            signs[terms.row[push != 0]] = push[push != 0]
            low = max(low, 0.0) if (self._sense * push > 0).any() else low
            high = min(high, 0.0) if (self._sense * push < 0).any() else high
            if low >= high:
                self._refuse(terms.col[push != 0])
        layout = Layout(parameter.name(), parameter.shape)
        return CostBlock(layout, held_costs(parameter), low, high), matrix, offset, signs

    def _refuse(self, slots: Ints) -> None:
        if len(slots):
            raise wrong_curvature(self._slots.owner(slots[0]))
