"""A model whose recourse is a sum of hinges, in its shared columns alone.

Absolute values, positive parts, newsvendor costs, tiered prices and CVaR are such sums.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.kinks.envelopes import envelopes, inequalities, one_sided, without_inner
from debias_opt.influence.kinks.pivoting import dense_rows
from debias_solvers.adapters.loss.curves import scaled_columns, scaled_rows
from debias_solvers.adapters.loss.model import LossModel, Quadratic
from debias_solvers.adapters.loss.structure import SHARED, Owners
from debias_solvers.arrays import Floats, Ints, Sparse

MAX_COLUMNS = 200
MAX_SPREAD = 1e5  # between the sizes of the columns, which share one tolerance
SMALL_ENTRIES = 2**17  # a matrix with no more is dense, however many of them are zero


@dataclass(frozen=True, eq=False)
class Hinges:
    """With ``hinge = pos(matrix @ z - offset)``, the costs and the model's columns are

        linear @ z + constant + loading @ hinge,    basis @ z + origin + spread @ hinge.

    The rows of ``matrix`` have unit length or none. The first belong to samples. Those from
    ``first_rule`` on are the constraints ``matrix @ z <= offset``. They end with an idle upper and
    then lower bound for each ``integer`` entry of z, and a row of zeros. The ``shared`` columns
    are ``unit * z``. Auxiliary columns that have no price stay at zero.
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
    def of(cls, model: LossModel, owners: Owners, skipped: Ints) -> Hinges | None:
        """The model without its ``skipped`` shared rows, or None if it is no sum of hinges."""
        form, costs, own = model.form, model.costs, owners.column != SHARED
        shared = np.flatnonzero(~own)
        if form.cones or costs.curved or form.integer[own].any():
            return None
        if not own.any() or len(shared) > MAX_COLUMNS:
            return None
        rows, limit, solved, origin = inequalities(form, owners)
        price = costs.linear.sum(axis=0) @ solved * own
        rows, limit = without_inner(rows, limit, own & (price == 0) & (model.variable < 0))
        if (best := envelopes(form, rows, limit, price, own)) is None:
            return None
        common = np.setdiff1d(np.flatnonzero(owners.row == SHARED), skipped)
        each, integer = (
            sp.eye_array(len(shared), format="csr"),
            np.flatnonzero(form.integer[shared]),
        )
        rules, limit = one_sided(
            sp.vstack([form.rows[common][:, shared], each], format="csr"),
            np.r_[form.row_lower[common], form.lower[shared]],
            np.r_[form.row_upper[common], form.upper[shared]],
        )
        unit, nothing = _units(best.kinks, rules), sp.csr_array((1, len(shared)))
        parts = [best.kinks, rules, each[integer], -each[integer], nothing]
        matrix = scaled_columns(sp.vstack(parts, format="csr"), unit)
        offset = np.r_[best.offset, limit, np.full(2 * len(integer), 1e30), 0]
        lengths = np.sqrt(matrix.power(2).sum(axis=1))
        lengths[lengths == 0] = 1
        matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))

        offset /= lengths
        if _spread_of(matrix[: len(best.offset)], offset[: len(best.offset)]) > MAX_SPREAD:
            return None

        place = solved[:, best.columns]
        basis = scaled_columns(solved[:, shared] + place @ best.slopes, unit)
        origin = origin + place @ best.levels
        spread = scaled_columns(
            solved[:, best.kinked], np.sign(price[best.kinked]) * lengths[: len(best.kinked)]
        )
        spread.resize(len(own), len(offset))
        return cls(
            compact(matrix),
            offset,
            (costs.linear @ basis).toarray(),
            costs.at(origin),
            sp.csr_array(costs.linear @ spread),
            basis,
            origin,
            spread,
            (model.certain + model.penalty).substituted(basis, origin),
            len(best.kinked),
            shared,
            unit,
            integer,
        )

    def with_rules(self, rows: Floats, limit: Floats) -> Hinges:
        """With ``rows @ z <= limit`` just before the row of zeros."""
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1
        parts = self.matrix[:-1], rows / lengths[:, None], np.zeros((1, len(self.unit)))
        dense = isinstance(self.matrix, np.ndarray)
        loading, spread = self.loading.copy(), self.spread.copy()
        for matrix in (loading, spread):
            matrix.resize(matrix.shape[0], len(self.offset) + len(limit))
        return replace(
            self,
            matrix=np.vstack(parts) if dense else sp.vstack(parts, format="csr"),
            offset=np.r_[self.offset[:-1], limit / lengths, 0],
            loading=loading,
            spread=spread,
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


def _spread_of(kinks: Sparse, offset: Floats) -> float:
    """How much farther from zero the kinks of one column lie than those of another."""
    held = (kinks[offset != 0] != 0).T.astype(float)
    terms = held.sum(axis=1)
    logs = (held @ np.log(abs(offset[offset != 0])))[terms > 0] / terms[terms > 0]
    return float(np.exp(np.ptp(logs))) if len(logs) else 1.0


def _units(kinks: Sparse, rules: Sparse) -> Floats:
    """Columns get entries near one in the samples' terms, or failing that in the constraints."""

    def typical(matrix: Sparse) -> Floats:
        entries = np.bincount(matrix.indices, matrix.data != 0, matrix.shape[1])
        found: Floats = abs(matrix).sum(axis=0) / np.maximum(entries, 1)
        return found

    sizes = typical(kinks)
    known = abs(rules) @ np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    linked = scaled_rows(rules[known > 0], 1 / known[known > 0])
    sizes = np.where(sizes > 0, sizes, typical(linked))
    return 1 / np.where(sizes > 0, sizes, 1)
