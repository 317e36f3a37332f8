"""Estimates of a model's parameters, each with its influence function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from debias_opt.influence import likelihood
from debias_opt.influence.reading import checked
from debias_opt.settings import require_number
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import DataError
from debias_solvers.numeric import as_numbers, is_pandas

MAX_SHARE = 0.99  # a sample that makes up more of an estimate cannot be subtracted accurately


class Estimate(ABC):
    """A flat vector theta fitted to ``data``, whose rows are the samples."""

    direct = True  # whether the parameter's entries are theta itself
    symmetric = False

    def __init__(self, data: Any) -> None:
        self.data = as_table(data, type(self).__name__)
        self.index = (
            data.index if is_pandas(data, "DataFrame") or is_pandas(data, "Series") else None
        )
        self.columns = list(data.columns) if is_pandas(data, "DataFrame") else None

    def __repr__(self) -> str:
        return type(self).__name__

    @cached_property
    def theta(self) -> Floats:
        return self.fit(np.ones(len(self.data), dtype=int))

    @abstractmethod
    def fit(self, counts: Ints) -> Floats:
        """theta, with each sample observed this many times."""

    def without(self, sample: int) -> Floats:
        """theta, with one sample left out."""
        return self.fit(1 * (np.arange(len(self.data)) != sample))

    @abstractmethod
    def influence(self, samples: slice) -> Floats:
        """A row for each sample: the derivative of theta as the data move toward it."""

    def influence_on(self, outer: Floats, inner: Sparse) -> Floats:
        """Each sample's influence on a function of theta whose Jacobian is ``outer @ inner``."""
        found: Floats = self.influence(slice(None)) @ (outer @ inner.toarray()).T
        return found

    def value(self, theta: Floats, size: int | None) -> Any:
        """What the parameter of this ``size`` receives, or a function where that is None."""
        return theta.reshape(self.data.shape[1:])


class Mean(Estimate):
    """The mean of the rows of ``data``."""

    def fit(self, counts: Ints) -> Floats:
        mean: Floats = counts @ self.data.reshape(len(counts), -1) / counts.sum()
        return mean

    def without(self, sample: int) -> Floats:
        return self.theta - self.influence(slice(sample, sample + 1)).ravel() / (len(self.data) - 1)

    def influence(self, samples: slice) -> Floats:
        return self.data[samples].reshape(-1, len(self.theta)) - self.theta


class Covariance(Estimate):
    """The covariance of the columns of ``data``, divided by n - 1 as in ``numpy.cov``."""

    symmetric = True

    def fit(self, counts: Ints) -> Floats:
        return np.ravel(np.cov(self.data.reshape(len(counts), -1).T, fweights=counts))

    @cached_property
    def theta(self) -> Floats:
        return np.ravel(self._centred.T @ self._centred) / (len(self.data) - 1)

    def without(self, sample: int) -> Floats:
        row, n = self._centred[sample], len(self.data)
        total, own = (n - 1) * self.theta, np.outer(row, row).ravel() * n / (n - 1)
        if (own > MAX_SHARE * total)[:: len(row) + 1].any():
            return super().without(sample)
        return np.ravel((total - own) / (n - 2))

    def influence(self, samples: slice) -> Floats:
        rows, n = self._centred[samples], len(self.data)
        products = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
        return products * n / (n - 1) - self.theta

    def influence_on(self, outer: Floats, inner: Sparse) -> Floats:
        """The influence itself has a column for each pair, so it is not formed.

        A row of ``inner`` is a quadratic form in the centred sample z. Its terms are gathered as
        ``z[a] * (weights @ z)`` around their commonest index a, which for a risk term is one.
        """
        rows, (n, d) = self._centred, self._centred.shape
        a, b = np.divmod(inner.col.astype(int), d)
        line = inner.row.astype(int) * d
        uses = np.bincount(np.r_[line + a, line + b])
        a, b = np.where(uses[line + a] >= uses[line + b], (a, b), (b, a))
        groups = np.flatnonzero(np.bincount(line + a))
        group = np.searchsorted(groups, line + a)
        weights = np.bincount(group * d + b, inner.data, len(groups) * d).reshape(-1, d)
        forms = rows @ weights.T
        forms *= rows if np.array_equal(groups % d, np.arange(d)) else rows[:, groups % d]
        found: Floats = forms @ (outer[:, groups // d].T * (n / (n - 1)))
        found -= outer @ (inner @ self.theta).ravel()
        return found

    def value(self, theta: Floats, size: int | None) -> Any:
        return theta.reshape(() if self.data.ndim == 1 else (self._centred.shape[1],) * 2)

    @cached_property
    def _centred(self) -> Floats:
        return np.reshape(self.data - self.data.mean(axis=0), (len(self.data), -1))


class MEstimator(Estimate):
    """The theta that minimises the mean of ``criterion(theta, data)``, found from ``start``.

    The criterion is smooth and convex near its minimum, and returns one number for each row.
    """

    def __init__(self, criterion: Callable[[Any, Floats], Any], data: Any, start: Any) -> None:
        super().__init__(data)
        self.columns = None
        self._criterion = checked(criterion, "criterion(theta, data)")
        self._start = as_numbers(start, "start")
        values = self._each(self._start.ravel())
        if (
            not self._start.size
            or values.shape != (len(self.data),)
            or not np.isfinite(values).all()
        ):
            raise DataError(
                f"criterion(start, data) must give {len(self.data)} finite numbers, one for each "
                "row. Return them before they are summed, and start where they are defined."
            )

    def fit(self, counts: Ints) -> Floats:
        return likelihood.minimise(self._each, counts / counts.sum(), self._first_guess(counts))

    def without(self, sample: int) -> Floats:
        n = len(self.data)
        theta = self._curvature.minimum((np.arange(n) != sample) / (n - 1))
        return super().without(sample) if theta is None else theta

    def influence(self, samples: slice) -> Floats:
        return self._influence[samples]

    def value(self, theta: Floats, size: int | None) -> Any:
        return theta.reshape(self._start.shape)

    def _first_guess(self, counts: Ints) -> Floats:
        start = self._start.ravel() if (counts == 1).all() else self.theta
        return likelihood.approach(self._each, counts / counts.sum(), start)

    def _each(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = self._criterion(theta.reshape(self._start.shape), self.data)
        return as_numbers(values, "The criterion's result")

    @cached_property
    def _influence(self) -> Floats:
        return self._curvature.moves(np.ones(len(self.data)), self.theta)

    @cached_property
    def _curvature(self) -> likelihood.Curvature:
        n = len(self.data)
        return likelihood.Curvature(self._each, np.full(n, 1 / n), self.theta)


class Distribution(MEstimator):
    """A continuous SciPy ``family`` fitted by maximum likelihood, with some parameters fixed.

    A function receives the frozen distribution. A parameter with k entries receives k equally
    likely values of it, to use as scenarios. ``Distribution(stats.expon, demand, loc=0)`` fits the
    scale alone.
    """

    direct = False

    def __init__(self, family: Any, data: Any, **fixed: float) -> None:
        from scipy.stats import rv_continuous

        if not isinstance(family, rv_continuous):
            raise DataError("family must be a continuous SciPy family, such as scipy.stats.norm.")
        self._family, self._fixed = family, fixed
        self._names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        if not set(fixed) < set(self._names):
            raise DataError(
                f"Cannot fix {', '.join(fixed)}: {family.name} has the parameters "
                f"{', '.join(self._names)}. Use these names, as in loc=0, and leave one to fit."
            )
        for name, value in fixed.items():
            require_number(value, name)
        self.data = as_table(data, "Distribution")
        if self.data.ndim > 1 or not np.ptp(self.data):
            raise DataError("Distribution needs one column of numbers that are not all equal.")
        start = self._first_guess(np.ones(len(self.data), dtype=int))
        super().__init__(lambda t, rows: -family.logpdf(rows, **self._settings(t)), data, start)

    def __repr__(self) -> str:
        return f"Distribution({self._family.name})"

    def value(self, theta: Floats, size: int | None) -> Any:
        if size is None:
            return self._family(**self._settings(theta))
        return self._family.ppf((np.arange(size) + 0.5) / size, **self._settings(theta))

    def _settings(self, theta: Floats) -> dict[str, float]:
        free = (name for name in self._names if name not in self._fixed)
        return {**self._fixed, **dict(zip(free, theta, strict=True))}

    def _first_guess(self, counts: Ints) -> Floats:
        fixed = {f"f{name}": value for name, value in self._fixed.items()}
        try:
            found = self._family.fit(np.repeat(self.data, counts), **fixed)
        except (ValueError, RuntimeError) as error:
            raise DataError(f"{self._family.name} cannot be fitted to the data: {error}") from error
        return np.array(found)[[name not in self._fixed for name in self._names]]


class Regression(Estimate):
    """Least-squares predictions of ``outcomes`` from ``features``, with an intercept.

    Each sample is scored on the decision made for its own features. The decision that is reported
    is the one for the features ``at``, by default their mean.
    """

    def __init__(self, features: Any, outcomes: Any, at: Any = None) -> None:
        super().__init__(outcomes)
        if self.index is not None and not self.index.equals(getattr(features, "index", self.index)):
            raise DataError("features and outcomes differ in their index. Give them the same rows.")
        if is_pandas(features, "DataFrame") and hasattr(at, "keys"):
            at = [at.get(column, np.nan) for column in features.columns]
        table = as_table(features, "Regression")
        table = table.reshape(len(table), -1)
        point = table.mean(axis=0) if at is None else as_numbers(at, "at").ravel()
        if len(table) != len(self.data) or np.isfinite(point).sum() != table.shape[1]:
            raise DataError(
                "Regression needs a row of features for each outcome, and a number in at for each "
                "feature. Check their shapes."
            )
        rows = (np.r_[table, [point]] - table.mean(axis=0)) / (
            table.std(axis=0) + (np.ptp(table, axis=0) == 0)
        )
        self._design = np.c_[np.ones(len(rows)), rows]  # the last row is ``at``

    def fit(self, counts: Ints) -> Floats:
        roots = np.sqrt(counts)[:, None]
        outcomes = self.data.reshape(len(counts), -1)
        return np.ravel(np.linalg.lstsq(roots * self._design[:-1], roots * outcomes)[0])

    def without(self, sample: int) -> Floats:
        leverage = self._design[sample] @ self._levers[sample]
        if leverage > MAX_SHARE:
            return super().without(sample)
        step = self.influence(slice(sample, sample + 1))[0] / len(self.data)
        moved: Floats = self.theta - step / (1 - leverage)
        return moved

    def influence(self, samples: slice) -> Floats:
        design, levers = self._design[:-1][samples], len(self.data) * self._levers[samples]
        fitted = design @ self.theta.reshape(design.shape[1], -1)
        residuals = self.data[samples].reshape(fitted.shape) - fitted
        return np.reshape(levers[:, :, None] * residuals[:, None, :], (len(levers), -1))

    def predict(self, theta: Floats, sample: int) -> Floats:
        prediction: Floats = self._design[sample] @ theta.reshape(self._design.shape[1], -1)
        return prediction

    @cached_property
    def _levers(self) -> Floats:
        cutoff = len(self.data) * np.finfo(float).eps  # that of lstsq
        return np.linalg.pinv(self._design[:-1], rtol=cutoff).T


def as_table(data: Any, what: str) -> Floats:
    table = as_numbers(data, f"The data of {what}")
    if not table.ndim or len(table) < 3 or not table.size:
        raise DataError(f"{what} needs at least three samples, one in each row.")
    if not np.isfinite(table).all():
        raise DataError(f"The data of {what} hold NaN or infinity. Fill or drop those rows.")
    return table
