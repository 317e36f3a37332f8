"""Finds the per-sample loss and the penalties in a CVXPY objective."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.pnorm import Pnorm

from debias_solvers.adapters.cvxpy.refusals import show
from debias_solvers.adapters.cvxpy.snapshot import rebuild
from debias_solvers.adapters.loss.cvxpy_terms import is_affine_atom, is_square, same
from debias_solvers.adapters.loss.model import not_in_objective
from debias_solvers.errors import ModelError

NORMS = Pnorm, cp.norm1, cp.norm_inf, cp.normNuc, cp.quad_over_lin, cp.abs


def as_vector(thing: Any, what: str) -> Any:
    """One expression with an entry for each sample. A list is stacked."""
    items = thing if isinstance(thing, list | tuple) else ()
    if items and all(isinstance(item, cp.Expression) and item.size == 1 for item in items):
        return cp.hstack([cp.vec(item, order="C") if item.ndim > 1 else item for item in items])
    if not isinstance(thing, cp.Expression):
        raise ModelError(
            f"{what} must be a CVXPY expression with one entry for each sample, but is "
            f"{show(thing)}. Pass the expression itself, not its value."
        )
    if thing.size != max(thing.shape, default=1):
        raise ModelError(
            f"{what} has shape {thing.shape}, but must have one entry for each sample. Sum it over "
            "its other axes, and build the objective from that sum."
        )
    return thing


class Objective:
    """The objective with Variables standing in for its per-sample terms and its penalties.

    Attributes:
        terms: Pairs of a stand-in and the per-sample expression that it stands for.
        norms: Pairs of a stand-in and a norm of variables alone, found outside the loss.
    """

    def __init__(self, objective: Any, loss: Any, entries: list[Any]) -> None:
        """``entries`` are those of a loss that was given as a list."""
        self._loss, self._stand_in = loss, cp.Variable(loss.shape)
        self._entries = {id(entry): k for k, entry in enumerate(entries)}
        self._found = False
        self.terms: list[tuple[Any, Any]] = []
        self.norms: list[tuple[Any, Any]] = []
        self.expression = self._split(objective)
        if self._found:
            self.terms.insert(0, (self._stand_in, loss))
        if not self.terms:
            raise not_in_objective()

    def _split(self, node: Any) -> Any:
        if id(node) in self._entries:
            self._found = True
            return cp.reshape(self._stand_in[self._entries[id(node)]], node.shape, order="C")
        if same(node, self._loss):
            self._found = True
            return self._stand_in
        if not node.args or node.is_constant():
            return node
        if is_affine_atom(node):
            return rebuild(node, [self._split(arg) for arg in node.args])
        if isinstance(node, cp.sum_largest) and node.size == 1 and self._is_loss(node.args[0]):
            # The sum of the k largest is the least k t + sum(pos(loss - t)), as in CVaR.
            level, excess = cp.Variable(), cp.Variable(self._loss.shape)
            self.terms.append((excess, cp.pos(node.args[0] - level)))
            return node.k * level + cp.sum(excess)
        if self._holds_loss(node):
            raise ModelError(
                f"loss stands inside the nonlinear term {show(node)}. Pass the whole per-sample "
                "term as loss, and build the objective from its sum or mean."
            )
        if _is_norm(node):
            self.norms.append((cp.Variable(node.shape), node))
            return self.norms[-1][0]
        return node

    def _is_loss(self, node: Any) -> bool:
        return same(node.args[0] if isinstance(node, NegExpression) else node, self._loss) or same(
            node, self._loss
        )

    def _holds_loss(self, node: Any) -> bool:
        return same(node, self._loss) or any(map(self._holds_loss, node.args))


def _is_norm(node: Any) -> bool:
    """A norm or a squared norm of variables, or of parts of them, with no data in it."""
    if not (isinstance(node, NORMS) or is_square(node)):
        return False
    argument = node.args[0]
    plain = argument.is_affine() and not argument.constants()
    return (plain or _is_norm(argument)) and all(arg.is_constant() for arg in node.args[1:])
