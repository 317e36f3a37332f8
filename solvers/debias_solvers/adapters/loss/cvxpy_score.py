"""Evaluates a CVXPY score at one decision, or each of its entries at a decision of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from debias_solvers.adapters.cvxpy.refusals import show
from debias_solvers.adapters.cvxpy.snapshot import Snapshot
from debias_solvers.adapters.loss.cvxpy_objective import as_vector
from debias_solvers.adapters.loss.cvxpy_terms import evaluate
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import ModelError

Values: TypeAlias = Mapping[Any, Any]

ENTRYWISE = Elementwise, AddExpression, NegExpression, DivExpression, cp.multiply
# Of a vector in each row, to a number.
REDUCTIONS: dict[type, Callable[..., Floats]] = {
    Sum: lambda v: v.sum(axis=1),
    cp.norm1: lambda v: abs(v).sum(axis=1),
    cp.quad_over_lin: lambda v, below: np.vecdot(v, v) / below[:, 0],
}


class _NoRule(Exception):
    pass


class Score:
    """A function from the variables' values to the entries of a scoring expression."""

    def __init__(self, problem: Any, score: Any) -> None:
        vector = as_vector(score, "score")
        known = {variable.id for variable in problem.variables()}
        self._variables = vector.variables()
        for variable in self._variables:
            if variable.id not in known:
                raise ModelError(
                    f"score holds {show(variable)}, which is not a Variable of this problem. Write "
                    "it with the problem's own variables."
                )
        self._frozen = Snapshot().copy(vector)
        self._widest = 2 * sum(variable.size for variable in self._variables)

    def __call__(self, values: Values) -> Any:
        return evaluate(self._frozen, {v.id: values[v] for v in self._variables})

    def paired(self, values: Values, samples: Ints) -> Floats | None:
        """Entry ``samples[k]`` at the k-th value of each variable. None if an atom has no rule."""
        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(self._own(self._frozen, values, samples), samples.shape)
        except _NoRule:
            return None

    def _own(self, node: Any, values: Values, samples: Ints) -> Any:
        """For a scalar, or a vector with an entry for each sample: the one that goes with each."""
        if node.size == 1:
            return self._whole(node, values)[:, 0]
        if node.ndim > 1:
            raise _NoRule
        if node.is_constant():
            return _numbers(node)[samples]
        if isinstance(node, Promote):
            return self._own(node.args[0], values, samples)
        if isinstance(node, ENTRYWISE):
            return node.numeric([self._own(arg, values, samples) for arg in node.args])
        matrix, vector = _factors(node)
        every = np.array_equal(samples, np.arange(len(matrix)))
        rows = matrix if every else matrix[samples]
        return np.einsum("ij,ij->i", rows, self._whole(vector, values))

    def _whole(self, node: Any, values: Values) -> Any:
        """All the entries of a short vector, in a row for each decision."""
        if node.ndim > 1 or node.size > max(self._widest, 1):
            raise _NoRule
        if node.is_constant():
            return _numbers(node).reshape(1, -1)
        if isinstance(node, cp.Variable):
            return values[node].reshape(-1, node.size)
        if type(node) is MulExpression:
            matrix, vector = _factors(node)
            return self._whole(vector, values) @ matrix.T
        if isinstance(node, QuadForm):
            rows = self._whole(node.args[0], values)
            return np.vecdot(rows @ _numbers(node.args[1]), rows)[:, None]
        args = [self._whole(arg, values) for arg in node.args]
        if isinstance(node, ENTRYWISE):
            return node.numeric(args)
        if isinstance(node, Promote):
            return np.broadcast_to(args[0], (len(args[0]), node.size))
        if isinstance(node, index | special_index | cp.reshape):
            places = np.arange(node.args[0].size).reshape(node.args[0].shape)
            return args[0][:, np.ravel(node.numeric([places])).astype(int)]
        if isinstance(node, Pnorm) and node.p == 2:
            return np.linalg.norm(args[0], axis=1, keepdims=True)
        if type(node) in REDUCTIONS:
            return REDUCTIONS[type(node)](*args)[:, None]
        raise _NoRule


def _numbers(node: Any) -> Any:
    if not isinstance(value := node.value, np.ndarray | np.number | float):
        raise _NoRule  # a sparse matrix
    return np.asarray(value)


def _factors(node: Any) -> tuple[Floats, Any]:
    """A product as a matrix of numbers times a vector."""
    if type(node) is MulExpression:
        left, right = node.args
        if left.is_constant() and right.ndim == 1:
            return _numbers(left).reshape(node.size, -1), right
        if right.is_constant() and left.ndim == 1:
            return _numbers(right).T.reshape(node.size, -1), left
    raise _NoRule
