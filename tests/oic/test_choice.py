"""Comparing candidates: their units, their penalties, near ties and intervals."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from benchmarks import oic_models as models
from debias_opt import DataError, Differentiable, SampleAverage, oic, oic_select, oic_tune
from tests.oic.checks import LOO

N = 30
FEATURES, OUTCOMES = models.regression_data(np.random.default_rng(0), N, 8)
x = cp.Variable(8)
loss = cp.square(FEATURES @ x - OUTCOMES)


def candidate(objective, **settings):
    return SampleAverage(cp.Problem(cp.Minimize(objective)), loss, **settings)


def test_a_weight_on_the_loss_tunes_like_one_on_the_penalty():
    bounds = {"c": (1e-3, 10)}
    found = oic_tune(lambda c: candidate(cp.sum_squares(x) + c * cp.sum(loss)), bounds)
    expected = oic_tune(lambda c: candidate(cp.sum_squares(x) / (c * N) + cp.mean(loss)), bounds)
    assert found.policy == expected.policy and 1e-3 < found.policy["c"] < 10
    assert (found.value, found.stderr) == pytest.approx((expected.value, expected.stderr))
    assert found.influence.sum() == pytest.approx(found.value - found.in_sample)


@pytest.mark.parametrize("weight", [0.5 / N, 1])
def test_losses_in_other_units_are_compared_by_their_mean(weight):
    result = oic_select([candidate(cp.mean(loss)), candidate(weight * cp.sum(loss))])
    assert result.table.value.to_numpy() == pytest.approx(oic(candidate(cp.mean(loss))).value)


def test_one_cost_with_its_factor_inside_or_outside_the_loss():
    inside = SampleAverage(cp.Problem(cp.Minimize(cp.mean(5 * loss))), 5 * loss)
    result = oic_select([candidate(5 * cp.mean(loss)), inside])
    assert result.table.value.to_numpy() == pytest.approx(oic(inside).value)


def test_other_weights_against_a_real_cost_are_refused():
    with pytest.raises(DataError, match="not comparable"):
        oic_select([candidate(k * cp.mean(loss) + cp.sum(x)) for k in (1, 2)])


def test_a_term_that_differs_between_candidates_must_be_declared():
    def pulled(**settings):
        return [candidate(cp.mean(loss) + k * cp.sum_squares(x - 1), **settings) for k in (1, 2)]

    with pytest.raises(DataError, match="penalty=True"):
        oic_select(pulled())
    assert oic_select(pulled(penalty=True)).in_sample == pytest.approx(loss.value.mean())


@pytest.mark.parametrize(
    "penalty",
    [cp.quad_form(x, np.diag(np.arange(1, 9))), np.arange(1, 9) @ cp.abs(x), cp.tv(x)],
)
def test_any_penalty_on_a_regression_is_left_out(penalty):
    result = oic(candidate(cp.mean(loss) + 0.1 * penalty))
    assert result.in_sample == pytest.approx(np.mean((FEATURES @ result.x - OUTCOMES) ** 2))


def test_a_near_tie_goes_to_the_steadier_candidate_by_default_alone():
    rng, moved = np.random.default_rng(0), 0
    for _ in range(25):
        data = models.regression_data(rng, 100, 10)
        ridges = [SampleAverage(*models.least_squares(*data, ridge)) for ridge in (0.01, 0.2)]
        table, exact = oic_select(ridges).table, oic_select(ridges, method=LOO).table
        assert exact.selected[exact.value.idxmin()]
        if not table.selected[table.value.idxmin()]:
            moved += 1
            assert table.selected.iloc[1] and -table.gain.iloc[1] < table.gain_stderr.iloc[1] / 2
    assert moved


def test_a_function_pairs_labelled_rows_by_label():
    def fitted(outcomes):
        data = pd.DataFrame(FEATURES), outcomes
        return oic(Differentiable(lambda p, a, y: (a @ p - y) ** 2, [0] * 8, data)).x

    expected = np.linalg.lstsq(FEATURES, OUTCOMES)[0]
    assert fitted(pd.Series(OUTCOMES)[::-1]) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(DataError, match="differ in their index"):
        fitted(pd.Series(OUTCOMES, index=np.arange(N) + 1))


def test_the_interval_covers_with_two_samples_for_each_coefficient():
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        result = oic(*models.least_squares(*models.regression_data(rng, 30, 15)))
        errors.append((result.value - 1 - ((result.x - 15**-0.5) ** 2).sum()) / result.stderr)
    assert np.mean(np.abs(errors) < 1.96) > 0.9 and np.std(errors) > 0.7


def test_a_price_on_free_variables_counts_however_it_is_written():
    price, spend, (buy, sell) = np.arange(1, 9) / 9, cp.Variable(), cp.Variable((2, 8), nonneg=True)
    for cost, rules in [
        (spend, [spend == price @ x]),
        (spend, [spend >= price @ x]),
        (price @ (buy - 0.9 * sell), [x == buy - sell]),
        (cp.maximum(price @ x, 0.9 * price @ x), []),
    ]:
        problem = cp.Problem(cp.Minimize(cost + cp.mean(loss)), rules)
        assert oic(problem, loss).in_sample == pytest.approx(problem.solve(cp.CLARABEL), abs=1e-5)
