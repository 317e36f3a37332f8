"""Warm solves of a quadratic program by the primal-dual active-set method.

Guess which bounds and rows hold, solve the KKT equations for that guess, then add everything that
is violated and drop everything whose dual has the wrong sign (Hintermueller, Ito and Kunisch,
2002). A guess that needs no change is a proof of optimality. A few rounds suffice however many
costs have moved, but the method can cycle, so it may give up.
"""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.curved.interior import Point
from debias_solvers.engines.curved.saddle import Saddle
from debias_solvers.engines.presolve import Presolved
from debias_solvers.form import StandardForm

ROUNDS = 30
REFINEMENTS = 8
TOLERANCE = 1e-12  # relative to the largest scaled value, or dual


class ActiveSet:
    """Works on the columns and then the rows, in the units of the saddle matrix."""

    def __init__(self, form: StandardForm, tidy: Presolved) -> None:
        self._tidy = tidy
        self._saddle = Saddle(form.quadratic, tidy.rows)
        n, scale = form.n_columns, self._saddle.scale
        self._unit = np.r_[scale[:n], 1 / scale[n:]]
        self._lower = np.r_[tidy.lower, tidy.row_lower] / self._unit
        self._upper = np.r_[tidy.upper, tidy.row_upper] / self._unit
        self._equal = self._lower == self._upper
        self._is_row = np.arange(len(scale)) >= n

    def solve(self, costs: Floats, start: Point) -> Point | None:
        """The optimum, searched for from the active set of ``start``, or None."""
        n, saddle = len(costs), self._saddle
        lower, upper, is_row = self._lower, self._upper, self._is_row
        linear = np.zeros(len(lower))
        linear[:n] = costs * self._unit[:n]
        # Every guess starts from here, so a wild one leaves nothing along a flat direction.
        origin = np.concatenate([start.x / self._unit[:n], -start.duals[n:] * self._unit[n:]])
        side = np.sign(start.duals)  # 1 at a lower bound, -1 at an upper
        side[self._equal] = 1
        seen: set[bytes] = set()
        while len(seen) < ROUNDS and (key := side.tobytes()) not in seen:
            seen.add(key)
            held = side != 0
            unknown = held == is_row
            kept = unknown.nonzero()[0]
            bound = np.where(side > 0, lower, np.where(held, upper, 0.0))
            point = np.where(unknown, origin, bound)
            inverse, target = saddle.factorise(kept), bound[kept]
            image = saddle.matrix @ point + linear  # reduced costs, then row activities
            for _ in range(REFINEMENTS):
                point[kept] += inverse(target - image[kept])
                image = saddle.matrix @ point + linear
                values, duals = np.where(is_row, image, point), np.where(is_row, -point, image)
                size = np.abs(point).max()
                slack = TOLERANCE * (np.abs(values).max() + 1e-6 * size)
                noise = TOLERANCE * (np.abs(linear) + size)
                below, above = values < lower - slack, values > upper + slack
                released = (side * duals < -noise) & ~self._equal
                if (released | ((below | above) & ~held)).any():
                    break
                if (np.abs(target - image[kept]) <= np.where(is_row, slack, noise)[kept]).all():
                    duals *= held & (self._equal | (side * duals > 0))
                    x = np.clip(values[:n] * self._unit[:n], self._tidy.lower, self._tidy.upper)
                    return Point(x, duals / self._unit)
            side = np.where(held, np.where(released, 0.0, side), 1.0 * below - above)
        return None
