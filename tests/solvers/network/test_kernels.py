"""Kernels answer alike before and after compiling, and small models never compile."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import grid_path, transport
from debias_solvers import SolverOptions
from debias_solvers.engines import jit
from debias_solvers.engines.registry import build_engine
from tests.solvers.network import networks

ROADS = networks.path(np.random.default_rng(0), cyclic=True, n=30)


@pytest.mark.parametrize("form", [grid_path(7).form, ROADS, transport(10, 12).form])
def test_compiling_changes_no_bit(form, monkeypatch):
    batch = np.random.default_rng(0).integers(0, 9, (4, form.n_costs)) / 10

    def answers(steps):
        monkeypatch.setattr(jit, "INTERPRETED_STEPS", steps)
        engine = build_engine(form, SolverOptions())
        found = list(engine.solve_batch(batch))
        steps = engine.breakpoints(found[0], batch[0] / 2, batch[0] + 1)
        return np.concatenate([*(at.x for at in found), steps.index, steps.cost, steps.drop])

    assert np.array_equal(answers(np.inf), answers(0))


def test_small_models_do_not_import_numba():
    script = """
import sys
from dataclasses import replace
import numpy as np
from benchmarks import models
from debias_solvers import SolverOptions
from debias_solvers.engines.registry import build_engine

shipping = models.transport(5, 10).form
whole = replace(shipping, integer=np.ones(50, dtype=bool))
for form in models.grid_path(6).form, models.assignment(7).form, shipping, whole:
    engine = build_engine(form, SolverOptions())
    for costs in np.random.default_rng(0).normal(8, 1, (700, form.n_costs)):
        at = engine.solve(costs)
    engine.breakpoints(at, costs - 2, costs + 2)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
