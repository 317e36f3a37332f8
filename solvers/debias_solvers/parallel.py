"""Runs fixed chunks of work, each from the same starting point, on one or many workers."""

from __future__ import annotations

import logging
import math
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np

from debias_solvers import cancel
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.errors import DataError, SizeError, SolveError

Chunk = TypeVar("Chunk")
Answer = TypeVar("Answer")

log = logging.getLogger(__name__)

LONGEST = 48 * 3600.0  # seconds of projected work that one call may take
QUIET = 2.0  # seconds before a progress bar appears


@dataclass(frozen=True)
class Workers:
    """How the chunks of one call are run.

    Attributes:
        n_jobs: ``None`` uses a thread on each core where threads pay. A number goes to joblib, and
            so to the back end that ``joblib.parallel_config`` names. -1 means every core.
        progress: ``None`` shows a bar on long work at a terminal or in a notebook.
    """

    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        n_jobs: object = self.n_jobs
        whole = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
        if n_jobs is not None and (not whole or n_jobs == 0):
            raise DataError(
                f"n_jobs={n_jobs!r} is not a number of workers. Pass a positive whole number, -1 "
                "for every core, or None to have it chosen."
            )
        if not isinstance(self.progress, bool | np.bool_ | None):
            raise DataError(f"progress={self.progress!r} is unknown. Pass True, False or None.")

    def map(
        self,
        task: Callable[[Engine, Chunk], Answer],
        chunks: Sequence[Chunk],
        engine: Engine,
        start: Optimum,
    ) -> list[Answer]:
        """``task(engine, chunk)`` for each chunk in order, the engine restarted at ``start``.

        The answers do not depend on ``n_jobs``. The workers' solves are added to
        ``engine.solves``, and the engine is left at ``start``. ``task`` may be a closure.
        """
        job = _Job(task, engine, start)
        workers = self._count(engine) if len(chunks) > 1 else 1
        if workers == 1:
            stream = (job.run(*numbered, engine) for numbered in enumerate(chunks))
        elif self.n_jobs is None:
            stream = _in_threads(job, chunks, workers)
        else:
            stream = _in_joblib(job, chunks, workers)
        log.debug("%d chunks for %d workers with the %s engine", len(chunks), workers, engine.name)
        answers: list[Any] = [None] * len(chunks)
        solves = engine.solves
        with closing(stream), closing(_Watch(len(chunks), workers, self.progress)) as watch:
            for done in stream:
                answers[done.number] = done.answer
                solves += done.solves
                watch.count(done.seconds)
        engine.solves = solves
        engine.restart(start)
        return answers

    def _count(self, engine: Engine) -> int:
        if self.n_jobs == 1 or (self.n_jobs is None and not engine.releases_gil):
            return 1
        import joblib

        count: int = (
            joblib.effective_n_jobs(int(self.n_jobs)) if self.n_jobs else joblib.cpu_count()
        )
        return count


class _Done(NamedTuple):
    number: int
    answer: Any
    solves: int
    seconds: float


class _Job:
    """What all chunks share. Each thread builds one engine, and each process unpacks one job."""

    def __init__(self, task: Callable[[Engine, Any], Any], engine: Engine, start: Optimum) -> None:
        self.task, self.engine, self.start = task, engine, start
        self._stop = threading.Event()
        self._busy: dict[int, threading.Lock] = {}
        self._engines: dict[int, Engine] = {}

    def run(self, number: int, chunk: Any, engine: Engine) -> _Done:
        began, solves = time.perf_counter(), engine.solves
        engine.restart(self.start)
        answer = self.task(engine, chunk)
        return _Done(number, answer, engine.solves - solves, time.perf_counter() - began)

    def run_in_worker(self, number: int, chunk: Any) -> _Done:
        thread = threading.get_ident()
        with self._busy.setdefault(thread, threading.Lock()):
            if self._stop.is_set():
                raise CancelledError
            if thread not in self._engines:
                self._engines[thread] = self.engine.fresh()
            token = cancel.stop.set(self._stop)
            try:
                return self.run(number, chunk, self._engines[thread])
            finally:
                cancel.stop.reset(token)

    def end(self) -> None:
        """Cancel the solves in this process's threads, and wait until they have stopped."""
        self._stop.set()
        for busy in list(self._busy.values()):
            with busy:
                pass

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._packed

    @cached_property
    def _packed(self) -> tuple[str, Any]:
        """Pickled once, into an array because joblib ships a large array only once."""
        import cloudpickle

        packed = cloudpickle.dumps((self.task, self.engine.fresh(), self.start))
        return uuid.uuid4().hex, np.frombuffer(packed, np.uint8)


_unpacked: dict[str, _Job] = {}  # in a worker process, the latest job


def _unpack(key: str, packed: Any) -> _Job:
    job = _unpacked.get(key)
    if job is None:
        job = _Job(*pickle.loads(packed))
        _unpacked.clear()
        _unpacked[key] = job
    return job


def _in_threads(job: _Job, chunks: Sequence[Any], workers: int) -> Generator[_Done]:
    pool = ThreadPoolExecutor(workers, "debias")
    try:
        futures = [pool.submit(job.run_in_worker, *numbered) for numbered in enumerate(chunks)]
        for future in as_completed(futures):
            yield future.result()
    finally:
        job.end()
        pool.shutdown(cancel_futures=True)


def _in_joblib(job: _Job, chunks: Sequence[Any], workers: int) -> Generator[_Done]:
    import joblib

    prefer = "threads" if job.engine.releases_gil else "processes"
    parallel = joblib.Parallel(workers, prefer=prefer, return_as="generator_unordered")
    run = joblib.delayed(_Job.run_in_worker)
    stream = parallel(run(job, *numbered) for numbered in enumerate(chunks))
    try:
        for done in stream:
            try:
                yield done
            except GeneratorExit:
                # Closing joblib's stream would warn of unused results. An error ends its workers.
                with suppress(CancelledError):
                    stream.throw(CancelledError())
                raise
    except pickle.PicklingError as error:
        raise DataError(
            "The model, its solve function or a policy cannot be pickled for other processes. "
            "Remove the open files, locks or solver objects that it holds, or pass n_jobs=1."
        ) from error
    except BrokenExecutor as error:
        raise SolveError(
            "A worker process died, most often for lack of memory or by a crash in a solver. "
            "Pass a smaller n_jobs, or n_jobs=1 to see the fault itself."
        ) from error
    finally:
        job.end()


class _Watch:
    """Follows the finished chunks, to show progress and to refuse work that would never end."""

    def __init__(self, total: int, workers: int, progress: bool | None) -> None:
        self.total, self.workers, self.progress = total, workers, progress
        self.done, self.fastest, self.began = 0, math.inf, time.perf_counter()
        self.bar: Any = None

    def count(self, seconds: float) -> None:
        self.done += 1
        self.fastest = min(self.fastest, seconds)
        projected = self.fastest * (self.total - self.done) / self.workers
        # Each worker's first chunk may hold imports and compiling, so wait for a later one.
        if self.done > self.workers and projected > LONGEST:
            raise SizeError(
                f"This call would take {projected / 3600:,.0f} hours or more, and the limit is "
                f"{LONGEST / 3600:g}. Use the default method, fewer policies or more workers, or "
                "allow an integer model a gap."
            )
        if self.bar is not None:
            self.bar.update()
        elif self.progress or (self.progress is None and time.perf_counter() > self.began + QUIET):
            from tqdm.auto import tqdm

            disable = False if self.progress else None  # None: only where someone is watching
            self.bar = tqdm(
                total=self.total, initial=self.done, desc="Solving", leave=False, disable=disable
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
