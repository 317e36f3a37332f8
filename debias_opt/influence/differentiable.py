"""The fit of a plain JAX function, such as a small network."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from debias_opt.influence.estimates import as_table
from debias_opt.influence.fit import Fit, Linearised, PlainDecision, Scorer, checked_score
from debias_opt.influence.reading import checked
from debias_solvers.adapters.loss.fingerprints import table_fingerprints
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError, SolveError
from debias_solvers.layout import Layout
from debias_solvers.numeric import as_numbers, is_pandas

MAX_PARAMETERS = 2_000  # for a dense Hessian
MAX_ITERATIONS = 5_000
FLAT = 1e-10  # an eigenvalue below this share of the largest, once the diagonal is one


class Network:
    """The user's functions over one flat vector, compiled in double precision."""

    def __init__(
        self,
        loss: Callable[..., Any],
        start: Any,
        data: Any,
        penalty: Callable[[Any], Any] | None,
        score: Callable[..., Any] | None,
    ) -> None:
        loss = checked(loss, "loss(parameters, *row)")
        score = None if score is None else checked(score, "score(parameters, *row)")
        penalty = None if penalty is None else checked(penalty, "penalty(parameters)")
        parts = _aligned(data if isinstance(data, tuple) else (data,))
        if isinstance(start, list) and all(isinstance(entry, Real) for entry in start):
            start = np.array(start)
        tables = [as_table(part, "Differentiable") for part in parts]
        if len({len(table) for table in tables}) != 1:
            raise DataError("The arrays in data differ in length. Give each a row for each sample.")
        self.samples = Layout("the samples", (len(tables[0]),))
        self.signature = table_fingerprints(*tables)
        rows = [np.array(part) for part in parts]  # class labels stay integers
        with jax.enable_x64():
            flat, self.unravel = ravel_pytree(jax.tree.map(lambda a: as_numbers(a, "start"), start))
        self.start = np.array(flat)
        if not (self.start.size and np.isfinite(self.start).all()):
            raise DataError("start must hold a finite number for each parameter.")

        def of_row(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda theta, *row: function(self.unravel(theta), *row)

        def each(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda theta, rows: jax.vmap(lambda *row: function(theta, *row))(*rows)

        def objective(theta: Any, weights: Any, rows: Any) -> Any:
            extra = 0.0 if penalty is None else penalty(self.unravel(theta))
            return weights @ each(of_row(loss))(theta, rows) + extra

        def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
            fast = jax.jit(function)

            def call(*arguments: Any) -> Any:
                with jax.enable_x64():
                    return jax.tree.map(np.array, fast(*arguments, rows))

            return call

        with jax.enable_x64():
            first = [row[0] for row in rows]
            outputs = [of_row(function)(flat, *first) for function in (loss, score or loss)]
            outputs += [] if penalty is None else [of_row(penalty)(flat)]
            if not all(isinstance(output, jax.Array) and not output.ndim for output in outputs):
                raise DataError(
                    "loss, score and penalty must each give one number, computed from the "
                    "parameters with jax.numpy. Sum over the outputs of a sample."
                )
        self.objective = compiled(jax.value_and_grad(objective))
        self.hessian = compiled(jax.hessian(objective))
        self.scores = compiled(each(of_row(score or loss)))
        self.gradients = compiled(each(jax.grad(of_row(loss))))
        self.score_gradients = compiled(each(jax.grad(of_row(score)))) if score else self.gradients


def _aligned(parts: tuple[Any, ...]) -> list[Any]:
    """Rows that have labels go by label."""
    labelled = [is_pandas(part, "DataFrame") or is_pandas(part, "Series") for part in parts]
    found = list(parts)
    for k in np.flatnonzero(labelled)[1:]:
        first, index = parts[labelled.index(True)].index, parts[k].index
        if not index.equals(first):
            if not (index.is_unique and first.is_unique and set(index) == set(first)):
                raise DataError(
                    "The tables in data differ in their index. Give them the same rows."
                )
            found[k] = parts[k].loc[first]
    return found


class NetworkFit(Fit):
    """Every refit sets out from the user's start. From the fitted parameters it would stay in the
    valley that the left-out samples helped to choose."""

    engine = "l-bfgs"
    sense = 1

    def __init__(self, network: Network) -> None:
        self._network, self.samples = network, network.samples
        self.signature = network.signature
        self.counts, self.solves = np.ones(self.samples.size, dtype=int), 0
        self._theta, self.n_decisions = self._train(self.weights), len(network.start)
        self.costs = checked_score(network.scores(self._theta), self.samples)
        with jax.enable_x64():
            self.x = jax.tree.map(np.array, network.unravel(self._theta))
        self.decision = PlainDecision()

    def refit(self, counts: Ints) -> Scorer:
        costs = checked_score(
            self._network.scores(self._train(counts / counts.sum())), self.samples
        )
        return lambda samples: costs[samples]

    def linearise(self) -> Linearised | None:
        network, theta, n = self._network, self._theta, self.samples.size
        if len(theta) > MAX_PARAMETERS:
            return None
        hessian = network.hessian(theta, self.weights)
        if not (np.isfinite(hessian).all() and (hessian.diagonal() > 0).all()):
            return None
        unit = np.sqrt(hessian.diagonal())
        if np.linalg.eigvalsh(hessian / np.outer(unit, unit))[0] < FLAT:
            return None
        gradients = network.gradients(theta)
        moves = np.linalg.solve(hessian, (gradients - gradients.mean(axis=0)).T).T / n
        rises = (network.score_gradients(theta) * moves).sum(axis=1)
        return Linearised(rises, None, np.ones(n, dtype=bool), n)

    def _train(self, weights: Floats) -> Floats:
        self.solves += 1
        options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-14, "gtol": 0, "maxcor": 30}
        size = abs(self._network.objective(self._network.start, self.weights)[0]) or 1.0

        def objective(theta: Floats) -> tuple[float, Floats]:
            value, gradient = self._network.objective(theta, weights)
            return value / size, gradient / size

        found = minimize(
            objective, self._network.start, jac=True, method="L-BFGS-B", options=options
        )
        if not (np.isfinite(found.fun) and np.isfinite(found.x).all()):
            raise SolveError("Training met a loss that is NaN or infinite. Check loss and start.")
        theta: Floats = found.x
        return theta
