"""Constraints that are built from the samples, and so change with the samples' weights.

They are a limit on an average of per-sample terms, such as CVaR, on every sample, or on the mean or
the variance of the samples' data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from debias_solvers.adapters.loss.curves import scaled_rows
from debias_solvers.adapters.loss.echoes import Table, definitions
from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.adapters.loss.structure import (
    SHARED,
    Owners,
    cone_of_row,
    coupled,
    find_owners,
    link_pattern,
    pooled_rows,
    used_columns,
)
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import StandardForm

TIGHT = 1e-6  # a slack below this share of its terms


@dataclass(frozen=True, eq=False)
class Limits:
    """Attributes:
    owners: Those of the loss, and of the limits' own per-sample columns, rows and cones.
    pooled: The rows that add up every sample's own columns.
    squared: For each row of the cones, the sample whose square it adds to a norm, or ``SHARED``.
    means: Each table, with the rows that hold a multiple of its mean.
    variances: Each table, with the rows of a cone that hold a root of its covariance.
    single: The rows that hold one sample's data.
    untraced: Such rows that could not be given to a sample.
    exact: The rows that hold a mean, and of which it is unclear what else the samples set.
    """

    model: LossModel
    owners: Owners
    pooled: Ints
    squared: Ints
    means: tuple[tuple[Table, Ints], ...]
    variances: tuple[tuple[Table, Ints], ...]
    single: Ints
    untraced: Ints
    exact: Ints

    def __bool__(self) -> bool:
        return bool(len(self.single) or self.means or self._adds_up)

    @property
    def _adds_up(self) -> bool:
        return bool(len(self.pooled) or self.variances or (self.squared != SHARED).any())

    def may_bind(self, x: Floats) -> bool:
        rows = np.concatenate([self.single, *(rows for _, rows in self.means)])
        return self._adds_up or bool(tight(self.model.form, rows, x).any())

    def applied(self, form: StandardForm, weights: Floats) -> StandardForm:
        """``form`` at these weights. It begins with the model's own columns, rows and cones."""
        own, before = self.model.form, self.model.weights
        growth = np.r_[weights / before - 1, 0][self.owners.column]
        place = sp.eye_array(own.n_rows, format="csc")
        change = place[:, self.pooled] @ own.rows[self.pooled] @ sp.diags_array(growth)
        for table, rows in self.means:
            factors = sp.csr_array(table.multiples(own.rows[rows])[:, None])
            change += place[:, rows] @ factors @ sp.csr_array([(weights - before) @ table.data])
        left_out = np.flatnonzero(np.r_[weights == 0, False][self.owners.row])
        lower, upper, cones = form.row_lower.copy(), form.row_upper.copy(), form.cones
        lower[left_out], upper[left_out] = -np.inf, np.inf
        if cones is not None:
            factors = np.ones(len(cones.offset))
            factors[: len(self.squared)] = np.r_[np.sqrt(weights / before), 1][self.squared]
            matrix = scaled_rows(cones.matrix, factors)
            cones = replace(cones, matrix=matrix, offset=factors * cones.offset)
        for table, rows in self.variances:
            assert cones is not None and own.cones is not None
            block = own.cones.matrix[rows]
            moved = sp.eye_array(len(cones.offset), format="csc")[:, rows] @ (
                block @ table.stretch(weights)
            )
            cones = replace(cones, matrix=_plus(cones.matrix, moved))
        return replace(
            form, rows=_plus(form.rows, change), row_lower=lower, row_upper=upper, cones=cones
        )


def find_limits(model: LossModel, owners: Owners, tables: list[Table]) -> Limits:
    form, none = model.form, np.zeros(0, dtype=int)
    for row in (pooled := pooled_rows(form, owners))[_priced_through(model, owners, pooled)]:
        raise coupled(form, row)
    # A link is a row or a cone, and a line is a row or one of a cone's rows.
    lines = form.rows if form.cones is None else sp.vstack([form.rows, form.cones.matrix], "csr")
    link = np.r_[np.arange(form.n_rows), form.n_rows + cone_of_row(form)]
    seeds, line_owner = np.r_[owners.row, owners.cone], np.full(len(link), SHARED)
    shared = np.flatnonzero((seeds[link] == SHARED) & (np.diff(lines.indptr) > 1))
    single, untraced, exact, means, variances = none, none, none, [], []
    for table in tables:
        holding = link[abs(lines) @ abs(table.axes[:, 0]) > 0]
        cones, sizes = np.unique(holding[np.isin(holding, link[shared])], return_counts=True)
        for cone in cones[(cones >= form.n_rows) & (sizes > 1)]:
            if table.is_root(lines[rows := np.flatnonzero(link == cone)]):
                shared = np.setdiff1d(shared, rows)
                if not _priced_through(model, owners, cone[None]):
                    variances.append((table, rows - form.n_rows))
        found, samples = table.samples_in(lines[shared])
        found, shared = shared[found], np.delete(shared, found)
        alone = np.bincount(link[found], minlength=len(seeds))[link[found]] == 1
        single = np.r_[single, link[found[alone]]]
        if samples is None:
            untraced = np.r_[untraced, link[found]]
        else:
            seeds[link[found[alone]]], line_owner[found[~alone]] = samples[alone], samples[~alone]
        rows = shared[table.is_mean(lines[shared]) & (shared < form.n_rows)]
        shared = np.setdiff1d(shared, rows)
        unclear = _priced_through(model, owners, rows) | table.has_offsets
        exact = np.r_[exact, rows[unclear]]
        if not unclear.all():
            means.append((table, rows[~unclear]))

    if len(np.setdiff1d(single, untraced)):
        if (wider := _widened(model, seeds)) is None:
            untraced = single
        else:
            owners, pooled = wider, pooled_rows(form, wider)
    inside = np.flatnonzero(np.isin(link, pooled[pooled >= form.n_rows]))
    entries = sp.coo_array(lines[inside])
    np.maximum.at(line_owner, inside[entries.row], owners.column[entries.col])
    squared = np.flatnonzero(line_owner != SHARED)
    line_owner[squared[_priced_through(model, owners, link[squared])]] = SHARED
    if len(single) or len(untraced) or len(exact):
        defining, prices = definitions(model)
        idle = np.r_[defining[prices == 0], link[form.n_rows :]]
        single, untraced = np.setdiff1d(single, idle), np.setdiff1d(untraced, idle)
        exact = np.setdiff1d(exact, defining)
    parts = pooled[pooled < form.n_rows], line_owner[form.n_rows :], tuple(means), tuple(variances)
    return Limits(model, owners, *parts, single, untraced, exact)


def _widened(model: LossModel, seeds: Ints) -> Owners | None:
    """The owners with these rows and cones as the samples' own, if they then are mere limits."""
    try:
        owners = find_owners(model, seeds)
    except ModelError:
        return None
    return None if _priced_through(model, owners, pooled_rows(model.form, owners)).any() else owners


def tight(form: StandardForm, rows: Ints, x: Floats) -> Bools:
    matrix = form.rows[rows]
    slack = np.minimum(matrix @ x - form.row_lower[rows], form.row_upper[rows] - matrix @ x)
    found: Bools = slack <= TIGHT * (abs(matrix) @ abs(x))
    return found


def _plus(matrix: Sparse, change: Sparse) -> Sparse:
    change = sp.csr_array(change)
    change.resize(matrix.shape)
    return sp.csr_array(matrix + change)


def _priced_through(model: LossModel, owners: Owners, rows: Ints) -> Bools:
    """Whether each row or cone leads to a cost, through columns that no sample uses.

    Its average is then a term of the objective, and no mere limit.
    """
    if not len(rows):
        return np.zeros(0, dtype=bool)
    form, outside = model.form, model.certain + model.penalty
    used = used_columns(model, owners)
    edges = link_pattern(form)[:, ~used]
    part = connected_components(sp.block_array([[None, edges], [edges.T, None]]))[1]
    priced = (outside.linear != 0) | (outside.matrix.diagonal() != 0)
    return np.isin(part[rows], part[edges.shape[0] :][priced[~used]])
