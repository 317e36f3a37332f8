"""Refits a large linear program from the few samples whose recourse is about to change its basis.

Each other sample keeps its tight constraints while the decision moves a little, so its recourse is
affine in the decision and its cost is a tangent. A tangent is never above the convex cost. An
optimum at which those affine recourses are feasible is therefore one of the whole program.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from debias_solvers.adapters.loss.structure import SHARED, Owners, restricted
from debias_solvers.arrays import Bools, Floats
from debias_solvers.engines.highs.lp import HighsLP
from debias_solvers.errors import SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

MAX_ENTRIES = 20_000_000  # rows times shared columns
TIGHT = 1e-9  # a slack below this share of its terms
INSIDE = 1 - 1e-6  # of a slack: a move that uses more has met the constraint
FIRST_SAMPLES = 3  # to begin with, for each shared column
GROWTH = 1.2
MISSES = 0.03  # the share of refits that may fail before more samples are taken in


class Nearby:
    """``x`` is an optimal vertex of ``form``, at positive weights on all ``n`` samples."""

    def __init__(self, form: StandardForm, owners: Owners, x: Floats, n: int) -> None:
        self._form, self._owners, self._x, self._n = form, owners, x, n
        self._shared = shared = np.flatnonzero(owners.column == SHARED)
        matrix = sp.vstack([form.rows, sp.eye_array(len(x))], format="csr")
        owner, levels = np.r_[owners.row, owners.column], matrix @ x
        lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
        slack = np.minimum(levels - lower, upper - levels)
        tight = slack <= TIGHT * (abs(matrix) @ abs(x))
        rows, inside = tight[: form.n_rows], ~tight[form.n_rows :]
        # A sample at a kink has more tight rows than columns to meet them with.
        spare = np.bincount(owners.row + 1, rows, n + 1)
        spare -= np.bincount(owners.column + 1, inside, n + 1)
        regular = np.r_[spare[1:] == 0, False]
        block = form.rows[rows & regular[owners.row]]
        columns = np.flatnonzero(inside & regular[owners.column])
        moves = np.zeros((0, len(shared)))
        if len(columns):
            moves = -splu(sp.csc_array(block[:, columns])).solve(block[:, shared].toarray())
        place = sp.eye_array(len(x), format="csc")
        self._moves = sp.csr_array(place[:, shared] + place[:, columns] @ sp.csr_array(moves))

        loose = ~tight & regular[owner]
        self._slopes, self._owner = matrix[loose] @ self._moves, owner[loose]
        self._room = INSIDE * (lower - levels)[loose], INSIDE * (upper - levels)[loose]
        self._kinked = ~regular[:-1]
        self._slack = slack[loose]
        self._swing = np.zeros(len(self._slack))  # the sum of squares of each slack's changes
        self._take(self._kinked.sum() + FIRST_SAMPLES * len(shared))

    def solve(self, costs: Floats) -> tuple[Floats, Bools] | None:
        """The optimum at these column costs and the samples that met a kink, or None if far."""
        if self._size > self._n / 2:
            return None
        self._tries += 1
        found = self._attempt(costs)
        self._misses += found is None
        if self._misses > 1 + MISSES * self._tries:
            self._take(int(GROWTH * self._size) + 1)
        return found

    def _take(self, size: int) -> None:
        """Keep this many of the samples whole, those nearest to a kink by the moves seen so far."""
        swing = self._swing if self._swing.any() else self._slopes.power(2).sum(axis=1)
        nearness = np.where(self._kinked, np.inf, 0)
        np.maximum.at(nearness, self._owner, np.sqrt(swing) / self._slack)
        self._size, self._tries, self._misses = size, 0, 0
        self._whole: Bools = np.zeros(self._n, dtype=bool)
        self._whole[np.argsort(-nearness, kind="stable")[:size]] = True
        self._columns, rows, cones = self._owners.of(np.r_[self._whole, True])
        form = restricted(self._form, self._columns, rows, cones, np.zeros(len(self._x)))
        self._engine = HighsLP(form, SolverOptions())
        self._following = np.r_[~self._whole, False][self._owners.column]

    def _attempt(self, costs: Floats) -> tuple[Floats, Bools] | None:
        tangents = np.zeros(len(costs))
        tangents[self._shared] = (costs * self._following) @ self._moves
        try:
            optimum = self._engine.solve((costs + tangents)[self._columns])
        except SolveError:  # the tangents may go down for ever
            return None
        x = self._x.copy()
        x[self._columns] = optimum.x
        step = (x - self._x)[self._shared]
        change = self._slopes @ step
        self._swing += change**2
        kinked = self._kinked.copy()
        kinked[self._owner[(change < self._room[0]) | (change > self._room[1])]] = True
        if not self._whole[kinked].all():
            return None
        solved = np.r_[kinked, True][self._owners.column]
        return np.where(solved, x, self._x + self._moves @ step), kinked
