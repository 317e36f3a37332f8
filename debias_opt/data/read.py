"""The data arguments of a call, read into ``Inputs``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias_opt.data.blocks import apply_labels, is_scalar, per_block
from debias_opt.data.inputs import Correlated, Counts, Independent, Inputs, Samples
from debias_opt.data.samples import read_samples
from debias_opt.data.units import check_units, means
from debias_solvers.adapters.base import CostBlock
from debias_solvers.arrays import Bools, Floats
from debias_solvers.errors import DataError, ModelError, SizeError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout
from debias_solvers.numeric import MAX_MAGNITUDE

MAX_TRIALS = 999_999_999  # NumPy's limit for the hypergeometric draws that split counts


def read_inputs(
    form: StandardForm,
    blocks: Sequence[CostBlock],
    *,
    estimate: Any = None,
    stderr: Any = None,
    precision: Any = None,
    cov: Any = None,
    samples: Any = None,
    counts: Any = None,
    labels: Any = None,
    scale: Any = None,
    cost_bounds: Any = None,
    listed: bool = False,
) -> Inputs:
    """``listed`` says that ``uncertain`` was a list, so that one block's data may be in one too."""
    kind, data = _one_of(
        stderr=stderr, precision=precision, cov=cov, samples=samples, counts=counts
    )
    layouts = tuple(block.layout for block in blocks)

    def split(value: Any, what: str) -> list[Any]:
        return per_block(value, what, layouts, listed)

    layouts = tuple(map(apply_labels, layouts, split(labels, "labels")))
    scales = [
        np.ones(layout.size) if given is None else layout.flatten(given, "scale")
        for layout, given in zip(layouts, split(scale, "scale"), strict=True)
    ]
    flat_scale = np.concatenate(scales)

    noise: Independent | Correlated | Samples | Counts
    if kind == "cov":
        from debias_opt.data.covariance import read_covariance

        noise = read_covariance(data, layouts, listed)
    elif kind == "samples":
        signs = np.where(form.sense * flat_scale < 0, -1.0, 1.0)
        noise = read_samples(split(data, kind), layouts, signs)
    elif kind == "counts":
        pairs = map(_counts, layouts, split(data, kind))
        noise = Counts(
            *(np.concatenate(part).astype(np.int64) for part in zip(*pairs, strict=True))
        )
    else:
        read = _stderr if kind == "stderr" else _stderr_from_precision
        noise = Independent(np.concatenate([*map(read, layouts, split(data, kind))]))

    given_estimates = split(estimate, "estimate")
    for block, given in zip(blocks, given_estimates, strict=True):
        if given is None:
            _require_costs(form, block)
    estimates = _estimates(blocks, layouts, given_estimates, scales, noise)
    if _is_pair(cost_bounds) and all(map(is_scalar, cost_bounds)) and len(blocks) > 1:
        cost_bounds = [cost_bounds] * len(blocks)
    given_bounds = split(cost_bounds, "cost_bounds")
    low, high = map(np.concatenate, zip(*map(_bounds, blocks, layouts, given_bounds), strict=True))
    return Inputs(
        layouts=layouts,
        estimate=estimates,
        noise=_known_where(flat_scale == 0, noise),
        scale=flat_scale,
        low=low,
        high=high,
        bounded=any(bounds is not None for bounds in given_bounds),
    )


def _one_of(**arguments: Any) -> tuple[str, Any]:
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) != 1:
        raise DataError(
            "Describe the noise with exactly one of stderr=, precision=, cov=, samples= or "
            f"counts=(successes, trials); got {' and '.join(given) or 'none'}."
        )
    return given[0], arguments[given[0]]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _stderr(layout: Layout, data: Any) -> Floats:
    stderr = layout.flatten(data, "stderr")
    layout.refuse(stderr < 0, "stderr is negative", "Give a positive one, or 0 for a known cost.")
    return np.where(stderr < 1 / MAX_MAGNITUDE, 0.0, stderr)  # its precision would overflow


def _stderr_from_precision(layout: Layout, data: Any) -> Floats:
    precision = layout.flatten(data, "precision", finite=False)
    layout.refuse(
        precision < MAX_MAGNITUDE**-2,
        "precision is zero or negative",
        "It is 1 / stderr**2. For a barely known cost, use its plausible spread as stderr.",
    )
    return np.where(precision > MAX_MAGNITUDE**2, 0.0, 1 / np.sqrt(precision))


def _counts(layout: Layout, pair: Any) -> tuple[Floats, Floats]:
    if not _is_pair(pair):
        raise DataError(f"counts for {layout.name} must be a pair: counts=(successes, trials).")
    successes = layout.flatten(pair[0], "counts (successes)")
    trials = layout.flatten(pair[1], "counts (trials)")
    for name, values in ("successes", successes), ("trials", trials):
        layout.refuse(
            (values < 0) | (np.abs(values - values.round()) > 1e-6),
            f"counts has negative or fractional {name}",
            "Pass whole numbers of events, not rates.",
        )
    successes, trials = successes.round(), trials.round()
    layout.refuse(
        successes > trials,
        "counts has more successes than trials",
        "The order is counts=(successes, trials).",
    )
    layout.refuse(
        trials == 0,
        "counts has no trials, so no data",
        "Give every cost at least one trial, or pass estimate= and stderr= instead.",
    )
    if trials.max() > MAX_TRIALS:
        raise SizeError(
            f"counts has more than {MAX_TRIALS:,} trials, the limit, for {layout.name} at "
            f"{layout.describe(trials > MAX_TRIALS)}. Pass the rates' standard errors as stderr=."
        )
    return successes, trials


def _require_costs(form: StandardForm, block: CostBlock) -> None:
    """Where the real costs stand outside the objective's linear part, ours would come on top."""
    name = block.layout.name
    total = "If a constraint defines a total from the costs, write its expression in the objective"
    if block.absent:
        raise ModelError(
            f"The objective has no linear term in {name}, so it holds no costs for these data. "
            f"{total}. Costs on a nonlinear term must be a parameter, and other numbers in "
            f"constraints cannot be uncertain. To add new costs on {name}, pass them as estimate=."
        )
    one_term = form.n_columns > 1 and form.n_costs == 1 == form.exposure.nnz
    if one_term and abs(block.held[0]) == 1 and not form.linear.any() and form.quadratic is None:
        raise ModelError(
            f"The objective is only {name}, so it holds no costs for these data. {total}. If "
            f"the coefficient itself is uncertain, pass estimate={block.held[0]:g}."
        )


def _estimates(
    blocks: Sequence[CostBlock],
    layouts: Sequence[Layout],
    entries: Sequence[Any],
    scales: Sequence[Floats],
    noise: Independent | Correlated | Samples | Counts,
) -> Floats:
    observed = means(noise) if isinstance(noise, Samples | Counts) else None
    estimates, stop = [], 0
    for block, layout, given, scale in zip(blocks, layouts, entries, scales, strict=True):
        start, stop = stop, stop + layout.size
        if given is not None:
            estimate = layout.flatten(given, "estimate")
        elif observed is None:
            estimate = _from_model(layout, block.held, scale)
        else:
            estimate, variance, freedom = (part[start:stop] for part in observed)
            what, joint = "counts", False
            if isinstance(noise, Samples):
                what, joint = "samples", noise.row[np.searchsorted(noise.cost, start)] >= 0
            mean, variance = scale * estimate, scale**2 * variance
            check_units(layout.name, what, block.held, mean, variance, freedom, joint)
        layout.refuse_huge(scale * estimate, "The estimate times scale")
        estimates.append(estimate)
    return np.concatenate(estimates)


def _from_model(layout: Layout, held: Floats, scale: Floats) -> Floats:
    layout.refuse(
        np.isnan(held),
        "There is no estimate: the model holds no value",
        "Set the value in the model, or pass estimate=.",
    )
    layout.refuse(
        (scale == 0) & (held != 0),
        "scale is 0, yet the model's coefficient is not",
        "The coefficient must be scale times the measured quantity: correct it, or pass estimate=.",
    )
    with np.errstate(over="ignore"):
        estimate = held / np.where(scale == 0, 1, scale)
    layout.refuse_huge(estimate, "The model's coefficient divided by scale")
    return estimate


def _known_where(
    unused: Bools, noise: Independent | Correlated | Samples | Counts
) -> Independent | Correlated | Samples | Counts:
    """With a scale of 0 the coefficient is known, and the model says nothing of the quantity."""
    if isinstance(noise, Independent):
        return Independent(np.where(unused, 0.0, noise.stderr))
    if isinstance(noise, Correlated) and unused.any():
        from scipy import sparse

        return Correlated(sparse.diags_array(1.0 - unused) @ noise.factor)
    return noise


def _bounds(block: CostBlock, layout: Layout, pair: Any) -> tuple[Floats, Floats]:
    if pair is None:
        pair = None, None
    if not _is_pair(pair):
        raise DataError(
            "cost_bounds must be a pair (low, high), with None for an open end, such as (0, None)."
        )
    low, high = (
        layout.flatten(end if given is None else given, "cost_bounds", finite=False)
        for given, end in zip(pair, (-np.inf, np.inf), strict=True)
    )
    layout.refuse(
        (low > high) | (low > MAX_MAGNITUDE) | (high < -MAX_MAGNITUDE),
        "cost_bounds leaves no possible cost",
        "The order is (low, high).",
    )
    low, high = np.maximum(low, block.low), np.minimum(high, block.high)
    layout.refuse(
        low > high,
        f"cost_bounds lies outside the declared range [{block.low:g}, {block.high:g}]",
        "Widen one of the two.",
    )
    return low, high
