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
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.quad_form import QuadForm

from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.knowns import Holds, Knowns, check_leaves
from debias_solvers.adapters.cvxpy.refusals import not_dcp, not_finite, not_linear, wrong_curvature
from debias_solvers.adapters.cvxpy.terms import Terms, check_size
from debias_solvers.adapters.cvxpy.tracer import Slots, Tracer
from debias_solvers.adapters.matrices import to_csr
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.form import is_identity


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
        hessians: In their place, pairs of a Variable and the Hessian of a quadratic form in it.
            These are the usual risk and ridge terms, which need no compiler.
    """

    def __init__(
        self, objective: Any, parameters: Sequence[Any], knowns: Knowns, atoms: Atoms, slots: Slots
    ) -> None:
        self.sense: Literal[1, -1] = -1 if isinstance(objective, cp.Maximize) else 1
        self.costs = Slots(parameters)
        self.nonlinear: list[Any] = []
        self.hessians: list[tuple[Any, Sparse]] = []
        self._knowns, self._atoms, self._slots = knowns, atoms, slots
        self._n_products = 0
        self._head = Tracer(knowns, atoms, slots, self._stop_in_head)
        self._cost = Tracer(knowns, atoms, self.costs, self._stop_in_cost)
        self._decision = Tracer(knowns, atoms, slots, self._stop_in_decision)
        self._head.trace(objective.expr, Terms.each(1))

    def linear(self) -> Linear:
        _, slot, weight = self._head.terms()
        certain = np.bincount(slot, weight, self._slots.size).astype(float, copy=False)
        constant, size = float(self._head.offsets(1)[0]), self.costs.size
        if self._n_products:
            jacobian, a0 = self._cost.result(self._n_products)
            decisions, b0 = self._decision.result(self._n_products)
            check_size(int(np.diff(jacobian.indptr).astype(int) @ np.diff(decisions.indptr)))
            by_cost = jacobian.T.tocsr()
            loading = decisions if is_identity(by_cost) else by_cost @ decisions
            loading.sort_indices()
            if a0.any():
                certain, constant = certain + a0 @ decisions, constant + float(a0 @ b0)
            found = Linear(loading, by_cost @ b0, certain, constant)
        else:
            found = Linear(sp.csr_array((size, len(certain))), np.zeros(size), certain, constant)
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
        if not weights.any():
            return
        weights = self.sense * weights
        if (matrix := self._matrix_of(node)) is not None:
            if not (node.is_convex() if weights[0] > 0 else node.is_concave()):
                raise wrong_curvature(node)
            hessian = to_csr(weights[0] * (matrix + matrix.T))
            if not np.isfinite(hessian.data).all():
                raise not_finite("the objective")
            self.hessians.append((node.args[0], hessian))
            return
        term = cp.sum(cp.multiply(weights.reshape(node.shape), node))
        if not term.is_convex():
            raise wrong_curvature(node)
        self.nonlinear.append(term)

    def _matrix_of(self, node: Any) -> Any:
        """P, where the node is ``x'Px`` for a Variable x, and else None."""
        if not isinstance(node, QuadForm | cp.quad_over_lin) or node.size != 1:
            return None
        x, other = node.args
        if not isinstance(x, cp.Variable) or self._knowns.holds(other):
            return None
        value = self._knowns.value(other)
        if isinstance(node, QuadForm):
            return value
        return sp.eye_array(x.size, format="csr") / value.item() if value > 0 else None


def _check(node: Any) -> None:
    check_leaves(node)
    if not node.is_dcp():
        raise not_dcp(node)
