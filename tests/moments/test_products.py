"""The kernel behind every linear prediction."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastml._moments.products import linear_scores
from fastml._native.affine import Output
from fastml.decomposition import TruncatedSVD
from fastml.linear_model import LinearRegression

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("k", [1, 2, 3, 4, 7, 10, 26, 59])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (5, 3), (199, 8), (9000, 13), (60, 301)])
def test_scores_and_winners(n, d, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).astype(np.float32)
    coef, intercept = rng.normal(size=(k, d)), rng.normal(size=k)
    for family in ([X.astype(float), X, np.asfortranarray(X), X.repeat(2, 1)[:, ::2]], [sp.csr_array(X)]):
        scores = linear_scores(family[0], coef, intercept)
        np.testing.assert_allclose(scores, X @ coef.T + intercept, atol=1e-12)
        for same in family:
            np.testing.assert_array_equal(linear_scores(same, coef, intercept), scores)
            np.testing.assert_array_equal(linear_scores(same[-1:], coef, intercept), scores[-1:])
            winners = linear_scores(same, coef, intercept, output=Output.WINNERS)
            np.testing.assert_array_equal(winners, scores.argmax(axis=1) if k > 1 else scores[:, 0] > 0)


def test_ties_go_to_the_first():
    assert linear_scores(np.ones((1, 2)), np.eye(2)[[0] * 11], [0] + [1] * 10, output=Output.WINNERS) == [1]


@pytest.mark.parametrize("k", [1, 9])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_value_under_a_zero_coefficient_is_refused(value, complaint, form, k):
    for row in (0, 250, 499):
        X = np.ones((500, 5))
        X[row, 4] = value
        with pytest.raises(ValueError, match=complaint):
            linear_scores(form(X), np.zeros((k, 5)), output=Output.WINNERS)


def test_values_outside_a_view_are_not_read():
    X = np.ones((500, 6))
    X[:, 5] = np.nan
    assert (linear_scores(X[:, :5], np.ones(5)) == 5).all()


def scattered(n, d, index_type, dtype=float):
    """Unsorted rows of many lengths, some empty, with repeated indices."""
    rng = np.random.default_rng(0)
    indptr = np.r_[0, rng.integers(0, 9, n).cumsum()].astype(index_type)
    indices = rng.integers(0, d, indptr[-1]).astype(index_type)
    return sp.csr_array(((8 * rng.normal(size=indptr[-1])).astype(dtype), indices, indptr), (n, d))


def model_of(coef):
    model = LinearRegression()
    model.coef_, model.intercept_, model.n_features_in_ = coef, 0.5, coef.shape[-1]
    return model


@pytest.mark.parametrize("k", [1, 3, 8, 12, 16, 20, 24, 49, 203])
@pytest.mark.parametrize(
    ("index_type", "dtype"), [(np.int32, float), (np.int64, np.float32), (np.int32, int)]
)
def test_sparse_rows_are_taken_as_they_lie(index_type, dtype, k):
    X, coef = scattered(3000, 300, index_type, dtype), np.random.default_rng(1).normal(size=(k, 300))
    indices, scores = X.indices.copy(), model_of(coef).predict(X)
    np.testing.assert_allclose(scores, X.astype(float).toarray() @ coef.T + 0.5, atol=1e-11)
    np.testing.assert_array_equal(X.indices, indices)
    np.testing.assert_array_equal(model_of(coef).predict(X[:7]), scores[:7])


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("value", [-1, -(2**31), 2**31 - 1])
@pytest.mark.parametrize("at", [0, 1, 192, 2500, -1])
def test_malformed_rows_are_refused(at, value, part, index_type):
    X = scattered(5000, 40, index_type)
    models = model_of(np.ones(40)).predict, TruncatedSVD(3).fit(X[:50]).transform
    getattr(X, part)[at] = value
    for apply in models:
        with pytest.raises(ValueError, match="malformed"):
            apply(X)


def test_exponentials_cover_the_whole_range():
    scores = np.r_[np.linspace(-800, 800, 4001), 699.9, 700, 709.7, -745]
    result = linear_scores(scores[:, None], [1.0], 0.0, Output.EXPONENTIALS)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(result, np.exp(scores), rtol=1e-15, atol=1e-323)
    shifted = linear_scores(scores[1:, None], [1.0], 0.0, Output.EXPONENTIALS)
    np.testing.assert_array_equal(shifted, result[1:])


def test_an_overflow_in_any_class_is_refused():
    coef = np.array([[0.0] * 64, [1e10, -1e10] * 32])
    with pytest.raises(ValueError, match="overflow"):
        linear_scores(np.full((1, 64), 1e300), coef)
