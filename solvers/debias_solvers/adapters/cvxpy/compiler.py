"""One call to CVXPY's compiler, which also yields the matrices of chosen expressions."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import Cone


class _Target(CLARABEL):  # type: ignore[misc]
    """Asks for Clarabel's cones, with bounds and integrality left on the columns."""

    MIP_CAPABLE = True
    BOUNDED_VARIABLES = True
    MI_SUPPORTED_CONSTRAINTS = CLARABEL.SUPPORTED_CONSTRAINTS

    def name(self) -> str:
        return "DEBIAS_STANDARD_FORM"


class Compiled:
    """``min linear'x + x'Px/2 + constant`` with ``rhs - matrix @ x`` in a product of cones.

    The rows are equalities, then inequalities, then ``cones``. The ``watched`` expressions, each
    affine or convex, ride along as one more constraint ``watched <= 0``. Its rows are their
    matrices, over epigraph columns where they are convex, and are no part of the model.
    """

    def __init__(
        self, objective: Any, constraints: list[Any], watched: Sequence[Any], ndim: int
    ) -> None:
        distinct = {id(expression): expression for expression in watched if expression.size}
        pieces = [e if e.ndim == 1 else cp.vec(e, order="C") for e in distinct.values()]
        marker = cp.hstack(pieces) <= 0
        problem = cp.Problem(cp.Minimize(objective), [*constraints, marker])
        try:
            with np.errstate(invalid="ignore"):  # 0 * inf is refused later, by name
                data, self._chain, self._inverse = problem.get_problem_data(
                    _Target(), canon_backend="SCIPY" if ndim > 2 else None, solver_opts={}
                )
        except (cp.SolverError, ValueError, NotImplementedError) as error:
            raise ModelError(
                f"CVXPY cannot compile this model: {error} Check that problem.solve() works."
            ) from error

        self.matrix: Sparse = sp.csr_array(data["A"])
        self.matrix.eliminate_zeros()
        self.rhs: Floats = data["b"]
        self.linear: Floats = data["c"]
        self.constant = float(self._inverse[-1]["offset"])
        self.quadratic: Sparse | None = data.get("P")
        self.n_equalities: int = data["dims"].zero
        self.n_linear: int = data["dims"].zero + data["dims"].nonneg
        self.cones = _cones(data["dims"])

        program = data["param_prob"]
        self._first_column: dict[int, int] = program.var_id_to_col
        self._read_bounds(program)
        starts = np.cumsum([0, *(constraint.size for constraint in program.constraints)])
        self._first_row = {c.id: row for c, row in zip(program.constraints, starts, strict=False)}
        self.watch_rows = self._first_row[marker.id] + np.arange(marker.size)
        starts = np.cumsum([self.watch_rows[0], *(piece.size for piece in pieces)])
        self._watch_start = dict(zip(distinct, starts, strict=False))

    def _read_bounds(self, program: Any) -> None:
        n = len(self.linear)
        self.lower, self.upper = np.full(n, -np.inf), np.full(n, np.inf)
        if program.lower_bounds is not None:
            self.lower[:] = program.lower_bounds
        if program.upper_bounds is not None:
            self.upper[:] = program.upper_bounds
        boolean, integer = (
            np.fromiter((entry[0] for entry in entries), dtype=int)
            for entries in (program.x.boolean_idx, program.x.integer_idx)
        )
        self.lower[boolean] = np.maximum(self.lower[boolean], 0)
        self.upper[boolean] = np.minimum(self.upper[boolean], 1)
        self.integer = np.zeros(n, dtype=bool)
        self.integer[boolean] = self.integer[integer] = True

    def columns(self, stand_in: Any) -> Ints:
        """The columns of a Variable with no attributes, in C order."""
        return _c_order(self._first_column[stand_in.id], stand_in.shape)

    def has(self, stand_in: Any) -> bool:
        return stand_in.id in self._first_column

    def rows(self, constraint: Any) -> Ints:
        """The rows of an equality or inequality in C order, and none for other constraints."""
        first = self._first_row.get(constraint.id, self.n_linear)
        return _c_order(first, constraint.shape if first < self.n_linear else (0,))

    def affine(self, expressions: Sequence[Any]) -> tuple[Sparse, Floats]:
        """The matrix and offset of watched expressions, one after another, each in C order."""
        spans = [self._watch_start[id(e)] + np.arange(e.size) for e in expressions if e.size]
        rows = np.concatenate([np.arange(0), *spans])
        return self.matrix[rows], -self.rhs[rows]

    def duals(self, multipliers: Floats) -> dict[int, Any]:
        """CVXPY's duals by constraint id, from Clarabel's multipliers on the rows."""
        answer = SimpleNamespace(
            status="Solved",
            x=np.zeros(len(self.linear)),
            z=multipliers,
            obj_val=0.0,
            solve_time=0.0,
            iterations=0,
        )
        return dict(self._chain.invert(answer, self._inverse).dual_vars)


def _c_order(first: int, shape: tuple[int, ...]) -> Ints:
    """CVXPY lays arrays out by column."""
    return first + np.arange(np.prod(shape, dtype=int)).reshape(shape, order="F").ravel()


def _cones(dims: Any) -> tuple[Cone, ...]:
    return (
        *(Cone("soc", size) for size in dims.soc),
        *(Cone("psd", order * (order + 1) // 2) for order in dims.psd),
        *[Cone("exp", 3)] * dims.exp,
        *(Cone("power", 3, (alpha, 1 - alpha)) for alpha in dims.p3d),
        *(Cone("power", len(alphas) + 1, tuple(alphas)) for alphas in dims.pnd),
    )
