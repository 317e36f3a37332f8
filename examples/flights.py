"""Which airline and airport should a New Yorker use for each destination?

We see only five real flights of each route, and match every destination to one carrier and airport,
with at most 25 destinations for a carrier, so that the average arrival delay is least. The solver
picks the routes that were lucky in those five flights, and reports their luck as its objective.
The whole of 2013 tells us how good each plan really is.

    python examples/flights.py [--seed 1] [--plot selection.png]
"""

import argparse
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import debias_opt as dbo

ROUTE = ["carrier", "origin", "dest"]
MAX_PER_CARRIER = 25


def load_flights() -> pd.Series:
    """The arrival delay of every flight, in minutes, indexed by route. See data/README.md."""
    counts = pd.read_csv(Path(__file__).parent / "data" / "flight_delays.csv.gz", index_col=ROUTE)
    return counts["delay"].repeat(counts["flights"])


def true_delays(flights: pd.Series) -> pd.Series:
    """Each route's mean delay over the whole year."""
    return flights.groupby(level=ROUTE).mean()


def draw_samples(flights: pd.Series, per_route: int = 5, seed: int = 0) -> pd.Series:
    """A few flights of each route, drawn independently."""
    return flights.groupby(level=ROUTE).sample(per_route, replace=True, random_state=seed)


def build_model(routes: pd.MultiIndex) -> tuple[cp.Problem, cp.Parameter, cp.Variable]:
    """An ordinary CVXPY model, with its delays and its choice of routes."""
    serves = pd.get_dummies(routes.get_level_values("dest")).to_numpy(float).T
    flown_by = pd.get_dummies(routes.get_level_values("carrier")).to_numpy(float).T
    delay = cp.Parameter(len(routes), name="delay")
    use = cp.Variable(len(routes), boolean=True, name="use")
    problem = cp.Problem(
        cp.Minimize(delay @ use / len(serves)),
        [serves @ use == 1, flown_by @ use <= MAX_PER_CARRIER],
    )
    return problem, delay, use


def covariates(routes: pd.MultiIndex) -> pd.DataFrame:
    """Routes of one carrier, or from one airport, tend to be late alike."""
    return routes.to_frame()[["carrier", "origin"]]


def main(seed: int, picture: Path | None) -> None:
    flights = load_flights()
    truth = true_delays(flights)
    routes = truth.index
    samples = draw_samples(flights, seed=seed)
    problem, _, use = build_model(routes)

    plain = dbo.evaluate(problem, samples=samples, labels=routes)
    selected = dbo.stein_select(
        problem, samples=samples, labels=routes, policies=dbo.MixedEffects(covariates(routes))
    )

    print(f"{len(routes)} routes to {np.sum(use.value):.0f} destinations, 5 flights seen of each.")
    print("\nAverage arrival delay, in minutes a flight:\n")
    print(f"{'':<16}{'solver claims':>15}{'our estimate':>15}{'whole year':>15}")
    for name, result in ("plain solution", plain), ("selected", selected):
        print(f"{name:<16}{result.in_sample:>15.1f}{result.value:>15.1f}{truth @ result.x:>15.1f}")
    print(f"\n{selected}")
    if picture:
        ax = selected.plot()
        ax.set_xlabel("average arrival delay in minutes (lower is better)")
        ax.figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Match destinations to carriers and airports.")
    parser.add_argument("--seed", type=int, default=0, help="draw another five flights a route")
    parser.add_argument("--plot", type=Path, help="save a picture of the candidates to this file")
    arguments = parser.parse_args()
    main(arguments.seed, arguments.plot)
