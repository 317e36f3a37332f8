"""When costs have to stay non-negative."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks import models
from debias_solvers import SolverOptions, from_function
from debias_solvers.engines.registry import build_engine
from debias_solvers.engines.signs import needs_nonnegative_costs
from tests.solvers.forms import make_form
from tests.solvers.network import networks
from tests.solvers.network.networks import seeded, with_rows


def needs(form):
    return needs_nonnegative_costs(build_engine(form, SolverOptions()))


@pytest.mark.parametrize("cyclic", [False, True])
@seeded(25)
def test_paths_need_it_if_they_have_cycles(cyclic, rng):
    form = networks.path(rng, cyclic, n=8)
    form = replace(form, integer=np.full(form.n_columns, rng.random() < 0.5))
    for side in (rng.random(form.n_columns), np.ones(form.n_columns))[: rng.integers(3)]:
        form = with_rows(form, side, -np.inf, 7)
    assert needs(networks.disguise(form, rng)) == cyclic


@pytest.mark.parametrize("omitted", range(5))
@pytest.mark.parametrize("back", [None, (2, 0), (4, 1), (2, 1)])
@seeded(3)
def test_a_balance_row_may_be_left_out(omitted, back, rng):
    arcs = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4)] + [back] * bool(back)
    rows = np.delete(networks.incidence(*np.transpose(arcs), 5), omitted, axis=0)
    supply = np.delete([1, 0, 0, 0, -1], omitted)
    form = make_form(rows, supply, supply, integer=True)
    if rng.random() < 0.5:
        form = with_rows(form, rng.random(len(arcs)), -np.inf, 2)
    assert needs(networks.disguise(form, rng)) == bool(back)


@pytest.mark.parametrize(
    "form",
    [
        make_form(  # two plants, two depots and two markets
            networks.incidence([0, 0, 1, 1, 2, 2, 3, 3], [2, 3, 2, 3, 4, 5, 4, 5], 6),
            [0, 0, 0, 0, -np.inf, -np.inf],
            [3, 3, 0, 0, -2, -2],
            upper=np.inf,
        ),
        models.assignment(5).form,
        models.transport(4, 6).form,
        models.top_k(3, 10).form,
        models.few_rows(3, 40).form,
        models.facility_location(3, 6).form,
        make_form(np.random.default_rng(0).choice([-1, 1], (4, 30)), row_upper=3),
        make_form([[1, 2, 3]], row_upper=5, upper=np.inf),
        make_form([[1, 1, -1]], 2, upper=[1, 1, np.inf]),
        make_form([[1, 2, 3]], 2, upper=[1, 1, np.inf], exposure=sp.eye_array(2, 3)),
        make_form([[1, 2]], 2, upper=np.inf, quadratic=sp.eye_array(2, format="csc")),
    ],
)
def test_models_without_loops_or_exposed_rays_do_not(form):
    assert not needs(form)


@pytest.mark.parametrize(
    "form",
    [
        make_form([[1, 2, 3], [3, 1, 1]], row_lower=5, upper=np.inf),
        make_form([[2, -1, 0], [0, 1, -3]], 0, 0, upper=np.inf),
        make_form(models.margins(3, 4), row_lower=1, upper=np.inf),
    ],
)
def test_exposed_rays_do(form):
    assert needs(form)


def test_a_function_does_not():
    assert not needs_nonnegative_costs(from_function(lambda costs: costs < 0, 3).engine)
