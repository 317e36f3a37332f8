"""Clocks, fresh processes and Markdown."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def timed(call, *arguments, **keywords):
    began = time.perf_counter()
    answer = call(*arguments, **keywords)
    return time.perf_counter() - began, answer


def fastest(call, build, budget=1.5):
    """The best time of ``call(build())`` and its answer, over at least two runs.

    The first run pays for imports and compiling. Each run gets a newly built model.
    """
    runs = [timed(call, build()) for _ in range(2)]
    while sum(seconds for seconds, _ in runs[1:]) < budget and len(runs) < 12:
        runs.append(timed(call, build()))
    return min(runs, key=lambda run: run[0])


def isolated(function, *arguments):
    """Call in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    _print_row(header)
    print("|---" * len(header) + "|")
    for row in rows:
        _print_row(row)


def _print_row(cells):
    print("| " + " | ".join(map(figure, cells)) + " |", flush=True)


def figure(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"


def ratio(slow, fast):
    return f"{figure(slow / fast)}x"
