"""The method of ``simplex`` for small programs, in NumPy, so that they need no compiler.

The first axis of every array runs over a batch of costs, which pivot together.
"""

from __future__ import annotations

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.few_rows.simplex import (
    ATTEMPTS,
    GOLDEN,
    NUDGED_ATTEMPT,
    PIVOT_TOLERANCE,
    PRIMAL_TOLERANCE,
    Box,
    Vertex,
    dual_noise,
)


def solve(box: Box, cost: Floats) -> Vertex:
    """Solve from the basis of the slacks."""
    m, n = box.matrix.shape
    basis, room = np.tile(np.arange(n - m, n), (len(cost), 1)), np.tile(box.width, (len(cost), 1))
    return _solve(box, cost, basis, room, 0)


def _left_product(vectors: Floats, matrices: Floats) -> Floats:
    return (vectors[:, None] @ matrices)[:, 0]


def _product(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _solve(box: Box, cost: Floats, basis: Ints, room: Floats, attempt: int) -> Vertex:
    """Solve from any ``basis``, with ties starting as ``room`` says. Both are overwritten."""
    each, columns = np.arange(len(cost))[:, None], box.matrix.T[basis]
    inverse = np.linalg.inv(columns.transpose(0, 2, 1))
    basic_cost, top = cost[each, basis], box.width[basis]
    duals = _left_product(basic_cost, inverse)
    duals += _left_product(basic_cost - _product(columns, duals), inverse)
    reduced = cost - _left_product(duals, box.matrix)
    room[each, basis] = 0.0
    room *= 1 - 2 * (reduced * np.sign(room) < -dual_noise(cost, duals, box.norms))

    x = np.maximum(-room, 0.0)
    residual = box.rhs - _product(box.matrix, x)
    values = _product(inverse, residual)
    values += _product(inverse, residual - _left_product(values, columns))
    x[each, basis] = np.minimum(np.maximum(values, 0.0), top)
    size = np.abs(box.rhs) + _product(np.abs(box.matrix), x)
    slack = PRIMAL_TOLERANCE * (size + 1e-3 * size.max(axis=1, keepdims=True))
    optimal = (np.abs(box.rhs - _product(box.matrix, x)) <= slack).all(axis=1)
    vertex, pending = Vertex(optimal, x, duals, basis), ~optimal
    if attempt == ATTEMPTS or not pending.any():
        return vertex

    cost, reduced, room, basis = cost[pending], reduced[pending], room[pending], basis[pending]
    if attempt == NUDGED_ATTEMPT:
        typical = np.abs(cost).mean(axis=1, keepdims=True)
        nudge = 1e-9 * (np.abs(cost) + np.where(typical > 0, typical, 1.0) * box.norms)
        reduced += np.sign(room) * nudge * (np.arange(cost.shape[1]) * GOLDEN % 1.0)
    tolerance = slack[pending].min(axis=1, keepdims=True) / (2 * basis.shape[1])
    with np.errstate(divide="ignore", over="ignore"):
        steps = 20 + 10 * basis.shape[1]
        _pivot(box, steps, tolerance, reduced, inverse[pending], top[pending], room, basis)
    for array, better in zip(vertex, _solve(box, cost, basis, room, attempt + 1), strict=True):
        array[pending] = better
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
    offsets = n * each[:, None]
    negligible, flat_room = PIVOT_TOLERANCE * box.norms * box.width, room.reshape(-1)
    while steps:
        values = _product(inverse, box.rhs + _product(box.matrix, np.minimum(room, 0.0)))
        violation = values - np.minimum(np.maximum(values, 0.0), top)
        violation *= np.abs(violation) > tolerance
        length = ((inverse @ box.metric) * inverse).sum(axis=2)
        leaving = (violation**2 / length).argmax(axis=1)
        excess = violation[each, leaving]
        live = excess != 0
        if not live.all():
            break

        row = inverse[each, leaving]
        unit = np.copysign(1 / np.abs(row).sum(axis=1), excess)
        alpha = _left_product(row * unit[:, None], box.matrix)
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
        column = _product(inverse, box.matrix.T[entering])
        row /= column[each, leaving, None]
        inverse -= column[:, :, None] * row[:, None]
        inverse[each, leaving] = row
        steps -= 1
    if steps and live.any():
        rest = room[live], basis[live]
        state = tolerance[live], reduced[live], inverse[live], top[live]
        _pivot(box, steps, *state, *rest)
        room[live], basis[live] = rest
