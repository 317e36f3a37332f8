"""Copies of a model's expressions in which Parameters have become numbers."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.errors import ModelError


def show(thing: Any) -> str:
    """An expression or constraint, short enough for a message."""
    if not isinstance(thing, cp.Expression | cp.Constraint):
        return f"a {type(thing).__name__}"
    with np.printoptions(threshold=6, edgeitems=2, precision=3):
        return textwrap.shorten(str(thing), 160, placeholder=" ...")


def parameter_value(parameter: Any) -> Any:
    if parameter.sparse_idx is not None and parameter._value is None:
        return None  # value_sparse fails, and value warns, on an unset sparse Parameter
    return parameter.value if parameter.sparse_idx is None else parameter.value_sparse


def rebuild(node: Any, args: list[Any]) -> Any:
    """``node`` over new arguments, or ``node`` itself where none has changed."""
    same = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if same else node.copy(args)


class Snapshot:
    """Copies expressions and constraints, sharing every part that holds no Parameter.

    Compiling with Parameters takes quadratic memory, and compiling with numbers linear memory.
    An uncertain Parameter becomes its stand-in Variable, so that the compiler still tells us
    where each of its entries goes.
    """

    def __init__(self, stand_ins: Mapping[int, Any]) -> None:
        self._stand_ins = stand_ins
        self._copies: dict[int, Any] = dict(stand_ins)
        self._uncertain = set(stand_ins)
        self.ndim = 0  # the most axes seen

    def copy(self, node: Any, within: Any = None) -> Any:
        """``within`` is the enclosing expression, for messages."""
        key = id(node)
        if key not in self._copies:
            if node.args:
                args = [self.copy(arg, node) for arg in node.args]
                if any(id(arg) in self._uncertain for arg in node.args):
                    self._uncertain.add(key)
                self._copies[key] = rebuild(node, args)
            else:
                self._copies[key] = self._leaf(node, node if within is None else within)
            self.ndim = max(self.ndim, len(node.shape))
        return self._copies[key]

    def is_uncertain(self, node: Any) -> bool:
        """Whether an uncertain Parameter stands in ``node``, which has been copied."""
        return id(node) in self._uncertain

    def _leaf(self, leaf: Any, within: Any) -> Any:
        refuse_complex(leaf)
        if isinstance(leaf, cp.Variable):
            return self._variable(leaf)
        if isinstance(leaf, cp.Parameter):
            value = parameter_value(leaf)
            if value is None:
                raise ModelError(
                    f"The Parameter {show(leaf)} has no value. Set {show(leaf)}.value, or name it "
                    "in uncertain= if it holds the costs."
                )
            leaf = cp.Constant(value.copy() if sp.issparse(value) else np.array(value))
        numbers = leaf.value.data if sp.issparse(leaf.value) else leaf.value
        if np.isnan(numbers).any():
            raise ModelError(f"The data in {show(within)} hold NaN. Fill or drop those entries.")
        return leaf

    def _variable(self, variable: Any) -> Any:
        bounds = variable.attributes["bounds"] or ()
        if not any(isinstance(bound, cp.Expression) for bound in bounds):
            return variable
        numbers = []
        for bound in bounds:
            copy = self.copy(bound, variable) if isinstance(bound, cp.Expression) else None
            if self.is_uncertain(bound):
                raise also_in_constraint(bound, f"the bounds of {show(variable)}")
            numbers.append(bound if copy is None else np.broadcast_to(copy.value, variable.shape))
        if np.any(numbers[0] > numbers[1]):
            raise ModelError(f"The bounds of {show(variable)} cross. Check their Parameters.")
        attributes = {**variable.attributes, "bounds": numbers}
        return cp.Variable(variable.shape, name=variable.name(), **attributes)


def refuse_complex(leaf: Any) -> None:
    if leaf.is_complex():
        raise ModelError(
            f"{show(leaf)} is complex. Write the model in its real and imaginary parts."
        )


def also_in_constraint(cost: Any, place: str) -> ModelError:
    return ModelError(
        f"The uncertain cost {show(cost)} also stands in {place}. Constraints are taken as exact, "
        "so the correction would be wrong. If its use there is certain, give it a separate "
        "Parameter or plain numbers."
    )
