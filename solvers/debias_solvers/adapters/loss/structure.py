"""Tells the decision that all samples share from each sample's own columns, its recourse."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import Cones, StandardForm

SHARED = -1


@dataclass(frozen=True, eq=False)
class Owners:
    """The sample that each column, row and cone belongs to, or ``SHARED``."""

    column: Ints
    row: Ints
    cone: Ints

    def of(self, chosen: Bools) -> tuple[Ints, Ints, Ints]:
        """The columns, rows and cones of the chosen samples. The last flag is for ``SHARED``."""
        columns, rows, cones = (chosen[owner] for owner in (self.column, self.row, self.cone))
        return np.flatnonzero(columns), np.flatnonzero(rows), np.flatnonzero(cones)


def find_owners(model: LossModel, seeds: Ints | None = None) -> Owners:
    """Spread outward from each sample's cost. What one sample alone reaches is its own.

    ``seeds`` has a sample, or ``SHARED``, for each row and then each cone to spread from as well.
    """
    form, costs, n = model.form, model.costs, model.samples.size
    links = link_pattern(form)
    outside = model.certain + model.penalty
    priced = (outside.linear != 0) | (abs(outside.matrix).sum(axis=0) != 0)
    column, link = np.full(form.n_columns, SHARED), np.full(links.shape[0], SHARED)
    settled = np.zeros(form.n_columns, dtype=bool)
    paying = np.zeros(n, dtype=bool)
    reach = _pattern(costs.linear) + _pattern(costs.loading) @ _pattern(costs.factor)
    if seeds is not None:
        link, seeded = seeds.copy(), np.flatnonzero(seeds != SHARED)
        reach = reach + _one_hot(link[seeded], n).T @ links[seeded]
    pooled = np.zeros(len(link), dtype=bool)
    may_pool = (np.arange(len(link)) < form.n_rows) | (seeds is not None)
    while reach.nnz:
        reach = sp.csc_array(reach)
        visitors = np.diff(reach.indptr) * ~settled
        lone = np.flatnonzero(visitors == 1)
        visitor = reach.indices[reach.indptr[lone]]
        settled |= visitors > 0
        paying[visitor[priced[lone]]] = True
        rivals = (visitors > 1) | priced
        own = ~priced[lone] & _per_sample(model.variable, lone, visitor, rivals, n)
        column[lone[own]] = visitor[own]
        claims = sp.csr_array(links[:, lone[own]] @ _one_hot(visitor[own], n))
        pooled |= (np.diff(claims.indptr) == n) & (link == SHARED) & may_pool
        rows = np.flatnonzero(np.diff(claims.indptr) * ~pooled)
        claimant = claims.indices[claims.indptr[rows]]
        fresh = link[rows] == SHARED
        for row in rows[(np.diff(claims.indptr)[rows] > 1) | (~fresh & (link[rows] != claimant))]:
            raise coupled(form, row)
        link[rows] = claimant
        reach = _one_hot(claimant[fresh], n).T @ links[rows[fresh]]
    if paying.all():
        raise ModelError(
            "The objective has further per-sample costs outside loss. Pass a loss that holds the "
            "whole cost of each sample."
        )
    if (column != SHARED).all():
        raise ModelError(
            "No variable is shared between the entries of loss, so nothing is fitted to the "
            "samples. Pass a loss with one entry for each sample, not for each decision."
        )
    return Owners(column, link[: form.n_rows], link[form.n_rows :])


def pooled_rows(form: StandardForm, owners: Owners) -> Ints:
    """The shared rows, and after them cones, that hold every sample's own columns."""
    holds = link_pattern(form) @ (1.0 * (owners.column != SHARED)) > 0
    return np.flatnonzero(holds & (np.r_[owners.row, owners.cone] == SHARED))


def used_columns(model: LossModel, owners: Owners) -> Bools:
    """Those in some sample's cost or in a row of its own."""
    used = np.zeros(model.form.n_columns, dtype=bool)
    for matrix in (model.form.rows[owners.row != SHARED], model.costs.linear, model.costs.factor):
        used[matrix.indices] = True
    return used


def predicts(model: LossModel, owners: Owners) -> bool:
    """Whether it is a regression or a classifier: its coefficients are free, and cost only through
    a nonlinear loss or a norm."""
    form, curves = model.form, model.curves
    used = used_columns(model, owners)
    used[curves.inner.indices] = True  # type: ignore[union-attr]
    used &= (owners.column == SHARED) & (model.variable >= 0)
    return bool(
        np.isinf([form.lower[used], form.upper[used]]).all()
        and not (model.certain.linear[used].any() or used[curves.linear.indices].any())
        and not form.integer.any()
        and _only_norms(model, owners, used)
    )


def _only_norms(model: LossModel, owners: Owners, used: Bools) -> bool:
    """Whether each shared constraint defines one other column, at one cost for ``±used``."""
    form, shared, cones = model.form, owners.row == SHARED, owners.cone == SHARED
    if form.cones is not None and (
        form.cones.offset[cones[cone_of_row(form)]].any()
        or any(form.cones.cones[k].kind != "soc" for k in np.flatnonzero(cones))
    ):
        return False
    if not shared.any():
        return True
    rows, sides = form.rows[shared], np.array([form.row_lower[shared], form.row_upper[shared]])
    signs = 1.0 * np.isinf(sides[1]) - np.isinf(sides[0])
    others = rows[:, ~used]
    if sides[np.isfinite(sides)].any() or (np.diff(others.indptr) != 1).any():
        return False
    bounded = np.isin(others.indices, others.indices[signs != 0])
    priced = model.certain.linear[~used][others.indices] != 0
    if ((bounded | priced) & (signs == 0)).any():
        return False
    return not (others[signs != 0].T @ rows[signs != 0][:, used]).count_nonzero()


def sole_users(loading: Sparse) -> Ints:
    """For each column, the one sample that has an entry in it, or ``SHARED``."""
    loading = sp.csc_array(loading)
    lone = np.flatnonzero(np.diff(loading.indptr) == 1)
    users = np.full(loading.shape[1], SHARED)
    users[lone] = loading.indices[loading.indptr[lone]]
    return users


def _per_sample(variable: Ints, lone: Ints, visitor: Ints, rivals: Bools, n: int) -> Bools:
    """A variable with a shared entry is shared throughout, like the coefficient on a feature that
    one sample alone has, unless every sample has entries of its own in it."""
    group = variable[lone] + 1
    served = np.bincount(np.unique(group * n + visitor) // n, minlength=variable.max() + 2)
    own: Bools = (group == 0) | (served[group] == n) | ~np.isin(group - 1, variable[rivals])
    return own


def coupled(form: StandardForm, link: int) -> ModelError:
    name = f"The constraint {form.row_name(link)}" if link < form.n_rows else "A conic constraint"
    return ModelError(
        f"{name} ties several entries of loss together, so they are not separate samples. Let "
        "each constraint hold one sample's variables at most, beside the shared decision."
    )


def _pattern(matrix: Sparse) -> Sparse:
    matrix = sp.csr_array(matrix)
    parts = (matrix.data != 0).astype(np.float32), matrix.indices, matrix.indptr
    pattern = sp.csr_array(parts, shape=matrix.shape, copy=True)
    pattern.eliminate_zeros()
    return pattern


def _one_hot(index: Ints, n: int) -> Sparse:
    parts = np.ones(len(index), dtype=np.float32), index, np.arange(len(index) + 1)
    return sp.csr_array(parts, shape=(len(index), n))


def cone_of_row(form: StandardForm) -> Ints:
    sizes = np.array([cone.size for cone in form.cones.cones] if form.cones else [], dtype=int)
    return np.repeat(np.arange(len(sizes)), sizes)


def link_pattern(form: StandardForm) -> Sparse:
    """The columns that each row, and then each cone, holds."""
    if form.cones is None:
        return _pattern(form.rows)
    members = _one_hot(cone_of_row(form), len(form.cones.cones))
    return sp.vstack([_pattern(form.rows), members.T @ _pattern(form.cones.matrix)], format="csr")


def restricted(
    form: StandardForm, columns: Ints, rows: Ints, cones: Ints, rest: Floats
) -> StandardForm:
    """Some constraints over some columns, with the others held at ``rest``. It has no objective."""
    held = rest.copy()
    held[columns] = 0
    matrix, conic = form.rows[rows], None
    if form.cones is not None and len(cones):
        kept = np.flatnonzero(np.isin(cone_of_row(form), cones))
        block = form.cones.matrix[kept]
        kinds = tuple(form.cones.cones[k] for k in cones)
        conic = Cones(block[:, columns], form.cones.offset[kept] - block @ held, kinds)
    return replace(
        form,
        exposure=sp.eye_array(len(columns), format="csr"),
        exposure_offset=np.zeros(len(columns)),
        linear=np.zeros(len(columns)),
        rows=matrix[:, columns],
        row_lower=form.row_lower[rows] - matrix @ held,
        row_upper=form.row_upper[rows] - matrix @ held,
        lower=form.lower[columns],
        upper=form.upper[columns],
        integer=form.integer[columns],
        constant=0.0,
        quadratic=None,
        cones=conic,
        column_names=_Chosen(form, columns),  # type: ignore[arg-type]
        row_names=None,
    )


@dataclass(frozen=True, eq=False)
class _Chosen:
    form: StandardForm
    columns: Ints

    def __getitem__(self, position: int) -> str:
        return self.form.column_name(self.columns[position])


def shared_coordinates(model: LossModel, owners: Owners) -> tuple[Sparse, Floats] | None:
    """``x = basis @ z + origin`` in the shared columns z, or None if the costs need a recourse.

    A sample's own column is no recourse where an equality defines it, as it does a residual.
    """
    form, curves = model.form, model.curves
    own = owners.column != SHARED
    rows = np.flatnonzero((owners.row != SHARED) & (form.row_lower == form.row_upper))
    equalities = form.rows[rows]
    pivots = sp.csr_array(equalities @ sp.diags_array(1.0 * own))
    pivots.eliminate_zeros()
    single = np.flatnonzero(np.diff(pivots.indptr) == 1)
    column, pivot = pivots.indices[pivots.indptr[single]], pivots.data[pivots.indptr[single]]
    # Any further row or bound on such a column would be a constraint on the shared decision.
    uses = np.bincount(form.rows.indices, minlength=form.n_columns)
    free = (uses[column] == 1) & np.isinf(form.lower[column]) & np.isinf(form.upper[column])
    free &= model.variable[column] >= 0
    single, column, pivot = single[free], column[free], pivot[free]
    needed = model.variable >= 0
    needed[curves.linear.indices] = needed[curves.inner.indices] = True  # type: ignore[union-attr]
    needed[column] = False
    if (needed & own).any():
        return None
    shared = np.flatnonzero(~own)
    place = _one_hot(column, form.n_columns).T @ sp.diags_array(1 / pivot)
    basis = _one_hot(shared, form.n_columns).T - place @ equalities[single][:, shared]
    return sp.csr_array(basis, dtype=float), place @ form.row_upper[rows[single]]
