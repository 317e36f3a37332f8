"""One call to CVXPY's compiler, for the parts of a problem that are not affine."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

from debias_solvers.adapters.cvxpy.refusals import not_finite
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import Cone

# CVXPY keeps its id counter and the mode of its convexity rules in globals.
LOCK = threading.RLock()


class _Target(CLARABEL):  # type: ignore[misc]
    """Asks for Clarabel's cones, with integrality left on the columns."""

    MIP_CAPABLE = True
    MI_SUPPORTED_CONSTRAINTS = CLARABEL.SUPPORTED_CONSTRAINTS

    def name(self) -> str:
        # It must differ from "CLARABEL", yet find that solver when cp.perspective looks it up.
        return "clarabel"


class Compiled:
    """``min linear'x + x'Px/2 + constant`` with ``rhs - matrix @ x`` in a product of cones.

    The rows are equalities, then inequalities, then ``cones``. The ``watched`` expressions ride
    along as one more constraint, which is no part of the model. Its rows give them, one after
    another and each in C order, as ``watch @ x + watch_offset``: a bound from above for a convex
    one and from below for a concave one, which can be met with equality.
    """

    def __init__(self, terms: list[Any], constraints: list[Any], watched: Sequence[Any]) -> None:
        signs = [1 if expression.is_convex() else -1 for expression in watched]
        pieces = [e if sign == 1 else -e for e, sign in zip(watched, signs, strict=True)]
        marker = cp.hstack([e if e.ndim == 1 else cp.vec(e, order="C") for e in pieces]) <= 0
        objective = cp.Minimize(cp.sum(cp.hstack(terms)) if terms else 0)
        try:
            # A new Problem spares the user's cache, and numbers for Parameters keep memory linear.
            data, self._chain, self._inverse = cp.Problem(
                objective, [*constraints, marker]
            ).get_problem_data(_Target(), ignore_dpp=True, canon_backend="COO", solver_opts={})
        except Exception as error:  # CVXPY's errors have no common base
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
        self._refuse_infinite()

        program = data["param_prob"]
        self.boolean, self.integer = (
            np.fromiter((entry[0] for entry in entries), dtype=int)
            for entries in (program.x.boolean_idx, program.x.integer_idx)
        )
        ahead = program.constraints[: [c.id for c in program.constraints].index(marker.id)]
        first = sum(constraint.size for constraint in ahead)
        rows = slice(first, first + marker.size)
        flip = np.repeat(signs, [expression.size for expression in watched])
        self.watch: Sparse = sp.diags_array(flip, dtype=float, format="csr") @ self.matrix[rows]
        self.watch_offset: Floats = -flip * self.rhs[rows]
        self.model_rows = np.r_[: rows.start, rows.stop : self.n_linear]

    def _refuse_infinite(self) -> None:
        absent = np.zeros(len(self.rhs), dtype=bool)
        inequalities = slice(self.n_equalities, self.n_linear)
        absent[inequalities] = self.rhs[inequalities] == np.inf
        curvature = () if self.quadratic is None else self.quadratic.data
        numbers = self.rhs[~absent], self.matrix.data, self.linear, self.constant, curvature
        if not all(np.isfinite(part).all() for part in numbers):
            raise not_finite("a nonlinear term or cone")

    def duals(self, multipliers: Floats, cone_duals: Floats | None) -> dict[int, Any]:
        """CVXPY's duals by constraint id, from the multipliers of ``model_rows`` and the cones."""
        z = np.zeros(len(self.rhs))
        z[self.model_rows] = multipliers
        z[self.n_linear :] = 0 if cone_duals is None else cone_duals
        answer = SimpleNamespace(
            status="Solved",
            x=np.zeros(len(self.linear)),
            z=z,
            obj_val=0.0,
            solve_time=0.0,
            iterations=0,
        )
        with LOCK:
            return dict(self._chain.invert(answer, self._inverse).dual_vars)


def _cones(dims: Any) -> tuple[Cone, ...]:
    return (
        *map(cache(partial(Cone, "soc")), dims.soc),  # there may be one for each cost
        *(Cone("psd", order * (order + 1) // 2) for order in dims.psd),
        *[Cone("exp", 3)] * dims.exp,
        *(Cone("power", 3, (alpha, 1 - alpha)) for alpha in dims.p3d),
        *(Cone("power", len(alphas) + 1, tuple(alphas)) for alphas in dims.pnd),
    )
