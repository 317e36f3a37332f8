"""Importing this module gives every CVXPY problem a ``stein_select`` method."""

from cvxpy import Problem

from debias_opt.api import stein_select

Problem.stein_select = stein_select
