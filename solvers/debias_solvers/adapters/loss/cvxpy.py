"""Reads a CVXPY problem and its per-sample loss with one compilation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.cvxpy.columns import sole_columns
from debias_solvers.adapters.cvxpy.refusals import not_dcp
from debias_solvers.adapters.cvxpy.snapshot import Snapshot
from debias_solvers.adapters.cvxpy.watch import Watched
from debias_solvers.adapters.loss import cvxpy_terms as terms
from debias_solvers.adapters.loss.curves import Curves, Layer, scaled_columns
from debias_solvers.adapters.loss.cvxpy_objective import Objective, as_vector
from debias_solvers.adapters.loss.cvxpy_score import Score
from debias_solvers.adapters.loss.model import (
    Costs,
    LossModel,
    Quadratic,
    per_observation,
    read_counts,
    refuse_probabilities,
)
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout


def read(problem: Any, loss: Any, counts: Any) -> LossModel:
    """Read ``problem`` as it is now, and leave it as it was."""
    snapshot = Snapshot()
    vector = as_vector(loss, "loss")
    samples = Layout("loss", (vector.size,))
    observed = read_counts(counts, samples)
    sense: Literal[1, -1] = -1 if isinstance(problem.objective, cp.Maximize) else 1
    whole = snapshot.copy(problem.objective.expr)
    minimised = whole if sense == 1 else -whole
    if not minimised.is_convex():
        raise not_dcp(problem.objective)
    vector = snapshot.copy(vector)
    for factor in vector.args if isinstance(vector, cp.multiply) else ():
        if factor.is_constant() and not sp.issparse(factor.value):
            refuse_probabilities(np.ravel(factor.value))
    objective = Objective(minimised, vector)

    variables = problem.variables()
    pieces = _Pieces(objective, samples.size)
    watched = [*variables, *pieces.watched()]
    compiled = Watched(objective.expression, problem.constraints, watched, pieces.stand_ins())
    columns, traced = compiled.kept, compiled.whole
    entry_columns = sole_columns(compiled.affine(variables)[0][:, columns])
    variable = np.full(len(columns) + 1, -1)
    variable[entry_columns] = np.repeat(np.arange(len(variables)), [v.size for v in variables])
    variable = variable[:-1]

    def weights(stand_in: Any) -> Floats:
        return traced.linear[compiled.columns(stand_in)]

    blocks, scales = [], []
    for each in objective.terms:
        found, sample = weights(each.stand_in), each.samples
        if each.whole:
            scales.append(abs(per_observation(found, observed, samples)).mean())
        entries = found * observed.sum() / observed[sample], (sample, np.arange(len(sample)))
        blocks.append(sp.csr_array(entries, shape=(samples.size, len(sample))))
    mix = sp.hstack(blocks, format="csr")
    scale, start = scales[0] if scales else abs(objective.multiple(mix)), mix.shape[1]
    mix.resize(samples.size, start + sum(stand_in.size for stand_in, _ in objective.norms))
    costs = pieces.costs(compiled, columns)
    quadratic = traced.quadratic
    certain = Quadratic.zero(len(columns))
    matrix = certain.matrix if quadratic is None else sp.csc_array(quadratic)[:, columns][columns]
    certain = Quadratic(traced.linear[columns], (matrix + matrix.T) / 2, traced.constant)
    penalty = Quadratic.zero(len(columns))
    priced = {variables[k].id for k in np.unique(variable[certain.linear != 0]) if k >= 0}
    for stand_in, norm in objective.norms:
        row = np.zeros((1, mix.shape[1]))
        row[0, start : (start := start + stand_in.size)] = weights(stand_in)
        term = costs.mixed(sp.csr_array(row)).total(np.ones(1))
        if np.ptp(weights(stand_in)) == 0 and priced.isdisjoint(v.id for v in norm.variables()):
            penalty += term
        else:
            certain += term

    names = [v.name() for v in variables] + ["auxiliary"]
    form = replace(compiled.form, sense=sense, column_names=[names[k] for k in variable])
    mixed = costs.mixed(mix)
    return LossModel(
        form=form,
        certain=certain,
        penalty=penalty,
        costs=mixed,
        curves=pieces.curves(compiled, columns, mix, mixed),
        samples=samples,
        counts=observed,
        scale=float(scale),
        variable=variable,
        variables=variables,
        binding=compiled.binding,
    )


def read_score(problem: Any, score: Any, samples: Layout | None) -> Score:
    return Score(problem, score)


class _Pieces:
    """The per-sample terms and the norms, one after another, as affine maps of their atoms."""

    def __init__(self, objective: Objective, n: int) -> None:
        self._objective = objective
        self._squares: list[tuple[Any, Any]] = []  # stand-in and base
        self._others: list[tuple[Any, Any, int]] = []  # stand-in, convex atom and its sign
        self._atoms: list[tuple[Any, Any]] = []
        self._outer = [terms.substitute(term.expression, self._swap) for term in objective.terms]
        in_loss = list(self._atoms)
        self._outer += [self._swap(norm) for _, norm in objective.norms]
        self._smoother = terms.Smoother()
        self._smooth: list[tuple[Any, Any]] = []
        for stand_in, atom in in_loss:
            # An atom that all samples have in common is best left to its epigraph.
            common = atom.size % n and len(in_loss) < n and not terms.is_square(atom)
            plain = terms.is_square(atom) and atom.args[0].is_affine()  # smooth as it stands
            if not (common or plain) and (smooth := self._smoother.smooth(atom)) is not None:
                self._smooth.append((stand_in, smooth))
        smoothed = {stand_in.id for stand_in, _ in self._smooth}
        self._rough = [(s, base) for s, base in self._squares if s.id not in smoothed]

    def _swap(self, atom: Any) -> Any:
        if (squares := terms.as_squares(atom)) is not None:
            return terms.substitute(squares, self._swap)
        stand_in = cp.Variable(atom.shape)
        self._atoms.append((stand_in, atom))
        if terms.is_square(atom):
            base = atom.args[0]
            self._squares.append((stand_in, base if base.is_convex() else -base))
        else:
            self._others.append((stand_in, atom, 1) if atom.is_convex() else (stand_in, -atom, -1))
        return stand_in

    def watched(self) -> list[Any]:
        return [
            *self._outer,
            *(piece[1] for piece in (*self._squares, *self._others, *self._smooth)),
            *(curve.argument for curve in self._smoother.curves),
        ]

    def stand_ins(self) -> list[Any]:
        pairs = *self._objective.norms, *self._atoms
        marked: list[Any] = [*self._objective.terms, *self._smoother.curves]
        return [*(pair[0] for pair in pairs), *(each.stand_in for each in marked)]

    def costs(self, compiled: Watched, columns: Ints) -> Costs:
        linear, offset = self._resolved(compiled, *compiled.affine(self._outer), self._others)
        factor, shift = compiled.affine([base for _, base in self._squares])
        loading = linear[:, compiled.columns(*[stand_in for stand_in, _ in self._squares])]
        costs = Costs(linear[:, columns], offset, loading, factor[:, columns], shift)
        if not all(np.isfinite(part).all() for part in (linear.data, offset, factor.data, shift)):
            raise ModelError("The data in loss are infinite. Use finite numbers.")
        return costs

    def curves(self, compiled: Watched, columns: Ints, mix: Sparse, costs: Costs) -> Curves:
        if not self._smooth:
            return Curves.of_squares(costs)
        smoothed = {stand_in.id for stand_in, _ in self._smooth}
        swaps = [other for other in self._others if other[0].id not in smoothed]
        swaps += [(*pair, 1) for pair in self._smooth]
        linear, offset = compiled.affine(self._outer)
        linear, offset = self._resolved(compiled, sp.csr_array(mix @ linear), mix @ offset, swaps)
        in_loss = np.bincount(linear.indices, minlength=linear.shape[1]) > 0
        rough = [(s, base) for s, base in self._rough if in_loss[compiled.columns(s)].any()]
        curves = [*self._smoother.curves, *(terms.Curve(*pair, "power", 2, 1) for pair in rough)]
        outputs = compiled.columns(*[curve.stand_in for curve in curves])
        inner, shift = compiled.affine([curve.argument for curve in curves])
        kinds = [(curve.depth, curve.function, curve.setting) for curve in curves]
        distinct = sorted(set(kinds))
        kind = np.repeat([distinct.index(k) for k in kinds], [c.stand_in.size for c in curves] or 0)
        layers = (Layer(f, p, np.flatnonzero(kind == k)) for k, (_, f, p) in enumerate(distinct))
        return Curves(
            linear[:, columns],
            offset,
            linear[:, outputs],
            inner[:, columns],
            inner[:, outputs],
            shift,
            tuple(layers),
        )

    @staticmethod
    def _resolved(
        compiled: Watched, linear: Sparse, offset: Floats, swaps: Sequence[tuple[Any, Any, int]]
    ) -> tuple[Sparse, Floats]:
        """An affine map, with each stand-in of ``swaps`` read as its signed expression."""
        if not swaps:
            return linear, offset
        signs = np.concatenate([np.full(s.size, float(sign)) for s, _, sign in swaps])
        loading = scaled_columns(linear[:, compiled.columns(*[s for s, _, _ in swaps])], signs)
        inner, shift = compiled.affine([expression for _, expression, _ in swaps])
        return sp.csr_array(linear + loading @ inner), offset + loading @ shift
