"""Raw observations: independent ones by label, or joint ones in rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from debias_opt.data.inputs import Samples
from debias_solvers.arrays import Floats, Ints
from debias_solvers.errors import DataError
from debias_solvers.labels import is_labelled, leaves, show, unwrap
from debias_solvers.layout import Layout
from debias_solvers.numeric import (
    MAX_MAGNITUDE,
    as_array,
    as_floats,
    as_numbers,
    check_count,
    is_number,
    is_pandas,
)


def read_samples(entries: Sequence[Any], layouts: Sequence[Layout], signs: Floats) -> Samples:
    """``signs`` is -1 for each cost of which more is better.

    Observations are sorted from best to worst, so that the same random splits fall on the same
    observations whatever their order, their units and the sense of the objective.
    """
    starts = np.cumsum([0] + [layout.size for layout in layouts])
    pieces: list[tuple[Floats, Ints, Ints]] = []
    tables, columns, row_labels = [], [], []
    for data, layout, start in zip(entries, layouts, starts, strict=False):
        data = _simplify(unwrap(data), layout)
        if isinstance(data, Mapping) or is_pandas(data, "Series"):
            values, cost = _independent(data, layout)
            cost = cost + start
            order = _order_within(cost, signs[cost] * values)
            pieces.append((values[order], cost[order], np.full(len(cost), -1)))
        else:
            tables.append(_joint(data, layout))
            columns.append(start + np.arange(layout.size))
            row_labels.append(data.index if is_pandas(data, "DataFrame") else None)
    if tables:
        table, costs = _side_by_side(tables, row_labels), np.concatenate(columns)
        table = table[~np.isnan(table).all(axis=1)]
        by_cost = table[_row_order(table * signs[costs])].T
        seen = ~np.isnan(by_cost)
        column, row = np.nonzero(seen)
        pieces.append((by_cost[seen], costs[column], row))
    if len(pieces) == 1:
        return Samples(*pieces[0])
    values, cost, rows = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(cost, kind="stable")
    return Samples(values[order], cost[order], rows[order])


def _simplify(data: Any, layout: Layout) -> Any:
    """Settle the containers that are not what they first seem."""
    if isinstance(data, list | tuple) and data and all(map(is_labelled, data)):
        check_count(len(data) * layout.size, "samples")
        return np.array([layout.align(row, "samples") for row in data]).reshape(-1, *layout.shape)
    if type(data).__name__ == "SeriesGroupBy":
        return data.agg(list)
    if is_pandas(data, "DataFrame") and data.shape[1] == 1 and layout.size > 1:
        return data.iloc[:, 0]
    if is_pandas(data, "Series") and layout.size == 1 and len(data) > 1 and data.index.is_unique:
        return data.to_numpy()  # the index numbers the observations of the one cost
    return data


def _independent(data: Any, layout: Layout) -> tuple[Floats, Ints]:
    if is_pandas(data, "Series") and not (len(data) and hasattr(data.iloc[0], "__len__")):
        check_count(len(data), "samples")
        values = as_floats(data.to_numpy(), "samples")
        cost = _locate_repeated(data.index, layout)
    else:
        keys, groups = leaves(
            data, lambda key, value: isinstance(value, Mapping) and layout.find([key])[0] < 0
        )
        positions = layout.locate(keys, "samples")
        values, lengths = _end_to_end(keys, groups)
        cost = np.repeat(positions, lengths)
    seen = ~np.isnan(values)
    _check(layout, cost[seen], cost[np.abs(values) > MAX_MAGNITUDE])
    return values[seen], cost[seen]


def _locate_repeated(index: Any, layout: Layout) -> Ints:
    if index.nlevels == 1:
        return layout.locate(index.tolist(), "samples")
    distinct = index.unique()  # spares a tuple for every observation
    cost: Ints = layout.locate(layout.keys_of(distinct), "samples")[distinct.get_indexer(index)]
    return cost


def _end_to_end(keys: Sequence[Any], groups: Sequence[Any]) -> tuple[Floats, list[int]]:
    """All observations in one array, and how many each group has."""
    listed = set(map(type, groups)) <= {list, tuple}
    if listed:
        check_count(sum(map(len, groups)), "samples")
    if listed and all(map(is_number, set(map(type, chain.from_iterable(groups))))):
        values = as_floats(np.fromiter(chain.from_iterable(groups), object), "samples")
        return values, list(map(len, groups))
    arrays = [_observations(key, group) for key, group in zip(keys, groups, strict=True)]
    check_count(sum(map(len, arrays)), "samples")
    return np.concatenate(arrays), list(map(len, arrays))


def _observations(key: Any, group: Any) -> Floats:
    if type(group) is np.ndarray and group.ndim == 1 and group.dtype == float:
        return group
    array = as_array(list(group.values()) if isinstance(group, Mapping) else group, "samples")
    if array.ndim > 1 and array.size not in array.shape:
        raise DataError(
            f"samples has shape {array.shape} at {show([key], 1)}. Give each label one flat list "
            "of observations."
        )
    return as_floats(array, "samples").ravel()


def _joint(data: Any, layout: Layout) -> Floats:
    """A table with a row for each observation and a column for each cost."""
    if is_pandas(data, "DataFrame"):
        check_count(data.size, "samples")
        table = as_floats(data.to_numpy()[:, _column_order(data, layout)], "samples")
    else:
        array = as_numbers(data, "samples")
        if array.ndim == 0 or not layout.fits(array.shape[1:]):
            wanted = ", ".join(["observations", *map(str, layout.shape)])
            fix = "Pass that shape, or a dict of each cost's observations."
            if array.ndim > 1 and layout.fits(array.shape[:-1]):
                fix = "It looks transposed: move its last axis to the front (.T for a matrix)."
            raise DataError(
                f"samples has shape {array.shape}, but {layout.name} needs ({wanted}). {fix}"
            )
        table = array.reshape(len(array), layout.size)
    seen, huge = ~np.isnan(table).all(axis=0), (np.abs(table) > MAX_MAGNITUDE).any(axis=0)
    _check(layout, np.flatnonzero(seen), np.flatnonzero(huge))
    return table


def _column_order(frame: Any, layout: Layout) -> Ints:
    columns = layout.keys_of(frame.columns)
    known = layout.find(columns) >= 0
    if not (known.all() and len(columns) == layout.size):
        by_row = len(frame) == layout.size and (layout.find(frame.index.tolist()) >= 0).all()
        if by_row and (layout.labels is not None or len(columns) != layout.size):
            raise DataError(
                f"samples looks transposed: its rows have the labels of {layout.name}, and its "
                "columns must. Pass its .T, so that each row is one observation of all costs."
            )
        if not known.any() and len(columns) != layout.size:
            raise DataError(
                f"samples has columns {show(columns, len(columns))}, none of them a label of "
                f"{layout.name}. For a long table, pass table.set_index(labels)[values]."
            )
    return layout.order(columns, "samples")


def _check(layout: Layout, observed: Ints, huge: Ints) -> None:
    layout.refuse(
        np.bincount(huge, minlength=layout.size) > 0,
        f"samples is infinite or beyond {MAX_MAGNITUDE:g}",
        "Mark a missing observation with NaN.",
    )
    layout.refuse(
        np.bincount(observed, minlength=layout.size) == 0,
        "samples has no data",
        "Give every cost at least one observation, or pass estimate= and stderr= instead.",
    )


def _side_by_side(tables: list[Floats], row_labels: list[Any]) -> Floats:
    """Rows of different blocks are one observation where they share a label, else a position.

    Keeping unrelated rows together does no harm, whereas parting related ones would leak.
    """
    if len(tables) == 1:
        return tables[0]
    rows = [np.arange(len(table)) for table in tables]
    if all(index is not None and index.is_unique for index in row_labels):
        numbers: dict[Any, int] = {}
        rows = [
            np.array([numbers.setdefault(label, len(numbers)) for label in index])
            for index in row_labels
        ]
    height = 1 + max(int(own.max()) for own in rows)
    check_count(height * sum(table.shape[1] for table in tables), "samples")
    padded = [np.full((height, table.shape[1]), np.nan) for table in tables]
    for target, own, table in zip(padded, rows, tables, strict=True):
        target[own] = table
    return np.hstack(padded)


def _order_within(cost: Ints, values: Floats) -> Ints:
    """By cost and then by value. Two plain sorts are several times faster than ``np.lexsort``."""
    by_value, n = np.argsort(values), len(values)
    order: Ints = by_value[np.sort(cost[by_value] * n + np.arange(n)) % n]
    return order


def _row_order(table: Floats) -> Ints:
    """The rows' lexicographic order. ``np.lexsort`` would make a pass for every column."""
    bits = (np.where(np.isnan(table), np.inf, table) + 0.0).view(np.int64)  # -0.0 becomes 0.0
    # With the sign bit flipped, and the rest too if negative, floats sort as big-endian bytes do.
    keys = (bits ^ ((bits >> 63) | np.iinfo(np.int64).min)).astype(">i8", order="C")
    return np.argsort(keys.view(f"V{8 * table.shape[1]}").ravel(), kind="stable")
