"""The errors that several parts of the reader raise."""

from __future__ import annotations

from typing import Any

from pyomo.core import Objective

from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.polynomials import MAX_TERMS
from debias_solvers.errors import ModelError, SizeError

OWN_SOLVER = "run a Pyomo solver that takes it, by passing solver="


def excerpt(expression: Any) -> str:
    text = str(expression)
    return text if len(text) <= 80 else f"{text[:77]}..."


def nonlinear(term: Any, owner: Any) -> ModelError:
    return ModelError(
        f"{describe(owner)} has the nonlinear term {excerpt(term)}. Write it with linear or "
        f"convex quadratic terms, or {OWN_SOLVER}."
    )


def nonlinear_in_cost(cost: Any, term: Any, owner: Any) -> ModelError:
    if owner.ctype is not Objective:
        return cost_outside_objective(cost, owner)
    return ModelError(
        f"The uncertain '{cost.name}' stands in the term {excerpt(term)} of {describe(owner)}. "
        "The objective must be linear in an uncertain cost: make the whole coefficient the "
        "uncertain Param, or pass the variable as uncertain=. If the cost only multiplies a "
        f"nonlinear expression, bound that by a new variable, or {OWN_SOLVER}."
    )


def cost_outside_objective(cost: Any, owner: Any) -> ModelError:
    return ModelError(
        f"The uncertain '{cost.name}' also stands in {describe(owner)}, but constraints and bounds "
        "must be certain. If it only defines a total for the objective, write its expression in "
        "the Objective instead. Otherwise give it a Param of its own, or pass the variable as "
        "uncertain= to treat only the objective's coefficients as uncertain."
    )


def not_convex(owner: Any) -> ModelError:
    return ModelError(
        f"{describe(owner)} is nonlinear and not convex. Quadratic terms must be convex when "
        "minimised or bounded above, concave when maximised or bounded below, and stand in no "
        "equality; a bound t**2 needs a non-negative t. Check their signs and that a covariance is "
        "positive semidefinite, or "
        f"{OWN_SOLVER}."
    )


def not_finite(owner: Any) -> ModelError:
    return ModelError(
        f"{describe(owner)} has a coefficient that is NaN or infinite. Correct the data behind "
        "it. To forbid a choice, fix its variable at 0."
    )


def too_long(owner: Any) -> SizeError:
    return SizeError(
        f"The products in {describe(owner)} multiply out to more than {MAX_TERMS:,} terms. Set a "
        "new variable equal to each long sum, and multiply those."
    )
