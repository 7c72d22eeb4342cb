"""The SVD in extended precision, by one-sided Jacobi rotations."""

from itertools import combinations

import numpy as np


def extended_svd(X, centre=True):
    """The singular values, falling, and the right vectors as rows, each with its largest entry positive."""
    A = X.astype(np.longdouble).T.copy()
    for _ in range(2 * centre):
        A -= A.mean(axis=1, keepdims=True)
    V = np.eye(len(A), dtype=np.longdouble)
    for _ in range(12):
        for pair in map(list, combinations(range(len(A)), 2)):
            (a, c), (_, b) = A[pair] @ A[pair].T
            if abs(c) > 1e-17 * np.sqrt(a * b):
                angle = np.arctan(2 * c / (a - b)) / 2 if a != b else np.arctan(np.longdouble(1))
                rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                A[pair], V[pair] = rotation @ A[pair], rotation @ V[pair]
    values = np.sqrt((A * A).sum(axis=1))
    V *= np.sign(V[np.arange(len(V)), abs(V).argmax(axis=1)])[:, None]
    order = np.argsort(-values)
    return values[order].astype(float), V[order].astype(float)
