"""Generalised linear models and stochastic descent, spelt out. Coefficients are [output, feature + 1]."""

import numpy as np
from scipy.special import expit, logsumexp, softmax


def loss_terms(kind, y, raw):
    """Each row's loss, gradient [row, output] and Hessian [row, output, output]."""
    if kind == "multinomial":
        p, own = softmax(raw, axis=1), np.eye(raw.shape[1])[y.astype(int)]
        hessian = p[:, :, None] * (np.eye(raw.shape[1]) - p[:, None, :])
        return logsumexp(raw, axis=1) - (own * raw).sum(axis=1), p - own, hessian
    r = raw[:, 0]
    if kind == "logistic":
        loss, gradient, hessian = np.logaddexp(0, r) - y * r, expit(r) - y, expit(r) * expit(-r)
    elif kind == "poisson":
        loss, gradient, hessian = np.exp(r) - y * r, np.exp(r) - y, np.exp(r)
    else:
        loss, gradient, hessian = r + y * np.exp(-r), 1 - y * np.exp(-r), y * np.exp(-r)
    return loss, gradient[:, None], hessian[:, None, None]


def derivatives(kind, X, y, weights, theta):
    """The total loss, its gradient, and its Hessian over the flattened theta."""
    A = np.column_stack([X, np.ones(len(X))])
    loss, gradient, hessian = loss_terms(kind, y, A @ theta.T)
    full = np.einsum("ikl,ia,ib->kalb", weights[:, None, None] * hessian, A, A, optimize=True)
    return weights @ loss, (weights[:, None] * gradient).T @ A, full.reshape(theta.size, theta.size)


def violation(kind, X, y, weights, theta, l1, l2, intercept=True):
    """Of the optimality conditions, per unit of weight."""
    raw = X @ theta[:, :-1].T + theta[:, -1]
    residuals, w = weights[:, None] * loss_terms(kind, y, raw)[1], theta[:, :-1]
    slopes = residuals.T @ X + l2 * w
    excess = np.where(w == 0, np.abs(slopes) - l1, np.abs(slopes + l1 * np.sign(w)))
    return max(excess.max(), intercept * np.abs(residuals.sum(axis=0)).max()) / weights.sum()


def newton(kind, X, y, l2):
    """The coefficients of one output, by damped Newton steps on standardised columns."""
    scale, weights = np.append(X.std(axis=0), 1), np.ones(len(X))
    Z, theta = (X - X.mean(axis=0)) / scale[:-1], np.zeros((1, len(scale)))
    ridge = np.append(l2 / scale[:-1] ** 2, 0)
    for _ in range(100):
        _, gradient, hessian = derivatives(kind, Z, y, weights, theta)
        step = np.linalg.solve(hessian + np.diag(ridge), (gradient + ridge * theta)[0])
        theta = theta - step / max(1, np.abs(step).max())
    return (theta[0] / scale)[:-1]


def slope(loss, y, r, epsilon):
    """Of a loss of stochastic descent, for y in {-1, 1} or a number."""
    return {
        "hinge": -y * (y * r <= 1),
        "perceptron": -y * (y * r <= 0),
        "squared_hinge": -2 * y * max(1 - y * r, 0),
        "modified_huber": -2 * y * np.clip(1 - y * r, 0, 2),
        "log_loss": -y * expit(-y * r),
        "squared_error": r - y,
        "huber": np.clip(r - y, -epsilon, epsilon),
        "epsilon_insensitive": np.sign(r - y) * (abs(r - y) > epsilon),
        "squared_epsilon_insensitive": 2 * np.sign(r - y) * max(abs(r - y) - epsilon, 0),
    }[loss]


def descend(X, y, weights, loss, rate, l1, l2, batch_size, n_epochs, sparse):
    """Every iterate of descent through the rows in order, with the intercept last. rate(t) is the schedule."""
    w, b, owed, paid, iterates = np.zeros(X.shape[1]), 0.0, 0.0, np.zeros(X.shape[1]), []
    for first in list(range(0, len(X), batch_size)) * n_epochs:
        rows, eta = np.arange(first, min(first + batch_size, len(X))), rate(len(iterates) + 1) / batch_size
        steps = np.array([-eta * weights[i] * slope(loss, y[i], X[i] @ w + b, 0.1) for i in rows])
        w = w * max(1 - eta * len(rows) * l2, 0) + steps @ X[rows]
        b, owed = b + steps.sum() * (0.01 if sparse else 1), owed + eta * len(rows) * l1
        clipped = np.sign(w) * np.maximum(np.abs(w) - (owed + np.sign(w) * paid), 0)
        change = np.where(X[rows].any(axis=0) | (not sparse), clipped - w, 0)
        w, paid = w + change, paid + change
        iterates.append(np.append(w, b))
    return np.array(iterates)
