"""Shortest paths with rows that every path obeys unless it loops, such as "visit a node once"."""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Engine
from debias_solvers.engines.network.detection import find_network, without_closed_arcs
from debias_solvers.engines.network.graph import ArcSteps, Network
from debias_solvers.engines.network.path import ShortestPath
from debias_solvers.engines.presolve import ROUNDING, Presolved, once_per_form
from debias_solvers.engines.registry import build_engine
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions


@once_per_form
def _balances(form: StandardForm) -> StandardForm | None:
    """The form with its equalities alone, where those are a path and the rest forbid only loops."""
    tidy = None if form.curved else without_closed_arcs(form)
    if tidy is None or (equal := tidy.row_lower == tidy.row_upper).sum() < 2 or equal.all():
        return None
    balances = tidy.keeping(form, equal)
    network, trip = find_network(balances), ShortestPath._plan_for(balances)
    if network is None or trip is None:
        return None
    return (
        balances if _forbid_only_loops(tidy, np.flatnonzero(~equal), network, trip.load) else None
    )


def _forbid_only_loops(tidy: Presolved, which: Ints, network: Network, load: float) -> bool:
    """A path takes at most one arc into a node, out of it, or between it and another node."""
    rows = tidy.rows[which]
    on_arcs = rows[:, network.column]
    if not np.diff(on_arcs.indptr).all():
        return False
    first, arc = on_arcs.indptr[:-1], on_arcs.indices

    def extremes(values: Floats | Ints) -> Floats:
        return np.array([pick.reduceat(values, first) for pick in (np.minimum, np.maximum)])

    tail, head = network.tail[arc], network.head[arc]
    pair = np.minimum(tail, head) * network.n_nodes + np.maximum(tail, head)
    single = np.any([np.equal(*extremes(key)) for key in (tail, head, pair)], axis=0)
    least, most = extremes(on_arcs.data * network.unit[arc] * load)
    empty, slack = rows @ network.anchor, ROUNDING * np.maximum(-least, most)
    above = empty + np.minimum(least, 0) >= tidy.row_lower[which] - slack
    below = empty + np.maximum(most, 0) <= tidy.row_upper[which] + slack
    return bool((single & above & below).all())


class SimplePath(ShortestPath):
    """Ignores those rows while no loop can pay, and hands over to a general engine otherwise."""

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return None if _balances(form) is None else cls(form, options)

    def _flow_form(self) -> StandardForm:
        return _balances(self.form) or self.form

    def _new_backup(self) -> Engine:
        return build_engine(self.form, self.options, "highs")

    def _arc_steps(self, state: Ints, costs: Floats, arcs: Ints, moves: Floats) -> ArcSteps:
        room = costs[arcs]
        negative = (room + moves < 0) & (not self.plan.acyclic)
        steps = super()._arc_steps(state, costs, arcs, np.where(negative, -room, moves))
        query = np.flatnonzero(negative)
        return ArcSteps.join(steps, ArcSteps(query, room[query], np.full(len(query), np.inf)))
