"""Scores candidate policies on a task, searches a class for more, and picks one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from debias_opt.choice import Contest, difference_variances, first_least
from debias_opt.estimators.auto import choose_method
from debias_opt.estimators.base import Method, Score, covariance, uncorrected
from debias_opt.plans import Plan, make_plan
from debias_opt.policies.base import Policy
from debias_opt.policies.classes import PolicyClass
from debias_opt.policies.simple import SAA
from debias_opt.task import Task

_SEARCH_STEPS = (1.0, 0.5)


class Selection:
    """All figures minimise.

    With ``compare``, ``plans[0]`` is the plain solution, whether or not it is a candidate.

    Attributes:
        candidates: Positions in ``plans`` of the policies that were offered or searched, in order.
        chosen: The position of the winner.
    """

    def __init__(
        self,
        task: Task,
        offered: Sequence[Policy | PolicyClass],
        method: Method | None,
        *,
        compare: bool,
    ) -> None:
        self.task = task
        policies = [
            policy
            for item in offered
            for policy in (item.members(task.setting) if isinstance(item, PolicyClass) else [item])
        ]
        distinct = list(dict.fromkeys([SAA()] * compare + policies))
        self.candidates = list(dict.fromkeys(map(distinct.index, policies)))
        self.plans = [make_plan(task, policy) for policy in distinct]
        moving = [plan for plan in self.plans if not plan.fixed]
        self.method = method or choose_method(moving)
        if moving:
            self.method = self.method.settle(moving[0])
        self.scores = self._score(self.plans)
        self._choose()
        for item in offered:
            if isinstance(item, PolicyClass):
                self._search(item)

    @property
    def value(self) -> float:
        """The winner's score, less the luck that made it win."""
        return float(self.scores[self.chosen].value + self._luck[0])

    @property
    def stderr(self) -> float | None:
        """Of ``value``."""
        own = self.own_stderr(self.chosen)
        return None if own is None else math.sqrt(own**2 + self._luck[1])

    @cached_property
    def _luck(self) -> tuple[float, float]:
        return self._contest.luck(self.task.rng(0, 1)) if self._contest else (0.0, 0.0)

    def own_stderr(self, k: int) -> float | None:
        own = covariance([self.scores[k]])
        return None if own is None else math.sqrt(own[0, 0])

    def gain_stderr(self, k: int) -> float:
        """Of the difference between this score and the plain solution's."""
        pair = covariance([self.scores[0], self.scores[k]])
        if pair is None:
            return math.nan
        variance = difference_variances(pair, 0)[1]
        return math.sqrt(variance) if variance > 1e-12 * pair.trace() else 0.0

    def _score(self, plans: Sequence[Plan]) -> list[Score]:
        scores = {plan: uncorrected(plan) for plan in plans if plan.fixed}
        for engine in dict.fromkeys(plan.engine for plan in plans if not plan.fixed):
            group = [plan for plan in plans if plan.engine is engine and not plan.fixed]
            scores.update(zip(group, self.method.score(group), strict=True))
        return [scores[plan] for plan in plans]

    def _choose(self) -> None:
        eligible = sorted(self.candidates)
        if self.task.setting.self_informed:
            eligible = [k for k in eligible if not self.plans[k].policy.reads_precision] or eligible
        scores = [self.scores[k] for k in eligible]
        values = np.array([score.value for score in scores])
        errors = covariance(scores) if self.method.gives_errors and len(eligible) > 1 else None
        self._contest = None
        if errors is None:
            self.chosen = eligible[first_least(values[None], values)[0]]
            return
        plans, anchor = [self.plans[k] for k in eligible], self.task.anchor
        self._contest = Contest(
            values,
            errors,
            np.array([plan.objective(anchor.mean) for plan in plans]),
            np.array([plan.exposure @ anchor.doubts for plan in plans]),
            next((k for k, plan in enumerate(plans) if plan.policy == SAA()), None),
        )
        self.chosen = eligible[self._contest.winner()]

    def _search(self, family: PolicyClass) -> None:
        """A pattern search around the winner so far, in steps that halve."""
        for step in _SEARCH_STEPS:
            centre = self.plans[self.chosen].policy
            known = {plan.policy for plan in self.plans}
            new = [p for p in family.neighbours(centre, self.task.setting, step) if p not in known]
            if not new:
                return
            plans = [make_plan(self.task, policy) for policy in new]
            self.candidates += range(len(self.plans), len(self.plans) + len(plans))
            self.plans += plans
            self.scores += self._score(plans)
            self._choose()
