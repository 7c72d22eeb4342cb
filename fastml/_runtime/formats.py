"""Conversions between dense and sparse matrices."""

from typing import Any

from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config

from fastml._runtime.types import Array, Matrix


def dense(X: Any) -> Array:
    """Anything but a sparse matrix stays as it is."""
    return X.toarray() if issparse(X) else X


def public_csr(*arguments: Any, **options: Any) -> Matrix:
    """A CSR result for the user: SciPy's matrix or its array, as scikit-learn's `sparse_interface` says."""
    kind = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
    return kind(*arguments, **options)
