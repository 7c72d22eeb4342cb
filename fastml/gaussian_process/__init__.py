"""Gaussian processes."""

from fastml.gaussian_process import kernels
from fastml.gaussian_process._regressor import GaussianProcessRegressor

__all__ = ["GaussianProcessRegressor", "kernels"]
