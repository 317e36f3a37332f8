"""Seeded network models, and the many ways in which people write them."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.models import margins
from tests.solvers.families import untidy
from tests.solvers.forms import make_form


def seeded(examples):
    rngs = given(rng=st.integers(0, 2**32).map(np.random.default_rng))
    fixed = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    return lambda test: fixed(rngs(test))


def incidence(tails, heads, n):
    matrix = np.zeros((n, len(tails)))
    np.add.at(matrix, (tails, np.arange(len(tails))), 1)
    np.add.at(matrix, (heads, np.arange(len(tails))), -1)
    return matrix


def path(rng, cyclic, n=None):
    """A random graph around a double chain from the source to the sink, with parallel arcs."""
    n = n or rng.integers(4, 11)
    tails, heads = rng.integers(n, size=(2, 2 * n))
    tails, heads = tails[tails != heads], heads[tails != heads]
    if not cyclic:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    chain = np.tile(np.arange(n - 1), 2)
    back = chain[: cyclic * (n - 1)]
    tails, heads = np.r_[tails, chain, back + 1], np.r_[heads, chain + 1, back]
    supply = np.zeros(n)
    supply[[0, -1]] = 1, -1
    return make_form(incidence(tails, heads, n), supply, supply, upper=rng.choice([1, np.inf]))


def dag_path(rng):
    return path(rng, cyclic=False)


def cyclic_path(rng):
    return path(rng, cyclic=True)


def matching(rng):
    """Items and bins of any capacity, dense or sparse, around a matching that is feasible."""
    m, n = rng.integers(3, 7, size=2)
    item, bin_ = np.nonzero(rng.random((m, n)) < rng.choice([0.4, 1]))
    home = rng.permutation(max(m, n))[:m] % n
    item, bin_ = np.r_[item, np.arange(m)], np.r_[bin_, home]
    if rng.random() < 0.5:
        item, bin_ = np.unique([item, bin_], axis=1)
    load = np.bincount(home, minlength=n)
    low = np.where(rng.random(n) < rng.choice([0, 0.5, 1]), load, -np.inf)
    high = np.maximum(load + rng.integers(rng.choice([1, 3]), size=n), 1)
    must = np.where(rng.random(m) < rng.choice([0, 0.5, 1]), 1, -np.inf)
    rows = np.vstack([np.arange(m)[:, None] == item, np.arange(n)[:, None] == bin_])
    return make_form(rows, np.r_[must, low], np.r_[np.ones(m), high], upper=rng.choice([1, np.inf]))


def transport(rng):
    m, n = rng.integers(2, 6, size=2)
    plan = rng.integers(1, 4, size=(m, n)) * rng.choice([1, 0.1])
    rows = margins(m, n)
    total = rows @ plan.ravel()
    if rng.random() < 0.5:
        return make_form(rows, total, total, upper=np.inf)
    low, high = np.r_[np.full(m, -np.inf), total[m:]], np.r_[total[:m] + 2, np.full(n, np.inf)]
    return make_form(rows, low, high, upper=np.inf)


def flow(rng):
    """Arcs with lower bounds and capacities, and nodes with ranges, around a feasible flow."""
    n = rng.integers(3, 8)
    ring = np.tile(np.arange(n), 2)
    tails, heads = np.c_[rng.integers(n, size=(2, n)), [ring, (ring + 1) % n]]
    rows, x = incidence(tails, heads, n), rng.integers(-1, 4, size=len(tails))
    below, above = rng.integers(3, size=(2, n)) * (rng.random((2, n)) < 0.3)
    lower, upper = x - rng.integers(3, size=len(x)), x + rng.integers(1, 3, size=len(x))
    return make_form(rows, rows @ x - below, rows @ x + above, lower, upper)


def assignment(n, **more):
    return make_form(margins(n, n), 1, 1, **more)


def with_rows(form, rows, low, high):
    rows = sp.csr_array(np.atleast_2d(rows), dtype=float)
    return replace(
        form,
        rows=sp.vstack([form.rows, rows], format="csr"),
        row_lower=np.r_[form.row_lower, low],
        row_upper=np.r_[form.row_upper, high],
    )


def disguise(form, rng):
    """The same model, with untidy rows and its columns in another order."""
    form, order = untidy(form, rng), rng.permutation(form.n_columns)
    columns = form.lower[order], form.upper[order], form.integer[order]
    return make_form(form.rows[:, order], form.row_lower, form.row_upper, *columns)


def expose(form, rng):
    """Costs on scaled columns, on sums of columns, on the same column twice, and on none."""
    n = form.n_columns
    exposure = np.diag(rng.choice([1, 0.5, 3], n))[rng.integers(n, size=n)]
    exposure[0] = 0
    exposure[1:4] += rng.random((len(exposure[1:4]), n)) < 2 / n
    return replace(
        form,
        exposure=sp.csr_array(exposure),
        exposure_offset=rng.normal(size=n),
        linear=rng.random(n),
    )
