"""Quick, seeded versions of the accuracy study, against known truth."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import debias_opt as dbo
from benchmarks import accuracy_examples, models
from benchmarks.accuracy_cells import NOISES
from tests.stein.problems import by_method, noisy_costs, rms, solver_of, top


@pytest.mark.parametrize("model", [models.grid_path(40), models.assignment(60)])
def test_errors_are_a_fraction_of_the_papers(model):
    n = model.form.n_costs
    truth, stderr, _ = noisy_costs(n, tie=-1.2)
    methods = ["auto", dbo.Stein(step=n ** (-1 / 6)), dbo.VGC()]
    runs = dbo.simulate(
        solver_of(model), truth, stderr=stderr, policies=dbo.SAA(), methods=methods, repeats=30
    )
    ours, stein, vgc = runs.methods.rmse
    assert ours < stein / 3
    assert ours < vgc / 2


@pytest.mark.parametrize("policies", [dbo.SAA(), None], ids=["one policy", "after selection"])
@pytest.mark.parametrize("noise", ["Gaussian", "5 skewed samples", "12 joint samples"])
def test_intervals_cover_and_are_narrow(noise, policies):
    truth, stderr, _ = noisy_costs(112)
    draw, solver = NOISES[noise](truth, stderr), solver_of(models.grid_path(8))
    runs = dbo.simulate(solver, truth, draw=draw, policies=policies, repeats=100)
    assert runs.methods.coverage.item() >= 0.88
    assert 1.96 * runs.choices.stderr.mean() <= 2.5 * runs.methods.rmse.item()


def test_counts_and_correlated_errors_are_unbiased():
    rng = np.random.default_rng(0)
    rates, trials = rng.beta(4, 96, 60), rng.integers(20, 200, 60)
    best = dbo.polyhedron(np.ones((1, 60)), [6], maximize=True)
    factor = np.hstack([np.eye(60), rng.normal(size=(60, 2))]) / 50
    for noise in (
        {"draw": lambda rng: {"counts": (rng.binomial(trials, rates), trials)}},
        {"cov": factor @ factor.T},
    ):
        runs = dbo.simulate(best, rates, policies=dbo.SAA(), repeats=150, **noise)
        optimism = (runs.choices.in_sample - runs.choices.true).mean()
        assert abs(runs.methods.bias.item()) < 0.15 * optimism
        assert runs.methods.coverage.item() >= 0.88


def test_ragged_samples_with_costs_seen_once_or_twice():
    rng = np.random.default_rng(0)
    truth, sizes = rng.normal(size=200), rng.choice([1, 2, 3, 8], 200)

    def draw(rng):
        return {"samples": {j: rng.normal(truth[j], 2, size) for j, size in enumerate(sizes)}}

    runs = dbo.simulate(top(20, 200), truth, draw=draw, policies=dbo.SAA(), repeats=60)
    assert runs.methods.rmse.item() < rms(runs.choices.in_sample - runs.choices.true) / 3
    assert runs.methods.coverage.item() >= 0.88


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("known", [True, False], ids=["known stderr", "half the estimate"])
def test_two_way_roads_with_positive_estimates(binary, known):
    nodes = np.arange(144).reshape(12, 12)
    a, b = np.r_[nodes[:, :-1].flat, nodes[:-1].flat], np.r_[nodes[:, 1:].flat, nodes[1:].flat]
    ends = sparse.eye_array(144, format="csc")
    balance = ends[:, np.r_[a, b]] - ends[:, np.r_[b, a]]
    truth = np.random.default_rng(0).uniform(1, 5, balance.shape[1])
    x = cp.Variable(len(truth), boolean=binary)
    trip = [balance @ x == np.r_[1, np.zeros(142), -1], x >= 0]

    def draw(rng):
        estimate = rng.gamma(4, truth / 4)
        return {"estimate": estimate, "stderr": (truth if known else estimate) / 2}

    problem = cp.Problem(cp.Minimize(truth @ x), trip)
    runs = dbo.simulate(problem, draw=draw, policies=dbo.SAA(), repeats=40)
    assert runs.methods.rmse.item() <= 0.7 * rms(runs.choices.in_sample - runs.choices.true)


def test_the_chapters_example_where_saa_fails():
    plain, selected = np.mean([accuracy_examples.saa_fails(seed) for seed in range(20)], axis=0)
    assert plain < 0.01
    assert selected >= 0.95


def test_the_chapters_hold_out_example():
    runs = accuracy_examples.hold_out(repeats=20)
    assert runs["hold-out"]["value"] == pytest.approx(0.019, abs=0.005)
    assert runs["hold-out"]["picks SAA"] == 0
    assert runs["default"]["value"] == pytest.approx(-0.061, abs=0.005)
    assert runs["default"]["picks SAA"] == 1


@pytest.mark.parametrize(("tie", "most"), [(0.0, 0.8), (1.2, 0.5), (-1.2, 1.1)])
def test_selection_gains_where_it_can_and_stays_where_it_cannot(tie, most):
    truth, stderr, _ = noisy_costs(400, tie=tie)
    runs = dbo.simulate(solver_of(models.assignment(20)), truth, stderr=stderr, repeats=40)
    assert runs.methods.gap.item() <= most * runs.policies.gap["SAA()"].item()


def test_a_target_that_the_forecast_cannot_know_is_found():
    truth, stderr, _ = noisy_costs(400)
    policies = [dbo.SAA(), dbo.Shrink(0.3), dbo.Shrink(1), dbo.Shrink(1e3, toward=truth)]
    methods = ["auto", dbo.InSample()]
    runs = dbo.simulate(
        top(40, 400), truth, stderr=2 * stderr, policies=policies, methods=methods, repeats=20
    )
    assert by_method(runs, "auto").regret.mean() < 0.1 * by_method(runs, "InSample()").regret.mean()


def test_covariates_improve_the_decision():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(300, 2))
    truth = covariates @ [1.0, -0.5] + rng.normal(0, 0.4, 300)
    gaps = [
        dbo.simulate(top(30, 300), truth, stderr=2.0, policies=p, repeats=5).methods.gap.item()
        for p in (dbo.SAA(), dbo.MixedEffects(covariates), dbo.Linear(covariates))
    ]
    assert max(gaps[1:]) < gaps[0] / 3


def test_standard_errors_from_the_estimates_do_not_cheat():
    rng = np.random.default_rng(0)
    truth = rng.beta(4, 196, 500)

    def draw(rng):
        rate = rng.binomial(200, truth) / 200
        return {"estimate": rate, "stderr": np.sqrt(rate * (1 - rate) / 200)}

    best = dbo.polyhedron(np.ones((1, 500)), [25], maximize=True)
    runs = dbo.simulate(best, truth, draw=draw, repeats=30)
    assert set(runs.choices.policy) == {"SAA()"}
    assert abs(runs.methods.bias.item()) < 0.1 * (runs.choices.in_sample - runs.choices.true).mean()
    assert "counts=" in " ".join(dbo.stein_select(best, **draw(rng)).notes)


def test_standard_errors_from_five_observations_do_not_flatter_shrinkage():
    truth = np.random.default_rng(0).normal(size=1000)

    def draw(rng):
        seen = rng.normal(truth, np.sqrt(5), (5, 1000))
        return {"estimate": seen.mean(axis=0), "stderr": seen.std(axis=0, ddof=1) / np.sqrt(5)}

    runs = dbo.simulate(top(100, 1000), truth, draw=draw, repeats=20)
    assert abs(runs.methods.bias.item()) < runs.choices.stderr.mean()
    assert runs.methods.gap.item() < 1.05 * runs.policies.gap["SAA()"].item()


def test_a_few_very_large_costs_do_not_talk_the_choice_into_shrinking():
    """Each cost is known to the same relative precision, so shrinking the noisy ones is wrong."""
    solver, gaps = top(10, 100), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        size = rng.lognormal(0, 1.2, 100)
        truth = size * rng.normal(0, 0.5, 100)

        def draw(rng, truth=truth, size=size):
            errors = rng.normal(size=(3, 1)) + rng.normal(size=(3, 100))
            return {"samples": truth + 0.4 * size * errors}

        runs = dbo.simulate(solver, truth, draw=draw, repeats=5, seed=seed)
        gaps.append([runs.methods.gap.item(), runs.policies.gap["SAA()"].item()])
    selected, plain = np.mean(gaps, axis=0)
    assert selected < 1.1 * plain


@pytest.mark.parametrize("observations", [5, None], ids=["from five observations", "exact"])
def test_intervals_after_selection_cover_whether_or_not_the_errors_are_noisy(observations):
    error, stderr = accuracy_examples.noisy_errors(200, observations, repeats=120)
    assert np.mean(np.abs(error) <= 1.96 * stderr) >= 0.86
    assert 1.96 * stderr.mean() <= 2.5 * rms(error)


def test_only_errors_that_could_be_noisy_are_calibrated():
    rng = np.random.default_rng(0)
    truth, bounded, _ = noisy_costs(400)

    def moved(stderr, noise=1.0):
        estimate = rng.normal(truth, stderr)
        found = dbo.stein_select(top(40, 400), estimate=estimate, stderr=stderr * noise)
        return "a few observations" in " ".join(found.notes)

    assert not moved(bounded)
    assert not moved(3 / np.sqrt(rng.integers(2, 9, 400)))
    assert moved(bounded, np.sqrt(rng.chisquare(4, 400) / 4))


def test_errors_in_proportion_to_lucky_estimates_do_not_narrow_the_interval():
    truth = np.random.default_rng(0).uniform(5, 12, 225)

    def draw(rng):
        estimate = rng.gamma(9, truth / 9)
        return {"estimate": estimate, "stderr": estimate / 3}

    runs = dbo.simulate(solver_of(models.assignment(15)), truth, draw=draw, repeats=200).choices
    assert np.std((runs.value - runs.true) / runs.stderr) == pytest.approx(1, abs=0.15)
