"""Small layouts, and a way to read data for them without a model."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from debias_opt.data.read import read_inputs
from debias_solvers.adapters.base import CostBlock
from debias_solvers.layout import Layout

ROOT = Path(__file__).parents[2]
PLANTS, MARKETS = ["seattle", "san-diego"], ["new-york", "chicago", "topeka"]
ROUTES = list(product(PLANTS, MARKETS))
COST = np.array([[25.0, 17.0, 19.0], [26.0, 18.0, 14.0]])

GRID = Layout("cost", (2, 3), ROUTES)
LINE = Layout("cost", (3,), list("abc"))
PLAIN = Layout("cost", (3,))


def read(*layouts, held=1.0, low=-np.inf, sense=1, **data):
    blocks = [CostBlock(layout, held + np.zeros(layout.size), low) for layout in layouts]
    return read_inputs(SimpleNamespace(sense=sense, n_columns=1), blocks, **data)
