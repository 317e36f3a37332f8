"""Warm solves of a quadratic program by two active-set methods.

Guess which bounds and rows hold, and solve the KKT equations for that guess. A guess under which
nothing is violated and no dual has the wrong sign is a proof of optimality. The primal-dual method
corrects every fault at once (Hintermueller, Ito and Kunisch, 2002). It takes a few rounds however
many costs have moved, but it can cycle. The primal method corrects one at a time, and the
objective never rises.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats
from debias_solvers.engines.curved.interior import Point
from debias_solvers.engines.curved.saddle import Saddle
from debias_solvers.engines.presolve import Presolved
from debias_solvers.form import StandardForm

DENSE_PATIENCE, SPARSE_PATIENCE = 12, 4  # primal-dual rounds that may leave no fewer faults
# Primal rounds that together take about as long as a cold solve.
DENSE_ROUNDS, SPARSE_ROUNDS = 150, 10
FEWEST_RELEASED = 8  # in a round, beyond as many as are free already
REFINEMENTS = 8
TOLERANCE = 1e-12  # relative to the largest scaled value, or dual


class Trial(NamedTuple):
    """The solution for one guess, and its faults."""

    values: Floats
    duals: Floats
    violated: Floats  # 1 below a lower bound, -1 above an upper
    released: Bools
    optimal: bool

    @property
    def faults(self) -> int:
        return int(np.count_nonzero(self.violated) + np.count_nonzero(self.released))


class ActiveSet:
    """Works on the columns and then the rows, in the units of the saddle matrix.

    A guess gives each a side: 1 at its lower bound, -1 at its upper, and otherwise 0.
    """

    def __init__(self, saddle: Saddle, lower: Floats, upper: Floats) -> None:
        self.saddle = saddle
        n, scale = saddle.n_columns, saddle.scale
        self._bounds = lower[:n], upper[:n]
        self._unit = np.r_[scale[:n], 1 / scale[n:]]
        self._lower, self._upper = lower / self._unit, upper / self._unit
        self._equal = self._lower == self._upper
        self._is_row = np.arange(len(scale)) >= n

    @classmethod
    def of(cls, form: StandardForm, tidy: Presolved) -> ActiveSet:
        lower, upper = np.r_[tidy.lower, tidy.row_lower], np.r_[tidy.upper, tidy.row_upper]
        return cls(Saddle(form.quadratic, tidy.rows), lower, upper)

    def editable(self) -> ActiveSet:
        """A copy of a dense program, for the two methods below."""
        twin = copy.copy(self)
        twin.saddle = copy.copy(self.saddle)
        twin.saddle.matrix = self.saddle.matrix.copy()
        twin._unit, twin._upper = self._unit.copy(), self._upper.copy()
        return twin

    def set_hessian(self, scaled: Floats) -> None:
        self.saddle.matrix[: len(scaled), : len(scaled)] = scaled

    def set_last_rows(self, rows: Floats, upper: Floats) -> None:
        (m, n), matrix = rows.shape, self.saddle.matrix
        rows = rows * self._unit[:n]
        sizes = np.abs(rows).max(axis=1)
        self._unit[-m:] = sizes = np.where(sizes > 0, sizes, 1.0)
        matrix[-m:, :n] = rows = rows / sizes[:, None]
        matrix[:n, -m:], self._upper[-m:] = rows.T, upper / sizes

    def solve(self, costs: Floats, start: Point) -> Point | None:
        """The optimum, searched for from the active set of ``start``, or None."""
        n, unit = len(costs), self._unit
        linear = np.zeros(len(unit))
        linear[:n] = costs * unit[:n]
        origin = np.concatenate([start.x / unit[:n], -start.duals[n:] * unit[n:]])
        side = np.where(self._equal, 1.0, np.sign(start.duals))
        trial = self._try(linear, origin, side)
        found = self._primal_dual(linear, origin, side, trial)
        found = found or self._primal(linear, origin, side, trial)
        if found is None:
            return None
        x = np.minimum(np.maximum(found.values[:n] * unit[:n], self._bounds[0]), self._bounds[1])
        return Point(x, found.duals / unit)

    def _primal_dual(
        self, linear: Floats, origin: Floats, side: Floats, trial: Trial
    ) -> Trial | None:
        allowed = DENSE_PATIENCE if self.saddle.dense else SPARSE_PATIENCE
        fewest, patience = np.inf, allowed
        while not trial.optimal:
            faults = trial.faults
            fewest, patience = (faults, allowed) if faults < fewest else (fewest, patience - 1)
            if not faults or patience < 0:
                return None
            released, most = trial.released, FEWEST_RELEASED + len(side) - np.count_nonzero(side)
            if faults > most:  # most would return to their bounds, after a large factorisation
                pressure = np.abs(trial.duals) * released
                released = released & (pressure >= np.sort(pressure)[-most])
            side = side * ~released + trial.violated
            trial = self._try(linear, origin, side)
        return trial

    def _primal(self, linear: Floats, origin: Floats, side: Floats, trial: Trial) -> Trial | None:
        """Go toward each trial as far as stays feasible. Overwrites ``origin`` and ``side``."""
        is_row = self._is_row
        values = np.where(is_row, self.saddle.matrix @ origin, origin)
        outside = np.abs(values - np.clip(values, self._lower, self._upper))
        if outside.max() > 1e-6 * np.abs(values).max():
            return None
        rounds = DENSE_ROUNDS if self.saddle.dense else SPARSE_ROUNDS
        for _ in range(rounds if 2 * trial.faults < rounds else 0):
            move, blocked = trial.values - values, trial.violated.nonzero()[0]
            if len(blocked):
                bound = np.where(trial.violated > 0, self._lower, self._upper)[blocked]
                room = np.abs(bound - values[blocked]) / (np.abs(move[blocked]) + 1e-100)
                first = blocked[room.argmin()]
                side[first] = trial.violated[first]
                move *= min(room.min(), 1.0)
            elif trial.released.any():
                side[(np.abs(trial.duals) * trial.released).argmax()] = 0.0
            else:
                return None
            values += move
            np.copyto(origin, values, where=~is_row)
            trial = self._try(linear, origin, side)
            if trial.optimal:
                return trial
        return None

    def _try(self, linear: Floats, origin: Floats, side: Floats) -> Trial:
        """Solve from ``origin``, so that what the guess leaves undetermined stays near it."""
        lower, upper, is_row, matrix = self._lower, self._upper, self._is_row, self.saddle.matrix
        held = side != 0
        unknown = held == is_row
        kept, signed = unknown.nonzero()[0], side * ~self._equal
        bound = np.where(side > 0, lower, np.where(held, upper, 0.0))
        point = np.where(unknown, origin, bound)  # the columns, then minus the rows' duals
        inverse, target = self.saddle.factorise(kept), bound[kept]
        residual = target - (matrix @ point + linear)[kept]
        for _ in range(REFINEMENTS):
            point[kept] += inverse(residual)
            image = matrix @ point + linear  # reduced costs, then row activities
            residual = target - image[kept]
            values, duals = np.where(is_row, image, point), np.where(is_row, -point, image)
            size, error = np.abs(point).max(), np.abs(residual)
            slack = TOLERANCE * (np.abs(values).max() + 1e-6 * size)
            noise = TOLERANCE * (np.abs(linear) + size)
            exact = bool((error <= np.where(is_row, slack, noise)[kept]).all())
            doubt = 0.0 if exact else 100 * error.max()  # a smaller fault may be the residual's
            excess = np.minimum(np.maximum(values, lower), upper) - values
            violated = np.sign(excess) * ((np.abs(excess) > slack + doubt) & ~held)
            released = signed * duals < -noise - doubt
            if violated.any() or released.any():
                break
            if exact:
                duals *= held & (signed * duals >= 0)
                return Trial(values, duals, violated, released, True)
        return Trial(values, duals, violated, released, False)
