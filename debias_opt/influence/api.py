"""``oic``, ``oic_select`` and ``oic_tune``."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from debias_opt.influence.procedures import Procedure, SampleAverage
from debias_opt.influence.reading import checked
from debias_opt.results import Result
from debias_solvers.errors import DataError

if TYPE_CHECKING:
    from debias_opt.influence.comparison import Comparison


def oic(
    model: Any,
    loss: Any = None,
    *,
    score: Any = None,
    counts: Any = None,
    penalty: bool | None = None,
    method: Any = "auto",
    seed: int = 0,
) -> Result:
    """Estimate the true expected objective of a decision fitted to samples. It changes nothing.

    Args:
        model: A CVXPY problem or a concrete Pyomo model, or a procedure.
        loss, score, counts, penalty: As for ``SampleAverage``.
        method: ``"auto"`` takes the first-order formula where it is reliable, and else corrects it
            or refits. The others are ``FirstOrder()``, ``LeverageCorrected()``,
            ``CorrectedFolds()``, ``CrossValidation(folds)``, ``Bootstrap()`` and ``InSample()``.
        seed: Deals the folds and resamples, for the methods that have them.
    """
    comparison = _comparison(method, seed)
    if not isinstance(model, Procedure):
        if loss is None:
            raise DataError("oic needs the objective's per-sample term. Pass it as loss=.")
        comparison.add("", SampleAverage(model, loss, score=score, counts=counts, penalty=penalty))
    elif any(setting is not None for setting in (loss, score, counts, penalty)):
        raise DataError("A procedure has its loss and its score already. Pass only the procedure.")
    else:
        comparison.add("", model, read_before=True)
    return comparison.single()


def oic_select(
    candidates: Mapping[Any, Procedure] | Sequence[Procedure],
    *,
    method: Any = "auto",
    seed: int = 0,
) -> Result:
    """Choose among procedures on the same samples, and load the best one's decision.

    ``candidates`` is a dict by name, or a list. Gains are measured against the first. By default
    a near tie between regressions goes to the one with less optimism.
    """
    comparison = _comparison(method, seed)
    if not isinstance(candidates, Mapping | list | tuple) or not candidates:
        raise DataError(
            "candidates must be a dict or a list of procedures, such as "
            "{'plain': SampleAverage(problem, loss)}."
        )
    if isinstance(candidates, Mapping):
        named = [(str(name), procedure) for name, procedure in candidates.items()]
    else:
        named = [(repr(procedure), procedure) for procedure in candidates]
    distinct = len(dict(named)) == len(named)
    for k, (name, procedure) in enumerate(named):
        comparison.add(name if distinct else f"{k}: {name}", procedure, read_before=True)
    return comparison.select(cautious=isinstance(method, str))


def oic_tune(
    build: Callable[..., Procedure],
    bounds: Mapping[str, tuple[float, float]],
    *,
    method: Any = "auto",
    seed: int = 0,
) -> Result:
    """Find the hyperparameters with the best debiased objective, and load their decision.

    Args:
        build: Makes the procedure from the hyperparameters, which it takes by name.
        bounds: The range of each. A positive range is searched on a log scale.

    ``result.policy`` is a dict of the chosen values, and ``result.table`` lists all those tried.
    """
    from debias_opt.influence.tuning import search

    comparison, tried = _comparison(method, seed), []
    build = checked(build, "build(**hyperparameters)")

    def cost(setting: dict[str, float]) -> float:
        tried.append(setting)
        name = ", ".join(f"{key}={value:.6g}" for key, value in setting.items())
        return comparison.add(name, build(**setting))

    search(cost, bounds)
    return comparison.select(tried)


def _comparison(method: Any, seed: int) -> Comparison:
    started = time.perf_counter()
    from debias_opt.influence.comparison import Comparison

    return Comparison(method, seed, started)
