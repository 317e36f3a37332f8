"""A model as a function of its estimated parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.parameters import ParameterReader, Slopes, matrix_of, priced
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.engines.base import Engine, Optimum, Sensitivity
from debias_solvers.engines.curved.engine import Quadratic
from debias_solvers.engines.curved.saddle import DENSE_SIZE
from debias_solvers.engines.kkt import KKT
from debias_solvers.engines.registry import build_engine
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

MAX_DENSE = 4_000_000  # entries of a matrix that is worked on as a dense one


class Parametric:
    """Solves the model at any values of the parameters, flat and one after another.

    Nearly always the model's coefficients are affine in them, and it is not read again. Otherwise
    it is read for each solve.
    """

    def __init__(self, source: ParameterReader, values: Floats, symmetric: Sequence[bool]) -> None:
        """``symmetric`` says of each parameter whether it is a covariance."""
        self._source, self._values = source, values
        self.reading = source.read(values)
        self._form = priced(self.reading)
        self._slopes = source.slopes(values, self.reading, symmetric)

    def solve(self, values: Floats) -> tuple[Engine, Optimum]:
        """From cold, so that a tie owes nothing to the samples that were left out."""
        if self._slopes is None:
            form = priced(self._source.read(values))
            engine, costs = _engine(form), form.linear
        else:
            change = values - self._values
            slopes = self._slopes if change.any() else {}
            moved = {name: self._moved(name, each, change) for name, each in slopes.items()}
            costs = moved.pop("linear", self._form.linear)
            engine = _engine(replace(self._form, **moved)) if moved else self._engine.fresh()
        return engine, engine.solve(costs)

    def nearby(self, values: Floats, engine: Engine, at: Optimum) -> Floats | None:
        """The one optimum of a quadratic program whose objective alone moves, warm from ``at``."""
        slopes, form = self._slopes or {}, self._form
        if slopes.keys() - {"linear"} != {"quadratic"} or form.n_columns > DENSE_SIZE:
            return None
        if not isinstance(engine, Quadratic):
            return None
        change = values - self._values
        hessian = _added(self._hessian, slopes["quadratic"], change)
        costs = _added(form.linear, slopes["linear"], change) if len(slopes) > 1 else form.linear
        return engine.with_hessian(hessian, costs, at)

    def derivative(self, engine: Engine, at: Optimum) -> tuple[Floats, Sparse] | None:
        """The columns' Jacobian from the KKT system, as the product of these two.

        The second gives the forces of the parameters: their pull on the gradient of the Lagrangian
        in each column, and then their push on each active row and bound.
        """
        form, n = engine.form, self._form.n_columns
        if self._slopes is None or not form.curved:
            return None
        duals = engine.sensitivity(at)
        lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
        side = np.where(lower == upper, 1, np.sign(np.r_[duals.row_duals, duals.reduced_costs]))
        force, entry, slope = self._forces(at.x, duals, side)
        used = np.flatnonzero(np.bincount(force))
        loads = np.zeros((n, len(used)))
        pulls, pushes = np.flatnonzero(used < n), np.flatnonzero(used >= n)
        loads[used[pulls], pulls] = 1
        moves = np.zeros(loads.shape)
        if len(pushes):
            active = np.flatnonzero(side)
            if form.cones is not None or len(active) * n > MAX_DENSE:
                return None
            # Any move that follows the active constraints will do. Its own load then corrects it.
            rows = np.r_[form.rows.toarray(), np.eye(n)][active]
            sizes = np.maximum(np.linalg.norm(rows, axis=1), np.finfo(float).tiny)
            inverse = np.linalg.pinv(rows / sizes[:, None], rtol=1e-12) / sizes
            moves[:, pushes] = inverse[:, np.searchsorted(active, used[pushes] - n)]
            loads += matrix_of(form, "quadratic") @ moves
        moves -= KKT(form, at, duals).solve(loads)
        places = np.searchsorted(used, force), entry
        return moves, sp.coo_array((slope, places), shape=(len(used), len(self._values)))

    def _forces(self, x: Floats, duals: Sensitivity, side: Ints) -> Slopes:
        """``side`` is 1 for each row and then each column that its lower bound holds, or -1."""
        assert self._slopes is not None
        n, m = len(x), self._form.n_rows
        found = [Slopes(np.arange(0), np.arange(0), np.zeros(0))]
        for name, (place, entry, slope) in self._slopes.items():
            row, column = np.divmod(place, n)
            if name == "linear":
                found.append(Slopes(place, entry, slope))
            elif name == "quadratic":
                found.append(Slopes(row, entry, slope * x[column]))
            elif name == "rows":
                found.append(Slopes(column, entry, -slope * duals.row_duals[row]))
                found.append(Slopes(n + row, entry, -slope * x[column] * abs(side[row])))
            else:
                bound = place if name.startswith("row") else m + place
                holds = side[bound] == (1 if name.endswith("lower") else -1)
                found.append(Slopes(n + bound, entry, slope * holds))
        force, entry, slope = map(np.concatenate, zip(*found, strict=True))
        return Slopes(force[slope != 0], entry[slope != 0], slope[slope != 0])

    @cached_property
    def _engine(self) -> Engine:
        return _engine(self._form)

    @cached_property
    def _hessian(self) -> Floats:
        hessian: Floats = matrix_of(self._form, "quadratic").toarray(order="C")
        return hessian

    def _moved(self, name: str, slopes: Slopes, change: Floats) -> Any:
        if isinstance(base := getattr(self._form, name), np.ndarray):
            return _added(base, slopes, change)
        base = matrix_of(self._form, name)
        entries = slopes.slope * change[slopes.entry], np.divmod(slopes.place, base.shape[1])
        matrix = base + type(base)(entries, shape=base.shape)
        return matrix if name == "rows" or matrix.nnz else None


def _added(base: Floats, slopes: Slopes, change: Floats) -> Floats:
    added = np.bincount(slopes.place, slopes.slope * change[slopes.entry], base.size)
    return base + added.reshape(base.shape)


def _engine(form: StandardForm) -> Engine:
    """It takes the linear objective as its costs."""
    return build_engine(replace(form, linear=np.zeros(form.n_columns)), SolverOptions())
