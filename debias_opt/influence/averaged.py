"""The fit of a model that minimises an average over its samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from debias_opt.influence.fit import Fit, Linearised, ModelDecision, Scorer, checked_score, slopes
from debias_opt.influence.kinks.branching import Branching
from debias_opt.influence.kinks.hinges import Hinges
from debias_opt.influence.kinks.kinked import Kinked
from debias_opt.influence.kinks.targeted import Targeted
from debias_opt.influence.leverage import Moves, exact_steps, leave_out
from debias_opt.influence.limited import check_limits, solve_within
from debias_opt.influence.newton import Point, Smooth
from debias_opt.influence.program import Limit, Program, Recourse
from debias_opt.influence.sharing import shared_refits
from debias_solvers.adapters.loss.curves import Curves, Expansion
from debias_solvers.adapters.loss.fingerprints import signature
from debias_solvers.adapters.loss.limits import Limits
from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.adapters.loss.structure import SHARED, Owners
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import SolveError

ROUND_ENTRIES = 60_000  # a model with this many nonzeros is split into folds once
MAX_ROUNDS = 10
HIGH_LEVERAGE = 0.2  # of its own rise: beyond it, one Newton step may fall short of a refit


class AveragedFit(Fit):
    """Smooth models and sums of hinges are solved in their shared columns, others as a whole."""

    def __init__(self, model: LossModel, owners: Owners, limits: Limits) -> None:
        self.model, self.owners, self._limits = model, limits.owners, limits
        self.samples, self.counts, self.sense = model.samples, model.counts, model.form.sense
        self._loss_owners = owners
        self.n_decisions = max(int((model.variable[self.owners.column == SHARED] >= 0).sum()), 1)
        self._smooth = None if len(limits.pooled) else Smooth.of(model, owners)
        self._recourse = Recourse(model, owners)
        self._programs: list[Program] = []
        self._newton_solves = 0
        size = model.form.rows.nnz + model.costs.linear.nnz + model.costs.factor.nnz
        most = 2 if model.form.integer.any() else MAX_ROUNDS
        self.rounds = int(np.clip(ROUND_ENTRIES // max(size, 1), 1, most))
        self._point = self._first_point()
        self._kinked = self._first_kinked()
        if self._kinked is None:
            engine = (self._point or self._program).engine
            self.engine = "newton" if engine is None else engine.name
            self.solution = self._settled(self._point, self._program_solution(), self.counts)
        else:
            x, self.engine = self._kinked.columns(self._kinked.z), "kinks"
            self.solution = np.clip(x, model.form.lower, model.form.upper) + 0.0
        check_limits(limits, owners, self._recourse, self.solution)
        self.limited = bool(limits) and limits.may_bind(self.solution)
        self.costs = self._costs(self.solution)
        self.decision = ModelDecision(model.binding, self.solution)
        values = self.decision.values()
        own = np.unique(model.variable[self.owners.column != SHARED])
        chosen = np.setdiff1d(model.variable, [-1, *own])
        chosen = chosen if len(chosen) else np.arange(len(model.variables))
        found = [values[model.variables[k]] for k in chosen.tolist()]
        self.x = found[0] if len(found) == 1 else found

    @cached_property
    def signature(self) -> Floats:  # type: ignore[override]
        return signature(self.model, self._loss_owners)

    @property
    def solves(self) -> int:  # type: ignore[override]
        solvers = self._recourse, self._kinked, *self._programs
        return self._newton_solves + sum(solver.solves for solver in solvers if solver)

    def refit(self, counts: Ints) -> Scorer:
        return next(self.refits([counts]))

    def refits(self, counts: Iterable[Ints]) -> Iterator[Scorer]:
        if self._kinked is None:
            yield from map(self._general_refit, counts)
            return
        for each, z in self._kinked.solve(counts):
            if np.isnan(z).any():
                yield self._general_refit(each)
            else:
                yield self._costs(self._kinked.columns(z)).__getitem__

    def _general_refit(self, counts: Ints) -> Scorer:
        general = self._point is None and not self._limits
        if general and (near := self._program.solve_nearby(counts)):
            return self._costs(self._recourse.complete(*near)).__getitem__
        weights = counts / counts.sum()
        point, x = solve_within(self._limits, self._solve, weights)
        return lambda samples: self._costs(self._settled(point, x, counts, samples))[samples]

    def linearise(self) -> Linearised | None:
        if (moves := self._moves) is None:
            return None
        doubtful, n = moves.crossing, self.samples.size
        first, corrected = self._rises(moves)
        if not self._is_own_loss:
            doubtful = np.ones(n, dtype=bool)
        elif not self._trained.costs.quadratic:
            doubtful = doubtful | (abs(corrected - first) > HIGH_LEVERAGE * abs(corrected))
        exact = self._trained.costs.quadratic and not self._limits
        refits = int(moves.crossing.sum()) if exact else n
        return Linearised(first, corrected, doubtful, refits)

    def leave_one_out(self, samples: Ints) -> Floats:
        if (kinked := self._kinked) is not None:
            found, hinges = kinked.leave_one_out(samples), kinked.hinges
            costs = hinges.paired_costs(found, samples)
            costs += self.model.certain.substituted(hinges.basis, hinges.origin).at(found)
            return self._completed(costs, samples, lambda k: kinked.columns(found[k]))
        if self._limits:
            return super().leave_one_out(samples)
        if self._point is None and not (self._program.engine.form.curved or self._is_integer):
            return shared_refits(self._program, self._recourse, self._costs, samples)
        if (moves := self._moves) is None or not isinstance(curves := self._trained.costs, Curves):
            return super().leave_one_out(samples)
        assert self._point is not None
        z, smooth = self._point.optimum.x, self._trained
        if curves.quadratic:  # its Newton step is exact while the active set stays
            rises = self._rises(moves)[1] if self._is_own_loss else 0.0
            steps, costs = moves.newton, np.where(moves.crossing, np.nan, self.costs + rises)
            steps, costs = steps[samples], costs[samples]
        else:
            steps, costs = exact_steps(curves, smooth.outside, z, moves, self.counts, samples)
            costs += self.model.certain.substituted(smooth.basis, smooth.origin).at(z + steps)
        return self._completed(costs, samples, lambda k: smooth.lift(z + steps[k]))

    # What is trained, where that differs from what is scored, is up to these five.

    def _training(self, smooth: Smooth) -> Smooth:
        return smooth

    def _build_program(self) -> Program:
        return Program(self.model, self.owners, self.signature)

    def _build_kinked(self, hinges: Hinges) -> Kinked | None:
        if self._limits:
            return None if self._is_integer else Targeted(hinges, self.signature, self._limits)
        return (Branching if self._is_integer else Kinked)(hinges, self.counts, self.signature)

    def _first_point(self) -> Point | None:
        if self._smooth is None:
            return None
        shared = self._smooth.shared
        point = self._newton(self.weights, np.zeros(len(shared)))
        if point is None and not self._smooth.costs.quadratic:
            point = self._newton(self.weights, self._program.optimum.x[shared])
        return point

    def _unsettled(self, counts: Ints) -> Any:
        """The samples whose recourse a solve with these counts leaves open."""
        return counts == 0

    @property
    def _is_own_loss(self) -> bool:
        return self.model.score is None

    @cached_property
    def _trained(self) -> Smooth:
        assert self._smooth is not None
        return self._training(self._smooth)

    @property
    def _is_integer(self) -> bool:
        return bool(self.model.form.integer.any())

    @property
    def _program(self) -> Program:
        if not self._programs:
            self._programs.append(self._build_program())
        return self._programs[0]

    def _first_kinked(self) -> Kinked | None:
        limits = self._limits
        if self._smooth or replace(limits, means=()):
            return None
        moving = np.array([row for _, rows in limits.means for row in rows], dtype=int)
        hinges = Hinges.of(self.model, self.owners, moving)
        kinked = None if hinges is None else self._build_kinked(hinges)
        return None if kinked is None or np.isnan(kinked.z).any() else kinked

    def _completed(self, costs: Floats, samples: Ints, columns: Callable[[int], Floats]) -> Floats:
        """Refit where a shortcut left NaN. Elsewhere a score judges the shortcut's columns."""
        for k, i in enumerate(samples):
            if np.isnan(costs[k]):
                costs[k] = self._general_refit(self.without(i))(samples[[k]])[0]
            elif self.model.score is not None:
                costs[k] = self._costs(columns(k))[i]
        return costs

    def _program_solution(self) -> Floats | None:
        return self._program.optimum.x if self._point is None else None

    def _solve(self, weights: Floats, limit: Limit | None) -> tuple[Point | None, Floats | None]:
        if self._point is not None:
            smooth = self._trained
            if limit is not None:
                assert self._smooth is not None
                smooth = self._training(self._smooth.within(limit(self.model.form)))
            if point := self._newton(weights, self._point.optimum.x, self._expansion, smooth):
                return point, None
        program = self._program
        return None, program.solve_limited(weights, limit) if limit else program.solve(weights).x

    def _newton(
        self, weights: Floats, z: Floats, at: Expansion | None = None, smooth: Smooth | None = None
    ) -> Point | None:
        self._newton_solves += 1
        try:
            warm = self._point if smooth is self._trained else None
            return (smooth or self._trained).solve(weights, z, at, warm)
        except SolveError:
            if self._trained.costs.quadratic:
                raise
            return None

    @cached_property
    def _expansion(self) -> Expansion:
        assert self._point is not None
        return self._trained.costs.expand(self._point.optimum.x)

    @cached_property
    def _moves(self) -> Moves | None:
        if self._point is None or not self._expansion.finite:
            return None
        return leave_out(self._trained, self._point, self._expansion, self.counts)

    def _rises(self, moves: Moves) -> tuple[Floats, Floats]:
        assert self._point is not None
        z, steps = self._point.optimum.x, np.nan_to_num(moves.newton)
        if self._is_own_loss:
            certain = self.model.certain.substituted(self._trained.basis, self._trained.origin)
            gradients = self._expansion.gradients + certain.gradient(z)
            first = (gradients * moves.first_order).sum(axis=1)
            bend = moves.bend + ((certain.matrix @ steps.T).T * steps).sum(axis=1) / 2
            corrected = (gradients * steps).sum(axis=1) + bend
        else:
            first, corrected = (slopes(self._costs_at, z, m) for m in (moves.first_order, steps))
        return first, np.where(np.isnan(moves.newton).any(axis=1), np.nan, corrected)

    def _settled(
        self, point: Point | None, x: Floats | None, counts: Ints, samples: Ints | None = None
    ) -> Floats:
        """The model's columns, with the recourse of ``samples`` at its best."""
        if point is not None:
            return self._trained.lift(point.optimum.x)
        assert x is not None
        x, unsettled = x[: self.model.form.n_columns], self._unsettled(counts)
        if self._smooth is not None:
            return self._smooth.lift(x[self._smooth.shared])
        wanted = np.flatnonzero(unsettled) if samples is None else samples[unsettled[samples]]
        return self._recourse.complete(x, wanted)

    def _costs_at(self, z: Floats) -> Floats:
        return self._costs(self._trained.lift(z))

    def _costs(self, x: Floats) -> Floats:
        model, smooth = self.model, self._smooth
        if model.score is not None:
            return self.sense * checked_score(model.score(x), self.samples)
        costs = model.costs.at(x) if smooth is None else smooth.costs.at(x[smooth.shared])
        return costs + float(model.certain.at(x))
