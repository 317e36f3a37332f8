"""The shape and labels of an uncertain thing, and the way between users' data and flat arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from debias_solvers.arrays import Floats


@dataclass(frozen=True, eq=False)
class Layout:
    """``labels`` has one label for each entry in C order, or is None where the model has none.

    A Pyomo component over a full product of sets has that product's shape and tuple labels.
    """

    name: str
    shape: tuple[int, ...]
    labels: Sequence[Hashable] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flatten(self, data: Any, what: str) -> Floats:
        """Users' data as a flat array; ``what`` names the argument in errors."""
        return np.broadcast_to(np.asarray(data, dtype=float), self.shape).flatten()

    def restore(self, flat: Floats) -> Any:
        """An array of this shape, or a Series where there are labels."""
        return flat.reshape(self.shape)
