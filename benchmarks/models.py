"""Seeded problems with noisy costs, each as matrices, as a CVXPY problem and as a Pyomo model."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from debias_solvers.form import StandardForm


@dataclass(frozen=True)
class Model:
    """Minimise ``costs`` on the leading columns of ``form``, plus its certain linear terms.

    ``costs`` and ``stderr`` are flat. ``written`` builds the CVXPY problem where people would
    write something other than ``A @ x``.
    """

    form: StandardForm
    costs: np.ndarray
    stderr: np.ndarray
    written: Callable | None = None

    def cvxpy(self):
        """The problem, and the Parameter that holds the uncertain costs."""
        import cvxpy as cp

        if self.written is not None:
            return self.written(cp)
        form = self.form
        c = cp.Parameter(form.n_costs, value=self.costs)
        x = cp.Variable(form.n_columns, integer=_positions(form.integer))
        objective = c @ (x if form.exposes_columns else form.exposure @ x)
        if form.linear.any():
            objective += form.linear @ x
        equal = form.row_lower == form.row_upper
        below, above = np.isfinite(form.row_upper) & ~equal, np.isfinite(form.row_lower) & ~equal
        floored, capped = np.isfinite(form.lower), np.isfinite(form.upper)
        constraints = []
        if equal.any():
            constraints.append(form.rows[equal] @ x == form.row_upper[equal])
        if below.any():
            constraints.append(form.rows[below] @ x <= form.row_upper[below])
        if above.any():
            constraints.append(form.rows[above] @ x >= form.row_lower[above])
        if floored.any():
            constraints.append((x if floored.all() else x[floored]) >= form.lower[floored])
        if capped.any():
            constraints.append((x if capped.all() else x[capped]) <= form.upper[capped])
        return cp.Problem(cp.Minimize(objective), constraints), c

    def pyomo(self):
        """The model, and the mutable Param that holds the uncertain costs."""
        import pyomo.environ as pyo

        form, model = self.form, pyo.ConcreteModel()
        model.x = pyo.Var(
            range(form.n_columns),
            domain=lambda _, j: pyo.Integers if form.integer[j] else pyo.Reals,
            bounds=lambda _, j: (_finite(form.lower[j]), _finite(form.upper[j])),
        )
        model.c = pyo.Param(
            range(form.n_costs), initialize=dict(enumerate(self.costs.tolist())), mutable=True
        )
        model.cost = pyo.Objective(
            expr=sum(model.c[k] * model.x[j] for k, j in enumerate(form.exposure.indices.tolist()))
            + sum(q * model.x[j] for j, q in enumerate(form.linear.tolist()) if q)
        )
        start, columns, entries = (
            part.tolist() for part in (form.rows.indptr, form.rows.indices, form.rows.data)
        )

        def row(_, i):
            if start[i] == start[i + 1]:
                return pyo.Constraint.Skip
            body = sum(entries[k] * model.x[columns[k]] for k in range(start[i], start[i + 1]))
            low, high = _finite(form.row_lower[i]), _finite(form.row_upper[i])
            return body == low if low == high else (low, body, high)

        model.row = pyo.Constraint(range(form.n_rows), rule=row)
        return model, model.c


def _positions(mask):
    return bool(mask.all()) or (mask.any() and (np.flatnonzero(mask),)) or False


def _finite(bound):
    return float(bound) if np.isfinite(bound) else None


def make_form(rows, row_lower=-np.inf, row_upper=np.inf, lower=0, upper=1, integer=False, **more):
    """A form from plain matrices. By default every column has an uncertain cost."""
    rows = sp.csr_array(rows, dtype=float)
    rows.eliminate_zeros()
    m, n = rows.shape
    exposure = sp.csr_array(more.pop("exposure", sp.eye_array(n)))
    return StandardForm(
        exposure=exposure,
        exposure_offset=more.pop("exposure_offset", np.zeros(exposure.shape[0])),
        linear=more.pop("linear", np.zeros(n)),
        rows=rows,
        row_lower=np.full(m, row_lower, float),
        row_upper=np.full(m, row_upper, float),
        lower=np.full(n, lower, float),
        upper=np.full(n, upper, float),
        integer=np.full(n, integer, bool),
        **more,
    )


def _noisy(form, rng, mean=0.0):
    """True costs of unit spread, seen through noise of about 0.7 that differs between costs."""
    stderr = np.exp(rng.uniform(np.log(0.35), np.log(1.2), form.n_costs))
    return Model(form, rng.normal(mean, np.hypot(1, stderr)), stderr)


def _path_form(tails, heads, source, sink, upper=np.inf):
    arcs, nodes = np.arange(len(tails)), max(tails.max(), heads.max()) + 1
    balance = sp.coo_array(
        (np.repeat([1.0, -1.0], len(arcs)), (np.r_[tails, heads], np.r_[arcs, arcs])),
        shape=(nodes, len(arcs)),
    )
    supply = np.zeros(nodes)
    supply[[source, sink]] = 1, -1
    return make_form(balance, supply, supply, upper=upper)


def margins(m, n):
    """Row sums above column sums, for an m by n matrix in C order."""
    return sp.vstack(
        [sp.kron(sp.eye_array(m), np.ones((1, n))), sp.kron(np.ones((1, m)), sp.eye_array(n))]
    )


def grid_path(side, seed=0):
    """From one corner of a grid to the opposite one, going right or down."""
    node = np.arange(side * side).reshape(side, side)
    tails = np.r_[node[:, :-1].ravel(), node[:-1].ravel()]
    heads = np.r_[node[:, 1:].ravel(), node[1:].ravel()]
    return _noisy(_path_form(tails, heads, 0, node.size - 1), np.random.default_rng(seed), 6.0)


def road_path(folder, name, seed=0):
    """From the first zone of a TNTP network to the middle one, with errors of half each time."""
    with gzip.open(Path(folder, f"{name}_net.tntp.gz"), "rt") as file:
        header = dict(line[1:].split(">", 1) for line in file if line.startswith("<"))
    with gzip.open(Path(folder, f"{name}_flow.tntp.gz"), "rt") as file:
        links = [line.replace(";", "").split() for line in file if line.strip()[:1].isdigit()]
    tails, heads, _, times = np.array(links, dtype=float).T
    tails, heads = tails.astype(int) - 1, heads.astype(int) - 1
    sink = int(header["NUMBER OF ZONES"]) // 2
    through_zone = (tails < int(header["FIRST THRU NODE"]) - 1) & (tails != 0)
    form = _path_form(tails, heads, 0, sink, upper=np.where(through_zone, 0, np.inf))
    # Gamma noise has the stated mean and spread, and keeps the estimates positive.
    return Model(form, np.random.default_rng(seed).gamma(4, times / 4), times / 2)


def assignment(n, seed=0):
    model = _noisy(make_form(margins(n, n), 1, 1, upper=np.inf), np.random.default_rng(seed), 6.0)

    def written(cp):
        c, x = cp.Parameter((n, n), value=model.costs.reshape(n, n)), cp.Variable((n, n))
        constraints = [cp.sum(x, axis=1) == 1, cp.sum(x, axis=0) == 1, x >= 0]
        return cp.Problem(cp.Minimize(cp.sum(cp.multiply(c, x))), constraints), c

    return replace(model, written=written)


def transport(m, n, seed=0):
    """``m`` plants, with a fifth more supply than ``n`` markets demand."""
    rng = np.random.default_rng(seed)
    demand = rng.integers(10, 100, n).astype(float)
    supply = np.ceil(1.2 * demand.sum() * rng.dirichlet(np.full(m, 10.0)))
    lower, upper = np.r_[np.full(m, -np.inf), demand], np.r_[supply, np.full(n, np.inf)]
    model = _noisy(make_form(margins(m, n), lower, upper, upper=np.inf), rng, 8.0)

    def written(cp):
        c, x = cp.Parameter((m, n), value=model.costs.reshape(m, n)), cp.Variable((m, n))
        constraints = [cp.sum(x, axis=1) <= supply, cp.sum(x, axis=0) >= demand, x >= 0]
        return cp.Problem(cp.Minimize(cp.sum(cp.multiply(c, x))), constraints), c

    return replace(model, written=written)


def few_rows(m, n, seed=0):
    """``Ax <= bn`` on the unit cube, with room for about a tenth of the items."""
    rng = np.random.default_rng(seed)
    return _noisy(make_form(rng.random((m, n)), row_upper=0.05 * n), rng)


def top_k(k, n, seed=0):
    return _noisy(make_form(np.ones((1, n)), k, k), np.random.default_rng(seed))


def random_lp(n, m, seed=0):
    """A sparse packing problem with about five entries in each of ``n`` columns."""
    rng = np.random.default_rng(seed)
    rows = sp.random_array((m, n), density=min(5 / m, 1), rng=rng, format="csr")
    return _noisy(make_form(rows, row_upper=0.25 * rows.sum(axis=1)), rng)


def knapsack(m, n, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.integers(5, 50, (m, n))
    return _noisy(make_form(weights, row_upper=weights.sum(axis=1) // 3, integer=True), rng, -2.0)


def facility_location(m, n, seed=0):
    """Open some of ``m`` sites of limited capacity. Serving ``n`` customers has noisy costs."""
    rng = np.random.default_rng(seed)
    sites, customers = rng.random((m, 1, 2)), rng.random((n, 2))
    demand, opening = rng.uniform(5, 35, n), rng.uniform(150, 300, m)
    capacity = 3 * demand.sum() * rng.dirichlet(np.full(m, 10.0))
    true = (1 + 10 * np.linalg.norm(sites - customers, axis=2)) * demand
    stderr = 0.2 * true
    costs = rng.normal(true, stderr)
    rows = sp.block_array(
        [
            [sp.kron(np.ones((1, m)), sp.eye_array(n)), None],
            [sp.kron(sp.eye_array(m), demand[None]), -sp.diags_array(capacity)],
            [sp.eye_array(m * n), -sp.kron(sp.eye_array(m), np.ones((n, 1)))],
        ]
    )
    form = make_form(
        rows,
        np.r_[np.ones(n), np.full(m + m * n, -np.inf)],
        np.r_[np.ones(n), np.zeros(m + m * n)],
        integer=np.arange(m * n + m) >= m * n,
        exposure=sp.eye_array(m * n, m * n + m),
        linear=np.r_[np.zeros(m * n), opening],
    )

    def written(cp):
        c = cp.Parameter((m, n), value=costs)
        share, is_open = cp.Variable((m, n)), cp.Variable(m, boolean=True)
        constraints = [
            cp.sum(share, axis=0) == 1,
            share @ demand <= cp.multiply(capacity, is_open),
            share <= is_open[:, None],
            share >= 0,
        ]
        objective = cp.sum(cp.multiply(c, share)) + opening @ is_open
        return cp.Problem(cp.Minimize(objective), constraints), c

    return Model(form, costs.ravel(), stderr.ravel(), written)


def from_file(path, noise=0.1, cap=np.inf):
    """An MPS file whose nonzero costs have standard errors of ``noise`` times their size.

    ``cap`` bounds every column, for files that any noise would make unbounded.
    """
    import highspy

    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    lp = highs.getLp()
    matrix, costs = lp.a_matrix_, np.array(lp.col_cost_)
    form = make_form(
        sp.csc_array((matrix.value_, matrix.index_, matrix.start_), (lp.num_row_, lp.num_col_)),
        lp.row_lower_,
        lp.row_upper_,
        lp.col_lower_,
        np.minimum(lp.col_upper_, cap),
        [int(kind) == 1 for kind in lp.integrality_] or False,
        exposure=sp.eye_array(lp.num_col_, format="csr")[costs != 0],
        constant=lp.offset_,
    )
    return Model(form, costs[costs != 0], noise * np.abs(costs[costs != 0]))
