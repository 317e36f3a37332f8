"""Importing this module gives every Pyomo model a ``stein_select`` method."""

from pyomo.core.base.block import BlockData

from debias_opt.api import stein_select

BlockData.stein_select = stein_select
