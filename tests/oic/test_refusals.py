import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

from benchmarks import oic_models as models
from debias_opt.influence import (
    DistributionallyRobust,
    EstimateThenOptimize,
    FirstOrder,
    Mean,
    SampleAverage,
    oic,
    oic_select,
    oic_tune,
)
from debias_solvers.errors import DebiasError

FEATURES, OUTCOMES = models.regression_data(np.random.default_rng(0), 12, 2)
x, u, w, mean = cp.Variable(2), cp.Variable(12), cp.Variable(12), cp.Parameter(2, name="mean")
residual = FEATURES @ x - OUTCOMES
loss = cp.square(residual)
weighted = cp.multiply(np.arange(1, 13) / 78, loss)


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


def plain():
    return SampleAverage(least(cp.mean(loss)), loss)


def pyomo_case(rule, use=lambda m: sum(m.loss.values()), pick=lambda m: m.loss):
    m = pyo.ConcreteModel()
    m.x, m.grid = pyo.Var(bounds=(0, 1)), pyo.Var(range(3), range(2))
    m.loss = pyo.Expression(range(4), rule=rule)
    m.other = pyo.Expression(range(4), rule=lambda m, i: i * m.x)
    m.total = pyo.Objective(expr=use(m))
    return oic(m, pick(m))


def square(m, i):
    return (m.x - i) ** 2


CASES = [
    ("not a term", lambda: oic(least(cp.mean(loss)), cp.abs(residual))),
    ("not a term", lambda: oic(least(cp.mean(loss)), loss[:5])),
    ("not a term", lambda: oic(least(cp.mean(loss)), cp.square(FEATURES @ x - 2 * OUTCOMES))),
    ("leaves out", lambda: oic(least(cp.mean(loss[:9])), loss)),
    ("one for each sample", lambda: oic(least(cp.mean(loss)), cp.mean(loss))),
    ("has shape", lambda: oic(least(cp.mean(loss)), cp.vstack([loss, loss]))),
    ("CVXPY expression", lambda: oic(least(cp.mean(loss)), OUTCOMES)),
    ("loss=", lambda: oic(least(cp.mean(loss)))),
    ("nonlinear term", lambda: oic(least(cp.max(loss)), loss)),
    ("convexity", lambda: oic(least(-cp.mean(loss)), loss)),
    ("convexity", lambda: oic(least(cp.mean(loss), cp.norm(x) >= 1), loss)),
    ("counts=", lambda: oic(least(np.arange(1, 13) @ loss), loss)),
    ("holds unequal", lambda: oic(least(cp.sum(weighted)), weighted)),
    ("holds unequal", lambda: pyomo_case(lambda m, i: (i + 1) / 10 * square(m, i))),
    ("both integer", lambda: oic(least(cp.mean(loss), x == cp.Variable(2, integer=True)), loss)),
    ("proportion", lambda: oic(least(cp.mean(loss)), loss, counts=np.arange(1, 13))),
    ("whole number", lambda: oic(least(cp.mean(loss)), loss, counts=np.full(12, 1 / 12))),
    ("ties several", lambda: oic(least(cp.mean(u), u >= loss, cp.sum(u[:6]) <= 99), u)),
    ("nothing is fitted", lambda: oic(least(cp.mean(u), u >= OUTCOMES), u)),
    ("further per-sample", lambda: oic(least(cp.mean(u) + cp.sum(w), u + w >= loss, w >= 0), u)),
    ("infeasible", lambda: oic(least(cp.mean(loss), x >= 1, cp.sum(x) <= 0), loss)),
    ("unbounded", lambda: oic(least(cp.mean(residual)), residual)),
    ("12 samples", lambda: oic(least(cp.mean(loss)), loss, score=loss[:4])),
    ("not a Variable", lambda: oic(least(cp.mean(loss)), loss, score=u)),
    ("needs derivatives", lambda: oic(*models.newsvendor(OUTCOMES + 9), method=FirstOrder())),
    ("cannot score", lambda: oic(plain(), method="loo")),
    ("seed", lambda: oic(plain(), seed=-1)),
    ("rho", lambda: DistributionallyRobust(least(cp.mean(loss)), loss, -1)),
    ("not a procedure", lambda: oic_select({"a": least(cp.mean(loss))})),
    ("candidates must", lambda: oic_select({})),
    ("same samples", lambda: oic_select([plain(), SampleAverage(*models.newsvendor(np.ones(5)))])),
    ("high end", lambda: oic_tune(plain, {"ridge": (1, 0)})),
    ("build", lambda: oic_tune(plain, {"ridge": (0, 1)})),
    ("score.values. failed", lambda: oic(least(cp.mean(loss)), loss, score=lambda v: v["x"])),
    ("real numbers", lambda: oic(least(cp.mean(loss)), loss, score=lambda v: ["a"] * 12)),
    ("samples stand inside", lambda: oic(least(cp.norm(residual)), loss)),
    ("NaN", lambda: Mean([1, 2, np.nan])),
    ("has shape", lambda: EstimateThenOptimize(least(mean @ x), {mean: Mean(OUTCOMES)}, loss)),
    ("this model uses", lambda: EstimateThenOptimize(least(x[0]), {mean: Mean(FEATURES)}, loss)),
    (
        "holds the estimated",
        lambda: EstimateThenOptimize(least(mean @ x), {mean: Mean(FEATURES)}, loss + mean @ x),
    ),
    ("not a term", lambda: pyomo_case(square, pick=lambda m: m.other)),
    ("not in this model", lambda: pyomo_case(square, pick=lambda m: m.clone().loss)),
    ("index sets", lambda: pyomo_case(square, pick=lambda m: m.grid)),
    ("leaves out", lambda: pyomo_case(square, use=lambda m: m.loss[0] + m.loss[1])),
    ("nonlinear term of", lambda: pyomo_case(square, use=lambda m: sum(m.loss.values()) ** 2)),
    ("nonlinear term of", lambda: pyomo_case(square, use=lambda m: pyo.exp(m.loss[0]))),
    ("non-convex", lambda: pyomo_case(lambda m, i: -square(m, i))),
    ("non-convex", lambda: pyomo_case(lambda m, i: (i + 1) * m.x * m.grid[0, 0])),
    ("nonlinear term", lambda: pyomo_case(lambda m, i: pyo.exp(i * m.x))),
]


@pytest.mark.parametrize(("message", "call"), CASES, ids=[case[0] for case in CASES])
def test_bad_input_names_its_cause(message, call):
    with pytest.raises(DebiasError, match=message):
        call()
