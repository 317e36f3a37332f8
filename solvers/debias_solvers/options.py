"""Settings that every engine receives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolverOptions:
    """Limits for each single solve.

    Attributes:
        time_limit: Seconds. A solve that reaches it raises ``SolveError``.
        gap: Relative gap at which an integer solve counts as proven. Constants in the objective
            do not widen it.
    """

    time_limit: float | None = None
    gap: float = 0.0
