"""Turns a selection back into the user's sense, shapes and words."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from debias_opt.data.units import only_placeholders
from debias_opt.results import Candidate, Result, Stats
from debias_opt.selection import Selection
from debias_opt.task import Task
from debias_solvers.adapters.base import Binding
from debias_solvers.arrays import Floats
from debias_solvers.layout import Layout


@dataclass(frozen=True, eq=False)
class _Decision:
    binding: Binding
    x: Floats

    def values(self) -> Mapping[Any, Any]:
        return self.binding.values(self.x)

    def load(self) -> None:
        self.binding.load(self.x)


def report(selection: Selection, started: float, notes: list[str], *, compare: bool) -> Result:
    task, chosen = selection.task, selection.chosen
    plan, sense, setting = selection.plans[chosen], task.form.sense, task.setting
    exposures = [
        layout.restore(plan.optimum.y[block] + 0.0)
        for layout, block in zip(setting.layouts, setting.blocks, strict=True)
    ]
    return Result(
        value=sense * selection.value + 0.0,
        in_sample=sense * plan.in_sample + 0.0,
        stderr=selection.stderr,
        x=exposures if setting.listed or len(exposures) > 1 else exposures[0],
        policy=plan.policy,
        method=selection.method,
        maximize=sense == -1,
        decision=_Decision(task.solver.binding, plan.optimum.x),
        candidates=tuple(_candidates(selection)) if compare else (),
        baseline="SAA()" if compare else None,
        notes=(*_notes(selection), *notes),
        shares=partial(_series, setting.layouts, sense * selection.scores[chosen].shares),
        stats=Stats(plan.engine.name, task.solves, time.perf_counter() - started),
    )


def candidate_names(selection: Selection) -> list[str]:
    """Policies that print alike are numbered."""
    names = [str(selection.plans[k].policy) for k in selection.candidates]
    totals, seen = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        seen[name] += 1
        if totals[name] > 1:
            names[position] = f"{name} #{seen[name]}"
    return names


def _candidates(selection: Selection) -> Iterator[Candidate]:
    sense, plain = selection.task.form.sense, selection.scores[0].value
    for k, name in zip(selection.candidates, candidate_names(selection), strict=True):
        value, stderr = selection.scores[k].value, selection.gain_stderr(k)
        gain = plain - value if abs(plain - value) > 1e-12 * abs(plain) else 0.0
        in_sample = sense * selection.plans[k].in_sample
        yield Candidate(name, in_sample, sense * value, gain, stderr, k == selection.chosen)


def _series(layouts: Sequence[Layout], values: Floats) -> Any:
    import pandas as pd

    if len(layouts) == 1:
        return pd.Series(values, index=layouts[0].index)
    keys = [(layout.name, label) for layout in layouts for label in layout.index]
    return pd.Series(values, index=pd.MultiIndex.from_tuples(keys))


def readings(task: Task, uncertain: Any, estimate: Any) -> list[str]:
    """Says how the call was understood, where the user may have meant something else."""
    notes, form, blocks = [], task.form, task.solver.blocks
    if uncertain is None and (form.linear.any() or form.n_columns > form.n_costs):
        notes.append(
            f"The costs of {blocks[0].layout.name} were taken as uncertain, and the rest of the "
            "objective as exact. Name others with uncertain=."
        )
    held = np.concatenate([block.held for block in blocks])
    if estimate is None and np.isfinite(held).all() and not only_placeholders(held):
        gaps = task.setting.scale * task.estimate - held
        if np.abs(gaps).max() > 0.01 * np.abs(held).max():
            notes.append(
                "The means of the data replace the model's coefficients, from which they differ "
                f"by up to {np.abs(gaps).max():.3g}. To keep the model's, pass them as estimate=."
            )
    return notes


def _notes(selection: Selection) -> Iterator[str]:
    task, scores = selection.task, selection.scores
    if (
        selection.method.gives_errors
        and scores[selection.chosen].value > scores[0].value
        and 0 in selection.candidates
    ):
        yield "It was chosen because a prior fitted to all costs, which is steadier, favours it."
    noise, costs = task.noise, task.unit * task.estimate
    reach = 6 * np.abs(task.unit) * np.sqrt(noise.evidence.variance)  # as far as a copy goes
    if (costs - reach < task.low).any() or (costs + reach > task.high).any():
        low, high = sorted(task.form.sense * end + 0.0 for end in (task.low.min(), task.high.max()))
        within = f"[{low:g}, {high:g}]" if np.isfinite([low, high]).any() else "their range"
        yield (
            f"Plug-in costs are clipped to {within}, also when they are perturbed. "
            "Set another range with cost_bounds."
        )
    if task.form.curved:
        yield "The model's constraints and risk terms are taken as exact; only its costs are noisy."
    if task.setting.self_informed:
        yield (
            "The standard errors appear to be computed from the estimates themselves. Scores of "
            "policies that use them are then too good, so those are not chosen. Pass the raw "
            "data as counts= or samples= to do better."
        )
    if noise.calibration is not None and selection.method.gives_errors:
        yield (
            "The standard errors could have come from a few observations each, so they were moved "
            "toward their common size, and the interval allows for that. If they did, pass the "
            "raw data as samples= to do better."
        )
    if noise.unscored.any():
        yield (
            f"{noise.unscored.sum():,} of the costs have a single observation. Their part of the "
            "estimate rests on the other costs' mean and spread."
        )
