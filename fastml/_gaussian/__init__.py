"""Sets of Gaussians, as mixtures, hidden Markov models and discriminant analysis use them.

A `form` is one of scikit-learn's covariance types. Covariances, precisions and their factors have the shape
(k, d, d) if "full", (d, d) if "tied", (k, d) if "diag" and (k,) if "spherical". Kernels that need the same work
on their own blocks of rows cimport fastml/_native/gaussians.pxd.
"""

from fastml._gaussian.components import Gaussians
from fastml._gaussian.covariances import (
    FORMS,
    MATRIX_FORMS,
    add_to_diagonal,
    covariance_shape,
    factors_of_precisions,
    log_determinants,
    precision_factors,
    precisions_of,
)
from fastml._gaussian.statistics import Statistics, gather, tally_for

__all__ = [
    "FORMS",
    "MATRIX_FORMS",
    "Gaussians",
    "Statistics",
    "add_to_diagonal",
    "covariance_shape",
    "factors_of_precisions",
    "gather",
    "log_determinants",
    "precision_factors",
    "precisions_of",
    "tally_for",
]
