"""The loops that people write by hand. Each is timed on a sample of its solves."""

import time
from contextlib import suppress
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

    def total(self, sample, solves, budget=2.0):
        """Seconds for the first solve and the warm ones, by the faster simplex method."""
        if self.integer:
            return self.first + solves * mean(self.solve, sample, 2 * budget)
        means = []
        for strategy in (1, 4):
            self.highs.setOptionValue("simplex_strategy", strategy)
            self.highs.setBasis(self.basis)
            self.solve(self.costs)
            # The second method is given up once it has lost.
            allowed = 3 * budget + 10 * means[0] if means else np.inf
            self.highs.setOptionValue("time_limit", self.highs.getRunTime() + allowed)
            try:
                means.append(mean(self.solve, sample, budget))
            except RuntimeError:
                if not means:
                    raise
            self.highs.setOptionValue("time_limit", np.inf)
        return self.first + solves * min(means)


def mean(solve, sample, budget, least=5):
    """Mean seconds over the start of ``sample``: ``least`` solves, and more within ``budget``."""
    times = []
    for costs in sample():
        times.append(solve(costs))
        if len(times) >= least and sum(times) > budget:
            break
    return np.mean(times)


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
            yield costs


class _Enough(BaseException):
    pass


def recorded(call, kind, most=60):
    """The first cost vectors that ``call`` gives to engines of this kind, after the first solve."""
    seen, solve, solve_batch = [], kind.solve, kind.solve_batch

    def note(costs):
        if not seen or not np.array_equal(costs, seen[-1]):
            seen.append(np.array(costs))
        if len(seen) > most:
            raise _Enough
        return costs

    def noted_batch(engine, batch):
        batch = [note(costs) for costs in batch]
        with mock.patch.object(kind, "solve", solve):
            return iter(list(solve_batch(engine, batch)))

    with (
        mock.patch.object(kind, "solve", lambda engine, costs: solve(engine, note(costs))),
        mock.patch.object(kind, "solve_batch", noted_batch),
        suppress(_Enough),
    ):
        call()
    return seen[1:] or seen
