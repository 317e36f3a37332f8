"""The accuracy study. It prints the tables of docs/accuracy.md.

    python -m benchmarks.accuracy --data FOLDER [--only REGEX] [--repeats 200] [--jobs 2]

Instances are keyed by ``--seed``. The defaults were tuned on other seeds than 1.
"""

import argparse
import re
import zlib

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed

import debias_opt as dbo
from benchmarks.accuracy_cells import cells

PER_INSTANCE = 5  # data sets
SMALL_CLASS = (0.1, 0.3, 1, 3, 10)  # tau, in median precisions


def rivals(n):
    return {
        "Stein": dbo.Stein(step=n ** (-1 / 6)),
        "VGC": dbo.VGC(),
        "5-fold": dbo.CrossValidation(5),
        "default": "auto",
    }


def run_instance(cell, seed, number):
    """One row for each data set. Errors are for the plain solution, but for ``after``."""
    rng = np.random.default_rng([seed, zlib.crc32(cell.name.encode()), number])
    case = cell.make(rng)
    shared = {"draw": case.draw, "repeats": PER_INSTANCE, "seed": int(rng.integers(2**31))}
    methods, precision = rivals(len(case.truth)), np.median(case.stderr[case.stderr > 0]) ** -2
    grid = [dbo.SAA(), *(dbo.Shrink(tau * precision, case.truth.mean()) for tau in SMALL_CLASS)]
    same = dbo.simulate(
        case.solver, case.truth, policies=grid, methods=[*methods.values()], **shared
    )
    default = dbo.simulate(case.solver, case.truth, **shared).choices
    bayes = dbo.simulate(
        case.solver, case.truth, policies=[dbo.EmpiricalBayes()], methods=dbo.InSample(), **shared
    )
    row = {}
    for name, method in methods.items():
        plain = same.scores.query("policy == 'SAA()'").loc[lambda d, m=method: d.method == str(m)]
        row[f"error {name}"] = plain.value - plain.true
        row[f"regret {name}"] = same.choices.regret[same.choices.method == str(method)]
    row |= {"stderr default": plain.stderr, "error in sample": plain.in_sample - plain.true}
    row |= {"error after": default.value - default.true, "stderr after": default.stderr}
    row |= {"gap SAA": plain.gap, "gap Bayes": bayes.choices.gap, "gap default": default.gap}
    frame = pd.DataFrame({key: np.asarray(column) for key, column in row.items()})
    return frame.assign(costs=len(case.truth))


def figures(runs):
    """One cell's figures. Regrets and gaps are in units of SAA's gap."""
    rmse = np.sqrt((runs.filter(like="error ") ** 2).mean()).rename(lambda name: name[6:])
    relative = runs.filter(regex="^(regret|gap) ").mean() / (runs["gap SAA"].mean() or np.nan)
    found = {f"vs {name}": rmse["default"] / rmse[name] for name in ("in sample", "Stein", "VGC")}
    found["vs best"] = rmse["default"] / rmse[["Stein", "VGC", "5-fold"]].min()
    for name in "default", "after":
        reach = 1.96 * runs[f"stderr {name}"]
        found[f"covered {name}"] = (runs[f"error {name}"].abs() <= reach).mean()
        found[f"width {name}"] = reach.mean() / rmse[name]
    return pd.concat([pd.Series(found), relative.drop("gap SAA")])


def with_errors(instances, rng):
    """The figures, and 200 bootstrap copies of them from resampled instances."""
    copies = [rng.integers(len(instances), size=len(instances)) for _ in range(200)]
    return [
        figures(pd.concat([instances[k] for k in copy]))
        for copy in [range(len(instances)), *copies]
    ]


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def brief(copies):
    """A figure with its Monte Carlo error, from the figure followed by its bootstrap copies."""
    return f"{copies.iloc[0]:.2f} ± {copies.iloc[1:].std():.2f}"


def print_tables(chosen, results):
    rng = np.random.default_rng(0)
    copies = {cell: pd.DataFrame(with_errors(results[cell], rng)) for cell in chosen}
    columns = list(copies[chosen[0]])
    rows = [
        [cell.name, PER_INSTANCE * len(results[cell]), *(brief(copies[cell][c]) for c in columns)]
        for cell in chosen
    ]
    print(markdown(["cell", "data sets", *columns], rows))
    groups = {cell.family: [c for c in chosen if c.family == cell.family] for cell in chosen}
    groups["1,000 costs or more"] = [c for c in chosen if results[c][0].costs[0] >= 1000]
    means = {
        name: sum(copies[cell] for cell in group) / len(group)
        for name, group in (groups | {"all": chosen}).items()
        if group
    }
    rows = [[name, *(brief(mean[c]) for c in columns)] for name, mean in means.items()]
    print(markdown(["mean over cells", *columns], rows))
    for name, mean in means.items():
        ratios = [brief(mean["regret default"] / mean[f"regret {r}"]) for r in ("Stein", "5-fold")]
        print(f"Regret in the same class against Stein and 5-fold, {name}: {', '.join(ratios)}")
    for column in (
        "vs best",
        "gap default",
        "covered default",
        "covered after",
        "width default",
        "width after",
    ):
        worst = (min if "covered" in column else max)(chosen, key=lambda c: copies[c][column][0])
        print(f"Worst {column}: {brief(copies[worst][column])} ({worst.name})")


def main():
    parser = argparse.ArgumentParser(description="The accuracy study.")
    parser.add_argument("--data", help="the folder that holds roads/")
    parser.add_argument("--only", default="", help="run the cells whose names match")
    parser.add_argument("--repeats", type=int, default=200, help="data sets for a typical cell")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--cache", help="a folder for finished parts, so that a run can resume")
    args = parser.parse_args()
    chosen = [cell for cell in cells(args.data) if re.search(args.only, cell.name)]
    run = Memory(args.cache, verbose=0).cache(run_named)
    parts = [
        (cell, number)
        for cell in chosen
        for number in range(max(round(args.repeats * cell.effort / PER_INSTANCE), 2))
    ]
    parts.sort(key=lambda part: part[1] / part[0].effort)  # a run that is cut short stays balanced
    runs = Parallel(args.jobs)(
        delayed(run)(cell.name, args.data, args.seed, k) for cell, k in parts
    )
    results = {cell: [] for cell in chosen}
    for (cell, _), frame in zip(parts, runs, strict=True):
        results[cell].append(frame)
    print_tables(chosen, results)


def run_named(name, data, seed, number):
    return run_instance(next(cell for cell in cells(data) if cell.name == name), seed, number)


if __name__ == "__main__":
    main()
