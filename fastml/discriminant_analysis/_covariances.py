"""The covariance within each class: plain, shrunk, or from the user's own estimator."""

from typing import Any

import numpy as np
from sklearn.base import clone

from fastml._bayes import class_means
from fastml._gaussian import add_to_diagonal
from fastml._moments import Moments
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.parameters import ARRAY_LIKE, BOOLEAN, NONE, Rule, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

BLOCK_VALUES = 1 << 15

RULES = {
    "shrinkage": one_of("auto") | real(0, 1, "[]") | NONE,
    "priors": ARRAY_LIKE | NONE,
    "store_covariance": BOOLEAN,
    "tol": real(0),
    "covariance_estimator": Rule("an object with a fit method", lambda v: hasattr(v, "fit")) | NONE,
}


def shrink(covariances: Array, shrinkage: float | None) -> Array:
    """Moves a matrix, or each of a stack, toward its mean variance times the identity. In place."""
    if not shrinkage:
        return covariances
    target = covariances.diagonal(0, -2, -1).mean(axis=-1, keepdims=True)
    covariances *= 1 - shrinkage
    return add_to_diagonal("full", covariances, shrinkage * target)


def _fourth_moments(X: Array, labels: Array, means: Array, precisions: Array) -> Array:
    """For each class, the sum of |z|^4 over its standardised rows z."""
    blocks, squares = slices(len(X), X.shape[1], BLOCK_VALUES), np.empty(len(X))

    def measure(rows: slice) -> None:
        centred = np.subtract(X[rows], means[labels[rows]], order="C")
        squares[rows] = np.einsum("ij,ij->i", np.square(centred, out=centred), precisions[labels[rows]])

    map_slices(measure, blocks, thread_count())
    return np.bincount(labels, squares**2, len(means))


def _ledoit_wolf(X: Array, labels: Array, classes: list[Moments], covariances: Array) -> Array:
    """Shrinks each class's correlations, in place, by the amount that minimises their expected squared error.

    That amount is the sampling variance of the entries over their squared distance from the target.
    """
    (counts, origin, shifts), d = class_means(classes), X.shape[1]
    variances = covariances.diagonal(0, 1, 2).copy()
    pooled = counts @ variances / counts.sum()
    for stand_in in (pooled, shifts.var(axis=0), 1):  # the unit of a column that is constant in a class
        variances = np.where(variances > 0, variances, stand_in)
    precisions = 1 / variances
    correlations = covariances * np.sqrt(precisions)[:, :, None]
    correlations *= np.sqrt(precisions)[:, None, :]
    squares, target = np.einsum("kij,kij->k", correlations, correlations), correlations.trace(0, 1, 2) / d
    noise = (_fourth_moments(X, labels, origin + shifts, precisions) / counts - squares) / counts
    distance = squares - d * target**2
    amounts = np.clip(np.divide(noise, distance, out=np.zeros(len(counts)), where=distance > 0), 0, 1)
    covariances *= 1 - amounts[:, None, None]
    return add_to_diagonal("full", covariances, (amounts * target)[:, None] * variances)


def _estimated(estimator: Any, rows: Array) -> Array:
    estimator = clone(estimator, safe=False)
    estimator.fit(rows)
    covariance = np.atleast_2d(np.asarray(getattr(estimator, "covariance_", np.nan), np.float64))
    if covariance.shape != rows.shape[1:] * 2 or not np.isfinite(covariance).all():
        raise ValueError("Fitting covariance_estimator must set covariance_ to a finite, square matrix.")
    return covariance


def class_covariances(model: Any, X: Array, labels: Array, classes: list[Moments]) -> Array:
    """A matrix per class, by the model's `shrinkage` or `covariance_estimator`."""
    if model.covariance_estimator is not None:
        if model.shrinkage:
            raise ValueError("Give shrinkage or covariance_estimator, not both.")
        return np.array([_estimated(model.covariance_estimator, X[labels == k]) for k in range(len(classes))])
    covariances = np.array([each.spread for each in classes])
    covariances /= np.array([each.weight for each in classes])[:, None, None]
    if model.shrinkage == "auto":
        return _ledoit_wolf(X, labels, classes, covariances)
    return shrink(covariances, model.shrinkage)
