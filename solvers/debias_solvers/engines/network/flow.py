"""Transport and minimum-cost flow, by warm network simplex solves."""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.network.base import NetworkEngine, planner
from debias_solvers.engines.network.graph import ArcSteps, Network
from debias_solvers.engines.network.residual import Residual, cycle_steps
from debias_solvers.engines.network.simplex import PRECISION, Tree, feasible_tree, optimise
from debias_solvers.engines.scaling import typical
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

FEWEST_ARCS = 200  # HiGHS finishes thousands of smaller LPs in the time that compiling takes
_COARSEST = 1e-7  # tolerance on reduced costs, relative to a typical cost, that still is a proof


class MinCostFlow(NetworkEngine[Network]):
    name = "min-cost-flow"
    _plan_for = staticmethod(planner(lambda network: network))
    _tree: Tree | None = None

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        small = form.n_columns < FEWEST_ARCS and not form.integer.any()
        return None if small else super().detect(form, options)

    def restart(self, start: Optimum) -> None:
        super().restart(start)
        self._tree = start.state[0] if isinstance(start.state, tuple) else None

    def _optimise(self, costs: Floats) -> tuple[Floats, tuple[Tree, Floats]] | None:
        network = self.network
        tree = feasible_tree(network, costs) if self._tree is None else self._tree.copy()
        potential = None if tree is None else optimise(network, costs, tree)
        if tree is None or potential is None:
            return None
        self._tree = tree
        sample = costs[:: len(costs) // 500 + 1]
        if PRECISION * np.abs(potential).max() > _COARSEST * typical(sample):
            return None
        used = np.flatnonzero(tree.flow[: len(network.column)] > network.rounding)
        flow = np.minimum(tree.flow[used], network.capacity[used])
        return network.columns(used, flow), (tree, potential)

    def _arc_steps(
        self, state: tuple[Tree, Floats], costs: Floats, arcs: Ints, moves: Floats
    ) -> ArcSteps:
        tree, potential = state
        graph = Residual.of(self.network, tree.flow[: len(costs)], costs).reduced(potential)
        return cycle_steps(graph, self.network.n_nodes, arcs, moves)
