"""A model whose recourse is a sum of maxima of two affine pieces, in its shared columns alone.

Absolute values, positive parts, newsvendor costs and CVaR are such sums.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.pivoting import dense_rows
from debias_solvers.adapters.loss.curves import scaled_columns
from debias_solvers.adapters.loss.model import LossModel, Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.engines.scaling import INFINITE
from debias_solvers.form import StandardForm

MAX_COLUMNS = 200
SMALL_ENTRIES = 2**17  # a matrix with no more is dense, however many of them are zero


@dataclass(frozen=True, eq=False)
class Hinges:
    """With ``hinge = pos(matrix @ z - offset)``, the costs and the model's columns are

        linear @ z + constant + loading @ hinge,    basis @ z + origin + spread @ hinge.

    The rows of ``matrix`` have unit length or none. The first belong to samples. Those from
    ``first_rule`` on are the constraints ``matrix @ z <= offset``. They end with an idle upper and
    then lower bound for each ``integer`` entry of z, and a row of zeros. The ``shared`` columns
    are ``unit * z``.
    """

    matrix: Floats | Sparse
    offset: Floats
    linear: Floats
    constant: Floats
    loading: Sparse
    basis: Sparse
    origin: Floats
    spread: Sparse
    outside: Quadratic
    first_rule: int
    shared: Ints
    unit: Floats
    integer: Ints

    @classmethod
    def of(cls, model: LossModel, owners: Owners) -> Hinges | None:
        form, costs, own = model.form, model.costs, owners.column != SHARED
        shared = np.flatnonzero(~own)
        if form.cones or costs.curved or form.integer[own].any():
            return None
        if not own.any() or len(shared) > MAX_COLUMNS:
            return None
        rows, limit, solved, origin = _inequalities(form, owners)
        price = costs.linear.sum(axis=0) @ solved * own
        if (pieces := _pieces(form, rows, limit, price, own)) is None:
            return None
        rules, columns, slopes, levels, kinks, offset = pieces
        integer = np.flatnonzero(form.integer[shared])
        picks = sp.eye_array(len(shared), format="csr")[integer]
        nothing, rows = sp.csr_array((1, len(shared))), rows[rules][:, shared]
        unit = _units(kinks, rows)
        matrix = scaled_columns(sp.vstack([kinks, rows, picks, -picks, nothing], "csr"), unit)
        offset = np.r_[offset, limit[rules], np.full(2 * len(integer), 1e30), 0]
        lengths = np.sqrt(matrix.power(2).sum(axis=1))
        lengths[lengths == 0] = 1
        matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))

        place = solved[:, columns]
        basis = scaled_columns(solved[:, shared] + place @ slopes, unit)
        origin = origin + place @ levels
        spread = scaled_columns(place, np.sign(price[columns]) * lengths[: len(columns)])
        spread.resize(len(own), len(offset))
        return cls(
            compact(matrix),
            offset / lengths,
            (costs.linear @ basis).toarray(),
            costs.at(origin),
            sp.csr_array(costs.linear @ spread),
            basis,
            origin,
            spread,
            (model.certain + model.penalty).substituted(basis, origin),
            len(columns),
            shared,
            unit,
            integer,
        )

    def gaps(self, z: Floats) -> Floats:
        found: Floats = z @ self.matrix.T - self.offset
        return found

    def lift(self, z: Floats) -> Floats:
        x: Floats = self.basis @ z + self.origin + self.spread @ np.maximum(self.gaps(z), 0)
        return x

    def costs(self, z: Floats) -> Floats:
        """Every sample's cost at ``z``, or at each of its rows."""
        kinked = (self.loading @ np.maximum(self.gaps(z), 0).T).T
        found: Floats = z @ self.linear.T + self.constant + kinked
        return found

    def paired_costs(self, z: Floats, samples: Ints) -> Floats:
        """Each sample's cost at its own row of ``z``."""
        terms = self.loading[samples].tocoo()
        levels = np.einsum("tj,tj->t", dense_rows(self.matrix, terms.col), z[terms.row])
        kinked = terms.data * np.maximum(levels - self.offset[terms.col], 0)
        plain: Floats = (self.linear[samples] * z).sum(axis=1) + self.constant[samples]
        return plain + np.bincount(terms.row, kinked, len(samples))

    def gradients(self, z: Floats) -> Floats:
        """A subgradient of each sample's cost."""
        loading = self.loading.copy()
        loading.data *= (self.gaps(z) > 0)[loading.indices]
        found: Floats = self.linear + loading @ self.matrix
        return found


def compact(matrix: Floats | Sparse) -> Floats | Sparse:
    if isinstance(matrix, np.ndarray):
        return matrix
    dense = matrix.shape[0] * matrix.shape[1] <= max(4 * matrix.nnz, SMALL_ENTRIES)
    return matrix.toarray() if dense else matrix


def _inequalities(form: StandardForm, owners: Owners) -> tuple[Sparse, Floats, Sparse, Floats]:
    """Rows and bounds as ``rows @ y <= limit``, where the columns are ``solved @ y + origin``.

    An equality that alone sets one of a sample's columns is solved for it.
    """
    solved, origin = sp.eye_array(form.n_columns, format="csr"), np.zeros(form.n_columns)
    rows = sp.vstack([form.rows, solved], format="csr")
    lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
    equal = np.flatnonzero((form.row_lower == form.row_upper) & (owners.row != SHARED))
    if len(equal):
        block = sp.csc_array(form.rows[equal])
        lone = np.flatnonzero((np.diff(block.indptr) == 1) & (owners.column != SHARED))
        lone = lone[np.unique(block.indices[block.indptr[lone]], return_index=True)[1]]
        equal = equal[block.indices[block.indptr[lone]]]
        place = scaled_columns(solved[:, lone], 1 / block.data[block.indptr[lone]])
        kept = 1.0 - np.bincount(lone, minlength=form.n_columns)
        solved = scaled_columns(solved - place @ form.rows[equal], kept)
        origin = place @ upper[equal]
        lower[equal], upper[equal] = -np.inf, np.inf
        rows, lower, upper = (
            sp.csr_array(rows @ solved),
            lower - rows @ origin,
            upper - rows @ origin,
        )
    high, low = upper < INFINITE, lower > -INFINITE
    rows = sp.vstack([rows[high], -rows[low]], format="csr")
    return rows, np.r_[upper[high], -lower[low]], solved, origin


def _pieces(
    form: StandardForm, rows: Sparse, limit: Floats, price: Floats, own: Bools
) -> tuple[Ints, Ints, Sparse, Floats, Sparse, Floats] | None:
    """The rows without own columns, and the priced own columns with their values at the best:

    ``slopes @ x + levels + sign(price) * pos(kinks @ x - offset)`` in the shared columns x.
    """
    pivots = scaled_columns(rows, 1.0 * own)
    entries, column = np.diff(pivots.indptr), pivots.indices
    if (entries > 1).any():
        return None
    # Each row with an own column keeps it on one side of an affine piece.
    slopes = sp.csr_array(sp.diags_array(-1 / pivots.data) @ rows[entries == 1][:, ~own])
    levels, holds = limit[entries == 1] / pivots.data, pivots.data * price[column] < 0
    count = np.bincount(column[holds], minlength=len(own))
    if count.max() > 2 or not (count[column].all() and count[price != 0].all()):
        return None
    columns, ends = np.flatnonzero(count), np.cumsum(count)
    pieces = np.flatnonzero(holds)[np.argsort(column[holds], kind="stable")]
    first, second = pieces[(ends - count)[columns]], pieces[ends[columns] - 1]
    # A bound on the far side must never bind, or it would constrain the shared decision.
    far = np.flatnonzero(~holds)
    place, side = np.searchsorted(columns, column[far]), np.sign(pivots.data[far])
    for piece in (first[place], second[place]) if len(far) else ():
        excess = sp.diags_array(side) @ (slopes[piece] - slopes[far])
        most = excess.maximum(0) @ np.minimum(form.upper[~own], 1e100)
        most += excess.minimum(0) @ np.maximum(form.lower[~own], -1e100)
        if (most + side * (levels[piece] - levels[far]) > 0).any():
            return None
    sign = np.sign(price[columns])
    kinks = sp.csr_array(sp.diags_array(sign) @ (slopes[second] - slopes[first]))
    offset = sign * (levels[first] - levels[second])
    return np.flatnonzero(entries == 0), columns, slopes[first], levels[first], kinks, offset


def _units(kinks: Sparse, rules: Sparse) -> Floats:
    """Columns get entries near one in the samples' terms, or failing that in the constraints."""

    def typical(matrix: Sparse) -> Floats:
        entries = np.bincount(matrix.indices, matrix.data != 0, matrix.shape[1])
        found: Floats = abs(matrix).sum(axis=0) / np.maximum(entries, 1)
        return found

    sizes = typical(kinks)
    known = abs(rules) @ np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    linked = sp.csr_array(sp.diags_array(1 / known[known > 0]) @ rules[known > 0])
    sizes = np.where(sizes > 0, sizes, typical(linked))
    return 1 / np.where(sizes > 0, sizes, 1)
