"""Reads a CVXPY problem at other values of its Parameters."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.quad_form import QuadForm

from debias_solvers.adapters import cvxpy as adapter
from debias_solvers.adapters.base import Reading
from debias_solvers.adapters.cvxpy.atoms import Atoms
from debias_solvers.adapters.cvxpy.compiler import LOCK
from debias_solvers.adapters.cvxpy.knowns import Holds, Knowns
from debias_solvers.adapters.cvxpy.objective import Objective
from debias_solvers.adapters.cvxpy.terms import Terms
from debias_solvers.adapters.cvxpy.tracer import Slots, Tracer
from debias_solvers.adapters.loss.parameters import (
    ParameterReader,
    Slopes,
    estimate_in_score,
    not_a_parameter,
    refused_value,
)
from debias_solvers.arrays import Floats
from debias_solvers.errors import ModelError
from debias_solvers.layout import Layout


class Parameters(ParameterReader):
    def __init__(self, problem: Any, parameters: Sequence[Any], score: Any) -> None:
        super().__init__(problem.parameters())
        in_score = _parameters_in(score) if isinstance(score, cp.Expression) else []
        for parameter in parameters:
            if not any(parameter is holder for holder in self._holders):
                raise not_a_parameter(str(parameter))
            if any(parameter is other for other in in_score):
                raise estimate_in_score(parameter.name())
        self._problem, self._parameters = problem, parameters
        self.layouts = [Layout(parameter.name(), parameter.shape) for parameter in parameters]
        self.variables = problem.variables()
        self._ids = {parameter.id for parameter in parameters}
        self._constraints = [each for each in problem.constraints if self._moves(each)]
        bounds = (bound for v in self.variables for bound in v.attributes["bounds"] or ())
        self._bounds = [b for b in bounds if isinstance(b, cp.Expression) and self._moves(b)]

    def slopes(
        self, values: Floats, reading: Reading, symmetric: Sequence[bool]
    ) -> dict[str, Slopes] | None:
        """One pass over the objective finds them in the usual case, with no further reading."""
        objective, limits = self._problem.objective, [*self._constraints, *self._bounds]
        if not limits:
            with self._as_made(), LOCK, suppress(ModelError):
                return _Traced(objective, self._parameters, reading).slopes()
        if any(map(self._is_bent, (objective, *limits))):
            return None
        return super().slopes(values, reading, symmetric)

    def _moves(self, part: Any) -> bool:
        return any(parameter.id in self._ids for parameter in part.parameters())

    def _is_bent(self, node: Any) -> bool:
        """Whether numbers come from a function like ``abs(mean)``, whose kink a probe may miss."""
        if not self._moves(node):
            return False
        if isinstance(node, Atom) and not isinstance(node, AffAtom) and node.is_constant():
            return True
        return any(map(self._is_bent, node.args))

    def _assign(self, values: Sequence[Floats]) -> None:
        for parameter, value in zip(self._parameters, values, strict=True):
            try:
                parameter.value = value.reshape(parameter.shape)
            except ValueError as error:
                raise refused_value(parameter.name(), error) from error

    def _read(self) -> Reading:
        """The binding also serves other values, so it must not clip to a bound that moves."""
        reading = adapter.read(self._problem, self.variables, self._constraints)
        if self._bounds:
            binding: Any = reading.binding
            binding.bounds = -np.inf, np.inf
        return reading


def _parameters_in(node: Any) -> list[Any]:
    """CVXPY's own list also has those in the bounds of its Variables."""
    if isinstance(node, cp.Parameter):
        return [node]
    return [each for arg in node.args if arg.parameters() for each in _parameters_in(arg)]


class _Traced(Objective):
    """Follows the parameters into the costs of Variables, and the matrices of their ``quad_form``.

    It raises ``ModelError`` where they stand anywhere else.
    """

    def __init__(self, objective: Any, parameters: Sequence[Any], reading: Reading) -> None:
        binding: Any = reading.binding
        self._columns, self._n = binding.columns, reading.form.n_columns
        self._pairs: list[Slopes] = []
        knowns = Knowns(parameters)
        super().__init__(objective, parameters, knowns, Atoms(knowns), Slots(binding.variables))

    def slopes(self) -> dict[str, Slopes]:
        loading = self.linear().loading.tocoo()
        column = self._columns[loading.col]
        kept = column >= 0
        found = {"linear": Slopes(column[kept], loading.row[kept], self.sense * loading.data[kept])}
        if self._pairs:
            found["quadratic"] = Slopes(*map(np.concatenate, zip(*self._pairs, strict=True)))
        return found

    def _stop_in_head(self, node: Any, terms: Terms) -> None:
        if not self._knowns.holds(node) & Holds.COSTS:
            return
        if not (isinstance(node, QuadForm) and isinstance(node.args[0], cp.Variable)):
            return super()._stop_in_head(node, terms)
        x, matrix = node.args
        tracer = Tracer(self._knowns, self._atoms, self.costs, self._stop_in_cost)
        tracer.trace(matrix, Terms.each(matrix.size, weight=self.sense * terms.weight.sum()))
        pair, entry, slope = tracer.terms()
        i, j = self._columns[self._slots.span(x)][np.array(np.divmod(pair, x.size))]
        kept = (i >= 0) & (j >= 0)
        for place in (i * self._n + j, j * self._n + i):
            self._pairs.append(Slopes(place[kept], entry[kept], slope[kept]))

    def _stop_in_decision(self, node: Any, terms: Terms) -> None:
        self._stop_in_cost(node, terms)
