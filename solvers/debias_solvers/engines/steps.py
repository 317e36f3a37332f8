"""Finds the steps of one exposure from solves alone (Eisner and Severance, 1976).

As cost j moves by t, each solution's objective is a line with slope ``y[j]``, and the optimal
value is their concave lower envelope. Solve where two known lines of the envelope cross: either
nothing lies below, and the crossing is a step, or a new line splits the search in two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

RELATIVE = 1e-9  # slopes or objectives that agree this closely are equal
HALVINGS = 8  # of a window, where objectives are not known


class Line(NamedTuple):
    """A solution costs ``regret + slope * t`` more than the base solution does at t = 0."""

    regret: float
    slope: float
    size: float  # of the terms that add up to ``regret``, which bounds its rounding error


def steps_between(
    best: Callable[[float], Line], left: Line, right: Line, low: float, high: float
) -> Iterator[tuple[float, float]]:
    """Each step's place and drop, given lines that are optimal at ``low`` and at ``high``."""
    pending = [(left, right, low, high)]
    while pending:
        left, right, low, high = pending.pop()
        drop = left.slope - right.slope
        if drop <= RELATIVE * max(abs(left.slope), abs(right.slope)):
            continue
        t = min(max((right.regret - left.regret) / drop, low), high)
        if low < t < high:
            middle = best(t)
            gain = left.regret - middle.regret + (left.slope - middle.slope) * t
            inside = right.slope < middle.slope < left.slope
            if inside and gain > RELATIVE * 1e-2 * (left.size + middle.size + abs(drop * t)):
                pending += [(middle, right, t, high), (left, middle, low, t)]
                continue
        yield t, drop


def steps_by_halving(
    exposure: Callable[[float], float], low: float, high: float, halvings: int = HALVINGS
) -> Iterator[tuple[float, float]]:
    """The same from exposures alone, with each step in the middle of a short stretch."""
    left, right, middle = exposure(low), exposure(high), (low + high) / 2
    if abs(left - right) <= RELATIVE * max(abs(left), abs(right)):
        return
    if halvings:
        yield from steps_by_halving(exposure, low, middle, halvings - 1)
        yield from steps_by_halving(exposure, middle, high, halvings - 1)
    else:
        yield middle, left - right
