"""The k largest eigenvalues of a symmetric operator A, by block Lanczos with thick restarts.

The basis Q grows by blocks of at least k vectors, so a repeated eigenvalue is found as often as it is wanted.
H = Q'AQ gives the estimates (theta, Qy). Only the newest block has an image outside Q, which gives their
residuals. It stops when each is at most `tol` times its eigenvalue.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh
from sklearn.exceptions import ConvergenceWarning

from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array
from fastml._spectral.bases import orthonormal

FULL_ACCURACY = 1e-10
NOISE = 1e-14  # in an image, relative to the largest eigenvalue
BLOCKS_HELD = 12
MOST_RESTARTS = 100

Operator = Callable[[Array], Array]


def largest(
    apply: Operator, start: Array, k: int, known: Array, tol: float = 0, max_restarts: int | None = None
) -> tuple[Array, Array]:
    """Eigenvalues, falling, and eigenvectors orthogonal to the `known` ones. `start` is the first block."""
    n, width = start.shape
    if n - known.shape[1] <= (BLOCKS_HELD + 1) * width:
        return _by_lapack(apply, k, known)
    require_memory(8 * n * width * (BLOCKS_HELD + 6), f"The search for {k} eigenvectors", "Ask for fewer.")
    basis, projected = np.empty((n, BLOCKS_HELD * width), order="F"), np.zeros((BLOCKS_HELD * width,) * 2)
    block, size = orthonormal(start, known), 0
    for _ in range((max_restarts or MOST_RESTARTS) * BLOCKS_HELD):
        newest, size = slice(size, size + width), size + width
        basis[:, newest], image = block, apply(block)
        count("eigen_products", width)
        projected[:size, newest] = coupling = basis[:, :size].T @ image
        values, vectors = np.linalg.eigh(projected[:size, :size], "U")
        values, vectors = values[::-1], vectors[:, ::-1]
        outside = image - basis[:, :size] @ coupling
        block = orthonormal(outside, known, basis[:, :size])
        residuals = np.linalg.norm(block.T @ outside @ vectors[newest, :k], axis=0)
        found = values[:k], vectors[:, :k]
        if (residuals <= (tol or FULL_ACCURACY) * abs(values[:k]) + NOISE * abs(values).max()).all():
            break
        if size == basis.shape[1]:
            size = BLOCKS_HELD // 2 * width
            basis[:, :size], projected[:size, :size] = basis @ vectors[:, :size], np.diag(values[:size])
            found = values[:k], np.eye(size, k)
    else:
        message = "The eigenvectors have not converged, as their eigenvalues nearly tie. Raise the tolerance."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return found[0], basis[:, :size] @ found[1]


def _by_lapack(apply: Operator, k: int, known: Array) -> tuple[Array, Array]:
    n, n_known = known.shape
    require_memory(40 * n * n, f"All eigenvectors of {n} rows", "Ask for fewer components.")
    rest = np.linalg.qr(known, mode="complete").Q[:, n_known:]
    values, vectors = eigh(rest.T @ apply(rest), driver="evd", check_finite=False)
    return values[: -k - 1 : -1], rest @ vectors[:, : -k - 1 : -1]
