"""The six kernels K(r), as functions of the distance in bandwidths: their masses, spreads and random radii."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastml._runtime.types import Array

SPHERE_NODES = 64  # of the quadrature
SPHERE_STEPS = 1 << 14  # of the table that is inverted to draw an angle


@dataclass(frozen=True)
class Kernel:
    power: int  # of the distance in which K is simplest
    extent: float  # beyond this, K is 0, or below rounding
    height: Callable[[Array], Array]
    # Over the volume of the unit ball in d dimensions: d * integral of K r^(d-1).
    log_mass: Callable[[int], float]
    radii: Callable[[np.random.RandomState, int, int], Array]  # n draws in d dimensions

    def spread(self, d: int) -> float:
        """The standard deviation along one axis."""
        return math.sqrt(math.exp(self.log_mass(d + 2) - self.log_mass(d)) / (d + 2))

    def _ring_masses(self, angles: Array, h: float) -> Array:
        """Per unit of angle, on the unit sphere, and divided by h."""
        return 2 * np.pi * self.height(angles / h) * np.sin(angles) / h

    def log_mass_on_sphere(self, h: float) -> float:
        widest = min(self.extent * h, np.pi)
        nodes, weights = np.polynomial.legendre.leggauss(SPHERE_NODES)
        mean = self._ring_masses((nodes + 1) * widest / 2, h) @ weights / 2
        return math.log(mean) + math.log(widest) + math.log(h)

    def angles_on_sphere(self, rng: np.random.RandomState, n: int, h: float) -> Array:
        edges = np.linspace(0, min(self.extent * h, np.pi), SPHERE_STEPS + 1)
        below = np.concatenate([[0], np.cumsum(self._ring_masses((edges[1:] + edges[:-1]) / 2, h))])
        return np.interp(np.sqrt(rng.random_sample(n) * below[-1]), np.sqrt(below), edges)


def _cosine_log_mass(d: int) -> float:
    """Expands K = sin(pi/2 (1 - r)) about the edge, where the mass lies, so that the terms shrink at once."""
    term = total = math.pi / 2 / (d + 1)
    for n in range(2, 30, 2):
        term *= -((math.pi / 2) ** 2) / ((d + n) * (d + n + 1))
        total += term
    return math.log(total)


def _cosine_radii(rng: np.random.RandomState, n: int, d: int) -> Array:
    """Thins draws from the linear kernel, keeping at least 2 / pi of them."""
    radii, missing = np.empty(n), np.arange(n)
    while len(missing):
        radii[missing] = drawn = rng.beta(d, 2, len(missing))
        missing = missing[rng.random_sample(len(missing)) > np.sinc((1 - drawn) / 2)]
    return radii


# In the order of src/density/kernel_sums.pyx. `height` is only asked within the extent.
KERNELS = {
    "gaussian": Kernel(
        2,
        10,
        lambda r: np.exp(-r * r / 2),
        lambda d: d / 2 * math.log(2) + math.lgamma(1 + d / 2),
        lambda rng, n, d: np.sqrt(rng.chisquare(d, n)),
    ),
    "exponential": Kernel(
        1, 45, lambda r: np.exp(-r), lambda d: math.lgamma(1 + d), lambda rng, n, d: rng.standard_gamma(d, n)
    ),
    "tophat": Kernel(2, 1, np.ones_like, lambda d: 0.0, lambda rng, n, d: rng.random_sample(n) ** (1 / d)),
    "epanechnikov": Kernel(
        2,
        1,
        lambda r: 1 - r * r,
        lambda d: -math.log1p(d / 2),
        lambda rng, n, d: np.sqrt(rng.beta(d / 2, 2, n)),
    ),
    "linear": Kernel(1, 1, lambda r: 1 - r, lambda d: -math.log1p(d), lambda rng, n, d: rng.beta(d, 2, n)),
    "cosine": Kernel(1, 1, lambda r: np.cos(np.pi / 2 * r), _cosine_log_mass, _cosine_radii),
}
