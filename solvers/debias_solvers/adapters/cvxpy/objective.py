"""Takes the uncertain costs out of a CVXPY objective.

An objective that is linear in the costs c is an affine function of products ``a(c) * b(x)``.
Each product becomes a fresh Variable, so the compiled coefficients on that Variable are the
weights with which the product enters, whatever sums, slices and scalings lie above it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import MulExpression

from debias_solvers.adapters.cvxpy.snapshot import Snapshot, rebuild, show
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import ModelError


@dataclass(frozen=True, eq=False)
class Product:
    """An elementwise or matrix product of an affine function of the costs with a decision."""

    node: Any  # as the user wrote it
    stand_in: Any
    cost: Any
    decision: Any
    cost_first: bool
    sign: int  # -1 where the user's factor is concave, and ``decision`` is its negative

    def terms(self, weights: Floats) -> tuple[Ints, Ints, Floats]:
        """``(i, j, w)`` with ``weights . product = sum(w * cost[i] * decision[j])``, in C order."""
        left, right = (np.arange(arg.size).reshape(arg.shape) for arg in self.node.args)
        if isinstance(self.node, cp.multiply):
            left, right = left[..., None], right[..., None]
        else:
            # Axes become (..., row, column, the axis summed over), as views.
            left = np.atleast_2d(left)[..., :, None, :]
            right = np.atleast_2d(right.T if right.ndim < 2 else right.swapaxes(-1, -2))
            right = right[..., None, :, :]
        left, right = np.broadcast_arrays(left, right)
        weights = weights.reshape(left.shape[:-1])
        used = weights != 0
        i, j = left[used].ravel(), right[used].ravel()
        w = np.repeat(self.sign * weights[used], left.shape[-1])
        return (i, j, w) if self.cost_first else (j, i, w)


class Splitter:
    """``split`` returns an objective with stand-ins, and gathers the ``products`` they replace.

    An uncertain Variable is replaced only where it enters linearly, so the coefficients on its
    stand-in are those the user wrote, untouched by the compiler's rewriting of other terms.
    """

    def __init__(self, snapshot: Snapshot, stand_ins: Mapping[int, Any]) -> None:
        self._snapshot = snapshot
        self._done: dict[int, Any] = dict(stand_ins)
        self.products: list[Product] = []

    def split(self, node: Any) -> Any:
        if id(node) not in self._done:
            self._done[id(node)] = self._split(node)
        return self._done[id(node)]

    def _split(self, node: Any) -> Any:
        copy = self._snapshot.copy(node)
        uncertain = [self._snapshot.is_uncertain(arg) for arg in node.args]
        if isinstance(node, AffAtom) and copy.is_atom_affine():
            return rebuild(node, [self.split(arg) for arg in node.args])
        if not any(uncertain):
            return copy
        if isinstance(node, MulExpression) and not all(uncertain):
            side = uncertain.index(True)
            cost, decision = copy.args[side], copy.args[1 - side]
            if node.args[side].is_constant() and cost.is_affine():
                if not (decision.is_convex() or decision.is_concave()):
                    raise not_dcp(node)
                sign, decision = (1, decision) if decision.is_convex() else (-1, -decision)
                stand_in = cp.Variable(node.shape)
                self.products.append(Product(node, stand_in, cost, decision, side == 0, sign))
                return stand_in
            self.split(node.args[side])  # so that the smallest offending part is the one named
        raise ModelError(
            f"The objective is not linear in the uncertain cost: see {show(node)}. Write that "
            "term as a cost times an expression in the variables, with @, * or cp.multiply, or "
            "pass the variable as uncertain= to mean its linear coefficients."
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
