"""Reads MPS and LP files through HiGHS."""

from __future__ import annotations

import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import highspy
import numpy as np
import scipy.sparse as sp

from debias_solvers.adapters.base import CostBlock, Reading, listing
from debias_solvers.adapters.convexity import square_root
from debias_solvers.adapters.matrices import MatrixBinding
from debias_solvers.arrays import Bools, Floats, Ints, Sparse
from debias_solvers.errors import ModelError
from debias_solvers.form import StandardForm
from debias_solvers.layout import Layout

# An error, or a warning that something other than a negligible entry was left out.
FAULT = re.compile(r"ERROR|WARNING(?!.*(below tolerance|no nonzeros)).*ignored")
# Two ways to ask for a maximum that HiGHS reads as a minimum. The second is PuLP's.
MAXIMISE = re.compile(r"^(OBJSENSE[ \t]+|\*SENSE:)MAX", re.IGNORECASE | re.MULTILINE)


def read(path: str | os.PathLike[str], uncertain: str | Iterable[str] | None) -> Reading:
    model = _load(path)
    lp = model.lp_
    names, costs = tuple(lp.col_names_), np.array(lp.col_cost_, dtype=float)
    sense: Literal[1, -1] = -1 if lp.sense_ == highspy.ObjSense.kMaximize else 1
    entries = lp.a_matrix_
    shape = lp.num_row_, lp.num_col_
    rows = sp.csc_array((entries.value_, entries.index_, entries.start_), shape, dtype=float)
    if not (np.isfinite(costs).all() and np.isfinite(rows.data).all()):
        raise ModelError(f"{path} has a NaN or infinite coefficient. Use finite numbers.")
    if len(names) != lp.num_col_:
        raise ModelError(f"{path} repeats a column name. Give each column its own.")

    chosen = _choose(names, costs, uncertain)
    linear = sense * costs
    linear[chosen] = 0
    form = StandardForm(
        exposure=sp.eye_array(lp.num_col_, format="csr")[chosen],
        exposure_offset=np.zeros(len(chosen)),
        linear=linear,
        rows=rows.tocsr(),
        row_lower=np.array(lp.row_lower_, dtype=float),
        row_upper=np.array(lp.row_upper_, dtype=float),
        lower=np.array(lp.col_lower_, dtype=float),
        upper=np.array(lp.col_upper_, dtype=float),
        integer=_integer(lp, names),
        constant=sense * lp.offset_,
        quadratic=_quadratic(model.hessian_, sense),
        sense=sense,
        column_names=names,
        row_names=tuple(lp.row_names_) or None,
    )
    layout = Layout("costs", (len(chosen),), tuple(names[column] for column in chosen))
    return Reading(form, (CostBlock(layout, costs[chosen]),), MatrixBinding(form))


def _load(path: Any) -> Any:
    """HiGHS passes over much that it cannot place with only a line in its log, so read the log."""
    suffix, text = _text(path)
    highs, log = highspy.Highs(), []
    highs.setOptionValue("log_to_console", False)
    highs.setOptionValue("small_matrix_value", 1e-12)  # the least it allows; smaller ones vanish
    highs.setOptionValue("large_matrix_value", np.inf)
    highs.cbLogging.subscribe(lambda event: log.append(event.message.strip()))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"model{suffix}")
        copy.write_text(text, encoding="utf-8")
        failed = highs.readModel(str(copy)) == highspy.HighsStatus.kError
    faults = [line.replace(str(copy), str(path)) for line in log if FAULT.match(line)]
    if failed or faults or not highs.getNumCol():
        cause = faults[0].partition(":")[2].strip() if faults else "it holds no columns"
        raise ModelError(
            f"Cannot read {path}: {cause}\nIt must be a whole MPS or LP file that defines each "
            "name and number once, with no SOS, indicator or quadratic constraints."
        )
    if suffix == ".mps" and MAXIMISE.search(text):
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    highs.ensureColwise()
    return highs.getModel()


def _text(path: Any) -> tuple[str, str]:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Got a {type(path).__name__}. Pass the path of an MPS or LP file.")
    name = os.fsdecode(path).lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    if suffix not in (".mps", ".lp"):
        raise ModelError(f"Cannot tell the format of {path}. Name it .mps, .lp, .mps.gz or .lp.gz.")
    opener: Any = gzip.open if name.endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
            text = file.read()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ModelError(f"Cannot open {path}: {error}. Check the path and the file.") from None
    if "\0" in text:
        raise ModelError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8 text.")
    return suffix, text.replace("\xa0", " ")  # or a coefficient would become part of a name


def _choose(names: tuple[str, ...], costs: Floats, uncertain: Any) -> Ints:
    if uncertain is None:
        if not costs.any():
            raise ModelError("No column has a cost. Name the uncertain columns in uncertain=.")
        return np.flatnonzero(costs)
    several = (
        np.iterable(uncertain) and not isinstance(uncertain, str) and not sp.issparse(uncertain)
    )
    wanted = list(islice(uncertain, len(names) + 1)) if several else [uncertain]
    position = {name: column for column, name in enumerate(names)}
    unknown = [repr(name) for name in wanted if not isinstance(name, str) or name not in position]
    if unknown:
        raise ModelError(
            f"The file has no column {listing(unknown)}. uncertain= takes names such as "
            f"{listing(names, 3)}."
        )
    if not wanted or len(set(wanted)) < len(wanted):
        raise ModelError("uncertain= is empty or repeats a name. List each column once.")
    return np.array([position[name] for name in wanted])


def _integer(lp: Any, names: tuple[str, ...]) -> Bools:
    types = highspy.HighsVarType
    kinds = lp.integrality_ or [types.kContinuous] * len(names)
    semi = [
        name
        for name, kind in zip(names, kinds, strict=True)
        if kind in (types.kSemiContinuous, types.kSemiInteger)
    ]
    if semi:
        raise ModelError(
            f"Semi-continuous columns are not supported: {listing(semi)}. Model each with a "
            "binary variable."
        )
    return np.array([kind == types.kInteger for kind in kinds])


def _quadratic(hessian: Any, sense: int) -> Sparse | None:
    if not hessian.dim_:
        return None
    shape = hessian.dim_, hessian.dim_
    triangle = sp.csc_array((hessian.value_, hessian.index_, hessian.start_), shape)
    quadratic = (sense * (triangle + sp.tril(triangle, -1).T)).tocsc()
    if square_root(quadratic) is None:
        raise ModelError(
            "The file's quadratic objective is not convex (to maximise: not concave). Check the "
            "signs of its quadratic terms, and the objective's sense."
        )
    return quadratic if quadratic.nnz else None
