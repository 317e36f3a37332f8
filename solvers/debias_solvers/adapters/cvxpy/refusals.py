"""Why a CVXPY problem cannot be read, in words that point at the offending part."""

from __future__ import annotations

import textwrap
from typing import Any

import cvxpy as cp
import numpy as np

from debias_solvers.errors import ModelError


def show(thing: Any) -> str:
    """An expression or constraint, short enough for a message."""
    if not isinstance(thing, cp.Expression | cp.Constraint | cp.Minimize | cp.Maximize):
        return f"a {type(thing).__name__}"
    with np.printoptions(threshold=6, edgeitems=2, precision=3):
        return textwrap.shorten(str(thing), 160, placeholder=" ...")


def refuse_complex(leaf: Any) -> None:
    if leaf.is_complex():
        raise ModelError(
            f"{show(leaf)} is complex. Write the model in its real and imaginary parts."
        )


def not_finite(place: str) -> ModelError:
    return ModelError(
        f"The data in {place} hold NaN or infinity, or divide by zero. Use finite numbers: "
        "infinity may only stand for an absent bound. To forbid a choice, fix its variable at 0."
    )


def also_in_constraint(cost: Any, place: str) -> ModelError:
    return ModelError(
        f"The uncertain cost {show(cost)} also stands in {place}. Constraints are taken as exact, "
        "so the correction would be wrong. If its use there is certain, give it a separate "
        "Parameter or plain numbers."
    )


def not_linear(part: Any) -> ModelError:
    return ModelError(
        f"The objective is not linear in the uncertain cost: see {show(part)}. Write that term as "
        "a cost times an expression in the variables, with @, * or cp.multiply, or pass the "
        "variable as uncertain= to mean its linear coefficients."
    )


def not_dcp(part: Any) -> ModelError:
    """Names the smallest piece of ``part`` that breaks the rules."""
    for arg in part.args:
        if not arg.is_dcp():
            return not_dcp(arg)
    return ModelError(
        f"{show(part)} does not follow CVXPY's convexity (DCP) rules. Rewrite it so that "
        "problem.is_dcp() holds."
    )


def wrong_curvature(term: Any) -> ModelError:
    return ModelError(
        f"The term {show(term)} does not keep the objective convex (DCP). To minimise, convex "
        "terms need non-negative weights or costs, and concave terms non-positive ones. To "
        "maximise, it is the other way round."
    )
