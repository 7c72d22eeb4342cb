"""The moments engine against the definition."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracles.moments import mean_and_scatter

import fastml
from fastml._moments import class_moments, moments

pytestmark = pytest.mark.kernel
each_form = pytest.mark.parametrize("form", ["full", "diagonal", "factor"])
SHAPES = [(1, 1), (2, 3), (127, 4), (128, 7), (129, 8), (300, 25), (20_000, 9), (4500, 101), (300, 790)]


def table(n, d):
    rng = np.random.default_rng(n + d)
    X = rng.normal(size=(n, d)) * 10.0 ** rng.integers(-3, 4, d)
    X[:, 0] += 1.7e9
    weights = rng.integers(0, 4, n) * rng.random(n)
    weights[-1] = 1
    return X, weights


def assert_scatter(found, scatter):
    scale = np.sqrt(scatter.diagonal())
    if found.form == "diagonal":
        np.testing.assert_allclose(found.scatter, scale**2, rtol=1e-12)
    else:
        assert (abs(found.scatter - scatter) <= 1e-12 * np.outer(scale, scale)).all()


def assert_matches(found, X, weights=None):
    mean, scatter = mean_and_scatter(X, weights)
    assert found.weight == pytest.approx(len(X) if weights is None else weights.sum())
    assert (abs(found.mean - mean) <= 1e-15 * abs(mean) + 1e-13 * X.std(axis=0)).all()
    assert_scatter(found, scatter)


@each_form
@pytest.mark.parametrize("shape", SHAPES)
def test_dense(shape, form):
    X, weights = table(*shape)
    assert_matches(moments(X, form=form), X)
    assert_matches(moments(X, weights, X[:, :2], form=form), np.c_[X, X[:, :2]], weights)


@each_form
@pytest.mark.parametrize("shape", [(20_000, 9), (700, 101)])
def test_bits_depend_on_the_values_alone(shape, form):
    X, weights = table(*shape)
    X = X.astype(np.float32)
    with fastml.thread_limit(1):
        expected = moments(X.astype(float), weights, form=form)
    for same in (X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], sp.csr_array(X)):
        np.testing.assert_equal(vars(moments(same, weights, form=form)), vars(expected))


@each_form
@pytest.mark.parametrize(("n", "d", "sparse"), [(20_000, 9, False), (900, 101, False), (900, 30, True)])
def test_classes(n, d, sparse, form):
    X, weights = table(n, d)
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, n)
    if sparse:
        X[:, 2:] *= rng.random((n, d - 2)) < 0.05
    given = sp.csr_array(X) if sparse else X
    *found, empty = class_moments(given, labels, 4, weights, form=form)
    assert empty.weight == 0
    for k, part in enumerate(found):
        assert_matches(part, X[labels == k], weights[labels == k])
    within = sum(mean_and_scatter(X[labels == k], weights[labels == k])[1] for k in range(3))
    assert_scatter(class_moments(given, labels, 3, weights, form=form, pooled=True)[0], within)
    assert_matches(found[0].merge(empty).merge(found[1]).merge(found[2]), X, weights)
    assert_matches(moments(given, None, weights, form=form), np.c_[X, weights])


@each_form
def test_constant_columns_and_outliers_of_no_weight(form):
    X, weights = table(1000, 3)
    X[:, 1], weights[:200] = 0.1, 0
    X[:200] = 1e30
    found = moments(X, weights, form=form)
    assert (found.squares[1], found.mean[1]) == (0, 0.1)
    assert_matches(found, X[200:], weights[200:])


@each_form
def test_about_zero(form):
    X = np.random.default_rng(0).normal(3, 1, (50, 4))
    assert_scatter(moments(X, form=form).about_zero(), X.T @ X)


def test_factor_keeps_directions_that_the_scatter_loses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3)) * [1, 1e-5, 1e-10] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    found = np.linalg.svdvals(moments(X, form="factor").spread)
    np.testing.assert_allclose(found, np.linalg.svdvals(X - X.mean(axis=0)), rtol=1e-5)


@each_form
@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflow")])
def test_bad_values_are_refused(value, complaint, form):
    for row in (0, 129, 299):
        X = np.ones((300, 5))
        X[row, 4] = value
        with pytest.raises(ValueError, match=complaint):
            moments(X, form=form)
        if complaint != "overflow":
            with pytest.raises(ValueError, match=complaint):
                moments(X, np.arange(300) == 200, form=form)
