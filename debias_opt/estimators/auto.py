"""The rule behind ``method="auto"``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from debias_opt.estimators.base import Method
from debias_opt.estimators.dual import DualStein
from debias_opt.estimators.joint import JointStein
from debias_opt.estimators.response import Response
from debias_opt.plans import Plan
from debias_opt.policies.bayes import EmpiricalBayes

_LARGE = 10_000
_ITEMS_PER_FIT = 50  # near the margin, for each dual or coefficient that DualStein holds fixed


def choose_method(plans: Sequence[Plan]) -> Method:
    """DualStein for large few-row models with independent stated errors, else JointStein."""
    task = plans[0].task
    rows = getattr(task.engine, "coupling_rows", None)
    noise = task.noise
    if rows is None or noise.resampled or noise.correlated or task.form.n_costs < _LARGE:
        return JointStein()
    held = max(rows, 1)
    if any(isinstance(plan.policy, EmpiricalBayes) for plan in plans):
        held += sum(d.shape[1] for d in task.setting.prior_model(task.covariates).designs)
    response = Response(plans[0])
    if response.differentiable:
        near = int(np.count_nonzero(response.derivative()))
    else:
        near = len(response.drops(1.0, fixed_duals=True).index)
    return DualStein() if near >= _ITEMS_PER_FIT * held else JointStein()
