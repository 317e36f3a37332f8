"""The smaller tables: huge models, memory, start-up, workers and published optima."""

import csv
import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np

import debias_opt as dbo
from benchmarks import models
from benchmarks.speed import baselines
from benchmarks.speed.measure import (
    against,
    fastest,
    isolated,
    peak_megabytes,
    print_table,
    ratio,
    timed,
)
from benchmarks.speed.table import opener, step_for


def against_cvxpy(_):
    def row(name, model):
        step, solves = step_for(model), 2 * len(model.costs)
        seconds, result = fastest(
            lambda opened: dbo.evaluate(**opened(), method=dbo.Stein(step=step)),
            partial(opener, model, "cvxpy"),
        )
        sample = partial(baselines.single_moves, model, step)
        loop = solves * baselines.mean(baselines.cvxpy_loop(model), sample, 1)[0]
        return [name, result.stats.solves, seconds, solves, loop, *against(10, loop, seconds)]

    print_table(
        "`Stein(step=)` against re-solving the CVXPY model",
        ["Problem", "Our solves", "Ours, s", "Re-solves", "CVXPY loop, s", "Ratio", "Target"],
        [row("Path, 40x40", models.grid_path(40)), row("Assignment, 60x60", models.assignment(60))],
    )


def _million(task):
    model = models.few_rows(5, 1_000_000)
    if task == "highs":
        highs, n = baselines.load(model.form, **baselines.INTERIOR), len(model.costs)
        highs.changeColsCost(n, np.arange(n, dtype=np.int32), model.costs)
        return timed(highs.run)[0], highs.getObjectiveValue(), peak_megabytes()
    call = {
        "solve": lambda opened: opened()["model"].solve(model.costs).objective,
        "select": lambda opened: dbo.stein_select(**opened()),
    }[task]
    call(opener(model, "matrices"))  # compiles
    return *timed(call, opener(model, "matrices")), peak_megabytes()


def million_columns(_):
    cold, solve, select = (isolated(_million, task) for task in ("highs", "solve", "select"))
    np.testing.assert_allclose(solve[1], cold[1], rtol=1e-7)
    print_table(
        "Five rows by a million columns, from matrices",
        ["Task", "Seconds", "Share of HiGHS's time", "Target", "Peak MB"],
        [
            ["HiGHS, interior point without presolve", cold[0], 1.0, "", cold[2]],
            ["Read and solve once", solve[0], solve[0] / cold[0], "0.05", solve[2]],
            ["Default `stein_select`", select[0], select[0] / cold[0], "1.5, in 2 GB", select[2]],
        ],
    )


WRITINGS = {
    "`c @ x`": lambda cp, c, x: cp.vec(c, order="C") @ cp.vec(x, order="C"),
    "`sum(multiply(C, X))`": lambda cp, c, x: cp.sum(cp.multiply(c, x)),
    "`vdot(C, X)`": lambda cp, c, x: cp.vdot(c, x),
    "`trace(C.T @ X)`": lambda cp, c, x: cp.trace(c.T @ x),
    "Pyomo": None,
}


def _memory(writing, n):
    """What one default ``evaluate`` on a transport model allocates, and the process's peak."""
    import cvxpy as cp

    model = models.transport(100, n // 100)
    if writing == "Pyomo":
        opened = opener(model, "pyomo")
    else:
        problem, c = model.cvxpy()
        objective = cp.Minimize(WRITINGS[writing](cp, c, problem.variables()[0]))
        problem = cp.Problem(objective, problem.constraints)
        opened = partial(dict, model=problem, uncertain=c, stderr=model.stderr.reshape(c.shape))
    dbo.evaluate(**opened())
    peak = peak_megabytes()
    tracemalloc.start()
    dbo.evaluate(**opened())
    return tracemalloc.get_traced_memory()[1] / 1e6, peak


def memory_scaling(arguments):
    def row(writing):
        (small, _), (large, peak) = (isolated(_memory, writing, n) for n in (10_000, 100_000))
        return [writing, small, large, ratio(large, small), peak]

    print_table(
        "Memory of `evaluate` on a transport model",
        ["Objective", "Allocated at n = 1e4, MB", "At 1e5, MB", "Growth", "Peak MB at 1e5"],
        (row(writing) for writing in WRITINGS if arguments.only in writing),
    )


FIRST_CALL = """
import time
began = time.perf_counter()
import debias_opt as dbo
print(time.perf_counter() - began)
from benchmarks import models
from benchmarks.speed.measure import timed
from benchmarks.speed.table import opener, step_for
model = models.{model}
for _ in range(2):
    print(timed(dbo.{call}, **opener(model, "cvxpy")(){more})[0])
"""


def startup(arguments):
    def row(name, model, stein=False):
        more = ", method=dbo.Stein(step=step_for(model))" if stein else ""
        code = FIRST_CALL.format(
            model=model, call="evaluate" if stein else "stein_select", more=more
        )
        with tempfile.TemporaryDirectory() as cache:
            run = partial(subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            fresh, later = ([*map(float, run([sys.executable, "-c", code]).split())] for _ in "12")
        return [name, later[0], fresh[1], later[1], later[2]]

    problems = [
        ("LP, 50 variables", "random_lp(50, 20)"),
        ("Path, 6x6 grid", "grid_path(6)"),
        ("Knapsack, 25 items", "knapsack(1, 25)"),
        ("Path, 70x70 grid", "grid_path(70)"),
        ("Transport, 100x200", "transport(100, 200)"),
        ("LP, 3,000 x 600, `Stein(step=)`", "random_lp(3000, 600)", True),
    ]
    print_table(
        "Start-up of `stein_select`, in seconds, with CVXPY already imported",
        ["Problem", "Import", "First call after install", "First in a later process", "Next call"],
        (row(*problem) for problem in problems if arguments.only in problem[0]),
    )


def parallel_speed_up(_):
    model = models.facility_location(20, 60)

    def run(n_jobs):
        return timed(dbo.stein_select, **opener(model, "cvxpy")(), n_jobs=n_jobs)

    dbo.stein_select(**opener(models.facility_location(3, 5), "cvxpy")())  # the imports
    runs = {n_jobs: run(n_jobs) for n_jobs in (1, 2, None)}
    alone, first = runs.pop(1)
    print_table(
        "Workers in a default `stein_select` on 20x60 facility location",
        ["`n_jobs`", "Seconds", "Same value", "Speed-up", "Target on two cores"],
        [["1", alone, "", "", ""]]
        + [
            [str(n_jobs), seconds, str(result.value == first.value), *against(1.7, alone, seconds)]
            for n_jobs, (seconds, result) in runs.items()
        ],
    )


def published_optima(arguments):
    def rows():
        for folder in ("lp", "mip") if arguments.data else ():
            with open(arguments.data / folder / "optima.csv") as file:
                for entry in csv.DictReader(file):
                    solver = dbo.read_model(arguments.data / folder / f"{entry['name']}.mps")
                    ours, published = solver.solve().objective, entry["published_optimum"]
                    error = abs(ours / float(published) - 1)
                    yield [entry["name"], published, f"{ours:.11g}", f"{error:.0e}"]

    print_table("Published optima", ["File", "Published", "Ours", "Relative difference"], rows())
