"""Faults and neighbours in the process, as a caller of ``stein_select`` meets them."""

import itertools
import os
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import joblib
import numpy as np
import pyomo.environ as pyo
import pytest

import debias_opt as dbo
from benchmarks import models
from tests.solvers.forms import market_split
from tests.solvers.test_parallel import assert_no_worker_is_left

PROMPTLY = 60  # seconds; the work that is cut short would take far longer
SMALL = models.facility_location(3, 5)
libraries = pytest.mark.parametrize("library", ["cvxpy", "pyomo"])


class Written:
    """A model in one library, with values in its variables."""

    def __init__(self, model, library):
        self.model, self.costs = getattr(model, library)()
        self.stderr = model.stderr.reshape(getattr(self.costs, "shape", -1))
        if library == "cvxpy":
            self.parts = [*self.model.variables(), self.costs]
            for variable in self.model.variables():
                variable.value = np.ones(variable.shape)
        else:
            self.parts = [*self.model.x.values(), *self.costs.values()]
            self.model.x.set_values(dict.fromkeys(self.model.x, 1))

    def state(self):
        return [np.asarray(part.value).tolist() for part in self.parts]

    def select(self, **more):
        more = {"method": dbo.JointStein(pairs=4), **more}
        result = dbo.stein_select(self.model, uncertain=self.costs, stderr=self.stderr, **more)
        return result.value, result.stderr, result.stats.solves, np.asarray(result.x).tolist()

    def assert_fails(self, error, match=None, **more):
        before, handler, began = self.state(), signal.getsignal(signal.SIGINT), time.monotonic()
        with pytest.raises(error, match=match):
            self.select(**more)
        assert time.monotonic() < began + PROMPTLY
        assert self.state() == before and signal.getsignal(signal.SIGINT) is handler
        assert not [thread for thread in threading.enumerate() if "debias" in thread.name]


def random_states():
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def endless(library):
    form = market_split()
    return Written(models.Model(form, np.ones(form.n_costs), np.full(form.n_costs, 0.1)), library)


def in_workers(fault):
    """A policy that works in the caller's process, and meets ``fault`` in any other."""
    caller = os.getpid()

    def policy(estimate, precision):
        if os.getpid() != caller:
            fault(caller)
            time.sleep(2 * PROMPTLY)
        return estimate

    return [dbo.PlugIn(policy)]


@libraries
def test_ctrl_c_during_a_solve(library):
    written = endless(library)
    main = threading.main_thread().ident
    timer = threading.Timer(1.0, signal.pthread_kill, [main, signal.SIGINT])
    timer.start()
    try:
        written.assert_fails(KeyboardInterrupt)
    finally:
        timer.cancel()


@libraries
def test_a_time_limit(library):
    endless(library).assert_fails(
        dbo.DebiasError, "time limit", solver_options={"time_limit": 0.05}
    )


@pytest.mark.parametrize(
    ("library", "fault", "match"),
    [
        ("cvxpy", lambda _: os._exit(1), "worker process died"),
        ("pyomo", lambda _: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["dead", "failing"],
)
def test_a_fault_in_a_worker(library, fault, match):
    written = Written(SMALL, library)
    with joblib.parallel_config("loky"):
        written.assert_fails(dbo.DebiasError, match, policies=in_workers(fault), n_jobs=2)
    assert_no_worker_is_left()
    assert written.select() == Written(SMALL, library).select()


def test_ctrl_c_while_processes_work(tmp_path):
    def press_once(caller):
        with suppress(FileExistsError):
            (tmp_path / "pressed").touch(exist_ok=False)
            os.kill(caller, signal.SIGINT)

    with joblib.parallel_config("loky"):
        written = Written(SMALL, "cvxpy")
        written.assert_fails(KeyboardInterrupt, policies=in_workers(press_once), n_jobs=2)
    assert_no_worker_is_left()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_solve_function_that_fails_late(n_jobs):
    calls = itertools.count()

    def solve(costs):
        return (costs < 0) / (1 if next(calls) < 30 else None)

    with joblib.parallel_config("threading"), pytest.raises(dbo.DebiasError, match="TypeError"):
        solver = dbo.from_function(solve, 9)
        dbo.stein_select(solver, estimate=np.linspace(-1, 1, 9), stderr=0.5, n_jobs=n_jobs)


@libraries
def test_two_threads_may_select_at_once_even_on_one_model(library):
    shared, other = Written(SMALL, library), Written(models.grid_path(4), library)
    alone = [shared.select(), other.select()]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(Written.select, [shared, other, shared] * 2))
    assert together == [*alone, alone[0]] * 2


@libraries
def test_the_users_own_highs_solves_and_ours_leave_each_other_alone(library):
    written = Written(SMALL, library)

    def theirs(threads):
        if library == "cvxpy":
            return written.model.solve(solver=cp.HIGHS, threads=threads)
        pyo.SolverFactory("highs").solve(written.model, options={"threads": threads})
        return pyo.value(written.model.cost)

    def session():
        first = written.select()
        value = theirs(3)
        for backend in "threading", "loky":
            with joblib.parallel_config(backend):
                assert written.select(n_jobs=2) == first
        assert theirs(3) == pytest.approx(value)

    with ThreadPoolExecutor(1) as pool:  # HiGHS keeps its settings for each thread
        pool.submit(session).result()


@pytest.mark.parametrize(
    "model",
    [SMALL, models.knapsack(2, 12), models.random_lp(40, 30), models.transport(12, 20)],
    ids=["facility", "knapsack", "lp", "transport"],
)
def test_a_seed_fixes_the_result_and_global_random_state_is_untouched(model):
    model = replace(model, costs=np.round(model.costs), written=None)  # ties betray any history
    written = Written(model, "cvxpy")
    states = random_states()
    for method in dbo.JointStein(pairs=4), dbo.Stein(step=1.0):
        first = written.select(method=method, n_jobs=1)
        written.select(seed=1)
        with joblib.parallel_config("threading"):
            assert written.select(method=method, n_jobs=3) == first
    assert random_states() == states
