"""Distances and kernels, which are fastml's own, beside scikit-learn's scores under the same names."""

import sklearn.metrics

from fastml.metrics import pairwise
from fastml.metrics.pairwise import (
    euclidean_distances,
    nan_euclidean_distances,
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
    pairwise_distances_chunked,
    pairwise_kernels,
)

_SCORES = [name for name in sklearn.metrics.__all__ if name not in globals() and name != "DistanceMetric"]
globals().update({name: getattr(sklearn.metrics, name) for name in _SCORES})

__all__ = [
    "euclidean_distances",
    "nan_euclidean_distances",
    "pairwise",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "pairwise_distances_chunked",
    "pairwise_kernels",
]
__all__ += _SCORES
