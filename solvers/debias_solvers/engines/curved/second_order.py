"""Warm solves with a few second-order cones, such as a variance cap, by sequential QPs.

A cone ``|u| <= t`` is the quadratic constraint ``g = (|u|^2 - t^2) / 2 <= 0`` with ``t > 0``. Each
round replaces g by its tangent row, and adds its Hessian, times its multiplier, to the objective's.
That is Newton's method on the KKT conditions, which are checked at the end, and prove the answer.
At a cone's apex g has no gradient, and the method gives up.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats
from debias_solvers.engines.curved.active_set import ActiveSet
from debias_solvers.engines.curved.interior import Point
from debias_solvers.engines.curved.saddle import Saddle, is_dense
from debias_solvers.engines.presolve import Presolved
from debias_solvers.engines.scaling import INFINITE, typical
from debias_solvers.form import StandardForm

MOST_CONES = 8  # each keeps a dense Hessian
ROUNDS = 30
FADING = 0.4  # a Hessian's weight falls no faster, since a flat QP would leap far outside its cone
TOLERANCE = 1e-10
APEX = 1e-5  # a t this small beside what one term of u could be is zero


class SecondOrder:
    """It keeps nothing between solves, so threads may share it."""

    def __init__(self, form: StandardForm, tidy: Presolved) -> None:
        assert form.cones is not None
        n, sizes = form.n_columns, [cone.size for cone in form.cones.cones]
        self._matrix, self._offset = form.cones.matrix.toarray(), form.cones.offset
        self._tips, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        # Row k gives each entry of cone k's slack its sign in -g.
        self._signs = -1.0 * (owner == np.arange(len(sizes))[:, None])
        self._signs[:, self._tips] *= -1
        parts = [(self._matrix[sign != 0], sign[sign != 0, None]) for sign in self._signs]
        hessians = [-part.T @ (sign * part) for part, sign in parts]
        self._inner = ~self._matrix[self._tips].any(axis=0)  # the columns in no t
        entries = np.abs(self._matrix[:, self._inner]).max(axis=1, initial=0)
        self._reach = np.maximum.reduceat(entries, self._tips)
        tops = self._matrix[self._tips]
        self._liftable = ((tops != 0).sum(axis=1) == 1) & (
            (tops != 0) @ np.count_nonzero(self._matrix, axis=0) == 1
        )
        self._lifts = np.divide(-1, tops, out=np.zeros(tops.shape), where=tops != 0)
        self._tidy, self._rows = tidy, tidy.rows.toarray()
        self._levels = self._signs @ self._offset**2 / 2  # -g at zero
        self._slopes = (self._signs * self._offset) @ self._matrix  # the gradient of g there
        own = np.zeros((n, n)) if form.quadratic is None else form.quadratic.toarray()
        self._hessians = np.array([own, *hessians])
        self._sizes = np.abs(self._hessians.diagonal(axis1=1, axis2=2)).mean(axis=1)

        # The units come from a stand-in for the QPs, in which every Hessian has size 1.
        weights = np.divide(1, self._sizes, out=np.zeros(len(self._sizes)), where=self._sizes > 0)
        bounds = np.r_[tidy.lower[self._inner], tidy.upper[self._inner]]
        linear = ~self._rows[:, ~self._inner].any(axis=1)
        bounds = np.r_[bounds, tidy.row_lower[linear], tidy.row_upper[linear]]
        self._length = typical(bounds[np.abs(bounds) < INFINITE])
        roots = np.sqrt(np.abs([hessian.diagonal() for hessian in hessians]))
        tangents = np.abs(self._slopes) + roots * self._reach[:, None] * self._length
        rows = sp.vstack([tidy.rows, sp.csr_array(tangents)], format="csr")
        saddle = Saddle(np.tensordot(weights, self._hessians, 1), rows, dense=True)
        lower = np.r_[tidy.lower, tidy.row_lower, np.full(len(sizes), -np.inf)]
        upper = np.r_[tidy.upper, tidy.row_upper, np.zeros(len(sizes))]
        self._active_set, self._scale = ActiveSet(saddle, lower, upper), saddle.scale[:n]
        self._scaled = (self._hessians * np.outer(self._scale, self._scale)).reshape(-1, n * n)

    @classmethod
    def of(cls, form: StandardForm, tidy: Presolved) -> SecondOrder | None:
        """None for other cones, and for large sparse ones, whose cold solves are quicker."""
        cones = form.cones
        if cones is None or len(cones.cones) > MOST_CONES:
            return None
        size = form.n_columns + max(len(tidy.kept), len(cones.offset) - form.n_columns)
        suits = is_dense(size, cones.matrix.nnz) and all(c.kind == "soc" for c in cones.cones)
        return cls(form, tidy) if suits else None

    def solve(self, costs: Floats, start: Point) -> Point | None:
        """The optimum, searched for from ``start``, or None."""
        assert start.cone_duals is not None
        n, count, x = len(costs), len(self._tips), start.x
        tips, gradients, room, size = self._cones_at(x)
        if self._near_apex(x, tips):
            return None
        multipliers = start.cone_duals[self._tips] / tips * (room < 1e-5 * size)
        duals, active_set = np.concatenate([start.duals, -multipliers]), self._active_set.editable()
        blend, assumed = np.zeros(count + 1), multipliers
        for _ in range(ROUNDS):
            assumed = np.maximum(multipliers, FADING * assumed)
            weights = np.concatenate([[1.0], assumed])
            unit = weights @ self._sizes or np.abs(costs * self._scale).max() / self._length or 1.0
            # With one cone and a linear objective, the Hessian over its unit stays the same.
            before, blend = blend, weights * (self._sizes > 0) / unit
            if not blend.any() or (np.abs(blend - before) > 1e-14 * blend).any():
                active_set.set_hessian(np.dot(blend, self._scaled).reshape(n, n))
            active_set.set_last_rows(gradients, gradients @ x + room)
            pull = assumed @ (gradients - self._slopes)
            found = active_set.solve((costs - pull) / unit, Point(x, duals / unit))
            if found is None:
                return None
            x, duals, former = found.x, found.duals * unit, tips
            multipliers = -duals[-count:]
            tips, gradients, room, size = self._cones_at(x)
            excess = np.where(multipliers > 0, np.abs(room), -room)
            if (excess <= TOLERANCE * size).all() and self._optimal(costs, x, duals, gradients):
                cone_duals = multipliers @ self._signs * (self._offset - self._matrix @ x)
                return None if self._near_apex(x, tips) else Point(x, duals[:-count], cone_duals)
            # Outside the cone a tangent of g may cut it, so raise each t that is free to move.
            lifted = self._liftable & (room < 0)
            if lifted.any():
                x = x + ((np.sqrt(np.abs(tips**2 - 2 * room)) - tips) * lifted) @ self._lifts
                tips, gradients, room, size = self._cones_at(x)
            if self._near_apex(x, tips):
                return None
            multipliers = np.where(lifted, multipliers * former / tips, multipliers)
        return None

    def _optimal(self, costs: Floats, x: Floats, duals: Floats, gradients: Floats) -> bool:
        """Checks the rows and the balance of forces, in terms that no scaling can distort."""
        tidy, n, count = self._tidy, len(x), len(gradients)
        rows, own = np.concatenate([self._rows, gradients]), self._hessians[0] @ x
        forces = np.abs(costs) + np.abs(own) + np.abs(duals[n:]) @ np.abs(rows)
        imbalance = np.abs(costs + own - duals[n:] @ rows - duals[:n])
        floor = 1e-3 * self._inner * forces[self._inner].max(initial=0)
        activity, row_duals = self._rows @ x, duals[n:-count]
        wanted = np.where(
            row_duals > 0, tidy.row_lower, np.where(row_duals < 0, tidy.row_upper, activity)
        )
        error = np.abs(np.clip(wanted, tidy.row_lower, tidy.row_upper) - activity)
        sizes = np.abs(self._rows) @ (np.abs(x) + self._inner * np.abs(x * self._inner).max())
        return bool(
            (imbalance <= 10 * TOLERANCE * (forces + floor)).all()
            and (error <= TOLERANCE * sizes).all()
        )

    def _near_apex(self, x: Floats, tips: Floats) -> bool:
        return not (tips > APEX * np.abs(x[self._inner]).max(initial=0) * self._reach).all()

    def _cones_at(self, x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """For each cone: t, the gradient of g, -g, and the size of the terms that cancel in g."""
        tips = self._offset[self._tips] - self._matrix[self._tips] @ x
        bent = self._hessians[1:] @ x
        linear, square = self._slopes @ x, bent @ x / 2
        size = np.minimum(np.abs(self._levels) + np.abs(linear) + np.abs(bent) @ np.abs(x), tips**2)
        return tips, bent + self._slopes, self._levels - linear - square, size
