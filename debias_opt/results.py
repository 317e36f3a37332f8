"""The one result type of ``evaluate``, ``stein_select``, ``oic`` and ``oic_select``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol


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
        notes: What else the user should know, in plain sentences.
    """

    value: float
    in_sample: float
    stderr: float | None
    x: Any
    policy: Any
    method: Any
    stats: Stats
    maximize: bool
    decision: Decision
    candidates: tuple[Candidate, ...] = ()
    notes: tuple[str, ...] = ()
    # Builds, on first use, a Series of each cost's or sample's share of value - in_sample.
    shares: Callable[[], Any] | None = None
