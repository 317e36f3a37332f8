"""Finds the per-sample terms and the penalties in a CVXPY objective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.pnorm import Pnorm

from debias_solvers.adapters.cvxpy.refusals import show
from debias_solvers.adapters.cvxpy.snapshot import rebuild
from debias_solvers.adapters.loss.cvxpy_terms import (
    as_squares,
    evaluate,
    is_affine_atom,
    is_square,
    same,
)
from debias_solvers.adapters.loss.model import WEIGHT_TOLERANCE, not_in_objective
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import ModelError

NORMS = Pnorm, cp.norm1, cp.norm_inf, cp.normNuc, cp.quad_over_lin, cp.abs
# Two spellings of a cost are compared at points of these sizes, some of which meet its kinks.
PROBE_SIZES = 10.0 ** np.arange(-5, 9)
ROUNDING = 1e-11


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
            f"its other axes, as in cp.sum({what}, axis=1)."
        )
    return thing


@dataclass(frozen=True, eq=False)
class Term:
    """A per-sample part of the objective. ``whole`` says that it is the loss as it was given."""

    stand_in: Any
    expression: Any
    samples: Ints  # of each entry, in C order
    whole: bool


class Objective:
    """The objective with Variables standing in for its per-sample terms and its penalties.

    A term is the loss itself, or any other expression with a row for each sample that holds the
    loss's own data or per-sample variables.

    Attributes:
        norms: Pairs of a stand-in and a norm of variables alone, found outside the loss.
    """

    def __init__(self, objective: Any, loss: Any) -> None:
        self._loss, self._n = loss, loss.size
        self._whole = Term(cp.Variable(loss.shape), loss, np.arange(loss.size), True)
        self._listed, self._places = _listed(loss)
        self._marks = [leaf for leaf in self._leaves(loss) if _varies(leaf)]
        self.terms: list[Term] = []
        self.norms: list[tuple[Any, Any]] = []
        self.expression = self._split(objective)
        if not self.terms:
            raise not_in_objective()

    def multiple(self, mix: Sparse) -> float:
        """The factor from the loss to ``mix @ terms``, but for what all samples have in common."""
        expressions = [self._loss, *(term.expression for term in self.terms)]
        variables = {v.id: v.shape for each in expressions for v in each.variables()}
        rng = np.random.default_rng(0)

        def probe(size: float, low: float) -> Floats:
            at = {key: size * rng.uniform(low, 3, shape) for key, shape in variables.items()}
            parts = [np.ravel(evaluate(each, at)) for each in expressions]
            return np.array([parts[0], mix @ np.concatenate(parts[1:])])

        factors = []
        with np.errstate(all="ignore"):
            for size in PROBE_SIZES:
                for ends in (np.array([probe(size, low), probe(size, low)]) for low in (-3, 1)):
                    change = ends[0] - ends[1]
                    change -= change.mean(axis=1, keepdims=True)
                    if (abs(change).max(axis=1) > 1e-8 * abs(ends).max(axis=(0, 2))).any():
                        given, found = change
                        factors.append(given @ found / (given @ given))
                        error = abs(found - factors[0] * given).max()
                        if not error < WEIGHT_TOLERANCE * abs(found).max():
                            raise not_in_objective()
        if not factors:
            raise not_in_objective()
        return float(factors[0])

    def _split(self, node: Any) -> Any:
        if self._listed is not None and id(node) in self._places:
            entry = self._use(self._listed)[self._places[id(node)]]
            return cp.reshape(entry, node.shape, order="C")
        if same(node, self._loss):
            return self._use(self._whole)
        if node.is_constant():
            return node
        if (averaged := self._as_average(node)) is not None:
            return self._split(averaged)
        marked, holds = self._is_marked(node), _holds(node, self._loss)
        if marked and self._n in node.shape and not (holds and is_affine_atom(node)):
            samples = np.indices(node.shape)[node.shape.index(self._n)].ravel()
            return self._use(Term(cp.Variable(node.shape), node, samples, False))
        if not node.args or is_affine_atom(node):
            return rebuild(node, [self._split(arg) for arg in node.args])
        if isinstance(node, cp.sum_largest) and node.size == 1 and self._is_loss(node.args[0]):
            # The sum of the k largest is the least k t + sum(pos(loss - t)), as in CVaR.
            level, excess = cp.Variable(), cp.Variable(self._loss.shape)
            tail = Term(excess, cp.pos(node.args[0] - level), np.arange(self._n), True)
            return node.k * level + cp.sum(self._use(tail))
        if marked and not holds and (unfolded := _as_sum(node)) is not None:
            return self._split(unfolded)
        if holds or marked:
            raise ModelError(
                f"{'loss stands' if holds else 'The samples stand'} inside the nonlinear term "
                f"{show(node)}. Build the objective from a sum or mean over the samples, and pass "
                "the whole cost of each as loss, such as cp.square(residual) for sum_squares."
            )
        if _is_norm(node) and not _holds(self._loss, node):
            self.norms.append((cp.Variable(node.shape), node))
            return self.norms[-1][0]
        return node

    def _use(self, term: Term) -> Any:
        if term not in self.terms:
            self.terms.append(term)
        return term.stand_in

    def _as_average(self, node: Any) -> Any:
        """``mean @ x``, for the mean of the loss's own data, written over the samples."""
        if type(node) is not MulExpression or [arg.ndim for arg in node.args] != [1, 1]:
            return None
        numbers, vector = sorted(node.args, key=lambda arg: not arg.is_constant())
        for mark in self._marks:
            if _is_table(mark) and mark.shape == (self._n, vector.size) and numbers.is_constant():
                mean, given = mark.value.mean(axis=0), numbers.value
                telling = np.ptp(abs(mean)) > ROUNDING * abs(mark.value).max()
                for sign in (1, -1) if telling else ():
                    if abs(sign * given - mean).max() <= ROUNDING * abs(mean).max():
                        return sign * cp.sum(mark @ vector) / self._n
        return None

    def _is_loss(self, node: Any) -> bool:
        return same(node, self._loss) or (
            isinstance(node, NegExpression) and same(node.args[0], self._loss)
        )

    def _is_marked(self, node: Any) -> bool:
        leaves = self._leaves(node) if self._marks else ()
        return any(
            same(leaf, mark) or _recentred(leaf, mark) for leaf in leaves for mark in self._marks
        )

    def _leaves(self, node: Any) -> Iterator[Any]:
        """The data and the variables that have a row for each sample."""
        if not node.args and self._n in node.shape:
            yield node
        for arg in node.args:
            # In X @ beta, beta may happen to be as long as the sample.
            summed = type(node) is MulExpression and self._n in node.shape and arg.ndim == 1
            if not summed:
                yield from self._leaves(arg)


def _listed(loss: Any) -> tuple[Term | None, dict[int, int]]:
    """For a loss stacked from scalars, the addends that are one sample's, and the place of each.

    CVXPY flattens a sum of sums, so that the entries themselves are not in the objective.
    """
    stacked = loss.args if isinstance(loss, Hstack) and len(loss.args) == loss.size else ()
    found = [(part, k) for k, entry in enumerate(stacked) for part in _addends(entry)]
    uses = Counter(id(part) for part, _ in found)
    own = [(part, k) for part, k in found if uses[id(part)] == 1 and not part.is_constant()]
    if not own:
        return None, {}
    parts, samples = zip(*own, strict=True)
    whole = len(own) == len(found) == loss.size
    term = Term(cp.Variable(len(own)), as_vector(parts, "loss"), np.array(samples), whole)
    return term, {id(part): place for place, part in enumerate(parts)}


def _addends(entry: Any) -> list[Any]:
    if isinstance(entry, cp.reshape | AddExpression):
        return [part for arg in entry.args for part in _addends(arg)]
    return [entry]


def _varies(leaf: Any) -> bool:
    if isinstance(leaf, cp.Variable):
        return True
    return bool(sp.issparse(leaf.value) or leaf.value.min() < leaf.value.max())


def _is_table(leaf: Any) -> bool:
    return isinstance(leaf, cp.Constant) and leaf.ndim == 2 and not sp.issparse(leaf.value)


def _recentred(leaf: Any, mark: Any) -> bool:
    """Whether two tables are the same data, but for their sign and a row taken off every sample."""
    if not (_is_table(leaf) and _is_table(mark) and leaf.shape == mark.shape):
        return False
    one, other = (each.value - each.value[0] for each in (leaf, mark))
    return bool(min(abs(one - other).max(), abs(one + other).max()) < ROUNDING * abs(one).max())


def _holds(node: Any, part: Any) -> bool:
    return same(node, part) or any(_holds(arg, part) for arg in node.args)


def _as_sum(node: Any) -> Any:
    """A norm that is a sum over entries, written as that sum. None for other atoms."""
    if isinstance(node, cp.norm1):
        return cp.sum(cp.abs(node.args[0]), axis=node.axis, keepdims=node.keepdims)
    return as_squares(node)


def _is_norm(node: Any) -> bool:
    """A norm or a squared norm of variables, or of parts of them, with no data in it."""
    if not (isinstance(node, NORMS) or is_square(node)):
        return False
    argument = node.args[0]
    plain = argument.is_affine() and not argument.constants()
    return (plain or _is_norm(argument)) and all(arg.is_constant() for arg in node.args[1:])
