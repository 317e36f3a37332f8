"""Piecewise-linear losses, against cold CVXPY solves of a model built from the kept rows."""

import cvxpy as cp
import numpy as np
import pytest

from debias_opt import (
    DistributionallyRobust,
    InfeasibleError,
    InSample,
    ModelError,
    SampleAverage,
    UnboundedError,
    oic,
)
from debias_opt.influence.kinks import branching
from debias_opt.influence.program import Program
from tests.oic.checks import LOO, solve

D = 4


def table(seed, n, kind):
    """Features and then an outcome."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, D + 1))
    rows[:, -1] += rows[:, :2].sum(axis=1)
    if kind == "whole":
        return np.round(1.5 * rows)
    if kind == "repeated":
        return rows[rng.integers(n // 3, size=n)]
    return rows * (np.logspace(-2, 2, D + 1) if kind == "scaled" else 1)


def residual(rows, x):
    return rows[:, :-1] @ x - rows[:, -1]


def margin(rows, x):
    return cp.pos(1 - cp.multiply(np.where(rows[:, -1] > 0, 1, -1), rows[:, :-1] @ x))


def stocking(rows, x):
    return cp.sum(cp.maximum(3 * (rows[:, :-1] - x[None]), x[None] - rows[:, :-1]), axis=1)


def deviations(rows, x):
    over, under = (cp.Variable(len(rows), nonneg=True) for _ in range(2))
    return 0.3 * over + 0.7 * under, 0, [residual(rows, x) == over - under]


def tiers(rows, x):
    """Of these pieces, one is parallel to another and one is never the greatest."""
    miss = residual(rows, x)
    return -cp.minimum(miss, -0.7 * miss, 3 - 2.9 * miss, miss + 1, 5 + 0.1 * miss), 0, []


def sales(rows, x):
    sold = cp.Variable((len(rows), D), nonneg=True)
    rules = [sold <= x[None], sold <= abs(rows[:, :-1])]
    return -5 * cp.sum(sold, axis=1), 2 * cp.sum(x), rules


# Each gives the loss, the rest of the objective and the constraints.
MODELS = {
    "deviations": lambda r, x: (cp.abs(residual(r, x)), 0, []),
    "quantile by equalities": deviations,
    "tube": lambda r, x: (cp.pos(cp.abs(residual(r, x)) - 1), 0, [x <= 0.5]),
    "tiers": tiers,
    "hinge and ridge": lambda r, x: (margin(r, x), 0.1 * cp.sum_squares(x[1:]), []),
    "hinge and lasso": lambda r, x: (margin(r, x), 0.05 * cp.norm1(x), []),
    "budget": lambda r, x: (stocking(r, x), 0, [np.sqrt([1, 2, 3, 5]) @ x <= 1, x >= 0]),
    "sales": sales,
    "tail": lambda r, x: (
        4 * cp.pos(-r[:, 1:-1] @ x[1:] - x[0]),
        x[0],
        [cp.sum(x[1:]) == 1, 2 * cp.sum(x[1:]) == 2, x[1:] >= 0],
    ),
    "target": lambda r, x: (
        4 * cp.pos(-r[:, 1:-1] @ x[1:] - x[0]),
        x[0],
        [cp.sum(x[1:]) == 1, r[:, 1:-1].mean(axis=0) @ x[1:] == 0.05],
    ),
}
KINDS = "plain", "whole", "repeated", "scaled"


def built(name, rows):
    x = cp.Variable(D, nonneg=name == "sales", name="x")
    loss, rest, rules = MODELS[name](rows, x)
    return cp.Problem(cp.Minimize(cp.mean(loss) + rest), rules), loss


def worst_case(problem, loss, radius):
    level, rest = cp.Variable(), problem.objective.expr.args[1:]
    spread = np.sqrt((1 + radius) / loss.size) * cp.norm(cp.pos(loss - level))
    return cp.Problem(cp.Minimize(level + spread + sum(rest)), problem.constraints)


def assert_optimal(problem, x):
    """The optimum need not be unique, so it is judged by its objective."""
    held = cp.Problem(problem.objective, [*problem.constraints, problem.var_dict["x"] == x])
    assert solve(held) == pytest.approx(solve(problem), rel=1e-6, abs=1e-7)


def decisions(procedure_of, problem, loss, counts):
    """The fit, and its decision at each of the counts, as its score sees them."""
    seen = []

    def score(values):
        seen.append(values[problem.var_dict["x"]])
        return np.zeros(loss.size)

    fit = procedure_of(problem, loss, score=score).fit()
    for scorer in fit.refits(counts):
        scorer(np.arange(loss.size))
    assert fit.engine == "kinks" and fit.solves <= len(counts) + 2
    return seen


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_refits_are_optimal(name, kind):
    rows = table(len(name), 90, kind)
    counts = [np.ones(90, dtype=int), *np.random.default_rng(0).poisson(1, (3, 90))]
    found = decisions(SampleAverage, *built(name, rows), counts[1:])
    for each, x in zip(counts, found, strict=True):
        assert_optimal(built(name, np.repeat(rows, each, axis=0))[0], x)


@pytest.mark.parametrize(("kind", "rho"), [("plain", 2), ("repeated", 30), ("whole", 5)])
@pytest.mark.parametrize("name", ["deviations", "hinge and ridge", "budget"])
def test_robust_refits_are_optimal(name, kind, rho):
    rows = table(rho, 60, kind)
    counts = [np.ones(60, dtype=int), *np.random.default_rng(0).poisson(1, (2, 60))]

    def robust(problem, loss, score):
        return DistributionallyRobust(problem, loss, rho, score=score)

    for each, x in zip(counts, decisions(robust, *built(name, rows), counts[1:]), strict=True):
        assert_optimal(worst_case(*built(name, np.repeat(rows, each, axis=0)), rho / 60), x)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "target"])
def test_leave_one_out_on_the_terms_near_a_kink(name):
    """There are enough samples for most refits to be shared, or to fold most terms away."""
    rows = table(1, 602, "plain")
    fit = SampleAverage(*built(name, rows), penalty=False).fit()
    found = fit.leave_one_out(np.arange(602))
    for i in np.argsort(found - fit.costs)[[150, 450, -2, -1]]:
        others, alone = built(name, np.delete(rows, i, axis=0))[0], built(name, rows[[i]])[0]
        solve(others)
        held = alone.var_dict["x"] == others.var_dict["x"].value
        expected = solve(cp.Problem(alone.objective, [*alone.constraints, held]))
        assert found[i] == pytest.approx(expected, abs=1e-6)


def transfers(rows, x):
    moved, short = (cp.Variable((len(rows), D), nonneg=True) for _ in range(2))
    supply = x[None] - moved + moved[:, np.roll(np.arange(D), 1)] + short
    return cp.sum(moved + 5.3 * short, axis=1), np.sqrt([2, 3, 5, 7]) @ x, [supply >= rows[:, :-1]]


def blend(rows, x):
    """Equalities, bounds on both sides and a curved first stage."""
    made = cp.Variable((len(rows), D), bounds=[0, 3])
    bought = cp.Variable(len(rows), nonneg=True)
    rules = [
        made <= x[None] + abs(rows[:, :-1]),
        cp.sum(made, axis=1) + bought == 9 + rows[:, -1] / 2,
    ]
    return made @ np.arange(1, D + 1) + 9 * bought, cp.sum_squares(x), rules


RECOURSE = {
    "transfers": transfers,
    "blend": blend,
    "greatest": lambda r, x: (cp.max(cp.abs(r[:, :-1] - x[None]), axis=1), 0, [cp.sum(x) >= 0.1]),
}


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("name", RECOURSE)
def test_general_recourse_is_refitted_on_the_bounds_near_binding(name, kind, monkeypatch):
    monkeypatch.setitem(MODELS, name, RECOURSE[name])
    monkeypatch.setattr(Program, "solve", None)
    rows, rng = table(3, 400, kind), np.random.default_rng(0)
    problem, loss = built(name, rows)
    fit = SampleAverage(problem, loss, penalty=False).fit()
    for left_out in (1, 1, 20):
        counts = rng.permutation(np.arange(400) >= left_out).astype(int)
        costs = fit.refit(counts)(np.arange(400))
        others = built(name, rows[counts > 0])[0]
        assert costs[counts > 0].mean() == pytest.approx(solve(others), rel=1e-7)
        if kind == "plain" and name != "greatest":
            held = problem.var_dict["x"] == others.var_dict["x"].value
            whole = solve(cp.Problem(problem.objective, [*problem.constraints, held]))
            assert costs.mean() == pytest.approx(whole, rel=1e-6)


@pytest.mark.parametrize("exactly", [False, True])
def test_a_large_refit_is_not_held_back_by_the_left_out_sample(exactly):
    demand = np.random.default_rng(0).gamma(4, 5, 1500)
    capacity, made = cp.Variable(), cp.Variable(1500)
    rules = [made == demand if exactly else made >= demand, made <= capacity]
    problem = cp.Problem(cp.Minimize(capacity + cp.mean(made)), rules)
    with pytest.raises(ModelError, match="infeasible for that sample"):
        oic(problem, made)


@pytest.mark.parametrize("seed", range(6))
def test_a_robust_fit_to_few_samples_weights_fewer_than_it_has_decisions(seed):
    problem, loss = built("sales", table(seed, 6, "plain") ** 3)
    x = DistributionallyRobust(problem, loss, rho=3).fit().x
    assert_optimal(worst_case(problem, loss, 3 / 6), x)


def test_idle_terms_of_great_size_cost_no_accuracy():
    rows = table(0, 200, "plain")
    plain, loss = built("tail", rows)
    x = plain.var_dict["x"]
    loss = loss + cp.pos(residual(rows, x) - 1e10)
    idle = cp.Problem(cp.Minimize(cp.mean(loss) + x[0]), [*plain.constraints, x <= 1e9])
    result = oic(idle, loss)
    assert result.stats.engine == "kinks"
    assert result.in_sample == pytest.approx(solve(plain), rel=1e-9)


def test_a_robust_fit_that_meets_every_sample():
    rows = table(0, 20, "plain")
    rows[:, -1] = rows[:, :-1] @ np.sqrt([2, 3, 5, 7])
    result = oic(DistributionallyRobust(*built("deviations", rows), rho=3))
    assert result.x == pytest.approx(np.sqrt([2, 3, 5, 7]))
    assert result.value == pytest.approx(0, abs=1e-9)


def test_a_coefficient_that_one_sample_fixes_is_forgotten_with_it():
    rows = table(0, 41, "plain")
    rows[:, 0], rows[0] = 0, [1, 0, 0, 0, 50]
    assert SampleAverage(*built("deviations", rows)).fit().leave_one_out(np.array([0])) == [50]


def sparse_fit(rows):
    x, used = cp.Variable(D, name="x"), cp.Variable(D, boolean=True)
    loss = cp.abs(residual(rows, x))
    return cp.Problem(cp.Minimize(cp.mean(loss)), [cp.abs(x) <= 9 * used, cp.sum(used) <= 3]), loss


def whole_stock(rows):
    x = cp.Variable(D, integer=True, name="x")
    loss = stocking(5 * rows, x)
    return cp.Problem(cp.Minimize(cp.mean(loss)), [np.arange(2, 2 + D) @ x == 23]), loss


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:cvxpy")
@pytest.mark.parametrize("nodes", [branching.NODES, (2, 2)])
@pytest.mark.parametrize("build", [sparse_fit, whole_stock])
def test_integer_refits_match_highs(build, nodes, monkeypatch):
    monkeypatch.setattr(branching, "NODES", nodes)
    rows = table(2, 30, "plain")
    fit = SampleAverage(*build(rows)).fit()
    assert (fit.engine == "kinks") == (nodes[0] > 2)
    counts = np.random.default_rng(0).poisson(1, (4, 30))
    for each, scorer in zip(counts, fit.refits(counts), strict=True):
        least = build(np.repeat(rows, each, axis=0))[0].solve(cp.HIGHS, mip_rel_gap=0)
        assert each @ scorer(np.arange(30)) / each.sum() == pytest.approx(least, rel=1e-6)


def test_models_without_an_optimum_are_refused():
    x, values = cp.Variable(), np.arange(9.0)
    loss = cp.pos(values - x)
    with pytest.raises(InfeasibleError):
        oic(cp.Problem(cp.Minimize(cp.mean(loss)), [x >= 2, 3 * x <= 5]), loss)
    with pytest.raises(UnboundedError):
        oic(cp.Problem(cp.Minimize(cp.mean(loss) + 2 * x)), loss)
    loss = cp.pos(np.r_[-1, np.ones(8)] * x - values)
    with pytest.raises(UnboundedError, match="left out"):
        oic(cp.Problem(cp.Minimize(cp.mean(loss) + 0.1 * x)), loss, method=LOO)


def test_an_unbounded_integer_model_is_refused():
    order = cp.Variable(integer=True)
    profit = 3 * cp.minimum(order, np.arange(20)) + 0.2 * order
    with pytest.raises(UnboundedError):
        oic(cp.Problem(cp.Maximize(cp.mean(profit)), [order >= 0]), profit)


@pytest.mark.parametrize(("unit", "big"), [(1e3, 1e5), (1, 1e11)])
def test_far_apart_units_and_a_huge_link_change_nothing(unit, big):
    def found(units, big):
        order, opened = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
        sold = sum(cp.minimum(order[j], demand[:, j] * units[j]) / units[j] for j in range(3))
        loss = order @ (1 / units) - 3 * sold
        objective = cp.Minimize(cp.mean(loss) + 20 * cp.sum(opened))
        problem = cp.Problem(objective, [order <= cp.multiply(big * units, opened)])
        return oic(problem, loss, method=InSample()).value

    demand = np.random.default_rng(0).gamma(4, 5, (80, 3))
    assert found(np.array([unit, 1, 1 / unit]), big) == pytest.approx(found(np.ones(3), 100))
