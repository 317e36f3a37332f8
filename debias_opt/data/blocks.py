"""Arguments that come once for each uncertain thing, and the labels given to one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from debias_solvers.adapters.base import listing
from debias_solvers.errors import DataError
from debias_solvers.labels import product, show
from debias_solvers.layout import Layout
from debias_solvers.numeric import check_count, is_number, is_pandas, is_sparse


def is_scalar(value: Any) -> bool:
    """Whether this is None or one number, which can stand for every block at once."""
    return value is None or is_number(type(value))


def per_block(value: Any, what: str, layouts: Sequence[Layout], listed: bool) -> list[Any]:
    """One entry for each block. ``listed`` says that the user put even a single one in a list."""
    if is_scalar(value):
        return [value] * len(layouts)
    scalars = len(layouts) > 1 and all(layout.size == 1 for layout in layouts)
    if scalars and isinstance(value, np.ndarray) and value.ndim == 1:
        value = list(value)
    one_each = isinstance(value, list | tuple) and len(value) == len(layouts)
    if one_each and (listed or len(layouts) > 1):
        return list(value)
    if len(layouts) == 1:
        return [value]
    hint = " To treat scalars as one labelled vector, pass uncertain= a dict of them."
    raise DataError(
        f"{what} must be a list of {len(layouts)} entries, one for each of "
        f"{listing([layout.name for layout in layouts])}, in that order.{hint * scalars}"
    )


def apply_labels(layout: Layout, labels: Any) -> Layout:
    """``labels`` is one label for each entry in C order, or one sequence for each axis."""
    if labels is None:
        return layout
    flat, levels = _as_list(labels), _levels([labels])
    lengths = tuple(len(axis) if _is_axis(axis) else -1 for axis in flat[: len(layout.shape) + 1])
    if lengths == layout.shape and flat:
        axes, levels = [_as_list(axis) for axis in flat], _levels(flat)
        flat = axes[0] if len(axes) == 1 else product(axes)
    if len(flat) != layout.size:
        raise DataError(
            f"labels has {len(flat)} entries, but {layout.name} has shape {layout.shape}. Pass "
            f"{layout.size} labels, row by row, or one sequence for each axis, of its length."
        )
    try:
        if any(issubclass(kind, list | np.ndarray) for kind in set(map(type, flat))):
            flat = [tuple(key) if isinstance(key, list | np.ndarray) else key for key in flat]
        distinct = len(set(flat))
    except TypeError as error:
        raise DataError(f"labels must be strings, numbers or tuples of them ({error}).") from error
    if distinct < len(flat):
        repeated = [label for label, count in Counter(flat).items() if count > 1]
        raise DataError(
            f"labels has duplicates: {show(repeated, len(repeated))}. Give each entry of "
            f"{layout.name} its own label."
        )
    if layout.labels is None:
        return replace(layout, labels=tuple(flat), levels=levels)
    if not np.array_equal(layout.find(flat), np.arange(layout.size)):
        raise DataError(
            f"{layout.name} has labels of its own ({show(layout.labels, layout.size)}). Leave "
            "labels= out, and label the data as the model is labelled."
        )
    return layout


def _levels(axes: Sequence[Any]) -> tuple[Any, ...]:
    """The names that pandas has for the parts of a label, if each part has its own."""
    names: list[Any] = []
    for axis in axes:
        if is_pandas(axis, "DataFrame"):
            names += list(axis.columns)
        else:
            names += axis.names if is_pandas(axis, "Index") else [None]
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(names) if named else ()


def _is_ordered(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | set | frozenset)
        and not is_sparse(value)
        and getattr(value, "ndim", 1) != 0
    )


def _is_axis(value: Any) -> bool:
    return isinstance(value, Sized) and _is_ordered(value)


def _as_list(labels: Any) -> list[Any]:
    if not _is_ordered(labels):
        raise DataError(
            f"labels must be in the model's order, and a {type(labels).__name__} gives none. "
            "Pass a list or a pandas Index."
        )
    data: Any = labels
    if isinstance(data, range):
        check_count((data.stop - data.start) // data.step, "labels")
    if is_pandas(data, "DataFrame"):
        return list(data.itertuples(index=False, name=None))
    if isinstance(data, np.ndarray) and data.dtype.kind == "M" and data.ndim == 1:
        import pandas as pd

        data = pd.Index(data)  # NumPy's own tolist turns nanosecond dates into integers
    return list(data.tolist() if hasattr(type(data), "tolist") else data)
