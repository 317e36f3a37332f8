"""The worst case over a chi-square ball of weights, as an average over samples.

For a radius r, the greatest ``sum(q * cost)`` with ``sum((q - p)**2 / p) <= r`` is the least

    level + (1 + r) width + sum(p * pos(cost - level)**2) / (4 width)

over a level and a width. These join the decision, so the influence function is the dual problem's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.averaged import AveragedFit
from debias_opt.influence.kinks.hinges import Hinges
from debias_opt.influence.kinks.kinked import Kinked
from debias_opt.influence.kinks.reweighted import Reweighted
from debias_opt.influence.newton import Point, Smooth, SmoothCosts
from debias_opt.influence.program import Program
from debias_solvers.adapters.loss.curves import Expansion
from debias_solvers.adapters.loss.limits import Limits
from debias_solvers.adapters.loss.model import Costs, LossModel, Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners, sole_users
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.form import Cone, Cones, StandardForm


class RobustFit(AveragedFit):
    """It trains on the dual problem, and is scored by the model's own cost."""

    def __init__(self, model: LossModel, owners: Owners, limits: Limits, radius: float) -> None:
        self._radius = radius
        self._plain = AveragedFit(replace(model, score=None), owners, limits)
        self._unit = _spread(self._plain)
        super().__init__(model, owners, limits)
        self._newton_solves += self._plain.solves

    def _training(self, smooth: Smooth) -> Smooth:
        return replace(
            smooth,
            form=_widened(smooth.form, 2),
            outside=self._dual_objective(smooth.outside, 2),
            costs=_Excess(smooth.costs, self._unit),
            basis=_padded(smooth.basis, 2),
        )

    def _build_kinked(self, hinges: Hinges) -> Kinked | None:
        if self._limits:
            return None
        return Reweighted(hinges, self.counts, self.signature, self._radius)

    def _first_point(self) -> Point | None:
        if self._smooth is None:
            return None
        z = self._plain.solution[self._smooth.shared]
        width = 1 / (2 * np.sqrt(self._radius))
        level = self.weights @ self._smooth.costs.at(z) / self._unit - 2 * width
        point = self._newton(self.weights, np.r_[z, level, width])
        if point is None:
            x, size = self._program.optimum.x, self.model.form.n_columns
            point = self._newton(self.weights, np.r_[x[self._smooth.shared], x[size : size + 2]])
        return point

    def _unsettled(self, counts: Ints) -> Any:
        return np.ones(len(counts), dtype=bool)  # the worst case gives some samples no weight

    @property
    def _is_own_loss(self) -> bool:
        return False

    def _dual_objective(self, outside: Quadratic, added: int) -> Quadratic:
        linear = np.r_[outside.linear, self._unit, self._unit * (1 + self._radius)]
        matrix = sp.block_diag([outside.matrix, sp.csc_array((added, added))], format="csc")
        return Quadratic(np.r_[linear, np.zeros(added - 2)], matrix)

    def _build_program(self) -> Program:
        """The columns that it adds are the level, the width, each sample's excess and its cost, and
        an epigraph for each square. All are scaled to be near one."""
        model, costs, unit = self.model, self.model.costs, self._unit
        n, m, old = model.samples.size, len(costs.shift), model.form.n_columns
        added = 2 + 2 * n + m
        form = _widened(model.form, added)
        column = sp.eye_array(old + added, format="csr")
        level, width = column[np.full(n, old)], column[np.full(n, old + 1)]
        excess, cost = column[old + 2 : old + 2 + n], column[old + 2 + n : old + 2 + 2 * n]
        square = column[old + 2 + 2 * n :]
        bases = costs.factor @ self._plain.solution + costs.shift
        size = float(np.sqrt((bases**2).sum() / max(m, 1))) or 1.0
        rows = (_padded(costs.linear, added) + size**2 * costs.loading @ square) / unit
        ones = np.ones(m)
        cones = [
            *([] if form.cones is None else [form.cones]),
            _cones([cost + width, cost - width, excess], np.zeros((3, n))),
            _cones(
                [square, square, 2 * _padded(costs.factor, added) / size],
                np.array([ones, -ones, 2 * costs.shift / size]),
            ),
        ]
        form = replace(
            form,
            rows=sp.vstack([form.rows, rows - level - excess], format="csr"),
            row_lower=np.r_[form.row_lower, np.full(n, -np.inf)],
            row_upper=np.r_[form.row_upper, -costs.offset / unit],
            cones=Cones(
                sp.vstack([cone.matrix for cone in cones], format="csr"),
                np.concatenate([cone.offset for cone in cones]),
                sum((cone.cones for cone in cones), ()),
            ),
        )
        dual = replace(
            model,
            form=form,
            certain=self._dual_objective(model.certain + model.penalty, added),
            penalty=Quadratic.zero(old + added),
            costs=Costs(unit * cost, np.zeros(n), sp.csr_array((n, 0)), column[:0], np.zeros(0)),
        )
        # A refit must drop the left-out samples' constraints, or they would hold the decision back.
        own, each, squares = self.owners, np.arange(n), sole_users(costs.loading)
        owners = Owners(
            np.r_[own.column, SHARED, SHARED, each, each, squares],
            np.r_[own.row, each],
            np.r_[own.cone, each, squares],
        )
        return Program(dual, owners, self.signature)


@dataclass(frozen=True, eq=False)
class _Excess:
    """``unit * pos(cost / unit - level)**2 / (4 width)``. The last columns are level and width."""

    costs: SmoothCosts
    unit: float
    quadratic = False

    def at(self, z: Floats) -> Floats:
        return self._excess(self.costs.at(z[:-2]), z)[0]

    def expand(self, z: Floats) -> Expansion:
        inner = self.costs.expand(z[:-2])
        values, ratio = self._excess(inner.values, z)
        direction = np.c_[inner.gradients / self.unit, -np.ones(len(ratio)), -ratio]
        gradients = self.unit * ratio[:, None] / 2 * direction
        gradients[:, -1] /= 2
        curvature = [
            sp.diags_array(ratio / 2) @ inner.curvature,
            sp.diags_array(self.unit * (ratio > 0) / (2 * abs(z[-1]) or np.nan)),
        ]
        vectors = np.r_[np.pad(inner.vectors, ((0, 0), (0, 2))), direction]
        return Expansion(values, gradients, vectors, sp.hstack(curvature, format="csr"))

    def _excess(self, costs: Floats, z: Floats) -> tuple[Floats, Floats]:
        excess = np.maximum(costs / self.unit - z[-2], 0)
        ratio = excess / (z[-1] if z[-1] > 1e-9 else np.nan)
        return self.unit * excess * ratio / 4, ratio


def _spread(fit: AveragedFit) -> float:
    """The deviation of the costs, or where that is mere rounding the size of their terms."""
    form, owners, deviation = fit.model.form, fit.owners, float(fit.costs.std())
    rows, own = owners.row != SHARED, owners.column != SHARED
    sides = form.row_lower[rows], form.row_upper[rows], form.lower[own], form.upper[own]
    bounds = abs(np.concatenate(sides))
    bounds = np.minimum(bounds[(bounds > 0) & np.isfinite(bounds)], 1)  # a large one may be idle
    terms = abs(np.r_[fit.costs, (abs(form.rows) @ abs(fit.solution))[rows]])
    size = float(terms.mean() + (bounds.min() if len(bounds) else 0))
    return deviation if deviation > 1e-9 * size else size or 1.0


def _padded(matrix: Sparse, added: int) -> Sparse:
    return sp.hstack([matrix, sp.csr_array((matrix.shape[0], added))], format="csr")


def _widened(form: StandardForm, added: int) -> StandardForm:
    size = form.n_columns + added
    return replace(
        form,
        exposure=sp.eye_array(size, format="csr"),
        exposure_offset=np.zeros(size),
        linear=np.zeros(size),
        rows=_padded(form.rows, added),
        lower=np.r_[form.lower, np.full(added, -np.inf)],
        upper=np.r_[form.upper, np.full(added, np.inf)],
        integer=np.r_[form.integer, np.zeros(added, dtype=bool)],
        cones=form.cones and replace(form.cones, matrix=_padded(form.cones.matrix, added)),
        column_names=None,
        row_names=None,
    )


def _cones(matrices: list[Sparse], offsets: Floats) -> Cones:
    """A second-order cone over each row of three affine maps."""
    order = np.arange(offsets.size).reshape(offsets.shape).T.ravel()
    kinds = (Cone("soc", 3),) * offsets.shape[1]
    return Cones(-sp.vstack(matrices, format="csr")[order], offsets.ravel()[order], kinds)
