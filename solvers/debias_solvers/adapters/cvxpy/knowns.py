"""Tells the parts of an expression that are plain numbers from those that vary."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom

from debias_solvers.adapters.cvxpy.refusals import not_finite, refuse_complex, show
from debias_solvers.errors import ModelError


class Holds(IntEnum):
    """What varies in an expression. The values combine as bits."""

    NUMBERS = 0
    VARIABLES = 1
    COSTS = 2
    BOTH = 3


def leaf_value(leaf: Any) -> Any:
    """The value of a Constant or Parameter, dense or sparse, or None where it is unset."""
    if leaf.sparse_idx is None:
        return leaf.value
    return None if leaf._value is None else leaf.value_sparse  # which fails on an unset one


def dense(value: Any) -> Any:
    return np.asarray(value.toarray() if sp.issparse(value) else value, dtype=float)


class Knowns:
    """Every Parameter but the uncertain ``costs`` counts as the numbers that it holds now."""

    def __init__(self, costs: Iterable[Any]) -> None:
        self._costs = set(costs)
        self._holds: dict[Any, int] = dict.fromkeys(self._costs, Holds.COSTS)
        self._values: dict[Any, Any] = {}

    def holds(self, node: Any) -> int:
        found = self._holds.get(node)
        if found is None:
            if isinstance(node, AffAtom):
                found = 0
                for arg in node.args:
                    found |= self.holds(arg)
            else:  # some atoms keep Parameters and Variables outside their arguments
                found = Holds.VARIABLES * bool(node.variables())
                found |= Holds.COSTS * bool(self.costs_in(node))
            self._holds[node] = found
        return found

    def costs_in(self, part: Any) -> list[Any]:
        return [parameter for parameter in part.parameters() if parameter in self._costs]

    def value(self, node: Any) -> Any:
        """The numbers of a node that holds nothing else: a dense array, or a CSR matrix."""
        found = self._values.get(node)
        if found is None:
            for parameter in node.parameters():
                _set_value(parameter)
            found = node.value if node.args else leaf_value(node)
            if np.iscomplexobj(found):
                refuse_complex(node)
            if sp.issparse(found) and len(node.shape) == 2:
                found = sp.csr_array(found, dtype=float)
            else:
                found = dense(found).reshape(node.shape)
            self._values[node] = found
        return found


def check_leaves(part: Any) -> None:
    """Refuse the data in ``part`` that CVXPY's compiler would turn into NaN without a word."""
    for leaf in (*part.constants(), *part.parameters()):
        refuse_complex(leaf)
        value = _set_value(leaf) if isinstance(leaf, cp.Parameter) else leaf.value
        if np.isnan(value.data if sp.issparse(value) else value).any():
            raise not_finite(show(part))


def _set_value(parameter: Any) -> Any:
    value = leaf_value(parameter)
    if value is None:
        raise ModelError(
            f"The Parameter {show(parameter)} has no value. Set {show(parameter)}.value, or name "
            "it in uncertain= if it holds the costs."
        )
    return value
