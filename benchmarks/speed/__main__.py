"""Prints the tables of docs/performance.md."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import checks, table
from benchmarks.speed.measure import isolated, timed

SECTIONS = {
    "table": table.report,
    "cvxpy": checks.against_cvxpy,
    "million": checks.million_columns,
    "memory": checks.memory_scaling,
    "startup": checks.startup,
    "parallel": checks.parallel_speed_up,
    "optima": checks.published_optima,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--data", type=Path, help="folder that holds lp/, mip/ and roads/")
    parser.add_argument("--only", default="", help="text in the rows of table, memory or startup")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    if arguments.data and not (arguments.data / "lp" / "optima.csv").exists():
        parser.error(f"{arguments.data} holds no lp/optima.csv")
    if not arguments.data:
        print("Without --data, the road, Netlib and MIPLIB rows are left out.", file=sys.stderr)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("highspy", "cvxpy", "pyomo"))
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {libraries}", flush=True)
    for name in arguments.sections or SECTIONS:
        # A child's peak memory starts at its parent's, so this process does no work itself.
        seconds = timed(isolated, SECTIONS[name], arguments)[0]
        print(f"Section {name} took {seconds:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
