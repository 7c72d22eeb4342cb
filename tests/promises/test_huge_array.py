"""P7: sizes and offsets are 64-bit. Each engine must find a signal that lies beyond the 2^31st element.

The array takes 8.6 GB of address space, but only its last rows are written. The rest read as zeros,
and take no memory until a model copies them.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from fastml.linear_model import LinearRegression
from fastml.naive_bayes import GaussianNB, MultinomialNB
from fastml.neighbors import NearestNeighbors
from fastml.tree import DecisionTreeClassifier

pytestmark = pytest.mark.skipif(
    not os.environ.get("FASTML_HUGE_TESTS"), reason="needs 12 GB of memory: set FASTML_HUGE_TESTS=1"
)

N_COLUMNS, N_PLANTED = 64, 500
N_ROWS = 2**31 // N_COLUMNS + N_PLANTED
PLANTED = np.arange(N_ROWS - N_PLANTED, N_ROWS)
SIGNAL = np.random.default_rng(0).integers(8, 16, (N_PLANTED, N_COLUMNS)).astype(float)


@pytest.fixture(scope="module")
def X():
    X = np.zeros((N_ROWS, N_COLUMNS), np.float32)
    X[PLANTED] = SIGNAL
    return X


@pytest.fixture(scope="module")
def is_planted():
    return np.arange(N_ROWS) >= PLANTED[0]


def assert_marks_the_planted_rows(marks):
    assert_array_equal(np.flatnonzero(marks), PLANTED)


@pytest.mark.parametrize("model", [KMeans(2), GaussianNB()], ids=["scan", "moments"])
def test_a_nan_in_the_last_place_is_found(X, is_planted, model):
    X[-1, -1] = np.nan
    try:
        with pytest.raises(ValueError, match="NaN"):
            model.fit(X, is_planted)
    finally:
        X[-1] = SIGNAL[-1]


def test_least_squares(X):
    slopes, y = np.arange(N_COLUMNS) - 20.0, np.full(N_ROWS, 3.0)
    y[PLANTED] += SIGNAL @ slopes
    model = LinearRegression().fit(X, y)
    assert_allclose(model.coef_, slopes, atol=1e-4)
    assert_allclose(model.predict(X)[PLANTED], y[PLANTED], rtol=1e-5)


def test_principal_components(X):
    sums = SIGNAL.sum(axis=0)
    variances, axes = np.linalg.eigh((SIGNAL.T @ SIGNAL - np.outer(sums, sums) / N_ROWS) / (N_ROWS - 1))
    model = PCA(1).fit(X)
    assert_allclose(model.explained_variance_, variances[-1], rtol=1e-5)
    assert_allclose(model.transform(X)[PLANTED, 0], (SIGNAL - sums / N_ROWS) @ abs(axes[:, -1]), rtol=1e-5)


def test_naive_bayes(X, is_planted):
    gaussian = GaussianNB().fit(X, is_planted)
    assert_allclose(gaussian.theta_[1], SIGNAL.mean(axis=0), rtol=1e-6)
    assert_marks_the_planted_rows(gaussian.predict(X))
    assert_array_equal(MultinomialNB().fit(X, is_planted).feature_count_[1], SIGNAL.sum(axis=0))


def test_k_means(X):
    model = KMeans(2, init=X[[0, -1]]).fit(X)
    assert_marks_the_planted_rows(model.labels_)
    assert_allclose(model.cluster_centers_[1], SIGNAL.mean(axis=0), rtol=1e-6)
    assert_marks_the_planted_rows(model.predict(X))


def test_neighbours_among_the_rows(X):
    distances, indices = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(X).kneighbors(X[-3:])
    assert_array_equal(indices[:, 0], PLANTED[-3:])
    assert not distances.any()


def test_neighbours_of_the_rows(X):
    model = NearestNeighbors(n_neighbors=1).fit(X[[0, -1]])
    assert_marks_the_planted_rows(model.kneighbors(X, return_distance=False))


@pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(), RandomForestClassifier(3), HistGradientBoostingClassifier(max_iter=3)],
    ids=lambda model: type(model).__name__,
)
def test_trees(X, is_planted, model):
    rows = slice(-2 * N_PLANTED, None)
    assert_marks_the_planted_rows(model.fit(X[rows], is_planted[rows]).predict(X))
