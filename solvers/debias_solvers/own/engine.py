"""The engine around a user's solver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from debias_solvers.arrays import Floats
from debias_solvers.engines.base import Engine, Optimum, Sensitivity
from debias_solvers.engines.scaling import typical
from debias_solvers.errors import (
    DataError,
    InfeasibleError,
    ModelError,
    SolveError,
    UnboundedError,
)
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

INTEGRALITY = 1e-4  # looser than the tolerance of any integer solver
ACCURACY = 1e-3  # relative, and looser than the tolerance of first-order solvers such as SCS

# From linear costs c and a weight w to the x that minimises c'x + w x'Px/2, or a SolveError.
Minimise = Callable[[Floats, float], Floats]


class Solver(Protocol):
    """A solver with its settings. It pickles, and remembers no solve."""

    @property
    def name(self) -> str: ...

    def prepare(self, form: StandardForm, options: SolverOptions) -> Minimise:
        """Build a private model of the form."""
        ...


class OwnEngine(Engine):
    """Solves cold each time, so an answer depends on its costs alone.

    A solver's claim of optimality is checked against one other solution, since what is feasible
    at one cost vector is so at all. That can expose a local optimum, or a loose gap.
    """

    name = "own"
    probe_chunks = 16

    def __init__(self, form: StandardForm, options: SolverOptions, solver: Solver) -> None:
        super().__init__(form, options)
        self.solver = solver
        self._minimise: Minimise | None = None
        self._rival: Optimum | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_minimise": None}

    def fresh(self) -> OwnEngine:
        return self.with_form(self.form)

    def with_form(self, form: StandardForm) -> OwnEngine:
        """The same solver on a form with the same columns, such as one with added curvature."""
        return OwnEngine(form, self.options, self.solver)

    def restart(self, start: Optimum) -> None:
        self._rival = start

    def solve(self, costs: Floats) -> Optimum:
        form = self.form
        if self._minimise is None:
            self._minimise = self.solver.prepare(form, self.options)
        linear = form.column_costs(costs)
        # Solvers' tolerances are absolute, so the unit of cost would change their answers.
        curvature = () if form.quadratic is None or linear.any() else form.quadratic.data
        unit = typical(np.r_[linear, curvature])
        self.solves += 1
        x = self._minimise(linear / unit, 1 / unit)
        if not np.isfinite(x).all():
            raise failure(self.solver.name, "optimal, with values that are not finite")
        for j in np.flatnonzero(form.integer & (abs(x - x.round()) > INTEGRALITY)).tolist():
            raise SolveError(
                f"The solver {self.solver.name} gave the integer variable {form.column_name(j)} "
                f"the value {x[j]:g}. Choose a solver for integer models."
            )
        x = np.clip(np.where(form.integer, x.round(), x), form.lower, form.upper) + 0.0
        found = Optimum(costs.copy(), x, form.exposure_at(x))
        self._rival = self._rival or found
        self._require_unbeaten(found, self._rival)
        self._require_unbeaten(self._rival, found)
        return found

    def _require_unbeaten(self, claimed: Optimum, other: Optimum) -> None:
        form = self.form
        linear = form.column_costs(claimed.costs)
        curvature = [
            0.0 if form.quadratic is None else x @ (form.quadratic @ x) / 2
            for x in (claimed.x, other.x)
        ]
        excess = linear @ (claimed.x - other.x) + curvature[0] - curvature[1]
        # The 0.1 keeps a tolerance where both solutions are zero but for rounding.
        size = abs(linear) @ (abs(claimed.x) + abs(other.x) + 0.1) + np.abs(curvature).sum()
        if excess > (ACCURACY + self.options.gap) * size:
            raise SolveError(
                f"The solver {self.solver.name} called a decision optimal that another of its "
                f"decisions beats by {excess:.3g}. If the model is not convex, use a global "
                "solver; if costs of the wrong sign make it so, pass cost_bounds=. Otherwise "
                "tighten the solver's gap."
            )

    def sensitivity(self, at: Optimum) -> Sensitivity:
        raise ModelError(
            "Duals and cost ranges are not read from your own solver. Leave out solver= for them."
        )


def with_limits(
    settings: dict[str, Any],
    name: str,
    keys: Mapping[str, tuple[str, str | None]],
    form: StandardForm,
    options: SolverOptions,
) -> dict[str, Any]:
    """A solver's settings, with the time limit and the gap added under its ``keys`` for them."""
    time_key, gap_key = keys.get(name, (None, None))
    settings = dict(settings)
    asked = [(time_key, options.time_limit, "time_limit")]
    if form.integer.any():
        asked.append((gap_key, options.gap, "gap"))
        if gap_key is not None:
            settings.setdefault(gap_key, 0.0)  # most solvers stop at 1e-4
        if name.lower() == "highs":
            settings.setdefault("parallel", "off")  # its workers race to different tied optima
    for key, limit, what in asked:
        if limit and key is None:
            raise DataError(
                f"solver_options cannot pass {what} to the solver {name}. Give it under that "
                f"solver's own name for it: solver=({name!r}, {{...}})."
            )
        if limit and key is not None:
            settings[key] = float(limit)
    return settings


def crash(name: str, error: Exception) -> SolveError:
    return SolveError(
        f"The solver {name} failed ({error}). Check that it takes this kind of model, and these "
        "settings."
    )


def failure(name: str, status: str) -> SolveError:
    """The error for any status but a proven optimum. Both libraries use these two words."""
    if status == "infeasible":
        return InfeasibleError(
            f"The solver {name} found the model infeasible. Check its constraints and bounds."
        )
    if status == "unbounded":
        return UnboundedError(
            f"The solver {name} found the model unbounded at these costs. Bound the variables, or "
            "pass cost_bounds= if the costs have a known sign."
        )
    return SolveError(
        f"The solver {name} ended with the status '{status}', which proves no optimum. Check that "
        "the model is feasible and bounded, raise the time limit, or choose another solver."
    )
