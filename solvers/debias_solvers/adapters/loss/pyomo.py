"""Reads a Pyomo model whose per-sample loss is linear or convex quadratic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from pyomo.core import Expression, Reference, Var, is_fixed, value
from pyomo.core.expr.numeric_expr import ProductExpression

from debias_solvers.adapters.convexity import ROUNDING
from debias_solvers.adapters.loss.curves import Curves
from debias_solvers.adapters.loss.model import (
    Costs,
    LossModel,
    Quadratic,
    per_observation,
    read_counts,
    refuse_probabilities,
)
from debias_solvers.adapters.loss.pyomo_objective import spelled_out, without_penalty
from debias_solvers.adapters.pyomo import assemble, sense_of
from debias_solvers.adapters.pyomo.components import (
    as_component,
    belongs_to,
    describe,
    entries_of,
    layout_of,
)
from debias_solvers.adapters.pyomo.constraints import Constraints
from debias_solvers.adapters.pyomo.expander import Expander
from debias_solvers.adapters.pyomo.objective import split
from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial
from debias_solvers.adapters.pyomo.refusals import not_finite
from debias_solvers.adapters.pyomo.structure import checked_objective
from debias_solvers.arrays import Floats, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout


def read(model: Any, loss: Any, counts: Any) -> LossModel:
    """Read ``model`` as it is now, and leave it as it was."""
    objective = checked_objective(model)
    loss = _as_indexed(loss)
    samples, entries = _entries(model, loss, "loss")
    observed, sense = read_counts(counts, samples), sense_of(objective)
    # While the objective is read, each entry of the loss is a symbol whose coefficient we want.
    symbolic = Expander(entries)
    try:
        outside = symbolic.expand(objective.expr, objective)
    except ModelError as error:
        if "uncertain" not in str(error):
            raise
        raise _not_linear(objective) from None
    if symbolic.first_cost(_curved_part(outside)) is not None:
        raise _not_linear(objective)
    expander = Expander((), symbolic.variables)
    expander.fixed += symbolic.fixed
    polynomials = [expander.expand(entry, entry) for entry in entries]
    bodies: list[Any] = [getattr(entry, "expr", None) for entry in entries]
    if all(isinstance(b, ProductExpression) and is_fixed(b.args[0]) for b in bodies):
        refuse_probabilities(np.array([value(body.args[0]) for body in bodies], dtype=float))
    constraints = Constraints(expander)
    constraints.read(model)
    symbolic.variables = expander.variables
    terms = split(outside, symbolic, objective)
    form, binding = assemble(model, objective, terms, constraints, expander)
    costs, weights = _costs(polynomials, entries, form.n_columns), sense * terms.offset
    matrix = sp.csc_array((form.n_columns,) * 2) if form.quadratic is None else form.quadratic
    rest = Quadratic(form.linear, matrix, form.constant)
    if not weights.any():
        weights, rest = spelled_out(rest, costs, observed / observed.sum())
    scales = per_observation(weights, observed, samples)
    costs = costs.mixed(sp.diags_array(scales, format="csr"))
    if (costs.loading.data < 0).any():
        raise ModelError(
            f"{describe(loss)} makes the model non-convex. Each entry must be convex where it is "
            "minimised and concave where it is maximised: check the signs of its quadratic terms."
        )

    variables = [v for v in _components(expander.variables) if belongs_to(v, model)]
    place = {id(variable): k for k, variable in enumerate(variables)}
    variable = np.array(
        [place.get(id(v.parent_component()), -1) for v in expander.variables], dtype=int
    )
    certain, penalty = without_penalty(rest, form)
    return LossModel(
        form=form,
        certain=certain,
        penalty=penalty,
        costs=costs,
        curves=Curves.of_squares(costs),
        samples=samples,
        counts=observed,
        scale=float(abs(scales).mean()),
        variable=variable,
        variables=variables,
        binding=binding,
    )


def read_score(
    model: Any, score: Any, samples: Layout | None
) -> Callable[[Mapping[Any, Any]], Floats]:
    """A function from the variables' values to the entries of a score, in ``samples``' order."""
    layout, entries = _entries(model, _as_indexed(score), "score")
    if samples is not None and layout.labels is not None:
        labelled = dict(zip(layout.labels, range(layout.size), strict=True))
        entries = [entries[int(k)] for k in samples.flatten(labelled, "score")]
    expander = Expander()
    polynomials = [expander.expand(entry, entry) for entry in entries]
    costs = _costs(polynomials, entries, len(expander.variables))
    owners = _components(expander.variables)
    flat = [entry for owner in owners for entry in entries_of(owner, layout_of(owner))]
    place = {id(entry): k for k, entry in enumerate(flat)}
    chosen = np.array([place[id(variable)] for variable in expander.variables], dtype=int)
    return lambda values: costs.at(
        np.concatenate([np.zeros(0), *(np.ravel(values[owner]) for owner in owners)])[chosen]
    )


def _as_indexed(thing: Any) -> Any:
    """A list or a dict of single Expressions or Vars, or a slice, as one indexed component."""
    items = thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list) else ()
    kinds = {getattr(item, "ctype", None) for item in items}
    if kinds in ({Expression}, {Var}) and not any(item.is_indexed() for item in items):
        return Reference(thing)
    return as_component(thing)


def _components(entries: Sequence[Any]) -> list[Any]:
    return list({id(v): v for v in (entry.parent_component() for entry in entries)}.values())


def _affine_rows(rows: Sequence[Polynomial], n_columns: int) -> tuple[Sparse, Floats]:
    starts = np.cumsum([0, *(len(row.symbols) for row in rows)])
    symbols = np.fromiter(chain.from_iterable(row.symbols for row in rows), int)
    values = np.fromiter(chain.from_iterable(row.coefficients for row in rows), float)
    matrix = sp.csr_array((values, symbols, starts), shape=(len(rows), n_columns))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix, np.array([row.constant for row in rows], dtype=float)


def _entries(model: Any, thing: Any, what: str) -> tuple[Layout, list[Any]]:
    if getattr(thing, "ctype", None) not in (Expression, Var):
        raise ModelError(
            f"{what} must be a Pyomo Expression or Var that is indexed by sample, but is a "
            f"{type(thing).__name__}. Declare it as Expression(model.samples, rule=...), or pass "
            "a slice of blocks, such as model.scenario[:].cost."
        )
    layout = layout_of(thing)
    entries = entries_of(thing, layout)
    if not belongs_to(thing, model):
        raise ModelError(f"{describe(thing)} is not in this model. Pass the model's own {what}.")
    if len(layout.shape) > 1:
        raise ModelError(
            f"{describe(thing)} has {len(layout.shape)} index sets, but must have one entry for "
            "each sample. Sum over the other sets in an Expression that is indexed by sample."
        )
    return layout, entries


def _not_linear(objective: Any) -> ModelError:
    return ModelError(
        f"loss stands inside a nonlinear term of {describe(objective)}. Pass the whole per-sample "
        "term as loss, and build the objective from its sum or mean."
    )


def _curved_part(polynomial: Polynomial) -> Polynomial:
    """The products of two symbols, and the squares."""
    part = Polynomial()
    pairs = [p for p in zip(polynomial.first, polynomial.second, strict=True) if ONE not in p]
    part.first, part.squares = [symbol for pair in pairs for symbol in pair], polynomial.squares
    return part


def _costs(polynomials: Sequence[Polynomial], entries: Sequence[Any], n_columns: int) -> Costs:
    bases: list[Polynomial] = []
    plain: dict[tuple[int, float, float], int] = {}  # squares of one column, which samples share
    rows, squares, sizes, affine = [], [], [], []
    for row, polynomial in enumerate(polynomials):
        rest, pairs = _factored(polynomial)
        affine.append(rest)
        for size, base in pairs:
            square = len(bases)
            if len(base.symbols) == 1:
                key = base.symbols[0], base.coefficients[0], base.constant
                square = plain.setdefault(key, square)
            if square == len(bases):
                bases.append(base)
            rows.append(row)
            squares.append(square)
            sizes.append(size)
    loading = sp.csr_array((sizes, (rows, squares)), shape=(len(affine), len(bases)), dtype=float)
    linear, offset = _affine_rows(affine, n_columns)
    factor, shift = _affine_rows(bases, n_columns)
    sums = abs(linear).sum(axis=1) + offset + loading @ (abs(factor).sum(axis=1) + shift)
    for k in np.flatnonzero(~np.isfinite(sums)).tolist():
        raise not_finite(entries[k])
    return Costs(linear, offset, loading, factor, shift)


def _factored(polynomial: Polynomial) -> tuple[Polynomial, list[tuple[float, Polynomial]]]:
    """The affine part, and weighted squares that all have one sign if it is convex or concave."""
    signs = {size > 0 for size, _ in polynomial.squares}
    if not polynomial.weights and len(signs) < 2:
        return polynomial, polynomial.squares
    whole = Polynomial()
    whole.add(1.0, polynomial)
    for size, base in polynomial.squares:
        whole.add_product(size, base, base)
    used, local = np.unique([ONE, *whole.first, *whole.second], return_inverse=True)
    matrix = np.zeros((len(used), len(used)))
    np.add.at(matrix, tuple(local[1:].reshape(2, -1)), whole.weights)
    matrix = (matrix + matrix.T) / 2
    symbols = used[1:].tolist()
    whole.constant += matrix[0, 0]
    whole.symbols += symbols
    whole.coefficients += (2 * matrix[0, 1:]).tolist()
    if not np.isfinite(matrix).all():
        return Polynomial(np.nan), []
    unit = np.sqrt(abs(matrix.diagonal()[1:]))
    unit[unit == 0] = 1
    sizes, axes = np.linalg.eigh(matrix[1:, 1:] / np.outer(unit, unit))
    pairs = []
    for k in np.flatnonzero(abs(sizes) > ROUNDING * abs(sizes).max(initial=0)):
        base = Polynomial()
        base.symbols, base.coefficients = symbols, (axes[:, k] * unit).tolist()
        pairs.append((float(sizes[k]), base))
    return whole, pairs
