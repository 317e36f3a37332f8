"""A Pyomo transport model that gains one call.

A lorry load costs an hourly rate times the hours on the road, and the hours on each route are the
mean of a few logged trips. The cheapest-looking routes are partly the ones with lucky trips. The
log is simulated, which lets us compare each figure with the truth.

    python examples/transport.py
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import debias_opt.pyomo  # adds .stein_select() to every concrete model

rng = np.random.default_rng(0)

RATE = 80.0  # dollars an hour
CAPACITY, DEMAND = 60, 10  # loads
plants = [f"plant {k}" for k in range(1, 11)]
markets = [f"market {k}" for k in range(1, 41)]
routes = pd.MultiIndex.from_product([plants, markets], names=["plant", "market"])

# The log: a long Series with a row for each trip. Busy routes have 12 trips and quiet ones 3.
truth = pd.Series(rng.uniform(5, 8, len(routes)), routes)
expected = truth.repeat(rng.choice([3, 12], len(routes)))
trips = expected * rng.gamma(9, 1 / 9, len(expected))
hours = trips.groupby(level=["plant", "market"]).mean()

# The model as it was, with its costs as plain numbers.
model = pyo.ConcreteModel()
model.loads = pyo.Var(plants, markets, within=pyo.NonNegativeReals)
model.capacity = pyo.Constraint(plants, rule=lambda m, p: sum(m.loads[p, :]) <= CAPACITY)
model.demand = pyo.Constraint(markets, rule=lambda m, k: sum(m.loads[:, k]) == DEMAND)
model.cost = pyo.Objective(expr=sum(RATE * hours[route] * model.loads[route] for route in routes))

# The one call, in place of a solve. The coefficients on model.loads are uncertain, each is RATE
# times the quantity in the log, and the log is matched to the model by its labels.
result = model.stein_select(uncertain=model.loads, samples=trips, scale=RATE)

print(f"{result}\nIt truly costs {RATE * truth @ result.x:,.0f} dollars.\n")
print("The plan is in the model. Loads for market 1:")
for plant in plants:
    if loads := model.loads[plant, "market 1"].value:
        print(f"  {plant}: {loads:.0f}")

plain = debias_opt.evaluate(model, uncertain=model.loads, samples=trips, scale=RATE)
print(
    f"\nThe plain plan claims {plain.in_sample:,.0f} dollars. We estimate {plain.value:,.0f}, and "
    f"it truly costs {RATE * truth @ plain.x:,.0f}."
)
