"""Pick one option of each group, with or without a few rows that couple the groups.

Give each group a key option, and let each other option replace the key by a share between 0 and 1.
Forgetting that these shares add up to at most 1 leaves a relaxation with the coupling rows alone.
Its dual function lies below the true one, and touches it wherever the keys are the best options.
So solving it and then choosing new keys climbs to the optimum, which is reached when no group's
shares pass 1.
"""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.few_rows.core import SMALL_COLUMNS, Program, solve_near
from debias_solvers.engines.few_rows.linear import Linear, Margins, State
from debias_solvers.engines.few_rows.parametric import Basis, Trace
from debias_solvers.engines.few_rows.simplex import Box, reduce
from debias_solvers.engines.few_rows.structure import Structure, find_structure
from debias_solvers.engines.jit import Kernel
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

ROUNDS = 30
SHARE_TOLERANCE = 1e-10


class Options:
    """Option k raises ``column[k]`` from its lower bound by ``amount[k]``, or does nothing.

    A group that may stay empty has an option with no amount, and so has each column outside the
    groups, which becomes a group of two. Options stand group after group.
    """

    def __init__(self, structure: Structure) -> None:
        groups, tidy, loose = structure.groups, structure.tidy, structure.loose
        loose = loose[tidy.lower[loose] < tidy.upper[loose]]
        pairs = len(groups.rows) + np.arange(len(loose))
        idle = np.r_[np.flatnonzero(~groups.exact), pairs]
        owner = np.r_[idle, groups.owner, pairs]
        order, nothing = np.argsort(owner, kind="stable"), np.zeros_like(idle)
        self.owner = owner[order]
        self.starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        self.column = np.r_[nothing, groups.members, loose][order]
        self.amount = np.r_[nothing, groups.amount, (tidy.upper - tidy.lower)[loose]][order]
        self.usage = structure.matrix.take(self.column, axis=1) * self.amount

    def least(self, values: Floats) -> Floats:
        lowest = np.full(len(self.starts), np.inf)
        np.minimum.at(lowest, self.owner, values)
        return lowest

    def best(self, values: Floats) -> Ints:
        """The first option with the least value in each group."""
        tied = np.flatnonzero(values == self.least(values)[self.owner])
        if len(tied) > len(self.starts):
            tied = tied[np.diff(self.owner[tied], prepend=-1) > 0]
        return tied


class PickOne(Linear):
    name = "groups"

    def __init__(self, form: StandardForm, options: SolverOptions, structure: Structure) -> None:
        super().__init__(form, options, structure)
        self._options = Options(structure)
        self._duals: Floats = np.zeros(len(structure.rows))
        self._edges = np.r_[self._options.starts, len(self._options.owner)]
        self._relaxation = self._relax(self._options.starts)

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        structure = None if form.curved else find_structure(form)
        if structure is None or not len(structure.groups.rows) or not cls._suits(form, structure):
            return None
        small = len(structure.rows) and form.n_columns <= SMALL_COLUMNS
        return None if small else cls(form, options, structure)

    def fresh(self) -> Self:
        twin = super().fresh()
        twin._duals = np.zeros_like(self._duals)
        return twin

    def restart(self, start: Optimum) -> None:
        self._duals = start.state.duals

    def solve(self, costs: Floats) -> Optimum:
        self.solves += 1
        options, cost, duals = self._options, self._option_costs(costs), self._duals.copy()
        x, state = self._structure.tidy.lower.copy(), State(duals)
        if len(duals):
            program, basis = self._relaxation, np.zeros(len(duals), dtype=np.int64)
            shares, edges = np.zeros(len(program.width)), self._edges
            steps, size = 5 * program.effort, program.core_size
            if not _climb(steps, program.box, cost, edges, size, duals, shares, basis):
                return self._hand_over(costs.copy())
            self._duals = duals
            x += np.bincount(options.column, shares[: len(cost)] * options.amount, len(x))
        else:
            chosen = options.best(cost)
            np.add.at(x, options.column[chosen], options.amount[chosen])
        return self._optimum(costs.copy(), x, state)

    def _option_costs(self, costs: Floats) -> Floats:
        cost: Floats = self.form.column_costs(costs)[self._options.column] * self._options.amount
        return cost

    def _relax(self, keys: Ints) -> Program:
        """A column for each option less its key, which has no width, and then the slacks."""
        usage, structure = self._options.usage, self._structure
        used = usage.take(keys, axis=1).sum(axis=1) + structure.matrix @ structure.tidy.lower
        width = np.ones(usage.shape[1])
        width[keys] = 0.0
        matrix = usage - usage.take(keys[self._options.owner], axis=1)
        return Program.between(matrix, width, structure.low - used, structure.high - used)

    def _prices(self, at: Optimum) -> Floats:
        priced: Floats = self._option_costs(at.costs) - at.state.duals @ self._options.usage
        return priced

    def _margins(self, at: Optimum) -> Margins:
        options, structure, priced = self._options, self._structure, self._prices(at)
        best, rest = options.best(priced), priced.copy()
        rest[best] = np.inf
        rival = priced[best][options.owner]
        rival[best] = options.least(rest)
        real = options.amount > 0
        move, height = np.zeros((2, len(at.x)))
        height[options.column[real]] = options.amount[real]
        move[options.column[real]] = (rival - priced)[real] / options.amount[real]
        raised = at.x - structure.tidy.lower
        return Margins(
            structure.row_duals(at.state.duals, priced[best[: len(structure.groups.rows)]]),
            move,
            height,
            raised <= 0,
            raised >= height * (1 - SHARE_TOLERANCE),
        )

    def _trace(self, at: Optimum, columns: Ints, moves: Floats) -> Trace | None:
        """Follow the relaxation for as long as it is exact.

        Raising a key's cost is lowering all its rivals' costs. Lowering that of the runner-up
        alone is the same until the duals move far enough for a third option to overtake it.
        """
        options, owner = self._options, self._options.owner
        real = np.flatnonzero(options.amount > 0)
        shares, option_of = np.zeros(len(owner)), np.zeros(len(at.x), dtype=int)
        shares[real] = (at.x - self._structure.tidy.lower)[options.column[real]]
        shares[real] /= options.amount[real]
        shares += (options.amount == 0) * (1 - np.bincount(owner, shares))[owner]
        option_of[options.column[real]] = real
        keys = options.best(-shares)
        program, cost, m = self._relax(keys), self._option_costs(at.costs), len(options.usage)
        extra = np.r_[cost - cost[keys][owner], np.zeros(m)]
        vertex, shares[keys] = program.solve(extra[None]).member(0), 0.0
        if not vertex.optimal or np.abs(vertex.x[:-m] - shares).max() > 1e-8:
            return None

        priced = cost - vertex.duals @ options.usage
        priced[keys] = np.inf
        second = options.best(priced)
        lead = priced - priced[second][owner]
        lead[second] = np.inf
        apart = np.linalg.norm(options.usage - options.usage[:, second[owner]], axis=0)
        radius = options.least(lead / np.maximum(apart, 1e-100))

        asked = option_of[columns]
        group, amount = owner[asked], options.amount[asked]
        is_key = asked == keys[group]
        factor = np.where(is_key, -amount, amount)
        trace = Basis(program, vertex, extra).trace(
            np.where(is_key, second[group], asked),
            moves * factor,
            np.where(is_key, radius[group], np.inf),
            np.r_[owner, len(keys) + np.arange(m)],
        )
        query = trace.query
        move, height = trace.move / factor[query], trace.height * amount[query]
        return Trace(query, move, height, trace.abandoned)


@Kernel
def _climb(
    first: Box, cost: Floats, edges: Ints, size: int, duals: Floats, shares: Floats, basis: Ints
) -> bool:
    """Write the optimal ``duals`` and ``shares``. ``first`` relaxes at the first keys."""
    usage = first.matrix
    m, n = usage.shape
    box = Box(np.zeros((m, n)), np.ones(n), np.ones(n), np.zeros(m), first.metric)
    matrix, norms, width, rhs, _ = box
    priced, extra, keys = np.zeros(n - m), np.zeros(n), np.full(len(edges) - 1, -1)
    for i in range(m):
        matrix[i, n - m + i], width[n - m + i] = usage[i, n - m + i], first.width[n - m + i]
    for _ in range(ROUNDS):
        tie = 1e-12 * reduce(usage, cost, duals, priced)
        changed = False
        for group in range(len(keys)):
            key, least = 0, np.inf
            for k in range(edges[group], edges[group + 1]):
                value = priced[k] - shares[k] * (tie + 1e-12 * abs(cost[k]))
                key, least = (k, value) if value < least else (key, least)
            if key != keys[group]:
                keys[group], changed = key, True
                for k in range(edges[group], edges[group + 1]):
                    square = 0.0
                    for i in range(m):
                        matrix[i, k] = usage[i, k] - usage[i, key]
                        square += matrix[i, k] * matrix[i, k]
                    extra[k], norms[k], width[k] = cost[k] - cost[key], np.sqrt(square), k != key
        for i in range(m):
            left = first.rhs[i]
            for key in keys:
                left -= usage[i, key]
            rhs[i] = left
        if not changed or not solve_near(box, extra, size, duals, shares, basis):
            return False
        overdrawn = False
        for group in range(len(keys)):
            left = 1.0
            for k in range(edges[group], edges[group + 1]):
                left -= shares[k]
            shares[keys[group]] = max(left, 0.0)
            overdrawn |= left < -SHARE_TOLERANCE
        if not overdrawn:
            return True
    return False
