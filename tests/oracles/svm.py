"""Support vector machines, slowly: kernels by direct formulas, and optimality from fitted attributes."""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import issparse


def dense(matrix):
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)


def kernel_matrix(A, B, kernel, gamma=1.0, coef0=0.0, degree=3):
    A, B = dense(A), dense(B)
    if kernel == "rbf":
        distances = [((B - row) ** 2).sum(axis=1) for row in A]
        return np.exp(-gamma * np.reshape(distances, (len(A), len(B))))
    products = A @ B.T
    if kernel == "linear":
        return products
    return (gamma * products + coef0) ** degree if kernel == "poly" else np.tanh(gamma * products + coef0)


def machines(model):
    """Per machine: its coefficients, its intercept, and its (positive, negative) class."""
    coefficients, k = dense(model.dual_coef_), len(getattr(model, "classes_", ()))
    if k <= 2:
        yield coefficients[0], model.intercept_[0], (1, 0)
        return
    owner = np.repeat(np.arange(k), model.n_support_)
    for (i, j), intercept in zip(combinations(range(k), 2), model.intercept_, strict=True):
        yield coefficients[j - 1] * (owner == i) + coefficients[i] * (owner == j), intercept, (i, j)


def decisions(model, X):
    """[row, machine], for a model whose gamma is a number or whose kernel has none."""
    K = kernel_matrix(X, model.support_vectors_, model.kernel, model.gamma, model.coef0, model.degree)
    return np.column_stack([K @ coefficients + intercept for coefficients, intercept, _ in machines(model)])


def _gap(residual, beta, lower, upper, epsilon=0.0):
    """The steepest descent along any feasible pair of variables."""
    slack = 1e-12 * np.abs(beta).max(initial=0)
    rise = (residual - np.where(beta < 0, -epsilon, epsilon))[beta < upper - slack]
    sink = (np.where(beta > 0, epsilon, -epsilon) - residual)[beta > lower + slack]
    return rise.max(initial=-np.inf) + sink.max(initial=-np.inf)


def kkt_violation(model, X, y=None, weights=None):
    """The largest violation of optimality over all machines. It also asserts that each is feasible."""
    name, n = type(model).__name__, X.shape[0]
    weights = np.ones(n) if weights is None else weights
    values, worst = decisions(model, X), 0.0
    for (coefficients, _, (first, second)), f in zip(machines(model), values.T, strict=True):
        beta, epsilon, total = np.zeros(n), 0.0, 0.0
        beta[model.support_] = coefficients
        if name in ("SVC", "NuSVC"):
            targets = 1.0 * (y == model.classes_[first]) - (y == model.classes_[second])
            bounds = weights * np.abs(targets) * model.class_weight_[np.searchsorted(model.classes_, y)]
            bounds = bounds * (model.C if name == "SVC" else np.abs(beta).sum() / (model.nu * bounds.sum()))
            lower, upper = np.where(targets < 0, -bounds, 0), np.where(targets > 0, bounds, 0)
        elif name == "OneClassSVM":
            targets, lower, upper, total = 0, np.zeros(n), weights, model.nu * weights.sum()
        else:
            targets, lower, upper, epsilon = (
                y,
                -model.C * weights,
                model.C * weights,
                getattr(model, "epsilon", 0),
            )
        slack = 1e-9 * np.abs(beta).sum()
        assert abs(beta.sum() - total) <= slack
        assert (lower - slack <= beta).all()
        assert (beta <= upper + slack).all()
        residual = targets - f
        if name == "NuSVC":
            gaps = [
                _gap(residual[side], beta[side], lower[side], upper[side])
                for side in (targets > 0, targets < 0)
            ]
            gaps.append(_gap(residual, beta, lower, upper) / 2)  # the margin is at +-1
        elif name == "NuSVR":
            assert np.abs(beta).sum() <= model.nu * upper.sum() + slack
            gaps = [_gap(residual, beta.clip(min=0), 0, upper), _gap(residual, beta.clip(max=0), lower, 0)]
        else:
            gaps = [_gap(residual, beta, lower, upper, epsilon)]
        worst = max(worst, *gaps)
    return worst


def solve_qp(K, linear, lower, upper, groups, totals):
    """argmin b'Kb / 2 - linear'b within the bounds, with groups @ b = totals, by a general solver."""
    found = minimize(
        lambda b: (b @ K @ b / 2 - linear @ b, K @ b - linear),
        np.zeros(len(K)),
        jac=True,
        method="SLSQP",
        bounds=np.column_stack([lower, upper]),
        constraints={"type": "eq", "fun": lambda b: groups @ b - totals, "jac": lambda b: groups},
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    return found.x


def linear_objective(w, X, targets, costs, loss, epsilon=0.0, penalty="l2"):
    """The primal objective of a linear machine. X includes any constant column."""
    errors = 1 - targets * (X @ w) if "hinge" in loss else np.abs(targets - X @ w) - epsilon
    size = w @ w / 2 if penalty == "l2" else np.abs(w).sum()
    return size + costs @ errors.clip(min=0) ** (2 if "squared" in loss else 1)


def linear_optimum(X, targets, costs, loss, epsilon=0.0):
    """A lower bound on the l2 objective that is tight: the maximum of its dual."""
    if "hinge" in loss:
        Z, gains = X * targets[:, None], np.ones(len(X))
    else:
        Z, gains, costs = np.vstack([X, -X]), np.append(targets, -targets) - epsilon, np.tile(costs, 2)
    softness = 0.5 / costs if "squared" in loss else 0 * costs

    def negative_dual(a):
        w = a @ Z
        return w @ w / 2 + softness @ a**2 / 2 - gains @ a, Z @ w + softness * a - gains

    bounds = [(0, None if "squared" in loss else cost) for cost in costs]
    options = {"ftol": 1e-12, "gtol": 1e-8, "maxiter": 20000, "maxfun": 40000}
    return -minimize(negative_dual, np.zeros(len(Z)), jac=True, bounds=bounds, options=options).fun


def coupled_probabilities(first_wins, k):
    """The p that minimises sum (r_ji p_i - r_ij p_j)^2 with sum(p) = 1, for one row's pairs."""
    r = np.zeros((k, k))
    r[np.triu_indices(k, 1)] = first_wins
    r += np.tril(1 - r.T, -1)
    Q = np.diag((r**2).sum(axis=0)) - r * r.T
    system = np.block([[Q, np.ones((k, 1))], [np.ones((1, k)), np.zeros((1, 1))]])
    return np.linalg.solve(system, np.eye(k + 1)[k])[:k]
