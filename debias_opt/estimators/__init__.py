"""Methods that estimate a decision's true objective."""

from debias_opt.estimators.base import Method
from debias_opt.estimators.baselines import CrossValidation, InSample
from debias_opt.estimators.dual import DualStein
from debias_opt.estimators.joint import JointStein
from debias_opt.estimators.stein import Stein
from debias_opt.estimators.vgc import VGC

__all__ = ["VGC", "CrossValidation", "DualStein", "InSample", "JointStein", "Method", "Stein"]
