"""Minimises ``linear'z + z'(curvature)z/2 + sum(weights * pos(matrix @ z - offset))``.

It is an active-set method in the few columns z. Each of its slots holds one term at its kink, or is
free. A step follows the free slots' directions to the lowest point on that line, past any number of
kinks, and a kink that stops it takes a slot. When the free slots have nothing to gain, a term whose
multiplier is outside ``[0, weight]`` gives its slot up. With no such term the point is optimal.

The first axis of every array runs over a batch of problems, which pivot together.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints, Sparse

FREE = -1  # the last term is a zero row with no weight, so a free slot can index it
LEVEL = 1e-12  # a slope below this share of the terms that cancel in it
PARALLEL = 1e-9  # the cosine below which a step does not move a term
NEVER = 1e150
FIRST_KINKS = 24  # most steps end within these, which spares a sort of the others


class Corner(NamedTuple):
    """A step of ``edges[k]`` raises the term ``slots[k]`` by one, and no other held term."""

    z: Floats
    edges: Floats
    slots: Ints

    @classmethod
    def origin(cls, size: int) -> Corner:
        return cls(np.zeros((1, size)), np.eye(size)[None], np.full((1, size), FREE))

    def take(self, members: Any) -> Corner:
        return Corner(self.z[members], self.edges[members], self.slots[members])

    def put(self, members: Any, other: Corner) -> None:
        self.z[members], self.edges[members], self.slots[members] = other


class Objective(NamedTuple):
    weights: Floats
    linear: Floats
    curvature: Floats | None
    size: Floats  # of the slopes that cancel at an optimum

    def take(self, members: Any) -> Objective:
        curvature = None if self.curvature is None else self.curvature[members]
        return Objective(self.weights[members], self.linear[members], curvature, self.size[members])

    def gradient(self, matrix: Floats | Sparse, z: Floats, above: Bools) -> tuple[Floats, Floats]:
        """The gradient without the held terms, and the size below which a slope is zero."""
        pulls = self.weights * above
        smooth = self.linear if self.curvature is None else self.linear + times(self.curvature, z)
        return smooth + pulls @ matrix, LEVEL * (self.size + pulls.sum(axis=1))


def times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def dense_rows(matrix: Floats | Sparse, rows: Ints) -> Floats:
    found = matrix[rows.ravel()]
    found = found if isinstance(found, np.ndarray) else found.toarray()
    return found.reshape(*rows.shape, matrix.shape[1])


def descend(
    matrix: Floats | Sparse, gaps: Floats, objective: Objective, start: Corner
) -> tuple[Corner, Bools, Bools]:
    """The last corners, the terms that are above their kinks there, and which are optimal.

    The rows of ``matrix`` have unit length, and ``gaps`` is ``matrix @ z - offset`` at the start.
    """
    members = each = np.arange(len(gaps))
    end, corner, gaps, above = start.take(each), start.take(each), gaps.copy(), gaps > 0
    above[each[:, None], corner.slots] = False
    end_above, optimal = above.copy(), np.zeros(len(each), dtype=bool)
    bounded = ~optimal
    for _ in range(200 + 50 * matrix.shape[1]):
        z, edges, slots = corner
        gradient, level = objective.gradient(matrix, z, above)
        excess = -times(edges, gradient)
        excess -= np.minimum(np.maximum(excess, 0), objective.weights[each[:, None], slots])
        lengths = np.sqrt(np.einsum("bkj,bkj->bk", edges, edges))
        gains = abs(excess) / lengths
        going = (gains.max(axis=1) > level) & bounded
        if not going.all():
            over = members[~going]
            end.put(over, corner.take(~going))
            end_above[over], optimal[over] = above[~going], bounded[~going]
            if not going.any():
                break
            members, gaps, above, excess, lengths, gains, level = (
                part[going] for part in (members, gaps, above, excess, lengths, gains, level)
            )
            corner, objective, each = corner.take(going), objective.take(going), each[: len(gaps)]
            z, edges, slots = corner

        stuck = np.flatnonzero((gains * (slots == FREE)).max(axis=1) <= level)
        slot = gains[stuck].argmax(axis=1)
        above[stuck, slots[stuck, slot]] = excess[stuck, slot] > 0
        slots[stuck, slot] = FREE

        move, slope, bend = _direction(corner, excess, lengths, objective.curvature)
        rates = np.ascontiguousarray(move @ matrix.T)
        rates[each[:, None], slots] = 0
        step, term = _search(gaps, rates, above, objective.weights, slope + level / 2, slope, bend)
        bounded = step < NEVER
        step = np.where(bounded, step, 0)[:, None]
        z += step * move
        gaps += step * rates
        _hold(corner, term, dense_rows(matrix, term), lengths)
    return end, end_above, optimal


def _direction(
    corner: Corner, excess: Floats, lengths: Floats, curvature: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Newton's direction in the free slots, of unit length, with the slope and bend along it."""
    edges, free = corner.edges, corner.slots == FREE
    shares, bend = excess * free / lengths**2, np.zeros(len(free))
    if curvature is not None:
        flat = 1e-14 * curvature.max(axis=(1, 2)) + 1e-100
        hessian = (edges @ curvature @ edges.mT) * (free[:, None] & free[:, :, None])
        diagonal = np.einsum("bkk->bk", hessian)
        diagonal += 1e-11 * abs(diagonal) + flat[:, None] * lengths**2
        shares = np.linalg.solve(hessian, (excess * free)[:, :, None])[:, :, 0]
    move = times(edges.mT, shares)
    length = np.sqrt((move**2).sum(axis=1))
    move /= length[:, None]
    if curvature is not None:
        bend = (move * times(curvature, move)).sum(axis=1)
        bend *= bend > flat
    return move, -(shares * excess).sum(axis=1) / length, bend


def _search(
    gaps: Floats,
    rates: Floats,
    above: Bools,
    weights: Floats,
    lenient: Floats,
    slope: Floats,
    bend: Floats,
) -> tuple[Floats, Ints]:
    """The best step and the term whose kink ends it, if any. It updates ``above``."""
    each, speeds = np.arange(len(gaps))[:, None], abs(rates)
    meets = ((rates < 0) == above) & (speeds > PARALLEL)
    steps = abs(gaps) / (speeds + 1e-100) + NEVER * ~meets
    for count in (FIRST_KINKS, 16 * FIRST_KINKS, steps.shape[1]):
        if 4 * count < steps.shape[1]:
            order = np.argpartition(steps, count, axis=1)[:, :count]
            order = order[each, np.argsort(steps[each, order], axis=1)]
        else:
            order = np.argsort(steps, axis=1)
        reached = steps[each, order]
        jumps = weights[each, order] * speeds[each, order] * (reached < NEVER)
        risen = np.cumsum(jumps, axis=1)
        ends = (lenient[:, None] + risen + bend[:, None] * reached >= 0) | (reached >= NEVER)
        if ends[:, -1].all():
            break
    first = ends.argmax(axis=1)
    last = each[:, 0], first
    lowest = -(slope + risen[last] - jumps[last]) / np.where(bend > 0, bend, np.nan)
    step = np.fmin(reached[last], np.maximum(lowest, 0))
    term = np.where((step == reached[last]) & (step < NEVER), order[last], FREE)
    member, place = np.nonzero(np.arange(first.max()) < first[:, None])
    above[member, order[member, place]] ^= True
    above[last[0], term] = False
    return step, term


def _hold(corner: Corner, term: Ints, rows: Floats, lengths: Floats) -> None:
    """Give each term the free slot that moves it most."""
    _, edges, slots = corner
    each, rates = np.arange(len(term)), times(edges, rows)
    slot = np.where(slots == FREE, abs(rates) / lengths, -1).argmax(axis=1)
    edge = edges[each, slot] / np.where(term == FREE, 1, rates[each, slot])[:, None]
    edges -= np.einsum("bk,bj->bkj", rates, edge)
    edges[each, slot], slots[each, slot] = edge, term
