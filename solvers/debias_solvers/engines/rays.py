"""The directions in which a model is open, and costs at which none of them pays."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum
from debias_solvers.engines.registry import build_engine
from debias_solvers.engines.scaling import INFINITE
from debias_solvers.errors import UnboundedError
from debias_solvers.form import StandardForm

INSIDE = 1e-3  # share of the way back to safe costs, so that no ray pays by rounding


def directions(form: StandardForm) -> StandardForm:
    """The form whose points are the moves that stay feasible, and meet no curvature, for ever."""
    curvature = sp.csr_array((0, form.n_columns)) if form.quadratic is None else form.quadratic
    flat = np.zeros(curvature.shape[0])
    return replace(
        form,
        exposure_offset=np.zeros(form.n_costs),
        rows=sp.vstack([form.rows, curvature], format="csr"),
        row_lower=np.r_[np.where(form.row_lower > -INFINITE, 0.0, -np.inf), flat],
        row_upper=np.r_[np.where(form.row_upper < INFINITE, 0.0, np.inf), flat],
        lower=np.where(form.lower > -INFINITE, 0.0, -np.inf),
        upper=np.where(form.upper < INFINITE, 0.0, np.inf),
        integer=np.zeros_like(form.integer),
        quadratic=None,
        cones=form.cones and replace(form.cones, offset=np.zeros_like(form.cones.offset)),
        row_names=None,
    )


def solve_bounded(
    engine: Engine, batch: Iterable[Floats], safe: Floats, variance: Floats
) -> Iterator[Optimum]:
    """``engine.solve_batch``, with the nearest bounded costs in place of unbounded ones.

    This is clipping for ranges that tie costs together, as when a selling price must stay below
    a buying price. The model is bounded at ``safe``, and distance is in units of ``variance``.
    """
    source, unsolved = iter(batch), deque[Floats]()

    def feed() -> Iterator[Floats]:
        yield from list(unsolved)
        for costs in source:
            unsolved.append(costs)
            yield costs

    while True:
        try:
            for optimum in engine.solve_batch(feed()):
                unsolved.popleft()
                yield optimum
        except UnboundedError:
            nearest = _nearest(engine, unsolved.popleft(), safe, variance)
            if nearest is None:
                raise
            yield engine.solve(nearest)
        else:
            return


def _nearest(engine: Engine, costs: Floats, safe: Floats, variance: Floats) -> Floats | None:
    """By Moreau's decomposition, a quadratic program over the directions gives the shift."""
    form = engine.form
    if form.cones is not None:  # its decision can grow without limit toward the edge
        return None
    search = directions(form).with_curvature(variance)
    ray = build_engine(search, engine.options, "highs").solve(costs)
    engine.solves += 1
    if form.column_costs(safe) @ ray.x <= 0:
        return None
    edge = costs + variance * ray.y
    return edge + INSIDE * (safe - edge)
