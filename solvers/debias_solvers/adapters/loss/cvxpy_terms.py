"""Takes CVXPY expressions apart into affine maps between their nonlinear atoms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm

from debias_solvers.adapters.cvxpy.snapshot import rebuild

KINKS = cp.abs, cp.maximum, cp.minimum


def is_affine_atom(node: Any) -> bool:
    return isinstance(node, AffAtom) and bool(node.is_atom_affine())


def substitute(node: Any, swap: Callable[[Any], Any]) -> Any:
    """``node`` with ``swap`` applied to its outermost nonlinear atoms."""
    if node.is_affine():
        return node
    if is_affine_atom(node):
        return rebuild(node, [substitute(arg, swap) for arg in node.args])
    return swap(node)


def same(one: Any, other: Any) -> bool:
    """Whether two expressions are written alike, over the same variables and numbers."""
    if one is other:
        return True
    if type(one) is not type(other) or one.shape != other.shape:
        return False
    if isinstance(one, cp.Constant):
        differences = one.value != other.value
        return not (differences.nnz if sp.issparse(differences) else np.any(differences))
    settings = [[_plain(item) for item in node.get_data() or ()] for node in (one, other)]
    return (
        len(one.args) == len(other.args) > 0
        and settings[0] == settings[1]
        and all(map(same, one.args, other.args))
    )


def _plain(setting: Any) -> Any:
    if isinstance(setting, tuple):
        return [_plain(item) for item in setting]
    setting = getattr(setting, "value", setting)
    return setting.tolist() if isinstance(setting, np.ndarray) else setting


def evaluate(node: Any, values: Mapping[int, Any]) -> Any:
    """The value of an expression at ``values``, keyed by each Variable's id. Nothing is set."""
    if isinstance(node, cp.Variable):
        return values[node.id]
    if node.is_constant():
        return node.value
    found = node.numeric([evaluate(arg, values) for arg in node.args])
    return np.reshape(found.toarray() if sp.issparse(found) else found, node.shape)


def is_square(node: Any) -> bool:
    return isinstance(node, Power) and node.p.value == 2


def as_squares(node: Any) -> Any:
    """A quadratic atom written with elementwise squares, and None for other atoms."""
    if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
        squares = cp.square(node.args[0])
        return cp.sum(squares, axis=node.axis, keepdims=node.keepdims) / node.args[1]
    if is_square(node) and isinstance(norm := node.args[0], Pnorm) and norm.p == 2:
        entries = norm.args[0]
        while norm.axis is None and isinstance(entries, cp.reshape):  # as in a Frobenius norm
            entries = entries.args[0]
        total = cp.sum(cp.square(entries), axis=norm.axis, keepdims=norm.keepdims)
        return cp.reshape(total, node.shape, order="C")
    if isinstance(node, QuadForm) and node.args[0].is_affine():
        matrix = node.args[1].value
        sizes, axes = np.linalg.eigh(matrix.toarray() if sp.issparse(matrix) else matrix)
        sizes = np.maximum(sizes, 0) if node.is_convex() else np.minimum(sizes, 0)
        total = sizes @ cp.square(axes.T @ cp.vec(node.args[0], order="C"))
        return cp.reshape(total, node.shape, order="C")
    return None


@dataclass(frozen=True, eq=False)
class Curve:
    """``stand_in`` is an elementwise function of ``argument``, which is affine in earlier ones."""

    stand_in: Any
    argument: Any
    function: str
    setting: float
    depth: int


class _Kinked(Exception):
    pass


class Smoother:
    """Rewrites smooth atoms as affine expressions in the stand-ins of ``curves``."""

    def __init__(self) -> None:
        self.curves: list[Curve] = []
        self._depths: dict[int, int] = {}

    def smooth(self, node: Any) -> Any:
        """None where the atom has a kink, or is not one whose derivatives are known."""
        before = len(self.curves)
        try:
            return self._atom(node, False)
        except _Kinked:
            del self.curves[before:]
            return None

    def _inner(self, node: Any, rounded: bool = False) -> Any:
        return substitute(node, lambda atom: self._atom(atom, rounded))

    def _atom(self, node: Any, rounded: bool) -> Any:
        """``rounded`` says that a power above one lies directly above, which mends a kink at 0."""
        if (squares := as_squares(node)) is not None:
            return self._inner(squares)
        argument = node.args[0]
        if isinstance(node, Power):
            p = float(node.p.value if node.p_used is None else node.p_used)
            core = argument.args[0] if isinstance(argument, NegExpression) else argument
            inner = self._inner(argument, p > 1 and isinstance(core, KINKS))
            return inner if p == 1 else self._curve("power", inner, p)
        if isinstance(node, HuberAtom):
            return self._curve("huber", self._inner(argument), float(node.M.value))
        if isinstance(node, cp.log1p):
            return self._curve("log", self._inner(argument) + 1)
        if type(node) in (cp.exp, cp.log, cp.entr, cp.logistic):
            return self._curve(type(node).__name__, self._inner(argument))
        if isinstance(node, cp.log_sum_exp):
            terms = self._curve("exp", self._inner(argument))
            return self._curve("log", cp.sum(terms, axis=node.axis, keepdims=node.keepdims))
        if isinstance(node, Pnorm) and node.p == 2 and argument.size > node.size:
            terms = self._curve("power", self._inner(argument), 2)
            return self._curve("power", cp.sum(terms, axis=node.axis, keepdims=node.keepdims), 0.5)
        if rounded and isinstance(node, cp.abs):
            return self._curve("abs", self._inner(argument))
        if rounded and len(node.args) == 2 and any(arg.is_zero() for arg in node.args):
            other = self._inner(node.args[1] if argument.is_zero() else argument)
            sign = 1 if isinstance(node, cp.maximum) else -1
            return sign * self._curve("pos", sign * other)
        raise _Kinked

    def _curve(self, function: str, argument: Any, setting: float = 0.0) -> Any:
        stand_in = cp.Variable(argument.shape)
        depth = 1 + max((self._depths.get(v.id, 0) for v in argument.variables()), default=0)
        self._depths[stand_in.id] = depth
        self.curves.append(Curve(stand_in, argument, function, setting, depth))
        return stand_in
