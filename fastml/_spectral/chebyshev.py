"""The k largest eigenvalues of a symmetric S whose spectrum lies in [floor, 1], by filtered subspace iteration.

Each round multiplies a block of more than k vectors by a Chebyshev polynomial in S that is small below the
block's least Ritz value, and then rotates the block onto its Ritz vectors (Zhou, Saad et al., 2006). It stops when
the first k residuals are at most `tol` times the distance from their Ritz values to that least one.
"""

import math
from typing import Protocol

import numpy as np

from fastml._runtime.counters import count
from fastml._runtime.types import Array
from fastml._spectral.lanczos import orthonormalised

FULL_ACCURACY = 1e-7
NOISE = 1e-14
LOG_MOST_GAIN = math.log(1e5)  # of one filter: any more would drown the block's last vectors


class Recurrent(Protocol):
    floor: float

    def step(self, X: Array, Z: Array, a: float, b: float, c: float) -> Array:
        """a S X + b X + c Z. It may overwrite Z."""

    def worth(self, n_products: float, width: int) -> bool:
        """Whether so many products with a block of this width cost less than another method would."""


def _filtered(S: Recurrent, block: Array, image: Array, cut: float, degree: int) -> Array:
    centre, radius = (cut + S.floor) / 2, (cut - S.floor) / 2
    older, newer = block, (image - centre * block) / radius
    for _ in range(degree - 1):
        older, newer = newer, S.step(newer, older, 2 / radius, -2 * centre / radius, -1)
    return newer


def filtered_largest(
    S: Recurrent, start: Array, k: int, known: Array, tol: float, rng: np.random.RandomState
) -> tuple[Array, Array, bool]:
    """Ritz values, falling; their vectors, orthogonal to the `known` ones; and whether the first k converged."""
    block, n_products = start, 0
    while True:
        rows = block.T - block.T @ known @ known.T
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        block = orthonormalised(rows, known.T, rng).T.copy()
        image = S.step(block, np.zeros_like(block), 1, 0, 0)
        values, rotation = np.linalg.eigh(block.T @ image)
        values, rotation = values[::-1], rotation[:, ::-1].copy()
        block, image = block @ rotation, image @ rotation
        misfit = image[:, :k] - block[:, :k] * values[:k]
        residual, gap = math.sqrt(np.einsum("ij,ij->j", misfit, misfit).max()), values[k - 1] - values[-1]
        goal = (tol or FULL_ACCURACY) * gap + NOISE
        if residual <= goal:
            return values, block, True
        cut = max(values[-1], S.floor + NOISE)
        rate, top_rate = (math.acosh(1 + 2 * max(rise, NOISE) / (cut - S.floor)) for rise in (gap, 1 - cut))
        degree = math.ceil(min(LOG_MOST_GAIN / top_rate, math.log(4 * residual / goal) / rate))
        n_products += degree
        if not S.worth(n_products, block.shape[1]):
            return values, block, False
        count("eigen_products", degree * block.shape[1])
        block = _filtered(S, block, image, cut, degree)
