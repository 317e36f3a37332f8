"""Prints the tables of docs/performance.md."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import checks, table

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
    parser.add_argument("--only", default="", help="rows of the table whose name holds this text")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    if arguments.data and not (arguments.data / "lp" / "optima.csv").exists():
        parser.error(f"{arguments.data} holds no lp/optima.csv")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("highspy", "cvxpy", "pyomo"))
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {libraries}")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)


if __name__ == "__main__":
    main()
