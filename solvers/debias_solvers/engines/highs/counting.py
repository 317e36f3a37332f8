"""Splits an enumeration by the number of items taken.

Shrinkage makes costs nearly equal. The relaxation then gains almost a whole item from a fraction
of one, and its bound is too weak to rule out any flip. Allowing fewer items or more, but no
fraction, closes that gap (Martello and Toth, 1997).
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats
from debias_solvers.engines.highs.enumeration import Enumeration, Rounds
from debias_solvers.engines.highs.session import Basis, Session, Status
from debias_solvers.engines.highs.tree import WHOLE

ROUNDS: Rounds = ((512, 24, 0.0), (4096, 64, 0.0), (32_768, 256, 0.65))


class _Half(NamedTuple):
    bound: float
    enumeration: Enumeration
    prices: Floats


class CountingSearch:
    def __init__(self, enumeration: Enumeration, relaxation: Session) -> None:
        self.enumeration, self.relaxation = enumeration, relaxation

    @cached_property
    def session(self) -> Session:
        """The relaxation with one more row, which counts."""
        form = self.relaxation.form
        ones, free = sp.csr_array(np.ones((1, form.n_columns))), np.array([np.inf])
        counted = form.with_rows(ones, -free, free)
        return Session(counted, self.relaxation.options)

    def search(
        self, column_costs: Floats, relaxed: Floats, root: Basis, best: Floats | None, patient: bool
    ) -> tuple[Floats | None, bool]:
        """After the relaxation's run: the best solution known, and whether it is proven optimal."""
        rounds = [(width, count, 0.0 if patient else share) for width, count, share in ROUNDS]
        prices = self.enumeration.prices(self.relaxation.duals()[0])
        best, proven = self.enumeration.search(column_costs, prices, best, rounds[:1])
        if proven:
            return best, True
        halves = self._halves(column_costs, relaxed, root)
        if not halves:
            return self.enumeration.search(column_costs, prices, best, rounds[1:])
        for half in halves:
            best, proven = half.enumeration.search(column_costs, half.prices, best, rounds)
            if not proven:
                break
        return best, proven

    def _halves(self, column_costs: Floats, relaxed: Floats, root: Basis) -> list[_Half]:
        """The feasible ones, the more promising first, or none where there is no split."""
        count, session, halves = relaxed.sum(), self.session, []
        if abs(count - round(count)) <= WHOLE * len(relaxed):
            return []
        basic, at_upper = np.append(root.basic, len(root.at_upper)), np.append(root.at_upper, False)
        session.reset(Basis(basic, at_upper))
        session.set_costs(column_costs)
        for sign in 1.0, -1.0:
            limit = np.floor(sign * count)
            session.set_row_bounds(session.form.n_rows - 1, *sorted([sign * limit, -sign * np.inf]))
            status = session.attempt()
            if status == Status.kOptimal:
                duals = session.duals()[0]
                prices = np.append(self.enumeration.prices(duals[:-1]), max(-sign * duals[-1], 0))
                half = self.enumeration.with_row(np.full(len(relaxed), sign), limit)
                halves.append(_Half(session.objective(), half, prices))
            elif status != Status.kInfeasible:
                return []
        return sorted(halves, key=lambda half: half.bound)
