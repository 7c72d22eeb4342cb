"""Checks a sparse matrix's structure, which SciPy and scikit-learn take on trust."""

import numpy as np

from fastml._native.pattern import is_canonical
from fastml._runtime.types import Array, Matrix


def _within(indices: Array, size: int) -> bool:
    return indices.dtype.kind == "i" and (indices.size == 0 or 0 <= indices.min() <= indices.max() < size)


def _fault(X: Matrix) -> str | None:
    if X.format == "coo":
        if any(axis.shape != X.data.shape for axis in X.coords):
            return "its coordinates and data differ in length"
        return None if all(map(_within, X.coords, X.shape)) else "a coordinate is out of range"
    if X.format == "lil":
        if len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data)):
            return "its rows and data differ in length"
        X = X.tocsr()
    if X.format not in ("csr", "csc", "bsr") or X.ndim != 2:
        return None
    shape = np.floor_divide(X.shape, X.blocksize) if X.format == "bsr" else X.shape
    n_major, n_minor = shape[::-1] if X.format == "csc" else shape
    if X.indptr.shape != (n_major + 1,) or X.indptr[0] != 0 or (X.indptr[1:] < X.indptr[:-1]).any():
        return f"indptr must be {n_major + 1} non-decreasing offsets from 0"
    if X.indices.shape != X.data.shape[:1] or X.indptr[-1] > len(X.indices):
        return "indptr, indices and data differ in length"
    return None if _within(X.indices[: X.indptr[-1]], n_minor) else "an index is out of range"


def check_structure(X: Matrix, name: str) -> None:
    if fault := _fault(X):
        raise ValueError(f"{name} is a malformed sparse matrix: {fault}.")


def has_plain_parts(X: Matrix) -> bool:
    """Whether the arrays of a CSR or CSC matrix have the layout and the lengths that kernels expect."""
    if X.ndim != 2 or 0 in X.shape:
        return False
    n_major = X.shape[X.format == "csc"]
    return (
        all(
            part.ndim == 1 and part.flags.c_contiguous and part.flags.aligned
            for part in (X.data, X.indices, X.indptr)
        )
        and X.indices.dtype == X.indptr.dtype in (np.int32, np.int64)
        and (len(X.indptr), len(X.indices)) == (n_major + 1, len(X.data))
        and X.indptr[0] == 0
    )


def is_ready(X: Matrix) -> bool:
    """Whether a CSR or CSC matrix is well formed and canonical as it stands."""
    return has_plain_parts(X) and is_canonical(X.indptr, X.indices, X.shape[X.format != "csc"])


def canonical(X: Matrix) -> Matrix:
    """A CSR or CSC matrix with sorted indices, no duplicates and contiguous arrays. X is not changed."""
    parts = tuple(np.ascontiguousarray(part) for part in (X.data, X.indices, X.indptr))
    X = type(X)(parts, shape=X.shape)  # a new object, since the cached format flags may be stale
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
