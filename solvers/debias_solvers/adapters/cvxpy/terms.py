"""Weighted entries of one expression, on their way from the root of a tree to its leaves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import SizeError

MAX_TERMS = 50_000_000  # from one operation


class Terms(NamedTuple):
    """Output ``row[k]`` takes ``weight[k]`` times entry ``entry[k]``, counted in C order."""

    row: Ints
    entry: Ints
    weight: Floats

    @classmethod
    def each(cls, size: int, first_row: int = 0, weight: float = 1.0) -> Terms:
        """A row for every entry."""
        entry = np.arange(size)
        return cls(entry + first_row, entry, np.full(size, weight))

    @classmethod
    def joined(cls, parts: list[Terms], node: Any) -> Terms:
        """All the terms that have reached ``node``."""
        if len(parts) == 1:
            return parts[0]
        check_size(sum(len(part.row) for part in parts))
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.merged(node.size) if node.args else whole

    def at(self, entry: Ints) -> Terms:
        return Terms(self.row, entry, self.weight)

    def where(self, kept: Any) -> Terms:
        return Terms(self.row[kept], self.entry[kept], self.weight[kept])

    def times(self, factor: Floats) -> Terms:
        scaled = Terms(self.row, self.entry, self.weight * factor)
        return scaled if len(factor) < 2 or factor.all() else scaled.where(scaled.weight != 0)

    def repeated(self, counts: int | Ints) -> tuple[Ints, Floats]:
        """Rows and weights with ``counts`` copies of each term."""
        check_size(counts * len(self.row) if isinstance(counts, int) else int(counts.sum()))
        return self.row.repeat(counts), self.weight.repeat(counts)

    def merged(self, size: int) -> Terms:
        """One term for each pair of a row and one of ``size`` entries."""
        if len(self.row) < 2 or is_increasing(key := self.row * size + self.entry):
            return self
        key, group = np.unique(key, return_inverse=True)
        return Terms(key // size, key % size, np.bincount(group, self.weight).astype(float))


def check_size(n_terms: int) -> None:
    if n_terms > MAX_TERMS:
        raise SizeError(
            f"One operation in the model expands to {n_terms:,} coefficients, and the limit is "
            f"{MAX_TERMS:,}. Where a sum or product is used many times, give it a Variable of its "
            "own and an equality constraint."
        )


def is_increasing(keys: Ints) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def pick(array: Any, entry: Ints) -> Any:
    """Entries in C order, without copying a large view for the sake of a few."""
    return array.flat[entry] if 8 * len(entry) < array.size else array.ravel()[entry]
