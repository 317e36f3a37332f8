"""Minimises a criterion over a box of hyperparameters, without derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc

from debias_opt.settings import require_number
from debias_solvers.errors import DataError
from debias_solvers.numeric import as_array

SCAN = 8  # points for each hyperparameter, since the criterion may have several dips
REFINE = 20  # the most further points for each
RESOLUTION = 256  # steps across a range


def search(
    cost: Callable[[dict[str, float]], float], bounds: Mapping[str, tuple[float, float]]
) -> None:
    """Call ``cost`` once at each point of a scan of the box, and of a descent from the best."""
    ranges = _checked(bounds)
    size = len(ranges)

    @cache
    def at(steps: tuple[int, ...]) -> float:
        shares = zip(ranges.items(), np.divide(steps, RESOLUTION).tolist(), strict=True)
        return cost(
            {
                name: min(low * (high / low) ** t if low > 0 else low + t * (high - low), high)
                for (name, (low, high)), t in shares
            }
        )

    def criterion(point: np.ndarray) -> float:
        return at(tuple(np.round(point * RESOLUTION).astype(int).tolist()))

    scan = np.r_[qmc.Halton(size, scramble=False).random(SCAN * size), np.ones((1, size))]
    best = min(scan, key=criterion)
    simplex = np.r_[[best], best + np.diag(np.where(best < 0.5, 1, -1)) / (2 * SCAN)]
    options = {"initial_simplex": simplex, "maxfev": REFINE * size, "xatol": 1 / RESOLUTION}
    options["fatol"] = np.inf
    minimize(criterion, best, method="Nelder-Mead", bounds=[(0, 1)] * size, options=options)


def _checked(bounds: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    if not isinstance(bounds, Mapping) or not bounds:
        raise DataError("bounds must give each hyperparameter's range, as in {'rho': (0.1, 100)}.")
    for name, ends in bounds.items():
        if not isinstance(name, str) or as_array(ends, f"bounds[{name!r}]").shape != (2,):
            raise DataError(f"bounds[{name!r}] must be a pair (low, high) under a string.")
        low, high = ends
        require_number(low, f"The low end of {name}")
        require_number(high, f"The high end of {name}", least=low, strict=True)
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}
