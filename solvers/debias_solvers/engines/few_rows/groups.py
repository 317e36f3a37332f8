"""Pick one option of each group, with or without a few rows that couple the groups.

Give each group a key option, and let each other option replace the key by a share between 0 and 1.
Forgetting that these shares add up to at most 1 leaves a relaxation with the coupling rows alone.
Its dual function lies below the true one, and touches it wherever the keys are the best options.
So solving it and then choosing new keys climbs to the optimum, which is reached when no group's
shares pass 1.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.few_rows.core import Program
from debias_solvers.engines.few_rows.linear import Linear, Margins, State
from debias_solvers.engines.few_rows.parametric import Basis, Trace
from debias_solvers.engines.few_rows.simplex import Vertex
from debias_solvers.engines.few_rows.structure import Structure, find_structure
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

ROUNDS = 30
FEWEST_COUPLED = 2000  # columns; on fewer, a warm HiGHS solve is as fast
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
        return np.asarray(tied[np.diff(self.owner[tied], prepend=-1) > 0])


class Relaxation(NamedTuple):
    """The program's columns are the ``others``, each less its key, and then the slacks."""

    others: Ints
    program: Program
    cost: Floats
    vertex: Vertex
    shares: Floats  # of every option; a key's is negative where its group is overdrawn


class PickOne(Linear):
    name = "groups"

    def __init__(self, form: StandardForm, options: SolverOptions, structure: Structure) -> None:
        super().__init__(form, options, structure)
        self._options = Options(structure)
        self._duals = np.zeros(len(structure.rows))

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        structure = None if form.curved else find_structure(form)
        if structure is None or not len(structure.groups.rows) or not cls._suits(form, structure):
            return None
        small = len(structure.rows) and form.n_columns < FEWEST_COUPLED
        return None if small else cls(form, options, structure)

    def fresh(self) -> Self:
        twin = super().fresh()
        twin._duals = np.zeros_like(self._duals)
        return twin

    def restart(self, start: Optimum) -> None:
        self._duals = start.state.duals

    def solve(self, costs: Floats) -> Optimum:
        self.solves += 1
        options, cost, duals = self._options, self._option_costs(costs), self._duals
        if not len(duals):
            x = self._structure.tidy.lower.copy()
            chosen = options.best(cost)
            np.add.at(x, options.column[chosen], options.amount[chosen])
            return self._optimum(costs.copy(), x, State(duals))
        keys = options.best(cost - duals @ options.usage)
        for _ in range(ROUNDS):
            relaxed = self._relax(cost, keys)
            vertex, shares = relaxed.vertex, relaxed.shares
            if not vertex.optimal:
                break
            if shares.min() >= -SHARE_TOLERANCE:
                self._duals = vertex.duals
                raised = np.maximum(shares, 0) * options.amount
                whole = self._structure.tidy.lower + np.bincount(
                    options.column, raised, self.form.n_columns
                )
                return self._optimum(costs.copy(), whole, State(vertex.duals, vertex))
            priced = cost - vertex.duals @ options.usage
            before, keys = keys, options.best(priced - 1e-12 * np.abs(cost).mean() * shares)
            if np.array_equal(before, keys):
                break
        return self._hand_over(costs.copy())

    def _option_costs(self, costs: Floats) -> Floats:
        cost: Floats = self.form.column_costs(costs)[self._options.column] * self._options.amount
        return cost

    def _relax(self, cost: Floats, keys: Ints) -> Relaxation:
        options, structure = self._options, self._structure
        others = np.delete(np.arange(len(cost)), keys)
        group = options.owner[others]
        replaced = keys[group]
        used = options.usage.take(keys, axis=1).sum(axis=1)
        used += structure.matrix @ structure.tidy.lower
        program = Program.between(
            options.usage.take(others, axis=1) - options.usage.take(replaced, axis=1),
            np.ones(len(others)),
            structure.low - used,
            structure.high - used,
        )
        extra = np.r_[cost[others] - cost[replaced], np.zeros(len(used))]
        vertex = program.solve(extra[None]).member(0)
        shares = np.empty(len(cost))
        shares[others] = vertex.x[: len(others)]
        shares[keys] = 1 - np.bincount(group, shares[others], len(keys))
        return Relaxation(others, program, extra, vertex, shares)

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
        relaxed = self._relax(self._option_costs(at.costs), keys)
        if not relaxed.vertex.optimal or np.abs(relaxed.shares - shares).max() > 1e-8:
            return None

        priced = self._option_costs(at.costs) - relaxed.vertex.duals @ options.usage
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
        trace = Basis(relaxed.program, relaxed.vertex, relaxed.cost).trace(
            np.searchsorted(relaxed.others, np.where(is_key, second[group], asked)),
            moves * factor,
            np.where(is_key, radius[group], np.inf),
            np.r_[owner[relaxed.others], len(keys) + np.arange(len(options.usage))],
        )
        query = trace.query
        move, height = trace.move / factor[query], trace.height * amount[query]
        return Trace(query, move, height, trace.abandoned)
