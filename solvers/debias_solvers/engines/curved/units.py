"""Changes the units of a conic program so that a rough solution has size 1.

Clarabel's own scaling sees only the matrix. It fails, or is several percent off, where decisions
are in millions. Worst is ``|u|^2 <= t``, which arrives as the cone ``(1 + t, 1 - t, 2u)``: for t
far from 1 its first two entries cancel. A cone is unchanged when their sum is multiplied and their
difference divided by one factor, so the two can be made equal.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats, Sparse
from debias_solvers.engines.curved.saddle import row_sizes
from debias_solvers.engines.scaling import typical
from debias_solvers.form import Cones

DECADES = 2.5  # Clarabel copes with units that are off by this many powers of ten


class Units(NamedTuple):
    """Each column's unit, and two maps for the slacks, whose product would lose digits."""

    columns: Floats
    first: Sparse  # takes the sums and differences
    second: Sparse

    @classmethod
    def uniform(cls, unit: float, shape: tuple[int, int]) -> Units:
        same = sp.eye_array(shape[0], format="csr")
        return cls(np.full(shape[1], unit), same, same / unit)

    def far_from(self, other: Units | None) -> bool:
        ratios = self.columns if other is None else self.columns / other.columns
        return bool(np.abs(np.log10(ratios)).max() > DECADES)


def units_at(x: Floats | None, matrix: Sparse, offset: Floats, cones: Cones) -> Units:
    """For the slacks ``offset - matrix @ x``, of which the last belong to ``cones``.

    With no solution to go by, the offsets suggest its size.
    """
    count = len(offset)
    sizes = np.array([1] * (count - len(cones.offset)) + [cone.size for cone in cones.cones])
    starts = np.cumsum(sizes) - sizes
    tips = starts[-len(cones.cones) :][[c.kind == "soc" and c.size > 2 for c in cones.cones]]
    tips = tips[(abs(matrix[tips] + matrix[tips + 1]).sum(axis=1) == 0)]
    tips = tips[(offset[tips] + offset[tips + 1] > 0) & (np.diff(matrix.indptr)[tips] > 0)]
    squares = matrix[tips]
    if x is None:
        is_square = np.isin(np.arange(matrix.shape[1]), squares.indices)
        x = typical(offset[abs(matrix) @ is_square == 0]) * ~is_square / np.sqrt(len(is_square))

    plain = np.abs(np.delete(x, squares.indices))
    unit = max(plain.max(initial=0), np.abs(offset[offset != 0]).min(initial=1.0))
    owner, slack = np.repeat(np.arange(len(sizes)), sizes), offset - matrix @ x
    tail = np.ones(count, dtype=bool)
    tail[tips] = tail[tips + 1] = False
    # A square that is zero at the solution keeps a size that its terms could have.
    terms = np.maximum(np.abs(slack), 1e-3 * unit * row_sizes(matrix, 0.0))
    total = offset[tips] + offset[tips + 1]
    least = np.bincount(owner, tail * terms**2)[owner[tips]] / total
    difference = np.maximum(slack[tips] - slack[tips + 1], np.where(least > 0, least, total))
    columns = np.full(len(x), unit)
    lone = np.diff(squares.indptr) == 1
    columns[squares[lone].indices] = difference[lone] / np.abs(2 * squares[lone].data)

    signs, beside, factors = np.ones(count), np.zeros(count - 1), np.ones(count)
    signs[tips + 1], beside[tips] = -1.0, 1.0
    mix = sp.diags_array([beside, signs, beside], offsets=(-1, 0, 1), format="csr")
    boosts = np.sqrt(difference / total)
    factors[tips], factors[tips + 1] = boosts / 2, 0.5 / boosts
    boost = mix @ sp.diags_array(factors)
    entries = row_sizes(boost @ (mix @ matrix) @ sp.diags_array(columns), 0.0)
    largest = np.maximum.reduceat(entries, starts)
    return Units(
        columns, mix, sp.diags_array(1 / np.where(largest > 0, largest, 1.0)[owner]) @ boost
    )
