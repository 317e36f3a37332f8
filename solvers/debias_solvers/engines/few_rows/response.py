"""With diagonal curvature, the decision at given prices of the coupling rows has a closed form."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.few_rows.structure import Structure


class Answer(NamedTuple):
    """``x`` is ``wish`` clipped to its bounds. The wish includes the groups' duals."""

    wish: Floats
    x: Floats
    group_duals: Floats


class Response:
    """Minimises ``c'x + sum(x^2 / give) / 2`` over the bounds and groups of a structure."""

    def __init__(self, structure: Structure, give: Floats) -> None:
        self.structure, self.give = structure, give
        groups = structure.groups
        self._pull = give[groups.members] / groups.amount  # dx per unit of the group's dual
        self._ceiling = np.where(groups.exact, np.inf, 0.0)

    def at(self, cost: Floats) -> Answer:
        tidy, groups = self.structure.tidy, self.structure.groups
        wish, duals = -cost * self.give, self._ceiling
        if len(duals):
            duals = self._balance(wish[groups.members])
            wish[groups.members] += duals[groups.owner] * self._pull
        return Answer(wish, np.minimum(np.maximum(wish, tidy.lower), tidy.upper), duals)

    def _balance(self, wish: Floats) -> Floats:
        """Each group's dual: fill the group as if no bound held, and drop what went negative.

        The dual only falls, so a dropped member never returns (Michelot, 1986).
        """
        groups = self.structure.groups
        owner, share, rate = groups.owner, wish / groups.amount, self._pull / groups.amount
        duals = self._ceiling.copy()
        while len(owner):
            rates = np.bincount(owner, rate, len(duals))
            missing = 1 - np.bincount(owner, share, len(duals))
            np.divide(missing, rates, out=duals, where=rates > 0)
            np.minimum(duals, self._ceiling, out=duals)
            dropped = share + duals[owner] * rate < 0
            unsettled = np.zeros(len(duals), dtype=bool)
            unsettled[owner[dropped]] = True
            kept = np.flatnonzero(unsettled[owner] & ~dropped)
            owner, share, rate = owner[kept], share[kept], rate[kept]
        return duals

    def derivatives(self, answer: Answer) -> tuple[Floats, Floats, Floats]:
        """``-dx[j]/dc[j]`` at fixed prices, ``dx/d prices`` by rows, and the dual Hessian."""
        matrix, groups = self.structure.matrix, self.structure.groups
        own = self.give * (answer.wish == answer.x)
        moves = matrix * own
        if len(groups.rows):
            members, owner = groups.members, groups.owner
            pull = own[members] / groups.amount
            rates = np.bincount(owner, pull / groups.amount)
            full = (groups.exact | (answer.group_duals < 0)) & (rates > 0)
            part = pull * np.divide(1, rates, out=np.zeros(len(rates)), where=full)[owner]
            for row, move in zip(matrix, moves, strict=True):
                move[members] -= part * np.bincount(owner, row[members] * pull)[owner]
            own[members] -= part * pull
        return own, moves, moves @ matrix.T
