"""The user's data once read: flat, validated, and in the order of the model's exposures."""

from __future__ import annotations

from dataclasses import dataclass

from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.layout import Layout


@dataclass(frozen=True, eq=False)
class Independent:
    """From ``stderr`` or ``precision``. A zero marks a known cost."""

    stderr: Floats


@dataclass(frozen=True, eq=False)
class Correlated:
    """From ``cov``: the estimates' errors are ``factor @ e`` with standard normal ``e``."""

    factor: Floats | Sparse


@dataclass(frozen=True, eq=False)
class Samples:
    """Observation ``values[i]`` belongs to cost ``cost[i]``; every cost has at least one.

    They are sorted by cost and then from best to worst (independent ones) or by row (joint ones),
    and rows by their content, so the order in which the user held them does not matter. ``row[i]``
    numbers the joint observation that it is part of, from 0, and is -1 for an independent one.
    """

    values: Floats
    cost: Ints
    row: Ints


@dataclass(frozen=True, eq=False)
class Counts:
    successes: Ints
    trials: Ints  # at least 1


@dataclass(frozen=True, eq=False)
class Inputs:
    """All in the user's sense and in units of the measured quantity, block after block.

    Attributes:
        layouts: One for each uncertain thing, with any ``labels`` applied.
        estimate: Z. With samples or counts it is their mean unless the user gave another.
        scale: The model's coefficient is ``scale`` times the measured quantity. It may be
            negative, or zero (``stderr`` and ``cov`` then mark the cost as known).
        low, high: The range of each plug-in cost, as a coefficient (after ``scale``): from
            ``cost_bounds`` where given, and within what the model declares.
        bounded: Whether the user gave ``cost_bounds``.
    """

    layouts: tuple[Layout, ...]
    estimate: Floats
    noise: Independent | Correlated | Samples | Counts
    scale: Floats
    low: Floats
    high: Floats
    bounded: bool
