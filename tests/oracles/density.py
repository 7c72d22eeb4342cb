"""Densities by their definitions."""

import numpy as np
from scipy.integrate import quad
from scipy.special import gammaln, logsumexp

LOG_KERNELS = {
    "gaussian": lambda r: -r * r / 2,
    "exponential": lambda r: -r,
    "tophat": lambda r: np.log(1.0 * (r < 1)),
    "epanechnikov": lambda r: np.log(np.maximum(1 - r * r, 0)),
    "linear": lambda r: np.log(np.maximum(1 - r, 0)),
    "cosine": lambda r: np.log(np.cos(np.pi / 2 * r) * (r < 1)),
}


def log_ball_volume(d, p=2):
    return d * (np.log(2) + gammaln(1 + 1 / p)) - gammaln(1 + d / p)


def log_kernel_sums(distances, kernel, h, weights=None):
    """The logarithm of the weighted mean of the kernel's heights, for each row of distances."""
    weights = np.ones(distances.shape[1]) if weights is None else weights
    with np.errstate(divide="ignore"):
        return logsumexp(LOG_KERNELS[kernel](distances / h) + np.log(weights / weights.sum()), axis=1)


def log_kernel_mass(kernel, h, d, p=2):
    end = 40 + 4 * d if kernel in ("gaussian", "exponential") else 1
    radial = quad(
        lambda r: d * r ** (d - 1) * np.exp(LOG_KERNELS[kernel](r)), 0, end, epsabs=0, epsrel=1e-13
    )[0]
    return np.log(radial) + log_ball_volume(d, p) + d * np.log(h)
