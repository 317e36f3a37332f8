"""Tells samples apart by their data alone, so that nothing need depend on their order."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.loss.model import LossModel
from debias_solvers.adapters.loss.structure import Owners
from debias_solvers.arrays import Floats, Ints, Sparse

REFINEMENTS = 3


def signature(model: LossModel, owners: Owners) -> Floats:
    """``fingerprints`` of each sample's costs, constraints and bounds."""
    form, costs, curves, n = model.form, model.costs, model.curves, model.samples.size

    def of(owner: Ints) -> Sparse:
        return sp.eye_array(n, n + 1, format="csc")[:, owner]

    def finite(*sides: Floats) -> Floats:
        total: Floats = np.where(np.isfinite(sides), sides, 0).sum(axis=0)
        return total

    none = sp.csr_array((form.n_columns, 0))
    return fingerprints(
        (costs.linear, costs.offset, sp.eye_array(n)),
        (costs.factor, costs.shift, costs.loading),
        (curves.inner, curves.shift, curves.loading),
        (form.rows, finite(form.row_lower, form.row_upper), of(owners.row)),
        (none, finite(form.lower, form.upper), of(owners.column)),
    )


def shuffled(prints: Floats, *ties: Any) -> Ints:
    """The samples sorted by their fingerprints, and then shuffled by the pattern of the gaps.

    Unshuffled, one seed would treat the same quantiles of every data set alike, which is a bias.
    """
    order = np.lexsort((*ties, prints))
    widens = np.diff(prints[order], 2) > 1e-9 * np.ptp(prints)
    return np.random.default_rng(zlib.crc32(widens.tobytes())).permutation(order)


def table_fingerprints(*tables: Floats) -> Floats:
    n = len(tables[0])
    # The constant keeps a row apart from its negative.
    return fingerprints(*((t.reshape(n, -1), np.full(n, t.std()), sp.eye_array(n)) for t in tables))


def fingerprints(*blocks: tuple[Any, Floats, Sparse]) -> Floats:
    """A number for each sample that depends on neither the order of the rows nor of the columns.

    A block has rows, a constant for each, and the samples' weights on them. Where samples are left
    alike, as with zeros and ones, the columns are told apart by the samples that they hold.
    """
    parts = []
    for matrix, constants, spread in blocks:
        roots = matrix.copy() if sp.issparse(matrix) else np.cbrt(matrix)
        if sp.issparse(matrix):
            roots.data = np.cbrt(roots.data)
        parts.append((roots, np.e * np.cbrt(constants), abs(spread), np.ones(matrix.shape[1])))
    for _ in range(REFINEMENTS):
        # Without the power, the two sides of an absolute value could add up to a constant.
        each = [spread @ abs(roots @ marks + ends) ** 1.5 for roots, ends, spread, marks in parts]
        total = np.sum(each, axis=0)
        found: Floats = np.round(total / (total.max() or 1), 11)
        if len(np.unique(found)) == len(found):
            break
        for roots, _ends, spread, marks in parts:
            held = np.sqrt(1 + found) @ spread @ abs(roots)
            marks[:] = np.sqrt(np.pi * held / (held.max(initial=0) or 1) + 1)
    return found
