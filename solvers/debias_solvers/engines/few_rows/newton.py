"""Newton's method on the dual of a few-row program with diagonal curvature.

The dual is concave and piecewise quadratic in the prices of the coupling rows, so once the pieces
are right one step lands on the optimum.
"""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.few_rows.response import Answer, Response

ITERATIONS = 60
TOLERANCE = 1e-12  # of a row's activity, relative to the size of the decision
FLAT = 0.1  # a line search stops where the slope has fallen to this share
NEIGHBOURS = (16, 128, 1024)
CHUNK_ENTRIES = 2**17


def maximise(response: Response, cost: Floats, prices: Floats) -> tuple[Floats, Answer] | None:
    """The optimal prices and the decision at them, searched for from ``prices``, or None."""
    matrix, low, high = response.structure.matrix, response.structure.low, response.structure.high
    answer, equal = response.at(cost - prices @ matrix), low == high
    for _ in range(ITERATIONS):
        activity = matrix @ answer.x
        target = np.where(prices > 0, low, np.where(prices < 0, high, np.clip(activity, low, high)))
        gradient = target - activity
        if (np.abs(gradient) <= TOLERANCE * np.abs(answer.x).sum()).all():
            return prices, answer
        hessian = response.derivatives(answer)[2]
        ridge = 1e-12 * np.trace(hessian) + 1e-14 * response.give.mean()
        hessian += ridge * np.eye(len(prices))
        moving, leaving = (prices != 0) | (gradient != 0), (prices == 0) & ~equal
        while True:
            step = np.zeros(len(prices))
            step[moving] = np.linalg.solve(hessian[np.ix_(moving, moving)], gradient[moving])
            backward = leaving & (step * gradient < 0)
            if not backward.any():
                break
            moving &= ~backward
        crossing = (prices * step < 0) & ~equal
        zeros = np.divide(-prices, step, out=np.full(len(step), np.inf), where=crossing)
        goal, rise = float(step @ target), float(step @ gradient)
        length, answer = _search(response, cost - prices @ matrix, step, goal, rise, zeros.min())
        prices = np.where(zeros == length, 0.0, prices + length * step)
    return None


def _search(
    response: Response, cost: Floats, step: Floats, goal: float, rise: float, limit: float
) -> tuple[float, Answer]:
    """Go along ``step`` until the slope ``goal - step' matrix x``, at first ``rise``, is flat."""
    direction = step @ response.structure.matrix
    # With few free columns the Hessian is nearly singular, and the full step is far too long.
    reach = np.abs(cost).mean() + 1 / response.give.mean()
    length = min(1.0, limit, reach / (np.abs(direction).max() or reach))
    ends, slopes, last = [0.0, np.inf], [rise, 0.0], -1
    for _ in range(ITERATIONS):
        tried, answer = length, response.at(cost - length * direction)
        slope = goal - float(direction @ answer.x)
        if abs(slope) <= FLAT * rise or (slope > 0 and length == limit):
            break
        side = int(slope < 0)
        if side == last:  # the Illinois rule keeps regula falsi from stalling at one end
            slopes[1 - side] /= 2
        ends[side], slopes[side], last = length, slope, side
        if ends[1] == np.inf:
            length = min(3 * length, limit)
        else:
            length = ends[0] + (ends[1] - ends[0]) * slopes[0] / (slopes[0] - slopes[1])
    return tried, answer


class Neighbourhood:
    """Re-solves near an optimum for one moved cost at a time, in a structure with no groups.

    One cost hardly moves the prices. Within that distance the dual is its own quadratic model,
    but for the few columns whose kink is nearer, so Newton's method needs only those.
    """

    def __init__(self, response: Response, prices: Floats, answer: Answer) -> None:
        self._response, self._prices, self._answer = response, prices, answer
        structure, tidy = response.structure, response.structure.tidy
        self._own, _, self._hessian = response.derivatives(answer)
        self._active = (prices != 0) | (structure.low == structure.high)
        self._inverse = active_inverse(self._hessian, self._active)
        self._activity = structure.matrix @ answer.x
        gap = np.minimum(np.abs(answer.wish - tidy.lower), np.abs(answer.wish - tidy.upper))
        speed = response.give * np.linalg.norm(structure.matrix, axis=0)
        self._distance = np.divide(gap, speed, out=np.full(len(gap), np.inf), where=speed > 0)

    def probe(self, columns: Ints, moves: Floats) -> Floats:
        """Each column when its cost alone moves, or NaN where that is not proven."""
        found, order = np.full(len(columns), np.nan), np.argsort(self._distance)
        for count in NEIGHBOURS:
            radius = self._distance[order[count]] if count < len(order) else np.inf
            pending = np.flatnonzero(np.isnan(found))
            for start in range(0, len(pending), CHUNK_ENTRIES // count):
                part = pending[start : start + CHUNK_ENTRIES // count]
                found[part] = self._iterate(columns[part], moves[part], order[:count], radius)
            if radius == np.inf:
                break
        return found

    def _iterate(self, columns: Ints, moves: Floats, near: Ints, radius: float) -> Floats:
        structure, give, (wish, x, _) = self._response.structure, self._response.give, self._answer
        matrix, lower, upper = structure.matrix, structure.tidy.lower, structure.tidy.upper
        entries, tolerance = matrix[:, near], 1e-11 * np.abs(x).max() + 1e-300
        found, live = np.full(len(columns), np.nan), np.arange(len(columns))
        shift = np.zeros((len(columns), len(matrix)))
        for _ in range(ITERATIONS):
            j, push = columns[live], shift @ entries
            bent = np.clip(wish[near] + push * give[near], lower[near], upper[near])
            bent -= x[near] + push * self._own[near]
            own = matrix[:, j].T
            unmoved = wish[j] + give[j] * (shift * own).sum(axis=1)
            before, after = np.clip([unmoved, unmoved - give[j] * moves[live]], lower[j], upper[j])
            change = shift @ self._hessian + bent @ entries.T + own * (after - before)[:, None]
            balanced = (np.abs(change[:, self._active]) <= tolerance).all(axis=1)
            activity = self._activity + change
            feasible = self._active | ((structure.low <= activity) & (activity <= structure.high))
            signed = (structure.low == structure.high) | (
                self._prices * (self._prices + shift) >= 0
            )
            proven = balanced & (feasible & signed).all(axis=1)
            found[live[proven]] = after[proven]
            shift = shift - change @ self._inverse
            going = ~balanced & (np.linalg.norm(shift, axis=1) < min(radius, 1e100))
            live, shift = live[going], shift[going]
            if not len(live):
                break
        return found


def active_inverse(hessian: Floats, active: Bools) -> Floats:
    """The pseudo-inverse on the active rows, and zero elsewhere."""
    size = np.sqrt(np.maximum(hessian.diagonal(), 0))
    unit = np.divide(1, size, out=np.zeros(len(size)), where=active & (size > 0))
    scale = np.outer(unit, unit)
    return np.asarray(scale * np.linalg.pinv(scale * hessian, rcond=1e-11, hermitian=True))
