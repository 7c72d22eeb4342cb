"""Gaussian mixtures."""

from fastml.mixture._bayesian import BayesianGaussianMixture
from fastml.mixture._dirichlet_process import DirichletProcessMixture
from fastml.mixture._gaussian import GaussianMixture

__all__ = ["BayesianGaussianMixture", "DirichletProcessMixture", "GaussianMixture"]
