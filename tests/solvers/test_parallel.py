"""Workers give the same answers on any back end, and end promptly and cleanly under faults."""

import io
import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest

from benchmarks import models
from debias_solvers import DataError, SizeError, SolveError, SolverOptions, parallel
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.function import FunctionEngine
from debias_solvers.engines.registry import build_engine
from debias_solvers.parallel import Workers
from tests.solvers.forms import make_form, market_split

FOREVER = 120  # seconds that a chunk blocks if nothing stops it


def draws(model, workers):
    """Solutions at whole-number costs, whose ties would betray any history, and the solves."""
    engine = build_engine(model.form, SolverOptions(), "highs")
    costs, stderr = model.costs, model.stderr

    def task(engine, seed):
        batch = np.round(np.random.default_rng(seed).normal(costs, stderr, (3, len(costs))))
        return [found.x.tolist() for found in engine.solve_batch(batch)]

    return workers.map(task, range(6), engine, engine.solve(np.round(costs))), engine.solves


def run(task, chunks, **settings):
    engine = FunctionEngine(make_form(np.ones((1, 2))), SolverOptions(), np.sign)
    return Workers(**settings).map(task, chunks, engine, engine.solve(np.ones(2)))


def assert_no_worker_is_left():
    children = psutil.Process().children(recursive=True)
    assert not [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


@pytest.mark.parametrize("model", [models.assignment(35), models.knapsack(2, 15)])
def test_threads_and_processes_give_the_same_answers_and_count(model):
    alone = draws(model, Workers(1))
    assert alone[1] == 1 + 6 * 3
    with joblib.parallel_config("threading"):
        for n_jobs in (None, 2, -1, np.int64(3)):
            assert draws(model, Workers(n_jobs)) == alone
    with joblib.parallel_config("loky"):
        assert draws(model, Workers(2)) == alone


def test_each_process_builds_one_engine():
    def task(engine, _):
        engine.uses = getattr(engine, "uses", 0) + 1
        return os.getpid(), engine.uses

    answers = run(task, range(12), n_jobs=2)
    processes = {process for process, _ in answers}
    assert os.getpid() not in processes
    assert sum(uses == 1 for _, uses in answers) == len(processes)


def test_a_dask_cluster_gives_the_same_answers():
    from distributed import Client, LocalCluster

    model = models.knapsack(2, 15)
    settings = {"host": "127.0.0.1", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        assert draws(model, Workers(-1)) == draws(model, Workers(1))
        used = run(lambda *_: os.getpid(), range(4), n_jobs=-1)
        assert set(used) <= set(client.run(os.getpid).values())


def test_two_threads_may_call_at_once():
    model = models.assignment(35)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(draws, [model] * 4, [Workers(n) for n in (None, None, 2, 2)]))
    assert answers == [draws(model, Workers(1))] * 4


@pytest.mark.parametrize(
    "settings",
    [{"n_jobs": bad} for bad in (0, 1.5, "2", True)] + [{"progress": bad} for bad in ("no", 2)],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(DataError, match=next(iter(settings))):
        Workers(**settings)


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError, SolveError])
def test_a_fault_stops_solves_that_run_in_other_threads(fault, n_jobs, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    form, solving, ended = market_split(), threading.Event(), threading.Event()
    engine = build_engine(form, SolverOptions(time_limit=0.1 if fault is SolveError else FOREVER))
    engine.releases_gil = True
    start = Optimum(*[np.zeros(form.n_costs)] * 3)
    monkeypatch.setattr(type(engine), "restart", lambda *_: None)

    def task(engine, chunk):
        if chunk == 0:
            try:
                solving.set()
                engine.solve(np.ones(form.n_costs))
            finally:
                ended.set()
        solving.wait()
        if fault is KeyboardInterrupt:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif fault is ZeroDivisionError:
            raise fault

    began = time.monotonic()
    with pytest.raises(fault):
        Workers(n_jobs).map(task, range(2), engine, start)
    assert ended.is_set() and time.monotonic() < began + FOREVER / 2


@pytest.mark.parametrize("fault", [ZeroDivisionError, SolveError, KeyboardInterrupt])
def test_a_fault_leaves_no_process_behind(fault):
    caller = os.getpid()

    def task(_, chunk):
        if chunk == 1 and fault is ZeroDivisionError:
            raise fault
        if chunk == 1 and fault is SolveError:
            os._exit(1)
        if chunk == 1:
            os.kill(caller, signal.SIGINT)
        time.sleep(FOREVER)

    with pytest.raises(fault):
        run(task, range(4), n_jobs=2)
    assert_no_worker_is_left()


def test_work_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    with pytest.raises(DataError, match="n_jobs=1"):
        run(lambda *_: lock.locked(), range(2), n_jobs=2)


def test_endless_work_is_refused_after_two_chunks():
    started = []
    with pytest.raises(SizeError, match="hours"):
        run(lambda _, chunk: started.append(time.sleep(0.05)), range(5_000_000))
    assert len(started) == 2


def test_a_refusal_ends_the_processes_without_a_warning(monkeypatch):
    monkeypatch.setattr(parallel, "LONGEST", 0.0)
    with pytest.raises(SizeError):
        run(lambda _, chunk: time.sleep(0.01 if chunk < 3 else FOREVER), range(8), n_jobs=2)
    assert_no_worker_is_left()


@pytest.mark.parametrize(
    ("progress", "long", "terminal", "shown"),
    [
        (None, True, True, True),
        (None, False, True, False),
        (None, True, False, False),
        (False, True, True, False),
        (True, False, False, True),
    ],
)
def test_the_bar_shows_on_long_work_at_a_terminal(progress, long, terminal, shown, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(parallel, "QUIET", -1.0 if long else np.inf)
    monkeypatch.setattr("sys.stderr", screen := Screen())
    run(lambda *_: None, range(3), progress=progress)
    assert ("Solving" in screen.getvalue()) == bool(screen.getvalue()) == shown


def test_the_plan_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "debias_solvers"):
        run(lambda *_: None, range(3))
    assert "3 chunks" in caplog.text
