"""Loops that are written once, and compiled only when the job repays it.

Importing numba and compiling takes seconds, which a small model must not wait for. So a kernel
runs as plain Python until the work it has been given would take about as long as compiling, and
as machine code from then on. Both ways do the same IEEE arithmetic in the same order, so they
give the same answer. To keep that true, a kernel sums in its own loops, sorts only with
``kind="mergesort"``, and does its arithmetic in float64 and int64.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

# An interpreted step takes up to a microsecond.
INTERPRETED_STEPS = 500_000

_lock = threading.Lock()
_unregistered: list[Callable[..., Any]] = []


def subroutine(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Mark a function that kernels call."""
    with _lock:
        _unregistered.append(function)
    return function


class Kernel(Generic[Arguments, Answer]):
    """Decorates a loop, which is then called as ``loop(steps, *arguments)``.

    ``steps`` is a rough count of the passes through its innermost body.
    """

    def __init__(self, function: Callable[Arguments, Answer]) -> None:
        self._function = function
        self._compiled: Callable[Arguments, Answer] | None = None
        self._steps = 0.0

    def __call__(
        self, steps: float, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Answer:
        self._steps += steps
        if self._steps > INTERPRETED_STEPS:
            return (self._compiled or self._compile())(*args, **kwargs)
        with np.errstate(all="ignore"):  # machine code is silent about inf - inf too
            return self._function(*args, **kwargs)

    def _compile(self) -> Callable[Arguments, Answer]:
        import numba.extending

        with _lock:
            while _unregistered:
                numba.extending.register_jitable(error_model="numpy")(_unregistered.pop())
            if self._compiled is None:
                compiled = numba.njit(nogil=True, error_model="numpy")(self._function)
                with suppress(RuntimeError):  # raised where no folder is writable
                    compiled.enable_caching()
                self._compiled = compiled
            return self._compiled
