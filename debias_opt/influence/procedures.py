"""The procedures that turn samples into a decision. Each reads its model when it is made."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from debias_opt.influence.fit import Fit
from debias_opt.influence.reading import read_score, reader_for
from debias_opt.influence.reckoning import Reckoning, counted
from debias_opt.settings import require_number
from debias_solvers.errors import DataError, ModelError

if TYPE_CHECKING:
    from debias_opt.influence.averaged import AveragedFit


class Procedure(ABC):
    seconds = 0.0  # spent on reading the model
    reckoning = Reckoning()
    predicts = False  # whether it is a regression or a classifier

    @abstractmethod
    def fit(self) -> Fit:
        """Run the procedure on all its samples, from fresh solver state."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class SampleAverage(Procedure):
    """The model as written: it optimises the sum or mean of ``loss`` and any other terms.

    Args:
        model: A ``cvxpy.Problem`` or a concrete Pyomo model.
        loss: The objective's own per-sample term: a CVXPY vector, or a Pyomo Expression or Var
            that is indexed by sample.
        score: Another per-sample cost to judge the decision by, in the objective's sense: an
            expression like ``loss``, or a function of the variables' values.
        counts: How often each scenario was observed, where their probabilities are unequal.
        penalty: Whether the objective's terms outside ``loss`` only regularise the fit, and so are
            left out of the value. By default plain norms of variables are, and so is any penalty
            on a regression. Other terms are not.
    """

    def __init__(
        self,
        model: Any,
        loss: Any,
        *,
        score: Any = None,
        counts: Any = None,
        penalty: bool | None = None,
    ) -> None:
        from debias_solvers.adapters.loss.echoes import find_tables, hides_mean, with_echoes
        from debias_solvers.adapters.loss.limits import find_limits
        from debias_solvers.adapters.loss.structure import find_owners, predicts

        started = time.perf_counter()
        if not (penalty is None or isinstance(penalty, bool)):
            raise DataError(
                "penalty must be True, to leave the objective's terms outside loss out of the "
                "value, or False, to count them."
            )
        read = reader_for(model).read(model, loss, counts)
        outside = read.certain + read.penalty
        if read.form.integer.any() and (read.form.cones or read.costs.curved or outside.matrix.nnz):
            raise ModelError(
                "oic cannot refit a model that has both integer variables and quadratic or conic "
                "terms. Relax the integers, or use a piecewise-linear loss."
            )
        self._owners = find_owners(read)
        tables = find_tables(read, self._owners)
        echoed, self._limits = with_echoes(read, tables), find_limits(read, self._owners, tables)
        if penalty is None and hides_mean(echoed, tables):
            raise ModelError(
                "loss holds the samples less their mean, and the objective has a linear term that "
                "may be that mean. If so, pass the whole cost of each sample as loss, with its own "
                "return in place of the mean. If the term is known exactly, pass penalty=False."
            )
        self.predicts = predicts(echoed, self._owners)
        featured = self.predicts and bool(tables)
        self._model, self.reckoning, self._notes = counted(echoed, penalty, featured)
        if score is not None:
            scores = read_score(model, score, read.samples)
            self._model = replace(echoed, score=lambda x: scores(read.binding.values(x)))
            self.reckoning, self._notes = Reckoning(), ()
        if echoed is not read:
            self._notes += ("The samples' mean or variance in the objective is refitted too.",)
        if len(self._limits.exact):
            self._notes += (
                "A constraint holds the samples' mean, but is taken as exact. The decision may "
                "break it on new data.",
            )
        self.seconds = time.perf_counter() - started

    def fit(self) -> Fit:
        fit = self._fit()
        note = "A constraint is built from the samples, so the decision may break it on new data."
        fit.notes = self._notes + (note,) * fit.limited
        return fit

    def _fit(self) -> AveragedFit:
        from debias_opt.influence.averaged import AveragedFit

        return AveragedFit(self._model, self._owners, self._limits)


class DistributionallyRobust(SampleAverage):
    """The same model under the worst weights q with ``sum((q - p)**2 / p) <= rho / n``.

    p is each sample's share of the n observations. For a radius that does not shrink with n, pass
    ``rho = n * radius``. The decision is scored by its plain expected cost. The other arguments are
    those of ``SampleAverage``.
    """

    def __init__(
        self,
        model: Any,
        loss: Any,
        rho: float,
        *,
        score: Any = None,
        counts: Any = None,
        penalty: bool | None = None,
    ) -> None:
        require_number(rho, "rho", least=0)
        super().__init__(model, loss, score=score, counts=counts, penalty=penalty)
        if rho and self._model.form.integer.any():
            raise ModelError(
                "DistributionallyRobust makes a conic model, which cannot have integer variables. "
                "Relax them, or use SampleAverage."
            )
        self.rho = float(rho)

    def __repr__(self) -> str:
        return f"DistributionallyRobust(rho={self.rho:.4g})"

    def _fit(self) -> AveragedFit:
        from debias_opt.influence.robust import RobustFit

        if not self.rho:
            return super()._fit()
        radius = self.rho / int(self._model.counts.sum())
        return RobustFit(self._model, self._owners, self._limits, radius)


class EstimateThenOptimize(Procedure):
    """Estimates a model's parameters from the samples, and solves it as if they were exact.

    Args:
        model: A CVXPY problem or a Pyomo model, or a function from the estimates to an array.
        estimates: For a model, a dict or list of pairs from each Parameter or mutable Param to its
            estimate, such as ``Mean(returns)``. For a function, a list of its arguments' estimates.
        score: The decision's cost on each sample, in the model's sense: an expression in the
            model's variables or a function of their values, or a function of the array.
        maximize: For a function, whether ``score`` is a profit.
    """

    def __init__(self, model: Any, estimates: Any, score: Any, *, maximize: bool = False) -> None:
        from debias_opt.influence.plan import Plan

        started = time.perf_counter()
        self._plan = Plan.read(model, estimates, score, maximize)
        self.seconds = time.perf_counter() - started

    def __repr__(self) -> str:
        return f"EstimateThenOptimize({', '.join(map(repr, self._plan.estimates))})"

    def fit(self) -> Fit:
        from debias_opt.influence.estimated import EstimatedFit

        return EstimatedFit(self._plan)


class Differentiable(Procedure):
    """Minimises the mean of a JAX function over the samples. It needs the ``jax`` extra.

    Args:
        loss: ``loss(parameters, *row)``, the cost of one sample.
        start: The parameters to start from: an array, or any tree of arrays.
        data: An array with a row for each sample, or a tuple of them.
        penalty: ``penalty(parameters)``, added in training and left out of the value.
        score: Another function like ``loss`` to judge the result by.
    """

    def __init__(
        self,
        loss: Callable[..., Any],
        start: Any,
        data: Any,
        *,
        penalty: Callable[[Any], Any] | None = None,
        score: Callable[..., Any] | None = None,
    ) -> None:
        try:
            from debias_opt.influence.differentiable import Network
        except ImportError as error:
            raise ModelError(
                "Differentiable needs JAX. Install it with: pip install 'debias-opt[jax]'"
            ) from error
        self._network = Network(loss, start, data, penalty, score)

    def fit(self) -> Fit:
        from debias_opt.influence.differentiable import NetworkFit

        return NetworkFit(self._network)
