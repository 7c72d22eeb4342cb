from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.clustering import cost_after_best_swap, medoid_cost
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fastml._distance.resolve import resolve
from fastml._runtime.counters import counting
from fastml.cluster import KMedoids
from fastml.cluster._swaps import Candidates

pytestmark = pytest.mark.kernel


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def assert_no_swap_helps(model, D, weights=None):
    cost = medoid_cost(D, model.medoid_indices_, weights)
    assert model.inertia_ == pytest.approx(cost, rel=1e-9, abs=1e-12)
    assert cost_after_best_swap(D, model.medoid_indices_, weights) >= cost * (1 - 1e-9)
    assert_array_equal(model.labels_, D[:, model.medoid_indices_].argmin(axis=1))


@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 5), (15, 2), (32, 1), (33, 4), (300, 3), (401, 60)])
@pytest.mark.parametrize("d", [2, 31, 33])
@pytest.mark.parametrize("init", ["k-medoids++", "random"])
def test_no_swap_helps(n, k, d, init):
    X = normal(n, d)
    assert_no_swap_helps(KMedoids(k, init=init, random_state=0).fit(X), cdist(X, X))


@pytest.mark.parametrize(
    "metric",
    [
        "cityblock",
        "chebyshev",
        "sqeuclidean",
        "cosine",
        "canberra",
        "seuclidean",
        lambda a, b: max(a - b) ** 2,
    ],
)
def test_any_metric_with_weights(metric):
    X, weights = normal(70, 3), np.arange(70) % 4 * 1.5
    parameters = {"V": [1, 2, 3]} if metric == "seuclidean" else {}
    model = KMedoids(4, metric=metric, metric_params=parameters, random_state=0).fit(X, sample_weight=weights)
    D = cdist(X, X, metric, **parameters)
    assert_no_swap_helps(model, D, weights)
    assert weights[model.medoid_indices_].all()
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), D[:, model.medoid_indices_], atol=1e-12)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precomputed_need_not_be_symmetric(dtype):
    D = np.random.default_rng(0).integers(1, 50, (203, 203)).astype(dtype)  # full of ties
    model = KMedoids(7, metric="precomputed", random_state=0).fit(D)
    assert_no_swap_helps(model, D.astype(float))
    assert_array_equal(model.predict(D[:9]), model.labels_[:9])
    for bad, cause in ((-D, "Negative"), (D[1:], "square")):
        with pytest.raises(ValueError, match=cause):
            model.fit(bad)


@pytest.mark.parametrize("d", [2, 40])
def test_timestamps_reach_the_optimum(d):
    X = normal(45, d) + 10 * (np.arange(45) % 3)[:, None] + 1.7e9
    best = cdist(X, X)[:, list(combinations(range(45), 3))].min(axis=2).sum(axis=0).min()
    assert KMedoids(3, random_state=0).fit(X).inertia_ == pytest.approx(best, rel=1e-12)


def test_outliers_do_not_drown_the_other_swaps():
    X = np.vstack([normal(200, 2), [[1e25, 0], [0, -1e30]]])
    for seed in range(5):
        assert_no_swap_helps(KMedoids(6, init="random", random_state=seed).fit(X), cdist(X, X))


def test_sampling_comes_close_and_keeps_a_heavy_row():
    X, weights = normal(3000, 2), np.r_[np.ones(2999), 1e5]
    whole = KMedoids(5, random_state=0).fit(X, sample_weight=weights)
    once, often = (
        KMedoids(5, max_samples=300, n_init=n, random_state=0).fit(X, sample_weight=weights) for n in (1, 6)
    )
    assert 2999 in once.medoid_indices_
    assert often.inertia_ <= once.inertia_ < 1.06 * whole.inertia_
    assert often.inertia_ == pytest.approx(-often.score(X, sample_weight=weights))


def test_given_medoids():
    X = normal(100, 2)
    assert_array_equal(KMedoids(3, init=[9, 2, 5], max_iter=0).fit(X).medoid_indices_, [2, 5, 9])
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KMedoids(3, init=[9, 2, 5], max_iter=1).fit(X)
    for init in ([1, 1, 2], [0, 1, 100], [0.5, 1, 2], [0, 1]):
        with pytest.raises(ValueError, match="init"):
            KMedoids(3, init=init).fit(X)


def test_too_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMedoids(4, random_state=0).fit(np.repeat([[0.0], [1]], 20, axis=0))
    assert model.inertia_ == 0
    assert len(set(model.medoid_indices_)) == 4


def test_overflowing_distances_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        KMedoids(2, metric="sqeuclidean").fit(normal(20, 2) * 1e170)


def test_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="max_samples"):
        KMedoids(metric="canberra", max_samples=None).fit(np.zeros((3_000_000, 1)))


SPREADS = {
    "plain": lambda X: X,
    "float32 far out": lambda X: (X + 1000).astype(np.float32),
    "heavy tails": lambda X: X / normal(len(X), 1, 1) ** 4,
    "tight clusters": lambda X: X + 1e7 * (np.arange(len(X)) % 3)[:, None],
    "tiny": lambda X: X * 1e-60,
    "copies": lambda X: X[np.arange(len(X)) % 9],
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
@pytest.mark.parametrize("d", [3, 65])
def test_floors_never_exceed_the_distances(spread, metric, d):
    X = SPREADS[spread](normal(101, d))
    table = Candidates(resolve(metric, {}, X), X, np.arange(101), None)
    codes = table.words.view(np.uint16).reshape(4, 128, 16, 2).transpose(1, 0, 3, 2).reshape(128, 128)
    floors = (codes[:101, :101].astype(np.int32) << 13 | 1 << 29).view(np.float32)
    D = cdist(X, X, metric)
    assert (floors <= D * table.factor + 2.0**-63).all()
    assert np.median(floors[D > 0] / (D[D > 0] * table.factor)) > 0.995
    assert_no_swap_helps(KMedoids(5, metric=metric, random_state=0).fit(X), D)


@pytest.mark.parametrize("d", [2, 64])
def test_floors_spare_most_distances_and_decide_nothing(d):
    X = normal(1500, d)
    with counting() as work:
        model = KMedoids(12, random_state=0).fit(X)
    assert work["exact distances"] < 0.05 * len(X) ** 2
    given = KMedoids(12, metric="precomputed", random_state=0).fit(cdist(X, X))
    assert_array_equal(given.medoid_indices_, model.medoid_indices_)
