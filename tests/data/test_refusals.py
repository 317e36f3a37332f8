"""Bad data are refused with their labels and the fix."""

import contextlib
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from debias_opt.data.covariates import read_covariates
from debias_solvers.errors import DataError, DebiasError, SizeError
from debias_solvers.layout import Layout
from tests.data.builders import COST, GRID, LINE, MARKETS, PLAIN, PLANTS, read

TABLE = pd.DataFrame(COST, PLANTS, MARKETS)
ABC = {"a": 1.0, "b": 2.0, "c": 3.0}
NUMBERED = Layout("cost", (3,), [1, 2, 3])
MATRIX = Layout("cost", (2, 3))
ROWS = np.array([[10.0, 21, 29], [11, 19, 30], [9, 20, 31], [10, 20, 30]])
NOISY = np.random.default_rng(0).normal(size=(3, 6))

REFUSALS = [
    (LINE, {}, "exactly one of.*got none"),
    (LINE, {"stderr": 1, "precision": 1}, "got stderr and precision"),
    (LINE, {"stderr": [1, np.nan, 1]}, "NaN.*at 'b'"),
    (LINE, {"stderr": pd.Series(ABC | {"c": None}, dtype="Float64")}, "NaN.*at 'c'"),
    (LINE, {"stderr": np.ma.array([1, 1, 1], mask=[1, 0, 0])}, "NaN.*at 'a'"),
    (LINE, {"stderr": [1, 1, np.inf]}, "infinite.*at 'c'"),
    (MATRIX, {"stderr": 14.5 - COST}, r"negative.*at \(0, 0\)"),
    (LINE, {"precision": [1, 0, 1]}, "zero or negative.*at 'b'"),
    (LINE, {"stderr": [1, 1]}, r"shape \(2,\).*shape \(3,\)"),
    (LINE, {"stderr": [1]}, r"shape \(1,\)"),
    (MATRIX, {"stderr": [1, 1, 1]}, r"shape \(3,\)"),
    (MATRIX, {"stderr": np.ones(6)}, r"shape \(6,\)"),
    (MATRIX, {"stderr": COST.T}, "transposed"),
    (GRID, {"stderr": [TABLE.loc[plant][::-1] for plant in PLANTS]}, "labels would be lost"),
    (LINE, {"stderr": [1, "2", 3]}, "holds '2'"),
    (LINE, {"stderr": [1, 2j, 3]}, "real numbers"),
    (LINE, {"stderr": pd.Series(ABC).astype("timedelta64[s]")}, "total_seconds"),
    (LINE, {"stderr": {"a": 1, "c": 1}}, "missing for cost at 'b'"),
    (LINE, {"stderr": ABC | {"d": 1}}, "unknown to cost: 'd'. Drop"),
    (LINE, {"stderr": pd.Series(1, list("abcb"))}, "duplicate.*at 'b'"),
    (NUMBERED, {"stderr": {1: 1, 2: 1, "3": 1}}, "Did you mean 3 for '3'.*differ in type"),
    (NUMBERED, {"stderr": pd.Series([1, 1, 1])}, "missing 3.*as an array"),
    (GRID, {"stderr": TABLE.rename(columns={"topeka": "topika"})}, "mean .'seattle', 'topeka'"),
    (GRID, {"stderr": TABLE.T}, r"transposed.*\.T"),
    (GRID, {"stderr": TABLE.to_dict()}, "transposed"),
    (GRID, {"stderr": TABLE.unstack()}, "transposed"),
    (MATRIX, {"stderr": pd.DataFrame(COST.T)}, "transposed"),
    (LINE, {"stderr": pd.DataFrame({"mean": ABC, "se": ABC})}, "Pass one column"),
    (PLAIN, {"stderr": ABC}, "Pass labels="),
    (PLAIN, {"stderr": pd.Series(1, [1, 2, 3])}, "Pass labels="),
    (PLAIN, {"samples": pd.DataFrame(ROWS, columns=list("abc"))}, "Pass labels="),
    (PLAIN, {"stderr": 1, "labels": list("ab")}, "2 entries"),
    (PLAIN, {"stderr": 1, "labels": list("aba")}, "duplicates: 'a'"),
    (PLAIN, {"stderr": 1, "labels": set("abc")}, "order"),
    (LINE, {"stderr": 1, "labels": list("cba")}, "labels of its own"),
    (LINE, {"samples": {"a": [1], "b": [], "c": [np.nan]}}, "no data for cost at 'b', 'c'"),
    (LINE, {"samples": ROWS * [1, np.nan, 1]}, "no data for cost at 'b'"),
    (LINE, {"samples": ROWS * [1, 1, np.inf]}, "infinite.*at 'c'"),
    (LINE, {"samples": ROWS.T}, "transposed"),
    (LINE, {"samples": pd.DataFrame(ROWS.T, list("abc"))}, "transposed"),
    (LINE, {"samples": pd.DataFrame({"arc": list("abca"), "time": 1})}, "set_index"),
    (LINE, {"samples": pd.DataFrame(ROWS, columns=list("abc")).stack()}, "2 parts.*droplevel"),
    (LINE, {"samples": {"a": [1], "b": [2, "3"], "c": [1]}}, "holds '3'"),
    (LINE, {"samples": [[1, 2], [1], [3]]}, r"dict\(enumerate"),
    (LINE, {"held": [10, 20, 30], "samples": 60 * ROWS}, "0.0167 times.*scale="),
    (LINE, {"held": [12, 19, 33], "samples": ROWS / 100}, "scale="),
    (LINE, {"held": [-12, -19, -33], "samples": ROWS}, "scale="),
    (GRID, {"held": 1.6 * NOISY.mean(axis=0), "samples": NOISY}, "1.6 times.*scale="),
    (LINE, {"held": [2, 3, 4], "counts": ([2, 3, 4], 100)}, "100 times.*scale="),
    (LINE, {"held": [1, np.nan, 1], "stderr": 1}, "no estimate.*at 'b'.*estimate="),
    (LINE, {"stderr": 1, "scale": [1, 0, 1]}, "scale is 0.*at 'b'"),
    (LINE, {"counts": [1, 2, 3]}, "pair"),
    (LINE, {"counts": ([1, 5, 1], 4)}, "more successes than trials.*at 'b'"),
    (LINE, {"counts": ([0.1, 0, 0], 4)}, "fractional successes.*at 'a'"),
    (LINE, {"counts": (0, [4, 4, 0])}, "no trials.*at 'c'"),
    (LINE, {"cov": np.ones(3)}, r"needs \(3, 3\).*stderr="),
    (LINE, {"cov": np.tril(np.ones((3, 3)))}, "not symmetric"),
    (LINE, {"cov": np.diag([1, -1, 1])}, "semidefinite.*at 'b'"),
    (LINE, {"cov": np.diag([1, np.nan, 1])}, "NaN.*at 'b'"),
    (LINE, {"cov": 1 + np.diag([9, -0.5, 0])}, "correlation beyond 1.*at 'b', 'c'"),
    (LINE, {"cov": 1.51 * np.eye(3) - 0.51}, "semidefinite"),
    (LINE, {"cov": 1 - np.diag([0, 0, 1])}, "semidefinite.*at 'c'"),
    (
        Layout("cost", (600,)),
        {"cov": sparse.diags_array([0.6, 1, 0.6], offsets=[-1, 0, 1], shape=(600, 600))},
        "semidefinite",
    ),
    (LINE, {"stderr": 1, "cost_bounds": 0}, "pair"),
    (LINE, {"stderr": 1, "cost_bounds": (1, 0)}, r"\(low, high\)"),
    (LINE, {"stderr": 1, "cost_bounds": (np.nan, 0)}, "NaN"),
    (LINE, {"stderr": 1, "low": 0, "cost_bounds": (-2, -1)}, "declared range"),
]


@pytest.mark.parametrize(("layout", "data", "message"), REFUSALS)
def test_refused(layout, data, message):
    with pytest.raises(DataError, match=message):
        read(layout, **data)


def test_blocks_need_a_list():
    with pytest.raises(DataError, match="list of 2"):
        read(LINE, PLAIN, stderr=np.ones(6))


def test_size_limits():
    n = 50_000
    many = Layout("cost", (n,))
    links = sparse.random_array((n, n), density=2 / n, rng=0)
    for data in (
        {"samples": np.broadcast_to(1.0, (n, n))},
        {"cov": np.broadcast_to(1.0, (n, n))},
        {"cov": links + links.T + 99 * sparse.eye_array(n)},
        {"counts": (1, 10**9)},
    ):
        with pytest.raises(SizeError, match="limit"):
            read(many, **data)
    with pytest.raises(SizeError, match="limit"):
        read_covariates(np.arange(n).astype(str), [many])


ODDITIES = [
    *(TABLE, TABLE.iloc[:0], TABLE.iloc[:, :0], TABLE.stack(), pd.Series(ABC), pd.Series([])),
    *(pd.Series(ABC).to_frame(), pd.Series(["x", None, 1], list("abc")), pd.Index([0, 1, 2])),
    *(np.ones((3, 3)), np.ones((0, 3)), np.ones((3, 0)), np.array(1.0), np.zeros(3, "i4,i4")),
    *(np.zeros(3, "M8[ns]"), sparse.eye_array(3), sparse.coo_array(np.ones(3)), range(3)),
    *(object(), len, np.ndarray, dict, {1, 2}, b"abc", 10**400, pd.NA, pd.NaT, 1j, ABC),
    *(np.timedelta64(1, "D"), Decimal("sNaN"), 2**63, sparse.csr_array, pd.DataFrame),
]
KEYS = st.sampled_from([*"abc", 0, 1, 2, None, (), (0, 1), *PLANTS, np.nan])
JUNK = st.recursive(
    st.sampled_from(ODDITIES)
    | st.floats()
    | st.integers(-1, 3)
    | st.sampled_from([None, "a", True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.fixed_dictionaries(dict.fromkeys("abc", inner))
    ),
    max_leaves=6,
)
LAYOUTS = [[LINE], [PLAIN], [GRID], [MATRIX], [Layout("cost", ())], [LINE, PLAIN]]


def try_everywhere(layouts, junk):
    for name in "stderr", "precision", "cov", "samples", "counts":
        with contextlib.suppress(DebiasError):
            assert np.isfinite(read(*layouts, held=2.0, **{name: junk}).estimate).all()
    for name in "estimate", "labels", "scale", "cost_bounds":
        with contextlib.suppress(DebiasError):
            assert np.isfinite(read(*layouts, stderr=1, **{name: junk}).estimate).all()
    with contextlib.suppress(DebiasError):
        for design, layout in zip(read_covariates(junk, layouts), layouts, strict=True):
            assert design is None or design.shape[0] == layout.size


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(LAYOUTS), JUNK)
def test_no_other_error_is_reachable(layouts, junk):
    try_everywhere(layouts, junk)
