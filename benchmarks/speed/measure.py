"""Clocks, fresh processes and Markdown."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

LONG = 2.0  # seconds, past which a run is not repeated


def timed(call, *arguments, **keywords):
    began = time.perf_counter()
    answer = call(*arguments, **keywords)
    return time.perf_counter() - began, answer


def fastest(call, build, budget=0.7):
    """The best time of ``call(build())`` and its answer. Each run gets a newly built model.

    The first run pays for imports, so there is a second unless the first was long.
    """
    runs, began = [timed(call, build())], time.perf_counter()
    while runs[-1][0] < LONG and (len(runs) < 2 or time.perf_counter() < began + budget):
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


def against(target, slow, fast):
    """The cells for a ratio and its target."""
    return [ratio(slow, fast), f"{target:,}x" + (", missed" if slow < target * fast else "")]
