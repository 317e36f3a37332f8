"""Joins estimates to the model or the function that turns them into a decision."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from debias_opt.influence.estimates import Distribution, Estimate, Regression
from debias_opt.influence.fit import ModelDecision, PlainDecision
from debias_opt.influence.parametric import Parametric
from debias_opt.influence.reading import checked, is_function, read_score, reader_for
from debias_opt.results import Decision
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import DataError
from debias_solvers.layout import Layout
from debias_solvers.numeric import as_numbers


@dataclass(frozen=True, eq=False)
class Solved:
    """A decision, with what its solver can tell of others. Both functions may answer None.

    Attributes:
        derivative: Two factors of the Jacobian of x in theta.
        nearby: The decision for other estimates and a sample, more quickly than by a new solve.
    """

    x: Floats
    engine: str
    derivative: Callable[[], tuple[Floats, Sparse] | None] = lambda: None
    nearby: Callable[[Sequence[Floats], int], Floats | None] = lambda thetas, sample: None


class Plan(ABC):
    sense: int

    def __init__(self, estimates: Sequence[Any]) -> None:
        if not estimates or not all(isinstance(estimate, Estimate) for estimate in estimates):
            raise DataError(
                "estimates must be Mean, Covariance, Distribution, Regression or MEstimator "
                "objects, as in {mu: Mean(returns)} for a model, or [Mean(returns)] for a "
                "function."
            )
        self.estimates: tuple[Estimate, ...] = tuple(estimates)
        indexes = [estimate.index for estimate in estimates if estimate.index is not None]
        n = len(estimates[0].data)
        if any(len(e.data) != n for e in estimates) or not all(
            map(indexes[0].equals, indexes) if indexes else ()
        ):
            raise DataError("The estimates' data differ in their rows. Give all the same samples.")
        labelled = indexes and indexes[0].is_unique
        self.samples = Layout("the samples", (n,), list(indexes[0]) if labelled else None)

    @staticmethod
    def read(model: Any, estimates: Any, score: Any, maximize: bool) -> Plan:
        if not isinstance(maximize, bool):
            raise DataError("maximize must be True or False.")
        if is_function(model):
            listed = estimates if isinstance(estimates, list | tuple) else [estimates]
            return FunctionPlan(model, listed, score, maximize)
        pairs = list(estimates.items()) if isinstance(estimates, Mapping) else estimates
        if not isinstance(pairs, list) or any(
            not isinstance(p, tuple) or len(p) != 2 for p in pairs
        ):
            raise DataError("estimates must map each parameter to its estimate: {mu: Mean(data)}.")
        plan = ModelPlan(model, pairs, score)
        if maximize and plan.sense > 0:
            raise DataError("maximize=True is for functions, and this model minimises. Remove it.")
        return plan

    @abstractmethod
    def solve(self, thetas: Sequence[Floats], sample: int = -1) -> Solved:
        """The decision at these estimates, for the features of ``sample`` where there are any."""

    @abstractmethod
    def score(self, x: Floats) -> Any: ...

    def paired(self, decisions: Floats, samples: Ints) -> Floats | None:
        """Each sample's score at its own row of ``decisions``, where one pass can give them."""
        return None

    @abstractmethod
    def report(self, x: Floats) -> tuple[Any, Decision]: ...

    def _values(self, thetas: Sequence[Floats], sample: int, sizes: Sequence[int | None]) -> Any:
        return [
            estimate.value(
                estimate.predict(theta, sample) if isinstance(estimate, Regression) else theta, size
            )
            for estimate, theta, size in zip(self.estimates, thetas, sizes, strict=True)
        ]


class FunctionPlan(Plan):
    def __init__(self, decide: Any, estimates: Sequence[Any], score: Any, maximize: bool) -> None:
        super().__init__(estimates)
        _refuse_reordered(self.estimates)
        self._decide = checked(decide, "model(*estimates)")
        self._score, self.sense = checked(score, "score(decision)"), -1 if maximize else 1
        self._shape = self._array([estimate.theta for estimate in self.estimates], -1).shape

    def solve(self, thetas: Sequence[Floats], sample: int = -1) -> Solved:
        return Solved(self._array(thetas, sample).ravel(), "function")

    def score(self, x: Floats) -> Any:
        return self._score(x.reshape(self._shape).copy())

    def report(self, x: Floats) -> tuple[Any, Decision]:
        return x.reshape(self._shape), PlainDecision()

    def _array(self, thetas: Sequence[Floats], sample: int) -> Floats:
        copies = [theta.copy() for theta in thetas]
        found = self._decide(*self._values(copies, sample, [None] * len(thetas)))
        decision = as_numbers(found, "The function's result")
        if not (decision.size and np.isfinite(decision).all()):
            raise DataError("The function must return the decision as an array of finite numbers.")
        return decision


class ModelPlan(Plan):
    def __init__(self, model: Any, pairs: Sequence[tuple[Any, Any]], score: Any) -> None:
        super().__init__([estimate for _, estimate in pairs])
        source = reader_for(model, "_parameters").Parameters(model, [p for p, _ in pairs], score)
        kinds = zip(self.estimates, source.layouts, strict=True)
        _refuse_reordered([estimate for estimate, layout in kinds if layout.labels is None])
        self._variables = source.variables
        self._sizes = [layout.size for layout in source.layouts]
        thetas = [estimate.theta for estimate in self.estimates]
        values = self._values(thetas, -1, self._sizes)
        self._orders = list(map(_order, self.estimates, values, source.layouts))
        self._model = Parametric(source, self._flat(thetas), [e.symmetric for e in self.estimates])
        self._binding, self.sense = self._model.reading.binding, self._model.reading.form.sense
        self._score = read_score(model, score, self.samples if self.samples.labels else None)

    def solve(self, thetas: Sequence[Floats], sample: int = -1) -> Solved:
        engine, optimum = self._model.solve(self._flat(thetas, sample))

        def derivative() -> tuple[Floats, Sparse] | None:
            if (found := self._model.derivative(engine, optimum)) is not None:
                starts, forces = np.cumsum([0, *self._sizes]), found[1]
                places = [start + order for start, order in zip(starts, self._orders, strict=False)]
                forces.col = np.concatenate(places)[forces.col]
            return found

        def nearby(thetas: Sequence[Floats], sample: int) -> Floats | None:
            return self._model.nearby(self._flat(thetas, sample), engine, optimum)

        return Solved(optimum.x, engine.name, derivative, nearby)

    def paired(self, decisions: Floats, samples: Ints) -> Floats | None:
        paired = getattr(self._score, "paired", None)
        return None if paired is None else paired(self._binding.values(decisions), samples)

    def score(self, x: Floats) -> Any:
        return self._score(self._binding.values(x))

    def report(self, x: Floats) -> tuple[Any, Decision]:
        values = self._binding.values(x)
        found = [values[variable] for variable in self._variables]
        return found[0] if len(found) == 1 else found, ModelDecision(self._binding, x)

    def _flat(self, thetas: Sequence[Floats], sample: int = -1) -> Floats:
        values = self._values(thetas, sample, self._sizes)
        return np.concatenate([np.ravel(v)[o] for v, o in zip(values, self._orders, strict=True)])


def _refuse_reordered(estimates: Sequence[Estimate]) -> None:
    """These go by position, and nothing says which of two orders the model has."""
    for one, other in combinations(estimates, 2):
        if one.columns != other.columns and set(one.columns or ()) == set(other.columns or ()):
            raise DataError(
                f"The data of {one} and of {other} have the same columns in different orders. Put "
                "both in the order of the model's entries, as in returns[assets]."
            )


def _order(estimate: Estimate, value: Floats, layout: Layout) -> Ints:
    """For each entry of the parameter, its place in the estimate. Labels go by label."""
    places = np.arange(np.size(value)).reshape(np.shape(value))
    squeezed = tuple(size for size in layout.shape if size != 1)
    any_shape = layout.labels is not None or isinstance(estimate, Distribution)
    if places.size != layout.size or not (any_shape or places.squeeze().shape == squeezed):
        raise DataError(
            f"{estimate} has shape {places.shape}, but {layout.name} has shape {layout.shape}. "
            "Give the data a row for each sample and a column for each entry."
        )
    if layout.labels is None or estimate.columns is None:
        return places.ravel()
    columns = estimate.columns
    keys = [(a, b) for a in columns for b in columns] if estimate.symmetric else columns
    return layout.flatten(dict(zip(keys, places.ravel(), strict=True)), "data").astype(int)
