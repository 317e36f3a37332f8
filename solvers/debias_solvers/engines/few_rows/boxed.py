"""Linear programs with bounded columns and a few rows, down to top-k and no rows at all."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from debias_solvers.arrays import Floats, Ints
from debias_solvers.engines.base import Optimum
from debias_solvers.engines.few_rows.core import SMALL_COLUMNS, Program
from debias_solvers.engines.few_rows.linear import Linear, Margins, State
from debias_solvers.engines.few_rows.parametric import Basis, Trace
from debias_solvers.engines.few_rows.structure import Structure, find_structure
from debias_solvers.form import StandardForm
from debias_solvers.options import SolverOptions

BATCH_ENTRIES = 2**18  # of the costs that are solved together
LARGEST_BATCH = 64
MOST_SMALL_ROWS = 10  # a small model with more is quicker in HiGHS
THREADED_COLUMNS = 50_000  # with fewer, most of a solve is spent in Python


class FewRows(Linear):
    """Every solve starts cold, and the members of a batch are solved together."""

    name = "few-rows"

    def __init__(self, form: StandardForm, options: SolverOptions, structure: Structure) -> None:
        super().__init__(form, options, structure)
        self.releases_gil = form.n_columns >= THREADED_COLUMNS
        tidy, matrix = structure.tidy, structure.matrix
        self._shifted = bool(tidy.lower.any())
        least = matrix @ tidy.lower
        self._program = Program.between(
            matrix, tidy.upper - tidy.lower, structure.low - least, structure.high - least
        )

    @classmethod
    def detect(cls, form: StandardForm, options: SolverOptions) -> Self | None:
        structure = None if form.curved else find_structure(form)
        if structure is None or len(structure.groups.rows) or not cls._suits(form, structure):
            return None
        crowded = len(structure.rows) > MOST_SMALL_ROWS and form.n_columns <= SMALL_COLUMNS
        return None if crowded else cls(form, options, structure)

    def solve(self, costs: Floats) -> Optimum:
        return next(self.solve_batch([costs]))

    def solve_batch(self, batch: Iterable[Floats]) -> Iterator[Optimum]:
        n, tidy, stream = self.form.n_columns, self._structure.tidy, map(np.array, batch)
        count = min(BATCH_ENTRIES // n + 1, LARGEST_BATCH)
        while chunk := list(itertools.islice(stream, count)):
            vertices = self._program.solve(self._padded(chunk))
            for k, costs in enumerate(chunk):
                self.solves += 1
                vertex = vertices.member(k)
                if not vertex.optimal:
                    yield self._hand_over(costs)
                    continue
                x = vertex.x[:n]
                if self._shifted:
                    x = np.where(x == self._program.width[:n], tidy.upper, tidy.lower + x)
                yield self._optimum(costs, x, State(vertex.duals, vertex))

    def _padded(self, chunk: list[Floats]) -> Floats:
        """The column costs, and zero for the slacks."""
        padded = np.zeros((len(chunk), len(self._program.width)))
        for row, costs in zip(padded, chunk, strict=True):
            row[: self.form.n_columns] = self.form.column_costs(costs)
        return padded

    def _margins(self, at: Optimum) -> Margins:
        structure, tidy, duals = self._structure, self._structure.tidy, at.state.duals
        return Margins(
            structure.row_duals(duals, np.zeros(0)),
            duals @ structure.matrix - self.form.column_costs(at.costs),
            self._program.width[: len(at.x)],
            at.x <= tidy.lower,
            at.x >= tidy.upper,
        )

    def _basis(self, at: Optimum) -> Basis:
        return Basis(self._program, at.state.vertex, self._padded([at.costs])[0])

    def _allowances(self, at: Optimum, margins: Margins) -> tuple[Floats, Floats]:
        rooms = super()._allowances(at, margins)
        if at.state.vertex is not None:
            basic = at.state.vertex.basis
            real = basic < len(at.x)
            for room, exact in zip(rooms, self._basis(at).allowances(), strict=True):
                room[basic[real]] = np.maximum(room[basic[real]], exact[real])
        return rooms

    def _trace(self, at: Optimum, columns: Ints, moves: Floats) -> Trace | None:
        if at.state.vertex is None:
            return None
        alone = np.arange(len(self._program.width))
        return self._basis(at).trace(columns, moves, np.full(len(moves), np.inf), alone)
