"""A model as a flow network, and the walks that the network engines share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Network:
    """Flows between 0 and ``capacity``, with outflow minus inflow equal to each node's ``supply``.

    The last node is the outside. It closes the arcs that stand in fewer than two rows, and the
    slack arcs of inequalities. Slack arcs come last and cost nothing. Arc k before them is a
    column: ``x[column[k]] = anchor[column[k]] + unit[k] * flow[k]``. Other columns are fixed.
    """

    tail: Ints
    head: Ints
    capacity: Floats
    supply: Floats
    column: Ints
    unit: Floats
    anchor: Floats

    @property
    def n_nodes(self) -> int:
        return len(self.supply)

    @property
    def n_arcs(self) -> int:
        return len(self.tail)

    @cached_property
    def rounding(self) -> float:
        """An amount of flow that rounding alone can leave."""
        return 1e-15 * float(np.abs(self.supply).sum())

    @cached_property
    def _flows_are_columns(self) -> bool:
        whole = len(self.column) == len(self.anchor)
        return whole and bool((self.unit == 1).all()) and not self.anchor.any()

    def arc_costs(self, column_costs: Floats) -> Floats:
        costs = column_costs if self._flows_are_columns else column_costs[self.column] * self.unit
        slacks = self.n_arcs - len(costs)
        return np.concatenate([costs, np.zeros(slacks)]) if slacks else costs

    def columns(self, arcs: Ints, flow: Floats | float) -> Floats:
        """``x`` when these arcs, none of them a slack, carry ``flow`` and the others nothing."""
        x = self.anchor.copy()
        x[self.column[arcs]] += self.unit[arcs] * flow
        return x


class ArcSteps(NamedTuple):
    """Answers to queries, each of which moves the cost of one arc in one direction.

    The arc of ``query[k]`` gains or loses ``amount[k] > 0`` of flow once its cost has moved by
    ``distance[k]``. An infinite amount means that only a solve can tell from there on.
    """

    query: Ints
    distance: Floats
    amount: Floats

    @classmethod
    def join(cls, *parts: ArcSteps) -> ArcSteps:
        empty = np.empty(0, dtype=int), np.empty(0), np.empty(0)
        query, distance, amount = map(np.concatenate, zip(empty, *parts, strict=True))
        return cls(query, distance, amount)


def offsets(node: Ints, n_nodes: int) -> Ints:
    """Where each node's items start, once they are sorted by node."""
    return np.concatenate([[0], np.cumsum(np.bincount(node, minlength=n_nodes))])


def climb(parent: Ints, factor: Floats | None = None) -> Ints:
    """Each node's root in a forest whose roots are their own parents, by pointer jumping.

    ``factor``, which is 1 at the roots, becomes the product of the factors on the way.
    """
    while not np.array_equal(above := parent[parent], parent):
        if factor is not None:
            factor *= factor[parent]
        parent = above
    return parent
