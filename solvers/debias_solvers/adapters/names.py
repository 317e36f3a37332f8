"""Names for columns and rows, built only when a message needs one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from debias_solvers.arrays import Ints
from debias_solvers.layout import Layout


class Names(Sequence[str]):
    """``x[1,2]`` for each entry of each layout in turn. It pickles if the labels do.

    Position k is entry ``order[k]`` of that listing, where an order is given.
    """

    def __init__(self, layouts: Iterable[Layout], order: Ints | None = None) -> None:
        self._layouts = tuple(layouts)
        self._starts = np.cumsum([0, *(layout.size for layout in self._layouts)])
        self._order = range(self._starts[-1]) if order is None else order

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[k] for k in range(len(self))[position]]
        entry = self._order[position]
        which = np.searchsorted(self._starts, entry, side="right") - 1
        layout, within = self._layouts[which], int(entry - self._starts[which])
        if not layout.shape:
            return layout.name
        labels = layout.labels
        key = np.unravel_index(within, layout.shape) if labels is None else labels[within]
        return f"{layout.name}[{','.join(map(str, key)) if isinstance(key, tuple) else key}]"
