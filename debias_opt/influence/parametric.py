"""A model as a function of its estimated parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Reading
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.kkt import KKT
from debias_solvers.engines.registry import build_engine
from debias_solvers.errors import DebiasError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

MAX_QUADRATIC_COLUMNS = 1_000


class Parametric:
    """Solves the model at any values of the parameters, flat and one after another.

    Nearly always each cost, bound and quadratic coefficient is affine in one entry of one
    parameter. Two readings then find that map and a third confirms it, and the model is not read
    again. Otherwise it is read for each solve.
    """

    def __init__(
        self, read: Callable[[Floats], Reading], values: Floats, shapes: Sequence[tuple[int, bool]]
    ) -> None:
        """``shapes`` has each parameter's size, and whether it is a covariance."""
        self._read, self._values = read, values
        self.reading = read(values)
        self._form = self.reading.form
        self._numbers = _numbers(self.reading)
        try:
            self._map = self._find_map(shapes)
        except DebiasError:  # such as a probe beyond a parameter's bounds
            self._map = None

    def solve(self, values: Floats) -> tuple[Engine, Optimum]:
        """From cold, so that a tie owes nothing to the samples that were left out."""
        if self._map is None:
            reading = self._read(values)
            form, costs = reading.form, _held(reading)
        else:
            form = self._form_of(self._numbers + self._map @ (values - self._values))
            costs = np.zeros(form.n_costs)
        engine = build_engine(form, SolverOptions())
        return engine, engine.solve(costs)

    def jacobian(self, engine: Engine, at: Optimum) -> Floats | None:
        """The columns' derivatives from the KKT system, if only a curved objective moves."""
        form, n = engine.form, self._form.n_columns
        if self._map is None or not form.curved or self._map[n : self._n_linear].nnz:
            return None
        loads = self._map[:n]
        if form.quadratic is not None:
            loads = loads + sp.kron(sp.eye_array(n), at.x[None, :]) @ self._map[self._n_linear :]
        loaded = np.flatnonzero(abs(loads).sum(axis=1))
        units = sp.eye_array(n, format="csc")[:, loaded].toarray()
        jacobian: Floats = -KKT(form, at, engine.sensitivity(at)).solve(units) @ loads[loaded]
        return jacobian

    @property
    def _n_linear(self) -> int:
        return 3 * self._form.n_columns + 2 * self._form.n_rows

    def _form_of(self, numbers: Floats) -> StandardForm:
        n, m = self._form.n_columns, self._form.n_rows
        *parts, quadratic = np.split(numbers, np.cumsum([n, n, n, m, m]))
        fields: dict[str, Any] = dict(
            zip(("linear", "lower", "upper", "row_lower", "row_upper"), parts, strict=True)
        )
        matrix = sp.csc_array(quadratic.reshape(n, n)) if quadratic.any() else None
        return replace(self._form, quadratic=matrix, **fields)

    def _find_map(self, shapes: Sequence[tuple[int, bool]]) -> Sparse | None:
        """Each entry moves by its own multiple in the second probe, which gives away its place."""
        form, size = self._form, len(self._values)
        if form.quadratic is not None and form.n_columns > MAX_QUADRATIC_COLUMNS:
            return None
        rng, places, moves, start = np.random.default_rng(0), [], [], 0
        for entries, covariance in shapes:
            place, move = np.arange(entries), rng.uniform(1, 2, (2, entries))
            if covariance:  # symmetric, and with a diagonal that keeps it positive definite
                square = place.reshape(round(entries**0.5), -1)
                place = np.minimum(square, square.T).ravel()
                move = move[:, place]
                move[:, square.diagonal()] *= 4 * len(square)
            moves.append(0.01 * move * (abs(self._values[start : start + entries]).max() or 1))
            places.append(start + place)
            start += entries
        first, check = np.hstack(moves)
        changes = []
        for move in (first, first * (1 + np.concatenate(places) / size), check):
            reading = self._read(self._values + move)
            numbers = _numbers(reading)
            if numbers.shape != self._numbers.shape or not _same_matrices(form, reading.form):
                return None
            moved = numbers != self._numbers
            changes.append(np.subtract(numbers, self._numbers, np.zeros(len(moved)), where=moved))
        rows = np.flatnonzero(changes[0])
        entry = np.round((changes[1][rows] / changes[0][rows] - 1) * size).clip(0, size - 1)
        column = entry.astype(int)
        found = sp.csr_array(
            (changes[0][rows] / first[column], (rows, column)), shape=(len(self._numbers), size)
        )
        return found if np.allclose(found @ check, changes[2], rtol=1e-8, atol=0) else None


def _held(reading: Reading) -> Floats:
    return reading.form.sense * np.concatenate([block.held for block in reading.blocks])


def _numbers(reading: Reading) -> Floats:
    form = reading.form
    parts = [form.column_costs(_held(reading)), form.lower, form.upper]
    parts += [form.row_lower, form.row_upper]
    if form.quadratic is not None and form.n_columns <= MAX_QUADRATIC_COLUMNS:
        parts.append(form.quadratic.toarray().ravel())
    return np.concatenate(parts)


def _same_matrices(one: StandardForm, other: StandardForm) -> bool:
    pairs = [(one.rows, other.rows)]
    if one.cones is not None and other.cones is not None:
        if not np.array_equal(one.cones.offset, other.cones.offset):
            return False
        pairs.append((one.cones.matrix, other.cones.matrix))
    return all(a.shape == b.shape and not (a != b).nnz for a, b in pairs)
