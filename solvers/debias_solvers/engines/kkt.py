"""Derivatives of an optimum, from one factorisation of the KKT system at its active set."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Optimum, Sensitivity
from debias_solvers.engines.curved.cones import linearise
from debias_solvers.engines.curved.interior import compliance
from debias_solvers.engines.curved.saddle import Saddle
from debias_solvers.form import StandardForm

CHUNK_ENTRIES = 2**20  # of the right-hand sides that are solved at once


class KKT:
    """How the optimum ``at`` answers a small change of its column costs.

    A row or bound is active if it is an equality or has a nonzero dual. Active rows may be
    redundant.

    Attributes:
        free: The columns that no bound holds.
    """

    def __init__(self, form: StandardForm, at: Optimum, duals: Sensitivity) -> None:
        self.form = form
        active = (duals.row_duals != 0) | (form.row_lower == form.row_upper)
        rows, roots = form.rows[active], None
        if form.cones is not None and duals.cone_duals is not None:
            give = compliance(form.quadratic, form.column_costs(at.costs), at.x)
            held, roots = linearise(form.cones, at.x, duals.cone_duals, give)
            rows = sp.vstack([rows, held], format="csr")
        rows.eliminate_zeros()
        bounds = np.diff(rows.indptr) == 1
        is_free = (duals.reduced_costs == 0) & (form.lower < form.upper)
        is_free[rows[bounds].indices] = False
        self.free = np.flatnonzero(is_free)
        self._saddle = Saddle(
            None if form.quadratic is None else form.quadratic[:, self.free][self.free],
            rows[~bounds][:, self.free],
            None if roots is None else roots[:, self.free],
        )
        self._unknowns = np.arange(len(self._saddle.scale))
        self._inverse = self._saddle.factorise(self._unknowns)

    def solve(self, loads: Floats) -> Floats:
        """``N (N'LN)^-1 N' loads``, so that ``dx = -solve(d column_costs)``.

        ``L`` is the Hessian of the Lagrangian, and ``N`` spans the moves that keep the active set.
        ``loads`` is a vector, or has one in each column. An answer is NaN where its load pushes
        along a direction with no curvature.
        """
        columns = loads.reshape(len(loads), -1)
        moves = np.zeros(columns.shape)
        for part in self._chunks(columns.shape[1]):
            moves[self.free, part] = self._solve_free(columns[self.free, part])
        moves[:, np.isnan(moves).any(axis=0)] = np.nan
        return moves.reshape(loads.shape)

    def slopes(self) -> Floats:
        """``dy[j]/dr[j]`` for every j. It is NaN at a tie, where ``y[j]`` jumps."""
        exposure = self.form.exposure[:, self.free]
        moving = np.flatnonzero(np.diff(exposure.indptr))
        slopes = np.zeros(self.form.n_costs)
        for part in self._chunks(len(moving)):
            loads = exposure[moving[part]].toarray().T
            slopes[moving[part]] = -(loads * self._solve_free(loads)).sum(axis=0)
        return np.minimum(slopes, 0.0)

    def _chunks(self, count: int) -> list[slice]:
        if not len(self.free):
            return []
        width = max(CHUNK_ENTRIES // len(self._unknowns), 1)
        return [slice(start, start + width) for start in range(0, count, width)]

    def _solve_free(self, loads: Floats) -> Floats:
        n = len(self.free)
        scale = self._saddle.scale[:n, None]
        targets = np.zeros((len(self._unknowns), loads.shape[1]))
        targets[:n] = scale * loads
        moves: Floats = scale * self._saddle.refine(self._unknowns, self._inverse, targets)[:n]
        return moves
