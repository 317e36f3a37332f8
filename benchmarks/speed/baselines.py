"""The loops that people write by hand. Each is timed on a sample of its solves."""

import itertools
import time
from contextlib import contextmanager
from unittest import mock

import highspy
import numpy as np

from benchmarks.speed.measure import timed

# HiGHS's fastest cold method where there are few rows and very many columns.
INTERIOR = {"solver": "ipm", "presolve": "off"}


def load(form, **settings):
    highs, rows = highspy.Highs(), form.rows
    highs.silent()
    for name, value in settings.items():
        highs.setOptionValue(name, value)
    highs.passModel(
        *(form.n_columns, form.n_rows, rows.nnz, int(highspy.MatrixFormat.kRowwise), 1, 0.0),
        *(np.zeros(form.n_columns), form.lower, form.upper, form.row_lower, form.row_upper),
        *(rows.indptr, rows.indices, rows.data, form.integer.astype(np.int32)),
    )
    return highs


class HighsLoop:
    """One persistent highspy model. It sends only the costs that changed, and reads the answer.

    An integer solve starts from the last solution, and like ours it closes the gap.
    """

    def __init__(self, model):
        self.form, self.x = model.form, None
        self.sent = np.zeros(self.form.n_columns)
        self.highs = load(self.form, mip_rel_gap=0.0, mip_heuristic_run_feasibility_jump=False)
        self.integer = self.form.integer.any()
        wide = not self.integer and self.form.n_columns > 1000 * self.form.n_rows
        for name, value in (INTERIOR if wide else {}).items():
            self.highs.setOptionValue(name, value)
        self.first = self.solve(model.costs)
        self.highs.setOptionValue("solver", "choose")
        self.costs, self.basis = model.costs, self.highs.getBasis()

    def solve(self, costs):
        """The seconds spent in highspy."""
        highs, wanted = self.highs, self.form.column_costs(costs)
        changed = np.flatnonzero(wanted != self.sent).astype(np.int32)
        self.sent, values = wanted, wanted[changed]
        began = time.perf_counter()
        highs.changeColsCost(len(changed), changed, values)
        if self.integer and self.x is not None:
            highs.setSolution(self.x)
        highs.run()
        self.x = highs.getSolution()
        self.x.col_value  # noqa: B018
        seconds = time.perf_counter() - began
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise RuntimeError(f"the baseline ended with {highs.getModelStatus()}")
        return seconds

    def total(self, sample, solves, budget=1.0):
        """Seconds for the first solve and the warm ones, and how many of those were timed.

        Both simplex methods, or the serial and the parallel search, are tried. The faster counts.
        """
        highs, found, spent = self.highs, [], 0.0
        option = "parallel" if self.integer else "simplex_strategy"
        for value in ("off", "choose") if self.integer else (1, 4):
            highs.setOptionValue(option, value)
            if not self.integer:
                highs.setBasis(self.basis)
                self.solve(self.costs)
            if found and not self.integer:  # the second method is given up once it has lost
                highs.setOptionValue("time_limit", highs.getRunTime() + 2 * budget + spent)
            try:
                spent, result = timed(mean, self.solve, sample, budget)
                found.append(result)
            except RuntimeError:
                if not found:
                    raise
            highs.setOptionValue("time_limit", np.inf)
        seconds, count = min(found)
        return self.first + solves * seconds, count


def mean(solve, sample, budget, least=6):
    """Mean seconds over ``least`` solves and more within ``budget``, and their number.

    ``sample()`` gives pairs of costs and whether to time them. The others only set the start.
    """
    times, began = [], time.perf_counter()
    for costs, counted in sample():
        seconds = solve(costs)
        times += [seconds] * counted
        if len(times) >= least and time.perf_counter() > began + budget:
            break
    return np.mean(times), len(times)


def cvxpy_loop(model):
    """Set the Parameter and call ``solve``. Returns the function that times one such solve."""
    problem, parameter = model.cvxpy()
    # CVXPY's cache of a large matrix Parameter takes quadratic memory.
    uncached = parameter.ndim > 1 and parameter.size > 5000
    exact = {"mip_rel_gap": 0.0} if model.form.integer.any() else {}

    def solve(costs):
        parameter.value = costs.reshape(parameter.shape)
        problem.solve(solver="HIGHS", warm_start=True, ignore_dpp=uncached, **exact)

    solve(model.costs)
    return lambda costs: timed(solve, costs)[0]


def pyomo_loop(model):
    """The same with a mutable Param and Pyomo's persistent HiGHS interface."""
    from pyomo.contrib.solver.solvers.highs import Highs

    (problem, parameter), solver = model.pyomo(), Highs()
    held = np.array(model.costs)

    def solve(costs):
        for k in np.flatnonzero(costs != held).tolist():
            parameter[k] = held[k] = costs[k]
        solver.solve(problem, rel_gap=0.0)

    solve(model.costs)
    return lambda costs: timed(solve, costs)[0]


def single_moves(model, step, floor=-np.inf):
    """The cost vectors of ``Stein(step=)``, the costs taken in random order."""
    for j in np.random.default_rng(0).permutation(len(model.costs)):
        for move in (step, -step):
            costs = model.costs.copy()
            costs[j] = max(costs[j] + move, floor)
            yield costs, True


@contextmanager
def recording(kind, solves, stretches=20, length=3):
    """Fills a sample with costs that engines of this kind are given, out of about ``solves``.

    It holds short stretches from random places, each after the solve that came before it.
    """
    firsts = np.arange(1, max(solves, 2), length)
    firsts = np.random.default_rng(0).permutation(firsts)[:stretches].tolist()
    wanted = {first + k for first in firsts for k in range(-1, length)}
    seen, last, numbers, sample = {}, [None], itertools.count(), []
    solve, solve_batch = kind.solve, kind.solve_batch

    def note(costs):
        if costs is not last[0] and (number := next(numbers)) in wanted:  # one may call the other
            seen[number] = np.array(costs)
        last[0] = costs
        return costs

    with mock.patch.multiple(
        kind,
        solve=lambda engine, costs: solve(engine, note(costs)),
        solve_batch=lambda engine, batch: solve_batch(engine, map(note, batch)),
    ):
        yield sample
    for first in firsts:
        sample += [(seen[first + k], k >= 0) for k in range(-1, length) if first + k in seen]
