"""Choosing among 100,000 advertisements under three budgets: ``max r'x`` with ``Ax <= bn``.

Each advertisement's return is estimated from its own small test, and some tests were far smaller
than others. However many advertisements there are, the noise does not average out: the solver
fills its budgets with the luckiest of the small tests. The returns are simulated, which lets us
compare each figure with the truth.

    python examples/many_items.py
"""

import numpy as np

import debias_opt as dbo

rng = np.random.default_rng(0)

n = 100_000
truth = rng.normal(1.0, 0.5, n)
stderr = np.exp(rng.uniform(np.log(0.2), np.log(3.0), n))
estimate = rng.normal(truth, stderr)

# What each advertisement uses of money, airtime and staff. The budgets grow with n.
A = rng.uniform(0.5, 1.5, (3, n))
b = np.array([0.10, 0.11, 0.12])

# A model may be just its matrices: here x lies in [0, 1]^n with Ax <= bn.
solver = dbo.polyhedron(A, b * n, maximize=True)

plain = dbo.evaluate(solver, estimate=estimate, stderr=stderr)
selected = dbo.stein_select(solver, estimate=estimate, stderr=stderr)

print(f"{'Total return':<16}{'solver claims':>15}{'our estimate':>15}{'truth':>15}")
for name, result in ("plain solution", plain), ("selected", selected):
    print(f"{name:<16}{result.in_sample:>15,.0f}{result.value:>15,.0f}{truth @ result.x:>15,.0f}")
print(f"\nKnowing every true return would give {solver.solve(truth).objective:,.0f}.")
print(f"\n{selected}")
