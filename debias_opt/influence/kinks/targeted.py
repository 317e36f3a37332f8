"""A model of hinges under limits on the samples' mean, such as a target return."""

from __future__ import annotations

import numpy as np

from debias_opt.influence.kinks.hinges import Hinges
from debias_opt.influence.kinks.kinked import Kinked
from debias_opt.influence.kinks.pivoting import FREE, Corner
from debias_opt.influence.kinks.working_set import Solved, WorkingSet
from debias_solvers.adapters.loss.limits import Limits
from debias_solvers.arrays import Floats


class Targeted(Kinked):
    """``hinges`` lacks those limits. A batch adds them once for the fit, whose corner may rest on
    them, and once for each of its members. A member gives weight to its own alone."""

    shares_refits = False

    def __init__(self, hinges: Hinges, signature: Floats, limits: Limits) -> None:
        super().__init__(hinges, limits.model.counts, signature)
        self._limits = limits

    def _optimise(self, weights: Floats, start: Corner, tilt: Floats | float = 1.0) -> Solved:
        form, before, count = self._limits.model.form, self._limits.model.weights, len(weights)
        changes = np.vstack([before, weights]) - before
        rules, limit = [], []
        for table, rows in self._limits.means:
            moved = (changes @ table.data) @ self.hinges.basis
            fitted = (form.rows[rows] @ self.hinges.basis).toarray()
            for row, base, factor in zip(
                rows, fitted, table.multiples(form.rows[rows]), strict=True
            ):
                for sign, bound in ((1, form.row_upper[row]), (-1, form.row_lower[row])):
                    if np.isfinite(bound):
                        rules.append(sign * (base + factor * moved))
                        limit.append(sign * bound)
        added = np.hstack(rules).reshape(-1, len(self.hinges.unit))
        solver = WorkingSet(self.hinges.with_rules(added, np.tile(limit, count + 1)), self._reach)
        objective = solver.objective(weights * tilt)
        own = np.eye(count, count + 1, 1).repeat(len(limit), axis=1)
        objective.weights[:, FREE - len(added) : FREE] *= own
        solved = solver.solve(objective, start)
        if count == 1:  # this may be the fit, so name its limits as a later batch will
            slots = solved.corner.slots
            slots[slots >= len(self.hinges.offset) - 1 + len(limit)] -= len(limit)
        return solved
