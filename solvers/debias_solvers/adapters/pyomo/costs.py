"""Which costs are uncertain, and what the model says about them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyomo.core import Param, Var
from pyomo.core.expr import MonomialTermExpression

from debias_solvers.adapters.base import CostBlock, default_uncertain, listing
from debias_solvers.adapters.pyomo.components import (
    as_component,
    belongs_to,
    declaration,
    default_of,
    describe,
    entries_of,
    is_removed,
    layout_of,
)
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout


@dataclass(frozen=True, eq=False)
class Uncertain:
    """A mutable Param, or a Var that stands for the objective's coefficients on it."""

    component: Any
    layout: Layout
    entries: list[Any]

    @property
    def is_param(self) -> bool:
        return self.component.ctype is Param

    def param_block(self) -> CostBlock:
        """The values that the Param holds, and the range of its declared domain."""
        param = declaration(self.component)
        values = [Param.NoValue if entry is None else entry._value for entry in self.entries]
        for k, label in enumerate(self.layout.labels or [None]):
            if values[k] is Param.NoValue:
                values[k] = default_of(param, label)
        try:
            held = np.array([np.nan if v is Param.NoValue else v for v in values], dtype=float)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"The uncertain {describe(param)} holds something that is not a number ({error}). "
                "Give it numbers only."
            ) from error
        low, high = param.domain.bounds()
        return CostBlock(
            self.layout,
            held,
            -np.inf if low is None else float(low),
            np.inf if high is None else float(high),
        )


def find_uncertain(model: Any, objective: Any, uncertain: Any) -> list[Uncertain]:
    """Check the user's ``uncertain`` argument, or choose for them."""
    listed = uncertain if isinstance(uncertain, list) else [uncertain]
    found = []
    for given in [_only_candidate(objective)] if uncertain is None else listed:
        component = as_component(given)
        if getattr(component, "ctype", None) not in (Param, Var) or not hasattr(component, "model"):
            raise ModelError(
                "uncertain= takes a mutable Param or a Var of the model, not a "
                f"{type(given).__name__}. {_advice(objective)}"
            )
        _check(model, objective, component)
        layout = layout_of(component)
        if not layout.size:
            raise ModelError(f"{describe(component)} has no entries. {_advice(objective)}")
        found.append(Uncertain(component, layout, entries_of(component, layout)))
    if not found:
        raise ModelError(f"uncertain= is empty. {_advice(objective)}")
    if len(found) > 1 or found[0].component.parent_component().is_reference():
        seen = set()
        for entry in (e for item in found for e in item.entries if e is not None):
            if id(entry) in seen:
                raise ModelError(f"uncertain= holds '{entry.name}' twice. List each cost once.")
            seen.add(id(entry))
    return found


def not_in_objective(component: Any, objective: Any) -> ModelError:
    return ModelError(
        f"The uncertain {describe(component)} is not in {describe(objective)}. If it was declared "
        f"anew, declare the objective anew too. {_advice(objective)}"
    )


def _check(model: Any, objective: Any, component: Any) -> None:
    if not belongs_to(component, model):
        raise ModelError(
            f"{describe(component)} belongs to another model, such as the AbstractModel or the "
            "original of a clone. Pass the component of the model that is being solved."
        )
    if component.ctype is Param and not declaration(component).mutable:
        raise ModelError(
            f"{describe(component)} is immutable, so the objective holds only its numbers. Declare "
            f"it with mutable=True, or name the variable that it multiplies. {_advice(objective)}"
        )


def candidates(objective: Any) -> tuple[list[Any], list[Any]]:
    """The mutable Params and the Vars in the objective, each in order of name."""
    owners, named = {}, set()
    level = [objective.expr]
    while level:
        below = []
        for node in level:
            if type(node) is MonomialTermExpression:
                below += node.args
            elif hasattr(node, "args"):
                if node.is_named_expression_type():
                    if id(node) in named:
                        continue
                    named.add(id(node))
                below += node.args
            elif (owner := getattr(node, "_component", None)) is not None:
                owners[id(owner)] = owner
        level = below
    found = sorted((o() for o in owners.values() if not is_removed(o)), key=lambda o: str(o.name))
    params, variables = ([owner for owner in found if owner.ctype is kind] for kind in (Param, Var))
    return params, variables


def _only_candidate(objective: Any) -> Any:
    params, variables = candidates(objective)
    indexed = [param for param in params if param.is_indexed()]
    free = [var for var in variables if not all(v.fixed for v in var.values())] or variables
    return default_uncertain(indexed, free, describe)


def _advice(objective: Any) -> str:
    params, variables = candidates(objective)
    names = [describe(component) for component in params + variables]
    if not names:
        return f"{describe(objective)} is a constant: write the costs into it."
    return (
        f"Pass uncertain= one of {listing(names)}, or a list of them. A Var stands for the "
        "objective's coefficients on it."
    )
