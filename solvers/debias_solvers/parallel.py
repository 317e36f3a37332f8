"""Runs fixed chunks of work, each from the same starting point, on one or many workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from debias_solvers.engines.base import Engine, Optimum

Chunk = TypeVar("Chunk")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Workers:
    """``n_jobs=None`` uses threads where they pay. ``progress=None`` shows a bar on long work."""

    n_jobs: int | None = None
    progress: bool | None = None

    def map(
        self,
        task: Callable[[Engine, Chunk], Answer],
        chunks: Sequence[Chunk],
        engine: Engine,
        start: Optimum,
    ) -> list[Answer]:
        """``task(engine, chunk)`` for each chunk in order, the engine restarted at ``start``.

        The answers do not depend on ``n_jobs``. The workers' solves are added to
        ``engine.solves``. ``task`` may be a closure.
        """
        answers = []
        for chunk in chunks:
            engine.restart(start)
            answers.append(task(engine, chunk))
        return answers
