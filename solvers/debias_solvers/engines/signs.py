"""Tells whether a model makes sense only while its costs are not negative."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.engines.base import Engine
from debias_solvers.engines.function import FunctionEngine
from debias_solvers.engines.highs.tidy import tidied
from debias_solvers.engines.network.detection import find_network
from debias_solvers.engines.presolve import ROUNDING, Presolved, once_per_form, presolve
from debias_solvers.engines.rays import directions
from debias_solvers.engines.registry import build_engine
from debias_solvers.engines.scaling import INFINITE
from debias_solvers.errors import SolveError
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

_ROUNDS = 3  # of blocking directions row by row, before a solve settles the question


def needs_nonnegative_costs(engine: Engine) -> bool:
    """Whether negative costs would make the model collect loops or leave it unbounded.

    That is so for a flow on a graph with a directed cycle, whatever other constraints it has, and
    for any model in which the total exposure can grow without limit.
    """
    # The form of a user's function has no constraints, so it says nothing of the model.
    return not isinstance(engine, FunctionEngine) and _has_loop_or_ray(engine.form)


@once_per_form
def _has_loop_or_ray(form: StandardForm) -> bool:
    tidy = presolve(form)
    return tidy is not None and (_has_loop(tidy) or _has_ray(form, tidy))


def _on_cycle(tail: Ints, head: Ints, n_nodes: int) -> Bools:
    graph = sp.coo_array((np.ones(len(tail)), (tail, head)), shape=(n_nodes, n_nodes))
    component = connected_components(graph, connection="strong")[1]
    return np.asarray(component[tail] == component[head])


def _has_loop(tidy: Presolved) -> bool:
    """Whether some columns can rise together and leave the rows that balance flow as they were."""
    rows, count = tidy.rows, np.diff(tidy.rows.indptr)
    if len(count) < 2:
        return False
    high, low = (pick.reduceat(rows.data, rows.indptr[:-1]) for pick in (np.maximum, np.minimum))
    size = np.add.reduceat(np.abs(rows.data), rows.indptr[:-1]) / count
    equal = tidy.row_lower == tidy.row_upper
    # A balance has entries of both signs and one size. Inequalities count only if they all fit
    # into one graph, since budgets can have such entries too.
    balanced = np.maximum(abs(high - size), abs(low + size)) <= 1e3 * ROUNDING * size
    loose = balanced & (equal | (count > 2))  # an inequality of two columns only orders them
    fit = np.bincount(rows[loose].indices, minlength=1).max() <= 2 and loose.mean() > 0.5
    balances = np.flatnonzero(loose if fit else balanced & equal)
    # A side constraint can look like one, so each column takes its two longest rows as ends.
    ends = rows[balances[np.argsort(-count[balances], kind="stable")]].tocsc()
    n_ends, outside = np.diff(ends.indptr), 2 * len(balances)
    first = ends.indptr[:-1][n_ends >= 2]
    # Rows may be negated, so node 2i stands for a deficit in row i and node 2i + 1 for a surplus.
    # A column that makes good the one at either end leaves its own sign at the other.
    sign = 2 * ends.indices + (ends.data > 0)
    one, other = sign[first], sign[first + 1]
    # One balance follows from the others and is often left out. Its columns then have one end,
    # as do those of a source or a sink, but the latter have a row to themselves.
    stands, others = rows != 0, np.ones(len(count), bool)
    others[balances] = False
    terminal = (others & ~(stands @ (n_ends >= 2))) | (~others & ~equal)
    lone = sign[ends.indptr[:-1][(n_ends == 1) & ~(terminal @ stands) & (tidy.lower < tidy.upper)]]
    away = np.full(len(lone), outside)
    tail, head = np.r_[one ^ 1, other ^ 1, lone ^ 1, away], np.r_[other, one, away, lone]
    return bool(_on_cycle(tail, head, outside + 1).any())


def _has_ray(form: StandardForm, tidy: Presolved) -> bool:
    growth = np.ones(form.n_costs) @ form.exposure
    rises, falls = _open_directions(tidy)
    if not ((rises & (growth > 0)) | (falls & (growth < 0))).any():
        return False
    network = find_network(form)
    if network is None:
        return _ray_by_solving(form, growth, rises, falls)
    endless = np.isinf(network.capacity)
    cyclic = _on_cycle(network.tail[endless], network.head[endless], network.n_nodes)
    return bool((network.arc_costs(growth)[endless][cyclic] > 0).any())


def _open_directions(tidy: Presolved) -> tuple[Bools, Bools]:
    """The columns that no bound or single row keeps from rising, and from falling, for ever."""
    rises, falls = tidy.upper >= INFINITE, tidy.lower <= -INFINITE
    if not (rises | falls).any():
        return rises, falls
    plus, minus = tidy.rows > 0, tidy.rows < 0
    for _ in range(_ROUNDS):
        capped = (tidy.row_upper < INFINITE) & ~(minus @ rises | plus @ falls)
        floored = (tidy.row_lower > -INFINITE) & ~(plus @ rises | minus @ falls)
        rises = rises & ~(capped @ plus | floored @ minus)
        falls = falls & ~(capped @ minus | floored @ plus)
    return rises, falls


def _ray_by_solving(form: StandardForm, growth: Floats, rises: Bools, falls: Bools) -> bool:
    """Maximise the exposure's growth over the feasible directions in a unit box."""
    cone = directions(tidied(form))
    box = replace(cone, linear=np.zeros(form.n_columns), lower=0.0 - falls, upper=0.0 + rises)
    try:
        best = build_engine(box, SolverOptions(), "highs").solve(-np.ones(form.n_costs))
    except SolveError:  # an interior-point method can stall on a cone that is a single point
        return False
    return bool(growth @ best.x > 1e-5 * np.abs(growth).max())
