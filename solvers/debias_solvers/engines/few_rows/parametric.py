"""Follows the optimum of a few-row program while one cost moves, for many costs in turn.

Moving one cost hardly moves the duals. A column whose reduced cost is ``d`` cannot change sides
until they have moved by ``|d| / |a|``, so with the columns sorted by that distance a ratio test
stops after the first few hundred, however many there are.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.few_rows.core import Program
from debias_solvers.engines.few_rows.simplex import PIVOT_TOLERANCE, Vertex, dual_noise
from debias_solvers.engines.jit import Kernel

STEPS_PER_ROW = 400  # a query scans some dozens of columns in each of a few pivots


class Trace(NamedTuple):
    """Steps for a list of queries: whose each is, the move of the cost at it, and its height."""

    query: Ints
    move: Floats
    height: Floats
    abandoned: Bools  # for each query; these have no steps listed


class Basis:
    """An optimal vertex of a program, with its inverse and its reduced costs.

    A column's ``side`` is 1 at its lower bound, -1 at its upper, and 0 if it is basic or fixed.
    """

    def __init__(self, program: Program, vertex: Vertex, cost: Floats) -> None:
        self.program, self.vertex = program, vertex
        self.inverse = np.linalg.inv(program.matrix[:, vertex.basis])
        self.side = 1.0 * (vertex.x < program.width) - (vertex.x > 0)
        self.side[vertex.basis] = 0
        reduced = cost - vertex.duals @ program.matrix
        self.reduced = reduced * (
            reduced * self.side > dual_noise(cost, vertex.duals, program.norms)
        )

    def allowances(self) -> tuple[Floats, Floats]:
        """How far each basic column's cost may fall, and rise, before the basis changes."""
        rates = self.side * (self.inverse @ self.program.matrix)
        noise = PIVOT_TOLERANCE * np.outer(np.abs(self.inverse).sum(axis=1), self.program.norms)
        room = np.abs(self.reduced) / np.maximum(np.abs(rates), 1e-100)
        fall, rise = (room.min(axis=1, where=s * rates > noise, initial=np.inf) for s in (-1, 1))
        return fall, rise

    def trace(self, columns: Ints, moves: Floats, radius: Floats, family: Ints) -> Trace:
        """The steps of ``x[columns[k]]`` as its cost moves by ``moves[k]``.

        Query k is abandoned if the duals move by ``radius[k]``, or if two columns of one
        ``family`` leave zero. Families are numbered below the count of columns.
        """
        program, x, basis = self.program, self.vertex.x, self.vertex.basis
        distance = np.full(len(x), np.inf)
        movable = (program.norms > 0) & (program.width > 0)
        np.divide(np.abs(self.reduced), program.norms, out=distance, where=movable)
        order = np.argsort(distance)
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        used = np.union1d(np.flatnonzero(x), basis)
        claims = np.full(len(x), -1)
        claims[family[used]] = rank[used]
        claims[np.bincount(family[used], minlength=len(x)) > 1] = len(x)
        by_column = (program.norms, program.width, self.reduced, self.side, distance, family)
        travel = np.where(moves > 0, x[columns], program.width[columns] - x[columns])
        abandoned = np.zeros(len(columns), dtype=bool)
        found = _trace(
            STEPS_PER_ROW * len(basis) * len(columns),
            np.ascontiguousarray(program.matrix.T[order]),
            tuple(array[order] for array in by_column),
            (rank[basis], self.inverse, x[basis], claims),
            (rank[columns], moves, travel, radius),
            abandoned,
        ).reshape(-1, 3)
        query = found[:, 0].astype(np.int64)
        kept = ~abandoned[query]
        return Trace(query[kept], found[kept, 1], found[kept, 2], abandoned)


@Kernel
def _trace(
    items: Floats,
    by_column: tuple[Any, ...],
    start: tuple[Ints, Floats, Floats, Ints],
    queries: tuple[Ints, Floats, Floats, Floats],
    abandoned: Bools,
) -> Floats:
    """The parametric simplex method. Ties go to the first column, which rules out cycling."""
    norms, width, reduced, side, distance, family = by_column
    first_basis, first_inverse, first_values, first_claims = start
    columns, moves, travel, radius = queries
    claims = first_claims.copy()
    n, m = items.shape
    basis, inverse, values = first_basis.copy(), first_inverse.copy(), first_values.copy()
    shift, column, now = np.zeros(m), np.zeros(m), side.copy()
    found = [0.0][:0]
    for query in range(len(columns)):
        j, limit, left = columns[query], abs(moves[query]), travel[query]
        sign = np.copysign(1.0, moves[query])
        position = -1
        for k in range(m):
            basis[k], values[k], shift[k] = first_basis[k], first_values[k], 0.0
            for i in range(m):
                inverse[k, i] = first_inverse[k, i]
            if basis[k] == j:
                position = k
        moved, touched = 0.0, 0
        budget = 200 * n + 10_000  # columns scanned: about what a few dozen solves would cost
        while left > 1e-12 * travel[query]:
            if position < 0:
                new, rate, moved = j, 1.0, abs(reduced[j])
                if moved > limit:
                    break
            else:
                # Dual ratio test: the duals move along the basis inverse's row for column j.
                new, rate, step, gone, speed = -1, 0.0, limit - moved, 0.0, 0.0
                for i in range(m):
                    gone += shift[i] ** 2
                    speed += inverse[position, i] ** 2
                gone, speed = np.sqrt(gone), np.sqrt(speed)
                for k in range(n):
                    if distance[k] > gone + step * speed or (step == 0 and new >= 0):
                        break
                    budget -= 1
                    alpha, gap = 0.0, reduced[k]
                    for i in range(m):
                        alpha += inverse[position, i] * items[k, i]
                        gap -= shift[i] * items[k, i]
                    alpha, gap = alpha * sign * now[k], max(gap * now[k], 0.0)
                    if (gap <= step * alpha) & (alpha > PIVOT_TOLERANCE * speed * norms[k]):
                        if gap <= 1e-13 * gone * norms[k]:
                            gap = 0.0
                        if new < 0 or gap < step * alpha:
                            new, rate, step = k, alpha, gap / alpha
                abandoned[query] = budget < 0 or gone + step * speed >= radius[query]
                if new < 0 or abandoned[query]:
                    break
                moved += step
                for i in range(m):
                    shift[i] += sign * step * inverse[position, i]
                touched = max(touched, new + 1)

            # Primal ratio test: the new column moves until it or a basic one meets a bound.
            if claims[family[new]] >= 0 and claims[family[new]] != new:
                abandoned[query] = True
                break
            claims[family[new]] = new
            leaving, length = -1, width[new]
            for k in range(m):
                column[k], noise = 0.0, 0.0
                for i in range(m):
                    column[k] += inverse[k, i] * items[new, i]
                    noise += PIVOT_TOLERANCE * abs(inverse[k, i]) * norms[new]
                fall = now[new] * column[k]
                if abs(fall) > noise / m:
                    top = width[basis[k]]
                    room = max((values[k] if fall > 0 else values[k] - top) / fall, 0.0)
                    first = leaving >= 0 and basis[k] < basis[leaving]
                    if room < length or (room == length and first):
                        leaving, length = k, room
            if rate * length > 1e-12 * travel[query]:
                found.append(float(query))
                found.append(sign * moved)
                found.append(rate * length)
            left -= rate * length
            for k in range(m):
                values[k] -= now[new] * column[k] * length
            if leaving == position:  # column j has reached its other bound, or neither is basic
                break
            if leaving < 0:
                now[new] = -now[new]
                continue
            old = basis[leaving]
            now[old] = np.sign(now[new] * column[leaving]) * (width[old] > 0)
            if width[old] > 0:
                touched = max(touched, old + 1)
            values[leaving] = length if now[new] > 0 else width[new] - length
            basis[leaving], now[new] = new, 0.0
            for i in range(m):
                pivoted = inverse[leaving, i] / column[leaving]
                for k in range(m):
                    inverse[k, i] -= column[k] * pivoted
                inverse[leaving, i] = pivoted
            if new == j:
                position = leaving
        now[j], claims[family[j]] = side[j], first_claims[family[j]]
        for k in range(touched):
            now[k], claims[family[k]] = side[k], first_claims[family[k]]
    return np.array(found)
