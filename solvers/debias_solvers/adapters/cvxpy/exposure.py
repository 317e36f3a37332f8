"""Assembles the exposure ``y = Mx + d`` from a compiled objective with stand-ins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import CostBlock
from debias_solvers.adapters.cvxpy.compiler import Compiled
from debias_solvers.adapters.cvxpy.costs import declared_range, entry_map, held_costs
from debias_solvers.adapters.cvxpy.objective import Product
from debias_solvers.adapters.cvxpy.snapshot import show
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout

Exposed = tuple[CostBlock, Sparse, Floats]  # a block with its rows of M and d


def coefficients(compiled: Compiled, stand_in: Any) -> Floats:
    """The minimised objective's coefficients on a stand-in."""
    if not compiled.has(stand_in):
        return np.zeros(stand_in.size)
    return compiled.linear[compiled.columns(stand_in)]


def expose_variable(compiled: Compiled, variable: Any, stand_in: Any, sense: int) -> Exposed:
    held = sense * coefficients(compiled, stand_in) + 0.0
    return CostBlock(Layout(variable.name(), variable.shape), held), *compiled.affine([variable])


class Bilinear:
    """All products as ``a'Wb``, with cost factors ``a = Jc + a0`` and decisions ``b = Bx + b0``.

    So the costs c multiply ``J'Wb``, and ``a0'Wb`` is certain. Where an entry of b is convex, B
    reads it from an epigraph column, which equals it only while its multiplier is non-negative.
    """

    def __init__(self, compiled: Compiled, products: Sequence[Product]) -> None:
        self._compiled = compiled
        self._products = products
        self._jacobian, cost_offset = compiled.affine([p.cost for p in products])
        self._matrix, self._offset = compiled.affine([p.decision for p in products])
        self._owner = np.repeat(np.arange(len(products)), [p.decision.size for p in products])
        self._convex = np.array([not p.decision.is_affine() for p in products], bool)[self._owner]

        terms, n_factors, n_decisions = [(np.arange(0), np.arange(0), np.zeros(0))], 0, 0
        for product in products:
            i, j, w = product.terms(coefficients(compiled, product.stand_in))
            terms.append((i + n_factors, j + n_decisions, w))
            n_factors += product.cost.size
            n_decisions += product.decision.size
        i, j, w = map(np.concatenate, zip(*terms, strict=True))
        self._weights = sp.csr_array((w, (i, j)), shape=(n_factors, n_decisions))

        certain = cost_offset @ self._weights
        self._refuse(np.flatnonzero(self._convex & (certain < 0)))
        self.linear: Floats = certain @ self._matrix
        self.constant = float(certain @ self._offset)

    def expose(self, parameter: Any, stand_in: Any, sense: int) -> Exposed:
        columns = self._compiled.columns(stand_in)
        loading = (self._jacobian[:, columns].T @ self._weights).tocsr()
        alone = self._compiled.linear[columns]  # terms such as sum(c), which hold no variable
        if (entries := entry_map(parameter)) is not None:
            loading, alone = (entries.T @ loading).tocsr(), alone @ entries

        low, high = declared_range(parameter)
        curved = self._convex[loading.indices] & (loading.data != 0)
        rising = loading.data[curved] > 0
        if rising.any():
            self._refuse(loading.indices[curved][~rising])
            low = max(low, 0.0)
        elif curved.any():
            high = min(high, 0.0)
        held = held_costs(parameter)
        if low >= high and curved.any():
            self._refuse(loading.indices[curved])
        block = CostBlock(Layout(parameter.name(), parameter.shape), held, low, high)
        return block, sense * (loading @ self._matrix), sense * (loading @ self._offset + alone)

    def _refuse(self, entries: Any) -> None:
        if len(entries):
            raise ModelError(
                f"The term {show(self._products[self._owner[entries[0]]].node)} does not keep the "
                "problem convex (DCP) over the range of its uncertain cost. Let one non-negative "
                "Parameter multiply convex terms to minimise, or concave terms to maximise."
            )
