"""From whatever holds a user's numbers to plain arrays."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from debias_solvers.arrays import Floats
from debias_solvers.errors import DataError, SizeError

MAX_NUMBERS = 100_000_000  # in one argument
MAX_MAGNITUDE = 1e60  # leaves room for fourth powers, as in the variance of a variance


def is_pandas(data: Any, kind: str) -> bool:
    """``isinstance(data, pandas.<kind>)``, without making NumPy users wait for the import."""
    return isinstance(data, getattr(sys.modules.get("pandas"), kind, ()))


def is_sparse(data: Any) -> bool:
    return hasattr(type(data), "tocsr")


def check_count(count: int, what: str) -> None:
    if count > MAX_NUMBERS:
        raise SizeError(
            f"{what} holds {count:,} numbers and the limit is {MAX_NUMBERS:,}. Pass fewer, or "
            "summarise them as an estimate and a stderr for each cost."
        )


def as_array(data: Any, what: str) -> NDArray[Any]:
    """Unlabelled data as an array of any type, which may share the user's memory."""
    if is_sparse(data):
        check_count(int(np.prod(data.shape)), what)
        data = data.toarray()
    if hasattr(type(data), "is_dcp"):  # NumPy would take a CVXPY expression apart entry by entry
        raise DataError(f"{what} is a CVXPY expression. Pass its numbers, such as its .value.")
    # A Pyomo slice has every attribute that NumPy asks for, and a class the unbound ones.
    if isinstance(data, Mapping | Set | type) or hasattr(type(data), "wildcard_items"):
        raise DataError(f"{what} has a {type(data).__name__} where an array or a list belongs.")
    try:
        array = np.asarray(data)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"{what} is not a rectangular array: its rows differ in length or kind. Pad them with "
            "NaN, or pass a dict by label, such as dict(enumerate(rows))."
        ) from error
    check_count(array.size, what)
    _refuse_hidden_labels(data, array.ndim, what)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.array(data, dtype=object)  # one string would turn the numbers into strings too
    if np.ma.is_masked(data):
        return np.where(data.mask, np.nan, as_floats(array, what))
    return array


def as_numbers(data: Any, what: str) -> Floats:
    """Unlabelled data as a float64 copy."""
    return as_floats(as_array(data, what), what)


def _refuse_hidden_labels(data: Any, ndim: int, what: str) -> None:
    """NumPy reads these by position, whatever their labels say."""
    if hasattr(type(data), "to_pandas") and hasattr(type(data), "columns"):
        raise DataError(f"{what} is a table of another library. Pass its .to_pandas().")
    for item in data if ndim > 1 and isinstance(data, list | tuple) else ():
        axes = item.axes if is_pandas(item, "Series") or is_pandas(item, "DataFrame") else ()
        if any(axis.tolist() != list(range(len(axis))) for axis in axes):
            raise DataError(
                f"{what} is a list of pandas objects, whose labels would be lost. Join them into "
                "one, as pandas.DataFrame(rows) or pandas.concat does, or pass arrays."
            )
        if isinstance(item, list | tuple):
            _refuse_hidden_labels(item, ndim - 1, what)


def is_number(kind: type) -> bool:
    return issubclass(kind, Real | Decimal | np.bool_) and not issubclass(kind, np.timedelta64)


def as_number(value: Any) -> float:
    """A setting as a float, and NaN where it is no real number, so that every range refuses it."""
    try:
        return float(value) if is_number(type(value)) else np.nan
    except (OverflowError, ValueError):
        return np.nan


def is_gap(kind: type) -> bool:
    return kind is type(None) or kind.__name__ in ("NAType", "NaTType")


def as_floats(array: NDArray[Any], what: str) -> Floats:
    """A float64 copy in C order, with NaN for None and ``pandas.NA``."""
    if array.dtype.kind in "fiub":
        return array.astype(float, order="C")
    if array.dtype.kind == "O":
        kinds = set(map(type, array.flat))
        if all(is_number(kind) or is_gap(kind) for kind in kinds):
            if any(map(is_gap, kinds)):
                filled = [np.nan if is_gap(type(value)) else value for value in array.flat]
                array = np.array(filled, dtype=object).reshape(array.shape)
            try:
                return array.astype(float, order="C")
            except (OverflowError, ValueError) as error:
                raise DataError(f"{what} holds a number too large, or none: {error}.") from error
    for value in array.flat:
        if not (is_number(type(value)) or is_gap(type(value))):
            raise DataError(
                f"{what} must hold real numbers, but holds {reprlib.repr(value)} (of type "
                f"{type(value).__name__}). Convert text with pandas.to_numeric, durations "
                "with .total_seconds(), and Pyomo components with pyo.value."
            )
    return np.empty(array.shape)  # only an empty array gets here
