"""The structured SVM of a chain, with every output written out."""

from itertools import product

import numpy as np
from scipy.optimize import minimize


def joint_feature(x, y, k):
    """Laid out as coef, intercept, transition."""
    flags = np.eye(k)[np.asarray(y)]
    return np.r_[(flags.T @ x).ravel(), flags.sum(0), (flags[:-1].T @ flags[1:]).ravel()]


def outputs(x, k):
    """Every labelling, and its joint features."""
    every = np.array(list(product(range(k), repeat=len(x))))
    return every, np.array([joint_feature(x, y, k) for y in every])


def constraints(x, y, k):
    """H(output) = losses + slopes @ w."""
    every, features = outputs(x, k)
    return (every != y).sum(1), features - joint_feature(x, y, k)


def objective(w, words, labels, k, costs):
    parts = (constraints(x, y, k) for x, y in zip(words, labels, strict=True))
    return w @ w / 2 + np.dot(costs, [(losses + slopes @ w).max() for losses, slopes in parts])


def optimum(words, labels, k, costs):
    """The least objective, by a general quadratic program in w and the slacks."""
    parts = [constraints(x, y, k) for x, y in zip(words, labels, strict=True)]
    n, size = len(parts), parts[0][1].shape[1]
    rows = np.vstack(
        [np.c_[-slopes, np.tile(np.eye(n)[i], (len(slopes), 1))] for i, (_, slopes) in enumerate(parts)]
    )
    bars = np.concatenate([losses for losses, _ in parts])
    return minimize(
        lambda v: (v[:size] @ v[:size] / 2 + costs @ v[size:], np.r_[v[:size], costs]),
        np.r_[np.zeros(size), np.full(n, bars.max())],
        jac=True,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda v: rows @ v - bars, "jac": lambda _: rows},
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun
