"""Make flight_delays.csv.gz from the flights table of nycflights13.

python examples/data/make_flight_delays.py path/to/flights.csv
"""

import argparse
from pathlib import Path

import pandas as pd

ROUTE = ["carrier", "origin", "dest"]
MIN_FLIGHTS = 200  # enough for the year's mean to stand as the route's true delay


def extract(flights: pd.DataFrame) -> pd.DataFrame:
    """How many flights of each busy route arrived with each delay."""
    flights = flights.dropna(subset="arr_delay").astype({"arr_delay": int})
    busy = flights[flights.groupby(ROUTE)["arr_delay"].transform("size") >= MIN_FLIGHTS]
    counts = busy.groupby([*ROUTE, "arr_delay"]).size().rename("flights")
    return counts.reset_index().rename(columns={"arr_delay": "delay"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flights", help="a CSV file with carrier, origin, dest and arr_delay")
    extract(pd.read_csv(parser.parse_args().flights)).to_csv(
        Path(__file__).with_name("flight_delays.csv.gz"),
        index=False,
        compression={"method": "gzip", "mtime": 0},
    )
