"""The largest eigenvalues of a symmetric operator on columns, beside some known eigenvectors."""

import math
import warnings
from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh
from sklearn.exceptions import ConvergenceWarning

from fastml._moments.products import linear_scores
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array
from fastml._spectral.lanczos import NARROW, NULL, Lanczos, block_width, capacity

FULL_ACCURACY = 1e-9
PRODUCT_COST = 2000  # multiply-adds per row, at least: it spaces the checks for convergence

Operator = Callable[[Array], Array]


def times(matrix: Array, block: Array) -> Array:
    """matrix @ block for a narrow block, on the pool. BLAS would first copy the matrix."""
    return linear_scores(matrix, block.T, 0.0)


def is_small(k: int, known: Array) -> bool:
    """Whether the Lanczos basis would span about the whole space."""
    return len(known) - known.shape[1] <= capacity(k, NARROW)


def largest(
    apply: Operator,
    k: int,
    known: Array,
    rng: np.random.RandomState,
    tol: float = 0,
    max_restarts: int | None = None,
    width: int | None = None,
    null: float = NULL,
) -> tuple[Array, Array]:
    """Eigenvalues, falling, and eigenvectors as columns. Each residual is at most `tol` times its eigenvalue.

    An eigenvalue under the share `null` of the largest is taken for rounding, and gets any vector.
    """
    n, width = len(known), width or block_width(k, math.inf)
    if is_small(k, known):
        require_memory(40 * n * n, f"All eigenvectors of {n} rows", "Ask for fewer components.")
        rest = np.linalg.qr(known, mode="complete").Q[:, known.shape[1] :]
        values, vectors = eigh(rest.T @ apply(rest), driver="evd", check_finite=False)
        return values[: -k - 1 : -1], rest @ vectors[:, : -k - 1 : -1]
    budget = (max_restarts or math.inf) * capacity(k, width)
    solver = Lanczos(
        lambda rows: apply(rows.T).T, n, PRODUCT_COST * n, tol or FULL_ACCURACY, budget, rng, null
    )
    values, vectors = solver.leading(k, known.T, width)
    if max_restarts and not solver.converged:
        message = (
            f"The eigenvectors had not converged after max_iter={max_restarts} restarts. Raise it, or tol."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return values, vectors.T
