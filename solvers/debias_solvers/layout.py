"""The shape and labels of an uncertain thing, and the way between users' data and flat arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from debias_solvers.arrays import Bools, Floats, Ints
from debias_solvers.errors import DataError
from debias_solvers.labels import SHOWN, is_labelled, leaves, parts, product, show, suggest, unwrap
from debias_solvers.numeric import MAX_MAGNITUDE, as_array, as_floats, check_count, is_pandas


@dataclass(frozen=True, eq=False)
class Layout:
    """``labels`` has one label for each entry in C order, or is None where the model has none.

    A Pyomo component over a full product of sets has that product's shape and tuple labels.
    Without labels, an entry answers to its position: 0, 1, ... or (0, 0), (0, 1), ...
    ``levels`` names the parts of a label, where the user's pandas index did.
    Throughout, ``what`` names the user's argument in errors.
    """

    name: str
    shape: tuple[int, ...]
    labels: Sequence[Hashable] | None = None
    levels: tuple[Hashable, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flatten(self, data: Any, what: str, *, finite: bool = True) -> Floats:
        """Users' numbers as a new flat array. NaN is refused, and infinity too if ``finite``."""
        flat = as_floats(self.align(data, what), what)
        self.refuse(np.isnan(flat), f"{what} is NaN or missing", "Give a number for every cost.")
        if finite:
            self.refuse_huge(flat, what)
        return flat

    def restore(self, flat: Floats) -> Any:
        """An array of this shape, or a Series where there are labels."""
        if self.labels is None or not self.shape:
            return flat.reshape(self.shape)
        import pandas as pd

        return pd.Series(flat, index=self.index.copy(), name=self.name, copy=True)

    @cached_property
    def index(self) -> Any:
        """The labels, or else the positions, as a pandas Index."""
        import pandas as pd

        if self.labels is None and len(self.shape) < 2:
            return pd.RangeIndex(self.size)
        keys = list(self._keys)
        widths = {len(key) if isinstance(key, tuple) else 0 for key in keys}
        if len(widths) == 1 and min(widths) > 1:
            index: Any = pd.MultiIndex.from_tuples(keys)  # type: ignore[arg-type,unused-ignore]
        else:
            index = pd.Index(keys, tupleize_cols=False)
        return index.set_names(self.levels) if len(self.levels) == index.nlevels else index

    def keys_of(self, index: Any) -> list[Any]:
        """The labels in a pandas index, with named levels put in the model's order."""
        keys: list[Any] = (
            index.reorder_levels(self.levels) if self._is_shuffle(index.names) else index
        ).tolist()
        return keys

    def describe(self, where: Bools) -> str:
        """The first few labels at which ``where`` holds, for a message."""
        found = np.flatnonzero(where)
        return show((self._keys[i] for i in found[:SHOWN].tolist()), len(found))

    def refuse(self, where: Bools, fault: str, fix: str) -> None:
        """Raise a DataError that names the entries at fault, if there are any."""
        if where.any():
            place = f" at {self.describe(where)}" if self.shape else ""
            raise DataError(f"{fault} for {self.name}{place}. {fix}")

    def refuse_huge(self, flat: Floats, what: str) -> None:
        self.refuse(
            np.abs(flat) > MAX_MAGNITUDE,
            f"{what} is infinite or beyond {MAX_MAGNITUDE:g}",
            "Give finite numbers, in larger units if need be.",
        )

    def align(self, data: Any, what: str) -> NDArray[Any]:
        """One value of any type for each entry, flat. It may share the user's memory."""
        data = unwrap(data)
        if not is_labelled(data):
            array = as_array(data, what)
            if array.ndim == 0:
                return np.broadcast_to(array, self.size)
            if not self.fits(array.shape):
                flipped = array.shape[::-1] == self.shape
                raise DataError(
                    f"{what} has shape {array.shape}, but {self.name} has shape {self.shape}. "
                    + ("It looks transposed: pass its .T." if flipped else "")
                    + ("" if flipped else "Pass one value for each cost, or one number for all.")
                )
            return array.reshape(-1)
        keys, values = self._entries(data, what)
        aligned: NDArray[Any] = values[self.order(keys, what)]
        return aligned

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape has one reading only.

        A flat vector for an unlabelled matrix has two: CVXPY counts by column and NumPy by row.
        """
        if shape == (self.size,) and self.labels is not None:
            return True
        return [k for k in shape if k != 1] == [k for k in self.shape if k != 1]

    def find(self, keys: Sequence[Any]) -> Ints:
        """The position of each key, or -1."""
        try:
            found = np.fromiter(map(self._positions.get, keys, repeat(-1)), np.intp, len(keys))
            lost = np.flatnonzero(found < 0).tolist()
            found[lost] = [self._flat_positions.get(parts(keys[i]), -1) for i in lost]
        except TypeError as error:
            raise DataError(f"Labels must be hashable ({error}). Use tuples for lists.") from error
        return found

    def locate(self, keys: Sequence[Any], what: str) -> Ints:
        """The position of each key. Keys may repeat, but must be the model's labels, and all."""
        found = self.find(keys)
        missing = np.bincount(found + 1, minlength=self.size + 1)[1:] == 0
        if (found < 0).any():
            raise DataError(self._mismatch(keys, found, missing, what))
        self.refuse(missing, f"{what} is missing", "Give data for every label.")
        return found

    def order(self, keys: Sequence[Any], what: str) -> Ints:
        """The permutation that puts values held under ``keys`` in the model's order."""
        found = self.locate(keys, what)
        self.refuse(
            np.bincount(found, minlength=self.size) > 1,
            f"{what} has duplicate labels",
            "Keep one value for each label. Repeated observations belong in samples=.",
        )
        order = np.empty_like(found)
        order[found] = np.arange(len(found))
        return order

    @cached_property
    def _keys(self) -> Sequence[Hashable]:
        if self.labels is not None:
            return self.labels
        return range(self.size) if len(self.shape) < 2 else product([*map(range, self.shape)])

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return dict(zip(self._keys, range(self.size), strict=True))

    @cached_property
    def _flat_positions(self) -> dict[Hashable, int]:
        positions: dict[Hashable, int] = {parts(key): i for i, key in enumerate(self._keys)}
        if self.labels is None and self.size in self.shape:  # a row or a column is a vector too
            positions.update({(i,): i for i in range(self.size)})
        return positions

    def _is_shuffle(self, names: Sequence[Hashable]) -> bool:
        """Two-way arcs have the same labels read backwards, so only these names can show it."""
        ours, theirs = self.levels, tuple(names)
        return theirs != ours and len(theirs) == len(ours) and set(theirs) == set(ours)

    def _entries(self, data: Any, what: str) -> tuple[list[Any], NDArray[Any]]:
        if isinstance(data, Mapping):
            keys, values = list(data), list(data.values())
            if any(map(is_labelled, {type(value): value for value in values}.values())):
                keys, values = leaves(data, lambda _, value: is_labelled(value))
            return keys, np.fromiter(values, object, len(values))
        if is_pandas(data, "Series"):
            return self.keys_of(data.index), data.to_numpy()
        check_count(data.size, what)
        rows, columns = self.keys_of(data.index), data.columns.tolist()
        if len(columns) == 1 and ((self.find(rows) >= 0).any() or len(parts(self._keys[0])) == 1):
            return rows, data.to_numpy()[:, 0]
        if len(parts(self._keys[0])) == 1:
            raise DataError(
                f"{what} is a table with columns {show(columns, len(columns))}, but {self.name} "
                "has one index. Pass one column, as a Series indexed by label."
            )
        # Where the model has only some pairs of a row and a column, the other cells are empty.
        keys, filled = product([rows, columns]), data.notna().to_numpy(bool).ravel()
        known = self.find(keys) >= 0
        if self._is_shuffle([*data.index.names, *data.columns.names]) or (
            not known[filled].all()
            and (self.find(product([columns, rows])) >= 0).sum() == self.size > known.sum()
        ):
            raise DataError(
                f"{what} is transposed: its rows must be the first index of {self.name}, but "
                f"are {show(rows, len(rows))}. Pass its .T."
            )
        kept = np.flatnonzero(known | filled)
        return [keys[i] for i in kept.tolist()], data.to_numpy().ravel()[kept]

    def _mismatch(self, keys: Sequence[Any], found: Ints, missing: Bools, what: str) -> str:
        unknown = list(dict.fromkeys(keys[i] for i in np.flatnonzero(found < 0).tolist()))
        listed = show(unknown, len(unknown))
        if (self.find([parts(key)[::-1] for key in keys]) >= 0).all():
            return (
                f"{what} is transposed: it has labels such as {listed}, and {self.name} has them "
                "the other way round. Swap the parts of each label, as .swaplevel() does."
            )
        if self.labels is None:
            return (
                f"{what} has labels ({listed}), but {self.name} has only positions, counted from "
                f"0 in shape {self.shape}. Pass labels= with the label of each entry in the "
                "model's order, or pass an array in that order."
            )
        message = f"{what} has labels unknown to {self.name}: {listed}."
        if not missing.any():
            return f"{message} Drop them from the data."
        message += f" It is missing {self.describe(missing)}."
        message += suggest(unknown, [self._keys[i] for i in np.flatnonzero(missing).tolist()])
        if all(type(key) is int and key == i for i, key in enumerate(keys)):
            return f"{message} If its values are in the model's order, pass them as an array."
        return f"{message} Label the data exactly as the model is labelled."
