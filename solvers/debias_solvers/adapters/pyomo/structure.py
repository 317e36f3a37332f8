"""Checks what a model is made of, before any expression is read."""

from __future__ import annotations

from typing import Any

from pyomo.core import Block, Constraint, Objective, Suffix
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent

from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.refusals import OWN_SOLVER
from debias_solvers.errors import ModelError


def _transform(name: str) -> str:
    return f"Transform the model first: TransformationFactory('{name}').apply_to(model)."


_SOS = f"Write it with binary variables (in a Piecewise, pw_repn='INC'), or {OWN_SOLVER}."
_FIXES = {
    "SOSConstraint": _SOS,
    "Disjunct": _transform("gdp.bigm"),
    "Disjunction": _transform("gdp.bigm"),
    "LogicalConstraint": _transform("contrib.logical_to_disjunctive"),
    "Complementarity": _transform("mpec.simple_disjunction"),
    "Arc": _transform("network.expand_arcs"),
    "DerivativeVar": _transform("dae.finite_difference"),
    "Integral": _transform("dae.finite_difference"),
}


def checked_objective(model: Any, allow_sos: bool = False) -> Any:
    """The one active objective of a model whose every active part is algebraic."""
    if not isinstance(model, BlockData):
        raise ModelError(
            "Models of pyomo.kernel cannot be read. Pass a pyomo.environ.ConcreteModel."
        )
    if not model.parent_component().is_constructed():
        raise ModelError(
            f"The AbstractModel '{model.name}' has no data yet. Pass model.create_instance(data)."
        )
    for component in model.component_objects(active=True):
        kind = component.ctype.__name__
        if component.ctype is Suffix and component.local_name == "sosno" and len(component):
            raise ModelError(f"{describe(component)} declares SOS constraints. Use SOSConstraint.")
        if component.ctype in (Block, Constraint, Objective, Suffix):
            continue
        if isinstance(component, ActiveComponent):
            if not any(part.active for part in component.values()):
                continue
        elif kind not in _FIXES:
            continue
        if not (allow_sos and kind == "SOSConstraint"):
            fix = _FIXES.get(kind, "Transform it into ordinary constraints, or deactivate it.")
            raise ModelError(f"{describe(component)} is not an ordinary constraint. {fix}")
    objectives = list(model.component_data_objects(Objective, active=True))
    if not objectives:
        raise ModelError("The model has no active objective. Add an Objective, or activate one.")
    if len(objectives) > 1:
        names = ", ".join(f"'{objective.name}'" for objective in objectives[:5])
        raise ModelError(
            f"The model has {len(objectives)} active objectives ({names}). Call deactivate() on "
            "all but one."
        )
    return objectives[0]
