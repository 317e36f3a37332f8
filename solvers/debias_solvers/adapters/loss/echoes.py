"""Finds the samples' data where they enter a model outside its loss, as plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.curves import Layer, scaled_columns
from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.adapters.loss.structure import SHARED, Owners, sole_users
from debias_solvers.arrays import Bools, Floats, Ints, Sparse

DIGITS = 9  # to which two directions must agree
SIDES: tuple[Literal["left", "right"], ...] = "left", "right"


@dataclass(frozen=True, eq=False)
class Table:
    """A row of data for each sample, in the shared columns where the samples differ.

    Rows are compared by their direction, as seen along the two ``axes``.

    Attributes:
        has_offsets: Whether a constant that differs by sample goes with each row.
    """

    data: Sparse
    weights: Floats
    axes: Floats
    has_offsets: bool

    @cached_property
    def pairs(self) -> Floats:
        found: Floats = self.data @ self.axes
        return found

    @property
    def centred(self) -> bool:
        """Whether the samples' own mean has been taken off."""
        return bool(abs(self.weights @ self.data).max() <= 1e-9 * abs(self.data.data).max())

    def is_uneven(self, row: Floats) -> bool:
        """Unlike a budget row, which is a multiple of any mean whose entries are equal."""
        entries = abs(row[self.axes[:, 0] != 0])
        return bool(np.ptp(entries) > 1e-9 * entries.max())

    def is_mean(self, rows: Any) -> Bools:
        mean = _directions(self.weights[None, :] @ self.pairs)
        alike: Bools = _directions(rows @ self.axes) == mean
        return alike & (
            alike.any() and not self.centred and self.is_uneven(self.weights @ self.data)
        )

    def multiples(self, rows: Any) -> Floats:
        """Of the mean, for rows that hold it."""
        found: Floats = rows @ self.axes[:, 0] / (self.weights @ self.pairs[:, 0])
        return found

    def samples_in(self, rows: Sparse) -> tuple[Ints, Ints | None]:
        """The rows that hold single samples, raw or centred, and which samples if that is clear."""
        found = _directions(rows @ self.axes)
        for pairs in (self.pairs, self.pairs - self.weights @ self.pairs):
            each = _directions(pairs)
            if np.isin(each, found).mean() > 0.5:
                break
        else:
            return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
        held, order = np.flatnonzero(np.isin(found, each)), np.argsort(each, kind="stable")
        held = held[np.argsort(found[held], kind="stable")]
        first, last = (np.searchsorted(each[order], found[held], side) for side in SIDES)
        # Samples of one direction take its rows in turn.
        turn = np.arange(len(held)) - np.searchsorted(found[held], found[held])
        samples = order[first + turn % (last - first)]
        uses = np.bincount(samples, minlength=len(each))[~np.isnan(each)]
        return held, None if np.ptp(uses) else samples

    def variance_factor(self, product: Floats) -> float:
        """For a matrix times the first axis, its multiple of the covariance, or zero."""
        levels = self.pairs[:, 0] - self.weights @ self.pairs[:, 0]
        expected = (self.weights * levels) @ self.data
        factor = product @ self.axes[:, 0] / (self.weights @ levels**2)
        alike = abs(product - factor * expected).max() <= 10**-DIGITS * abs(product).max()
        return float(factor) if alike else 0.0

    def is_root(self, rows: Sparse) -> bool:
        return self.variance_factor(rows @ self.axes[:, 0] @ rows) > 0

    def stretch(self, weights: Floats) -> Sparse:
        """``root @ (I + stretch)`` is a root of the covariance at these other weights."""
        varied, whitened, into, back = self._whitening
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(whitened.T, aweights=weights, ddof=0)))
        change = into @ (axes * (np.sqrt(np.maximum(sizes, 0)) - 1)) @ axes.T @ back
        places = np.repeat(varied, len(varied)), np.tile(varied, len(varied))
        return sp.csr_array((change.ravel(), places), shape=(len(self.axes),) * 2)

    @cached_property
    def _whitening(self) -> tuple[Ints, Floats, Floats, Floats]:
        """The varied columns, their data with a covariance of one, and the maps there and back."""
        varied = np.flatnonzero(self.axes[:, 0])
        data = self.data[:, varied].toarray()
        covariance = np.cov(data.T, aweights=self.weights, ddof=0)
        units = np.sqrt(covariance.diagonal())[:, None]
        sizes, axes = np.linalg.eigh(covariance / (units * units.T))
        roots, axes = np.sqrt(sizes[sizes > 1e-12]), axes[:, sizes > 1e-12]
        into = axes / roots / units
        return varied, data @ into, into, (axes * roots * units).T


def find_tables(model: LossModel, owners: Owners) -> list[Table]:
    """The data in each sample's costs, in a constraint of its own and in a curve's argument."""
    n, form, curves = model.samples.size, model.form, model.curves
    rows = form.rows
    shared = (owners.row == SHARED) & (np.diff(rows.indptr) > 1)
    if not (shared.any() or form.cones or model.certain.linear.any() or model.certain.matrix.nnz):
        return []
    found = [(curves.linear, curves.offset)]
    reach = abs(rows) @ (1.0 * (owners.column == SHARED))
    sides = np.where(np.isfinite(form.row_lower), form.row_lower, form.row_upper)
    for matrix, offsets, owner in (
        (rows, sides, np.where(reach > 0, owners.row, SHARED)),
        (curves.inner, curves.shift, sole_users(curves.loading)),
    ):
        samples, first = np.unique(owner, return_index=True)
        if (samples != SHARED).sum() == n:
            found.append((sp.csr_array(matrix[first[-n:]]), offsets[first[-n:]]))

    weights = model.weights
    decided = (owners.column == SHARED) & (model.variable >= 0)
    probes, tables = np.random.default_rng(0).uniform(1, 2, (len(decided), 2)), []
    for data, offsets in found:
        mean = weights @ data
        varied = decided & (weights @ data.power(2) - mean**2 > 1e-12 * mean**2)
        if varied.sum() < 2:
            continue
        uneven = bool((offsets != offsets[0]).any())
        # Where there is room, the axes are blind to a rate that is taken off every column.
        axes = (probes - probes[varied].mean(axis=0) * (varied.sum() > 2)) * varied[:, None]
        table = Table(scaled_columns(data, 1.0 * varied), weights, axes, uneven)
        # Selections, such as a row of the identity, are alike by chance.
        if len(np.unique(_directions(table.pairs))) > min(varied.sum(), n - 1):
            tables.append(table)
    return tables


def with_echoes(model: LossModel, tables: list[Table]) -> LossModel:
    """Give each sample's cost its part of the objective's sample mean and variance."""
    for table in tables:
        model = _with_variance(model, table)
        if model.certain.linear.any():
            rows, prices = definitions(model)
            linear = model.certain.linear - prices @ model.form.rows[rows]
            if table.is_mean(linear[None, :])[0]:
                model = _with_mean(model, table.data * table.multiples(linear), table)
    return model


def hides_mean(model: LossModel, tables: list[Table]) -> bool:
    """Whether a linear term may be the mean that was taken off all the data."""
    linear = model.certain.linear
    if not (linear.any() and all(table.centred for table in tables)):
        return False
    return any(not table.has_offsets and table.is_uneven(linear) for table in tables)


def definitions(model: LossModel) -> tuple[Ints, Floats]:
    """The rows that only define a column, and what a unit of each costs through that column."""
    form, outside = model.form, model.certain + model.penalty
    spare = np.bincount(form.rows.indices, minlength=form.n_columns) == 1
    spare &= np.isinf(form.lower) & np.isinf(form.upper) & (outside.matrix.diagonal() == 0)
    spare[model.costs.linear.indices] = spare[model.costs.factor.indices] = False
    if form.cones is not None:
        spare[form.cones.matrix.indices] = False
    entries = sp.csc_array(form.rows[:, spare])
    rows, first = np.unique(entries.indices, return_index=True)
    return rows, (outside.linear[spare] / entries.data)[first]


def _directions(pairs: Floats) -> Floats:
    """A number that is equal for parallel pairs, and NaN for a pair of zeros."""
    with np.errstate(all="ignore"):
        angles: Floats = np.round(np.arctan(pairs[:, 0] / pairs[:, 1]), DIGITS)
    return angles


def _with_mean(model: LossModel, part: Sparse, table: Table) -> LossModel:
    return replace(
        model,
        certain=replace(model.certain, linear=model.certain.linear - table.weights @ part),
        costs=replace(model.costs, linear=sp.csr_array(model.costs.linear + part)),
        curves=replace(model.curves, linear=sp.csr_array(model.curves.linear + part)),
    )


def _with_variance(model: LossModel, table: Table) -> LossModel:
    """The model unchanged, unless its quadratic term is a multiple of the data's covariance."""
    matrix, costs, curves, n = model.certain.matrix, model.costs, model.curves, model.samples.size
    data, weights, probe = table.data, table.weights, table.axes[:, 0]
    factor = table.variance_factor(matrix @ probe)
    if not factor or (matrix @ (1.0 * (probe == 0))).any():
        return model
    centred = data - sp.csr_array(np.ones((n, 1))) @ sp.csr_array([weights @ data])
    squares, before = factor / 2 * sp.eye_array(n), len(curves.shift)
    return replace(
        model,
        certain=replace(model.certain, matrix=sp.csc_array(matrix.shape)),
        costs=replace(
            costs,
            loading=sp.hstack([costs.loading, squares], format="csr"),
            factor=sp.vstack([costs.factor, centred], format="csr"),
            shift=np.r_[costs.shift, np.zeros(n)],
        ),
        curves=replace(
            curves,
            loading=sp.hstack([curves.loading, squares], format="csr"),
            inner=sp.vstack([curves.inner, centred], format="csr"),
            feed=sp.block_diag([curves.feed, sp.csr_array((n, n))], format="csr"),
            shift=np.r_[curves.shift, np.zeros(n)],
            layers=(*curves.layers, Layer("power", 2, before + np.arange(n))),
        ),
    )
