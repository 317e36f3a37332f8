"""What each cone does to a small move ``ds`` of its slack, at an optimum with slack s and dual z.

A cone with no dual does nothing. At the apex it holds ``ds = 0``. On its smooth boundary it holds
``z'ds = 0`` and adds its curvature ``|R ds|^2`` to the Hessian of the Lagrangian.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from debias_solvers.arrays import Floats, Sparse
from debias_solvers.engines.curved.saddle import row_sizes
from debias_solvers.form import Cone, Cones

APEX = 1e-6  # a slack this small beside its dual is zero


def linearise(cones: Cones, x: Floats, duals: Floats, compliance: float) -> tuple[Sparse, Sparse]:
    """The rows that ``dx`` must satisfy, and the rows whose squares add to the Hessian.

    ``compliance`` is the size of x over that of the gradient, which makes duals and slacks
    comparable: of each complementary pair, an interior-point method leaves the smaller as noise.
    """
    slack = cones.offset - cones.matrix @ x
    sizes = np.array([cone.size for cone in cones.cones])
    starts, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    member = sp.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
    largest = np.maximum.reduceat(row_sizes(cones.matrix, 0.0), starts)
    weight = compliance * largest**2
    force = duals * weight[owner]

    is_matrix = np.array([cone.kind == "psd" for cone in cones.cones])
    pressed = (member @ force**2 > np.abs(member @ (force * slack))) & ~is_matrix
    apex = pressed & (member @ slack**2 < APEX**2 * (member @ force**2))
    apex &= member @ np.abs(slack) < 1e-2 * largest * max(np.abs(x).max(), 1e-2)
    smooth = pressed & ~apex
    identity = sp.eye_array(len(owner), format="csr")
    held = [identity[apex[owner]], member[smooth] @ sp.diags_array(duals)]
    roots = [_curvature(cones, member, slack, duals)[smooth[owner]]]
    for k in np.flatnonzero(is_matrix):
        part = slice(starts[k], starts[k] + sizes[k])
        rigid, bent = _semidefinite(slack[part], force[part])
        held.append(sp.csr_array(rigid) @ identity[part])
        roots.append(sp.csr_array(bent / np.sqrt(weight[k] or 1.0)) @ identity[part])
    return sp.vstack(held, format="csr") @ cones.matrix, sp.vstack(
        roots, format="csr"
    ) @ cones.matrix


def _curvature(cones: Cones, member: Sparse, slack: Floats, duals: Floats) -> Sparse:
    """R for the boundary ``p = prod(s_i^a_i) = |u|``, where u holds the entries with no exponent.

    With ``m = dp / p = sum(a_i ds_i / s_i)`` and ``l`` the norm of u's dual, the curvature is
    ``l p sum(a_i (ds_i / s_i - m)^2) + l |du - u m|^2 / p``. A second-order cone has the single
    exponent 1. An exponential cone has the same curvature with ``p = s_1`` and ``u = s_0``.
    """
    exponent = np.concatenate([_exponents(cone) for cone in cones.cones])
    in_mean, in_norm = exponent > 0, exponent == 0
    exponent = exponent * in_mean
    floor = 1e-12 * (member @ np.abs(slack)) @ member + 1e-100
    positive = np.maximum(slack, floor)
    mean = np.exp(member @ (exponent * np.log(positive))) @ member
    multiplier = np.sqrt(member @ (duals * in_norm) ** 2) @ member
    stiffness = multiplier * (in_norm / mean + (exponent < 1) * exponent * mean / positive**2)
    growth = member.T @ (member @ sp.diags_array(exponent / positive))
    moves = sp.eye_array(len(slack)) - sp.diags_array(slack) @ growth
    return sp.csr_array(sp.diags_array(np.sqrt(stiffness)) @ moves)


def _exponents(cone: Cone) -> tuple[float, ...]:
    """One for each row; -1 marks a row that adds no curvature."""
    if cone.kind == "exp":
        return (0.0, 1.0, -1.0)
    leading = (1.0,) if cone.kind == "soc" else cone.power
    return leading + (0.0,) * (cone.size - len(leading))


def _semidefinite(slack: Floats, force: Floats) -> tuple[Floats, Floats]:
    """Held rows and R, in the eigenvectors that the slack and its dual share.

    An entry between two eigenvectors of the dual is held. One between an eigenvector of each has
    the ratio of their eigenvalues as its curvature.
    """
    order = math.isqrt(2 * len(slack))
    i, j = np.tril_indices(order)
    factor = np.where(i == j, 1.0, np.sqrt(2))
    difference = np.zeros((order, order))
    difference[i, j] = (force - slack) / factor
    values, vectors = np.linalg.eigh(difference)
    pressed = values[i] > 0  # values rise, and i >= j
    a, b = i[pressed], j[pressed]
    rows = (
        vectors[np.ix_(i, a)] * vectors[np.ix_(j, b)]
        + vectors[np.ix_(j, a)] * vectors[np.ix_(i, b)]
    )
    rows = (rows * np.outer(factor, factor[pressed]) / 2).T
    mixed = values[b] < 0
    return rows[~mixed], np.sqrt(-values[a[mixed]] / values[b[mixed]])[:, None] * rows[mixed]
