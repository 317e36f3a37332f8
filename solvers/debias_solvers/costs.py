"""Moves costs between the user's blocks and one flat array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias_solvers.adapters.base import CostBlock, listing
from debias_solvers.adapters.names import Names
from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError


def flatten(blocks: Sequence[CostBlock], data: Any, what: str) -> Floats:
    """Checked costs in the user's sense. ``None`` stands for those that the model holds."""
    if len(blocks) == 1:
        # uncertain=[c] invites costs=[values]. A plain list of numbers is the values themselves.
        wrapped = isinstance(data, list) and len(data) == 1 and blocks[0].layout.shape[:1] != (1,)
        data = data if wrapped and not np.isscalar(data[0]) else [data]
    elif data is None:
        data = [None] * len(blocks)
    elif not isinstance(data, list | tuple) or len(data) != len(blocks):
        names = listing([block.layout.name for block in blocks])
        raise DataError(f"{what} must be a list with one entry for each of {names}, in that order.")
    return np.concatenate([_checked(*pair, what) for pair in zip(blocks, data, strict=True)])


def restore(blocks: Sequence[CostBlock], flat: Floats) -> Any:
    """A copy shaped like the uncertain thing, or a list of them."""
    parts = np.split(flat + 0.0, np.cumsum([block.layout.size for block in blocks[:-1]], dtype=int))
    shaped = [block.layout.restore(part) for block, part in zip(blocks, parts, strict=True)]
    return shaped[0] if len(shaped) == 1 else shaped


def valid_range(blocks: Sequence[CostBlock]) -> tuple[Floats, Floats]:
    sizes = [block.layout.size for block in blocks]
    return np.repeat([b.low for b in blocks], sizes), np.repeat([b.high for b in blocks], sizes)


def _checked(block: CostBlock, data: Any, what: str) -> Floats:
    layout = block.layout
    if data is None and np.isnan(block.held).all():
        raise DataError(f"The model holds no values for {layout.name}. Pass them as {what}.")
    costs = block.held if data is None else layout.flatten(data, what)
    finite = np.isfinite(costs)
    valid = finite & (costs >= block.low) & (costs <= block.high)
    if not valid.all():
        k = int(np.argmin(valid))
        need = (
            f"The model is declared, or is convex, only for costs in [{block.low}, {block.high}]"
            if finite[k]
            else "Every cost must be a finite number"
        )
        raise DataError(f"{what}: {Names([layout])[k]} is {costs[k]}. {need}.")
    return costs
