"""Follows expressions down through their affine atoms, and gathers the result as a matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.knowns import Knowns, dense
from debias_solvers.adapters.cvxpy.terms import Terms, pick
from debias_solvers.arrays import Floats, Ints, Sparse


class Slots:
    """Numbers the entries of the things at which tracing stops: leaves, and nonlinear atoms."""

    def __init__(self, things: Iterable[Any]) -> None:
        self.first: dict[Any, int] = {}
        self.size = 0
        for thing in things:
            self.add(thing)

    def add(self, thing: Any) -> None:
        if thing not in self.first:
            self.first[thing] = self.size
            self.size += thing.size

    def span(self, thing: Any) -> slice:
        return slice(self.first[thing], self.first[thing] + thing.size)

    def owner(self, slot: int) -> Any:
        return next(thing for thing in self.first if slot < self.span(thing).stop)


class Tracer:
    """Gathers rows ``matrix @ slots + offset``.

    ``stop(node, terms)`` is called for whatever is neither affine, a slot nor numbers. It may
    ``keep`` the node, pass the terms on, or refuse.
    """

    def __init__(
        self, knowns: Knowns, atoms: Atoms, slots: Slots, stop: Callable[[Any, Terms], None]
    ) -> None:
        self._knowns, self._atoms, self._slots, self._stop = knowns, atoms, slots, stop
        self._firsts = [0]
        self._rows: list[Ints] = [np.arange(0)]
        self._columns: list[Ints] = [np.arange(0)]
        self._weights: list[Floats] = [np.zeros(0)]
        self._offset_rows: list[Ints] = [np.arange(0)]
        self._offsets: list[Floats] = [np.zeros(0)]

    def trace(self, root: Any, terms: Terms) -> None:
        """Level by level, so that a node under many others, as in ``sum(sum(X))``, is met once."""
        level = {root: [terms]}
        while level:
            below: dict[Any, list[Terms]] = {}
            for node in list(level):
                for arg, handed in self._visit(node, Terms.joined(level.pop(node), node)):
                    below.setdefault(arg, []).append(handed)
            level = below

    def _visit(self, node: Any, terms: Terms) -> Sequence[tuple[Any, Terms]]:
        if not len(terms.row):
            return ()
        if not node.args and node in self._slots.first:
            self.keep(node, terms)
        elif type(node) is cp.Constant or not self._knowns.holds(node):
            self.add(terms.row, terms.weight * pick(dense(self._knowns.value(node)), terms.entry))
        elif (handed := self._atoms.hand_down(node, terms)) is not None:
            return handed
        else:
            self._stop(node, terms)
        return ()

    def keep(self, node: Any, terms: Terms) -> None:
        """Record terms on the slots of ``node``."""
        self._slots.add(node)
        first = self._slots.first[node]
        self._firsts.append(first)
        self._rows.append(terms.row)
        self._columns.append(terms.entry + first if first else terms.entry)
        self._weights.append(terms.weight)

    def add(self, rows: Ints, offsets: Floats) -> None:
        self._offset_rows.append(rows)
        self._offsets.append(offsets)

    def terms(self) -> Terms:
        """All that was kept, with the slots as its entries."""
        rows, columns = np.concatenate(self._rows), np.concatenate(self._columns)
        return Terms(rows, columns, np.concatenate(self._weights))

    def offsets(self, n_rows: int) -> Floats:
        rows, offsets = np.concatenate(self._offset_rows), np.concatenate(self._offsets)
        return np.bincount(rows, offsets, n_rows).astype(float, copy=False)

    def result(self, n_rows: int) -> tuple[Sparse, Floats]:
        """To be called once all tracers that share the slots have finished."""
        # In the order of their slots, the parts mostly leave SciPy nothing to sort.
        order = sorted(range(len(self._firsts)), key=self._firsts.__getitem__)
        weights = np.concatenate([self._weights[k] for k in order])
        index = sp.get_index_dtype(maxval=max(n_rows, self._slots.size, len(weights)))
        places = tuple(
            np.concatenate([parts[k] for k in order], dtype=index)
            for parts in (self._rows, self._columns)
        )
        matrix = sp.csr_array((weights, places), shape=(n_rows, self._slots.size))
        matrix.eliminate_zeros()
        return matrix, self.offsets(n_rows)
