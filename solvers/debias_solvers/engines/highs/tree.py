"""A short branch and bound on the warm relaxation, for forms whose relaxation is nearly exact.

HiGHS starts each integer solve from nothing, which costs more than dozens of warm nodes.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.failures import timed_out
from debias_solvers.engines.highs.session import Session, Status
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

NODES = 500  # to a search
LARGE = 20_000  # entries, past which nodes are dear and a search gets a fifth as many
WHOLE = 1e-9  # distance from an integer
TIE = 1e-10  # relative difference between objectives


class Tree:
    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        self.session = Session(replace(form, integer=np.zeros_like(form.integer)), options)
        self.integer = np.flatnonzero(form.integer)
        self.bounds = np.array([form.lower, form.upper])[:, self.integer]

    def relax(self, column_costs: Floats, **settings: str) -> Floats | None:
        """An optimum of the relaxation, if it has one."""
        self.session.set_costs(column_costs)
        self.session.set_bounds(self.integer, *self.bounds)
        solved = self.session.attempt(**settings) == Status.kOptimal
        return self.session.columns() if solved else None

    def search(self, column_costs: Floats, best: Floats | None) -> tuple[Floats | None, bool]:
        """After ``relax``: the best solution known, and whether it is proven optimal."""
        session, pending = self.session, [(self.bounds, -np.inf)]
        cutoff = np.inf if best is None else cutoff_below(column_costs, best)
        weight = np.abs(column_costs[self.integer]) + 1e-3 * session.cost_unit
        deadline = time.monotonic() + (session.options.time_limit or np.inf)
        for node in range(NODES // 5 if session.matrix.nnz > LARGE else NODES):
            if time.monotonic() > deadline:
                raise timed_out(session.options)
            bounds = pending.pop()[0]
            if node:
                session.set_bounds(self.integer, *bounds)
                session.attempt(objective_bound=cutoff / session.cost_unit)
            status = session.highs.getModelStatus()
            if status not in (Status.kOptimal, Status.kInfeasible, Status.kObjectiveBound):
                break
            if status == Status.kOptimal and (value := session.objective()) < cutoff:
                x = session.columns()
                values = x[self.integer].clip(*bounds)
                distance = np.abs(values - values.round())
                if distance.max() <= WHOLE:
                    best, cutoff = x, cutoff_below(column_costs, x)
                    pending = [(box, bound) for box, bound in pending if bound < cutoff]
                else:
                    # A column stays where one step from it costs more than there is to gain.
                    held = np.abs(session.duals()[1][self.integer]) > cutoff - value
                    bounds = np.where(held & (distance <= WHOLE), values.round(), bounds)
                    # Settle the dearest doubts first, and dive toward the nearer integer.
                    k = np.where(distance > WHOLE, distance * weight, -1).argmax()
                    down, up = bounds.copy(), bounds.copy()
                    down[1, k], up[0, k] = np.floor(values[k]), np.ceil(values[k])
                    children = (down, up) if values[k] % 1 > 0.5 else (up, down)
                    pending += [(child, value) for child in children]
            if not pending:
                return best, best is not None
        return best, False


def cutoff_below(column_costs: Floats, x: Floats) -> float:
    """An objective below this one beats ``x`` by more than rounding."""
    terms = column_costs * x
    return float(terms.sum() - TIE * np.abs(terms).sum())
