"""The labels, entries and names of Pyomo components."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pyomo.core import Param, Reference
from pyomo.core.base.indexed_component_slice import IndexedComponent_slice
from pyomo.core.base.initializer import Initializer

from debias_solvers.errors import DataError, ModelError
from debias_solvers.layout import Layout

AUXILIARY = "auxiliary"  # the name of each variable that the reader adds


def describe(component: Any) -> str:
    return f"{component.ctype.__name__} '{component.name}'"


def as_component(thing: Any) -> Any:
    """A slice, such as ``model.plant[:].cost``, as a component that belongs to no model."""
    if not isinstance(thing, IndexedComponent_slice):
        return thing
    try:
        view = Reference(thing)
        view._name = declaration(view).local_name
    except (AttributeError, LookupError, TypeError) as error:
        raise DataError(
            f"The slice {thing} does not select variables, mutable Params or constraints "
            f"({error}). Check its names."
        ) from error
    return view


def declaration(component: Any) -> Any:
    """The declared component behind an entry, or behind the first entry of a Reference."""
    is_view = component.is_reference() and component.is_indexed()
    return (next(iter(component.values()), component) if is_view else component).parent_component()


def belongs_to(component: Any, model: Any) -> bool:
    return declaration(component).model() is model.model()


def layout_of(component: Any) -> Layout:
    """The layout of an indexed component, a scalar one, or a single entry."""
    if not component.is_indexed():
        return Layout(component.name, ())
    labels = list(component.keys())
    index = component.index_set()
    shape = tuple(map(len, index.subsets())) if index.isfinite() else ()
    full = len(shape) > 1 and math.prod(shape) == len(labels)
    return Layout(component.name, shape if full else (len(labels),), labels)


def entries_of(component: Any, layout: Layout) -> list[Any]:
    """The entry at each label. None stands for a Param's default that nothing has used.

    ``component[label]`` would add that entry to the user's Param.
    """
    return [component] if layout.labels is None else list(map(component._data.get, layout.labels))


def default_of(param: Any, label: Any) -> Any:
    """A Param's default, or ``Param.NoValue``. Evaluating the Param would store it in the model."""
    default = param.default()
    if default is Param.NoValue:
        return default
    return Initializer(default)(param.parent_block(), label)


def removed(variable: Any) -> ModelError:
    name = getattr(variable.parent_component(), "name", "a Var")
    return ModelError(
        f"The objective or a constraint uses {name}, which has since been deleted or declared "
        "anew. Declare the components that use it anew too."
    )


def is_removed(owner: Any) -> bool:
    """Whether an entry's ``_component``, a weak reference, has left its model or died."""
    component = owner and owner()
    return component is None or (component.parent_block() is None and component.name != AUXILIARY)


class Names(Sequence[str]):
    """The names of many entries, built on demand, with no reference to the model."""

    def __init__(self, entries: Sequence[Any]) -> None:
        # An entry's ``_component`` is a weak reference, one object for all its siblings.
        owners = [entry._component for entry in entries]
        keys = list(map(id, owners))
        distinct = dict(zip(keys, owners, strict=True))
        for key, owner in distinct.items():
            if is_removed(owner):
                raise removed(entries[keys.index(key)])
        stems = {key: owner().name for key, owner in distinct.items()}
        self._stems = list(map(stems.__getitem__, keys))
        self._labels = [entry._index for entry in entries]

    def __len__(self) -> int:
        return len(self._stems)

    def __getitem__(self, position: Any) -> Any:
        stem, label = self._stems[position], self._labels[position]
        if label is None:
            return stem
        return f"{stem}[{','.join(map(str, label)) if isinstance(label, tuple) else label}]"
