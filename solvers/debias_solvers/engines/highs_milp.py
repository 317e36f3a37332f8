"""Any mixed-integer linear program, by branch and bound in HiGHS."""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.highs_session import Session
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions


class HighsMILP(Engine):
    name = "highs-milp"

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        self.session = Session(form, options, mip_heuristic_run_feasibility_jump=False)

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return cls(form, options) if form.integer.any() and not form.curved else None

    def solve(self, costs: Floats) -> Optimum:
        form = self.form
        self.session.highs.clearSolver()
        self.session.set_costs(form.column_costs(costs))
        self.solves += 1
        x = np.clip(self.session.run(), form.lower, form.upper)
        x[form.integer] = np.round(x[form.integer]) + 0.0
        return Optimum(costs.copy(), x, form.exposure_at(x))
