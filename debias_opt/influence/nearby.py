"""Refits a large model with linear recourse on the few constraints that are about to bind.

At the fitted decision each sample's recourse has an optimal basis. Write the model in the moves of
the shared columns and of the nonbasic variables, whose reduced costs keep their signs under any
weights. Then drop the bounds of the basic variables that have room to spare. A nonbasic variable
that meets none of the others stays where it is, so little is left to solve. An optimum that keeps
the dropped bounds is one of the whole model.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from debias_solvers.adapters.loss.model import Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners, restricted
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.engines.base import Engine
from debias_solvers.engines.highs.lp import HighsLP
from debias_solvers.engines.highs.session import Session
from debias_solvers.engines.registry import build_engine
from debias_solvers.errors import SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

MAX_ENTRIES = 20_000_000  # own columns, times those of the widest block or the shared ones
BROKEN = 1e-9  # a bound is missed by more than this share of its terms
# A refit meets about the root of this many bounds: the shared columns, times the samples left out,
# times each sample's bounds. The first try takes a multiple of that.
FIRST_BOUNDS = 9
GROWTH = 1.15
NO_CONES = np.zeros(0, dtype=int)


class Nearby:
    """The model's columns are ``x + moves @ y``, and the shared ones come first in y."""

    def __init__(
        self, form: StandardForm, owners: Owners, costs: Sparse, outside: Quadratic, x: Floats
    ) -> None:
        """Raises ``SolveError`` where it finds no basis that is small enough to invert."""
        shared, own = np.flatnonzero(owners.column == SHARED), owners.column != SHARED
        matrix = sp.vstack([sp.eye_array(len(x)), form.rows], format="csr")
        self._x, nonbasic = _recourse_basis(form, owners, costs.sum(axis=0), x)
        levels, owner = matrix @ self._x, np.r_[owners.column, owners.row]
        lower = np.r_[form.lower, form.row_lower] - levels
        upper = np.r_[form.upper, form.row_upper] - levels
        place, block = matrix[: len(x)], matrix[nonbasic]
        inverse = place[:, own] @ _block_inverse(block[:, own], len(shared))
        movable = lower[nonbasic] < upper[nonbasic]
        parts = [place[:, shared] - inverse @ block[:, shared], inverse[:, movable]]
        self._moves, columns = sp.hstack(parts, format="csc"), np.r_[shared, nonbasic[movable]]

        bounded = np.isfinite(lower) | np.isfinite(upper)
        bounded[shared] = bounded[nonbasic] = False
        rows = sp.csr_array(matrix[bounded] @ self._moves)
        self._form = replace(
            form,
            rows=rows,
            row_lower=np.minimum(lower[bounded], 0),
            row_upper=np.maximum(upper[bounded], 0),
            lower=np.minimum(lower[columns], 0),
            upper=np.maximum(upper[columns], 0),
            integer=np.zeros(len(columns), dtype=bool),
        )
        sizes = (abs(matrix) @ abs(self._x))[bounded]
        self._noise = BROKEN * (sizes + 1e-3 * sizes.mean())
        self._owner, self._shared, self._by_column = owner[bounded], len(shared), rows.tocsc()
        self._costs = sp.csc_array(costs @ self._moves)
        self._outside = outside.substituted(self._moves[:, : len(shared)], self._x)
        self._swing = np.zeros(len(shared))  # the sum of squares of the decision's moves
        self._near, self._size = self._owner == SHARED, 0
        self._solver: Callable[[Floats], tuple[Floats, Floats]] | None = None

    def solve(self, weights: Floats, left_out: int) -> tuple[Floats, Ints] | None:
        """The columns, and the samples with no weight whose recourse they leave open.

        None if the weights, which lack ``left_out`` observations, move the decision too far.
        """
        form, absent = self._form, np.r_[weights == 0, False][self._owner]
        met = np.sqrt(self._shared * left_out * len(absent) / len(weights))
        if self._size < (size := int(FIRST_BOUNDS * met)):
            self._take(size)
        while self._near.sum() <= len(absent) / 2:
            if (absent & self._near).any():
                solver = self._restricted(self._near & ~absent)
            else:
                solver = self._solver = self._solver or self._restricted(self._near)
            try:
                x, change = solver(weights)
            except SolveError:  # without the dropped bounds the cost may fall for ever
                self._take(2 * self._size)
                continue
            broken = np.maximum(form.row_lower - change, change - form.row_upper) > self._noise
            if not (missed := broken & ~absent & ~self._near).any():
                return x, np.unique(self._owner[broken & absent])
            self._take(int(GROWTH * self._size) + 1, missed)
        return None

    def _take(self, size: int, missed: Bools | None = None) -> None:
        """Add the bounds that are nearest by the moves seen so far, and the nearest missed ones."""
        form, squares = self._form, self._by_column.power(2)
        slack = np.minimum(-form.row_lower, form.row_upper) + self._noise + 1e-100
        swing = self._swing + 0.1 * self._swing.mean() if self._swing.any() else self._swing + 1
        reach = squares[:, : self._shared] @ swing
        near = np.argsort(-reach / slack**2, kind="stable")[:size]
        # A nonbasic variable moves about as far as it takes to keep the bounds that it meets.
        met = form.rows[near].power(2)[:, self._shared :]
        pushed = reach[near] @ met / np.maximum(met.power(2).sum(axis=0), 1e-100)
        nearness = (reach + squares[:, self._shared :] @ pushed) / slack**2
        order = np.argsort(-nearness, kind="stable")
        self._near[order[:size]] = True
        if missed is not None:
            self._near[order[missed[order]][: size // 4 + 1]] = True
        self._size, self._solver = size, None

    def _restricted(self, near: Bools) -> Callable[[Floats], tuple[Floats, Floats]]:
        """From the weights to the model's columns and the change in every basic variable."""
        form, rows = self._form, np.flatnonzero(near)
        columns = np.union1d(np.arange(self._shared), form.rows[rows].indices)
        form = restricted(form, columns, rows, NO_CONES, np.zeros(len(form.lower)))
        engine: Engine = HighsLP(form, SolverOptions())
        if self._outside.matrix.count_nonzero():
            curvature = sp.csc_array(self._outside.matrix, copy=True)
            curvature.resize(len(columns), len(columns))
            engine = build_engine(replace(form, quadratic=curvature), SolverOptions())
        costs, moves, slopes = (m[:, columns] for m in (self._costs, self._moves, self._by_column))
        costs, fixed = costs.T, np.pad(self._outside.linear, (0, len(columns) - self._shared))

        def solve(weights: Floats) -> tuple[Floats, Floats]:
            y = engine.solve(fixed + costs @ weights).x
            step = y[: self._shared] ** 2
            self._swing += step / (step.sum() or 1)
            return self._x + moves @ y, slopes @ y

        return solve


def _recourse_basis(
    form: StandardForm, owners: Owners, prices: Floats, x: Floats
) -> tuple[Floats, Ints]:
    """The best recourse to x, and its nonbasic variables among the columns and then the rows."""
    own, rows = np.flatnonzero(owners.column != SHARED), np.flatnonzero(owners.row != SHARED)
    session = Session(restricted(form, own, rows, NO_CONES, x), SolverOptions())
    session.set_costs(prices[own])
    if not session.prove(session.attempt()):
        raise SolveError("The recourse has no optimal basis.")
    x = x.copy()
    x[own] = session.columns()
    return x, np.delete(np.r_[own, len(x) + rows], session.basis(x[own]).basic)


def _block_inverse(matrix: Sparse, least_width: int) -> Sparse:
    """The inverse of a matrix of small separate blocks. One solve serves a column of each."""
    size = matrix.shape[0]
    links = sp.block_array([[None, matrix], [matrix.T, None]])
    row_block, column_block = np.split(connected_components(links)[1], 2)
    order, widths = np.argsort(row_block, kind="stable"), np.bincount(row_block)
    if size * max(widths.max(), least_width) > MAX_ENTRIES:
        raise SolveError("The recourse is too large to invert.")
    starts, units = np.cumsum(widths) - widths, np.zeros((size, widths.max()))
    units[order, np.arange(size) - starts[row_block[order]]] = 1
    solved = splu(sp.csc_array(matrix)).solve(units)
    column, place = np.nonzero(solved)
    entries = solved[column, place], (column, order[starts[column_block[column]] + place])
    return sp.csr_array(entries, shape=matrix.shape)
