"""Random problems, each written in CVXPY, in Pyomo and as a file of matrices."""

from dataclasses import dataclass

import cvxpy as cp
import highspy
import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from hypothesis import strategies as st


@dataclass(frozen=True)
class Problem:
    """Optimise ``costs @ (exposure @ x + shift) + certain @ x + offset``, less ``|risk @ x|^2``.

    ``exposure`` is None where the costs lie on the variables themselves.
    """

    costs: np.ndarray
    exposure: np.ndarray | None
    shift: np.ndarray
    certain: np.ndarray
    offset: float
    risk: np.ndarray | None
    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    integer: np.ndarray
    sense: int
    as_parameter: bool
    bounds_as_rows: bool

    def _objective(self, costs, x):
        y = x if self.exposure is None else self.exposure @ x + self.shift
        return costs @ y + self.certain @ x + self.offset

    def _sides(self):
        """Each finite side of each row, as the row, the relation and the bound."""
        for i, (low, high) in enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True)):
            sides = [("__eq__", low)] if low == high else [("__ge__", low), ("__le__", high)]
            yield from ((i, relation, bound) for relation, bound in sides if np.isfinite(bound))

    def cvxpy(self):
        """The problem, its uncertain thing, its variable and its rows."""
        n = len(self.lower)
        x = cp.Variable(
            n,
            integer=np.nonzero(self.integer) if self.integer.any() else False,
            bounds=None if self.bounds_as_rows else [self.lower, self.upper],
        )
        costs = cp.Parameter(len(self.costs), value=self.costs) if self.as_parameter else self.costs
        objective = self._objective(costs, x)
        if self.risk is not None:
            objective += self.sense * cp.sum_squares(self.risk @ x)
        rows = [getattr(self.rows[i] @ x, relation)(bound) for i, relation, bound in self._sides()]
        capped = np.isfinite(self.upper)
        bounds = [x >= self.lower] + ([x[capped] <= self.upper[capped]] if capped.any() else [])
        goal = (cp.Minimize if self.sense == 1 else cp.Maximize)(objective)
        problem = cp.Problem(goal, rows + bounds * self.bounds_as_rows)
        return problem, costs if self.as_parameter else x, x, rows

    def pyomo(self):
        """The same four things in Pyomo."""
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(len(self.lower)))
        m.rows, m.bounds = pyo.ConstraintList(), pyo.ConstraintList()
        for j, (lower, upper) in enumerate(np.c_[self.lower, self.upper].tolist()):
            m.x[j].domain = pyo.Integers if self.integer[j] else pyo.Reals
            if lower == upper:
                m.x[j].fix(lower)
            elif self.bounds_as_rows:
                m.bounds.add((lower, m.x[j], upper))
            else:
                m.x[j].bounds = lower, upper
        m.c = pyo.Param(
            range(len(self.costs)),
            initialize=dict(enumerate(self.costs)),
            mutable=self.as_parameter,
        )
        x = np.array(list(m.x.values()))
        objective = self._objective(np.array([m.c[k] for k in m.c]), x)
        if self.risk is not None:
            objective += self.sense * sum(factor**2 for factor in self.risk @ x)
        m.total = pyo.Objective(expr=objective, sense=self.sense)
        rows = [m.rows.add(getattr(self.rows[i] @ x, r)(bound)) for i, r, bound in self._sides()]
        return m, m.c if self.as_parameter else m.x, m.x, rows

    def write(self, path):
        """An MPS file, for linear costs on the variables. Returns the columns' names."""
        highs, rows = highspy.Highs(), sp.csr_array(self.rows)
        highs.silent()
        n, names = len(self.lower), [f"x{j}" for j in range(len(self.lower))]
        highs.addVars(n, self.lower, self.upper)
        highs.changeColsCost(n, np.arange(n), self.costs)
        highs.changeColsIntegrality(n, np.arange(n), self.integer.astype(np.uint8))
        highs.addRows(
            len(self.low), self.low, self.high, rows.nnz, rows.indptr, rows.indices, rows.data
        )
        highs.changeObjectiveOffset(self.offset)
        highs.changeObjectiveSense(highspy.ObjSense(self.sense))
        for j, name in enumerate(names):
            highs.passColName(j, name)
        highs.writeModel(str(path))
        return names


@st.composite
def problems(draw, kinds=("linear", "integer", "quadratic"), solvable=True, plain=False):
    """Hypothesis picks the structure. The numbers are generic, so optima and duals are unique.

    ``plain`` keeps the costs on the variables. Unless ``solvable``, it may have no optimum.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, kind = draw(st.integers(2, 7)), draw(st.sampled_from(kinds))
    relations = draw(st.lists(st.sampled_from(["<=", ">=", "==", "range"]), max_size=min(4, n - 1)))
    integer = (rng.random(n) < draw(st.sampled_from([0.5, 1]))) & (kind == "integer")
    lower = rng.integers(-2, 2, n).astype(float)
    upper = lower + rng.integers(1, 4, n)
    if draw(st.booleans()) and len(relations) < n - 1:
        upper[0] = lower[0]
    inside = rng.uniform(lower, upper)
    inside[integer] = inside[integer].round()
    rows = rng.normal(size=(len(relations), n)) * (rng.random((len(relations), n)) < 0.8)
    rows[:, -1] = rng.uniform(0.5, 2, len(relations))
    low, high = (rows @ inside + side * rng.uniform(0.1, 1, len(rows)) for side in (-1, 1))
    for i, relation in enumerate(relations):
        if relation == "==" and kind != "integer":
            low[i] = high[i] = rows[i] @ inside
        low[i], high[i] = (
            -np.inf if relation == "<=" else low[i],
            np.inf if relation == ">=" else high[i],
        )
    if not solvable:
        move = rng.normal(0, 5, len(rows))
        low, high = low + move, high + move
        upper[~integer & (rng.random(n) < 0.4)] = np.inf
    exposed = not plain and draw(st.booleans())
    k = draw(st.integers(2, 8)) if exposed else n
    return Problem(
        costs=rng.normal(size=k),
        exposure=rng.normal(size=(k, n)) * (rng.random((k, n)) < 0.6) if exposed else None,
        shift=rng.normal(size=k),
        certain=rng.normal(size=n) * exposed,
        offset=draw(st.sampled_from([0.0, -7.5, 1e4])),
        risk=rng.normal(size=(n + 1, n)) / 3 if kind == "quadratic" else None,
        rows=rows,
        low=low,
        high=high,
        lower=lower,
        upper=upper,
        integer=integer,
        sense=draw(st.sampled_from([1, -1])),
        as_parameter=exposed or draw(st.booleans()),
        bounds_as_rows=draw(st.booleans()),
    )
