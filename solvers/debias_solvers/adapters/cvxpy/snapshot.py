"""Copies of a model's expressions in which Parameters have become numbers."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from debias_solvers.adapters.cvxpy.knowns import check_leaves, leaf_value


def rebuild(node: Any, args: list[Any]) -> Any:
    """``node`` over new arguments, or ``node`` itself where none has changed."""
    same = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if same else node.copy(args)


class Snapshot:
    """Copies expressions, sharing the Variables and every part that holds no Parameter."""

    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}

    def copy(self, expression: Any) -> Any:
        check_leaves(expression)
        return self._copy(expression)

    def _copy(self, node: Any) -> Any:
        if node not in self._copies:
            if isinstance(node, cp.Parameter):
                self._copies[node] = cp.Constant(leaf_value(node))
            else:
                self._copies[node] = rebuild(node, [self._copy(arg) for arg in node.args])
        return self._copies[node]
