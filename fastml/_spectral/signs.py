"""The sign of an eigenvector, which solvers leave to chance."""

import numpy as np

from fastml._runtime.types import Array

TIE = 1e-12  # magnitudes this close differ only by rounding


def with_signs_fixed(vectors: Array, axis: int = 0) -> Array:
    """A C-ordered copy, in which each vector along `axis` has its largest entry positive: the first of a tie."""
    high, low = vectors.max(axis, keepdims=True), vectors.min(axis, keepdims=True)
    leads, least = high + low, (1 - TIE) * np.maximum(high, -low)
    if (np.minimum(high, -low) >= least).any():
        leads = np.take_along_axis(vectors, (abs(vectors) >= least).argmax(axis, keepdims=True), axis)
    return np.multiply(vectors, np.where(leads < 0, -1.0, 1.0), order="C")
