"""Each metric against SciPy or its formula, through both the search and the distance matrix."""

import numpy as np
import pytest
from oracles.distance import assert_nearest, awkward, distances
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from fastml.metrics import pairwise_distances, pairwise_distances_argmin_min
from fastml.neighbors import NearestNeighbors

pytestmark = pytest.mark.kernel

D = 19
WEIGHTS = np.linspace(0, 2, D)
SCIPY = [
    *((name, {}) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation")),
    *((name, {}) for name in ("hamming", "jaccard", "canberra", "braycurtis", "dice", "yule")),
    *(("minkowski", {"p": p}) for p in (0.5, 1.5, 3, 7)),
    *(("minkowski", {"p": p, "w": WEIGHTS}) for p in (1, 2, 3)),
    ("hamming", {"w": WEIGHTS}),
    ("seuclidean", {"V": WEIGHTS + 1}),
    ("mahalanobis", {"VI": np.linalg.inv(np.cov(awkward("gaussian", 50, D).T))}),
]


def check(metric, parameters, X, Q, true, store=np.asarray, **tolerances):
    tolerances = {"rtol": 1e-11, "atol": 1e-14} | tolerances
    got = pairwise_distances(store(Q), store(X), metric, **parameters)
    np.testing.assert_allclose(got, true.astype(float), **tolerances)
    for algorithm in ("brute", "kd_tree"):
        model = NearestNeighbors(metric=metric, p=None, metric_params=parameters, algorithm=algorithm)
        found = model.fit(store(X)).kneighbors(store(Q))
        assert_nearest(found, true, **tolerances)
        inside = model.radius_neighbors(store(Q), found[0][:, -1], return_distance=False)
        assert all(set(near) <= set(within) for near, within in zip(found[1], inside, strict=True))


@pytest.mark.parametrize(("metric", "parameters"), SCIPY)
def test_against_scipy(metric, parameters):
    Z = awkward("ties", 290, D) * awkward("gaussian", 290, D).round(1)
    A = Z != 0 if metric in ("jaccard", "dice", "yule") else Z
    check(metric, parameters, Z[:250], Z[250:], cdist(A[250:], A[:250], metric, **parameters))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_sparse_rows(metric):
    Z = awkward("gaussian", 290, 50) * (awkward("gaussian", 290, 50, seed=1) > 0.5)
    check(metric, {}, Z[:250], Z[250:], cdist(Z[250:], Z[:250], metric), csr_array)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("n_columns", [3, 64])
def test_cosine_ignores_length_and_puts_zero_rows_at_one(store, n_columns):
    Z = awkward("gaussian", 120, n_columns)
    true = cdist(Z[100:], Z[:100], "cosine")
    Z *= np.logspace(-250, 250, 120)[:, None]
    Z[[4, 110]], true[:, 4], true[10] = 0, 1, 1
    check("cosine", {}, Z[:100], Z[100:], true, store)


def test_cosine_resolves_small_angles():
    angles = np.array([3e-9, 1e-9, 2e-9])
    values, indices = NearestNeighbors(metric="cosine").fit(np.c_[np.ones(3), angles]).kneighbors([[1, 0]], 3)
    np.testing.assert_array_equal(indices, [[1, 2, 0]])
    np.testing.assert_allclose(values[0], np.sort(angles) ** 2 / 2)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("p", [1, 2.5, 20, 100, np.inf])
def test_high_powers_neither_overflow_nor_vanish(p, scale):
    Z = awkward("gaussian", 330, 4)
    true = distances(Z[300:], Z[:300], p) * scale
    check("minkowski", {"p": p}, Z[:300] * scale, Z[300:] * scale, true, atol=0)


def test_mahalanobis_does_not_depend_on_origin_or_units():
    Z = awkward("gaussian", 330, 3) @ awkward("gaussian", 3, 3, seed=1)
    true = cdist(Z[300:], Z[:300], "mahalanobis", VI=np.linalg.inv(np.cov(Z[:300].T)))
    Z = Z * [1e-12, 1, 1e4] + [0, 0, 1.7e9]
    check("mahalanobis", {"V": np.cov(Z[:300].T)}, Z[:300], Z[300:], true, rtol=1e-7)


def test_haversine():
    Z = np.random.default_rng(0).uniform(-1, 1, (330, 2)) * [np.pi / 2, np.pi]
    Q, X = Z[300:, None], Z[:300]
    half = np.sin((Q - X) / 2) ** 2
    true = 2 * np.arcsin(np.sqrt(half[..., 0] + np.cos(Q[..., 0]) * np.cos(X[:, 0]) * half[..., 1]))
    check("haversine", {}, X, Z[300:], true)


def test_nan_euclidean():
    Z = np.where(awkward("gaussian", 130, 4, seed=1) > 0.6, np.nan, awkward("offset", 130, 4))
    Z[100:, 0] = 1e9
    squares = (Z[100:, None] - Z[:100]) ** 2
    with np.errstate(invalid="ignore"):
        true = np.sqrt(4 * np.nansum(squares, axis=2) / np.isfinite(squares).sum(axis=2))
    assert np.isnan(true).any()
    check("nan_euclidean", {}, Z[:100], Z[100:], true)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_function_of_two_rows(compiled):
    def gap(a, b, power=1.0):
        return np.abs(a - b).sum() ** power

    metric = pytest.importorskip("numba").njit(gap) if compiled else gap
    Z = awkward("gaussian", 70, 4)
    check(metric, {"power": 2.0}, Z[:60], Z[60:], cdist(Z[60:], Z[:60], "cityblock") ** 2)


def test_precomputed_dense_and_as_a_graph():
    Z = awkward("gaussian", 70, 4)
    direct = NearestNeighbors().fit(Z[:60])
    model = NearestNeighbors(metric="precomputed").fit(cdist(Z[:60], Z[:60]))
    for queries in (cdist(Z[50:], Z[:60]), direct.kneighbors_graph(Z[50:], 8, "distance")):
        np.testing.assert_array_equal(model.kneighbors(queries)[1], direct.kneighbors(Z[50:])[1])
    with pytest.raises(ValueError, match="only 3"):
        model.kneighbors(direct.kneighbors_graph(Z[50:], 3, "distance"))


@pytest.mark.parametrize("axis", [0, 1])
def test_argmin_min(axis):
    Z = awkward("offset", 700, 9)
    true = distances(Z[:300], Z[300:])
    indices, values = pairwise_distances_argmin_min(Z[:300], Z[300:], axis=axis)
    np.testing.assert_array_equal(indices, true.argmin(axis))
    np.testing.assert_allclose(values, true.min(axis).astype(float), rtol=1e-14)


@pytest.mark.parametrize(
    ("metric", "parameters", "message"),
    [
        ("euclidean", {"gamma": 1}, "no parameter gamma"),
        ("seuclidean", {"V": [1, 0, 1]}, "column 1"),
        ("mahalanobis", {"V": np.ones((3, 3))}, "positive definite"),
        ("mahalanobis", {"VI": np.eye(2)}, "shape"),
        ("haversine", {}, "2 columns"),
    ],
)
def test_bad_metric_parameters(metric, parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        NearestNeighbors(metric=metric, metric_params=parameters).fit(awkward("gaussian", 9, 3))
