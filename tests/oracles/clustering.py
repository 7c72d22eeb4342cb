"""Mean shift, affinity propagation and the swaps of k-medoids, step by step."""

import numpy as np
from scipy.spatial.distance import cdist


def mean_shift(X, h, max_iter=300):
    """The centres, fullest window first, and the most steps after the first."""
    ends, most = [], 0
    for position in X:
        for n_steps in range(max_iter + 1):
            window = X[cdist([position], X)[0] <= h]
            position, before, most = window.mean(axis=0), position, max(most, n_steps)
            if np.linalg.norm(position - before) <= h / 1000:
                break
        ends.append((len(window), tuple(position)))
    centres = []
    for _, position in sorted(ends, reverse=True):
        if not centres or cdist([position], centres).min() > h:
            centres.append(position)
    return np.array(centres), most


def exemplars_by_iteration(S, damping, n_iter):
    """Yields which rows are exemplars after each iteration, from all n x n messages."""
    A, R, rows = np.zeros_like(S), np.zeros_like(S), np.arange(len(S))
    for _ in range(n_iter):
        best, (second, first) = (A + S).argmax(axis=1), np.sort(A + S)[:, -2:].T
        target = S - first[:, None]
        target[rows, best] = S[rows, best] - second
        R = damping * R + (1 - damping) * target
        support = np.where(np.eye(len(S), dtype=bool), R, np.maximum(R, 0))
        target = support.sum(axis=0) - support
        A = damping * A + (1 - damping) * np.where(np.eye(len(S), dtype=bool), target, np.minimum(target, 0))
        yield A.diagonal() + R.diagonal() > 0


def medoid_cost(D, medoids, weights=None):
    return np.average(D[:, medoids].min(axis=1), weights=weights) * (
        len(D) if weights is None else weights.sum()
    )


def cost_after_best_swap(D, medoids, weights=None):
    weights, costs = np.ones(len(D)) if weights is None else weights, []
    for leaving in range(len(medoids)):
        others = D[:, np.delete(medoids, leaving)].min(axis=1, initial=np.inf)
        costs.append((weights @ np.minimum(D, others[:, None]))[weights > 0].min())
    return min(costs)
