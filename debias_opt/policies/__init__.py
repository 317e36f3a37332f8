"""Policies turn data into plug-in costs."""

from debias_opt.policies.base import Policy
from debias_opt.policies.bayes import EmpiricalBayes
from debias_opt.policies.classes import Linear, MixedEffects
from debias_opt.policies.simple import SAA, Fixed, PlugIn, Regularized, Shrink

__all__ = [
    "SAA",
    "EmpiricalBayes",
    "Fixed",
    "Linear",
    "MixedEffects",
    "PlugIn",
    "Policy",
    "Regularized",
    "Shrink",
]
