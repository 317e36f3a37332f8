"""The Variables and Parameters under expressions, found in one visit to each node.

CVXPY's own ``variables()`` goes down a shared subexpression once for every use of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom


class Leaves:
    """Each attribute is a dict that serves as a set, in order of first appearance.

    Attributes:
        affine: The Variables that have a place outside every nonlinear atom.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.variables: dict[Any, None] = {}
        self.parameters: dict[Any, None] = {}
        self.affine: dict[Any, None] = {}
        seen, pending = set(), list(reversed(roots))
        while pending:
            node = pending.pop()
            if id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, AffAtom | cp.constraints.Equality | cp.constraints.Inequality):
                pending += reversed(node.args)
            elif isinstance(node, cp.Variable):
                self.variables[node] = self.affine[node] = None
            elif type(node) is not cp.Constant:  # some atoms keep leaves outside their arguments
                self.variables.update(dict.fromkeys(node.variables()))
                self.parameters.update(dict.fromkeys(node.parameters()))
