"""Finds the samples' data where they enter a model outside its loss, as plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.curves import Layer
from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.adapters.loss.structure import SHARED, Owners, sole_users
from debias_solvers.arrays import Bools, Floats, Ints, Sparse

DIGITS = 9  # to which two directions must agree


@dataclass(frozen=True, eq=False)
class Echoes:
    """Attributes:
    model: Each sample's cost has its part of the objective's sample mean and variance.
    mean_rows: Shared constraints whose coefficients are the samples' mean.
    sample_rows: Shared constraints whose coefficients are single samples' data.
    """

    model: LossModel
    mean_rows: Ints
    sample_rows: Ints


def find_echoes(model: LossModel, owners: Owners) -> Echoes:
    """Rows are compared by their direction, over the columns in which the samples differ."""
    rows, mean_rows, sample_rows = model.form.rows, np.zeros(0, int), np.zeros(0, int)
    shared = np.flatnonzero((owners.row == SHARED) & (np.diff(rows.indptr) > 1))
    if not (len(shared) or model.certain.linear.any() or model.certain.matrix.nnz):
        return Echoes(model, mean_rows, sample_rows)
    weights = model.counts / model.counts.sum()
    decided = (owners.column == SHARED) & (model.variable >= 0)
    probes = np.random.default_rng(0).uniform(1, 2, (len(decided), 2))
    for data in _data(model, owners):
        mean = weights @ data
        spread = weights @ data.power(2) - mean**2
        varied = decided & (spread > 1e-12 * mean**2)
        if varied.sum() < 2:
            continue
        axes = probes * varied[:, None]
        found = _directions(np.r_[[model.certain.linear @ axes], (rows @ axes)[shared]])
        each = _directions(data @ axes)
        # Selections, such as a row of the identity, are alike by chance.
        if len(np.unique(each)) <= min(varied.sum(), len(each) - 1):
            continue
        model = _with_variance(model, data @ sp.diags_array(1.0 * varied), weights, axes[:, 0])
        if np.isin(each, found[1:]).mean() > 0.5:
            sample_rows = np.r_[sample_rows, shared[np.isin(found[1:], each)]]
            sample_rows = sample_rows[~_idle(model)[sample_rows]]
        elif np.ptp(abs(mean[varied])) > 1e-9 * np.sqrt(spread[varied]).max():
            alike = found == _directions(mean[None, :] @ axes)
            mean_rows = np.r_[mean_rows, shared[alike[1:]]]
            if alike[0]:
                factor = model.certain.linear @ axes[:, 0] / (mean @ axes[:, 0])
                model = _with_mean(model, data @ sp.diags_array(factor * varied), weights)
    return Echoes(model, mean_rows, sample_rows)


def _idle(model: LossModel) -> Bools:
    """The rows that only define a variable which nothing else uses."""
    form, outside = model.form, model.certain + model.penalty
    spare = np.bincount(form.rows.indices, minlength=form.n_columns) == 1
    spare &= np.isinf(form.lower) & np.isinf(form.upper) & (outside.linear == 0)
    spare &= outside.matrix.diagonal() == 0
    if form.cones is not None:
        spare[form.cones.matrix.indices] = False
    idle: Bools = abs(form.rows) @ (1.0 * spare) > 0
    return idle


def _data(model: LossModel, owners: Owners) -> list[Sparse]:
    """Matrices with a row for each sample: its costs, a constraint and a curve's argument."""
    n, rows, curves = model.samples.size, model.form.rows, model.curves
    found = [curves.linear]
    reach = abs(rows) @ (1.0 * (owners.column == SHARED))
    users = sole_users(curves.loading)
    for matrix, owner in ((rows, np.where(reach > 0, owners.row, SHARED)), (curves.inner, users)):
        samples, first = np.unique(owner, return_index=True)
        if (samples != SHARED).sum() == n:
            found.append(sp.csr_array(matrix[first[-n:]]))
    return found


def _directions(pairs: Floats) -> Floats:
    """A number that is equal for parallel pairs, and NaN for a pair of zeros."""
    with np.errstate(all="ignore"):
        angles: Floats = np.round(np.arctan(pairs[:, 0] / pairs[:, 1]), DIGITS)
    return angles


def _with_mean(model: LossModel, part: Sparse, weights: Floats) -> LossModel:
    return replace(
        model,
        certain=replace(model.certain, linear=model.certain.linear - weights @ part),
        costs=replace(model.costs, linear=sp.csr_array(model.costs.linear + part)),
        curves=replace(model.curves, linear=sp.csr_array(model.curves.linear + part)),
    )


def _with_variance(model: LossModel, data: Sparse, weights: Floats, probe: Floats) -> LossModel:
    """The model unchanged, unless its quadratic term is a multiple of the data's covariance."""
    matrix, costs, curves, n = model.certain.matrix, model.costs, model.curves, len(weights)
    levels = data @ probe
    found, expected = matrix @ probe, (weights * (levels - weights @ levels)) @ data
    if not found.any() or (matrix @ (1.0 * (probe == 0))).any():
        return model
    factor = found @ probe / (expected @ probe)
    if not np.allclose(found, factor * expected, rtol=0, atol=10**-DIGITS * abs(found).max()):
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
