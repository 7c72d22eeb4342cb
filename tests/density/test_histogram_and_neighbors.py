import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.density import log_ball_volume
from scipy.spatial.distance import cdist

from fastml.density import HistogramDensity, KNeighborsDensity


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("n", [5, 2048, 2049])
@pytest.mark.parametrize(
    "options",
    [
        {"bins": 7},
        {"bins": [3, 40], "range": [(-1, 2), (-2, 2)]},
        {"bins": [[-3, -0.5, 0, 0.1, 4], 5]},
        {"bins": 1100},
    ],
)
def test_histogram_is_numpys(n, options):
    X, weights = normal(n, 2).round(1), 1.0 + np.arange(n) % 3  # many values lie on edges
    for own in (None, weights):
        model = HistogramDensity(**options).fit(X, sample_weight=own)
        counts, edges = np.histogramdd(X, weights=own, **options)
        for got, expected in zip(model.bin_edges_, edges, strict=True):
            assert_array_equal(got, expected)
        assert_array_equal(model.cells_, np.argwhere(counts))
        assert_array_equal(model.counts_, counts[counts > 0])
        areas = np.outer(*map(np.diff, edges))[counts > 0]
        middles = np.column_stack([(e[c] + e[c + 1]) / 2 for e, c in zip(edges, model.cells_.T, strict=True)])
        assert_allclose(np.exp(model.score_samples(middles)), model.counts_ / counts.sum() / areas)


def test_histogram_in_more_cells_than_a_word_counts():
    X = np.random.default_rng(0).integers(0, 10, (50, 45)).repeat(np.arange(50) % 3 + 1, axis=0) + 0.5
    model = HistogramDensity(10, range=[(0, 10)] * 45, smoothing=0.5).fit(X)
    cells, positions, counts = np.unique(X.astype(int), axis=0, return_inverse=True, return_counts=True)
    assert_array_equal(model.cells_, cells)
    assert_allclose(model.score_samples(X), np.log(counts[positions] / len(X) / 2))
    assert_allclose(model.score_samples([[0.5] * 45, [0.5] * 44 + [11]]), [np.log(0.5e-45), -np.inf])


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_histogram_integrates_to_one_and_samples_follow_it(smoothing):
    edges = [0, 0.5, 1, 3, 4]
    model = HistogramDensity([edges], smoothing=smoothing).fit([[0.2], [0.3], [2], [4], [9]])
    masses = np.exp(model.score_samples([[0], [0.5], [1], [4]])) * np.diff(edges)
    assert_allclose(masses, (1 - smoothing) * np.array([2, 0, 1, 1]) / 4 + smoothing * np.diff(edges) / 4)
    assert_allclose(np.histogram(model.sample(20_000, 0), edges)[0] / 20_000, masses, atol=0.01)
    assert_array_equal(model.score_samples([[-0.1], [4.1]]), -np.inf)


def test_histogram_rule_follows_each_column_and_the_weights():
    X, weights = normal(500, 2), np.arange(500) % 3
    model = HistogramDensity().fit(X.repeat(weights, axis=0))
    moved = HistogramDensity().fit(X * [1e-9, 1e3] + [0, 1.7e9], sample_weight=weights)
    assert_array_equal(moved.cells_, model.cells_)
    assert_array_equal(moved.counts_, model.counts_)
    assert np.isfinite(HistogramDensity(5).fit([[1e18, 0], [1e18, 1]]).score([[1e18, 0]]))


@pytest.mark.parametrize(
    "options",
    [
        {"bins": [3]},
        {"bins": [[0, 0, 1], 2]},
        {"bins": [0, 2]},
        {"bins": [[0, np.inf], 2]},
        {"range": [(1, 0), (0, 1)]},
        {"range": [(50, 51), (0, 1)]},
    ],
)
def test_bad_grid_is_refused(options):
    with pytest.raises(ValueError, match=r"bins|range"):
        HistogramDensity(**options).fit(normal(20, 2))


@pytest.mark.parametrize(("d", "p"), [(1, 2), (3, 1), (3, np.inf), (400, 2)])
def test_neighbors_match_the_definition(d, p):
    X, Q = normal(300, d), normal(20, d, 1)
    model = KNeighborsDensity(7, metric="minkowski", metric_params={"p": p}).fit(X)
    for queries, given, n, rank in ((Q, Q, 300, 6), (X, None, 299, 7)):
        radii = np.sort(cdist(queries, X, "minkowski", p=p))[:, rank]
        assert_allclose(model.score_samples(given), np.log(7 / n) - log_ball_volume(d, p) - d * np.log(radii))


def test_neighbors_recover_a_uniform_density():
    rng = np.random.default_rng(0)
    box = KNeighborsDensity(400, metric="seuclidean").fit(rng.random((20_000, 2)) * [1000, 0.1])
    assert np.exp(box.score([[500, 0.05]])) == pytest.approx(1 / 100, rel=0.15)
    places = np.column_stack([np.arcsin(rng.uniform(-1, 1, 5000)), rng.uniform(-np.pi, np.pi, 5000)])
    sphere = KNeighborsDensity(3000, metric="haversine").fit(places)
    assert np.exp(sphere.score([[1, 2]])) == pytest.approx(1 / (4 * np.pi), rel=0.05)


def test_neighbors_refuse_what_has_no_density():
    with pytest.raises(ValueError, match="volume"):
        KNeighborsDensity(metric="cosine").fit(normal(20, 2))
    with pytest.raises(ValueError, match="n_neighbors"):
        KNeighborsDensity(20).fit(normal(20, 2)).score_samples()
