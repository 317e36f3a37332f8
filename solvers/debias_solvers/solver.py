"""A model that is read once and then solved for many cost vectors."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from debias_solvers.adapters.base import Reading
from debias_solvers.arrays import Floats, Ints
from debias_solvers.costs import flatten, restore
from debias_solvers.engines.base import Engine, Optimum, Sensitivity
from debias_solvers.engines.registry import build_engine
from debias_solvers.errors import DataError, ModelError
from debias_solvers.form import StandardForm
from debias_solvers.numeric import as_array, is_pandas, is_sparse
from debias_solvers.options import SolverOptions
from debias_solvers.solution import Solution

NOT_A_BATCH = "batch must be a sequence with all the costs in each item. For one item, use solve."


class Backend(Protocol):
    """What an engine around the user's own solver or function has beyond any other engine."""

    def with_form(self, form: StandardForm) -> Engine: ...


@dataclass(frozen=True, eq=False)
class Breakpoints:
    """Exposure ``index[k]`` changes by ``change[k]`` as its own cost alone rises past ``cost[k]``.

    ``index`` counts entries in C order, block after block. Steps are sorted by index, then cost.
    """

    index: Ints
    cost: Floats
    change: Floats


class PluginSolver:
    """Solves one model for any costs, each solve warm from the last. Threads may share it.

    It is a snapshot: later edits to the model need a new solver. Costs are in the user's sense
    and units, shaped or labelled like the uncertain thing, in a list where there are several.

    Attributes:
        form: The standard form.
        blocks: The uncertain things, in the order of the form's exposures.
        binding: The way back to the user's variables and constraints.
        options: The limits on each solve.
        engine: The warm engine behind ``solve``. Other work takes ``engine.fresh()``.
    """

    def __init__(self, reading: Reading, options: SolverOptions, backend: str | Engine) -> None:
        """``backend`` is ``"auto"``, ``"highs"`` or an engine around the user's own solver."""
        self.form, self.blocks, self.binding = reading.form, reading.blocks, reading.binding
        self.options = options
        self._reading = reading
        self._backend = backend
        self._lock = threading.RLock()
        self.engine = backend if isinstance(backend, Engine) else self.engine_for(self.form)

    def __repr__(self) -> str:
        form = self.form
        return (
            f"PluginSolver({form.n_costs} costs, {form.n_columns} columns, {form.n_rows} rows, "
            f"engine={self.engine.name!r})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        backend = self._backend if isinstance(self._backend, str) else self._backend.fresh()
        return PluginSolver, (self._reading, self.options, backend)

    def solve(self, costs: Any = None) -> Solution:
        """Solve at ``costs``, by default those that the model held. The model is left alone."""
        plug_in = self._minimised(costs, "costs")
        with self._lock:
            return self._solution(self.engine.solve(plug_in))

    def solve_batch(self, batch: Iterable[Any]) -> Iterator[Solution]:
        """Stream one solution for each item of ``batch``, or each row of a table, in order."""
        if is_pandas(batch, "DataFrame"):
            batch = (row for _, row in cast(Any, batch).iterrows())
        elif is_sparse(batch):
            batch = as_array(batch, "batch")
        if not np.iterable(batch) or isinstance(batch, Mapping | str):
            raise DataError(NOT_A_BATCH)
        plug_ins = map(self._batch_item, batch)
        return map(self._solution, self.engine.fresh().solve_batch(plug_ins))

    def probe(self, values: Any, costs: Any = None) -> Any:
        """Each exposure when its own cost alone moves from ``costs`` to its entry of ``values``."""
        moved, plug_in = self._minimised(values, "values"), self._minimised(costs, "costs")
        with self._lock:
            answers = self.engine.probe(self.engine.solve(plug_in), np.arange(len(moved)), moved)
        return restore(self.blocks, answers)

    def breakpoints(self, low: Any, high: Any, costs: Any = None) -> Breakpoints:
        """Every step of each exposure as its own cost alone moves between ``low`` and ``high``."""
        if self.form.curved:
            raise ModelError(
                "A quadratic or conic model moves smoothly and has no breakpoints. Use probe."
            )
        sense = self.form.sense
        start, stop = (self._minimised(low, "low"), self._minimised(high, "high"))[::sense]
        plug_in = self._minimised(costs, "costs")
        if not ((start <= plug_in) & (plug_in <= stop)).all():
            raise DataError("Each window must hold its cost. Pass low <= costs <= high.")
        with self._lock:
            steps = self.engine.breakpoints(self.engine.solve(plug_in), start, stop)
        order = np.lexsort((sense * steps.cost, steps.index))
        return Breakpoints(
            steps.index[order], sense * steps.cost[order], -sense * steps.drop[order]
        )

    def engine_for(self, form: StandardForm) -> Engine:
        """A new engine for a variant of this model, such as ``form.with_curvature(...)``."""
        if isinstance(self._backend, Engine):
            return cast(Backend, self._backend).with_form(form)
        return build_engine(form, self.options, self._backend)

    def configured(self, options: SolverOptions, engine: str = "auto") -> PluginSolver:
        """A solver for the same snapshot with other limits, or with ``engine="highs"``."""
        if isinstance(self._backend, str):
            return PluginSolver(
                self._reading, options, self._backend if engine == "auto" else engine
            )
        if engine != "auto":
            raise DataError(f"engine={engine!r} cannot replace your own solver. Leave it out.")
        backend = self._backend.fresh()
        backend.options = options
        return PluginSolver(self._reading, options, backend)

    def _minimised(self, costs: Any, what: str) -> Floats:
        return self.form.sense * flatten(self.blocks, costs, what)

    def _batch_item(self, costs: Any) -> Floats:
        if costs is None or (np.isscalar(costs) and self.form.n_costs > 1):
            raise DataError(NOT_A_BATCH)
        return self._minimised(costs, "batch")

    def _solution(self, optimum: Optimum) -> Solution:
        return Solution(self._reading, optimum, self._sensitivity)

    def _sensitivity(self, at: Optimum) -> Sensitivity:
        with self._lock:
            return self.engine.sensitivity(at)
