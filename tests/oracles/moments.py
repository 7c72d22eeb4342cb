"""Weighted moments by their definition, in extended precision."""

import numpy as np


def mean_and_scatter(X, weights=None):
    X = np.asarray(X, np.longdouble)
    weights = np.ones(len(X), np.longdouble) if weights is None else weights.astype(np.longdouble)
    origin = X[weights.argmax()]
    offset = weights @ (X - origin) / weights.sum()
    centred = ((X - origin - offset) * np.sqrt(weights)[:, None]).astype(float)
    return (origin + offset).astype(float), centred.T @ centred
