"""The Optimizer's Information Criterion, for decisions that are fitted to samples."""

from debias_opt.influence.api import oic, oic_select, oic_tune
from debias_opt.influence.estimates import Covariance, Distribution, Mean, MEstimator, Regression
from debias_opt.influence.methods import Bootstrap, CorrectedFolds, FirstOrder, LeverageCorrected
from debias_opt.influence.procedures import (
    Differentiable,
    DistributionallyRobust,
    EstimateThenOptimize,
    SampleAverage,
)

__all__ = [
    "Bootstrap",
    "CorrectedFolds",
    "Covariance",
    "Differentiable",
    "Distribution",
    "DistributionallyRobust",
    "EstimateThenOptimize",
    "FirstOrder",
    "LeverageCorrected",
    "MEstimator",
    "Mean",
    "Regression",
    "SampleAverage",
    "oic",
    "oic_select",
    "oic_tune",
]
