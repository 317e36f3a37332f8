"""The picture of a result: what each candidate claims, and what it is worth."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from debias_solvers.errors import DataError

if TYPE_CHECKING:
    from debias_opt.results import Result

MAX_NAMES = 40
MAX_NAME_LENGTH = 48
CLAIMED, DEBIASED, CHOSEN = "#777777", "#0072b2", "#d55e00"  # told apart by the colour-blind too


def plot_result(result: Result, ax: Any = None) -> Axes:
    """A row for each candidate, the first on top."""
    rows = [(c.name, c.in_sample, c.value) for c in result.candidates]
    names, claimed, debiased = zip(
        *rows or [(str(result.policy), result.in_sample, result.value)], strict=True
    )
    chosen = next((k for k, c in enumerate(result.candidates) if c.selected), 0)
    if ax is None:
        height = 1.7 + 0.25 * min(len(names), MAX_NAMES)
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
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(f"objective ({'higher' if result.maximize else 'lower'} is better)")
    ax.grid(axis="x", color="#eeeeee")
    ax.set_axisbelow(True)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        handletextpad=0.4,
        columnspacing=1,
    )
    return ax


def _shorten(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 3] + "..."
