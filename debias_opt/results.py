"""The one result type of ``evaluate``, ``stein_select``, ``oic`` and ``oic_select``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from numbers import Real
from statistics import NormalDist
from typing import Any, Protocol

from debias_opt import summary
from debias_opt.readonly import ReadOnlyField, ReadOnlyMapping
from debias_solvers.errors import DataError, DebiasError


@dataclass(frozen=True)
class Stats:
    """``solves`` counts the optimisations really run; ``seconds`` includes reading the model."""

    engine: str
    solves: int
    seconds: float


@dataclass(frozen=True)
class Candidate:
    """One row of a selection. A positive ``gain`` is better than the baseline, in either sense."""

    name: str
    in_sample: float
    value: float
    gain: float
    gain_stderr: float  # NaN where the method has none
    selected: bool


class Decision(Protocol):
    def values(self) -> Mapping[Any, Any]: ...

    def load(self) -> None: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A decision and an honest figure for it, in the user's own sense and units.

    Attributes:
        value: Estimate of the decision's true objective. After selection, the selection's own
            optimism is removed too.
        in_sample: The objective at the estimates: what the solver would have reported.
        stderr: How far ``value`` may be from the true objective; None where the method has no
            honest figure for that.
        x: The exposure, shaped or labelled like the uncertain thing (a list for several).
        policy: What was chosen.
        method: How it was scored.
        maximize: The sense of the objective.
        baseline: The name of what each candidate's ``gain`` is measured against, which need not
            be a candidate itself; None without selection.
        notes: What else the user should know, in plain sentences.
    """

    value: float
    in_sample: float
    stderr: float | None
    x: Any = ReadOnlyField()  # noqa: RUF009 (a descriptor, not a default)
    policy: Any
    method: Any
    stats: Stats
    maximize: bool
    decision: Decision
    candidates: tuple[Candidate, ...] = ()
    baseline: str | None = None
    notes: tuple[str, ...] = ()
    # Builds, on first use, a Series of each cost's or sample's share of value - in_sample.
    shares: Callable[[], Any] | None = None

    @cached_property
    def values(self) -> Mapping[Any, Any]:
        """The whole decision: ``values[variable]``, shaped or labelled like the variable."""
        return ReadOnlyMapping(self.decision.values())

    def load(self) -> None:
        """Write the decision into the model's variables."""
        self.decision.load()

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A normal interval for this decision's true objective."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise DataError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
        if self.stderr is None:
            raise DebiasError(
                f"There is no interval, since {self.method} gives no standard error here. Use a "
                "method that does, such as the default; result.notes may say more."
            )
        reach = -NormalDist().inv_cdf((1 - float(level)) / 2) * self.stderr
        return self.value - reach, self.value + reach

    @property
    def table(self) -> Any:
        """A DataFrame with a row for each candidate; None without selection.

        Its values are each candidate's own, so the best of them still has the luck of being best.
        """
        if not self.candidates:
            return None
        import pandas as pd

        rows = pd.DataFrame([asdict(candidate) for candidate in self.candidates])
        return rows.set_index("name").rename_axis("candidate")

    @property
    def contributions(self) -> Any:
        """A Series of how much each cost or sample adds to the optimism, largest first.

        Positive entries flatter the objective, in either sense. More data help most at the top.
        """
        optimism = 0.0 - self._shares if self.maximize else self._shares
        return optimism.sort_values(ascending=False, kind="stable").rename("optimism")

    @property
    def influence(self) -> Any:
        """A Series of each sample's or cost's share of ``value - in_sample``, in their order."""
        return self._shares.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw each candidate's claimed and debiased objective, and return the Matplotlib axes."""
        from debias_opt.plots import plot_result

        return plot_result(self, ax)

    @cached_property
    def _shares(self) -> Any:
        if self.shares is None:
            raise DebiasError(
                f"{self.method} does not split its correction among costs or samples. Use a method "
                "that does, such as the default."
            )
        return self.shares()

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: vars(self)[field.name] for field in fields(self)}
        if self.shares is not None:
            state["shares"] = self._shares.copy  # the builder may be a closure over a live solver
        return state
