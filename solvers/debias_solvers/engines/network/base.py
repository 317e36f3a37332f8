"""What the network engines share: exposures as arcs, and the hand-over to a general engine."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.base import Engine, Optimum, Sensitivity, Steps
from debias_solvers.engines.network.detection import find_network
from debias_solvers.engines.network.graph import ArcSteps, Network
from debias_solvers.engines.presolve import once_per_form
from debias_solvers.engines.registry import build_engine
from debias_solvers.engines.scaling import typical
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

Plan = TypeVar("Plan")
Answer = TypeVar("Answer")

_SHORT = 1 - 1e-10  # a step at the very end of a move is a tie, which rounding must not decide


def planner(plan: Callable[[Network], Plan | None]) -> Callable[[StandardForm], Plan | None]:
    """Apply ``plan`` to a form's network, once for all the engines of that form."""

    def planned(form: StandardForm) -> Plan | None:
        network = find_network(form)
        return None if network is None else plan(network)

    return once_per_form(planned)


@dataclass(frozen=True)
class _HandedOver:
    """The state of an optimum that the backup engine found."""

    optimum: Optimum


class NetworkEngine(Engine, Generic[Plan]):
    """Answers on the network where that is provably right, and asks a backup engine elsewhere.

    A subclass gives ``_plan_for``, ``_optimise`` and ``_arc_steps``.
    """

    _plan_for: Callable[[StandardForm], Plan | None]
    _threaded_arcs = 5_000  # with fewer, most of a solve is spent in Python

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        network, plan = find_network(self._flow_form()), self._plan_for(self._flow_form())
        assert network is not None and plan is not None, "build it through detect"
        self.network, self.plan = network, plan
        self.releases_gil = network.n_arcs >= self._threaded_arcs
        self._backup: Engine | None = None

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return None if cls._plan_for(form) is None else cls(form, options)

    @abstractmethod
    def _optimise(self, costs: Floats) -> tuple[Floats, Any] | None:
        """The optimal columns at these arc costs and a state, or None to hand over."""

    @abstractmethod
    def _arc_steps(self, state: Any, costs: Floats, arcs: Ints, moves: Floats) -> ArcSteps:
        """For each k, the steps as the cost of ``arcs[k]`` moves by less than ``moves[k]``."""

    def _flow_form(self) -> StandardForm:
        """The form that holds the network."""
        return self.form

    def _new_backup(self) -> Engine:
        return build_engine(self.form, self.options, "highs")

    def restart(self, start: Optimum) -> None:
        if isinstance(start.state, _HandedOver):
            self._ask(lambda backup: backup.restart(start.state.optimum))
        else:
            self._backup = None

    def solve(self, costs: Floats) -> Optimum:
        arc_costs = self._arc_costs(costs)
        found = self._optimise(arc_costs) if np.isfinite(arc_costs).all() else None
        if found is None:
            optimum = self._ask(lambda backup: backup.solve(costs))
            return replace(optimum, state=_HandedOver(optimum))
        self.solves += 1
        x, state = found
        return Optimum(costs.copy(), x, self.form.exposure_at(x), state)

    def sensitivity(self, at: Optimum) -> Sensitivity:
        if isinstance(at.state, _HandedOver):
            return self._ask(lambda backup: backup.sensitivity(at.state.optimum))
        general = build_engine(self.form, self.options, "highs")
        found = general.solve(at.costs)
        sensitivity = general.sensitivity(found)
        self.solves += general.solves
        if np.allclose(found.x, at.x, rtol=1e-9, atol=self.network.rounding):
            return sensitivity
        # Tied optima share their duals, but not their cost ranges.
        index, reach = np.arange(len(at.costs)), np.full(len(at.costs), typical(at.costs))
        down, up = reach.copy(), reach.copy()
        for room, moves in ((down, -reach), (up, reach)):
            steps, _ = self._steps(at, index, moves)
            np.minimum.at(room, steps.query, steps.distance)
        return replace(sensitivity, cost_low=at.costs - down, cost_high=at.costs + up)

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        if isinstance(at.state, _HandedOver):
            return self._ask(lambda backup: backup.probe(at.state.optimum, index, values))
        moves = values - at.costs[index]
        steps, unsure = self._steps(at, index, moves)
        amounts = np.where(np.isfinite(steps.amount), steps.amount, 0.0)
        answers: Floats = at.y[index] - np.sign(moves) * np.bincount(
            steps.query, amounts, len(index)
        )
        if len(unsure):
            answers[unsure] = super().probe(at, index[unsure], values[unsure])
        return answers

    def breakpoints(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        if isinstance(at.state, _HandedOver):
            return self._ask(lambda backup: backup.breakpoints(at.state.optimum, low, high))
        index, moves = np.tile(np.arange(len(low)), 2), np.r_[low - at.costs, high - at.costs]
        steps, unsure = self._steps(at, index, moves)
        searched = np.zeros(len(low), dtype=bool)
        searched[index[unsure]] = True
        rest = Steps.collect([])
        if len(unsure):
            rest = super().breakpoints(at, *np.where(searched, [low, high], at.costs))
        known = ~searched[index[steps.query]]
        query, distance, amount = steps.query[known], steps.distance[known], steps.amount[known]
        return Steps(
            np.r_[index[query], rest.index],
            np.r_[at.costs[index[query]] + np.copysign(distance, moves[query]), rest.cost],
            np.r_[amount, rest.drop],
        )

    def _steps(self, at: Optimum, index: Ints, moves: Floats) -> tuple[ArcSteps, Ints]:
        """The steps of the exposures, and the queries that only further solves can answer.

        A cost that lies on k arcs changes nothing while each of them alone could take k times its
        move, because the costs at which a solution is optimal form a convex set. The steps of such
        a cost mark the end of that guarantee.
        """
        weights = _arc_weights(self._flow_form())
        moved = np.flatnonzero(moves)
        entries = weights[index[moved]]
        count = np.diff(entries.indptr)
        query, count = np.repeat(moved, count), np.repeat(count, count)
        rate = entries.data * count
        arcs = entries.indices.astype(np.int64)
        entry, distance, amount = self._arc_steps(
            at.state, self._arc_costs(at.costs), arcs, moves[query] * rate * _SHORT
        )
        size = np.abs(rate[entry])
        unsure = np.unique(query[entry[(count[entry] > 1) | np.isinf(amount)]])
        return ArcSteps(query[entry], distance / size, amount * size), unsure

    def _arc_costs(self, costs: Floats) -> Floats:
        return self.network.arc_costs(self.form.column_costs(costs))

    def _ask(self, question: Callable[[Engine], Answer]) -> Answer:
        backup = self._backup = self._backup or self._new_backup()
        before = backup.solves
        try:
            return question(backup)
        finally:
            self.solves += backup.solves - before


@once_per_form
def _arc_weights(form: StandardForm) -> Sparse:
    """The exposure that a unit of flow on each arc takes: costs by arcs."""
    network = find_network(form)
    assert network is not None
    return sp.csr_array(form.exposure[:, network.column] @ sp.diags_array(network.unit))
