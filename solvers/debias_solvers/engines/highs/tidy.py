"""The form that HiGHS receives: bounds that were written as rows are bounds again."""

from __future__ import annotations

import numpy as np

from debias_solvers.engines.presolve import presolve
from debias_solvers.form import StandardForm


def tidied(form: StandardForm) -> StandardForm:
    """The same columns and feasible set with fewer rows. An infeasible form may stay as it is."""
    tidy = presolve(form)
    return form if tidy is None else tidy.keeping(form, np.ones(len(tidy.kept), dtype=bool))
