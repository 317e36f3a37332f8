"""Dicts of scalars in ``uncertain``, each of which counts as one thing, labelled by its keys."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from debias_solvers.adapters.base import CostBlock, Reading
from debias_solvers.errors import ModelError
from debias_solvers.labels import leaves
from debias_solvers.layout import Layout


class Groups:
    """``members`` is ``uncertain`` as an adapter takes it: None, or a flat list."""

    def __init__(self, uncertain: Any) -> None:
        several = isinstance(uncertain, list | tuple | ValuesView | Iterator)
        self._keys: list[list[Hashable] | None] = []
        members = []
        for thing in uncertain if several else [uncertain]:
            keys, values = None, [thing]
            if isinstance(thing, Mapping) and thing:
                keys, values = leaves(thing, lambda _, value: isinstance(value, Mapping))
            self._keys.append(keys)
            members += values
        self.members = None if uncertain is None else members

    def joined(self, reading: Reading) -> Reading:
        """The reading of ``members``, with one block for each thing as the user gave it."""
        read = iter(reading.blocks)
        blocks = (
            next(read) if keys is None else _joined(list(islice(read, len(keys))), keys)
            for keys in self._keys
        )
        return replace(reading, blocks=tuple(blocks))


def _joined(blocks: Sequence[CostBlock], keys: list[Hashable]) -> CostBlock:
    if not blocks:
        raise ModelError("A dict in uncertain= holds only empty dicts. Leave it out.")
    first = blocks[0]
    for block in blocks:
        if block.layout.size > 1:
            raise ModelError(
                f"A dict in uncertain= takes scalars, but {block.layout.name} has shape "
                f"{block.layout.shape}. Pass such things in a list."
            )
        if (block.low, block.high) != (first.low, first.high):
            raise ModelError(
                f"{first.layout.name} and {block.layout.name} share a dict in uncertain=, but "
                "their costs have different signs or domains. Pass a list of two dicts."
            )
    return replace(
        first,
        layout=Layout("costs", (len(keys),), keys),
        held=np.concatenate([block.held for block in blocks]),
        absent=all(block.absent for block in blocks),
    )
