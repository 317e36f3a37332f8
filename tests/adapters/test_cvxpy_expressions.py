"""Random trees of affine atoms, read into matrices and checked against NumPy's evaluation."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from debias_solvers.adapters.cvxpy import read

SHAPES = [(), (1,), (4,), (3, 1), (1, 3), (2, 3), (3, 3), (2, 3, 2)]


def numbers(rng, shape):
    """Plain, sparse or held by a Parameter, and often with zeros."""
    values = rng.normal(size=shape) * (rng.random(shape) < 0.8)
    kind = rng.integers(3)
    if kind == 0 and len(shape) == 2:
        return cp.Constant(sp.csr_array(values))
    return cp.Parameter(shape, value=values) if kind == 1 else cp.Constant(values)


def axis(rng, e):
    return int(rng.integers(-e.ndim, e.ndim))


def key(rng, size):
    options = [
        int(rng.integers(-size, size)),
        slice(None),
        slice(None, None, -1),
        slice(0, None, 2),
    ]
    return options[rng.integers(4)]


def order(rng):
    return "CF"[rng.integers(2)]


def is_square(e):
    return e.ndim == 2 and e.shape[0] == e.shape[1] > 1


def inner(e):
    return e.shape[max(e.ndim - 2, 0)]


# Each gives a new expression, or a false value where it does not apply to this shape.
STEPS = [
    lambda rng, e: -e,
    lambda rng, e: e + rng.normal(size=e.shape),
    lambda rng, e: 2.5 * e - e / 4,
    lambda rng, e: e - cp.mean(e),
    lambda rng, e: e / rng.uniform(1, 2, e.shape),
    lambda rng, e: cp.multiply(numbers(rng, e.shape), e),
    lambda rng, e: e.ndim and cp.multiply(e, rng.normal(size=e.shape[-1])),
    lambda rng, e: e.ndim < 3 and e + rng.normal(size=(2, *e.shape)),
    lambda rng, e: e.T,
    lambda rng, e: e.ndim == 3 and cp.transpose(e, tuple(rng.permutation(3).tolist())),
    lambda rng, e: cp.sum(e),
    lambda rng, e: e.ndim and cp.sum(e, axis(rng, e), keepdims=bool(rng.integers(2))),
    lambda rng, e: e.ndim == 3 and cp.sum(e, (2, 0)),
    lambda rng, e: e.ndim and cp.cumsum(e, axis(rng, e) % e.ndim),
    lambda rng, e: e.ndim and e[tuple(key(rng, size) for size in e.shape)],
    lambda rng, e: e.ndim and e[rng.integers(e.shape[0], size=3)],
    lambda rng, e: e.ndim and e[np.arange(e.size).reshape(e.shape) % 3 == 0],
    lambda rng, e: e.ndim == 1 and e[:, None],
    lambda rng, e: cp.vec(e, order(rng)),
    lambda rng, e: e.size % 2 == 0 and cp.reshape(e, (2, e.size // 2), order(rng)),
    lambda rng, e: e.ndim < 3 and cp.hstack([e, rng.normal(size=e.shape), 2 * e]),
    lambda rng, e: e.ndim < 3 and cp.vstack([-e, e]),
    lambda rng, e: e.ndim and cp.concatenate([e, 3 * e], axis(rng, e) % e.ndim),
    lambda rng, e: e.ndim in (1, 2) and numbers(rng, (2, inner(e))) @ e,
    lambda rng, e: e.ndim in (1, 2) and e @ numbers(rng, (e.shape[-1], 3)),
    lambda rng, e: e.ndim and rng.normal(size=inner(e)) @ e,
    lambda rng, e: e.ndim and e @ rng.normal(size=e.shape[-1]),
    lambda rng, e: e.ndim > 1 and rng.normal(size=(2, inner(e))) @ e,
    lambda rng, e: e.ndim == 2 and e @ rng.normal(size=(2, e.shape[-1], 2)),
    lambda rng, e: e.ndim in (1, 2) and cp.diag(rng.normal(size=inner(e))) @ e,
    lambda rng, e: e.ndim in (1, 2) and e @ cp.diag(rng.normal(size=e.shape[-1])),
    lambda rng, e: (e.ndim == 1 or is_square(e)) and cp.diag(e, int(rng.integers(-1, 2))),
    lambda rng, e: e.ndim == 1 and cp.diag(e) @ rng.normal(size=(e.size, 2)),
    lambda rng, e: is_square(e) and cp.trace(e),
    lambda rng, e: is_square(e) and cp.vec(cp.upper_tri(e), "F"),
    lambda rng, e: e.ndim == 2 and cp.kron(rng.normal(size=(2, 1)), e),
    lambda rng, e: e.ndim == 1 and cp.convolve(rng.normal(size=2), e),
    lambda rng, e: e.ndim == 1 and e.size > 1 and cp.diff(e),
    lambda rng, e: cp.real(e),
]


def grow(rng, expression, depth):
    while depth:
        new = STEPS[rng.integers(len(STEPS))](rng, expression)
        if isinstance(new, cp.Expression) and new.size <= 200:
            expression, depth = new, depth - 1
    return expression


def leaf(kind, rng):
    shape = SHAPES[rng.integers(len(SHAPES))]
    return kind(shape, value=rng.normal(size=shape))


def value(expression):
    try:
        found = expression.value
    except NotImplementedError:  # CVXPY cannot add a number to a sparse value
        reject()
    return np.ravel(found.toarray() if sp.issparse(found) else found)


def random_point(rng, reading):
    point = rng.normal(size=reading.form.n_columns)
    reading.binding.load(point)
    return point


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_rows_equal_the_constraint_at_any_point(seed):
    rng = np.random.default_rng(seed)
    x, y = leaf(cp.Variable, rng), leaf(cp.Variable, rng)
    expression = grow(rng, grow(rng, x, 3) + cp.sum(grow(rng, y, 2)), 2)
    reading = read(cp.Problem(cp.Minimize(cp.sum(y)), [expression == 0]), x)
    point, form = random_point(rng, reading), reading.form
    assert form.n_columns == x.size + y.size
    np.testing.assert_allclose(form.rows @ point - form.row_upper, value(expression), atol=1e-9)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_exposure_gives_the_objective_at_any_costs_and_point(seed):
    rng = np.random.default_rng(seed)
    c, x = leaf(cp.Parameter, rng), leaf(cp.Variable, rng)
    factors = [grow(rng, c, rng.integers(3)), grow(rng, x, rng.integers(3))][:: rng.choice([1, -1])]
    left, right = factors
    if left.shape == right.shape and rng.integers(2):
        product = cp.multiply(left, right)
    elif left.ndim and right.ndim and left.shape[-1] == inner(right):
        product = left @ right
    else:
        product = cp.outer(cp.vec(left, "C"), cp.vec(right, "F")[:3])
    total = cp.sum(grow(rng, product, 2)) + cp.sum(grow(rng, x, 1)) + cp.sum(grow(rng, c, 1))
    reading = read(cp.Problem((cp.Minimize, cp.Maximize)[seed % 2](total)), c)
    point, form = random_point(rng, reading), reading.form
    c.value = rng.normal(size=c.shape)
    ours = value(c) @ form.exposure_at(point) + form.sense * form.certain_objective(point)
    np.testing.assert_allclose(ours, value(total), atol=1e-8)
