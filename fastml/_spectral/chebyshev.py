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
from fastml._spectral.leading import times

FULL_ACCURACY = 1e-7
NOISE = 1e-14
INDEPENDENT = 1e-2  # the least eigenvalue of the columns' correlations that one pass orthogonalises
MOST_PASSES = 6
PIECE_ROWS = 256
LOG_MOST_GAIN = math.log(1e6)  # of one filter: any more would drown the block's last vectors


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


def _inner(A: Array, B: Array) -> Array:
    """A'B, in pieces too small for BLAS to start its threads, which would then spin beside the pool's."""
    n_whole = len(A) // PIECE_ROWS * PIECE_ROWS
    pieces_a, pieces_b = (M[:n_whole].reshape(-1, PIECE_ROWS, M.shape[1]) for M in (A, B))
    return (pieces_a.mT @ pieces_b).sum(axis=0) + A[n_whole:].T @ B[n_whole:]


def _ritz_pairs(S: Recurrent, block: Array, known: Array) -> tuple[Array, Array, Array] | None:
    """Values, falling; orthonormal vectors; and their images. Only columns are combined, so tiny rows stay exact.

    None if that cannot part the columns, as when a few rows outweigh all the others.
    """
    for _ in range(MOST_PASSES):
        block = block - times(known, _inner(known, block))
        gram = _inner(block, block)
        lengths = np.sqrt(gram.diagonal())
        if not lengths.all():
            return None
        spreads, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
        whitening = axes / lengths[:, None] / np.sqrt(np.maximum(spreads, NOISE))
        if spreads[0] > INDEPENDENT:
            break
        block = times(block, whitening)
    else:
        return None
    image = S.step(block, np.zeros(block.shape), 1, 0, 0)
    values, rotation = np.linalg.eigh(whitening.T @ _inner(block, image) @ whitening)
    rotation = whitening @ rotation[:, ::-1]
    return values[::-1], times(block, rotation), times(image, rotation)


def filtered_largest(
    S: Recurrent, start: Array, k: int, known: Array, tol: float
) -> tuple[Array, Array] | None:
    """k eigenvalues, falling, and their vectors, orthogonal to the `known` ones. None if another method must do it."""
    block, n_products = start, 0
    while pairs := _ritz_pairs(S, block, known):
        values, block, image = pairs
        misfit = image[:, :k] - block[:, :k] * values[:k]
        residual, gap = math.sqrt(np.einsum("ij,ij->j", misfit, misfit).max()), values[k - 1] - values[-1]
        goal = (tol or FULL_ACCURACY) * gap + NOISE
        if residual <= goal:
            return values[:k], block[:, :k]
        cut = max(values[-1], S.floor + NOISE)
        rate, top_rate = (math.acosh(1 + 2 * max(rise, NOISE) / (cut - S.floor)) for rise in (gap, 1 - cut))
        degree = math.ceil(min(LOG_MOST_GAIN / top_rate, math.log(4 * residual / goal) / rate))
        n_products += degree
        if not S.worth(n_products, block.shape[1]):
            break
        count("eigen_products", degree * block.shape[1])
        block = _filtered(S, block, image, cut, degree)
    return None
