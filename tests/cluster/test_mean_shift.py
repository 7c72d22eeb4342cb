import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.clustering import mean_shift
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fastml._runtime.counters import counting
from fastml.cluster import MeanShift, estimate_bandwidth, get_bin_seeds

pytestmark = pytest.mark.kernel


def blobs(n, d, gap=4, k=3):
    rng = np.random.default_rng(0)
    labels = np.arange(n) % k
    return gap * rng.standard_normal((k, d))[labels] + rng.standard_normal((n, d)), labels


@pytest.mark.parametrize(
    ("n", "d", "h"), [(1, 2, 1), (17, 1, 1), (97, 2, 0.4), (500, 2, 1.5), (257, 11, 4.5)]
)
def test_matches_the_plain_method(n, d, h):
    X = blobs(n, d)[0]
    model, (centres, n_iter) = MeanShift(bandwidth=h, cluster_all=False).fit(X), mean_shift(X, h)
    assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    assert model.n_iter_ == n_iter
    distances = cdist(X, centres)
    assert_array_equal(model.labels_, np.where(distances.min(axis=1) <= h, distances.argmin(axis=1), -1))
    assert_array_equal(model.predict(X), distances.argmin(axis=1))


def test_whole_cells_are_summed_without_changing_the_mean():
    X = np.random.default_rng(0).integers(0, 300, (60_000, 2)) + 2.0**31  # with rows exactly on the rim
    seed, model = X.min(axis=0) + 100, MeanShift(bandwidth=125, max_iter=0)
    with counting() as work, pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(seeds=[seed]).fit(X)
    assert_allclose(
        model.cluster_centers_[0] - seed, (X - seed)[cdist([seed], X)[0] <= 125].mean(axis=0), atol=1e-6
    )
    assert work["rows scanned"] < len(X) / 5


@pytest.mark.parametrize(("unit", "origin"), [(1, 1.7e9), (2.0**-600, 0), (2.0**600, 0)])
def test_bin_seeding_far_from_ordinary_scales(unit, origin):
    X, labels = blobs(300, 2, gap=30)
    model = MeanShift(bandwidth=4 * unit, bin_seeding=True).fit(X * unit + origin)
    assert len(model.cluster_centers_) == len(set(zip(model.labels_, labels, strict=True))) == 3


def test_bin_seeding_in_many_columns():
    X, labels = blobs(50, 60, k=2)
    found = MeanShift(bandwidth=16, bin_seeding=True).fit(X / 1.2 + 21).labels_
    assert len(set(found)) == len(set(zip(found, labels, strict=True))) == 2


def test_bin_seeds_keep_their_order_and_heed_the_least_frequency():
    X = np.array([[2.2, 0.1], [-0.2, 0], [1.9, -0.3], [0.3, 0], [5, 5]])
    assert_array_equal(get_bin_seeds(X, 1), [[2, 0], [0, 0], [5, 5]])
    assert_array_equal(get_bin_seeds(X, 1, 2), [[2, 0], [0, 0]])
    assert_array_equal(get_bin_seeds(np.tile(X, 40), 1, 2), np.tile(X[:2], 40))
    with pytest.raises(ValueError, match="min_bin_freq"):
        MeanShift(bandwidth=1, bin_seeding=True, min_bin_freq=3).fit(X)


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("quantile", [0, 0.005, 0.3, 1])
def test_bandwidth_is_the_mean_radius(d, quantile):
    X = blobs(700, d)[0] + 1e6
    expected = np.sort(cdist(X, X))[:, max(1, int(700 * quantile)) - 1].mean()
    assert estimate_bandwidth(X, quantile=quantile) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("seeds", [[[0, 0, 0]], [[np.nan, 0]], [[1e9, 1e9]]])
def test_useless_seeds_are_refused(seeds):
    with pytest.raises(ValueError, match="seeds"):
        MeanShift(bandwidth=1, seeds=seeds).fit(blobs(30, 2)[0])


@pytest.mark.parametrize("d", [16, 64])  # a cell's key is an integer, or bytes
def test_binning_makes_no_copy_of_the_rows(d):
    X = np.tile(np.random.default_rng(0).standard_normal((100, d)), (32_000 // d, 1))
    tracemalloc.start()
    seeds = get_bin_seeds(X, 0.8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(seeds) == 100
    assert peak < X.nbytes / 2
