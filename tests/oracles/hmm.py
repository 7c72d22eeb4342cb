"""Hidden Markov models by enumeration of the paths, and by plain recursions on logarithms."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson


class Answers(NamedTuple):
    log_likelihood: float
    posteriors: np.ndarray
    moves: np.ndarray  # expected
    best_score: float


def log(p):
    with np.errstate(divide="ignore"):
        return np.log(p)


def path_score(start, matrix, logs, path):
    return (
        log(start[path[0]]) + log(matrix[path[:-1], path[1:]]).sum() + logs[np.arange(len(path)), path].sum()
    )


def by_enumeration(start, matrix, logs):
    n, k = logs.shape
    paths = np.array(list(product(range(k), repeat=n)))
    scores = (
        log(start)[paths[:, 0]]
        + log(matrix)[paths[:, :-1], paths[:, 1:]].sum(1)
        + logs[np.arange(n), paths].sum(1)
    )
    total = logsumexp(scores)
    shares, moves = np.exp(scores - total), np.zeros((k, k))
    np.add.at(moves, (paths[:, :-1], paths[:, 1:]), shares[:, None])
    return Answers(
        total, np.array([np.bincount(column, shares, k) for column in paths.T]), moves, scores.max()
    )


def by_recursion(start, matrix, logs):
    """In extended precision, and with no scaling."""
    logs, moves, add = logs.astype(np.longdouble), log(matrix), np.logaddexp.reduce
    alpha, beta = np.zeros((2, *logs.shape), np.longdouble)
    alpha[0] = best = log(start) + logs[0]
    for t in range(1, len(logs)):
        alpha[t] = add(alpha[t - 1][:, None] + moves) + logs[t]
        best = (best[:, None] + moves).max(0) + logs[t]
        beta[-t - 1] = add(moves + (logs[-t] + beta[-t]), 1)
    total = add(alpha[-1])
    pairs = np.exp((alpha[:-1, :, None] + moves + (logs + beta)[1:, None] - total).astype(float)).sum(0)
    return Answers(float(total), np.exp(alpha + beta - total).astype(float), pairs, float(best.max()))


def mixture_parts(model):
    """Weights, means and full covariances, each by state and component."""
    if not hasattr(model, "weights_"):
        return np.ones((len(model.means_), 1)), model.means_[:, None], model.covars_[:, None]
    k, m, d = model.means_.shape
    given, form = model.covars_, model.covariance_type
    full = (
        given
        if form == "full"
        else given[:, None]
        if form == "tied"
        else given.reshape(k, m, 1, -1) * np.eye(d)
    )
    return model.weights_, model.means_, np.broadcast_to(full, (k, m, d, d))


def component_logs(model, X):
    weights, means, covariances = mixture_parts(model)
    logs = np.tile(log(weights), (len(X), 1, 1))
    for seen in np.unique(~np.isnan(X), axis=0):
        rows = (np.isnan(X) != seen).all(1)
        for c in np.ndindex(weights.shape) if seen.any() else ():
            bell = multivariate_normal(means[c][seen], covariances[c][np.ix_(seen, seen)])
            logs[(rows, *c)] += bell.logpdf(X[rows][:, seen])
    return logs


def emission_logs(model, X):
    """Of each row under each state, over its observed columns."""
    if hasattr(model, "emissionprob_"):
        return np.where(np.isnan(X), 0, log(model.emissionprob_.T)[np.nan_to_num(X[:, 0]).astype(int)])
    if hasattr(model, "lambdas_"):
        return np.nansum(poisson.logpmf(X[:, None], model.lambdas_), axis=2)
    return logsumexp(component_logs(model, X), axis=2)


def completed_moments(X, weights, mean, covariance):
    """The weight, mean and scatter of rows whose gaps follow this Gaussian. Empty rows do not count."""
    kept = ~np.isnan(X).all(1)
    rows, weights, scatter = X[kept], weights[kept], np.zeros_like(covariance)
    for x, weight in zip(rows, weights, strict=True):
        m, o = np.isnan(x), ~np.isnan(x)
        slopes = np.linalg.solve(covariance[np.ix_(o, o)], covariance[np.ix_(o, m)]).T
        x[m] = mean[m] + slopes @ (x[o] - mean[o])
        scatter[np.ix_(m, m)] += weight * (covariance[np.ix_(m, m)] - slopes @ covariance[np.ix_(o, m)])
    centre = np.average(rows, 0, weights)
    return weights.sum(), centre, scatter + (rows - centre).T * weights @ (rows - centre)
