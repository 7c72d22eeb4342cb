"""Classical scaling: the leading eigenpairs of -J S J / 2, for squared distances S and the centring matrix J.

A row at distance D from a bulk of radius r adds an eigenvalue of about D^2, beside which those of the bulk are
lost in rounding. Once its vector is projected out, products are right to eps D r, so the rest are sought again.
Where far rows outnumber their vectors, an error of eps D^2 remains, as it does in the distances themselves.
"""

import math
import warnings

import numpy as np

from fastml._runtime.types import Array
from fastml._spectral.lanczos import EPS
from fastml._spectral.leading import FULL_ACCURACY, largest, times

NEGLIGIBLE = 1e-12  # of the largest eigenvalue of a round: a smaller one gives a coordinate of zeros
ROUND_RANGE = 1e6  # an eigenvalue this far above the bulk's is that of outliers
RESOLVED = 100  # times the rounding of a product, from which an eigenvalue counts
BLOCK_WIDTH = 8  # a product with fewer vectors takes as long to read the matrix


def _rounding(centre: Array, known: Array, top: float, bulk: float, rng: np.random.RandomState) -> float:
    """Of a product beside the `known` vectors. Each row errs by eps times its square distance from the centre."""
    errors = centre[:, None] * rng.uniform(-1, 1, (len(known), BLOCK_WIDTH))
    left = float(np.linalg.norm(errors - known @ (known.T @ errors)))
    return EPS * (left + 4 * math.sqrt(top * bulk) + 16 * len(known) * EPS * top)


def classical_scaling(
    squares: Array, centre: Array, k: int, tol: float, max_iter: int | None
) -> tuple[Array, Array]:
    """k eigenvalues, falling, and their vectors as columns. `centre` is the row of `squares` of a central point."""
    n, rng, apart = len(squares), np.random.RandomState(0), centre[centre > 0]
    bulk = n * float(np.partition(apart, len(apart) // 2)[len(apart) // 2]) if len(apart) else 0.0
    found, known, noise = np.empty(0), np.full((n, 1), n**-0.5), 0.0

    def shifted(vectors: Array) -> Array:  # so that no residual need fall below the noise
        return times(squares, vectors) / -2 + noise / FULL_ACCURACY * vectors

    while True:
        values, vectors = largest(shifted, k - len(found), known, rng, tol, max_iter, BLOCK_WIDTH, NEGLIGIBLE)
        values = values - noise / FULL_ACCURACY
        floor = max(NEGLIGIBLE * values[0], RESOLVED * noise)
        n_kept = np.count_nonzero(values > max(values[0] / ROUND_RANGE, floor))
        if values[0] <= ROUND_RANGE * bulk or n_kept in (0, len(values)):
            break
        found, known = np.append(found, values[:n_kept]), np.hstack([known, vectors[:, :n_kept]])
        noise = _rounding(centre, known, found[0], bulk, rng)
    if values[-1] <= floor and RESOLVED**2 * noise > bulk:
        message = "Some rows are so far from the rest that float64 loses the later coordinates, which are 0. Drop them."
        warnings.warn(message, stacklevel=5)
    return np.append(found, np.where(values > floor, values, 0)), np.hstack([known[:, 1:], vectors])
