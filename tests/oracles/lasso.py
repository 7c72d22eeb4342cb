"""The elastic net's optimality conditions, and the greedy coders, written the obvious way."""

import numpy as np


def centred(X, y, weights=None, intercept=True):
    """X and y in extended precision, centred, and scaled by the roots of weights of sum 1."""
    X, y = np.asarray(X, np.longdouble), np.asarray(y, np.longdouble)
    weights = np.ones(len(y), np.longdouble) if weights is None else np.asarray(weights, np.longdouble)
    weights = weights / weights.sum()
    if intercept:
        X, y = X - weights @ X, y - weights @ y
    return X * np.sqrt(weights)[:, None], y * np.sqrt(weights)


def objective(Z, y, w, l1, l2=0):
    return ((y - Z @ w) ** 2).sum() / 2 + l1 * abs(w).sum() + l2 * (w @ w) / 2


def violation(Z, y, w, l1, l2=0, positive=False):
    """The largest breach of the optimality conditions, free of the columns' and the target's units."""
    slopes = Z.T @ (y - Z @ w) - l2 * w
    idle = np.maximum((slopes if positive else abs(slopes)) - l1, 0)
    breach = np.where(w == 0, idle, abs(slopes - l1 * np.sign(w)))
    scales = np.sqrt(((Z * Z).sum(axis=0) + l2) * (y @ y))
    return np.inf if positive and w.min() < 0 else float((breach / np.where(scales > 0, scales, 1)).max())


def matching_pursuit(atoms, x, n_atoms):
    chosen, w = [], np.zeros(len(atoms))
    for _ in range(n_atoms):
        chosen.append(abs(atoms @ (x - w @ atoms)).argmax())
        w[chosen] = np.linalg.lstsq(atoms[chosen].T, x)[0]
    return w


def least_angle(atoms, x, n_steps):
    """Moves towards the least-squares fit on the chosen atoms, until another is as correlated."""
    chosen, w = [abs(atoms @ x).argmax()], np.zeros(len(atoms))
    for _ in range(n_steps):
        residual = x - w @ atoms
        direction = np.linalg.lstsq(atoms[chosen].T, residual)[0]
        slopes, falls = atoms @ residual, atoms @ (direction @ atoms[chosen])
        level = abs(slopes[chosen[0]])
        meetings = [
            ((level - sign * slopes[j]) / (level - sign * falls[j]), j)
            for j in set(range(len(atoms))) - set(chosen)
            for sign in (1, -1)
        ]
        share, j = min([(1, -1)] + [meeting for meeting in meetings if meeting[0] > 0])
        w[chosen] += share * direction
        chosen.append(j)
    return w
