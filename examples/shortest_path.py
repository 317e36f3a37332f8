"""The fastest way across town, in CVXPY, when travel times are only estimates.

Some streets are measured well and others badly. The solver heads for the badly measured ones that
happen to look quick, so its route is slower than it claims. The town is simulated, which lets us
compare each figure with the truth.

    python examples/shortest_path.py
"""

import cvxpy as cp
import numpy as np
from scipy import sparse

import debias_opt.cvxpy  # adds .stein_select() to every cp.Problem

rng = np.random.default_rng(0)

# A grid of two-way streets.
SIDE = 20
corners = np.arange(SIDE**2).reshape(SIDE, SIDE)
start = np.concatenate([corners[:, :-1].ravel(), corners[:-1].ravel()])
end = np.concatenate([corners[:, 1:].ravel(), corners[1:].ravel()])
tail, head = np.concatenate([start, end]), np.concatenate([end, start])
streets = len(tail)

# The true minutes on each street, and what we know of them.
truth = rng.uniform(3, 6, streets)
stderr = rng.choice([0.3, 1.2], streets)
estimate = np.maximum(rng.normal(truth, stderr), 0.1)

# The usual model: one unit of flow from one corner of the town to the opposite one.
identity = sparse.eye_array(SIDE**2, format="csc")
supply = np.zeros(SIDE**2)
supply[0], supply[-1] = 1, -1
minutes = cp.Parameter(streets, nonneg=True, value=estimate, name="minutes")
flow = cp.Variable(streets, nonneg=True, name="flow")
problem = cp.Problem(
    cp.Minimize(minutes @ flow), [(identity[:, tail] - identity[:, head]) @ flow == supply]
)

# evaluate scores the model as written, and changes nothing.
plain = debias_opt.evaluate(problem, stderr=stderr)
print(f"The plain route\n{plain}\nIt truly takes {truth @ plain.x:.1f} minutes.\n")

# stein_select stands in for problem.solve(): it leaves its route in flow.value.
selected = problem.stein_select(stderr=stderr)
print(f"The selected route\n{selected}\nIt truly takes {truth @ flow.value:.1f} minutes.\n")

print("The streets that flatter the plain route most, and so are worth measuring again:")
for street, optimism in plain.contributions.head(3).items():
    print(f"  corner {tail[street]} to {head[street]}: {optimism:.1f} minutes")
