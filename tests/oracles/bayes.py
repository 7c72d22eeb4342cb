"""Bayes classifiers by their definitions. Each function gives log P(x, class) for labels 0 to k - 1."""

import numpy as np
from scipy.stats import multivariate_normal


def _by_class(X, y, weights):
    members = (y == np.arange(y.max() + 1)[:, None]) * weights
    return members @ X, members.sum(axis=1)


def multinomial(X, y, weights, queries, alpha):
    counts, totals = _by_class(X, y, weights)
    shares = (counts + alpha) / (counts + alpha).sum(axis=1, keepdims=True)
    return queries @ np.log(shares).T + np.log(totals / totals.sum())


def complement(X, y, weights, queries, alpha):
    counts, _ = _by_class(X, y, weights)
    outside = np.array([np.delete(counts, c, axis=0).sum(axis=0) + alpha for c in range(len(counts))])
    return -queries @ np.log(outside / outside.sum(axis=1, keepdims=True)).T


def bernoulli(X, y, weights, queries, alpha, threshold=0):
    counts, totals = _by_class(threshold < X, y, weights)
    p = (counts + alpha) / (totals[:, None] + 2 * alpha)
    return np.log(np.where(queries[:, None] > threshold, p, 1 - p)).sum(axis=2) + np.log(
        totals / totals.sum()
    )


def categorical(X, y, weights, queries, alpha):
    _, totals = _by_class(X, y, weights)
    joint = np.log(totals / totals.sum())
    for column, asked in zip(X.T, queries.T, strict=True):
        counts, _ = _by_class(column[:, None] == asked, y, weights)
        joint = joint + np.log((counts.T + alpha) / (totals + alpha * (column.max() + 1)))
    return joint


def class_covariances(X, y):
    return np.array([np.cov(X[y == c].T, bias=True) for c in range(y.max() + 1)])


def gaussian(X, y, queries, covariances, priors):
    densities = [
        multivariate_normal(X[y == c].mean(axis=0), C).logpdf(queries) for c, C in enumerate(covariances)
    ]
    return np.transpose(densities) + np.log(priors)
