"""Gaussian processes by their definitions. Kernels are functions of two sets of rows."""

import numpy as np
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal


def distances(A, B, length=1.0):
    return np.sqrt((((A[:, None] - B) / length) ** 2).sum(axis=2))


def matern(A, B, length, nu):
    z = np.sqrt(2 * nu) * distances(A, B, length)
    safe = np.where(z > 0, z, 1)
    return np.where(z > 0, 2 ** (1 - nu) / gamma(nu) * safe**nu * kv(nu, safe), 1)


def rbf(A, B, length):
    return np.exp(-(distances(A, B, length) ** 2) / 2)


def rational_quadratic(A, B, length, alpha):
    return (1 + distances(A, B, length) ** 2 / (2 * alpha)) ** -alpha


def periodic(A, B, length, period):
    return np.exp(-2 * (np.sin(np.pi * distances(A, B) / period) / length) ** 2)


def log_likelihood(K, Y):
    return np.sum(multivariate_normal(cov=K).logpdf(Y.T))


def posterior(K, cross, own, y):
    return cross @ np.linalg.solve(K, y), own - cross @ np.linalg.solve(K, cross.T)


def derivatives(function, theta, step=1e-5):
    """Central differences, along a new last axis."""
    moves = step * np.eye(len(theta))
    return np.stack(
        [(function(theta + move) - function(theta - move)) / (2 * step) for move in moves], axis=-1
    )
