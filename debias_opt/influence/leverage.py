"""How a smooth optimum moves when one observation is left out.

With N observations, leaving out one of sample i adds ``(mean gradient - g_i) / N`` to the gradient
of the objective. To first order the optimum moves by ``K (g_i - mean gradient) / N``, where K is
the inverse of the Lagrangian's Hessian along the active constraints. Taking the sample's own
curvature out of K as well, by the Woodbury identity, gives a full Newton step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from debias_opt.influence.newton import Point, Smooth, free_inverse, is_free
from debias_solvers.adapters.loss.curves import Curves, Expansion, scaled_columns
from debias_solvers.adapters.loss.model import Quadratic
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.engines.base import Sensitivity
from debias_solvers.engines.kkt import KKT
from debias_solvers.form import StandardForm

CHUNK_ENTRIES = 2**20
CACHED_ENTRIES = 2**16  # of an array that is passed over many times
MAX_CORRECTIONS = 12
SETTLED = 1e-6  # a correction below this share of a typical move
SINGULAR = 1e-7  # a leverage within this of one: the sample alone fixes part of the decision


@dataclass(frozen=True, eq=False)
class Moves:
    """A row for each sample.

    Attributes:
        first_order: The influence function's moves.
        newton: The Newton steps. NaN where the rest of the data leave the decision open.
        bend: Half the sample's own curvature along its Newton step.
        crossing: Whether that step may change the active set.
        inverse: K, for the objective without one observation.
        crosses: Whether steps, with the changes that they make to the gradient, may change it.
    """

    first_order: Floats
    newton: Floats
    bend: Floats
    crossing: Bools
    inverse: Floats
    crosses: Callable[[Floats, Floats], Bools]


def leave_out(smooth: Smooth, point: Point, at: Expansion, counts: Ints) -> Moves | None:
    """None where the optimum is at a tie, and so has no derivative."""
    total, n = int(counts.sum()), len(counts)
    weights, engine = counts / total, point.engine
    loads = (at.gradients - weights @ at.gradients) / total
    own, common = _split(at.curvature)
    common_hessian = at.vectors.T @ (common[:, None] * at.vectors)
    outside = smooth.outside.matrix.toarray()
    hessian = at.hessian(weights) + outside
    # The others' weights grow to make up for the one left out, so what is not theirs shrinks.
    lost = (common_hessian + outside) / total
    if engine is None:
        first = free_inverse(smooth.form, hessian)
    else:
        duals = engine.sensitivity(point.optimum)
        span, coordinates = _span(loads, at.vectors[np.unique(own.indices)], lost)
        kkt = KKT(replace(engine.form, quadratic=sp.csc_array(hessian)), point.optimum, duals)
        first = (kkt.solve(span) @ coordinates).T
    if first is None or not np.isfinite(first).all():
        return None
    second = np.linalg.solve(np.eye(len(lost)) - first @ lost, first)
    newton, pushes, bend = loads @ second, loads.copy(), np.zeros(n)
    for samples, sizes, vectors in _own_terms(own, at.vectors):
        # With H_i = V' diag(sizes) V, the step is K (load + V' pull) for these pulls.
        along = vectors.reshape(-1, vectors.shape[-1]) @ second
        leverage = sizes[..., None] / total * (along.reshape(vectors.shape) @ vectors.mT)
        system = np.eye(sizes.shape[1]) - leverage
        stuck = _is_singular(system)
        system[stuck] = np.eye(sizes.shape[1])
        pulls = np.linalg.solve(
            system, sizes[..., None] / total * (vectors @ newton[samples, :, None])
        )
        pushes[samples] += (vectors.mT @ pulls)[..., 0]
        newton[samples] = pushes[samples] @ second
        newton[samples[stuck]] = np.nan
        bend[samples] = (sizes * (vectors @ newton[samples, :, None])[..., 0] ** 2).sum(axis=1) / 2
    if common.any():
        bend += ((newton @ common_hessian) * newton).sum(axis=1) / 2

    def crosses(steps: Floats, forces: Floats) -> Bools:
        crossing: Bools = np.isnan(steps.sum(axis=1))
        if not is_free(smooth.form):
            crossing |= _crossing(smooth.form, point.optimum.x, duals, steps, forces, 1 - 1 / total)
        return crossing

    crossing = crosses(newton, newton @ (hessian - lost) - pushes)
    return Moves(loads @ first, newton, bend, crossing, second, crosses)


def exact_steps(
    costs: Curves, outside: Quadratic, z: Floats, moves: Moves, counts: Ints, samples: Ints
) -> tuple[Floats, Floats]:
    """The moves to the optima without each sample, and its cost there. NaN if it takes a solve.

    Each Newton step is corrected with the same K and the true gradient, until that moves it no
    further. It is then an optimum, unless the active set has changed.
    """
    total, steps = int(counts.sum()), moves.newton[samples]
    shrink, found = 1 - 1 / total, np.full(len(samples), np.nan)
    fitted = shrink * costs.weighted(z[None], counts[None] / total)[1]
    forces, unit = np.zeros_like(steps), np.sqrt((moves.first_order**2).mean(axis=0))
    enough = SETTLED * unit + 1e-12 * (abs(z) + unit.max())
    width = max(CACHED_ENTRIES // (len(counts) + len(costs.shift)), 8)
    for start in range(0, len(samples), width):
        going = start + np.flatnonzero(~moves.crossing[samples[start : start + width]])
        for _ in range(MAX_CORRECTIONS):
            if not len(going):
                break
            own = np.arange(len(going)), samples[going]
            weights = np.tile(counts / total, (len(going), 1))
            weights[own] -= 1 / total
            values, gradients = costs.weighted(z + steps[going], weights)
            forces[going] = gradients - fitted + shrink * steps[going] @ outside.matrix
            change = forces[going] @ moves.inverse
            still = (abs(change) <= enough).all(axis=1) & np.isfinite(values).all(axis=1)
            found[going[still]] = values[own][still]
            going, change = going[~still], change[~still]
            steps[going] -= change
    found[moves.crosses(steps, forces)] = np.nan
    return steps, found


def _split(curvature: Sparse) -> tuple[Sparse, Floats]:
    """The terms that are each sample's own, and the size of those that all have alike."""
    everywhere = np.bincount(curvature.indices, minlength=curvature.shape[1]) == curvature.shape[0]
    common = np.zeros(curvature.shape[1])
    block = curvature[:, everywhere].toarray()
    common[everywhere] = np.where(np.ptp(block, axis=0) <= 1e-12 * abs(block[0]), block[0], 0)
    return scaled_columns(curvature, 1.0 * (common == 0)), common


def _span(*blocks: Floats) -> tuple[Floats, Floats]:
    """A basis of the blocks' rows, and the map from a row to its coordinates.

    K is needed on these alone. It does not exist on a direction that no sample can tell.
    """
    grams = [block.T @ block for block in blocks]
    gram = sum(gram / (gram.trace() or 1) for gram in grams)
    unit = np.sqrt(np.diagonal(gram))
    unit = np.where(unit > 0, unit, 1)
    sizes, axes = np.linalg.eigh(gram / np.outer(unit, unit))
    axes = axes[:, sizes > 1e-13 * sizes[-1]]
    return unit[:, None] * axes, axes.T / unit


def _own_terms(own: Sparse, vectors: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Chunks of the samples that have equally many terms, with their sizes and vectors."""
    terms = np.diff(own.indptr)
    for k in np.unique(terms[terms > 0]):
        alike = np.flatnonzero(terms == k)
        width = max(CHUNK_ENTRIES // (k * max(k, vectors.shape[1])), 1)
        for samples in np.split(alike, range(width, len(alike), width)):
            entries = own.indptr[samples, None] + np.arange(k)
            yield samples, own.data[entries], vectors[own.indices[entries]]


def _is_singular(systems: Floats) -> Bools:
    singular: Bools = np.linalg.det(systems) < SINGULAR
    singular[singular] = np.linalg.eigvals(systems[singular]).real.min(axis=1) < SINGULAR
    return singular


def _crossing(
    form: StandardForm, x: Floats, duals: Sensitivity, steps: Floats, forces: Floats, shrink: float
) -> Bools:
    """Whether a step breaks a slack constraint, or turns the sign of an active one's dual."""
    if form.cones is not None:
        return np.ones(len(steps), dtype=bool)
    crossing = np.zeros(len(steps), dtype=bool)
    rows = sp.vstack([form.rows, sp.eye_array(form.n_columns)], format="csr")
    lower, upper = np.r_[form.row_lower, form.lower], np.r_[form.row_upper, form.upper]
    dual = np.r_[duals.row_duals, duals.reduced_costs]
    active = (dual != 0) | (lower == upper)
    slack = ~active & (np.isfinite(lower) | np.isfinite(upper))
    shares = np.linalg.pinv(rows[active].toarray())
    signs = np.sign(dual[active]) * (lower < upper)[active]
    width = max(CHUNK_ENTRIES // len(dual), 1)
    for start in range(0, len(steps), width):
        part = slice(start, start + width)
        levels = (rows[slack] @ (x + steps[part]).T).T
        moved = shrink * dual[active] + forces[part] @ shares
        crossing[part] = ((levels < lower[slack]) | (levels > upper[slack])).any(axis=1)
        crossing[part] |= (signs * moved < 0).any(axis=1)
    return crossing
