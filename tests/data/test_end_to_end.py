"""Through the public interface, data as people hold them give the result of clean arrays."""

from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import debias_opt as dbo
from tests.data.builders import COST, MARKETS, PLANTS, ROUTES

SUPPLY, DEMAND = [35, 60], [32, 30, 27]
INDEX = pd.MultiIndex.from_tuples(ROUTES, names=["plant", "market"])
STDERR = pd.Series([3, 1, 0, 2, 4, 1], INDEX)
ROWS = COST.ravel() + np.random.default_rng(0).integers(-6, 7, (6, 6))
ROWS[:, 2] = COST[0, 2]  # all samples of one cost are equal
ROWS[:2, 4] = np.nan
DAYS = pd.DataFrame(ROWS, columns=INDEX)
TRIPS = DAYS.unstack().droplevel(-1)
COV = pd.DataFrame(np.diag(STDERR**2) + 1.0, INDEX, INDEX)

CLEAN = {
    "stderr": STDERR.to_numpy(float).reshape(2, 3),
    "cov": COV.to_numpy(),
    "joint": ROWS.reshape(6, 2, 3),
    "independent": {divmod(k, 3): ROWS[:, k][~np.isnan(ROWS[:, k])] for k in range(6)},
}
HELD = [
    ("stderr", {"stderr": STDERR.iloc[::-1].to_dict()}),
    ("stderr", {"stderr": STDERR.unstack().convert_dtypes()}),
    ("stderr", {"precision": 1 / STDERR.iloc[::-1] ** 2, "estimate": COST.astype(np.float32)}),
    ("stderr", {"stderr": 64 * STDERR, "scale": 1 / 64}),
    ("cov", {"cov": COV.iloc[::-1, [3, 0, 5, 1, 4, 2]]}),
    ("joint", {"samples": DAYS.astype("Int64").iloc[::-1, ::-1]}),
    ("joint", {"samples": DAYS.astype(np.float32) * 64, "scale": 1 / 64}),
    ("independent", {"samples": TRIPS.sample(frac=1, random_state=0)}),
    (
        "independent",
        {
            "samples": TRIPS.reset_index()
            .astype({"plant": "category", "market": "category", 0: "Float32"})
            .set_index(["plant", "market"])
        },
    ),
]


def in_cvxpy():
    ship = cp.Variable((2, 3), nonneg=True)
    cost = cp.Parameter((2, 3), value=COST)
    rows = [cp.sum(ship, axis=1) <= SUPPLY, cp.sum(ship, axis=0) == DEMAND]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, ship))), rows)


def in_pyomo():
    model = pyo.ConcreteModel()
    ship = model.ship = pyo.Var(PLANTS, MARKETS, within=pyo.NonNegativeReals)
    model.rows = pyo.ConstraintList()
    for plant, supply in zip(PLANTS, SUPPLY, strict=True):
        model.rows.add(sum(ship[plant, :]) <= supply)
    for market, demand in zip(MARKETS, DEMAND, strict=True):
        model.rows.add(sum(ship[:, market]) == demand)
    model.cost = pyo.Objective(
        expr=sum(c * ship[r] for r, c in zip(ROUTES, COST.flat, strict=True))
    )
    return model


def figures(result):
    return [result.value, result.in_sample, result.stderr, *np.ravel(result.x)]


@cache
def expected(call, kind):
    name = kind if kind in ("stderr", "cov") else "samples"
    return figures(call(in_cvxpy(), **{name: CLEAN[kind]}))


@pytest.mark.parametrize(("kind", "data"), HELD)
@pytest.mark.parametrize(("build", "labels"), [(in_cvxpy, INDEX), (in_pyomo, None)])
@pytest.mark.parametrize("call", [dbo.evaluate, dbo.stein_select])
def test_same_result(call, build, labels, kind, data):
    result = call(build(), labels=labels, **data)
    assert figures(result) == pytest.approx(expected(call, kind), rel=1e-7, abs=1e-7)
    assert result.x.index.tolist() == ROUTES


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"stderr": STDERR.iloc[1:]}, "missing.*'seattle', 'new-york'"),
        ({"stderr": STDERR.unstack().T}, "transposed"),
        ({"stderr": 1 - STDERR}, "negative.*'seattle', 'new-york'"),
        ({"samples": 60 * TRIPS}, "scale="),
        ({"samples": DAYS.iloc[:2]}, "no data.*'san-diego', 'chicago'"),
        ({"cov": COV - np.eye(6)}, "semidefinite"),
    ],
)
def test_a_refusal_leaves_the_model_alone(data, message):
    model = in_pyomo()
    with pytest.raises(dbo.DebiasError, match=message):
        dbo.stein_select(model, **data)
    assert all(variable.value is None for variable in model.ship.values())


@pytest.mark.parametrize("noise", [{"stderr": 0}, {"samples": np.tile(COST, (4, 1, 1))}])
def test_no_noise_needs_no_correction(noise):
    result = dbo.stein_select(in_cvxpy(), **noise)
    assert result.value == pytest.approx(result.in_sample)
    assert result.in_sample == pytest.approx(in_cvxpy().solve(cp.HIGHS))


@pytest.mark.parametrize(
    "noise",
    [{"stderr": 1}, {"cov": [[1]]}, {"samples": [-3, 1, 0, -1]}, {"counts": (3, 9), "scale": -1}],
)
def test_one_cost(noise):
    x = cp.Variable(bounds=[0, 1])
    result = dbo.stein_select(cp.Problem(cp.Minimize(-0.5 * x)), **noise)
    assert np.isfinite(figures(result)).all() and "nan" not in str(result)
