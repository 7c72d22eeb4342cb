"""The Gaussian kernels, on both sides of each strip, vector and block edge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import mixture as oracle
from scipy.special import logsumexp, softmax

from fastml._gaussian import FORMS, Gaussians, gather, precision_factors, precisions_of

pytestmark = pytest.mark.kernel
SHAPES = [
    (300, 1),
    (127, 2),
    (128, 3),
    (129, 4),
    (257, 5),
    (90, 6),
    (140, 7),
    (200, 12),
    (2500, 13),
    (300, 35),
]


def problem(form, n, d, k=3):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(n, d)) @ (np.eye(d) + rng.normal(size=(d, d)) / d)
    _, means, covariances = oracle.estimates(X, form, rng.dirichlet(np.full(k, 0.3), n), 0.1)
    return X, means, np.ascontiguousarray(covariances)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_densities(form, n, d):
    X, means, covariances = problem(form, n, d)
    offsets = np.log([0.2, 0.5, 0.3])
    expected = oracle.log_densities(X, form, means, covariances) + offsets
    gaussians = Gaussians(form, means, precision_factors(form, covariances), offsets)
    assert_allclose(gaussians.log_densities(X), expected, rtol=1e-12)
    assert_allclose(gaussians.log_sum(X), logsumexp(expected, axis=1), rtol=1e-12)
    assert_allclose(gaussians.responsibilities(X), softmax(expected, axis=1), rtol=1e-11)
    assert_array_equal(gaussians.best(X), expected.argmax(axis=1))
    single = X.astype(np.float32)
    assert_array_equal(gaussians.log_sum(single), gaussians.log_sum(single.astype(float)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_statistics_from_dense_and_sparse_responsibilities(form, n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + 1e9
    shares, weights = rng.random((n, 3)) * (rng.random((n, 3)) < [1, 0.4, 0.08]), rng.random(n)
    _, means, covariances = oracle.estimates(X, form, shares * weights[:, None])
    statistics = gather(X, weights, form, np.zeros((3, d)), shares)  # from hopeless origins
    assert_allclose(statistics.means, means, rtol=1e-15)
    assert_allclose(statistics.covariances(), covariances, atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
def test_statistics_add_across_shards(form):
    X, means, covariances = problem(form, 500, 7)
    gaussians = Gaussians(form, means, precision_factors(form, covariances))
    whole, first, second = (gather(rows, None, form, means, gaussians) for rows in (X, X[:130], X[130:]))
    assert_allclose((first + second).covariances(), whole.covariances(), atol=1e-13)
    assert (first + second).log_likelihood == pytest.approx(gaussians.log_sum(X).sum())
    shares = gaussians.responsibilities(X)
    assert whole.entropy == pytest.approx(-(shares * np.log(shares)).sum())


def test_factors_of_a_singular_matrix_are_steady_and_free_of_units():
    determinants = []
    for seed, units in enumerate([(1, 1, 1), (1e9, 1e-9, 1), (1e-30, 1, 1e30)]):
        start, length = np.random.default_rng(0).normal(size=(2, 500)) * [[1e3], [1]]
        X = np.random.default_rng(seed).permutation(np.c_[start, start + length, length]) * units
        covariance = np.cov(X.T)
        factor = precision_factors("tied", covariance)
        np.linalg.cholesky(covariance)
        determinants.append(np.log(factor.diagonal()).sum())
    assert np.ptp(determinants) < 1e-6


def test_a_regular_matrix_gets_no_floor():
    covariances = problem("full", 300, 70)[2]
    before = covariances.copy()
    assert_allclose(
        precisions_of("full", precision_factors("full", covariances)), np.linalg.inv(before), atol=1e-11
    )
    assert_array_equal(covariances, before)


def test_overflow_gives_minus_infinity_or_an_error():
    X, means, covariances = problem("full", 50, 3)
    gaussians = Gaussians("full", means, precision_factors("full", covariances))
    assert (gaussians.log_sum(X * 1e307) == -np.inf).all()
    with pytest.raises(ValueError, match="overflow"):
        gaussians.best(X * 1e307)
