"""Every script in examples/ runs, and the first one a user meets says something true."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

from examples import flights

EXAMPLES = Path(__file__).parents[1] / "examples"
ARGUMENTS = {"flights.py": ["--plot", "selection.png"]}


def check_flights(printed):
    def numbers(pattern):
        return [float(number) for number in re.search(pattern, printed).groups()]

    claimed, estimated, true = numbers(r"plain solution +(\S+) +(\S+) +(\S+)\n")
    assert abs(estimated - true) < abs(claimed - true) / 3
    (true,) = numbers(r"\nselected .* (\S+)\n")
    low, high = numbers(r"interval (\S+) to (\S+)\)")
    assert low < true < high
    assert plt.imread("selection.png").std() > 0


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_runs(name, scratch, monkeypatch, capfd):
    monkeypatch.setattr(sys, "argv", [name, *ARGUMENTS.get(name, [])])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed, errors = capfd.readouterr()
    assert printed and "nan" not in printed.split() and not errors
    if name == "flights.py":
        check_flights(printed)


def test_flights_data_are_as_their_readme_says():
    delays = flights.load_flights()
    sizes = delays.groupby(level=flights.ROUTE).size()
    assert (len(delays), len(sizes)) == (320_534, 288) and sizes.min() >= 200
