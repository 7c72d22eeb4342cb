"""Whitenings: matrices W with W' C W = I, on the directions in which the covariance C is not negligible.

A direction is negligible if its deviation is at most `tol` once every column has been scaled to deviation 1.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastml._runtime.blocks import slices
from fastml._runtime.types import Array

EPSILON = np.finfo(np.float64).eps
SEPARATOR_DEVIATION = 0.01  # as a share of the column's range over the classes
PANEL_VALUES = 1 << 21


def _kept_directions(gram: Array, tol: float) -> tuple[Array, Array]:
    """The eigenvalues that are above tol^2 and above their rounding error, and their vectors."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > max(tol * tol, len(gram) * EPSILON * values[-1])
    return values[kept], vectors[:, kept]


def _whiten_correlations(correlations: Array, tol: float) -> Array:
    factor, failed = dpotrf(correlations)
    if not failed:
        inverse = dtrtri(factor, overwrite_c=1)[0]
        # The trace of the precision matrix bounds its largest eigenvalue.
        if np.einsum("ij,ij", inverse, inverse) * max(tol * tol, len(inverse) ** 2 * EPSILON) < 1:
            return inverse
    values, vectors = _kept_directions(correlations, tol)
    return vectors / np.sqrt(values)


def whiten_covariance(covariance: Array, tol: float) -> Array:
    varies = covariance.diagonal() > 0
    if not varies.any():
        return np.zeros((len(covariance), 0))
    covariance = covariance if varies.all() else covariance[np.ix_(varies, varies)]
    units = covariance.diagonal()[:, None] ** -0.5
    inner = _whiten_correlations(covariance * units * units.T, tol)
    whitening = np.zeros((len(varies), inner.shape[1]))
    whitening[varies] = inner * units
    return whitening


def whiten_rows(
    centred: Callable[[slice], Array], n: int, variances: Array, means: Array, tol: float
) -> Array:
    """For n rows and more columns, through the products of the rows. centred(columns) is a copy of those columns.

    Only the directions in which the whitened `means` differ are returned: all of them would be as large as X.
    """
    units = np.divide(1, np.sqrt(variances), out=np.zeros(len(variances)), where=variances > 0)
    panels = slices(len(units), n, max(PANEL_VALUES, n * n // 2))
    gram, products = np.zeros((n, n)), np.zeros((n, len(means)))
    for columns in panels:
        panel = centred(columns)
        panel *= units[columns] / np.sqrt(n)
        gram += panel @ panel.T
        products += panel @ (means[:, columns] * units[columns]).T
    values, vectors = _kept_directions(gram, tol)
    mixing = vectors / values
    mixing = mixing @ np.linalg.qr(mixing.T @ products)[0] / np.sqrt(n)
    return np.hstack([mixing.T @ centred(columns) for columns in panels]).T * units[:, None] * units[:, None]


def with_separators(whitening: Array, means: Array) -> Array:
    """Adds the columns that are constant within each class but not between them, with a small deviation.

    They tell the classes apart perfectly. Only the span of the centred `means` in them can matter.
    """
    ranges = np.ptp(means, axis=0)
    separates = (ranges > 0) & ~whitening.any(axis=1)
    if not separates.any():
        return whitening
    deviations = SEPARATOR_DEVIATION * ranges[separates, None]
    span = np.linalg.qr(means.T[separates] / deviations)[0]
    extra = np.zeros((len(whitening), span.shape[1]))
    extra[separates] = span / deviations
    return np.hstack([whitening, extra])
