"""The standard form that every adapter writes and every engine reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from debias_solvers.arrays import Bools, Floats, Sparse

EPIGRAPH_NUDGE = 1e-6  # of a typical cost: well above the solvers' tolerances


def is_identity(matrix: Sparse) -> bool:
    """For a csr matrix."""
    steps = np.arange(matrix.shape[1] + 1)
    places = np.array_equal(matrix.indptr, steps) and np.array_equal(matrix.indices, steps[:-1])
    return places and bool((matrix.data == 1).all())


@dataclass(frozen=True)
class Cone:
    """One cone over consecutive rows of ``Cones.matrix``, in Clarabel's conventions.

    ``size`` counts rows, so a ``psd`` cone of order k has k(k+1)/2. ``power`` holds the exponents
    of a power cone.
    """

    kind: Literal["soc", "exp", "psd", "power"]
    size: int
    power: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Cones:
    """The constraint ``offset - matrix @ x`` in the product of ``cones``."""

    matrix: Sparse  # csr
    offset: Floats
    cones: tuple[Cone, ...]


@dataclass(frozen=True, eq=False)
class StandardForm:
    """``min r'y + q'x + x'Px/2 + constant`` with exposure ``y = Mx + d`` and plug-in costs ``r``.

    The user's objective is ``sense`` times this one, and ``r`` is ``sense`` times the user's
    costs, so ``y`` is the exposure as the user would count it. Exposures are in C order, block
    after block. The form is immutable and picklable, and holds nothing of the user's model.
    """

    exposure: Sparse  # M: csr, costs by columns
    exposure_offset: Floats  # d
    linear: Floats  # q: the certain linear costs
    rows: Sparse  # csr, with no stored zeros
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: Bools
    constant: float = 0.0
    quadratic: Sparse | None = None  # P: csc, symmetric (both triangles), positive semidefinite
    cones: Cones | None = None
    sense: Literal[1, -1] = 1  # -1 where the user maximises
    column_names: Sequence[str] | None = None  # may build each name on demand
    row_names: Sequence[str] | None = None
    epigraph: Floats | None = None  # the sign of each cost on an epigraph column, as in r'|x|, or 0

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @property
    def n_costs(self) -> int:
        return len(self.exposure_offset)

    @property
    def n_columns(self) -> int:
        return len(self.linear)

    @property
    def n_rows(self) -> int:
        return len(self.row_lower)

    @property
    def curved(self) -> bool:
        """Whether the solution can move smoothly with the costs, rather than in steps."""
        return self.quadratic is not None or self.cones is not None

    @cached_property
    def exposes_columns(self) -> bool:
        """Whether ``y`` is ``x`` itself."""
        return is_identity(self.exposure) and not self.exposure_offset.any()

    @cached_property
    def _by_column(self) -> Sparse:
        return self.exposure.T  # a view, but slow to make for each small solve

    def column_costs(self, costs: Floats) -> Floats:
        """The linear objective ``M'r + q``."""
        if self.epigraph is not None and not costs.all():
            # At no cost an epigraph column could float above its term, and overstate y.
            sizes = np.abs(np.concatenate([costs[costs != 0], self.linear[self.linear != 0]]))
            nudge = EPIGRAPH_NUDGE * (np.median(sizes) if len(sizes) else 1.0)
            costs = np.where(costs == 0, nudge * self.epigraph, costs)
        return self.linear + (costs if self.exposes_columns else self._by_column @ costs)

    def exposure_at(self, x: Floats) -> Floats:
        y: Floats = x if self.exposes_columns else self.exposure @ x + self.exposure_offset
        return y

    def certain_objective(self, x: Floats) -> float:
        """The part of the objective that no uncertain cost touches."""
        curvature = 0.0 if self.quadratic is None else x @ (self.quadratic @ x) / 2
        return float(self.linear @ x + curvature + self.constant)

    def column_name(self, column: int) -> str:
        return f"x[{column}]" if self.column_names is None else self.column_names[column]

    def row_name(self, row: int) -> str:
        return f"row {row}" if self.row_names is None else self.row_names[row]

    def with_rows(self, rows: Sparse, lower: Floats, upper: Floats) -> StandardForm:
        """The same problem with ``lower <= rows @ x <= upper`` as its last rows."""
        from scipy import sparse

        return replace(
            self,
            rows=sparse.vstack([self.rows, rows], format="csr"),
            row_lower=np.concatenate([self.row_lower, lower]),
            row_upper=np.concatenate([self.row_upper, upper]),
            row_names=None,
        )

    def with_curvature(self, curvature: Floats) -> StandardForm:
        """The same problem with ``sum(curvature * y**2) / 2`` added to the objective."""
        weighted: Any = self.exposure.multiply(curvature[:, None]).tocsr()
        added = self.exposure.T @ weighted
        return replace(
            self,
            quadratic=(added if self.quadratic is None else added + self.quadratic).tocsc(),
            linear=self.linear + self.exposure_offset @ weighted,
            constant=self.constant + float(curvature @ self.exposure_offset**2) / 2,
        )
