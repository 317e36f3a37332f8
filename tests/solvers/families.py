"""Small seeded forms of every structure that an engine claims, written in untidy ways."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from benchmarks import models
from benchmarks.models import make_form
from debias_solvers.form import Cone, Cones
from tests.solvers.forms import cold_solve


def _size(rng, low=2, high=5):
    return int(rng.integers(low, high + 1))


def _seed(rng):
    return int(rng.integers(1 << 30))


def _incidence(rng, nodes):
    """A ring, which keeps every node within reach, and as many other arcs at random."""
    ring, tails = np.arange(nodes), rng.integers(nodes, size=nodes)
    heads = (tails + rng.integers(1, nodes, nodes)) % nodes
    eye = np.eye(nodes)
    return eye[:, np.r_[ring, tails]] - eye[:, np.r_[np.roll(ring, -1), heads]]


def grid(rng):
    return models.grid_path(_size(rng, 2, 4)).form


def roads(rng):
    nodes = _size(rng, 3, 7)
    supply = np.eye(nodes)[0] - np.eye(nodes)[nodes // 2]
    return make_form(_incidence(rng, nodes), supply, supply, upper=np.inf)


def flow(rng):
    rows = _incidence(rng, _size(rng, 3, 7))
    upper = rng.integers(1, 6, rows.shape[1])
    supply = rows @ rng.integers(upper + 1)
    return make_form(rows, supply, supply, upper=upper)


def assignment(rng):
    return models.assignment(_size(rng, 2, 4)).form


def matching(rng):
    m, n = _size(rng, 2, 3), _size(rng, 3, 5)
    kept = (rng.random((m, n)) < 0.7) | np.eye(m, n, dtype=bool)
    lower = np.r_[np.full(m, rng.choice([1, -np.inf])), np.full(n, -np.inf)]
    rows = models.margins(m, n).toarray()[:, kept.ravel()]
    return make_form(rows, lower, 1, integer=rng.random() < 0.5)


def transport(rng):
    return models.transport(_size(rng, 2, 3), _size(rng, 3, 5), _seed(rng)).form


def box(rng):
    n = _size(rng, 1, 6)
    return make_form(np.zeros((0, n)), lower=-rng.integers(2, size=n), upper=2)


def top_k(rng):
    return models.top_k(_size(rng, 1, 4), _size(rng, 5, 12)).form


def few_rows(rng):
    return models.few_rows(_size(rng, 1, 3), _size(rng, 10, 30), _seed(rng)).form


def groups(rng):
    return make_form(np.kron(np.eye(_size(rng)), np.ones(3)), 1, 1, integer=rng.random() < 0.5)


def path_with_budget(rng):
    form = grid(rng)
    tolls = rng.random(form.n_columns)
    return _with_rows(form, tolls[None], -np.inf, 1.2 * tolls @ cold_solve(form, tolls))


def simple_path(rng):
    form = (grid if rng.random() < 0.3 else roads)(rng)
    ends = form.rows.toarray() * rng.choice([-1, 1]) > 0
    form = _with_rows(form, ends * 1.0, np.full(len(ends), -np.inf), np.ones(len(ends)))
    return replace(form, integer=np.full(form.n_columns, rng.random() < 0.5))


def general(rng):
    """Equalities, ranges and free columns, tight at a vertex that is degenerate."""
    m, n = _size(rng, 3, 8), _size(rng, 4, 10)
    rows = rng.integers(-3, 4, (m, n)) * (rng.random((m, n)) < 0.6)
    at = rows @ rng.integers(3, size=n)
    below, above = rng.choice([0, 0, 2, np.inf], (2, m))
    rows = np.vstack([rows, np.eye(n)[0] + np.eye(n)[1]])
    lower, upper = np.r_[-np.inf, np.zeros(n - 1)], np.r_[np.inf, np.full(n - 1, 2)]
    return make_form(rows, np.r_[at - below, -1], np.r_[at + above, 4], lower, upper)


def exposed(rng):
    """Costs on affine expressions, shared between columns, beside certain terms."""
    form = general(rng)
    exposure = rng.integers(-2, 3, (4, form.n_columns)) * (rng.random((4, form.n_columns)) < 0.4)
    return replace(
        form,
        exposure=sp.csr_array(exposure, dtype=float),
        exposure_offset=rng.normal(size=4),
        linear=rng.normal(size=form.n_columns),
    )


def knapsack(rng):
    return models.knapsack(_size(rng, 1, 2), _size(rng, 5, 9), _seed(rng)).form


def facility(rng):
    form = models.facility_location(3, 3, _seed(rng)).form
    return replace(form, linear=form.linear / 100)


def mixed_integer(rng):
    form = (general if rng.random() < 0.5 else exposed)(rng)
    return replace(form, integer=rng.random(form.n_columns) < 0.6)


def integer(rng):
    form = (general if rng.random() < 0.5 else exposed)(rng)
    lower, upper = np.clip([form.lower, form.upper], -6, 6)
    return replace(form, lower=lower, upper=upper, integer=np.ones(form.n_columns, bool))


def risk(rng):
    form = (top_k if rng.random() < 0.5 else general)(rng)
    factors = rng.normal(size=(2, form.n_columns)) * rng.integers(2)
    hessian = factors.T @ factors + np.diag(rng.uniform(0.5, 2, form.n_columns))
    return replace(form, quadratic=sp.csc_array(hessian))


def variance_cap(rng):
    n = _size(rng, 3, 6)
    matrix = sp.csr_array(np.vstack([np.zeros(n), np.eye(n)]))
    cones = Cones(matrix, 0.8 * np.eye(n + 1)[0], (Cone("soc", n + 1),))
    return make_form(np.ones((1, n)), 1, 1, cones=cones)


def _with_rows(form, rows, lower, upper):
    return replace(
        form,
        rows=sp.vstack([form.rows, sp.csr_array(rows)], format="csr"),
        row_lower=np.r_[form.row_lower, lower],
        row_upper=np.r_[form.row_upper, upper],
    )


def untidy(form, rng):
    """The same feasible set, with bounds as rows, a row twice, and rows scaled and shuffled."""
    if rng.random() < 0.3:
        free = np.full(form.n_columns, np.inf)
        form = _with_rows(form, np.eye(form.n_columns), form.lower, form.upper)
        form = replace(form, lower=-free, upper=free)
    if form.n_rows and rng.random() < 0.3:
        form = _with_rows(form, form.rows[:1], form.row_lower[:1], form.row_upper[:1])
    order = rng.permutation(form.n_rows)
    factor = rng.choice([1, 1, -1, 0.25, -3.0, 1000], form.n_rows)
    lower, upper = np.sort([factor * form.row_lower, factor * form.row_upper], axis=0)[:, order]
    rows = sp.csr_array(sp.diags_array(factor) @ form.rows)[order]
    return replace(form, rows=rows, row_lower=lower, row_upper=upper)


def draw_costs(family, form, rng, tied=False):
    """Tied costs are whole numbers. Road costs stay positive when they move by up to 1.5."""
    costs = rng.integers(-2, 3, form.n_costs) if tied else rng.normal(size=form.n_costs)
    return np.abs(costs) + 2.0 if family is roads else costs.astype(float)


LINEAR = (
    *(grid, roads, flow, assignment, matching, transport, box, top_k, few_rows, groups),
    *(path_with_budget, simple_path, general, exposed, knapsack, facility, mixed_integer, integer),
)
CURVED = (risk, variance_cap)
