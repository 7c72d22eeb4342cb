"""Plain Lloyd and plain greedy k-means++."""

import numpy as np
from oracles.distance import LONG


def squares(X, centres):
    return np.stack([((X - centre) ** 2).sum(axis=1) for centre in centres], axis=1)


def lloyd(X, centres, n_iter, weights=None, on_sphere=False):
    """The centres after n_iter iterations, or None if a cluster runs empty."""
    X, centres = X.astype(float), centres.astype(float)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(n_iter):
        labels = squares(X, centres).argmin(axis=1)
        for c in range(len(centres)):
            mine = labels == c
            if not weights[mine].any():
                return None
            centres[c] = np.average(X[mine].astype(LONG), axis=0, weights=weights[mine])
        if on_sphere:
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    return centres


def plus_plus(X, k, seed, n_trials, weights):
    rng, X = np.random.RandomState(seed), X.astype(float)

    def draw(shares, size):
        return np.searchsorted(np.cumsum(shares), rng.random_sample(size) * shares.sum(), side="right")

    seeds = list(draw(weights, 1))
    while len(seeds) < k:
        closest = squares(X, X[seeds]).min(axis=1)
        trials = draw(weights * closest, n_trials)
        seeds.append(trials[(weights @ np.minimum(squares(X, X[trials]), closest[:, None])).argmin()])
    return seeds
