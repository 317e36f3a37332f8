import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import oic_models as models
from debias_opt import ModelError
from debias_opt.estimators import CrossValidation
from debias_opt.influence import (
    DistributionallyRobust,
    FirstOrder,
    LeverageCorrected,
    SampleAverage,
    oic,
)
from tests.oic.checks import LOO, correction, refitted, reweighted, sample_costs, solve


def data(n, d, seed=0):
    return models.regression_data(np.random.default_rng(seed), n, d)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([1e-4, 1, 1e4]))
def test_least_squares_closed_forms(seed, d, unit):
    features, outcomes = data(40, d, seed)
    features, outcomes = features * unit ** np.linspace(-0.5, 0.5, d), outcomes * unit
    hat = features @ np.linalg.pinv(features)
    residuals, leverage = outcomes - hat @ outcomes, hat.diagonal()
    procedure = SampleAverage(*models.least_squares(features, outcomes))
    first = oic(procedure, method=FirstOrder())
    assert first.in_sample == pytest.approx(np.mean(residuals**2))
    assert first.influence.to_numpy() == pytest.approx(2 * residuals**2 * leverage / 40, rel=1e-5)
    press = np.mean((residuals / (1 - leverage)) ** 2)
    assert oic(procedure, method=LeverageCorrected()).value == pytest.approx(press)
    assert oic(procedure, method=LOO).value == pytest.approx(press)


def test_ridge_closed_form_leaves_the_penalty_out():
    n, ridge = 300, 0.4
    features, outcomes = data(n, 4)
    hessian = features.T @ features / n + ridge * np.eye(4)
    beta = np.linalg.solve(hessian, features.T @ outcomes / n)
    gradients = features * (features @ beta - outcomes)[:, None]
    expected = 2 * np.sum(gradients.T * np.linalg.solve(hessian, (gradients + ridge * beta).T))
    problem, loss = models.least_squares(features, outcomes, ridge)
    result = oic(problem, loss=loss)
    assert result.method == FirstOrder() and result.stats.solves == 1
    assert result.x == pytest.approx(beta)
    assert result.in_sample == pytest.approx(np.mean((features @ beta - outcomes) ** 2))
    assert correction(result) == pytest.approx(expected / n**2)
    assert "penalty" in result.notes[0] and problem.variables()[0].value is None
    assert oic(problem, loss, penalty=False).in_sample == pytest.approx(problem.solve())


def smooth_cases():
    features, outcomes = data(14, 3, 1)
    x, w = cp.Variable(3), cp.Variable((3, 2))
    r, labels = features @ x - outcomes, np.eye(2)[(outcomes > 0).astype(int)]
    logits = features @ w
    ridge = 0.2 * cp.sum_squares(x)
    return {
        "budget": (cp.square(r), 0, [cp.sum(x) == 1, x >= 0.1]),
        "lasso": (cp.square(r), 0.8 * cp.norm1(x), []),
        "ball": (cp.square(r), 0, [cp.norm(x) <= 0.4]),
        "entropy": (cp.square(r), 0, [cp.sum(cp.exp(x)) <= 3.5]),
        "huber": (cp.huber(r, 1.0), ridge, []),
        "logistic": (cp.logistic(-cp.multiply(np.sign(outcomes), features @ x)), ridge, []),
        "squared hinge": (cp.square(cp.pos(1 - r)), ridge, []),
        "distances": (cp.norm(features - x[None, :], axis=1), 0, []),
        "softmax": (
            cp.log_sum_exp(logits, axis=1) - cp.sum(cp.multiply(labels, logits), axis=1),
            0.1 * cp.sum_squares(w),
            [],
        ),
        "log utility": (-cp.log(5 + features @ x), 0, [cp.sum(x) == 1]),
        "common terms": (cp.square(r) + cp.quad_form(x, np.eye(3) + 1) + cp.square(x[0]), 0, []),
    }


@pytest.mark.parametrize("name", smooth_cases())
def test_influence_matches_differences_of_the_weights(name):
    loss, rest, constraints = smooth_cases()[name]
    n, step = loss.size, 0.02
    procedure = SampleAverage(cp.Problem(cp.Minimize(cp.mean(loss) + rest), constraints), loss)
    first, exact = oic(procedure, method=FirstOrder()), oic(procedure, method=LOO)
    even = np.full(n, 1 / n)
    base = reweighted(loss, even, rest, constraints)
    assert first.in_sample == pytest.approx(base.mean(), rel=1e-4)
    for i in np.argsort(-abs(first.influence.to_numpy()))[:2]:
        move = step * (even - np.eye(n)[i]) / n
        up, down = (reweighted(loss, even + s * move, rest, constraints)[i] for s in (1, -1))
        assert n * first.influence[i] == pytest.approx((up - down) / (2 * step), rel=1e-2)
        cold = reweighted(loss, (np.arange(n) != i) / (n - 1), rest, constraints)[i]
        assert sample_costs(exact, base)[i] == pytest.approx(cold, rel=1e-3)


@pytest.mark.parametrize("name", ["free", "bounded", "softmax"])
def test_leave_one_out_of_a_curved_loss_takes_few_solves(name):
    features, outcomes = data(120, 3, 4)
    x = cp.Variable((3, 2) if name == "softmax" else 3)
    loss = cp.logistic(-cp.multiply(np.sign(outcomes), features @ x)) if x.ndim == 1 else None
    if loss is None:
        labels = np.eye(2)[1 * (outcomes > 0)]
        loss = cp.log_sum_exp(features @ x, axis=1) - cp.sum(cp.multiply(labels, features @ x), 1)
    rest, rules = 0.01 * cp.sum_squares(x), []
    if name == "bounded":  # some refits meet this bound, and others leave it
        solve(cp.Problem(cp.Minimize(cp.mean(loss) + rest)))
        rules = [x[0] <= x.value[0] - 0.02, x[1] <= x.value[1] + 0.02]
    fit = SampleAverage(cp.Problem(cp.Minimize(cp.mean(loss) + rest), rules), loss).fit()
    found = fit.leave_one_out(np.arange(120))
    assert 1 < fit.solves < 60 if rules else fit.solves == 1
    for i in np.argsort(fit.costs - found)[[0, 1, 2, 9, 20, 60]]:
        cold = reweighted(loss, (np.arange(120) != i) / 119, rest, rules)[i]
        assert found[i] - fit.costs[i] == pytest.approx(cold - fit.costs[i], rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("method", [FirstOrder(), LeverageCorrected()], ids=str)
@pytest.mark.parametrize("n", [30, 2000])
def test_a_score_that_jumps_has_no_derivative(method, n):
    features, outcomes = data(n, 5)
    problem, loss = models.logistic(features, outcomes)
    beta = problem.variables()[0]
    procedure = SampleAverage(problem, loss, score=lambda v: outcomes * (features @ v[beta]) < 0)
    with pytest.raises(ModelError, match="needs derivatives"):
        oic(procedure, method=method)
    assert "jumps" in oic(procedure).notes[0]
    fixed = cp.Problem(problem.objective, [beta == 0])
    assert correction(oic(fixed, loss, score=loss, method=method)) == pytest.approx(0)


def test_exact_refits_follow_changes_of_the_active_set():
    features, outcomes = data(16, 6, 2)
    x = cp.Variable(6)
    loss, rest, constraints = cp.square(features @ x - outcomes), 0.3 * cp.norm1(x), [x <= 0.4]
    result = oic(cp.Problem(cp.Minimize(cp.mean(loss) + rest), constraints), loss, method=LOO)
    assert 1 < result.stats.solves < 17
    assert result.value == pytest.approx(refitted(loss, rest, constraints).mean())


def test_first_order_approaches_leave_one_out():
    gaps = []
    for n in (50, 400, 3200):
        sample = models.returns(np.random.default_rng(0), n, 5)
        procedure = SampleAverage(*models.portfolio(sample, models.market(5)[0], budget=True))
        values = [oic(procedure, method=method).value for method in (FirstOrder(), LOO)]
        gaps.append(n * abs(values[0] - values[1]))
    assert gaps[2] < gaps[1] / 4 < gaps[0] / 16


def test_default_corrects_for_leverage():
    features, outcomes = data(30, 20)
    hat = features @ np.linalg.pinv(features)
    press = np.mean(((outcomes - hat @ outcomes) / (1 - hat.diagonal())) ** 2)
    result = oic(*models.least_squares(features, outcomes))
    assert result.method == LeverageCorrected() and result.value == pytest.approx(press)


def test_interpolation_is_refitted():
    result = oic(*models.least_squares(*data(12, 20)))
    assert result.in_sample == pytest.approx(0, abs=1e-8)
    assert result.value > 0.5 and result.method == CrossValidation("loo")


def test_a_repeated_feature_changes_nothing():
    features, outcomes = data(200, 3)
    plain = oic(*models.least_squares(features, outcomes))
    repeated = oic(*models.least_squares(np.c_[features, features[:, 0]], outcomes))
    assert repeated.method == FirstOrder() and repeated.value == pytest.approx(plain.value)


def test_spellings_of_one_model_agree():
    features, outcomes = data(80, 2)
    x, r = cp.Variable(2), cp.Variable(80)
    expected = oic(*models.least_squares(features, outcomes))
    loss = cp.square(features @ x - outcomes)
    terms = [cp.square(row @ x - target) for row, target in zip(features, outcomes, strict=True)]
    defined = cp.Problem(cp.Minimize(cp.mean(cp.square(r))), [r == features @ x - outcomes])
    for problem, term, factor in [
        (cp.Problem(cp.Minimize(cp.sum(loss))), loss, 80),
        (cp.Problem(cp.Maximize(np.full(80, 1 / 80) @ -loss)), -loss, -1),
        (cp.Problem(cp.Maximize(-cp.mean(loss))), loss, -1),
        (cp.Problem(cp.Minimize(sum(terms) / 80)), terms, 1),
        (defined, cp.square(r), 1),
    ]:
        result = oic(problem, loss=term)
        assert result.value == pytest.approx(factor * expected.value)
        assert result.stderr == pytest.approx(abs(factor) * expected.stderr)
        assert result.x == pytest.approx(expected.x)


def test_a_score_that_differs_from_the_loss():
    features, outcomes = data(18, 2)
    x = cp.Variable(2)
    loss, score = cp.square(features @ x - outcomes), cp.abs(features @ x - outcomes)
    problem = cp.Problem(cp.Minimize(cp.sum(loss)))
    expected = refitted(loss, score=score).mean()
    for given_score in (score, lambda values: abs(features @ values[x] - outcomes)):
        assert oic(problem, loss, score=given_score, method=LOO).value == pytest.approx(expected)
    result = oic(problem, loss, score=score)
    assert correction(result) == pytest.approx(expected - result.in_sample, rel=0.15)


def test_counts_are_repeated_samples():
    features, outcomes = data(15, 2)
    counts = np.arange(15) % 4 + 1
    x = cp.Variable(2)
    loss = cp.square(features @ x - outcomes)
    weighted = cp.Problem(cp.Minimize(counts / counts.sum() @ loss + 0.1 * cp.sum_squares(x)))
    long = models.least_squares(features.repeat(counts, axis=0), outcomes.repeat(counts), 0.1)
    for method in (FirstOrder(), LOO):
        short, expected = (
            oic(weighted, loss, counts=counts, method=method),
            oic(*long, method=method),
        )
        assert (short.value, short.stderr) == pytest.approx((expected.value, expected.stderr))


@pytest.mark.parametrize("kind", ["smooth", "kinked"])
@pytest.mark.parametrize("rho", [2.0, 30.0])
def test_robust_matches_the_worst_case_written_by_hand(kind, rho):
    n = 20
    features, outcomes = data(n, 2, 3)
    x, level = cp.Variable(2), cp.Variable()
    loss = (cp.square if kind == "smooth" else cp.abs)(features @ x - outcomes)
    procedure = DistributionallyRobust(cp.Problem(cp.Minimize(cp.mean(loss))), loss, rho)

    def by_hand(kept):
        spread = cp.norm(cp.pos(loss[kept] - level)) * np.sqrt((1 + rho / n) / len(kept))
        solve(cp.Problem(cp.Minimize(level + spread)))
        return loss.value

    result, base = oic(procedure, method=LOO), by_hand(np.arange(n))
    assert result.x == pytest.approx(x.value, abs=1e-4)
    cold = [by_hand(np.delete(np.arange(n), i))[i] for i in range(3)]
    assert sample_costs(result, base)[:3] == pytest.approx(cold, abs=1e-3)


def test_robust_influence_is_the_dual_problems():
    procedure = DistributionallyRobust(*models.least_squares(*data(400, 2)), rho=200)
    found, fit = oic(procedure, method=FirstOrder()), procedure.fit()
    some = np.argsort(found.influence.to_numpy())[200::40]
    exact = fit.leave_one_out(some) - fit.costs[some]
    assert 400 * found.influence[some].sum() == pytest.approx(exact.sum(), rel=0.05)


def test_the_interval_allows_for_a_variance_that_rests_on_few_samples():
    """The mean of 20 exponential draws, under squared error."""
    rng, x = np.random.default_rng(0), cp.Variable()
    for sample in rng.exponential(1, (3, 20)):
        loss = cp.square(x - sample)
        result = oic(cp.Problem(cp.Minimize(cp.mean(loss))), loss, method=LOO)
        costs = ((sample - sample.mean()) * 20 / 19) ** 2
        plain = np.hypot(stats.sem(costs), correction(result) * 20 / 19)
        freedom = min(19, 40 / (stats.kurtosis(costs, fisher=False) - 1)) * 19 / 20
        assert result.interval()[1] - result.value == pytest.approx(
            stats.t.ppf(0.975, freedom) * plain
        )
