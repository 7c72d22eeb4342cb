import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.density import LOG_KERNELS, log_kernel_mass, log_kernel_sums
from scipy.spatial.distance import cdist
from scipy.stats import chisquare

from fastml._runtime.counters import counting
from fastml.neighbors import KernelDensity

pytestmark = pytest.mark.kernel
each_kernel = pytest.mark.parametrize("kernel", LOG_KERNELS)


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def exact(X, Q, kernel, h, weights=None, p=2):
    sums = log_kernel_sums(cdist(Q, X, "minkowski", p=p), kernel, h, weights)
    return sums - log_kernel_mass(kernel, h, X.shape[1], p)


def plane(half_width, n=300):
    """The midpoints of a square grid, and the area of a cell."""
    axis = (np.arange(n) + 0.5) / n * 2 * half_width - half_width
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2), (2 * half_width / n) ** 2


@each_kernel
@pytest.mark.parametrize(
    ("n", "d", "h"),
    [(1, 1, 2), (17, 3, 2), (256, 2, 1), (257, 9, 4), (6000, 1, 0.3), (6000, 2, 1), (4000, 20, 6)],
)
def test_matches_the_definition(kernel, n, d, h):
    X, Q = normal(n, d), normal(35, d, 1) * np.linspace(0.2, 3, 35)[:, None]
    for weights in (None, np.random.default_rng(2).integers(1, 5, n) * (np.arange(n) % 5 != 1) / 7):
        model = KernelDensity(kernel=kernel, bandwidth=h).fit(X, sample_weight=weights)
        scores = model.score_samples(Q)
        assert_allclose(scores, exact(X, Q, kernel, h, weights), rtol=1e-11, atol=1e-11)
        assert_array_equal(model.score_samples(Q[20:21]), scores[20:21])


@each_kernel
@pytest.mark.parametrize("p", [1, 3, np.inf])
def test_other_norms(kernel, p):
    X, Q = normal(900, 3), normal(20, 3, 1)
    model = KernelDensity(kernel=kernel, metric="minkowski", metric_params={"p": p}).fit(X)
    assert_allclose(model.score_samples(Q), exact(X, Q, kernel, 1, p=p), rtol=1e-10)


@each_kernel
@pytest.mark.parametrize("metric", ["canberra", lambda a, b: abs(a - b).sum() ** 0.5])
def test_metrics_without_boxes(kernel, metric):
    X, Q, weights = normal(261, 3), normal(4, 3, 1), 1.0 + np.arange(261)
    model = KernelDensity(kernel=kernel, metric=metric, bandwidth=1.7).fit(X, sample_weight=weights)
    expected = log_kernel_sums(cdist(Q, X, metric), kernel, 1.7, weights) - log_kernel_mass(kernel, 1.7, 3)
    assert_allclose(model.score_samples(Q), expected, rtol=1e-10)
    with pytest.raises(NotImplementedError):
        model.sample()


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize(("d", "h", "spread"), [(12, 0.2, 1), (2, 0.01, 1e4), (24, 1e-3, 1)])
def test_far_into_the_tails(kernel, d, h, spread):
    X, Q = normal(3000, d), normal(40, d, 1) * spread
    scores = KernelDensity(kernel=kernel, bandwidth=h).fit(X).score_samples(Q)
    assert_allclose(scores, exact(X, Q, kernel, h), rtol=1e-12)


@each_kernel
@pytest.mark.parametrize("d", [1, 2, 3, 4, 7, 30])
def test_mass_is_one_in_any_dimension(kernel, d):
    peak = KernelDensity(kernel=kernel, bandwidth=0.7).fit(np.zeros((1, d))).score_samples(np.zeros((1, d)))
    assert peak[0] == pytest.approx(-log_kernel_mass(kernel, 0.7, d), abs=1e-9)


@pytest.mark.parametrize("kernel", LOG_KERNELS)
@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        ("euclidean", None),
        ("chebyshev", None),
        ("minkowski", {"p": 1.5, "w": [4, 1]}),
        ("mahalanobis", {"V": [[0.5, 0.3], [0.3, 0.4]]}),
    ],
)
def test_density_integrates_to_one_and_samples_follow_it(kernel, metric, parameters):
    h = {"gaussian": 0.5, "exponential": 0.25}.get(kernel, 2)
    model = KernelDensity(kernel=kernel, bandwidth=h, metric=metric, metric_params=parameters)
    model.fit([[-0.5, 0.25], [0.75, 0.5]], sample_weight=[1, 3])
    points, area = plane(3, 240)
    masses = np.exp(model.score_samples(points)) * area
    assert masses.sum() == pytest.approx(1, abs=0.01)
    options = {"bins": 6, "range": [(-3, 3)] * 2}
    expected = np.histogramdd(points, weights=masses, **options)[0]
    assert_allclose(np.histogramdd(model.sample(40_000, 0), **options)[0] / 40_000, expected, atol=0.008)


@each_kernel
@pytest.mark.parametrize("h", [0.3, 4])
def test_on_the_sphere(kernel, h):
    heights, longitudes = plane(1, 200)[0].T
    points = np.column_stack([np.arcsin(heights), np.pi * longitudes])  # cells of equal area
    X = np.array([[0.3, 3.0], [-0.2, -1.0], [0.1, 0.5]])
    model = KernelDensity(kernel=kernel, bandwidth=h, metric="haversine").fit(X)
    scores = model.score_samples(points)
    masses = np.exp(scores) * 4 * np.pi / len(points)
    assert masses.sum() == pytest.approx(1, abs=0.01)
    gaps = np.sin((points[:, None] - X) / 2) ** 2
    angles = 2 * np.arcsin(np.sqrt(gaps[..., 0] + np.cos(points[:, :1]) * np.cos(X[:, 0]) * gaps[..., 1]))
    heights = np.exp(log_kernel_sums(angles, kernel, h))
    assert_allclose(masses / masses.sum(), heights / heights.sum(), rtol=1e-9, atol=1e-15)
    options = {"bins": 4, "range": [(-np.pi / 2, np.pi / 2), (-np.pi, np.pi)]}
    expected = np.histogramdd(points, weights=masses, **options)[0]
    assert_allclose(np.histogramdd(model.sample(40_000, 0), **options)[0] / 40_000, expected, atol=0.01)


def test_rows_are_drawn_by_weight():
    model = KernelDensity(bandwidth=1e-3).fit([[0], [1], [2], [3]], sample_weight=[1, 0, 2, 5])
    counts = np.bincount(model.sample(8000, 0).round().astype(int).ravel())
    assert counts[1] == 0
    assert chisquare(counts[[0, 2, 3]], [1000, 2000, 5000]).pvalue > 1e-3


@each_kernel
@pytest.mark.parametrize(("atol", "rtol"), [(0, 1e-3), (1e-4, 0), (0, 0.3)])
def test_tolerances_hold(kernel, atol, rtol):
    X, Q = normal(8000, 2), 2 * normal(60, 2, 1)
    scores = KernelDensity(kernel=kernel, bandwidth=0.2, atol=atol, rtol=rtol).fit(X).score_samples(Q)
    assert_allclose(np.exp(scores), np.exp(exact(X, Q, kernel, 0.2)), rtol=rtol + 1e-10, atol=atol)


def test_cells_are_pruned():
    X, shares = np.random.default_rng(0).random((40_000, 2)), []
    for options in (
        {"bandwidth": 0.01},
        {"bandwidth": 0.01, "rtol": 0.01},
        {"kernel": "epanechnikov", "bandwidth": 0.6},
    ):
        with counting() as work:
            KernelDensity(**options).fit(X).score_samples(X[:50])
        shares.append(work["rows scanned"] / (50 * len(X)))
    assert shares[1] < shares[0] < 0.08
    assert shares[2] < 0.15


def test_top_hat_excludes_its_edge():
    X = np.array([[3.0, 4], [1, 1], [0, 0]])
    for h, n_inside in ((5, 2), (np.nextafter(5, 6), 3), (2**0.5, 1), (np.nextafter(2**0.5, 2), 2)):
        density = np.exp(KernelDensity(kernel="tophat", bandwidth=h).fit(X).score([[0, 0]]))
        assert density == pytest.approx(n_inside / 3 / (np.pi * h * h))


@each_kernel
@pytest.mark.parametrize(("unit", "origin"), [(1, 2.0**31), (2.0**-600, 0), (2.0**600, 0)])
def test_origin_and_units(kernel, unit, origin):
    X, Q = np.round(normal(2000, 2) * 1024) / 1024, np.round(normal(20, 2, 1) * 1024) / 1024
    model = KernelDensity(kernel=kernel, bandwidth="scott")
    expected = model.fit(X).score_samples(Q) - 2 * np.log(unit)
    assert_allclose(model.fit(X * unit + origin).score_samples(Q * unit + origin), expected, rtol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).tree_.data, X * unit + origin)


def test_rules_follow_the_scale_and_the_weights():
    X = normal(400, 1) / 100
    scott = X.std(ddof=1) * 400**-0.2
    assert KernelDensity(bandwidth="scott").fit(X).bandwidth_ == pytest.approx(scott)
    assert KernelDensity(bandwidth="silverman").fit(X).bandwidth_ == pytest.approx(scott * 0.75**-0.2)
    assert KernelDensity(bandwidth="scott", kernel="tophat").fit(X).bandwidth_ == pytest.approx(
        scott * 3**0.5
    )
    model = KernelDensity(bandwidth="scott")
    assert model.fit(X, sample_weight=np.full(400, 1 / 400)).bandwidth_ == pytest.approx(scott)
    assert model.fit(np.ones((5, 2))).bandwidth_ > 0


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis"])
def test_weights_repeat_rows(metric):
    X, weights = normal(90, 2) * [1, 30], np.arange(90) % 4
    model = KernelDensity(bandwidth="scott", metric=metric)
    expected = model.fit(X.repeat(weights, axis=0)).score_samples(X)
    assert_allclose(model.fit(X, sample_weight=weights).score_samples(X), expected, rtol=1e-10)


def test_undefined_distances_are_refused():
    with pytest.raises(ValueError, match="NaN"):
        KernelDensity(metric=lambda a, b: np.nan).fit(normal(3, 2)).score([[0, 0]])


def test_metric_that_ignores_a_column_is_refused():
    with pytest.raises(ValueError, match="metric_params"):
        KernelDensity(metric="minkowski", metric_params={"w": [1, 0]}).fit(normal(9, 2))
