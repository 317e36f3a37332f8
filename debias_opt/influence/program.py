"""Solves a model for any weights on its samples, and a left-out sample's recourse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.nearby import Nearby
from debias_solvers.adapters.loss.fingerprints import shuffled
from debias_solvers.adapters.loss.model import LossModel, Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners, restricted
from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.highs.lp import HighsLP
from debias_solvers.engines.registry import build_engine
from debias_solvers.errors import InfeasibleError, ModelError, SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

Limit: TypeAlias = Callable[[StandardForm], StandardForm]

# A warm solve settles a tie in favour of the last solution, which has seen the left-out samples.
# Weights that differ by this much settle it without them.
JITTER = 1e-6
# The shared columns meet every sample's rows, so each simplex pivot touches them all. From this
# many rows an interior point finds the first basis sooner.
INTERIOR_ROWS = 2_000
NEARBY_ROWS = 1_000  # with fewer, a warm solve of the whole model is as quick
NEARBY_SHARE = 0.3  # of the observations: leaving out more meets too many constraints


def engine_for(form: StandardForm, objective: Quadratic) -> Engine:
    matrix = sp.csc_array(objective.matrix)
    matrix.eliminate_zeros()
    return build_engine(replace(form, quadratic=matrix if matrix.nnz else None), SolverOptions())


def jitter(signature: Floats) -> Floats:
    """A factor on each sample's weight, which follows the sample if the rows are reordered."""
    noise = np.random.default_rng(0).uniform(-JITTER, JITTER, len(signature))
    factors: Floats = 1 + noise[np.argsort(shuffled(signature))]
    return factors


def no_recourse() -> ModelError:
    return ModelError(
        "A decision fitted without some sample is infeasible for that sample, so its true expected "
        "cost is not finite. Let each sample's constraints be missed at a price, with a shortfall "
        "variable in loss."
    )


class Program:
    """The whole model in one engine. A change of the weights is a change of its costs."""

    def __init__(self, model: LossModel, owners: Owners, signature: Floats) -> None:
        self.model, self.owners = model, owners
        form, n = model.form, model.samples.size
        columns, rows, cones = owners.of(np.ones(n + 1, dtype=bool))
        self._form = restricted(form, columns, rows, cones, np.zeros(form.n_columns))
        self._form = replace(self._form, row_names=form.row_names)
        self._outside = model.certain + model.penalty
        self._jitter = jitter(signature)
        objective = self._objective(model.weights)
        self.engine = engine_for(self._form, objective)
        if isinstance(self.engine, HighsLP) and form.n_rows >= INTERIOR_ROWS:
            self.engine.session.set_costs(objective.linear)
            self.engine.session.attempt(solver="ipm")
        self.optimum = self.engine.solve(objective.linear)
        self.solves = 1
        # With more unknowns than samples there are ties that no jitter settles.
        self._warm = (owners.column == SHARED).sum() < n - 1
        self._unchecked = owners.column == SHARED

    def solve(self, weights: Floats) -> Optimum:
        objective = self._objective(weights * self._jitter)
        self.solves += 1
        if not self._restarts:
            return self._solve_without(weights == 0, objective)
        self.engine.restart(self.optimum)
        optimum = self.engine.solve(objective.linear)
        self._require_recourse(optimum, weights == 0, objective)
        return optimum

    def solve_limited(self, weights: Floats, limit: Limit) -> Floats:
        """The columns, under constraints that ``limit`` changes."""
        form, objective = limit(self._form), self._objective(weights * self._jitter)
        self.solves += 1
        if self._warm and isinstance(self.engine, HighsLP):
            x = self.engine.solve_altered(form, objective.linear, self.optimum)
            if x is not None:
                return x
        return self._solve_without(weights == 0, objective, form).x

    def solve_nearby(self, counts: Ints) -> tuple[Floats, Ints] | None:
        """A quicker solve of a large model, for counts that have hardly changed.

        It returns the columns, and the samples whose recourse they leave open. None if it fails.
        """
        left_out = int(abs(counts - self.model.counts).sum())
        if left_out > NEARBY_SHARE * counts.sum() or (nearby := self._nearby) is None:
            return None
        self.solves += 1
        return nearby.solve(counts / counts.sum() * self._jitter, left_out)

    @property
    def _restarts(self) -> bool:
        """Whether a refit may set out from the fit."""
        form = self._form
        return bool(self._warm) and not (
            self.model.costs.curved or form.integer.any() or form.cones
        )

    @cached_property
    def _nearby(self) -> Nearby | None:
        form, owners, costs = self._form, self.owners, self.model.costs
        if not self._restarts or (owners.row != SHARED).sum() < NEARBY_ROWS:
            return None
        try:
            return Nearby(form, owners, costs.linear, self._outside, self.optimum.x)
        except SolveError:
            return None

    def _solve_without(
        self, left_out: Bools, objective: Quadratic, form: StandardForm | None = None
    ) -> Optimum:
        """From cold, and without those samples' constraints. Their own columns stay at zero."""
        kept, x = np.r_[~left_out, True], np.zeros(self._form.n_columns)
        columns, rows, cones = self.owners.of(kept)
        objective = objective.substituted(sp.eye_array(len(x), format="csc")[:, columns], x)
        engine = engine_for(restricted(form or self._form, columns, rows, cones, x), objective)
        optimum = engine.solve(objective.linear)
        x[columns] = optimum.x
        return replace(optimum, x=x)

    def _require_recourse(self, at: Optimum, left_out: Bools, objective: Quadratic) -> None:
        """A warm refit keeps the left-out samples' constraints, which must not hold it back.

        Their duals may also stand in for what every sample implies, as ``0 <= sold <= order`` does
        for ``order >= 0``. One cold solve tells the two apart.
        """
        rows = np.flatnonzero(np.r_[left_out, False][self.owners.row])
        if not len(rows) or self._always_feasible:
            return
        duals = self.engine.sensitivity(at).row_duals[rows]
        pulled = abs(duals @ self._form.rows[rows]) > 1e-7 * abs(objective.linear).max()
        pulled &= self._unchecked
        if pulled.any():
            self.solves += 1
            gain = objective.at(at.x) - objective.at(self._solve_without(left_out, objective).x)
            if gain > 1e-7 * (abs(objective.linear) @ abs(at.x)):
                raise no_recourse()
            self._unchecked &= ~pulled

    @cached_property
    def _always_feasible(self) -> bool:
        """Whether each sample's row has a column of its own that can grow to meet it."""
        form = self._form
        signs = sp.diags_array(1.0 * np.isinf(form.row_upper) - np.isinf(form.row_lower))
        helps = sp.csr_array(signs @ form.rows)
        harmed = abs(form.rows).T @ (1.0 * (signs.diagonal() == 0)) > 0
        free = (self.owners.column != SHARED) & ~harmed
        rises = free & np.isinf(form.upper) & ((helps < 0).sum(axis=0) == 0)
        falls = free & np.isinf(form.lower) & ((helps > 0).sum(axis=0) == 0)
        return bool((abs(helps) @ (1.0 * (rises | falls)))[self.owners.row != SHARED].all())

    def gradients(self, at: Optimum, weights: Floats) -> Floats:
        """In a linear program, each sample's subgradient in the shared columns, from the duals."""
        form, owner = self._form, self.owners.row
        rows, shared = np.flatnonzero(owner != SHARED), np.flatnonzero(self.owners.column == SHARED)
        duals = self.engine.sensitivity(at).row_duals[rows] if len(rows) else np.zeros(0)
        weights = weights if at is self.optimum else weights * self._jitter
        prices = duals / np.where(weights > 0, weights, np.inf)[owner[rows]]
        spread = sp.csr_array((prices, (owner[rows], rows)), shape=(len(weights), form.n_rows))
        found: Floats = (self.model.costs.linear - spread @ form.rows)[:, shared].toarray()
        return found

    def _objective(self, weights: Floats) -> Quadratic:
        costs = self.model.costs
        if costs.curved:
            return self._outside + costs.total(weights)
        return replace(self._outside, linear=self._outside.linear + weights @ costs.linear)


class Recourse:
    """Optimises some samples' own columns with the shared decision held fixed."""

    def __init__(self, model: LossModel, owners: Owners) -> None:
        self._model, self._owners = model, owners
        self._own = np.flatnonzero(owners.column != SHARED)
        self._rows = np.flatnonzero(owners.row != SHARED)
        self._matrix = model.form.rows[self._rows]
        self._pivots = self._matrix[:, self._own]
        self._price = model.costs.linear.sum(axis=0)
        self.solves = 0

    def complete(self, x: Floats, samples: Ints) -> Floats:
        if not (len(samples) and len(self._own)):
            return x
        if self._bounds_only:
            return self._from_bounds(x)
        model, owners = self._model, self._owners
        wanted: Bools = np.zeros(model.samples.size + 1, dtype=bool)
        wanted[samples] = True
        columns, rows, cones = owners.of(wanted)
        if not len(columns):
            return x
        x = x.copy()
        x[columns] = 0
        objective = Quadratic(self._price[columns], sp.csc_array((len(columns),) * 2))
        if model.costs.curved:
            basis = sp.eye_array(len(x), format="csc")[:, columns]
            objective = model.costs.total(1.0 * wanted[:-1]).substituted(basis, x)
        form = restricted(model.form, columns, rows, cones, x)
        self.solves += 1
        # The structured engines take longer to set up than one small solve saves.
        engine = None if model.costs.curved else HighsLP.detect(form, SolverOptions())
        try:
            x[columns] = (engine or engine_for(form, objective)).solve(objective.linear).x
        except InfeasibleError:
            raise no_recourse() from None
        return x

    @cached_property
    def _bounds_only(self) -> bool:
        """Whether each row only bounds one priced column, as in a maximum or an absolute value."""
        return bool(
            (np.diff(self._pivots.indptr) == 1).all()
            and (self._owners.cone == SHARED).all()
            and self._price[self._own].all()
            and not self._model.form.integer[self._own].any()
            and not self._model.costs.factor[:, self._own].nnz
        )

    def _from_bounds(self, x: Floats) -> Floats:
        form, own, pivot = self._model.form, self._own, self._pivots.data
        x = x.copy()
        x[own] = 0
        used = self._matrix @ x
        ends = (np.array([form.row_lower[self._rows], form.row_upper[self._rows]]) - used) / pivot
        lower, upper = form.lower[own], form.upper[own]
        np.maximum.at(lower, self._pivots.indices, ends.min(axis=0))
        np.minimum.at(upper, self._pivots.indices, ends.max(axis=0))
        if (lower - upper > 1e-6 * (abs(used).max(initial=0) + abs(lower) + abs(upper))).any():
            raise no_recourse()
        x[own] = np.where(self._price[own] > 0, lower, upper)
        return x
