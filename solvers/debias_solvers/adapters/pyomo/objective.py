"""Splits the objective into the exposure to the uncertain costs and the certain rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from debias_solvers.adapters.base import CostBlock
from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.costs import Uncertain, candidates, not_in_objective
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial, cost_symbol
from debias_solvers.adapters.pyomo.quadratics import hessian, quadratic_terms
from debias_solvers.adapters.pyomo.refusals import not_finite
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError


@dataclass(frozen=True, eq=False)
class Terms:
    """``r'(exposure x + offset) + (linear + cross)'x + x'(quadratic)x/2 + constant``.

    It is in the user's sense, over the expander's costs and columns. ``linear`` is written so by
    the user, and ``cross`` comes of multiplying out, like the -2t of ``(x - t)**2``.
    """

    exposure: Sparse
    offset: Floats
    linear: Floats
    cross: Floats
    quadratic: Sparse
    constant: float


def split(polynomial: Polynomial, expander: Expander, owner: Any) -> Terms:
    """Sort an objective's terms by kind. Call it once the expander has met every column."""
    n, n_costs = len(expander.variables), len(expander.costs)
    low, high, weights = quadratic_terms(polynomial, owner)
    symbols = np.array(polynomial.symbols, dtype=np.int64)
    coefficients = np.array(polynomial.coefficients, dtype=float)
    if not np.isfinite(np.r_[weights, coefficients, polynomial.constant]).all():
        raise not_finite(owner)
    for k in np.flatnonzero((high < ONE) & (weights != 0)):
        one, other = (expander.costs[cost_symbol(s)].name for s in (low[k], high[k]))
        raise ModelError(
            f"{describe(owner)} multiplies the uncertain '{one}' by the uncertain '{other}', but "
            "it must be linear in the uncertain costs. Make the whole coefficient one uncertain "
            "Param, or pass the variable as uncertain=."
        )

    def total(index: Any, values: Floats, where: Any, size: int) -> Floats:
        return np.bincount(index[where], values[where], size).astype(float)

    exposed, curved = (low < ONE) & (high > ONE), low > ONE
    exposure = sparse.csr_array(
        (weights[exposed], (-2 - low[exposed], high[exposed])), shape=(n_costs, n)
    )
    exposure.eliminate_zeros()
    return Terms(
        exposure=exposure,
        offset=total(-2 - symbols, coefficients, symbols < ONE, n_costs)
        + total(-2 - low, weights, (low < ONE) & (high == ONE), n_costs),
        linear=total(symbols, coefficients, symbols > ONE, n),
        cross=total(high, weights, (low == ONE) & (high > ONE), n),
        quadratic=hessian(low[curved], high[curved], weights[curved], n),
        constant=polynomial.constant + float(weights[(low == ONE) & (high == ONE)].sum()),
    )


def symbols_of(uncertain: list[Uncertain]) -> tuple[list[Any], list[Any]]:
    """The expander's costs and exposed variables."""
    return (
        [entry for item in uncertain if item.is_param for entry in item.entries],
        [entry for item in uncertain if not item.is_param for entry in item.entries],
    )


def expose(
    polynomial: Polynomial, expander: Expander, uncertain: list[Uncertain], objective: Any
) -> tuple[Terms, tuple[CostBlock, ...]]:
    """Move the coefficients on uncertain Vars into the exposure, with a block for each item."""
    terms = split(polynomial, expander, objective)
    linear, cross = terms.linear.copy(), terms.cross.copy()
    written = np.isin(np.arange(len(linear)), polynomial.symbols) | (cross != 0)  # zeros count
    blocks, rows, offsets = [], [], []
    next_cost = next_column = 0
    for item in uncertain:
        size = item.layout.size
        if item.is_param:
            span = slice(next_cost, next_cost := next_cost + size)
            blocks.append(item.param_block())
            rows.append(terms.exposure[span])
            offsets.append(terms.offset[span])
            if not (rows[-1].nnz or offsets[-1].any()):
                _require_mention(item, objective)
            continue
        span = slice(next_column, next_column := next_column + size)
        if terms.exposure[:, span].nnz:
            raise ModelError(
                f"The coefficients on {describe(item.component)} hold a Param that is listed as "
                "uncertain too. Pass only one of the two as uncertain=."
            )
        # Beside costs of its own, what a variable gets from a risk or penalty term is certain.
        source = linear if linear[span].any() else cross
        absent = polynomial.degree > 0 and not written[span].any()
        blocks.append(CostBlock(item.layout, source[span].copy(), absent=absent))
        source[span] = 0
        rows.append(sparse.eye_array(size, len(linear), k=span.start, format="csr"))
        offsets.append(np.zeros(size))
    exposure, offset = sparse.vstack(rows, format="csr"), np.concatenate(offsets)
    return replace(terms, exposure=exposure, offset=offset, linear=linear, cross=cross), (*blocks,)


def _require_mention(item: Uncertain, objective: Any) -> None:
    """A Param may have no exposure because its variables are fixed at zero."""
    owners = {id(entry.parent_component()) for entry in item.entries if entry is not None}
    if owners.isdisjoint(map(id, candidates(objective)[0])):
        raise not_in_objective(item.component, objective)
