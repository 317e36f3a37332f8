"""Any mixed-integer linear program, with bounds and known solutions to spare most solves."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.cancel import interruptible
from debias_solvers.engines.base import Engine, Optimum, Steps
from debias_solvers.engines.highs.counting import CountingSearch
from debias_solvers.engines.highs.diagnosis import diagnose
from debias_solvers.engines.highs.enumeration import Enumeration
from debias_solvers.engines.highs.session import THREADED_ENTRIES, Basis, Session, Status
from debias_solvers.engines.highs.tidy import tidied
from debias_solvers.engines.highs.tree import Tree, cutoff_below
from debias_solvers.errors import SolveError, UnboundedError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

POOL = 64  # solutions kept
VIOLATION = 1e-6  # of a row, relative to its terms, that rounding the integers may leave
# With a good incumbent in hand, these searches for one cost more than they save.
PROVING: dict[str, Any] = {
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_find_analytic_centre": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 2,
}


class _Start(NamedTuple):
    root: Basis | None
    credit: dict[str, int]


class HighsMILP(Engine):
    name = "highs-milp"

    def __init__(self, form: StandardForm, options: SolverOptions) -> None:
        super().__init__(form, options)
        self.releases_gil = form.rows.nnz >= THREADED_ENTRIES
        self.probe_chunks = min(2 + form.n_costs // 100, 32)  # large parts make large groups
        self.tidy = tidied(form)
        self.pool: deque[Floats] = deque(maxlen=POOL)
        # A search of our own gains a credit with each proof and loses one with each failure.
        self.credit = {"enumeration": 1, "tree": 1}

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        return cls(form, options) if form.integer.any() and not form.curved else None

    @cached_property
    def session(self) -> Session:
        return Session(self.tidy, self.options, mip_heuristic_run_feasibility_jump=False)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.tidy, self.options)

    @cached_property
    def enumeration(self) -> CountingSearch | None:
        found = Enumeration.of(self.form, self.tree.session.row_scale)
        return None if found is None else CountingSearch(found, self.tree.session)

    def restart(self, start: Optimum) -> None:
        self.pool = deque([start.x], POOL)
        self.credit = dict(start.state.credit)
        self.tree.session.reset(start.state.root)

    def solve(self, costs: Floats) -> Optimum:
        column_costs = self.form.column_costs(costs)
        self.solves += 1
        best = min(self.pool, key=column_costs.dot, default=None)
        warm, proven, root = best is not None, False, None
        if any(self.credit.values()):
            with interruptible():
                best, proven, root = self._own_search(column_costs, best)
        x = self._rounded(best) if proven and best is not None else None
        if x is None:
            self.releases_gil = True
            x = self._branch_and_cut(column_costs, best, PROVING if warm else {})
        if not any(x.tobytes() == known.tobytes() for known in self.pool):
            self.pool.append(x)
        return Optimum(costs.copy(), x, self.form.exposure_at(x), _Start(root, dict(self.credit)))

    def _own_search(
        self, column_costs: Floats, best: Floats | None
    ) -> tuple[Floats | None, bool, Basis | None]:
        """The best solution known, whether it is proven, and the basis of the relaxation."""
        tree, proven = self.tree, False
        # On a few long rows, presolve takes time in the square of the columns.
        relaxed = tree.relax(column_costs, presolve="off" if self.enumeration else "choose")
        root = None if relaxed is None else tree.session.basis(relaxed)
        if self.credit["enumeration"]:
            if relaxed is not None and root is not None and self.enumeration:
                patient = self.credit["enumeration"] > 1
                best, proven = self.enumeration.search(column_costs, relaxed, root, best, patient)
            self.credit["enumeration"] += 1 if proven else -1
        if self.credit["tree"] and not proven:
            best, proven = tree.search(column_costs, best)
            self.credit["tree"] += 1 if proven else -1
        return best, proven, root

    def _branch_and_cut(
        self, column_costs: Floats, incumbent: Floats | None, settings: dict[str, Any]
    ) -> Floats:
        session = self.session
        session.reset()
        session.set_costs(column_costs)
        if incumbent is not None:
            session.set_incumbent(incumbent)
        if not session.prove(session.attempt(**settings)):
            raise diagnose(session, column_costs)
        x = self._rounded(session.columns())
        # An integer within 1e-6 of zero can leave a large coefficient's row open.
        if x is None and session.attempt_cold(mip_feasibility_tolerance=1e-10) == Status.kOptimal:
            x = self._rounded(session.columns())
        if x is None:
            raise SolveError(
                "HiGHS found no solution that stays feasible when its integers are rounded. A "
                "very large coefficient on an integer variable is the usual cause: tighten it."
            )
        return x

    def _rounded(self, x: Floats) -> Floats | None:
        """``x`` with whole integers, or None where that breaks a row."""
        form, session = self.tidy, self.tree.session
        x = np.where(form.integer, np.round(x) + 0.0, x)
        np.clip(x, form.lower, form.upper, out=x)
        activity = form.rows @ x
        excess = np.maximum(form.row_lower - activity, activity - form.row_upper)
        doubtful = np.flatnonzero(excess * session.row_scale > 1e-7)
        if len(doubtful):
            terms = abs(form.rows[doubtful]) @ np.abs(x)
            if (excess[doubtful] > VIOLATION * (terms + 1 / session.row_scale[doubtful])).any():
                return None
        return x

    def probe(self, at: Optimum, index: Ints, values: Floats) -> Floats:
        """Settle what bounds and known solutions can, and test the rest in groups.

        An exposure at the end of its range gains nothing from a move against it, and loses
        nothing from a move toward it. So moves of the second kind can be made together: if
        ``at`` survives them all it survives each, and if one exposure alone gives way, the new
        optimum is also that of its own move.
        """
        self.restart(at)
        answers, moves = at.y[index], values - at.costs[index]
        least, most = (ends[index] for ends in self._exposure_range)
        ahead, behind = np.where(moves > 0, (least, most), (most, least))
        unsettled = (moves != 0) & ~_same(answers, ahead)
        grouped = unsettled & _same(answers, behind)
        if grouped.any():
            unsettled[grouped] = ~self._held_by_relaxation(at, index[grouped], moves[grouped])
        groups = [[k] for k in np.flatnonzero(unsettled & ~grouped)]
        groups.append(list(np.flatnonzero(unsettled & grouped)))
        while groups:
            group = np.array([k for k in groups.pop() if unsettled[k]], int)
            if not len(group):
                continue
            costs = at.costs + np.bincount(index[group], moves[group], len(at.costs))
            try:
                found = self.solve(costs)
            except UnboundedError:
                if len(group) == 1:
                    raise
                groups += [list(part) for part in np.array_split(group, 2)]
                continue
            changed = group[~_same(found.y[index[group]], at.y[index[group]])]
            if len(group) == 1 or not len(changed):
                answers[changed], unsettled[group] = found.y[index[changed]], False
                continue
            groups += [list(part) for part in np.array_split(changed, 2)]
            groups.append(list(np.setdiff1d(group, changed)))
            if len(changed) == 1:
                answers[changed], unsettled[changed] = found.y[index[changed]], False
            # A two-valued exposure flips as soon as any solution that flips it is better.
            regret = self.form.column_costs(at.costs) @ (found.x - at.x)
            flips = regret + moves * (found.y - at.y)[index] < 0
            flips &= unsettled & self._binary[index] & _same(found.y[index], ahead)
            answers[flips], unsettled[flips] = ahead[flips], False
        return answers

    def _held_by_relaxation(self, at: Optimum, index: Ints, moves: Floats) -> Bools:
        """Which two-valued exposures cannot gain by a flip, by the relaxation's reduced costs."""
        form, held = self.tidy, np.zeros(len(index), bool)
        column_costs, binary = form.column_costs(at.costs), self._binary[index]
        if binary.any() and (relaxed := self.tree.relax(column_costs)) is not None:
            entry = form.exposure.indptr[index[binary]]
            j = form.exposure.indices[entry]
            flipped = form.lower[j] + form.upper[j] - at.x[j]
            bound = column_costs @ relaxed + self.tree.session.duals()[1][j] * (
                flipped - relaxed[j]
            )
            bound += moves[binary] * form.exposure.data[entry] * (flipped - at.x[j])
            held[binary] = bound >= cutoff_below(column_costs, at.x)
        return held

    def breakpoints(self, at: Optimum, low: Floats, high: Floats) -> Steps:
        """Search only the half windows at whose end the exposure has changed."""
        index = np.arange(len(low))
        low, high = (
            np.where(_same(self.probe(at, index, end), at.y), at.costs, end) for end in (low, high)
        )
        return super().breakpoints(at, low, high)

    @cached_property
    def _exposure_range(self) -> tuple[Floats, Floats]:
        form = self.tidy
        rising, falling = form.exposure.maximum(0), form.exposure.minimum(0)
        return (
            rising @ form.lower + falling @ form.upper + form.exposure_offset,
            rising @ form.upper + falling @ form.lower + form.exposure_offset,
        )

    @cached_property
    def _binary(self) -> Bools:
        """The exposures that are one integer column with two values."""
        form = self.tidy
        two_valued = form.integer & (form.upper - form.lower == 1)
        others = abs(form.exposure) @ ~two_valued
        return np.asarray((np.diff(form.exposure.indptr) == 1) & (others == 0))


def _same(a: Floats, b: Floats) -> Bools:
    return np.isclose(a, b, rtol=1e-9, atol=1e-12)
