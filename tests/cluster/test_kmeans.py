import numpy as np
import pytest
from oracles import kmeans as oracle
from oracles.distance import AWKWARD, assert_nearest, awkward, distances
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from fastml._runtime.counters import counting
from fastml.cluster import KMeans, MiniBatchKMeans, _lloyd, kmeans_plusplus

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]


def lumpy(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n_rows, 3)) @ rng.standard_normal((3, n_columns)) + 0.2 * rng.random(
        (n_rows, n_columns)
    )


def assert_labels_are_nearest(model, X, store=np.asarray):
    true = distances(X, model.cluster_centers_)
    assert_nearest((true.min(axis=1, keepdims=True).astype(float), model.labels_[:, None]), true)
    np.testing.assert_array_equal(model.predict(store(X)), model.labels_)
    np.testing.assert_array_equal(model.predict(store(X[:2])), model.labels_[:2])
    np.testing.assert_allclose(model.inertia_, float((true.min(axis=1) ** 2).sum()), rtol=1e-11)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "k"),
    [
        (63, 1, 1),
        (65, 2, 5),
        (4097, 3, 6),
        (1500, 9, 7),
        (1025, 31, 13),
        (900, 32, 12),
        (1200, 45, 33),
        (700, 130, 16),
    ],
)
def test_bounds_give_the_assignments_of_plain_lloyd(n_rows, n_columns, k, store):
    X, weights = lumpy(n_rows, n_columns), np.random.default_rng(1).integers(0, 4, n_rows) * 0.3
    weights[:k] = 1
    model = KMeans(k, init=X[:k], max_iter=12, tol=0).fit(store(X), sample_weight=weights)
    wanted = oracle.lloyd(X, X[:k], 12, weights)
    np.testing.assert_allclose(model.cluster_centers_, wanted, rtol=0, atol=1e-13)
    np.testing.assert_array_equal(model.labels_, oracle.squares(X, wanted).argmin(axis=1))


@pytest.mark.parametrize("n_groups", [1, 16, 32, 48])
def test_any_grouping_of_the_bounds(monkeypatch, n_groups):
    monkeypatch.setattr(_lloyd, "_n_groups", lambda *_: n_groups)
    X = lumpy(2000, 10)
    with counting() as work:
        model = KMeans(43, init=X[:43], max_iter=25, tol=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, oracle.lloyd(X, X[:43], 25), rtol=0, atol=1e-13)
    assert work["screened distances"] < (0.7 if n_groups == 1 else 0.2) * 2000 * 43 * model.n_iter_


@pytest.mark.parametrize(
    ("dtype", "store"), [(np.float32, np.asarray), (float, np.asarray), (float, csr_array)]
)
@pytest.mark.parametrize("n_columns", [2, 50])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data(kind, n_columns, dtype, store):
    X = awkward(kind, 900, n_columns, dtype)
    model = KMeans(14, random_state=0, tol=0).fit(store(X))
    assert model.n_iter_ < 100
    assert_labels_are_nearest(model, X, store)


@pytest.mark.parametrize("kind", ["gaussian", "ties", "heavy tails", "far clusters", "outliers"])
def test_many_centres_in_few_columns(kind):
    X = awkward(kind, 2500, 3) + (kind == "ties") * 3 * awkward(kind, 2500, 3, seed=1)
    start = X[np.sort(np.unique(X, axis=0, return_index=True)[1])[:130]]
    model = KMeans(130, init=start, max_iter=4, tol=0).fit(X)
    np.testing.assert_array_equal(model.predict(X), oracle.squares(X, model.cluster_centers_).argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_, oracle.lloyd(X, start, 4), rtol=1e-13, atol=1e-13)


def test_ties_go_to_the_lowest_centre():
    X = awkward("ties", 3000, 6)
    model = KMeans(20, random_state=0).fit(X)
    model.cluster_centers_ = X[:20]
    np.testing.assert_array_equal(model.predict(X), oracle.squares(X, X[:20]).argmin(axis=1))


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**-100, 2.0**100, 2.0**900])
def test_units_do_not_matter(scale):
    X = lumpy(500, 4)
    plain, scaled = (KMeans(5, random_state=0).fit(rows) for rows in (X, X * scale))
    np.testing.assert_array_equal(scaled.cluster_centers_, plain.cluster_centers_ * scale)
    np.testing.assert_array_equal(scaled.predict(X * scale), plain.labels_)
    np.testing.assert_allclose(scaled.transform(X * scale) / scale, plain.transform(X))


def test_float32_coordinates_far_from_the_origin():
    truth = np.arange(150) % 3
    X = (np.array([47.6, -122.3]) + 2e-4 * (awkward("gaussian", 150, 2) + 12 * truth[:, None])).astype(
        np.float32
    )
    model = KMeans(3, random_state=0).fit(X)
    assert len(set(zip(model.labels_, truth, strict=True))) == 3
    assert_labels_are_nearest(model, X)


def test_float32_inertia_is_summed_in_float64():
    X = np.resize(np.float32([-1.1, 1.1]), (400_000, 1))
    assert KMeans(1).fit(X).inertia_ == pytest.approx(400_000 * float(X[1, 0]) ** 2, rel=1e-12)


def test_an_outlier_that_leaves_a_cluster_leaves_no_trace():
    X = np.r_[lumpy(100, 2), [[1e18, 0]]]
    model = KMeans(2, init=[[0, 0], [0, 1e19]], tol=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, [X[:100].mean(axis=0), X[100]], rtol=1e-12)


@pytest.mark.parametrize("init", [lumpy(6, 3, seed=1), lumpy(6, 3, seed=1) + np.c_[[0, 0, 0, 50, 60, 70]]])
def test_weights_equal_repeated_rows_also_when_clusters_run_empty(init):
    X, weights = lumpy(200, 3), np.random.default_rng(2).integers(0, 4, 200)
    weighted = KMeans(6, init=init).fit(X, sample_weight=weights)
    repeated = KMeans(6, init=init).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-13)
    assert weighted.n_iter_ == repeated.n_iter_
    assert len(set(weighted.labels_)) == 6


def test_more_clusters_than_distinct_rows():
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMeans(9, random_state=0).fit(awkward("duplicates", 300, 2))
    assert model.inertia_ < 1e-25
    assert model.n_iter_ < 5


def test_stopping_at_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KMeans(10, max_iter=2, random_state=0).fit(lumpy(500, 3))


def test_more_starts_never_raise_the_inertia():
    inertias = [KMeans(12, n_init=n, random_state=0).fit(lumpy(400, 3)).inertia_ for n in (1, 3, 9)]
    assert inertias[0] >= inertias[1] >= inertias[2]
    assert inertias[0] > inertias[2]


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("n_columns", [4, 48])
def test_spherical(store, n_columns):
    X = lumpy(600, n_columns)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    rows = store(np.r_[X * np.logspace(-20, 20, 600)[:, None], np.zeros((1, n_columns))])
    model = KMeans(13, init=X[:13], max_iter=8, tol=0, metric="cosine").fit(rows)
    np.testing.assert_allclose(
        model.cluster_centers_, oracle.lloyd(unit, unit[:13], 8, on_sphere=True), atol=1e-13
    )
    gaps = np.r_[1 - unit @ model.cluster_centers_.T, np.ones((1, 13))]
    np.testing.assert_allclose(model.transform(rows), gaps, atol=1e-13)
    np.testing.assert_array_equal(model.labels_, gaps.argmin(axis=1))
    assert model.inertia_ == pytest.approx(gaps.min(axis=1).sum()) == -model.score(rows)
    assert KMeans(13, metric="cosine", random_state=0).fit(rows).inertia_ < 1.2 * model.inertia_


@pytest.mark.parametrize("store", [np.asarray, csr_array, lambda X: X.astype(np.float32)])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_trials"), [(47, 2, 1), (1025, 9, 4), (2100, 70, 5), (500, 3, 20)]
)
def test_seeding_is_greedy_kmeans_plus_plus(store, n_rows, n_columns, n_trials):
    X = (lumpy(n_rows, n_columns) + 1000).astype(np.float32).astype(float)
    weights = np.random.default_rng(1).integers(0, 3, n_rows)
    centres, seeds = kmeans_plusplus(
        store(X), 9, sample_weight=weights, random_state=5, n_local_trials=n_trials
    )
    np.testing.assert_array_equal(seeds, oracle.plus_plus(X, 9, 5, n_trials, weights))
    np.testing.assert_array_equal(centres, X[seeds])


def test_seeds_are_distinct_rows_with_weight():
    seeds = kmeans_plusplus(np.ones((10, 2)), 5, sample_weight=np.arange(10) % 2, random_state=0)[1]
    assert sorted(seeds) == [1, 3, 5, 7, 9]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_minibatches_come_close_to_lloyd(store, metric):
    X = store(lumpy(5000, 6))
    full, mini = (kind(8, random_state=0, metric=metric).fit(X) for kind in (KMeans, MiniBatchKMeans))
    assert mini.inertia_ < 1.1 * full.inertia_
    np.testing.assert_array_equal(mini.predict(X), mini.labels_)


def test_partial_fit_keeps_running_means():
    X, weights = lumpy(900, 2) + 100 * (np.arange(900) % 3)[:, None], np.arange(900) % 4
    model = MiniBatchKMeans(3, init=X[:3])
    for batch in np.split(np.arange(900), 9):
        model.partial_fit(X[batch], sample_weight=weights[batch])
    means = [np.average(X[c::3], axis=0, weights=weights[c::3]) for c in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, means)


def test_minibatch_centres_never_jump_to_rows_of_zero_weight():
    X, weights = np.r_[lumpy(300, 2), np.full((300, 2), 1e6)], np.repeat([1.0, 0.0], 300)
    model = MiniBatchKMeans(8, reassignment_ratio=0.9, random_state=0)
    for fit in (model.fit, model.partial_fit):
        assert np.abs(fit(X, sample_weight=weights).cluster_centers_).max() < 100


def test_overwritten_centres_are_checked():
    model = KMeans(2, random_state=0).fit(lumpy(20, 3))
    model.cluster_centers_ = np.zeros((2, 2))
    with pytest.raises(ValueError, match="cluster_centers_"):
        model.predict(lumpy(20, 3))
