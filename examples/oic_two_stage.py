"""A Pyomo two-stage plan: stock the depots now, and meet each day's demand as it comes.

Thirty days of demand serve as the scenarios, and the plan suits those days better than it will
suit the next. The demands are simulated, so we can try the plan on many new days.

    python examples/oic_two_stage.py
"""

import numpy as np
import pyomo.environ as pyo

import debias_opt as dbo

rng = np.random.default_rng(0)

DEPOTS = range(8)
STOCK, TRANSFER, SHORTAGE = 2.0, 1.0, 7.0  # dollars a unit


def draw(days):
    return rng.gamma(4, 5, (days, len(DEPOTS)))


def plan(demand):
    model = pyo.ConcreteModel()
    model.stock = pyo.Var(DEPOTS, within=pyo.NonNegativeReals)

    def day(block, k):
        block.sent = pyo.Var(DEPOTS, within=pyo.NonNegativeReals)  # to the next depot in a ring
        block.short = pyo.Var(DEPOTS, within=pyo.NonNegativeReals)
        block.meet = pyo.Constraint(
            DEPOTS,
            rule=lambda b, j: (
                model.stock[j] - b.sent[j] + b.sent[(j - 1) % len(DEPOTS)] + b.short[j]
                >= demand[k, j]
            ),
        )
        block.cost = pyo.Expression(
            expr=TRANSFER * sum(block.sent.values()) + SHORTAGE * sum(block.short.values())
        )

    model.day = pyo.Block(range(len(demand)), rule=day)
    recourse = sum(model.day[:].cost) / len(demand)
    model.total = pyo.Objective(expr=STOCK * sum(model.stock.values()) + recourse)
    return model


model = plan(draw(30))
result = dbo.oic(model, loss=model.day[:].cost)  # in place of a solve
result.load()

print(f"{result}\n\nStock: {[round(stock.value) for stock in model.stock.values()]}")
print(f"Days that flatter the plan most: {list(result.contributions.index[:3])}")

future = plan(draw(500))
for j in DEPOTS:
    future.stock[j].fix(model.stock[j].value)
pyo.SolverFactory("highs").solve(future)
print(f"On 500 new days it costs {pyo.value(future.total):.1f} a day.")
