"""What else is known of each cost, as a design matrix without an intercept."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from debias_opt.data.blocks import per_block
from debias_solvers.arrays import Floats, Ints, Sparse
from debias_solvers.errors import DataError, SizeError
from debias_solvers.labels import is_labelled, leaves, parts, unwrap
from debias_solvers.layout import Layout
from debias_solvers.numeric import as_array, as_floats, is_gap, is_number, is_pandas, is_sparse

MAX_COLUMNS = 5_000  # a fit solves a dense system of this order
DENSE_ENTRIES = 200_000  # a larger design is kept sparse if most of it is zeros


def read_covariates(covariates: Any, layouts: Sequence[Layout]) -> list[Floats | Sparse | None]:
    """One design matrix for each block, with a row for each cost; None where there is none."""
    # One block's covariates may come in a list of one, which its own data cannot be mistaken for.
    entries = per_block(covariates, "covariates", layouts, listed=layouts[0].size > 1)
    return [
        None if entry is None else _design(unwrap(entry), layout)
        for entry, layout in zip(entries, layouts, strict=True)
    ]


def _design(data: Any, layout: Layout) -> Floats | Sparse | None:
    if is_sparse(data):
        return _from_sparse(data, layout)
    columns = _columns(data, layout)
    if not columns:
        return None
    # A number fills one column. A category puts a 1 in the column of its level.
    coded = [column.dtype.kind == "i" for column in columns]
    widths = [int(c.max()) + 1 if code else 1 for c, code in zip(columns, coded, strict=True)]
    n, width = layout.size, sum(widths)
    _check_width(width)
    values, places = np.ones((n, len(columns))), np.tile(np.cumsum([0, *widths[:-1]]), (n, 1))
    for k, column in enumerate(columns):
        if coded[k]:
            places[:, k] += column
        else:
            values[:, k] = column
    if n * width > DENSE_ENTRIES and width > 4 * len(columns):
        from scipy import sparse

        starts = np.arange(n + 1) * len(columns)
        return sparse.csr_array((values.ravel(), places.ravel(), starts), shape=(n, width))
    design = np.zeros((n, width))
    np.put_along_axis(design, places, values, axis=1)
    return design


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise SizeError(
            f"covariates make {width:,} columns, one for each number or level of a category, and "
            f"the limit is {MAX_COLUMNS:,}. Drop columns that identify costs, or merge rare levels."
        )


def _from_sparse(data: Any, layout: Layout) -> Sparse:
    from scipy import sparse

    if data.ndim != 2 or data.shape[0] != layout.size:
        raise _wrong_shape(data.shape, layout)
    _check_width(data.shape[1])
    design = sparse.csr_array(data, copy=True)
    design.data = as_floats(design.data, "covariates")
    layout.flatten(abs(design).sum(axis=1).reshape(layout.shape), "covariates")  # finite rows
    return design


def _wrong_shape(shape: tuple[int, ...], layout: Layout) -> DataError:
    return DataError(
        f"covariates has shape {shape}, but {layout.name} has shape {layout.shape}. Pass one row "
        f"for each of its {layout.size} costs, and one column for each covariate."
    )


def _columns(data: Any, layout: Layout) -> list[Floats | Ints]:
    """Each covariate in the model's order: floats for a number, integer codes for a category."""
    if isinstance(data, Mapping) and _holds_records(data, layout):
        names = dict.fromkeys(name for record in data.values() for name in record)
        data = {key: [record.get(name) for name in names] for key, record in data.items()}
    if isinstance(data, Mapping) and _names_columns(data, layout):
        return [column for value in data.values() for column in _columns(unwrap(value), layout)]
    if is_pandas(data, "DataFrame") and not _is_grid(data, layout):
        order = layout.order(layout.keys_of(data.index), "covariates")
        return [
            _encode(column.to_numpy()[order], layout, f"The covariate {name!r}", _is_coded(column))
            for name, column in data.items()
        ]
    if is_labelled(data):
        table = layout.align(data, "covariates")
        if table.dtype == object and isinstance(table[0], tuple | list | np.ndarray):
            table = as_array(table.tolist(), "covariates")
    else:
        table = as_array(data, "covariates")
        if layout.fits(table.shape):
            table = table.ravel()
        elif table.ndim == 0 or not (
            table.shape[:-1] == (layout.size,) or layout.fits(table.shape[:-1])
        ):
            raise _wrong_shape(table.shape, layout)
    table = table.reshape(layout.size, table.size // layout.size)
    _check_width(table.shape[1])
    return [_encode(column, layout, "covariates", _is_coded(data)) for column in table.T]


def _holds_records(data: Mapping[Any, Any], layout: Layout) -> bool:
    """Whether each cost has a dict of its own covariates, as the edges of a graph do."""
    records = all(isinstance(value, Mapping) for value in data.values())
    return records and bool((layout.find(list(data)) >= 0).any())


def _names_columns(data: Mapping[Any, Any], layout: Layout) -> bool:
    """Whether the keys name covariates, rather than costs."""
    if not all(is_labelled(v) or isinstance(v, list | tuple | np.ndarray) for v in data.values()):
        return False
    rows = any(isinstance(v, tuple | list) and len(v) != layout.size for v in data.values())
    if (rows and len(data) == layout.size) or (layout.find(list(data)) >= 0).any():
        return False
    keys, _ = leaves(
        data, lambda _, value: isinstance(value, Mapping) or is_pandas(value, "Series")
    )
    return not (layout.find(keys) >= 0).any()


def _is_grid(frame: Any, layout: Layout) -> bool:
    """Whether the table is one covariate, laid out like a cost with two indices."""
    width = len(layout.shape) if layout.labels is None else len(parts(layout.labels[0]))
    if layout.labels is None and layout.size in layout.shape:
        return False
    return len(frame) > 0 and len(parts(frame.index[0])) < width


def _is_coded(data: Any) -> bool:
    return str(getattr(data, "dtype", "")) == "category"


def _encode(column: NDArray[Any], layout: Layout, what: str, category: bool) -> Floats | Ints:
    if column.dtype.kind in "fiucmM" and not category:
        return layout.flatten(column.reshape(layout.shape), what)
    values = column.tolist()
    kinds = {kind for kind in set(map(type, values)) if not is_gap(kind)}
    if not category and all(map(is_number, kinds)) and not kinds <= {bool, np.bool_}:
        return layout.flatten(column.reshape(layout.shape), what)
    levels: dict[Any, int] = {}  # numbered as the model meets them, whatever the data's order
    try:
        codes = np.array([levels.setdefault(value, len(levels)) for value in values])
    except TypeError as error:
        raise DataError(f"{what} must hold numbers or names of categories ({error}).") from error
    gaps = [
        is_gap(type(v)) or (isinstance(v, float | np.floating) and math.isnan(v)) for v in levels
    ]
    layout.refuse(
        np.array(gaps)[codes], f"{what} is NaN or missing", "Give such costs a level of their own."
    )
    if not category and any(isinstance(level, float) for level in levels):
        raise DataError(
            f"{what} mixes numbers with text. Convert it with pandas.to_numeric, or with "
            ".astype('category') if the numbers are names."
        )
    return codes
