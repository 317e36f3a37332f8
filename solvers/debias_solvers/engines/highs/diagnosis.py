"""Says why a form has no optimum. Presolve in HiGHS confuses infeasible with unbounded."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.failures import infeasible, unbounded
from debias_solvers.engines.highs.session import Session, Status
from debias_solvers.engines.rays import directions
from debias_solvers.errors import SolveError


def diagnose(session: Session, column_costs: Floats) -> SolveError:
    """The error for a session that could not prove an optimum at these costs."""
    ending = session.highs.modelStatusToString(session.highs.getModelStatus())
    stalled = session.highs.getModelStatus() == Status.kIterationLimit
    session.reset()
    status = session.attempt_cold()  # the costs are now zero
    if status == Status.kUnknown:
        status = session.attempt_cold(solver="ipm")
    if status == Status.kInfeasible:
        return infeasible()
    if not stalled and len(ray := _ray(session, column_costs)):
        return unbounded(session.form, ray)
    return SolveError(
        f"HiGHS ended with status '{ending}', from cold too. Very large or very small "
        "coefficients are the usual cause: change their units."
    )


def _ray(session: Session, column_costs: Floats) -> Ints:
    """The columns of a feasible direction that lowers the objective for ever, if one exists."""
    cone, unit = directions(session.form), session.column_unit
    box = replace(cone, lower=np.maximum(cone.lower, -unit), upper=np.minimum(cone.upper, unit))
    search = Session(box, session.options)
    search.set_costs(column_costs)
    if search.attempt() != Status.kOptimal or search.highs.getObjectiveValue() > -1e-10:
        return np.empty(0, int)
    return np.flatnonzero(np.abs(search.columns() / unit) > 1e-7)
