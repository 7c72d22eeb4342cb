"""Gaussian densities, an EM step and the exact posterior over partitions, straight from their formulas."""

import math

import numpy as np
from scipy.special import logsumexp, multigammaln
from scipy.stats import multivariate_normal


def as_matrices(form, covariances, k, d):
    if form == "tied":
        return np.array([covariances] * k)
    return covariances if form == "full" else np.array([np.eye(d) * c for c in covariances])


def log_densities(X, form, means, covariances):
    matrices = as_matrices(form, covariances, *means.shape)
    return np.column_stack(
        [multivariate_normal(m, C).logpdf(X) for m, C in zip(means, matrices, strict=True)]
    )


def estimates(X, form, shares, reg_covar=0.0):
    """The weights, means and covariances that maximise the expected log-likelihood."""
    X, totals = X.astype(np.longdouble), shares.sum(axis=0)
    means = shares.T @ X / totals[:, None]
    full = np.array([(X - m).T * r @ (X - m) / r.sum() for m, r in zip(means, shares.T, strict=True)])
    full = full.astype(float) + reg_covar * np.eye(X.shape[1])
    variances = np.diagonal(full, axis1=1, axis2=2)
    forms = {
        "full": full,
        "tied": np.average(full, 0, totals),
        "diag": variances,
        "spherical": variances.mean(1),
    }
    return totals / totals.sum(), means.astype(float), forms[form]


def em_step(X, form, weights, means, covariances, reg_covar):
    joint = log_densities(X, form, means, covariances) + np.log(weights)
    return estimates(X, form, np.exp(joint - logsumexp(joint, axis=1, keepdims=True)), reg_covar)


def partitions(n):
    """Every partition of n rows, as labels in order of first appearance."""
    if n == 1:
        return [(0,)]
    return [(*labels, last) for labels in partitions(n - 1) for last in range(max(labels) + 2)]


def log_evidence(X, mean, kappa, nu, scatter):
    """Of one cluster's rows, under a normal-inverse-Wishart prior."""
    n, d = X.shape
    centre = X.mean(axis=0)
    after = (
        scatter
        + (X - centre).T @ (X - centre)
        + kappa * n / (kappa + n) * np.outer(centre - mean, centre - mean)
    )
    return (
        multigammaln((nu + n) / 2, d)
        - multigammaln(nu / 2, d)
        + (nu * np.linalg.slogdet(scatter)[1] - (nu + n) * np.linalg.slogdet(after)[1]) / 2
        + d / 2 * math.log(kappa / (kappa + n))
        - n * d / 2 * math.log(math.pi)
    )


def log_joint(X, labels, alpha, *prior):
    """Of the rows and their partition, under the Chinese restaurant process."""
    clusters = [X[np.equal(labels, c)] for c in np.unique(labels)]
    terms = (math.log(alpha) + math.lgamma(len(rows)) + log_evidence(rows, *prior) for rows in clusters)
    return sum(terms) + math.lgamma(alpha) - math.lgamma(alpha + len(X))
