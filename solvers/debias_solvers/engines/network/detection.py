"""Finds the network in a form, however its rows are ordered, signed and scaled."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.engines.network.graph import Network, climb
from debias_solvers.engines.presolve import (
    INTEGER_SLACK,
    ROUNDING,
    Presolved,
    once_per_form,
    presolve,
)
from debias_solvers.engines.registry import build_engine
from debias_solvers.engines.scaling import INFINITE
from debias_solvers.errors import SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

_SPARE_ROWS = 3  # rows outside the network that are tested for redundancy, at two solves each
_SPREAD = 1e10  # of all supplies to the smallest amount, beyond which rounding would blur it


@once_per_form
def find_network(form: StandardForm) -> Network | None:
    """A network with the same optima as the form at any costs, or None."""
    tidy = None if form.curved else without_closed_arcs(form)
    keep = None if tidy is None else _rows_of_two_per_column(tidy.rows)
    if tidy is None or keep is None:
        return None
    network = _build(tidy, keep, form.integer)
    return network if network is not None and _imply_the_rest(form, tidy, keep) else None


def without_closed_arcs(form: StandardForm) -> Presolved | None:
    """The tidied rows, once sums held at zero, such as "nothing enters the source", are gone."""
    tidy = presolve(form)
    if tidy is None or not ((tidy.row_lower == 0) | (tidy.row_upper == 0)).any():
        return tidy
    plus, minus = tidy.rows > 0, tidy.rows < 0
    held = ((tidy.row_upper == 0) & (minus.sum(axis=1) == 0)) | (
        (tidy.row_lower == 0) & (plus.sum(axis=1) == 0)
    )
    held &= ~((plus + minus) @ (tidy.lower != 0))
    if not held.any():
        return tidy
    return presolve(
        replace(form, lower=tidy.lower, upper=np.where(held @ (plus + minus), 0, tidy.upper))
    )


def _rows_of_two_per_column(rows: Sparse) -> Bools | None:
    """All rows but the few that give columns a third entry."""
    keep = np.ones(rows.shape[0], dtype=bool)
    spare = min(_SPARE_ROWS, len(keep) // 4)
    if len(keep) < 2 or rows.nnz > (2 + spare) * rows.shape[1]:
        return None
    count = np.bincount(rows.indices, minlength=rows.shape[1])
    while 2 < count.max() <= 2 + spare:
        crowded = np.add.reduceat(count[rows.indices] > 2, rows.indptr[:-1], dtype=float)
        worst = np.argmax(keep * crowded**2 / np.diff(rows.indptr))
        keep[worst] = False
        count[rows.indices[rows.indptr[worst] : rows.indptr[worst + 1]]] -= 1
        spare -= 1
    return keep if count.max() == 2 else None


def _imply_the_rest(form: StandardForm, tidy: Presolved, keep: Bools) -> bool:
    """Whether each other row holds at its own extremes over the rows that are kept."""
    if keep.all():
        return True
    zeros = np.zeros(form.n_columns)
    relaxed = replace(
        tidy.keeping(form, keep),
        exposure=sp.eye_array(form.n_columns, format="csr"),
        exposure_offset=zeros,
        linear=zeros,
    )
    engine = build_engine(relaxed, SolverOptions())
    for i in np.flatnonzero(~keep):
        entries = tidy.rows[[i]].toarray()[0]
        for row, floor in ((entries, tidy.row_lower[i]), (-entries, -tidy.row_upper[i])):
            try:
                terms = row * engine.solve(row).x if floor > -INFINITE else None
            except SolveError:
                return False
            if terms is not None and terms.sum() < floor - ROUNDING * np.abs(terms).sum():
                return False
    return True


def _build(tidy: Presolved, keep: Bools, integer: Bools) -> Network | None:
    rows = tidy.rows if keep.all() else tidy.rows[keep]
    column = np.flatnonzero(tidy.lower < tidy.upper)
    incidence = _incidence(rows, column)
    if incidence is None:
        return None
    scale, tail, head, size = incidence

    # A scaled row's activity is the flow on an arc from the outside to its node.
    outside = len(scale)
    bounds = _real(np.array([tidy.lower[column], tidy.upper[column]])) * size
    limits = _real(np.array([tidy.row_lower[keep], tidy.row_upper[keep]]))
    limits = _snap(np.sort(limits * scale, axis=0))
    for side in (0, 1):
        implied = _outflow(tail, head, bounds[side], bounds[1 - side], outside + 1)[:-1]
        limits[side] = np.where(np.isinf(limits[side]), implied, limits[side])
    lower, upper = np.concatenate([bounds, limits], axis=1)
    tail, head = np.r_[tail, np.full(outside, outside)], np.r_[head, np.arange(outside)]
    if integer[column].any():
        # The matrix is totally unimodular, so whole bounds make every vertex whole.
        whole = np.ceil(lower - INTEGER_SLACK), np.floor(upper + INTEGER_SLACK)
        exact = np.array_equal(whole, (lower, upper))
        if (size != 1).any() or not (exact or integer[column].all()):
            return None
        lower, upper = whole

    # Flow counts from the bound nearer to zero, which turns an arc round if that is the upper one.
    turned = np.abs(upper) < np.abs(lower)
    start, capacity = np.where(turned, upper, lower), upper - lower
    sizes = np.r_[np.abs(start), capacity]
    spread = np.abs(start).sum() > _SPREAD * sizes[sizes > ROUNDING].min(initial=INFINITE)
    if spread or (capacity < 0).any():
        return None
    supply = -_outflow(tail, head, start, start, outside + 1)
    tail, head = np.where(turned, [head, tail], [tail, head])
    turned = turned[: len(column)]
    anchor = tidy.lower.copy()
    anchor[column[turned]] = tidy.upper[column[turned]]
    arcs = np.r_[np.ones(len(column), dtype=bool), capacity[len(column) :] > 0]
    unit = np.where(turned, -1, 1) / size
    return Network(tail[arcs], head[arcs], capacity[arcs], supply, column, unit, anchor)


def _outflow(tail: Ints, head: Ints, leaving: Floats, arriving: Floats, n_nodes: int) -> Floats:
    return np.asarray(np.bincount(tail, leaving, n_nodes) - np.bincount(head, arriving, n_nodes))


def _incidence(rows: Sparse, column: Ints) -> tuple[Floats, Ints, Ints, Floats] | None:
    """Row factors that give each column ``+size`` at its tail and ``-size`` at its head."""
    outside = rows.shape[0]
    by_column = rows.tocsc()
    first, count = by_column.indptr[column], np.diff(by_column.indptr)[column]
    # Dividing by one of its own entries makes a row of equal entries exactly +-1.
    norm = np.abs(rows.data[rows.indptr[:-1]])
    node = np.r_[by_column.indices, outside].astype(np.int64)
    entry = np.r_[by_column.data / norm[by_column.indices], 1.0]
    one, other = np.where(count > 0, first, -1), np.where(count > 1, first + 1, -1)
    a, b = one[count > 1], other[count > 1]
    with np.errstate(all="ignore"):  # gains that compound without limit fail the test below
        factor = _factors(node[a], node[b], -entry[a] / entry[b], outside)
        entry *= factor[node]
        if not (np.abs(entry[a] / entry[b] + 1) <= ROUNDING).all():
            return None
    tail, head = np.where(entry[one] > 0, [node[one], node[other]], [node[other], node[one]])
    return factor[:-1] / norm, tail, head, _snap(np.abs(entry[one]))


def _factors(one: Ints, other: Ints, ratio: Floats, top: int) -> Floats:
    """Numbers with ``factor[other] = ratio * factor[one]`` on a spanning forest of these edges."""

    def graph(start: Ints, end: Ints) -> Sparse:
        return sp.csr_array((np.ones(len(start)), (start, end)), shape=(top + 1, top + 1))

    edges = graph(one, other)
    roots = np.unique(connected_components(edges, directed=False)[1][:top], return_index=True)[1]
    joined = edges + graph(np.full(len(roots), top), roots)
    parent = breadth_first_order(joined, top, directed=False)[1]
    parent[top] = top
    factor = np.ones(top + 1)
    down, up = parent[other] == one, parent[one] == other
    factor[other[down]], factor[one[up]] = ratio[down], 1 / ratio[up]
    climb(parent, factor)
    return factor


def _real(bounds: Floats) -> Floats:
    return np.where(np.abs(bounds) < INFINITE, bounds, np.copysign(np.inf, bounds))


def _snap(values: Floats) -> Floats:
    """Whole numbers again where scaling has left them a rounding error away."""
    whole = np.round(values)
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(values - whole) <= ROUNDING * np.abs(whole), whole, values)
