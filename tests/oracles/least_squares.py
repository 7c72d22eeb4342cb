"""Least squares in exact rational arithmetic, and its relatives by their definitions."""

from fractions import Fraction

import numpy as np

rational = np.frompyfunc(Fraction, 1, 1)


def exact_solution(design, y, penalties):
    """Minimises |design @ w - y|^2 + penalties @ w^2, by Gauss-Jordan elimination without rounding."""
    design = rational(design)
    system = np.column_stack([design.T @ design + np.diag(rational(penalties)), design.T @ rational(y)])
    for k in range(len(system)):
        row = system[k] / system[k, k]
        system -= np.outer(system[:, k], row)
        system[k] = row
    return system[:, -1]


def exact_ridge(X, y, alpha=0.0):
    """The intercept, then the coefficients."""
    return exact_solution(np.c_[np.ones(len(X)), X], y, [0.0] + [alpha] * X.shape[1]).astype(float)


def exact_powers(x, degree):
    return np.array([[Fraction(value) ** k for k in range(degree + 1)] for value in x])


def ridge(X, y, alpha=0.0, weights=None, intercept=True):
    """Coefficients and intercept by the SVD: those of least norm, for columns of like scale."""
    weights = np.ones(len(X)) if weights is None else weights
    x_mean, y_mean = (intercept * np.average(a, axis=0, weights=weights) for a in (X, y))
    left, values, right = np.linalg.svd((X - x_mean) * np.sqrt(weights)[:, None], full_matrices=False)
    gains = np.where(values > 1e-11 * values[0], values / (values**2 + alpha + 1e-300), 0)
    coef = (y - y_mean).T * np.sqrt(weights) @ left * gains @ right
    return coef, y_mean - coef @ x_mean


def left_out_predictions(X, y, alpha, weights, intercept):
    fits = (ridge(X, y, alpha, weights * (np.arange(len(X)) != i), intercept) for i in range(len(X)))
    return np.array([coef @ x + constant for x, (coef, constant) in zip(X, fits, strict=True)])


def gaussian_posterior(X, y, mean, covariance, noise):
    """The mean and covariance of the weights, and the covariance of y."""
    marginal = X @ covariance @ X.T + noise * np.eye(len(X))
    gain = np.linalg.solve(marginal, X @ covariance).T
    return mean + gain @ (y - X @ mean), covariance - gain @ X @ covariance, marginal
