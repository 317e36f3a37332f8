"""The simplex tableau at one optimum, from which single costs are moved by parametric pivots."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.base import Optimum, Steps
from debias_solvers.engines.highs.pivots import follow
from debias_solvers.engines.highs.session import Session
from debias_solvers.engines.scaling import objective_unit

WALKS = 256  # to a call of the kernel, between which Ctrl-C is heard
LONGEST = 400  # pivots, after which a walk costs as much as a solve
NOISE = 1e-13  # smaller entries of a tableau are rounding errors


class Tableau:
    """Basic variables change by ``entries @ change`` when the nonbasic ones change.

    The variables are the session's columns and rows, in its units. Fixed nonbasic ones are left
    out, and a free one appears twice, once for each direction. Threads may share a tableau.
    """

    def __init__(self, session: Session, at: Optimum) -> None:
        (m, n), basic = session.matrix.shape, at.state.basic
        lower, upper = session.lower, session.upper
        movable = lower < upper
        movable[basic] = False
        free = movable & np.isinf(lower) & np.isinf(upper)
        rising = np.flatnonzero(movable & ~at.state.at_upper)
        falling = np.flatnonzero(movable & at.state.at_upper | free)
        nonbasic = np.r_[rising, falling]
        self.direction = np.repeat([1.0, -1.0], [len(rising), len(falling)])

        system = sp.hstack([session.matrix, -sp.eye_array(m)], format="csc")
        entries = _solve(system[:, basic], system[:, nonbasic], basic >= n)
        entries[np.abs(entries) < NOISE] = 0.0
        self.entries = entries

        order = np.r_[basic, nonbasic]
        self.lower, self.upper = lower[order], upper[order]
        halves = m + np.flatnonzero(free[nonbasic])
        self.lower[halves[halves < m + len(rising)]] = 0.0
        self.upper[halves[halves >= m + len(rising)]] = 0.0
        self.values = np.clip(session.variables(at.x)[basic], lower[basic], upper[basic])

        costs = np.r_[session.form.column_costs(at.costs) * session.column_unit, np.zeros(m)]
        self.cost_unit = objective_unit(costs)
        reduced = (costs[nonbasic] + costs[basic] @ entries) / self.cost_unit
        self.reduced_costs = self.direction * np.maximum(self.direction * reduced, 0.0)

        exposure = sp.csr_array(session.form.exposure @ sp.diags_array(session.column_unit))
        self.exposure_unit = abs(exposure).max(axis=1).toarray().ravel()
        exposure.data /= np.repeat(self.exposure_unit, np.diff(exposure.indptr))
        exposure.resize(exposure.shape[0], n + m)
        self.exposure = exposure[:, order]
        self.costs = at.costs

    def walk(self, index: Ints, moves: Floats) -> tuple[Steps, Bools, int]:
        """Move each cost ``index[k]`` alone by ``moves[k]``.

        Returns the steps, indexed by k, of the moves that were followed to their end; which moves
        were not; and how many of the former took pivots.
        """
        unit = self.exposure_unit[index]
        reach = moves * unit / self.cost_unit
        asked, pivots = np.flatnonzero(reach), np.zeros(len(index), int)
        found: list[Floats] = [np.empty((0, 3))]
        for first in range(0, len(asked), WALKS):
            part = asked[first : first + WALKS]
            rows = self.exposure[index[part]]
            steps, pivots[part] = follow(
                40 * len(part) * sum(self.entries.shape),
                *(self.entries, self.reduced_costs, self.direction),
                *(self.values, self.lower, self.upper),
                *(rows.indptr.astype(int), rows.indices.astype(int), rows.data, reach[part]),
                LONGEST,
            )
            steps[:, 0] = part[steps[:, 0].astype(int)]
            found.append(steps)
        number, place, drop = np.concatenate(found).T
        k = number.astype(int)
        k, place, drop = (column[pivots[k] >= 0] for column in (k, place, drop))
        cost = self.costs[index[k]] + place * self.cost_unit / unit[k]
        return Steps(k, cost, drop * unit[k]), pivots < 0, int((pivots > 0).sum())


def _solve(basis: sp.csc_array, others: sp.csc_array, is_row: Bools) -> Floats:
    """``-inv(basis) @ others``. Only the square that the basic rows leave over is inverted."""
    loose = basis[:, is_row].indices
    tight = np.setdiff1d(np.arange(len(is_row)), loose)
    columns, entries = sp.csr_array(basis[:, ~is_row]), np.empty(others.shape)
    others = sp.csr_array(others)
    moved = np.empty((0, others.shape[1]))
    if len(tight):
        inverse = splu(sp.csc_array(columns[tight])).solve(np.eye(len(tight)))
        moved = np.ascontiguousarray(-inverse @ others[tight])
    entries[~is_row] = moved
    entries[is_row] = others[loose].toarray() + columns[loose] @ moved
    return entries
