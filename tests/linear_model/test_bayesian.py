"""Bayesian linear regression against Gaussian conditioning, and the evidence framework against scikit-learn."""

import numpy as np
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose
from oracles.least_squares import gaussian_posterior
from scipy.stats import multivariate_normal

from fastml.linear_model import BayesianLinearRegression, BayesianRidge

rng = np.random.default_rng(0)
X = rng.normal(1, 1, (25, 3))
y = X @ [1, -2, 0.5] + rng.normal(2, 0.5, 25)
MEAN, ROOT = np.array([0.5, 0, -1]), rng.normal(size=(3, 3))


@pytest.mark.parametrize("n", [1, 25])
@pytest.mark.parametrize("covariance", [2.0, [1, 0, 3], ROOT @ ROOT.T, ROOT[:, :2] @ ROOT[:, :2].T])
def test_posterior_evidence_and_prediction(covariance, n):
    model = BayesianLinearRegression(
        prior_mean=MEAN, prior_covariance=covariance, noise_variance=0.3, fit_intercept=False
    ).fit(X[:n], y[:n])
    full = covariance if np.ndim(covariance) == 2 else np.eye(3) * covariance
    mean, sigma, marginal = gaussian_posterior(X[:n], y[:n], MEAN, full, 0.3)
    assert_allclose(model.coef_, mean, atol=1e-12)
    assert_allclose(model.sigma_, sigma, atol=1e-12)
    assert_allclose(model.log_evidence_, multivariate_normal(X[:n] @ MEAN, marginal).logpdf(y[:n]))
    assert_allclose(model.predict(X, return_std=True), [X @ mean, np.sqrt(0.3 + (X @ sigma * X).sum(axis=1))])


def test_the_intercept_has_the_limit_of_a_broad_prior():
    broad, design = 1e7, np.c_[X, np.ones(25)]
    mean, sigma, marginal = gaussian_posterior(design, y, np.zeros(4), np.diag([1, 1, 1, broad]), 1.0)
    model = BayesianLinearRegression().fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], mean, atol=1e-5)
    assert_allclose(model.predict(X, True)[1] ** 2, 1 + (design @ sigma * design).sum(axis=1), rtol=1e-5)
    evidence = multivariate_normal(cov=marginal).logpdf(y) + np.log(2 * np.pi * broad) / 2
    assert_allclose(model.log_evidence_, evidence, rtol=1e-6)
    draws = np.column_stack(model.sample_posterior(40_000, random_state=0))
    assert_allclose(draws.mean(axis=0), mean, atol=0.01)
    assert_allclose(np.cov(draws.T), sigma, atol=0.005)


def test_partial_fit_equals_one_fit_far_from_the_origin():
    far, weights = X + np.array([1.7e9, 0, 0]), np.arange(25) % 3 + 1
    whole = BayesianLinearRegression().fit(far.repeat(weights, axis=0), y.repeat(weights))
    model = BayesianLinearRegression()
    for rows in (slice(0, 1), slice(1, 3), slice(3, 25)):
        model.partial_fit(far[rows], y[rows], weights[rows])
    for name in ("coef_", "intercept_", "sigma_", "log_evidence_"):
        assert_allclose(getattr(model, name), getattr(whole, name), rtol=1e-11)


@pytest.mark.parametrize(
    "covariance", [[1, 2], [1, -1, 1], np.triu(np.ones((3, 3))), 2 - np.eye(3), [np.nan] * 3]
)
def test_bad_covariance_is_refused(covariance):
    with pytest.raises(ValueError, match="prior_covariance"):
        BayesianLinearRegression(prior_covariance=covariance).fit(X, y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 6), (15, 20), (20, 70)])
def test_bayesian_ridge_follows_scikit_learn(shape, intercept):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(1, 1, shape), rng.integers(0, 4, shape[0])
    y = X[:, :3] @ [3, -2, 4] + rng.normal(size=len(X))
    ours, theirs = (
        kind(compute_score=True, fit_intercept=intercept).fit(X, y, weights)
        for kind in (BayesianRidge, sklearn.linear_model.BayesianRidge)
    )
    for name in ("coef_", "intercept_", "alpha_", "lambda_", "sigma_", "scores_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9, err_msg=name)
    assert_allclose(ours.predict(X + 1, True), theirs.predict(X + 1, True), rtol=1e-6)


def test_bayesian_ridge_does_not_stop_early_on_small_coefficients():
    options = {"lambda_1": 0, "lambda_2": 0}
    expected = BayesianRidge(tol=1e-10, **options).fit(X, y).coef_
    assert_allclose(BayesianRidge(**options).fit(X * 1e6, y).coef_ * 1e6, expected, rtol=1e-3)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-6, 1), (1e-12, 1), (1e-3, 1e6)])
def test_bayesian_ridge_learns_from_columns_in_tiny_units(x_unit, y_unit):
    found = BayesianRidge().fit(X * x_unit, y * y_unit).coef_
    assert_allclose(found * x_unit / y_unit, BayesianRidge().fit(X, y).coef_, rtol=1e-3)


def test_bayesian_ridge_learns_from_tiny_columns_beside_a_timestamp():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 2))
    y = X @ [1, 2] + rng.normal(0, 0.1, 300)
    model = BayesianRidge().fit(np.c_[X * 1e-6, 1.7e9 + 3e7 * rng.random(300)], y)
    assert_allclose(model.coef_[:2], [1e6, 2e6], rtol=0.03)
