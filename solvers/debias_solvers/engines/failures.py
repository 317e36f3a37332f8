"""What every engine says when a solve has no optimum to give."""

from __future__ import annotations

from debias_solvers.arrays import Ints
from debias_solvers.errors import InfeasibleError, SolveError, UnboundedError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

NAMED = 8  # variables listed in a message


def infeasible() -> InfeasibleError:
    return InfeasibleError(
        "The model is infeasible: no decision satisfies all its constraints and bounds. "
        "Relax or correct one of them."
    )


def unbounded(form: StandardForm, ray: Ints) -> UnboundedError:
    names = ", ".join(form.column_name(j) for j in ray[:NAMED])
    more = f" and {len(ray) - NAMED} more" if len(ray) > NAMED else ""
    return UnboundedError(
        f"The model is unbounded at these costs: the objective improves without limit "
        f"along {names}{more}. Bound these variables, or keep the costs in their known "
        "range with cost_bounds=(low, high)."
    )


def timed_out(options: SolverOptions) -> SolveError:
    return SolveError(
        f"A solve reached the time limit of {options.time_limit:g} s before it proved "
        "optimality. Raise time_limit, or allow an integer model a gap."
    )
