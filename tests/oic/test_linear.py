import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import stats

from benchmarks import oic_models as models
from debias_opt import ModelError, SolveError
from debias_opt.estimators import CrossValidation, InSample
from debias_opt.influence import (
    Bootstrap,
    CorrectedFolds,
    DistributionallyRobust,
    EstimateThenOptimize,
    Mean,
    SampleAverage,
    oic,
)
from tests.oic.checks import LOO, correction, refitted, solve


def test_newsvendor_closed_form():
    n, demand = 400, stats.norm(100, 20)
    density = demand.pdf(demand.ppf(0.6))
    found = [
        correction(
            oic(*models.newsvendor(demand.rvs(n, random_state=seed)), method=CorrectedFolds())
        )
        for seed in range(40)
    ]
    assert np.mean(found) == pytest.approx(2 * 3 / (n * 5 * density), rel=0.25)  # 3 standard errors


def test_newsvendor_leave_one_out_takes_a_few_refits():
    demand = np.random.default_rng(0).exponential(100, 202)
    result = oic(*models.newsvendor(demand), method=LOO)
    orders = np.array([np.sort(np.delete(demand, i))[120] for i in range(202)])
    assert result.value == pytest.approx(np.mean(2 * orders - 5 * np.minimum(orders, demand)))
    assert result.stats.solves < 10


def test_a_tie_is_not_settled_by_the_left_out_sample():
    """With 25 left, any order between two demands is best, the full fit's included."""
    rng = np.random.default_rng(0)
    found = [oic(*models.newsvendor(rng.exponential(100, 26)), method=LOO) for _ in range(5)]
    assert min(map(correction, found)) > 0


def test_cvar_matches_cold_refits_in_every_spelling():
    sample = models.returns(np.random.default_rng(0), 34, 4)
    problem, loss = models.cvar(sample)
    level, x = (next(v for v in problem.variables() if v.name() == n) for n in ("level", "x"))
    expected = refitted(level + loss / 0.1, 0, problem.constraints).mean()
    excess = cp.Variable(34, nonneg=True)
    rows = [*problem.constraints, excess >= -sample @ x - level]
    for model, term in [
        (problem, loss),
        (cp.Problem(cp.Minimize(level + cp.sum(excess) / 3.4), rows), excess),
        (cp.Problem(cp.Minimize(cp.cvar(-sample @ x, 0.9)), problem.constraints), -sample @ x),
    ]:
        result = oic(model, term, method=LOO)
        assert result.in_sample == pytest.approx(solve(problem))
        assert result.value == pytest.approx(expected) and result.stats.solves < 20


def test_two_stage_optimises_the_left_out_recourse():
    demand = models.demands(np.random.default_rng(0), 12, 3)
    costs = []
    for i in range(12):
        train, _ = models.two_stage(np.delete(demand, i, axis=0))
        solve(train)
        test, _ = models.two_stage(demand[[i]])
        fixed = test.var_dict["stock"] == train.var_dict["stock"].value
        costs.append(solve(cp.Problem(test.objective, [*test.constraints, fixed])))
    for build in (models.two_stage, models.pyomo_two_stage):
        result = oic(*build(demand), method=LOO)
        assert result.value == pytest.approx(np.mean(costs))
        assert np.shape(result.x) == (3,)


@pytest.mark.parametrize("integer", [False, True])
def test_linear_cost_over_a_polytope(integer):
    """Three legs with four routes each. All cost 10 in truth, so all the gain is luck."""
    rng, found, optimism = np.random.default_rng(0), [], []
    for _ in range(1 if integer else 12):
        times = 10 + rng.standard_normal((30, 12))
        x = cp.Variable(12, boolean=integer)
        legs = [cp.sum(x[k : k + 4]) == 1 for k in (0, 4, 8)]
        problem = cp.Problem(cp.Minimize(cp.mean(times @ x)), [*legs, x >= 0])
        result = oic(problem, times @ x)
        found.append(correction(result))
        optimism.append(30 - result.in_sample)
    means = (times.sum(axis=0) - times).reshape(30, 3, 4)
    chosen = np.take_along_axis(times.reshape(30, 3, 4), means.argmin(axis=2)[..., None], axis=2)
    assert oic(problem, times @ x, method=LOO).value == pytest.approx(chosen.sum() / 30)
    assert min(found) > 0
    assert integer or np.mean(found) == pytest.approx(np.mean(optimism), rel=0.4)


def test_a_settled_decision_says_why_it_has_no_correction():
    times = np.array([1.0, 9.0]) + np.random.default_rng(0).uniform(size=(40, 2))
    x = cp.Variable(2, nonneg=True)
    result = oic(cp.Problem(cp.Minimize(cp.mean(times @ x)), [cp.sum(x) == 1]), times @ x)
    assert correction(result) == pytest.approx(0) and "no optimism" in result.notes[0]


@pytest.mark.parametrize("method", ["auto", CrossValidation(5), Bootstrap(10)], ids=str)
def test_resampling_repeats_and_ignores_the_order_of_the_rows(method):
    rng = np.random.default_rng(0)
    sample, order = models.returns(rng, 47, 3), rng.permutation(47)
    procedure = SampleAverage(*models.cvar(sample))
    result = oic(procedure, method=method)
    shuffled = oic(*models.cvar(sample[order]), method=method)
    assert shuffled.influence.to_numpy() == pytest.approx(result.influence.to_numpy()[order])
    assert result.influence.sum() == pytest.approx(correction(result))
    assert oic(procedure, method=method, seed=1).value != result.value
    assert oic(procedure, method=method).value == result.value


def test_one_seed_does_not_hold_out_the_same_quantiles_of_every_data_set():
    """For a mean of n values, k-fold adds (2k - 1) / (k - 1) times their variance over n."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(150):
        values = rng.normal(9, 1, 50)
        mean = EstimateThenOptimize(lambda m: m, Mean(values), lambda x, v=values: (x - v) ** 2)
        shares.append(correction(oic(mean, method=CrossValidation(5))) * 50 / values.var(ddof=1))
    assert np.mean(shares) == pytest.approx(9 / 4, abs=3 * stats.sem(shares))


def test_baselines_on_a_mean():
    values = np.random.default_rng(0).standard_normal(24)
    procedure = SampleAverage(*models.least_squares(np.ones((24, 1)), values))
    assert oic(procedure, method=InSample()).value == pytest.approx(values.var())
    press = values.var() * (24 / 23) ** 2
    assert oic(procedure, method=CrossValidation(24)).value == pytest.approx(press)
    resampled = correction(oic(procedure, method=Bootstrap(300)))
    assert resampled == pytest.approx(2 * values.var() / 24, rel=0.25)
    assert oic(procedure, method=CrossValidation("holdout")).stderr > oic(procedure).stderr


def test_pyomo_scenarios_with_counts_by_label():
    demand, counts = {"low": 60.0, "mid": 95.0, "high": 130.0}, {"high": 5, "mid": 3, "low": 4}
    m = pyo.ConcreteModel()
    m.order, m.sold = pyo.Var(bounds=(0, None)), pyo.Var(list(demand))
    m.stock = pyo.Constraint(list(demand), rule=lambda m, s: m.sold[s] <= m.order)
    m.demand = pyo.Constraint(list(demand), rule=lambda m, s: m.sold[s] <= demand[s])
    revenue = sum(5 * counts[s] / 12 * m.sold[s] for s in demand)
    m.profit = pyo.Objective(expr=revenue - 2 * m.order, sense=pyo.maximize)
    result = oic(m, loss=m.sold, counts=counts, method=LOO)
    long = np.repeat(list(demand.values()), [counts[s] for s in demand])
    expected = oic(*models.newsvendor(long), method=LOO)
    assert result.value == pytest.approx(-expected.value) and result.value < result.in_sample
    assert list(result.influence.index) == list(demand) and m.order.value is None
    result.load()
    assert m.order.value == pytest.approx(130)


def test_pyomo_quadratic_spellings_match_cvxpy():
    features, outcomes = models.regression_data(np.random.default_rng(0), 60, 2)
    expected = oic(*models.least_squares(features, outcomes, 0.2))
    assert oic(*models.pyomo_least_squares(features, outcomes, 0.2)).value == pytest.approx(
        expected.value
    )
    m = pyo.ConcreteModel()
    m.x, m.r = pyo.Var(range(2)), pyo.Var(range(60))
    fitted = [sum(float(features[i, j]) * m.x[j] for j in m.x) - float(outcomes[i]) for i in m.r]
    m.define = pyo.Constraint(range(60), rule=lambda m, i: m.r[i] == fitted[i])
    m.squares = pyo.Expression(range(60), rule=lambda m, i: m.r[i] ** 2)
    m.products = pyo.Expression(range(60), rule=lambda m, i: fitted[i] * (1.0 * fitted[i]))
    m.total = pyo.Objective(expr=0)
    for loss in (m.squares, m.products):
        m.total.expr = sum(loss.values()) / 60 + 0.2 * sum(x**2 for x in m.x.values())
        result = oic(m, loss)
        assert result.value == pytest.approx(expected.value) and result.method == expected.method
    scored = oic(m, m.products, score=m.squares, method=LOO)
    assert scored.value == pytest.approx(oic(m, m.products, method=LOO).value)


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_large_two_stage_refits_match_cold_solves(whole_numbers):
    """Most samples stand in by their tangents. Whole demands put many of them at a kink."""
    demand = models.demands(np.random.default_rng(0), 153, 8)
    demand = np.round(8 * demand) if whole_numbers else demand
    found = SampleAverage(*models.two_stage(demand)).fit().leave_one_out(np.arange(153))
    for i in range(0, 153, 15):
        others, _ = models.two_stage(np.delete(demand, i, axis=0))
        solve(others)
        alone, _ = models.two_stage(demand[[i]])
        fitted, stock = (p.var_dict["stock"] for p in (others, alone))
        expected = solve(cp.Problem(alone.objective, [*alone.constraints, stock == fitted.value]))
        assert found[i] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", LOO])
def test_robust_refits_are_not_held_back_by_the_left_out_sample(method):
    demand = models.demands(np.random.default_rng(0), 12, 1)[:, 0]
    capacity, made = cp.Variable(), cp.Variable(12)
    problem = cp.Problem(cp.Minimize(capacity + cp.mean(made)), [made >= demand, made <= capacity])
    with pytest.raises(ModelError, match="infeasible for that sample"):
        oic(DistributionallyRobust(problem, made, rho=2), method=method)


def test_a_tie_in_a_refit_does_not_lean_toward_the_left_out_samples():
    """Every order between the 24th and the 25th of 40 demands is optimal."""
    rng, gains = np.random.default_rng(0), []
    for demand in rng.normal(100, 30, (250, 50)):
        fit = SampleAverage(*models.newsvendor(demand)).fit()
        held = np.arange(50).reshape(5, 10)
        for samples, scorer in zip(
            held, fit.refits(1 - np.eye(5, dtype=int).repeat(10, 1)), strict=True
        ):
            middle = np.sort(np.delete(demand, samples))[23:25].mean()
            fair = models.COST * middle - models.PRICE * np.minimum(middle, demand[samples])
            gains.append(np.mean(fair - scorer(samples)))
    assert np.mean(gains) < 3 * np.std(gains) / np.sqrt(len(gains))


def test_a_quadratic_first_stage_in_millions():
    def value(unit):
        stock = cp.Variable(3, nonneg=True)
        sent, short = cp.Variable((200, 3), nonneg=True), cp.Variable((200, 3), nonneg=True)
        loss = cp.sum(6 * short + 0.3 * sent, axis=1) + cp.sum(stock)
        rules = [sent @ reach + short >= demand * unit, sent <= stock[None, :]]
        objective = cp.Minimize(cp.mean(loss) + 0.01 / unit * cp.sum_squares(stock))
        problem = cp.Problem(objective, [*rules, cp.sum(stock) <= 18 * unit])
        return oic(problem, loss, method=InSample()).value / unit

    demand = np.random.default_rng(0).gamma(3, 3, (200, 3))
    reach = np.eye(3) + 0.7 * np.roll(np.eye(3), 1, 1)
    assert value(1e5) == pytest.approx(value(1))


def test_nearly_dependent_features_end_in_an_error_or_the_optimum():
    def deviations(points):
        loss = cp.abs(np.vander(points, 5) @ cp.Variable(5) - np.sin(years / 5) - noise)
        return cp.Problem(cp.Minimize(cp.mean(loss))), loss

    years, noise = np.linspace(1990, 2020, 80), np.random.default_rng(0).normal(0, 0.1, 320)[240:]
    try:
        found = oic(*deviations(years), method=InSample()).value
    except SolveError as error:
        assert "change their units" in str(error)
    else:
        assert found == pytest.approx(solve(deviations(years - 2005)[0]), rel=1e-3)
