import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from debias_opt.data.covariates import read_covariates
from debias_solvers.errors import DataError
from debias_solvers.layout import Layout
from tests.data.builders import COST, GRID, LINE, MARKETS, PLAIN, PLANTS, ROUTES

FRAME = pd.DataFrame({"km": [5, 6, 7], "road": ["toll", "free", "toll"]}, list("abc"))
DESIGN = np.array([[5, 1, 0], [6, 0, 1], [7, 1, 0]])


def design(covariates, layout=LINE):
    (matrix,) = read_covariates(covariates, [layout])
    return matrix


@pytest.mark.parametrize(
    "covariates",
    [
        DESIGN,
        DESIGN.tolist(),
        FRAME.to_numpy(),
        [FRAME],
        FRAME.iloc[[1, 2, 0]],
        FRAME.convert_dtypes(),
        FRAME.assign(road=[True, False, True]),
        FRAME.assign(road=pd.Categorical([9, 4, 9], categories=[1, 4, 9])),
        {"b": (6, "free"), "a": (5, "toll"), "c": (7, "toll")},
        {"km": FRAME["km"].iloc[::-1], "road": FRAME["road"].to_dict()},
        FRAME.to_dict("list"),
        FRAME.iloc[::-1].to_dict("index"),
    ],
)
def test_numbers_and_categories(covariates):
    assert design(covariates).tolist() == DESIGN.tolist()


@pytest.mark.parametrize(("name", "columns"), [("km", [0]), ("road", [1, 2])])
def test_one_covariate(name, columns):
    column = FRAME[name]
    for covariates in column.iloc[::-1], column.to_dict(), column.to_numpy(), column.tolist():
        assert design(covariates).tolist() == DESIGN[:, columns].tolist()


def test_two_indices():
    table = pd.DataFrame(COST, PLANTS, MARKETS).iloc[::-1]
    for covariates in COST, COST[..., None], table, table.to_dict("index"), {"km": table}:
        assert design(covariates, GRID).tolist() == COST.reshape(6, 1).tolist()
    routes = pd.MultiIndex.from_tuples(ROUTES).to_frame().iloc[::-1]
    assert design(routes, GRID).sum(axis=0).tolist() == [3, 3, 2, 2, 2]


def test_blocks():
    first, second = read_covariates([FRAME, None], [LINE, PLAIN])
    assert first.tolist() == DESIGN.tolist() and second is None


def test_many_levels_are_sparse():
    groups = np.arange(3000) % 100
    matrix = design(pd.Series(groups, dtype="category"), Layout("c", (3000,)))
    assert sparse.issparse(matrix) and (matrix.toarray() == np.eye(100)[groups]).all()


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (np.ones((2, 3)), "one row for each of its 3 costs"),
        (FRAME.iloc[:2], "missing for cost at 'c'"),
        (FRAME.assign(km=[1, np.nan, 1]), "'km' is NaN.*at 'b'"),
        (FRAME.assign(road=["toll", "free", None]), "'road' is NaN.*at 'c'"),
        (FRAME.assign(km=[1.5, "n/a", 2]), "mixes numbers with text"),
        ({"a": 1, "b": 2, "C": 3}, "Did you mean 'c'"),
    ],
)
def test_refused(covariates, message):
    with pytest.raises(DataError, match=message):
        design(covariates)
