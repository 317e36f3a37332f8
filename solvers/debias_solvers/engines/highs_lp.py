"""Any linear program, by warm simplex solves in HiGHS."""

from __future__ import annotations

from typing import Self

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum, Sensitivity
from debias_solvers.engines.highs_session import Session
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions


class HighsLP(Engine):
    name = "highs-lp"

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        self.session = Session(form, options)

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return None if form.curved or form.integer.any() else cls(form, options)

    def restart(self, start: Optimum) -> None:
        self.session.set_basis(start.state)

    def solve(self, costs: Floats) -> Optimum:
        self.session.set_costs(self.form.column_costs(costs))
        self.solves += 1
        x = np.clip(self.session.run(), self.form.lower, self.form.upper)
        return Optimum(costs.copy(), x, self.form.exposure_at(x), self.session.basis(x))

    def sensitivity(self, at: Optimum) -> Sensitivity:
        self.restart(at)
        self.session.set_costs(self.form.column_costs(at.costs))
        self.session.run()
        return Sensitivity(*self.session.duals(), at.costs, at.costs)
