"""Solves with a positive definite matrix, so that its smallest eigenvalues become the largest."""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import issparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix
from fastml._spectral.leading import Operator

ENVELOPE_BYTES = 6  # of the sparse factors, roughly, per entry of the envelope
SPARSE_SLOWDOWN = 4  # a sparse factorisation's time per operation on the envelope, over a dense one's


def dense_cost(n: int) -> float:
    """Of a Cholesky factorisation, in operations."""
    return n**3 / 3


def envelope(matrix: Matrix) -> Array:
    """Each row's width in a good order. The diagonal must be stored."""
    place = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return (place - np.minimum.reduceat(place[matrix.indices], matrix.indptr[:-1])).astype(np.float64)


def sparse_cost(widths: Array) -> float:
    """An estimate in the same unit, from the envelope."""
    return SPARSE_SLOWDOWN * float(np.square(widths).sum())


def inverse_of(matrix: Matrix) -> Operator:
    """The matrix is dense or CSR, and may be overwritten."""
    n = matrix.shape[0]
    if issparse(matrix):
        widths = envelope(matrix)
        if sparse_cost(widths) < dense_cost(n):
            require_memory(
                ENVELOPE_BYTES * widths.sum(), f"The factors of a graph of {n} rows", "Use fewer rows."
            )
            options = {"SymmetricMode": True, "Equil": False}
            return splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=4, options=options).solve
        require_memory(8 * n * n, f"The factors of a well-connected graph of {n} rows", "Use fewer rows.")
        matrix = matrix.toarray()
    factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return partial(cho_solve, factor, check_finite=False)
