"""The rule behind ``method="auto"``."""

from __future__ import annotations

from collections.abc import Sequence

from debias_opt.estimators.base import Method
from debias_opt.estimators.dual import DualStein, default_bandwidth, near_margin
from debias_opt.estimators.joint import JointStein
from debias_opt.estimators.response import Response
from debias_opt.plans import Plan
from debias_opt.policies.bayes import EmpiricalBayes

_LARGE = 10_000
_ITEMS_PER_FIT = 50  # near the margin, for each dual or coefficient that DualStein holds fixed


def choose_method(plans: Sequence[Plan]) -> Method:
    """DualStein for large few-row models with independent stated errors, else JointStein."""
    if not plans:  # fixed decisions need no method
        return JointStein()
    task = plans[0].task
    rows = getattr(task.engine, "coupling_rows", None)
    noise = task.noise
    if rows is None or noise.resampled or noise.correlated or task.form.n_costs < _LARGE:
        return JointStein()
    held = max(rows, 1)
    if any(isinstance(plan.policy, EmpiricalBayes) for plan in plans):
        held += sum(d.shape[1] for d in task.setting.prior_model(task.covariates).designs)
    near = near_margin(Response(plans[0]))
    return DualStein(default_bandwidth(near)) if near >= _ITEMS_PER_FIT * held else JointStein()
