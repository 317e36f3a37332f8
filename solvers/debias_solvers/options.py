"""Settings that every engine receives."""

import math
from dataclasses import dataclass
from numbers import Real

from debias_solvers.errors import DataError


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

    def __post_init__(self) -> None:
        limit: object = math.inf if self.time_limit is None else self.time_limit
        gap: object = self.gap
        if not (isinstance(limit, Real) and float(limit) > 0):
            raise DataError(f"time_limit={limit!r} must be a positive number of seconds, or None.")
        if not (isinstance(gap, Real) and 0 <= float(gap) < 1):
            raise DataError(f"gap={gap!r} must be a fraction in [0, 1), such as 0.01 for 1%.")
        object.__setattr__(self, "time_limit", None if limit == math.inf else float(limit))
        object.__setattr__(self, "gap", float(gap))
