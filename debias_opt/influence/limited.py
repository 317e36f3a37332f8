"""Refits under constraints that are built from the samples."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from debias_opt.influence.program import Limit, Recourse
from debias_solvers.adapters.loss.limits import Limits, tight
from debias_solvers.adapters.loss.structure import Owners, coupled, pooled_rows
from debias_solvers.arrays import Floats
from debias_solvers.errors import InfeasibleError, ModelError

Solution = TypeVar("Solution")

RETREAT = 1, 0.5, 0.25, 0.125  # shares of the way from all the samples to those of a refit


def solve_within(
    limits: Limits, solve: Callable[[Floats, Limit | None], Solution], weights: Floats
) -> Solution:
    """A limit that these weights put out of reach moves back toward that of all the samples."""
    for share in RETREAT if limits else ():
        moved = share * weights + (1 - share) * limits.model.weights
        with suppress(InfeasibleError):
            return solve(weights, partial(limits.applied, weights=moved))
    return solve(weights, None)


def check_limits(limits: Limits, owners: Owners, recourse: Recourse, x: Floats) -> None:
    """Refuse the limits that a refit cannot follow. ``owners`` are those of the loss alone."""
    model, form = limits.model, limits.model.form
    if len(limits.untraced) and tight(form, limits.untraced, x).any():
        raise ModelError(
            "A constraint is built from the same samples as loss, and it binds, but its terms "
            "cannot be matched with the samples. Give it a term for each sample, or move it into "
            "loss as a penalty."
        )
    if len(limits.pooled) and len(rows := pooled_rows(form, owners)):
        # A new sample's recourse minds its cost alone, so the limit must not ask for another.
        best = recourse.complete(x, np.arange(model.samples.size))
        costs, least = map(model.costs.at, (x, best))
        if model.weights @ (costs - least) > 1e-6 * (model.weights @ abs(costs)):
            raise coupled(form, rows[np.argmax(tight(form, rows, x))])
