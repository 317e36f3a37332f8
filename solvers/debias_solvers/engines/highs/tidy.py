"""The form that HiGHS receives: bounds that were written as rows are bounds again."""

from __future__ import annotations

from dataclasses import replace

from debias_solvers.engines.presolve import presolve
from debias_solvers.form import StandardForm


def tidied(form: StandardForm) -> StandardForm:
    """The same columns and feasible set with fewer rows. An infeasible form may stay as it is."""
    tidy = presolve(form)
    if tidy is None:
        return form
    return replace(
        form,
        rows=tidy.rows,
        row_lower=tidy.row_lower,
        row_upper=tidy.row_upper,
        lower=tidy.lower,
        upper=tidy.upper,
        row_names=None,
    )
