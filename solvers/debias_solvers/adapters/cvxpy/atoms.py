"""How each affine atom hands the terms on its own entries down to its arguments.

Going down from the root touches only the entries that are used, so ``x[i]`` costs one term and
``diag(C.T @ X)`` never forms the product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from numpy.lib.array_utils import normalize_axis_tuple

from debias_solvers.adapters.cvxpy.knowns import Knowns, dense
from debias_solvers.adapters.cvxpy.terms import Terms, is_increasing, pick
from debias_solvers.adapters.matrices import to_csr
from debias_solvers.arrays import Ints, Sparse

Handed: TypeAlias = Sequence[tuple[Any, Terms]] | None  # None where the atom stays whole

# Each entry of these is one entry of the argument.
SELECTIONS = (
    "index",
    "special_index",
    "transpose",
    "reshape",
    "broadcast_to",
    "diag_mat",
    "upper_tri",
)
# A running sum of more coefficients than this stays whole, and gets auxiliary columns.
MAX_RUNNING_TERMS = 100_000


class Atoms:
    """The rules for one reading, with the index arrays that they share."""

    def __init__(self, knowns: Knowns) -> None:
        self._knowns = knowns
        self._grids: dict[tuple[int, ...], Ints] = {}
        self._prepared: dict[Any, Any] = {}
        self._rules: dict[str, Callable[[Any, Terms], Handed]] = {
            **dict.fromkeys(SELECTIONS, self._select),
            **dict.fromkeys(("Hstack", "Vstack", "Concatenate"), self._stack),
            **dict.fromkeys(("AddExpression", "Promote", "conj", "real", "psd_wrap"), self._add),
            "imag": lambda node, terms: [],  # complex leaves are refused
            "NegExpression": self._negate,
            "Sum": self._sum,
            "cumsum": self._cumsum,
            "diag_vec": self._diagonal,
            "multiply": self._multiply,
            "MulExpression": self._matmul,
            "DivExpression": self._divide,
        }

    def hand_down(self, node: Any, terms: Terms) -> Handed:
        rule = self._rules.get(type(node).__name__)
        if rule is not None:
            return rule(node, terms)
        return self._by_gradient(node, terms) if isinstance(node, AffAtom) else None

    def factors(self, node: Any, terms: Terms) -> tuple[list[Any], Terms, tuple[Ints, Ints]]:
        """A product's two factors, its terms one scalar product each, and the factors' entries."""
        left, right = node.args
        if isinstance(node, cp.multiply):
            entries = self._spread(left, node, terms.entry), self._spread(right, node, terms.entry)
            return node.args, terms, entries
        inner, width = left.shape[-1], right.shape[-1] if len(right.shape) > 1 else 1
        if _is_diagonal(left):
            return [left.args[0], right], terms, (terms.entry // width, terms.entry)
        if _is_diagonal(right):
            return [left, right.args[0]], terms, (terms.entry, terms.entry % width)
        terms = terms.merged(math.prod(node.shape))
        row, weight = terms.repeated(inner)
        line, column = np.divmod(terms.entry[:, None], width)
        batch, along = line // (left.shape[-2] if len(left.shape) > 1 else 1), self._grid((inner,))
        on_left = (line * inner + along).ravel()
        on_right = ((batch * inner + along) * width + column).ravel()
        return node.args, Terms(row, on_left, weight), (on_left, on_right)

    def _grid(self, shape: tuple[int, ...]) -> Ints:
        """The position of each entry."""
        if shape not in self._grids:
            self._grids[shape] = np.arange(math.prod(shape)).reshape(shape)
        return self._grids[shape]

    def _spread(self, arg: Any, node: Any, entry: Ints) -> Ints:
        """The entries of ``arg`` that broadcasting puts at these entries of ``node``."""
        if arg.shape == node.shape:
            return entry
        if arg.size == 1:
            return np.zeros_like(entry)
        found: Ints = pick(np.broadcast_to(self._grid(arg.shape), node.shape), entry)
        return found

    def _select(self, node: Any, terms: Terms) -> Handed:
        arg = node.args[0]
        entry = pick(node.numeric([self._grid(arg.shape)]), terms.entry)
        return [(arg, terms.at(entry.astype(int, copy=False)))]

    def _stack(self, node: Any, terms: Terms) -> Handed:
        if node not in self._prepared:
            starts = np.cumsum([0, *(arg.size for arg in node.args)])
            grids = [at + self._grid(arg.shape) for at, arg in zip(starts, node.args, strict=False)]
            self._prepared[node] = starts, np.ravel(node.numeric(grids)).astype(int)
        starts, source = self._prepared[node]
        entry = source[terms.entry]
        owner = np.searchsorted(starts, entry, side="right") - 1
        within, order = terms.at(entry - starts[owner]), np.argsort(owner, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(owner[order])) + 1)
        return [(node.args[owner[part[0]]], within.where(part)) for part in parts]

    def _add(self, node: Any, terms: Terms) -> Handed:
        shape = node.shape
        return [
            (arg, terms if arg.shape == shape else terms.at(self._spread(arg, node, terms.entry)))
            for arg in node.args
        ]

    def _negate(self, node: Any, terms: Terms) -> Handed:
        return [(node.args[0], Terms(terms.row, terms.entry, -terms.weight))]

    def _lines(self, shape: tuple[int, ...], axis: Any) -> Ints:
        """Positions as a matrix, with a row for each line along ``axis``."""
        grid = self._grid(shape)
        if axis is None or len(shape) < 2:
            return grid.reshape(1, -1)
        axes = normalize_axis_tuple(axis, len(shape))
        others = [k for k in range(len(shape)) if k not in axes]
        return grid.transpose(*others, *axes).reshape(math.prod(shape[k] for k in others), -1)

    def _sum(self, node: Any, terms: Terms) -> Handed:
        lines = self._lines(node.args[0].shape, node.axis)
        terms = terms.merged(len(lines))
        row, weight = terms.repeated(lines.shape[1])
        return [(node.args[0], Terms(row, lines[terms.entry].ravel(), weight))]

    def _cumsum(self, node: Any, terms: Terms) -> Handed:
        lines = self._lines(node.args[0].shape, node.axis)
        line, place = np.divmod(np.argsort(lines, axis=None)[terms.entry], lines.shape[1])
        key, group = np.unique(terms.row * len(lines) + line, return_inverse=True)
        if len(key) * lines.shape[1] > max(MAX_RUNNING_TERMS, lines.size):
            return None
        weights = np.zeros((len(key), lines.shape[1]))
        np.add.at(weights, (group, place), terms.weight)
        weights = weights[:, ::-1].cumsum(axis=1)[:, ::-1]
        group, place = weights.nonzero()
        row, line = np.divmod(key[group], len(lines))
        return [(node.args[0], Terms(row, lines[line, place], weights[group, place]))]

    def _diagonal(self, node: Any, terms: Terms) -> Handed:
        i, j = np.divmod(terms.entry, node.shape[1])
        return [(node.args[0], terms.at(np.minimum(i, j)).where(j - i == node.k))]

    def _numbers(self, node: Any, entry: Ints) -> Any:
        value = self._knowns.value(node)
        return value[np.divmod(entry, node.shape[1])] if sp.issparse(value) else pick(value, entry)

    def _divide(self, node: Any, terms: Terms) -> Handed:
        top, bottom = node.args
        if self._knowns.holds(bottom):
            return None
        divisor = self._numbers(bottom, self._spread(bottom, node, terms.entry))
        return [(top, terms.at(self._spread(top, node, terms.entry)).times(1 / divisor))]

    def _multiply(self, node: Any, terms: Terms) -> Handed:
        varies = [self._knowns.holds(arg) for arg in node.args]
        if all(varies):
            return None
        known = varies.index(0)
        args, terms, entries = self.factors(node, terms)
        if not len(terms.row):
            return []
        factor = self._numbers(args[known], entries[known])
        return [(args[1 - known], terms.at(entries[1 - known]).times(factor))]

    def _matmul(self, node: Any, terms: Terms) -> Handed:
        left, right = node.args
        known, other = (right, left) if self._knowns.holds(left) else (left, right)
        is_matrix = len(known.shape) == 2 and len(other.shape) <= 2 and not _is_diagonal(known)
        if self._knowns.holds(known) or not is_matrix:
            return self._multiply(node, terms)
        if node not in self._prepared:
            value = self._knowns.value(known)
            self._prepared[node] = to_csr(value if known is left else value.T)
        inner, width = left.shape[-1], right.shape[-1] if len(right.shape) > 1 else 1
        i, j = np.divmod(terms.entry, width)
        if known is left:
            terms, j = _through(self._prepared[node], terms.at(i), j, width)
            return [(right, terms.at(terms.entry * width + j))]
        terms, i = _through(self._prepared[node], terms.at(j), i, math.prod(left.shape[:-1]))
        return [(left, terms.at(i * inner + terms.entry))]

    def _by_gradient(self, node: Any, terms: Terms) -> Handed:
        """Any other affine atom, such as ``kron``, through the Jacobian that CVXPY gives it."""
        varying = [arg for arg in node.args if self._knowns.holds(arg)]
        if len(varying) != 1:
            return None
        arg = varying[0]
        if node not in self._prepared:
            x = cp.Variable(arg.shape, value=np.zeros(arg.shape))
            twin = node.copy([x if a is arg else dense(self._knowns.value(a)) for a in node.args])
            gradient = twin.grad[x]  # from and to entries in Fortran order
            gradient = gradient if sp.issparse(gradient) else np.reshape(gradient, (x.size, -1))
            inputs, outputs = (self._grid(e.shape[::-1]).T.ravel() for e in (arg, node))
            self._prepared[node] = to_csr(gradient.T)[outputs][:, inputs]
        return [(arg, _through(self._prepared[node], terms, np.zeros_like(terms.row), 1)[0])]


def _is_diagonal(node: Any) -> bool:
    return type(node).__name__ == "diag_vec" and node.k == 0


def _through(matrix: Sparse, terms: Terms, line: Ints, n_lines: int) -> tuple[Terms, Ints]:
    """From terms on the rows of ``matrix`` to terms on its columns, each kept on its ``line``."""
    key = terms.row * n_lines + line
    if is_increasing(key) or is_increasing(np.sort(key)):
        counts = matrix.indptr[terms.entry + 1] - matrix.indptr[terms.entry]
        row, weight = terms.repeated(counts)
        picked = matrix[terms.entry]
        return Terms(row, picked.indices.astype(int), weight * picked.data), line.repeat(counts)
    # Several rows of the matrix feed one output, so add them up as they are gathered.
    key, group = np.unique(key, return_inverse=True)
    weights = sp.csr_array((terms.weight, (group, terms.entry)), (len(key), matrix.shape[0]))
    summed = weights @ matrix
    row, line = np.divmod(key.repeat(np.diff(summed.indptr)), n_lines)
    return Terms(row, summed.indices.astype(int), summed.data), line
