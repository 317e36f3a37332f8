"""Reads a CVXPY problem: its affine parts directly, and the rest through CVXPY's compiler."""

from debias_solvers.adapters.cvxpy.reader import read

__all__ = ["read"]
