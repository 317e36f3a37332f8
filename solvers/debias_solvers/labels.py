"""Labels: reading them off users' containers, and saying why they do not match a model's."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from debias_solvers.errors import DataError
from debias_solvers.numeric import is_pandas

SHOWN = 5


def parts(label: Any) -> tuple[Any, ...]:
    """A label as a flat tuple. As in Pyomo, ``((a, b), c)`` and ``(a, b, c)`` are one label."""
    if not isinstance(label, tuple):
        return (label,)
    if not any(isinstance(part, tuple) for part in label):
        return label
    return tuple(itertools.chain.from_iterable(map(parts, label)))


def product(axes: Sequence[Sequence[Any]]) -> list[Hashable]:
    """The labels of a table with these axes, in C order."""
    labels = itertools.product(*axes)
    nested = any(isinstance(label, tuple) for axis in axes for label in axis)
    return list(map(parts, labels) if nested else labels)


def unwrap(data: Any) -> Any:
    """Other libraries' labelled containers as a dict or a Series, lest they be read by position."""
    if hasattr(type(data), "extract_values"):  # a Pyomo Param
        values = data.extract_values()
        return values if data.is_indexed() else values.get(None)
    if hasattr(type(data), "coords") and hasattr(type(data), "to_series"):  # an xarray DataArray
        return data.to_series() if data.coords else data.values
    return data


def is_labelled(data: Any) -> bool:
    return isinstance(data, Mapping) or is_pandas(data, "Series") or is_pandas(data, "DataFrame")


def leaves(
    data: Any, descend: Callable[[Any, Any], bool], prefix: tuple[Any, ...] = ()
) -> tuple[list[Any], list[Any]]:
    """The keys and values of a mapping, nested wherever ``descend(key, value)`` says so."""
    keys, values = [], []
    for own, value in data.items():
        key = (*prefix, own) if prefix else own
        if descend(key, value):
            if len(prefix) > 32:
                raise DataError("A dict is nested without end. Pass one level for each index.")
            inner_keys, inner_values = leaves(value, descend, (*prefix, own))
            keys += inner_keys
            values += inner_values
        else:
            keys.append(key)
            values.append(value)
    return keys, values


def _plain(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    return label.item() if isinstance(label, np.number | np.str_) else label


def show(labels: Iterable[Any], total: int) -> str:
    """The first few of ``total`` labels, for a message."""
    shown = [repr(_plain(label))[:100] for label in itertools.islice(labels, SHOWN)]
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def _spelling(label: Any) -> str:
    return ",".join(str(part).strip().casefold()[:100] for part in parts(label))


def suggest(unknown: Sequence[Any], wanted: Sequence[Any]) -> str:
    """A sentence that pairs an unknown label with the model's most like it, or nothing."""
    theirs, ours = parts(unknown[0]), parts(wanted[0])
    if len(theirs) > len(ours):
        return (
            f" These have {len(theirs)} parts and the model's {len(ours)}: drop the rest, as "
            ".droplevel() does."
        )
    spelled = {_spelling(label): label for label in wanted}
    for label in unknown[:SHOWN]:
        if _spelling(label) in spelled:
            near = spelled[_spelling(label)]
            same_types = [*map(type, parts(_plain(near)))] == [*map(type, parts(_plain(label)))]
            fix = "" if same_types else " They differ in type: convert the data's labels."
            return f" Did you mean {show([near], 1)} for {show([label], 1)}?{fix}"
    for label in unknown[:SHOWN]:
        for close in difflib.get_close_matches(_spelling(label), list(spelled)[:2000], 1, 0.7):
            return f" Did you mean {show([spelled[close]], 1)} for {show([label], 1)}?"
    return ""
