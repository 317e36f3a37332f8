"""Takes a CVXPY objective apart into uncertain costs, certain linear terms and the rest.

An objective that is linear in the costs c is a sum of scalar products ``a(c) * b(x)`` and terms
without c. With one row for each product, ``a = Jc + a0`` and ``b = Bx + b0``, the costs multiply
``J'(Bx + b0)``, and ``a0'(Bx + b0)`` is certain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression

from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.knowns import Holds, Knowns, check_leaves
from debias_solvers.adapters.cvxpy.refusals import not_dcp, not_finite, not_linear, wrong_curvature
from debias_solvers.adapters.cvxpy.terms import Terms, check_size
from debias_solvers.adapters.cvxpy.tracer import Slots, Tracer
from debias_solvers.arrays import Floats, Sparse


@dataclass(frozen=True, eq=False)
class Linear:
    """``c'(loading @ slots + offset) + certain @ slots + constant``, in the user's sense."""

    loading: Sparse
    offset: Floats
    certain: Floats
    constant: float


class Objective:
    """Traces an objective, whose ``parameters`` are the uncertain ones.

    Attributes:
        costs: The slots of those Parameters.
        nonlinear: The convex terms that no uncertain cost touches, to be minimised.
    """

    def __init__(
        self, objective: Any, parameters: Sequence[Any], knowns: Knowns, atoms: Atoms, slots: Slots
    ) -> None:
        self.sense: Literal[1, -1] = -1 if isinstance(objective, cp.Maximize) else 1
        self.costs = Slots(parameters)
        self.nonlinear: list[Any] = []
        self._knowns, self._atoms = knowns, atoms
        self._n_products = 0
        self._head = Tracer(knowns, atoms, slots, self._stop_in_head)
        self._cost = Tracer(knowns, atoms, self.costs, self._stop_in_cost)
        self._decision = Tracer(knowns, atoms, slots, self._stop_in_decision)
        self._head.trace(objective.expr, Terms.each(1))

    def linear(self) -> Linear:
        head, constant = self._head.result(1)
        jacobian, a0 = self._cost.result(self._n_products)
        decisions, b0 = self._decision.result(self._n_products)
        check_size(int(np.diff(jacobian.indptr).astype(int) @ np.diff(decisions.indptr)))
        by_cost = jacobian.T.tocsr()
        found = Linear(
            loading=(by_cost @ decisions).sorted_indices(),
            offset=by_cost @ b0,
            certain=head.toarray()[0] + a0 @ decisions,
            constant=float(constant[0] + a0 @ b0),
        )
        numbers = found.loading.data, found.offset, found.certain, found.constant
        if not all(np.isfinite(part).all() for part in numbers):
            raise not_finite("the objective")
        return found

    def _stop_in_head(self, node: Any, terms: Terms) -> None:
        holds = self._knowns.holds(node)
        if holds == Holds.VARIABLES:
            self._add_nonlinear(node, np.bincount(terms.entry, terms.weight, node.size))
        elif holds == Holds.COSTS:  # as in sum(c), which every decision pays
            products = self._new_products(terms)
            self._cost.trace(node, products)
            self._decision.add(products.row, terms.weight)
        else:
            sides = [self._knowns.holds(arg) for arg in node.args]
            if not isinstance(node, MulExpression) or {*sides} != {Holds.COSTS, Holds.VARIABLES}:
                raise not_linear(node)
            side = sides.index(Holds.COSTS)
            args, terms, entries = self._atoms.factors(node, terms)
            products = self._new_products(terms.at(entries[side]))
            self._cost.trace(args[side], products)
            decisions = Terms(products.row, entries[1 - side], terms.weight)
            self._decision.trace(args[1 - side], decisions)

    def _new_products(self, terms: Terms) -> Terms:
        first = self._n_products
        self._n_products += len(terms.row)
        return Terms(np.arange(first, self._n_products), terms.entry, np.ones(len(terms.row)))

    def _stop_in_cost(self, node: Any, terms: Terms) -> None:
        raise not_linear(node)

    def _stop_in_decision(self, node: Any, terms: Terms) -> None:
        _check(node)
        self._decision.keep(node, terms)

    def _add_nonlinear(self, node: Any, weights: Any) -> None:
        _check(node)
        if not np.isfinite(weights).all():
            raise not_finite("the objective")
        if weights.any():
            term = cp.sum(cp.multiply(self.sense * weights.reshape(node.shape), node))
            if not term.is_convex():
                raise wrong_curvature(node)
            self.nonlinear.append(term)


def _check(node: Any) -> None:
    check_leaves(node)
    if not node.is_dcp():
        raise not_dcp(node)
