"""The main table: both calls on each kind of problem, against the loops that they replace."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import debias_opt as dbo
from benchmarks import models
from benchmarks.speed import baselines
from benchmarks.speed.measure import (
    LONG,
    against,
    fastest,
    isolated,
    peak_megabytes,
    print_table,
    ratio,
    timed,
)

# Any noise makes these files unbounded, so their columns get an upper bound.
CAPS = {"25fv47": 1e4, "blend": 1e4}


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    targets: tuple[int, int]
    source: str = "cvxpy"  # or "matrices" or "file"
    floor: float = -np.inf  # of the costs


def cases(data):
    yield Case("Path, 70x70 grid", partial(models.grid_path, 70), (300, 100))
    if data:
        roads = partial(models.road_path, data / "roads", "ChicagoRegional")
        yield Case("Path, ChicagoRegional", roads, (1000, 30), floor=0.0)
    yield Case("Assignment, 200x200", partial(models.assignment, 200), (300, 30))
    yield Case("Transport, 100x200", partial(models.transport, 100, 200), (50, 3))
    yield Case("5 rows, n = 100,000", partial(models.few_rows, 5, 100_000), (1000, 15), "matrices")
    yield Case("LP, random 3,000 x 600", partial(models.random_lp, 3000, 600), (10, 2))
    yield from _files(data, "lp", "LP")
    yield Case("MILP, facility 15x50", partial(models.facility_location, 15, 50), (10, 2))
    yield Case("MILP, knapsack 3x50", partial(models.knapsack, 3, 50), (10, 2))
    yield from _files(data, "mip", "MILP")


def _files(data, folder, kind):
    for path in sorted((data / folder).glob("*.mps")) if data else ():
        build = partial(models.from_file, path, cap=CAPS.get(path.stem, np.inf))
        yield Case(f"{kind}, {path.stem}", build, (10, 2), "file")


def step_for(model):
    """The usual ``n ** (-1/6)``, in units of the median standard error."""
    return len(model.costs) ** (-1 / 6) * float(np.median(model.stderr[model.stderr > 0]))


def opener(model, source, folder=None):
    """Builds the user's model, and returns what gives a call's arguments inside the timing."""
    if source == "cvxpy":
        problem, c = model.cvxpy()
        return lambda: {"model": problem, "uncertain": c, "stderr": model.stderr.reshape(c.shape)}
    if source == "pyomo":
        problem, c = model.pyomo()
        return lambda: {"model": problem, "uncertain": c, "stderr": model.stderr}
    data = {"estimate": model.costs, "stderr": model.stderr}
    if source == "matrices":
        rows = model.form.rows.toarray()
        return lambda: {"model": dbo.polyhedron(rows, model.form.row_upper), **data}
    highs, path = baselines.load(model.form), str(Path(folder, "model.mps"))
    n = model.form.n_columns
    highs.changeColsCost(n, np.arange(n, dtype=np.int32), model.form.column_costs(model.costs))
    highs.writeModel(path)
    return lambda: {"model": dbo.read_model(path), **data}


def measure(case):
    """For each call, a row of the table against highspy and a row of the one on libraries."""
    model = case.build()
    step = step_for(model)
    bounds = {} if case.floor == -np.inf else {"cost_bounds": (case.floor, np.inf)}
    calls = [
        lambda opened, **more: dbo.evaluate(
            **opened(), method=dbo.Stein(step=step), **bounds, **more
        ),
        lambda opened, **more: dbo.stein_select(**opened(), **more),
    ]
    with tempfile.TemporaryDirectory() as folder:
        build = partial(opener, model, case.source, folder)
        calls[0](build())  # compiles
        ours = [fastest(call, build) for call in calls]
        megabytes = peak_megabytes()
        given = build()()
        kind = type(dbo.plugin_solver(given["model"], given.get("uncertain")).engine)
        solves, opened = ours[1][1].stats.solves, build()
        with baselines.recording(kind, solves) as draws:
            recorded = timed(calls[1], opened, n_jobs=1)[0]
        serial = [
            recorded if k and recorded > LONG else fastest(partial(call, n_jobs=1), build, 0.3)[0]
            for k, call in enumerate(calls)
        ]
    in_pyomo = opener(model, "pyomo")
    from_pyomo = [fastest(call, lambda: in_pyomo, 0)[0] for call in calls]
    samples = [partial(baselines.single_moves, model, step, case.floor), lambda: draws]
    counts = [2 * int((model.stderr > 0).sum()), solves - 1]
    expert = baselines.HighsLoop(model)
    loops = [baselines.cvxpy_loop(model), baselines.pyomo_loop(model)]
    rows = []
    for k, ((seconds, result), sample, count) in enumerate(zip(ours, samples, counts, strict=True)):
        warm, sampled = expert.total(sample, count)
        plain = [count * baselines.mean(loop, sample, 0.3, least=3)[0] for loop in loops]
        first = [case.name, result.stats.engine, result.stats.solves, seconds, warm]
        first += [f"{sampled:,} of {count:,}", *against(case.targets[k], warm, seconds)]
        second = [case.name, seconds, from_pyomo[k], ratio(warm, from_pyomo[k])]
        rows += [[*first, ratio(warm, serial[k])], [*second, *plain]]
    rows[2].append(megabytes)
    return rows


def report(arguments):
    first = ["Problem", "Engine", "Our solves", "Ours, s", "highspy loop, s", "Solves timed"]
    first += ["Ratio", "Target", "Ratio with `n_jobs=1`"]
    second = ["Problem", "Ours, s", "Ours from Pyomo, s", "Its ratio to highspy"]
    second += ["CVXPY loop, s", "Pyomo loop, s"]
    tables = {
        "`Stein(step=)`, against 2n warm solves": first,
        "`Stein(step=)`, through each library": second,
        "Default `stein_select`, against as many warm solves": [*first, "Peak MB"],
        "Default `stein_select`, through each library": second,
    }
    measured = []
    for case in cases(arguments.data):
        if arguments.only in case.name:
            seconds, rows = timed(isolated, measure, case)
            print(f"{case.name} took {seconds:.0f} s", file=sys.stderr)
            measured.append(rows)
    for k, (title, header) in enumerate(tables.items()):
        print_table(title, header, (rows[k] for rows in measured))
