"""The long-step dual simplex method for ``min c'x`` over ``Ax = b`` and ``0 <= x <= width``.

In a finite box every basis is dual feasible: each nonbasic column sits at the bound that the sign
of its reduced cost asks for. So the method needs no first phase, and one step may carry the duals
past thousands of columns, which merely change bounds. A few steps for each row suffice.

The first axis of every array runs over a batch of problems that pivot together, which keeps small
problems fast with no compiler. A column's ``room`` is its signed move to the other bound, or zero
in the basis.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints

# Each is relative to the size of the terms that cancel in the quantity tested. The dual tolerance
# is near rounding because costs that differ in the twelfth digit must still be told apart.
PRIMAL_TOLERANCE = 1e-12
DUAL_TOLERANCE = 2e-14
PIVOT_TOLERANCE = 1e-9
ATTEMPTS = 5
NUDGED_ATTEMPT = 2


class Box(NamedTuple):
    """The constraints. An array whose first axis has length 1 is shared by the batch."""

    matrix: Floats
    norms: Floats  # of the columns
    width: Floats
    rhs: Floats
    metric: Floats  # matrix @ matrix', which measures a step of the duals

    def select(self, chosen: Bools) -> Box:
        return Box(*(array if len(array) == 1 else array[chosen] for array in self))


class Vertex(NamedTuple):
    """The last basis of each solve, and whether it is proven optimal."""

    optimal: Bools
    x: Floats
    duals: Floats
    basis: Ints

    def member(self, k: int) -> Vertex:
        """The vertex of one problem, with no batch axis."""
        return Vertex(*(array[k] for array in self))

    def update(self, chosen: Bools, better: Vertex) -> None:
        for array, values in zip(self, better, strict=True):
            array[chosen] = values


def uniforms(count: int) -> Floats:
    """Fixed draws. Under a common seed they could be the very numbers that made the model."""
    return np.random.default_rng(0x5EED_C0DE_0B0C).random(count)


def left_product(vectors: Floats, matrices: Floats) -> Floats:
    return (vectors[:, None] @ matrices)[:, 0]


def product(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def dual_noise(cost: Floats, duals: Floats, norms: Floats) -> Floats:
    """The size below which a reduced cost is zero."""
    reach: Floats = np.abs(duals).max(axis=-1, keepdims=True, initial=0)
    return DUAL_TOLERANCE * (np.abs(cost) + reach * norms)


def from_slacks(box: Box, cost: Floats) -> Vertex:
    """Solve from the basis of the last columns."""
    m, n = box.matrix.shape[1:]
    basis = np.tile(np.arange(n - m, n), (len(cost), 1))
    return _solve(box, cost, basis, np.broadcast_to(box.width, cost.shape).copy(), 0)


def _solve(box: Box, cost: Floats, basis: Ints, room: Floats, attempt: int) -> Vertex:
    """Solve from any ``basis``, with tied columns starting as ``room`` says. Both are overwritten.

    Every verdict rests on quantities recomputed from the basis.
    """
    each = np.arange(len(cost))[:, None]
    shared = each % len(box.matrix)
    columns = box.matrix[shared, :, basis]  # transposed
    inverse = np.linalg.inv(columns.transpose(0, 2, 1))
    basic_cost, top = cost[each, basis], box.width[shared, basis]
    duals = left_product(basic_cost, inverse)
    duals += left_product(basic_cost - product(columns, duals), inverse)
    reduced = cost - left_product(duals, box.matrix)
    room[each, basis] = 0.0
    room *= 1 - 2 * (reduced * np.sign(room) < -dual_noise(cost, duals, box.norms))

    x = np.maximum(-room, 0.0)
    residual = box.rhs - product(box.matrix, x)
    values = product(inverse, residual)
    values += product(inverse, residual - left_product(values, columns))
    x[each, basis] = np.clip(values, 0.0, top)
    size = np.abs(box.rhs) + product(np.abs(box.matrix), x)
    slack = PRIMAL_TOLERANCE * (size + 1e-3 * size.max(axis=1, keepdims=True))
    optimal = (np.abs(box.rhs - product(box.matrix, x)) <= slack).all(axis=1)
    vertex, pending = Vertex(optimal, x, duals, basis), ~optimal
    if attempt == ATTEMPTS or not pending.any():
        return vertex

    box = box.select(pending)
    cost, reduced, room, basis = cost[pending], reduced[pending], room[pending], basis[pending]
    if attempt == NUDGED_ATTEMPT:
        # Among many exact ties the steps have length zero and can cycle. Nudged costs lead to a
        # vertex that is optimal for the true ones too, or nearly so.
        typical = np.abs(cost).mean(axis=1, keepdims=True)
        nudge = 1e-9 * (np.abs(cost) + np.where(typical > 0, typical, 1.0) * box.norms)
        reduced += np.sign(room) * nudge * uniforms(cost.shape[1])
    # Clipping every basic column by its tolerance must leave the rows within their slack.
    tolerance = slack[pending].min(axis=1, keepdims=True) / (2 * basis.shape[1])
    with np.errstate(divide="ignore", over="ignore"):
        steps = 20 + 10 * basis.shape[1]
        _pivot(box, steps, tolerance, reduced, inverse[pending], top[pending], room, basis)
    vertex.update(pending, _solve(box, cost, basis, room, attempt + 1))
    return vertex


def _pivot(
    box: Box,
    steps: int,
    tolerance: Floats,
    reduced: Floats,
    inverse: Floats,
    top: Floats,
    room: Floats,
    basis: Ints,
) -> None:
    """Pivot ``room`` and ``basis`` in place until the basic values lie between 0 and ``top``."""
    count, n = room.shape
    each = np.arange(count)
    shared, offsets = each % len(box.matrix), n * each[:, None]
    negligible, flat_room = PIVOT_TOLERANCE * box.norms * box.width, room.reshape(-1)
    while steps:
        # The leaving column has the largest violation per length of its step in reduced costs.
        values = product(inverse, box.rhs + product(box.matrix, np.minimum(room, 0.0)))
        violation = values - np.minimum(np.maximum(values, 0.0), top)
        violation *= np.abs(violation) > tolerance
        length = ((inverse @ box.metric) * inverse).sum(axis=2)
        leaving = (violation**2 / length).argmax(axis=1)
        excess = violation[each, leaving]
        live = excess != 0
        if not live.all():
            break

        # Along the leaving row the dual objective rises at the rate |excess|, which falls by
        # alpha * room at each column whose reduced cost changes sign. Go to its peak.
        row = inverse[each, leaving]
        unit = np.copysign(1 / np.abs(row).sum(axis=1), excess)
        alpha = left_product(row * unit[:, None], box.matrix)
        weight = alpha * room
        weight = np.abs(weight * (weight > negligible))
        ratio = np.maximum(reduced * room, 1e-200) / weight
        order = ratio.argsort(axis=1) + offsets
        need = excess * unit - tolerance[:, 0] * np.abs(unit) / 2
        enough = weight.take(order).cumsum(axis=1) >= need[:, None]
        live = enough[:, -1]  # else the problem is infeasible
        if not live.all():
            break

        place = enough.argmax(axis=1)
        entering = order[each, place]
        reduced -= ratio.take(entering)[:, None] * alpha
        passed = slice(place.max())
        flat_room[order[:, passed][~enough[:, passed]]] *= -1
        room[each, basis[each, leaving]] = np.copysign(top[each, leaving], -excess)
        top[each, leaving], flat_room[entering] = np.abs(flat_room[entering]), 0.0
        basis[each, leaving] = entering = entering % n
        column = product(inverse, box.matrix[shared, :, entering])
        row /= column[each, leaving, None]
        inverse -= column[:, :, None] * row[:, None]
        inverse[each, leaving] = row
        steps -= 1
    if steps and live.any():
        rest = room[live], basis[live]
        state = tolerance[live], reduced[live], inverse[live], top[live]
        _pivot(box.select(live), steps, *state, *rest)
        room[live], basis[live] = rest
