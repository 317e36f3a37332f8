"""Settings that every engine receives."""

import math
from dataclasses import dataclass

from debias_solvers.errors import DataError
from debias_solvers.numeric import as_number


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
        limit = math.inf if self.time_limit is None else as_number(self.time_limit)
        if not limit > 0:
            raise DataError(
                f"time_limit={self.time_limit!r} must be a positive number of seconds, or None."
            )
        if not 0 <= as_number(self.gap) < 1:
            raise DataError(f"gap={self.gap!r} must be a fraction in [0, 1), such as 0.01 for 1%.")
        object.__setattr__(self, "time_limit", None if limit == math.inf else limit)
        object.__setattr__(self, "gap", float(self.gap))
