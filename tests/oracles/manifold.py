"""Dense, direct versions of the graph embeddings."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist


def swiss_roll(n, seed=0):
    """The rows, and their coordinates along and across the roll."""
    rng = np.random.default_rng(seed)
    angle, height = np.pi * np.sqrt(rng.uniform(1.5**2, 4.5**2, n)), rng.uniform(0, 21, n)
    return np.c_[angle * np.cos(angle), height, angle * np.sin(angle)], np.c_[angle**2 / 2, height]


def nearest(X, k):
    return np.argsort(cdist(X, X), axis=1, kind="stable")[:, 1 : k + 1]


def geodesics(X, k):
    graph = np.zeros((len(X), len(X)))
    np.put_along_axis(graph, nearest(X, k), np.take_along_axis(cdist(X, X), nearest(X, k), 1), 1)
    return floyd_warshall(graph, directed=False)


def classical_scaling(distances, k):
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = eigh(centring @ distances**2 @ centring / -2)
    return (vectors * np.sqrt(abs(values)))[:, : -k - 1 : -1]


def eigenmap(W, k, normalised=True):
    """The first k eigenpairs of L f = value D f, or of L alone."""
    W = W - np.diag(np.diag(W))
    degrees = np.diag(W.sum(axis=1))
    return eigh(degrees - W, degrees if normalised else None, subset_by_index=(0, k - 1))


def locally_linear(X, k, n_components, reg):
    misfit = np.eye(len(X))
    for i, patch in enumerate(nearest(X, k)):
        gram = (X[patch] - X[i]) @ (X[patch] - X[i]).T
        weights = np.linalg.solve(gram + reg * np.trace(gram) * np.eye(k), np.ones(k))
        misfit[i, patch] = -weights / weights.sum()
    return np.linalg.svd(misfit).Vh[-2 : -n_components - 2 : -1].T
