"""Pyomo models as people write them, and Pyomo's own verdict on them.

Each style takes six costs and returns a model that holds them, with its uncertain thing.
"""

import io
import re

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.gdp import Disjunction
from pyomo.network import Arc, Port
from pyomo.repn import generate_standard_repn

COSTS = np.array([4.0, 6.5, 9.0, 5.5, 3.0, 7.25])
ITEMS = range(6)
WEIGHTS = [3, 5, 7, 4, 2, 6]
PLANTS, MARKETS = ["north", "east"], ["c", "a", "b"]
ROUTES = [(plant, market) for plant in PLANTS for market in MARKETS]
SUPPLY, DEMAND = {"north": 50, "east": 40}, {"c": 30, "a": 25, "b": 20}

STYLES = {}


def style(build):
    STYLES[build.__name__] = build
    return build


def own_solve(model):
    """The optimal objective by Pyomo's HiGHS interface, which loads the decision."""
    results = pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 0})
    assert pyo.check_optimal_termination(results)
    return objective_of(model)


def plainly_written(model):
    """The model with Params and fixed variables folded into numbers, by Pyomo itself."""
    for row in model.component_data_objects(pyo.Constraint, active=True):
        if (row.has_lb() or row.has_ub()) and not pyo.is_fixed(row.body):
            row.set_value((row.lb, generate_standard_repn(row.body).to_expression(), row.ub))
    for goal in model.component_data_objects(pyo.Objective, active=True):
        goal.expr = generate_standard_repn(goal.expr).to_expression()
    return model


def objective_of(model):
    return pyo.value(next(model.component_data_objects(pyo.Objective, active=True)))


def violation(model):
    rows = model.component_data_objects(pyo.Constraint, active=True)
    sides = np.array([(row.lb, pyo.value(row.body), row.ub) for row in rows], dtype=float)
    return np.nanmax(-np.diff(sides), initial=0)


def fingerprint(model):
    """Everything that Pyomo prints, and the entries that each component has really made."""
    text = io.StringIO()
    model.pprint(ostream=io.StringIO())  # the first print makes entries of its own
    model.pprint(ostream=text)
    made = [len(getattr(part, "_data", ())) for part in model.component_objects()]
    # Whether a value is stale is a global state, which any solve of any model changes.
    printed = re.sub(r"(True|False) : +(True|False) :", r"\1", text.getvalue())
    return made, printed, sorted(vars(model))


def param(index, costs, **options):
    values = dict(zip(index, map(float, costs), strict=True))
    return pyo.Param(index, initialize=values, **{"mutable": True} | options)


def transport():
    m = pyo.ConcreteModel()
    m.plants, m.markets = pyo.Set(initialize=PLANTS), pyo.Set(initialize=MARKETS)
    m.x = pyo.Var(m.plants, m.markets, domain=pyo.NonNegativeReals)
    m.supply = pyo.Constraint(m.plants, rule=lambda m, i: sum(m.x[i, :]) <= SUPPLY[i])
    m.demand = pyo.Constraint(m.markets, rule=lambda m, j: sum(m.x[:, j]) >= DEMAND[j])
    return m


def knapsack(costs=COSTS, domain=pyo.Binary):
    m = pyo.ConcreteModel()
    m.c = param(ITEMS, costs)
    m.x = pyo.Var(ITEMS, domain=domain, bounds=(0, 1))
    m.budget = pyo.Param(initialize=13, mutable=True)
    m.room = pyo.Constraint(expr=sum(WEIGHTS[j] * m.x[j] for j in ITEMS) <= m.budget)
    m.value = pyo.Objective(expr=pyo.sum_product(m.c, m.x), sense=pyo.maximize)
    return m


def _shipping(cost_of):
    m = transport()
    m.total = pyo.Objective(expr=sum(cost_of(i, j) * m.x[i, j] for i, j in ROUTES))
    return m, m.x


@style
def dictionary(costs):
    table = dict(zip(ROUTES, costs.tolist(), strict=True))
    return _shipping(lambda i, j: table[i, j])


@style
def numpy_array(costs):
    return _shipping(lambda i, j: costs.reshape(2, 3)[PLANTS.index(i), MARKETS.index(j)])


@style
def data_frame(costs):
    table = pd.DataFrame(costs.reshape(2, 3), PLANTS, MARKETS)
    return _shipping(lambda i, j: table.loc[i, j])


@style
def immutable_param(costs):
    m = transport()
    m.c = param(ROUTES, costs, mutable=False)
    m.total = pyo.Objective(expr=pyo.quicksum(m.x[r] * m.c[r] for r in reversed(ROUTES)))
    return m, None


@style
def rate_times_distance(costs):
    m = transport()
    m.distance, m.rate = param(ROUTES, costs), pyo.Param(initialize=90, mutable=True)
    m.total = pyo.Objective(expr=sum(m.rate * m.distance[r] / 1000 * m.x[r] for r in ROUTES))
    return m, None


@style
def price_less_cost(costs):
    m = transport()
    m.c, m.price = param(ROUTES, costs), param(MARKETS, [7, 6, 8])
    profit = sum((m.price[j] - m.c[i, j]) * m.x[i, j] for i, j in ROUTES)
    m.profit = pyo.Objective(expr=(1 - 0.2) * (profit - 15) / 2, sense=pyo.maximize)
    return m, m.c


@style
def named_expressions(costs):
    m = transport()
    m.c = param(ROUTES, costs)
    m.unit = pyo.Expression(ROUTES, rule=lambda m, *r: m.c[r] * 1.1 + 2)
    m.bill = pyo.Expression(
        PLANTS, rule=lambda m, i: sum(m.unit[i, j] * m.x[i, j] for j in MARKETS)
    )
    m.total = pyo.Objective(expr=sum(m.bill.values()) + 0.5 * m.bill["east"])
    return m, None


@style
def numpy_matrix_product(costs):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(ITEMS, bounds=(0, 2))
    x = np.array(list(m.x.values()))
    m.rows = pyo.ConstraintList()
    for body in np.array([WEIGHTS, WEIGHTS[::-1]]) @ x:
        m.rows.add(body >= np.float32(20))
    m.total = pyo.Objective(expr=costs @ x)
    return m, None


@style
def abstract_instance(costs):
    a = pyo.AbstractModel()
    a.items_ = pyo.Set()
    a.c, a.weight = pyo.Param(a.items_, mutable=True), pyo.Param(a.items_)
    a.x = pyo.Var(a.items_, domain=pyo.Binary)
    a.room = pyo.Constraint(rule=lambda m: pyo.summation(m.weight, m.x) <= 13)
    a.value = pyo.Objective(rule=lambda m: pyo.summation(m.c, m.x), sense=pyo.maximize)
    data = {"items_": {None: list(ITEMS)}, "c": dict(enumerate(costs))}
    m = a.create_instance({None: data | {"weight": dict(enumerate(WEIGHTS))}})
    return m, m.c


@style
def clone(costs):
    return knapsack(costs).clone(), None


@style
def huge_offset(costs):
    m = knapsack(costs)
    m.value.expr += 1e6
    return m, m.c


@style
def minimised_negative(costs):
    m = knapsack(costs)
    m.value.deactivate()
    m.loss = pyo.Objective(expr=-sum(m.c[j] * m.x[j] for j in ITEMS))
    return m, m.c


@style
def partly_integer(costs):
    m = knapsack(costs, pyo.Reals)
    m.x[1].domain = m.x[2].domain = pyo.Integers
    m.x[1].setub(2.5)
    m.x[4].domain = pyo.RangeSet(1, 3)
    return m, m.x


@style
def cost_on_a_fixed_variable(costs):
    m = knapsack(costs)
    m.x[1].fix(1)
    m.x[2].fix(0)
    return m, m.c


@style
def uncertain_fixed_variable(costs):
    m, _ = cost_on_a_fixed_variable(costs)
    return m, m.x


@style
def product_with_a_fixed_variable(costs):
    m = knapsack(costs)
    m.level = pyo.Var(bounds=(0, 5))
    m.level.fix(2)
    m.cap = pyo.Constraint(expr=m.level * m.x[0] + m.x[3] * m.level**2 + m.x[4] / m.level <= 4.4)
    m.value.expr = sum(m.c[j] * m.x[j] * m.level for j in ITEMS) + pyo.log(m.level) * m.x[1]
    return m, m.c


@style
def product_with_a_fixed_uncertain_variable(costs):
    m = knapsack(costs, pyo.Reals)
    m.x[0].fix(0.5)
    m.cap = pyo.Constraint(expr=m.x[0] * (m.x[3] + m.x[4]) <= 0.6)
    return m, m.x


@style
def switched_off_nonlinear_terms(costs):
    m = knapsack(costs)
    m.off = pyo.Param(initialize=0, mutable=True)
    m.tie = pyo.Constraint(expr=(m.off * m.x[0] + 1) * m.x[1] + m.off * m.x[2] ** 2 == m.x[3])
    m.value.expr += m.off * m.x[0] * m.x[1] * m.x[2] - m.off * m.x[4] ** 2
    return m, m.c


@style
def one_cost_for_several_variables(costs):
    m = pyo.ConcreteModel()
    m.c, m.x = param(ITEMS, costs), pyo.Var(ITEMS, [1, 2], bounds=(0, 1))
    m.need = pyo.Constraint([1, 2], rule=lambda m, t: sum(m.x[:, t]) >= 1.5 * t)
    m.once = pyo.Constraint(ITEMS, rule=lambda m, j: m.x[j, 1] + m.x[j, 2] <= 1.25)
    m.total = pyo.Objective(expr=sum(m.c[j] * m.x[j, t] / 1.1**t for j, t in m.x))
    return m, None


@style
def cost_on_an_affine_expression(costs):
    m = knapsack(costs)
    m.value.expr = -sum(m.c[j] * (1 - m.x[j] + 0.1 * m.x[(j + 1) % 6]) for j in ITEMS) + m.c[0]
    return m, m.c


@style
def ranged_and_deactivated(costs):
    m = knapsack(costs, pyo.Reals)
    m.low, m.spare = pyo.Param(initialize=0.5, mutable=True), pyo.Var(initialize=0.9)
    m.spare.fix()
    m.band = pyo.Constraint(expr=pyo.inequality(m.low, m.x[1] + m.x[2] + 0.25, m.spare))
    m.pairs = pyo.Constraint(range(3), rule=lambda m, j: (None, m.x[j] + m.x[j + 3], 1.2))
    m.pairs[1].deactivate()
    m.never = pyo.Constraint(expr=pyo.sin(m.x[0]) * m.c[0] >= 5)
    m.never.deactivate()
    m.order = pyo.Constraint(expr=m.x[5] + 0.1 >= m.x[4])
    m.open = pyo.Constraint(expr=m.x[0] + m.x[1] <= float("inf"))
    m.skip = pyo.Constraint(ITEMS, rule=lambda m, j: pyo.Constraint.Feasible)
    m.x[0].setub(m.low * 1.5)
    return m, m.c


@style
def nested_blocks(costs):
    m = pyo.ConcreteModel()

    def site(b, j):
        b.cost = pyo.Param(initialize=float(costs[j]), mutable=True)
        b.x = pyo.Var(domain=pyo.NonNegativeReals)
        b.inner = pyo.Block()
        b.inner.cap = pyo.Constraint(expr=b.x <= WEIGHTS[j])

    m.site = pyo.Block(ITEMS, rule=site)
    m.closed = pyo.Block()
    m.closed.ban = pyo.Constraint(expr=m.site[4].x == 0)
    m.closed.other = pyo.Objective(expr=m.site[0].x)
    m.closed.deactivate()
    m.need = pyo.Constraint(expr=sum(m.site[:].x) == 12)
    m.total = pyo.Objective(expr=sum(b.cost * b.x for b in m.site.values()))
    return m, m.site[:].cost


@style
def reference_to_block_variables(costs):
    m, _ = nested_blocks(costs)
    m.x = pyo.Reference(m.site[:].x)
    return m, m.x


@style
def param_with_a_default(costs):
    m = knapsack(costs)
    m.d = pyo.Param(ITEMS, mutable=True, default=lambda _, j: float(costs[j]))
    m.value.expr = sum(m.d[j] * m.x[j] for j in range(5))
    return m, m.d


@style
def expression_built_in_a_loop(costs):
    m = knapsack(costs)
    total = 0
    for k in range(150):
        total = (total + m.c[k % 6] * m.x[k % 6]) * 0.99
    m.value.expr = total
    return m, m.c


@style
def branch_on_a_param(costs):
    m = knapsack(costs)
    m.value.expr += pyo.Expr_if(m.budget >= 10, 3 * m.x[2], m.x[1] ** 3) + abs(-m.budget) * m.x[5]
    return m, m.c


def _disjunctive(costs, transformation):
    m = knapsack(costs, pyo.Reals)
    m.either = Disjunction(expr=[[m.x[0] + m.x[4] <= 0.5], [m.x[3] == 0, m.x[1] >= 0.7]])
    pyo.TransformationFactory(transformation).apply_to(m)
    return m, m.c


@style
def gdp_big_m(costs):
    return _disjunctive(costs, "gdp.bigm")


@style
def gdp_hull(costs):
    return _disjunctive(costs, "gdp.hull")


@style
def logical_constraints(costs):
    m = knapsack(costs)
    m.take = pyo.BooleanVar(ITEMS)
    for j in ITEMS:
        m.take[j].associate_binary_var(m.x[j])
    m.rule = pyo.LogicalConstraint(expr=m.take[4].implies(m.take[2]))
    pyo.TransformationFactory("contrib.logical_to_disjunctive").apply_to(m)
    return m, m.c


@style
def expanded_arcs(costs):
    m = knapsack(costs)
    m.outlet, m.inlet = Port(initialize={"flow": m.x[4]}), Port(initialize={"flow": m.x[2]})
    m.pipe = Arc(source=m.outlet, destination=m.inlet)
    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    return m, m.c


@style
def piecewise(costs, representation="INC"):
    m = knapsack(costs, pyo.Reals)
    m.fee = pyo.Var()
    m.curve = pyo.Piecewise(
        m.fee,
        m.x[0],
        pw_pts=[0, 0.3, 0.6, 1],
        f_rule=[0, 1, -1, 2],
        pw_constr_type="EQ",
        pw_repn=representation,
    )
    m.value.expr -= m.fee
    return m, m.c


@style
def risk_aversion(costs):
    m = knapsack(costs, pyo.Reals)
    m.aversion = pyo.Param(initialize=2.0, mutable=True)
    risk = sum(0.5 ** abs(i - j) * m.x[i] * m.x[j] for i in ITEMS for j in ITEMS)
    m.value.expr -= m.aversion * risk
    return m, None


@style
def tracking_penalty(costs):
    m = knapsack(costs, pyo.Reals)
    m.value.expr -= 3 * sum((m.x[j] - j / 10) ** 2 for j in ITEMS)
    return m, m.x


@style
def price_that_falls_with_sales(costs):
    m = knapsack(costs, pyo.Reals)
    m.value.expr = sum(m.x[j] * (float(costs[j]) - 4 * m.x[j]) for j in ITEMS)
    return m, m.x


@style
def variance_as_two_moments(costs):
    m = knapsack(costs, pyo.Reals)
    m.value.expr -= 9 * (sum(m.x[j] ** 2 for j in ITEMS) / 5 - (sum(m.x.values()) / 6) ** 2)
    return m, m.c
