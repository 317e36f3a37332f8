"""Reads a model at other values of some parameters, and leaves it as it was."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import Reading
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import DebiasError, ModelError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout

FIELDS = "linear", "lower", "upper", "row_lower", "row_upper", "rows", "quadratic"


class Slopes(NamedTuple):
    """The number at ``place[k]`` in C order rises by ``slope[k]`` with the value ``entry[k]``."""

    place: Ints
    entry: Ints
    slope: Floats


class ParameterReader(ABC):
    """The model's other parameters keep the values that they had when this reader was made.

    The values of those that move are flat, and follow one another.

    Attributes:
        layouts: Of the parameters that move.
        variables: All the model's variables. They take the first columns of every reading.
    """

    layouts: list[Layout]
    variables: list[Any]

    def __init__(self, holders: Sequence[Any]) -> None:
        """``holders`` are all the things in the model that have a value to set."""
        self._holders = holders
        self._frozen = list(map(self._get, holders))

    def read(self, values: Floats) -> Reading:
        with self._as_made():
            self._assign(np.split(values, np.cumsum([each.size for each in self.layouts])[:-1]))
            return self._read()

    def slopes(
        self, values: Floats, reading: Reading, symmetric: Sequence[bool]
    ) -> dict[str, Slopes] | None:
        """For each field of the priced form that moves. None unless all are seen to be affine.

        Two more readings find them where each number follows one entry. Each entry moves by its
        own multiple in the second, so the ratio of a number's changes gives that entry away. Any
        other dependence leaves a ratio that is none of those multiples.
        """
        form, size = priced(reading), len(values)
        move, entries = self._probe(values, symmetric)
        multiples = 2 + np.arange(size) / size
        try:
            probes = [priced(self.read(values + m)) for m in (move, move * multiples[entries])]
        except DebiasError:  # such as a probe beyond a parameter's bounds
            return None
        if not all(_alike(form, probe) for probe in probes):
            return None
        found = {}
        for name in FIELDS:
            (place, first), (again, second) = (_change(form, probe, name) for probe in probes)
            if not (np.array_equal(place, again) and np.isfinite(np.r_[first, second]).all()):
                return None
            entry = np.round((second / first - 2) * size).clip(0, size - 1).astype(int)
            if not np.allclose(
                second / first, multiples[entry], rtol=min(1e-9, 1e-4 / size), atol=0
            ):
                return None
            if len(place):
                found[name] = Slopes(place, entry, first / move[entry])
        return found

    def _probe(self, values: Floats, symmetric: Sequence[bool]) -> tuple[Floats, Ints]:
        """A random move, and for each entry the first one that must equal it."""
        rng, entries, moves, start = np.random.default_rng(0), [], [], 0
        for layout, covariance in zip(self.layouts, symmetric, strict=True):
            entry, move = np.arange(layout.size), rng.uniform(1, 2, layout.size)
            if covariance:  # with a diagonal that keeps it positive definite
                square = entry.reshape(round(layout.size**0.5), -1)
                entry = np.minimum(square, square.T).ravel()
                move = move[entry]
                move[square.diagonal()] *= 4 * len(square)
            moves.append(0.01 * move * (abs(values[start : start + layout.size]).max() or 1))
            entries.append(start + entry)
            start += layout.size
        return np.concatenate(moves), np.concatenate(entries)

    @contextmanager
    def _as_made(self) -> Iterator[None]:
        before = list(map(self._get, self._holders))
        try:
            self._restore(self._frozen)
            yield
        finally:
            self._restore(before)

    def _restore(self, values: Sequence[Any]) -> None:
        for holder, value in zip(self._holders, values, strict=True):
            holder._value = value

    @staticmethod
    def _get(holder: Any) -> Any:
        # Both libraries keep it here, and their setters refuse to take "no value" back.
        return holder._value

    @abstractmethod
    def _assign(self, values: Sequence[Floats]) -> None: ...

    @abstractmethod
    def _read(self) -> Reading: ...


def priced(reading: Reading) -> StandardForm:
    """The form with all its costs in ``linear``, and with the columns as its exposures."""
    form, n = reading.form, reading.form.n_columns
    held = form.sense * np.concatenate([block.held for block in reading.blocks])
    exposure = form.exposure if form.exposes_columns else sp.eye_array(n, format="csr")
    return replace(
        form, linear=form.column_costs(held), exposure=exposure, exposure_offset=np.zeros(n)
    )


def matrix_of(form: StandardForm, name: str) -> Sparse:
    """The rows or the quadratic, which is zero where the form has none."""
    matrix = getattr(form, name)
    return sp.csc_array((form.n_columns,) * 2) if matrix is None else matrix


def _alike(one: StandardForm, other: StandardForm) -> bool:
    """Whether the forms have the same shape and the same cones."""
    if one.rows.shape != other.rows.shape or (one.cones is None) != (other.cones is None):
        return False
    if one.cones is None or other.cones is None:
        return True
    same_offset = np.array_equal(one.cones.offset, other.cones.offset)
    return same_offset and not (one.cones.matrix != other.cones.matrix).nnz


def _change(base: StandardForm, moved: StandardForm, name: str) -> tuple[Ints, Floats]:
    """The places at which a field differs, in order, and by how much."""
    old, new = getattr(base, name), getattr(moved, name)
    if isinstance(old, np.ndarray):
        place = np.flatnonzero(old != new)
        return place, new[place] - old[place]
    change = sp.csr_array(matrix_of(moved, name) - matrix_of(base, name)).sorted_indices()
    row = np.repeat(np.arange(change.shape[0]), np.diff(change.indptr))
    return row * base.n_columns + change.indices, change.data


def not_a_parameter(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a Parameter or mutable Param that this model uses. Key each estimate by "
        "the parameter that it fills."
    )


def refused_value(name: str, error: Exception) -> ModelError:
    return ModelError(f"{name} cannot take its estimate: {error} Loosen its declaration.")


def estimate_in_score(name: str) -> ModelError:
    return ModelError(
        f"score holds the estimated {name}, but must be the cost that each sample really brings. "
        "Write it with the data."
    )
