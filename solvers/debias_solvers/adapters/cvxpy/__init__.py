"""Reads a CVXPY problem with one compilation of a private copy that holds no Parameter."""

from debias_solvers.adapters.cvxpy.reader import read

__all__ = ["read"]
