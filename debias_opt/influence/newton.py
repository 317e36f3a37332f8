"""A smooth model in its shared columns alone, solved by Newton's method within its constraints."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.program import engine_for
from debias_solvers.adapters.loss.curves import Expansion
from debias_solvers.adapters.loss.model import LossModel, Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners, restricted, shared_coordinates
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.curved import engine as curved
from debias_solvers.errors import UnboundedError
from debias_solvers.form import StandardForm

MAX_COLUMNS = 2_000
MAX_ENTRIES = 50_000_000  # of the dense gradients
MAX_STEPS = 25
MAX_HALVINGS = 40
DAMPING = 1e-3
FLAT = 1e-7  # an eigenvalue below this share of the largest, once the diagonal is one
CONVERGED = 1e-7  # the last step's effect beyond first order, against the spread of the costs


class SmoothCosts(Protocol):
    @property
    def quadratic(self) -> bool: ...

    def at(self, x: Floats, /) -> Floats: ...

    def expand(self, x: Floats, /) -> Expansion: ...


@dataclass(frozen=True, eq=False)
class Point:
    """An optimum, with the engine of the quadratic model that it solves, where that took one."""

    optimum: Optimum
    engine: Engine | None


@dataclass(frozen=True, eq=False)
class Smooth:
    """The model in z, where the whole model's x is ``basis @ z + origin`` and z is ``x[shared]``.

    ``outside`` is the objective without the samples' costs. ``rows`` and ``cones`` are the shared
    constraints' places in the whole model.
    """

    form: StandardForm
    outside: Quadratic
    costs: SmoothCosts
    shared: Ints
    basis: Sparse
    origin: Floats
    rows: Ints
    cones: Ints

    @classmethod
    def of(cls, model: LossModel, owners: Owners) -> Smooth | None:
        """None for a model that has recourse, integers or no curvature, or that is very wide."""
        form, curves, outside = model.form, model.curves, model.certain + model.penalty
        shared = np.flatnonzero(owners.column == SHARED)
        entries = len(shared) * (len(curves.shift) + model.samples.size)
        if form.integer.any() or len(shared) > MAX_COLUMNS or entries > MAX_ENTRIES:
            return None
        if not (len(curves.shift) or outside.matrix.nnz or form.cones):
            return None
        if (coordinates := shared_coordinates(model, owners)) is None:
            return None
        rows, cones = np.flatnonzero(owners.row == SHARED), np.flatnonzero(owners.cone == SHARED)
        return cls(
            restricted(form, shared, rows, cones, np.zeros(form.n_columns)),
            outside.substituted(*coordinates),
            curves.substituted(*coordinates),
            shared,
            *coordinates,
            rows,
            cones,
        )

    def within(self, form: StandardForm) -> Smooth:
        """The same model, with other numbers in the whole model's constraints."""
        rest = np.zeros(form.n_columns)
        return replace(self, form=restricted(form, self.shared, self.rows, self.cones, rest))

    def lift(self, z: Floats) -> Floats:
        x: Floats = self.basis @ z + self.origin
        return x

    def solve(
        self, weights: Floats, z: Floats, at: Expansion | None = None, warm: Point | None = None
    ) -> Point | None:
        """Steps from ``z``, where the costs are ``at``. None if they do not converge.

        A quadratic needs one step. Where its optimum is not unique it is solved from cold, so that
        it owes nothing to ``z``, and else by the engine of ``warm``, which has the same form.
        """
        value = np.inf  # since z may be infeasible
        for _ in range(MAX_STEPS):
            at = at or self.costs.expand(z)
            if not at.finite:
                return None
            hessian = at.hessian(weights)
            if self.costs.quadratic:
                return self._step(weights @ at.gradients, hessian, z, warm)
            size = weights @ abs(at.values - weights @ at.values) + 1e-6 * abs(at.values).mean()
            try:
                point = self._step(weights @ at.gradients, hessian, z, warm)
                move = point.optimum.x - z
                bend = self.costs.at(z + move) - at.values - at.gradients @ move
                if weights @ abs(bend) <= CONVERGED * size:
                    return point
            except UnboundedError:
                # Where the costs are still straight, the slopes' own size limits the step.
                hessian += DAMPING / size * at.gradients.T @ (weights[:, None] * at.gradients)
                move = self._step(weights @ at.gradients, hessian, z, warm).optimum.x - z
            if (found := self._descend(weights, z, move, value)) is None:
                return None
            (z, value), at = found, None
        return None

    def _descend(
        self, weights: Floats, z: Floats, move: Floats, value: float
    ) -> tuple[Floats, float] | None:
        """The whole move if it improves on ``value``, and else the best of its halvings."""
        best = None
        for halvings in range(MAX_HALVINGS):
            moved = z + move / 2**halvings
            if (found := weights @ self.costs.at(moved) + self.outside.at(moved)) < value:
                best, value = (moved, found), found
                if not halvings:
                    break
            elif best:
                break
        return best

    def _step(self, gradient: Floats, hessian: Floats, z: Floats, warm: Point | None) -> Point:
        linear = gradient - hessian @ z + self.outside.linear
        hessian = hessian + self.outside.matrix.toarray()
        inverse = free_inverse(self.form, hessian)
        x: Floats | None = None if inverse is None else -inverse @ linear
        if x is None and warm and isinstance(warm.engine, curved.Quadratic):
            x = warm.engine.with_hessian(hessian, linear, warm.optimum)
        if x is not None:
            return Point(Optimum(linear, x, x), None)
        engine = engine_for(self.form, Quadratic(linear, sp.csc_array(hessian)))
        return Point(engine.solve(linear), engine)


def is_free(form: StandardForm) -> bool:
    return not (form.n_rows or form.cones) and bool(np.isinf([form.lower, form.upper]).all())


def free_inverse(form: StandardForm, hessian: Floats) -> Floats | None:
    """The inverse of a well-conditioned Hessian, where no constraint calls for a KKT system."""
    if not (is_free(form) and (hessian.diagonal() > 0).all()):
        return None
    units = np.outer(*[np.sqrt(hessian.diagonal())] * 2)
    sizes, axes = np.linalg.eigh(hessian / units)
    return (axes / sizes) @ axes.T / units if sizes[0] > FLAT * sizes[-1] else None
