"""A newsvendor chooses between a normal fit, an exponential fit and the raw demands.

The raw demands always look best in sample, since that order is optimised on the very days that
score it. The demands are simulated, which lets us compare each figure with the truth.

    python examples/oic_newsvendor.py
"""

import cvxpy as cp
import numpy as np
from scipy import stats

import debias_opt as dbo

PRICE, COST = 5.0, 2.0
true_demand = stats.expon(scale=100)
demand = true_demand.rvs(40, random_state=np.random.default_rng(0))

order = cp.Variable(nonneg=True)
profit = PRICE * cp.minimum(order, demand) - COST * order
problem = cp.Problem(cp.Maximize(cp.mean(profit)))


def fitted(family, **fixed):
    """Fit the family by maximum likelihood, and order its critical quantile."""
    return dbo.EstimateThenOptimize(
        lambda distribution: distribution.ppf(1 - COST / PRICE),
        [dbo.Distribution(family, demand, **fixed)],
        score=lambda quantity: PRICE * np.minimum(quantity, demand) - COST * quantity,
        maximize=True,
    )


result = dbo.oic_select(
    {
        "raw demands": dbo.SampleAverage(problem, profit),
        "normal": fitted(stats.norm),
        "exponential": fitted(stats.expon, loc=0),
    }
)

print(f"{result}\n\n{result.table.round(1)}\n")
sold = true_demand.mean() * true_demand.cdf(result.x)
print(f"Order {result.x:.0f}. It truly earns {PRICE * sold - COST * result.x:.1f} a day.")
