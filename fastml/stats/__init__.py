"""Estimates for single distributions, and the uncertainty of any estimate."""

from fastml.stats._discrete import Bernoulli, BetaPrior, Categorical, DirichletPrior
from fastml.stats._gaussian import Gaussian, GaussianMeanPrior, NormalInverseWishartPrior
from fastml.stats._resampling import SamplingError, bootstrap, jackknife, simulate

__all__ = [
    "Bernoulli",
    "BetaPrior",
    "Categorical",
    "DirichletPrior",
    "Gaussian",
    "GaussianMeanPrior",
    "NormalInverseWishartPrior",
    "SamplingError",
    "bootstrap",
    "jackknife",
    "simulate",
]
