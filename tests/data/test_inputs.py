"""Data as people hold them give the same inputs as clean arrays."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from debias_opt.data.inputs import Independent
from debias_solvers.errors import DataError
from debias_solvers.layout import Layout
from tests.data.builders import COST, GRID, LINE, MARKETS, PLAIN, PLANTS, ROOT, ROUTES, read

TABLE = pd.DataFrame(COST, PLANTS, MARKETS)
LONG = pd.Series(COST.ravel(), pd.MultiIndex.from_tuples(ROUTES))
TIDY = LONG.rename("se").rename_axis(["plant", "market"]).reset_index()


@pytest.mark.parametrize(
    "data",
    [
        COST,
        COST.tolist(),
        COST.ravel(),
        np.asfortranarray(COST),
        COST.astype(np.float32),
        COST.astype(np.uint8),
        np.ma.array(COST),
        sparse.csr_array(COST),
        dict(LONG.iloc[::-1].items()),
        {route: Decimal(value) for route, value in LONG.items()},
        TABLE.iloc[::-1, ::-1].to_dict("index"),
        {plant: row.iloc[::-1] for plant, row in TABLE.iterrows()},
        LONG.iloc[[3, 0, 5, 1, 4, 2]],
        LONG.astype("Int64"),
        LONG.astype("Float32"),
        LONG.astype("category"),
        LONG.to_frame().iloc[::-1],
        LONG.set_axis(LONG.index.to_flat_index()).iloc[::-1],
        TABLE.iloc[::-1, [1, 2, 0]],
        TABLE.convert_dtypes(),
        TIDY.astype({"plant": "category", "market": "category"}).set_index(["plant", "market"]),
    ],
)
def test_every_container_of_a_table(data):
    flat = GRID.flatten(data, "stderr")
    assert flat.dtype == float and flat.tolist() == COST.ravel().tolist()


def test_positions_are_the_labels_of_an_unlabelled_model():
    assert PLAIN.flatten(pd.Series({2: 7, 0: 5, 1: 6}), "").tolist() == [5, 6, 7]
    assert Layout("c", (3, 1)).flatten({2: 7, 0: 5, 1: 6}, "").tolist() == [5, 6, 7]
    shuffled = pd.DataFrame(COST).iloc[::-1, ::-1]
    assert Layout("c", (2, 3)).flatten(shuffled, "").tolist() == COST.ravel().tolist()


def test_integer_labels_are_not_positions():
    assert Layout("c", (3,), [2, 0, 1]).flatten(pd.Series([5, 6, 7]), "").tolist() == [7, 5, 6]


def test_a_table_for_some_pairs_only():
    arcs = Layout("c", (3,), [("s", "a"), ("a", "t"), ("s", "t")])
    table = pd.Series({("s", "t"): 3, ("s", "a"): 1, ("a", "t"): 2}).unstack()
    assert arcs.flatten(table, "").tolist() == [1, 2, 3]


def test_nested_tuples_are_flat_labels():
    layout = Layout("c", (2, 1), [("s", "a", 1), ("a", "t", 1)])
    assert layout.flatten({("a", "t"): {1: 2}, ("s", "a"): {1: 1}}, "").tolist() == [1, 2]


@pytest.mark.parametrize(
    "layout", [GRID, LINE, PLAIN, Layout("c", ()), Layout("c", (2,), [1, (1, 2)])]
)
def test_restore_inverts_flatten(layout):
    flat = np.arange(layout.size, dtype=float)
    assert layout.flatten(layout.restore(flat), "").tolist() == flat.tolist()


@pytest.mark.parametrize(
    "labels",
    [ROUTES, [PLANTS, MARKETS], (TABLE.index, TABLE.columns), LONG.index, np.array(ROUTES)],
)
def test_labels_for_a_model_without(labels):
    inputs = read(Layout("c", (2, 3)), stderr=TABLE.iloc[::-1], labels=labels)
    assert inputs.noise.stderr.tolist() == COST.ravel().tolist()
    assert inputs.layouts[0].restore(COST.ravel()).equals(LONG)


def test_named_levels_tell_the_two_ways_of_a_road_apart():
    arcs = pd.MultiIndex.from_product([["a", "b"], ["a", "b"]], names=["tail", "head"])
    time = pd.Series([1.0, 2.0, 3.0, 4.0], arcs)
    backwards, layout = time.swaplevel(), Layout("c", (4,))
    for labels in arcs, arcs.to_frame():
        inputs = read(layout, stderr=backwards, estimate=backwards.to_frame(), labels=labels)
        assert inputs.noise.stderr.tolist() == inputs.estimate.tolist() == [1, 2, 3, 4]
        pd.testing.assert_series_equal(inputs.layouts[0].restore(time.values), time.rename("c"))
    for samples in pd.concat([backwards] * 2), pd.DataFrame([backwards] * 2):
        assert read(layout, samples=samples, labels=arcs).estimate.tolist() == [1, 2, 3, 4]
    cov = pd.DataFrame(np.diag(time**2), backwards.index, backwards.index)
    assert read(layout, cov=cov, labels=arcs).noise.stderr.tolist() == [1, 2, 3, 4]
    with pytest.raises(DataError, match="transposed"):
        read(layout, stderr=time.unstack().T, labels=arcs)


def test_dates_as_labels():
    days = pd.date_range("2013-01-01", periods=3, unit="ns")
    inputs = read(PLAIN, stderr=pd.Series([3, 2, 1], days[::-1]), labels=days.to_numpy())
    assert inputs.noise.stderr.tolist() == [1, 2, 3]


def test_known_costs_and_precision():
    assert read(PLAIN, precision=[4, np.inf, 1]).noise.stderr.tolist() == [0.5, 0, 1]
    assert read(PLAIN, stderr=[0.5, 0, 1]).noise.stderr.tolist() == [0.5, 0, 1]


def test_scale_divides_the_coefficient():
    inputs = read(PLAIN, held=[6, 6, 0], stderr=1, scale=[2, -3, 0])
    assert inputs.estimate.tolist() == [3, -2, 0]
    assert inputs.noise.stderr.tolist() == [1, 1, 0]


def test_blocks():
    inputs = read(
        LINE,
        PLAIN,
        stderr=[{"c": 3, "b": 2, "a": 1}, 4],
        estimate=[None, {"z": 9, "y": 8, "x": 7}],
        labels=[None, list("xyz")],
        cost_bounds=[(0, None), None],
    )
    assert inputs.noise.stderr.tolist() == [1, 2, 3, 4, 4, 4]
    assert inputs.estimate.tolist() == [1, 1, 1, 7, 8, 9]
    assert inputs.low.tolist() == [0] * 3 + [-np.inf] * 3
    assert read(LINE, PLAIN, stderr=1, cost_bounds=(0, 5)).high.tolist() == [5] * 6
    assert read(LINE, stderr=[dict.fromkeys("abc", 2)], listed=True).noise.stderr.sum() == 6


def test_bounds_stay_within_the_declared_range():
    inputs = read(PLAIN, low=0, stderr=1, cost_bounds=([-1, 0.5, -1], 4))
    assert (inputs.low.tolist(), inputs.high.tolist()) == ([0, 0.5, 0], [4, 4, 4])
    assert inputs.bounded and not read(PLAIN, low=0, stderr=1).bounded


def test_counts():
    inputs = read(LINE, counts=(pd.Series({"c": 4, "a": 0, "b": 1.0}), 4))
    assert inputs.estimate.tolist() == [0, 0.25, 1]
    assert (inputs.noise.successes.tolist(), inputs.noise.trials.tolist()) == ([0, 1, 4], [4] * 3)


RAGGED = {"c": [5], "a": (3, 1, 2), "b": np.array([4, np.nan, 4])}
EXPLODED = pd.Series(RAGGED).explode()


@pytest.mark.parametrize(
    "samples",
    [
        RAGGED,
        {"b": (4, np.nan, 4.0), "a": [np.float32(2), 3, True], "c": [Decimal(5)]},
        pd.Series(RAGGED),
        EXPLODED,
        EXPLODED.astype("Float32").iloc[::-1],
        EXPLODED.to_frame(),
        EXPLODED.set_axis(pd.CategoricalIndex(EXPLODED.index, list("dcba"))),
        dict(list(EXPLODED.groupby(level=0))),
        {"a": {7: 1, 8: 2, 9: 3}, "b": [4, None, 4, pd.NA], "c": 5},
    ],
)
def test_independent_samples(samples):
    inputs = read(LINE, samples=samples)
    assert inputs.noise.values.tolist() == [1, 2, 3, 4, 4, 5]
    assert inputs.noise.cost.tolist() == [0, 0, 0, 1, 1, 2]
    assert (inputs.noise.row == -1).all()
    assert inputs.estimate.tolist() == [2, 4, 5]


def as_table(noise):
    table = np.full((noise.row.max() + 1, noise.cost.max() + 1), np.nan)
    table[noise.row, noise.cost] = noise.values
    return table


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32 - 1))
def test_joint_rows_stay_whole_and_their_order_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(-2, 3, (6, 6)).astype(float)
    rows[1:, 1:][rng.random((5, 5)) < 0.2] = np.nan
    expected = sorted(rows.tolist(), key=lambda row: np.nan_to_num(row, nan=np.inf).tolist())
    frame = pd.DataFrame(rows, columns=LONG.index).astype("Int64")
    for samples in rows.reshape(6, 2, 3), frame.iloc[rng.permutation(6), rng.permutation(6)]:
        np.testing.assert_array_equal(as_table(read(GRID, samples=samples).noise), expected)


def test_a_list_of_labelled_observations_is_matched_by_label():
    days = [pd.DataFrame(COST + day, PLANTS, MARKETS).iloc[::-1, ::-1] for day in (-1, 0, 4)]
    expected = read(GRID, samples=[COST + day for day in (-1, 0, 4)]).noise
    for rows in days, [day.stack() for day in days], [day.stack().to_dict() for day in days]:
        noise = read(GRID, samples=rows).noise
        assert noise.values.tolist() == expected.values.tolist()
        assert noise.row.tolist() == expected.row.tolist()


def test_rows_of_several_blocks_are_matched_by_label():
    rows = pd.DataFrame(np.arange(12).reshape(4, 3), columns=list("abc"))
    table = as_table(read(LINE, LINE, samples=[rows, 10 * rows.iloc[::-1]]).noise)
    assert (table[:, 3:] == 10 * table[:, :3]).all()


def test_joint_and_independent_blocks():
    noise = read(LINE, PLAIN, samples=[RAGGED, np.ones((2, 3))]).noise
    assert noise.row.tolist() == [-1] * 6 + [0, 1] * 3


@pytest.mark.parametrize("rows", [dict, np.array])
def test_samples_are_ordered_alike_in_either_sense(rows):
    table = np.random.default_rng(0).normal(size=(5, 3))

    def hold(table):
        return dict(enumerate(table.T)) if rows is dict else table

    minimised = read(PLAIN, samples=hold(table)).noise.values
    assert (read(PLAIN, sense=-1, samples=hold(-table)).noise.values == -minimised).all()


@pytest.mark.parametrize("samples", [[1, 2, 6], pd.Series([1, 2, 6]), {0: [1, 2, 6]}])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_one_cost(samples, shape):
    assert read(Layout("c", shape), samples=samples).estimate.tolist() == [3]


def test_equal_samples_keep_their_value():
    assert read(PLAIN, samples=np.full((3, 3), 0.1)).estimate.tolist() == [0.1] * 3


@pytest.mark.parametrize("held", [np.nan, 0, 1])
def test_placeholders_are_not_a_matter_of_units(held):
    assert read(PLAIN, held=held, samples=[[500, 600, 700], [502, 602, 702]]).estimate[0] == 501


@pytest.mark.parametrize(
    ("costs", "rows", "common"), [(1, 4, 0), (3, 3, 0), (50, 2, 0), (50, 4, 5)]
)
def test_honest_noise_around_tiny_means_is_not_a_matter_of_units(costs, rows, common):
    rng = np.random.default_rng(0)
    for _ in range(100):
        truth = rng.normal(0, 0.01, costs)
        samples = truth + rng.normal(size=(rows, costs)) + common * rng.normal(size=(rows, 1))
        inputs = read(Layout("c", (costs,)), held=truth, samples=samples)
        assert inputs.estimate == pytest.approx(samples.mean(axis=0))


def test_scale_or_estimate_reconciles_units():
    seconds = np.array([[60, 120, 180], [62, 122, 182]])
    assert read(PLAIN, held=[1, 2, 3], samples=seconds, scale=1 / 60).estimate[0] == 61
    assert read(PLAIN, held=[1, 2, 3], samples=seconds, estimate=seconds[0]).estimate[0] == 60


def product(factor):
    return sparse.csr_array(factor @ factor.T)


@pytest.mark.parametrize("hold", [np.array, sparse.coo_matrix, lambda c: c.astype(np.float32)])
@pytest.mark.parametrize("rank", [1, 3, 6])
def test_cov_of_any_rank_and_unequal_variances(hold, rank):
    size = np.array([1e-6, 1, 0, 1e6, 1, 1])
    root = np.random.default_rng(rank).normal(size=(6, rank))
    cov = np.outer(size, size) * (root @ root.T)
    error = product(read(GRID, cov=hold(cov)).noise.factor) - cov
    assert (np.abs(error) <= 2e-5 * np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))).all()


@pytest.mark.parametrize("dtype", [float, "Float64", pd.SparseDtype(float, 0)])
def test_labelled_cov(dtype):
    cov = pd.DataFrame([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 1]], list("abc"), list("abc"))
    factor = read(LINE, cov=cov.astype(dtype).iloc[[2, 0, 1], [1, 0, 2]]).noise.factor
    assert factor @ factor.T == pytest.approx(cov.to_numpy())


def test_diagonal_cov_is_independent_noise():
    noise = read(PLAIN, cov=np.diag([4, 0, 9])).noise
    assert isinstance(noise, Independent) and noise.stderr.tolist() == [2, 0, 3]


def test_cov_for_each_block_or_for_all():
    own = np.eye(3) + 1
    whole = sparse.block_diag([own, 4 * np.eye(3)]).toarray()
    for cov in [own, 4 * np.eye(3)], whole:
        assert product(read(LINE, PLAIN, cov=cov).noise.factor).toarray() == pytest.approx(whole)


@pytest.mark.parametrize("kind", ["singular groups", "grid"])
def test_sparse_cov_stays_sparse(kind):
    n = 120**2
    if kind == "grid":
        line = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(120, 120))
        cov = sparse.kronsum(line, line, format="csr")
    else:
        cov = sparse.kron(sparse.eye_array(n // 4), np.ones((4, 4)), format="csr")
    shuffle = np.random.default_rng(0).permutation(n)
    cov = cov[shuffle][:, shuffle]
    factor = read(Layout("c", (n,)), cov=cov).noise.factor
    assert factor.nnz < 40 * n
    assert abs(product(factor) - cov).max() < 1e-9


def test_the_users_arrays_are_not_kept():
    data = np.array([1.0, 2.0, 3.0])
    inputs = read(PLAIN, estimate=data, stderr=data, scale=data, cost_bounds=(None, data))
    for kept in inputs.estimate, inputs.noise.stderr, inputs.scale, inputs.high:
        assert not np.shares_memory(kept, data)
    samples = {0: np.array([2.0, 1.0])}
    read(Layout("c", (1,)), samples=samples).noise.values[:] = 0
    assert samples[0].tolist() == [2, 1] and data.flags.writeable


def test_arrays_need_no_pandas():
    script = (
        "import sys, numpy; from tests.data.builders import *;"
        "from debias_opt.data.covariates import read_covariates;"
        "read(PLAIN, samples=numpy.ones((2, 3))); read(PLAIN, stderr=1);"
        "read_covariates(numpy.ones((3, 2)), [PLAIN]); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
