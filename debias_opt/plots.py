"""The picture of a result: what each candidate claims, and what it is worth."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from debias_opt.summary import baseline_name
from debias_solvers.errors import DataError

if TYPE_CHECKING:
    from debias_opt.results import Candidate, Result

MAX_NAMES = 40
MAX_NAME_LENGTH = 56
CLAIMED, DEBIASED, CHOSEN = "#777777", "#0072b2", "#d55e00"  # told apart by the colour-blind too


def plot_result(result: Result, ax: Any = None) -> Axes:
    """A row for each candidate, the boldest claim on top."""
    candidates = sorted(result.candidates, key=lambda c: c.in_sample, reverse=result.maximize)
    rows = [(c.name, c.in_sample, c.value) for c in candidates]
    names, claimed, debiased = zip(
        *rows or [(str(result.policy), result.in_sample, result.value)], strict=True
    )
    chosen = next((k for k, c in enumerate(candidates) if c.selected), 0)
    if ax is None:
        height = 1.7 + 0.2 * min(len(names), MAX_NAMES)
        _, ax = plt.subplots(figsize=(8, height), layout="constrained")
    if not isinstance(ax, Axes):
        raise DataError(f"ax must be Matplotlib axes or None, but is a {type(ax).__name__}.")

    y = np.arange(len(names))
    ax.hlines(y, claimed, debiased, color="#cccccc", linewidth=1, zorder=1)
    ax.plot(claimed, y, "o", color=CLAIMED, markerfacecolor="white", label="solver's claim")
    label = "our estimate"
    if rows:
        ax.plot(debiased, y, "o", color=DEBIASED, label="debiased", zorder=4)
        ax.axhspan(chosen - 0.5, chosen + 0.5, color=CHOSEN, alpha=0.1, linewidth=0)
        _mark_baseline(ax, result, candidates[chosen])
        label = "chosen, net of selection"
    ax.errorbar(
        result.value,
        chosen,
        xerr=result.interval()[1] - result.value if result.stderr else None,
        fmt="D",
        markersize=8,
        color=CHOSEN,
        capsize=4,
        label=label + (", 95% interval" if result.stderr else ""),
        zorder=3,
    )

    step = math.ceil(len(names) / MAX_NAMES)
    ticks = sorted({chosen, *(k for k in range(0, len(names), step) if abs(k - chosen) >= step)})
    ax.set_yticks(ticks, [_shorten(names[k]) for k in ticks], parse_math=False, usetex=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, labelsize="small")
    ax.set_xlabel(f"objective ({'higher' if result.maximize else 'lower'} is better)")
    ax.grid(axis="x", color="#eeeeee")
    ax.set_axisbelow(True)
    ax.spines[["top", "right", "left"]].set_visible(False)
    legend = ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
        handletextpad=0.4,
        columnspacing=1,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    return ax


def _mark_baseline(ax: Axes, result: Result, chosen: Candidate) -> None:
    """A line at the baseline's debiased value, which a gain tells even where it has no row."""
    if result.baseline is None:
        return
    row = next((c for c in result.candidates if c.name == result.baseline), chosen)
    value = row.value - row.gain if result.maximize else row.value + row.gain
    label = f"baseline: {_shorten(baseline_name(result), 24)}"
    ax.axvline(value, color=DEBIASED, linestyle=":", linewidth=1, label=label)


def _shorten(name: str, length: int = MAX_NAME_LENGTH) -> str:
    """Drops the middle, since the members of a class differ at the end of their names."""
    name, head = " ".join(name.split()), length // 3
    return name if len(name) <= length else f"{name[:head]}...{name[head + 3 - length :]}"
