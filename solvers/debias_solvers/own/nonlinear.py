"""Reads a Pyomo model that has SOS constraints or nonlinear terms.

Each nonlinear term gets a column, whose value is the term's. That makes the objective and the rows
a standard form like any other. What the form cannot say, the terms' formulas and the SOS
constraints, is copied into a small model of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import DivisionExpression, ProductExpression
from pyomo.core.expr.visitor import ExpressionReplacementVisitor
from scipy import sparse

from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.pyomo import assemble
from debias_solvers.adapters.pyomo.constraints import Constraints
from debias_solvers.adapters.pyomo.costs import find_uncertain
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.objective import expose, symbols_of
from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial
from debias_solvers.adapters.pyomo.quadratics import quadratic_terms
from debias_solvers.adapters.pyomo.structure import checked_objective
from debias_solvers.form import StandardForm


class _NonlinearExpander(Expander):
    """Where the plain expander refuses a term, this one gives it a stand-in variable."""

    def __init__(self, costs: Any, exposed: Any) -> None:
        super().__init__(costs, exposed)
        self.formulas: dict[int, Any] = {}  # by id of the stand-in

    def add(self, out: Polynomial, expression: Any, owner: Any) -> None:
        polynomial = Polynomial()
        super().add(polynomial, expression, owner)
        is_row = owner.ctype is pyo.Constraint
        if is_row and polynomial.degree == 2 and self.first_cost(polynomial) is None:
            self._add_formula(out, 1.0, ONE, expression)
        else:
            out.add(1.0, polynomial)

    def _nonlinear(self, out: Polynomial, scale: float, node: Any, parts: list[Polynomial]) -> None:
        if not scale:
            return
        costly = [k for k, part in enumerate(parts) if self.first_cost(part) is not None]
        if not costly:
            self._add_formula(out, scale, ONE, node)
        elif isinstance(node, ProductExpression) and len(costly) == 1:
            self._distribute(out, scale, parts[costly[0]], node.args[1 - costly[0]], node)
        elif isinstance(node, DivisionExpression) and costly == [0]:
            self._distribute(out, scale, parts[0], 1 / node.args[1], node)
        else:
            super()._nonlinear(out, scale, node, parts)

    def _distribute(
        self, out: Polynomial, scale: float, costly: Polynomial, factor: Any, node: Any
    ) -> None:
        """Add ``costly * factor`` term by term, so that each cost multiplies one stand-in."""
        terms = [(s, ONE, c) for s, c in zip(*costly.homogeneous(), strict=True)]
        terms += zip(*(part.tolist() for part in quadratic_terms(costly, self._owner)), strict=True)
        for one, other, weight in terms:
            if max(one, other) < ONE:
                super()._nonlinear(out, scale, node, [costly])
            variables = (self.variables[s] for s in (one, other) if s > ONE)
            formula = math.prod((self.formulas.get(id(v), v) for v in variables), start=factor)
            self._add_formula(out, scale * weight, min(one, other, ONE), formula)

    def _add_formula(self, out: Polynomial, weight: float, cost: int, formula: Any) -> None:
        column = self.auxiliary()
        self.formulas[id(self.variables[column])] = formula
        coefficient = Polynomial(weight) if cost == ONE else Polynomial.of(cost, weight)
        out.add_multiple(coefficient, column)


class _Copier(ExpressionReplacementVisitor):  # type: ignore[misc]
    """Copies a formula onto other variables. Every other leaf becomes its number."""

    def beforeChild(self, node: Any, child: Any, index: int) -> Any:
        if hasattr(child, "args"):
            return True, None
        copy = self.substitute.get(id(child))
        return False, pyo.value(child) if copy is None else copy


def read_nonlinear(model: Any, uncertain: Any) -> tuple[Reading, Any]:
    """The reading, and a model with a variable ``x[j]``, or else a ``term[j]``, for each column."""
    objective = checked_objective(model, allow_sos=True)
    items = find_uncertain(model, objective, uncertain)
    expander = _NonlinearExpander(*symbols_of(items))
    polynomial = expander.expand(objective.expr, objective)
    sets = list(model.component_data_objects(pyo.SOSConstraint, active=True))
    for sos in sets:
        for variable in sos.get_variables():
            expander.expand(variable, sos)
    constraints = Constraints(expander)
    constraints.read(model)
    terms, blocks = expose(polynomial, expander, items, objective)
    form, binding = assemble(model, objective, terms, constraints, expander, convex=False)
    extras = _extras(form, list(binding.variables), expander.formulas, sets)
    if len(extras.term) and form.quadratic is None:
        # The solution may move smoothly with the costs, so the form must count as curved.
        form = replace(form, quadratic=sparse.csc_array((form.n_columns, form.n_columns)))
    return Reading(form, blocks, binding), extras


def _extras(
    form: StandardForm, variables: list[Any], formulas: dict[int, Any], sets: list[Any]
) -> Any:
    extras = pyo.ConcreteModel()
    # A term that only stands inside other terms needs no formula of its own.
    used = form.linear != 0
    for matrix in (form.exposure, form.rows, form.quadratic):
        if matrix is not None:
            used[matrix.indices] = True
    is_term = used & np.array([id(variable) in formulas for variable in variables], dtype=bool)
    extras.x = pyo.Var(np.flatnonzero(~is_term).tolist())
    for j, variable in extras.x.items():
        variable.bounds = float(form.lower[j]), float(form.upper[j])
        if form.integer[j]:
            variable.domain = pyo.Binary if variable.bounds == (0, 1) else pyo.Integers
        else:
            variable.set_value(variables[j].value, skip_validation=True)  # the starting point
    copies = {id(variables[j]): variable for j, variable in extras.x.items()}
    copy = _Copier(copies).walk_expression
    extras.term = pyo.Expression(np.flatnonzero(is_term).tolist())
    for j, term in extras.term.items():
        term.set_value(copy(formulas[id(variables[j])]))
    extras.pinned = pyo.VarList()
    for k, sos in enumerate(sets):
        members, weights = [], []
        for variable, weight in sos.get_items():
            if id(variable) not in copies:
                copies[id(variable)] = extras.pinned.add()
                copies[id(variable)].bounds = variable.value, variable.value
            members.append(copies[id(variable)])
            weights.append(pyo.value(weight))
        extras.add_component(f"members{k}", pyo.Reference(members))
        constraint = pyo.SOSConstraint(
            var=extras.component(f"members{k}"), weights=dict(enumerate(weights)), sos=sos.level
        )
        extras.add_component(f"sos{k}", constraint)
    return extras
