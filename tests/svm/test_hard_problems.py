"""Raw, degenerate and ill-conditioned data: each fit is right, or says what to do."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from oracles.svm import decisions, kkt_violation
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml.svm import SVC, SVR, NuSVC, OneClassSVM

pytestmark = pytest.mark.filterwarnings("error")
EPOCH = 1.7e9


def blobs(n=300, d=2, gap=2.0, k=2):
    y = np.arange(n) % k
    return np.random.default_rng(0).normal(size=(n, d)) + gap * y[:, None], y


def test_hard_margin_is_two_over_the_norm_of_w():
    X, y = blobs(gap=7)
    model = SVC(kernel="linear", C=np.inf, tol=1e-8).fit(X, y)
    norm = np.linalg.norm(model.coef_)
    along = X @ model.coef_[0] / norm
    assert along[y == 1].min() - along[y == 0].max() == pytest.approx(2 / norm, rel=1e-7)
    assert abs(model.duality_gap_[0]) < 1e-6


@pytest.mark.parametrize("n", [40, 600])
def test_hard_margin_warns_of_inseparable_data(n):
    with pytest.warns(ConvergenceWarning, match="not separable"):
        model = SVC(kernel="linear", C=np.inf).fit(*blobs(n, gap=1))
    assert model.fit_status_ == 1
    assert model.n_iter_[0] < 200_000


@pytest.mark.parametrize("n", [60, 1000])
def test_unscaled_linear_problem_converges(n):
    rng = np.random.default_rng(0)
    X, y = rng.random((n, 3)) * [2e4, 80, 1e3], rng.integers(2, size=n)
    model = SVC(kernel="linear").fit(X, y)
    assert kkt_violation(model, X, y) < 2e-3


def test_unscaled_polynomial_problem_converges_or_warns():
    rng = np.random.default_rng(0)
    X, y = rng.random((400, 3)) * [2e5, 80, 1e4], rng.integers(2, size=400)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = SVC(kernel="poly", gamma=1.0).fit(X, y)
    assert "Scale the features" in str(caught[0].message) if caught else kkt_violation(model, X, y) < 1e-3
    assert model.n_iter_[0] < 500_000


@pytest.mark.parametrize("C", [1, 1e6])
def test_duplicate_rows_with_opposite_labels(C):
    X, y = blobs(200)
    X, y = np.vstack([X, X[:80]]), np.append(y, 1 - y[:80])
    assert kkt_violation(SVC(C=C, gamma=0.5).fit(X, y), X, y) <= 1e-3


def test_indefinite_kernel_reaches_a_stationary_point():
    X, y = blobs(500)
    assert kkt_violation(SVC(kernel="sigmoid", gamma=2.0, coef0=-1, C=100).fit(X, y), X, y) <= 1e-3


def test_nu_too_small_for_any_margin_warns():
    with pytest.warns(ConvergenceWarning, match="raise nu"):
        NuSVC(kernel="linear", nu=0.05).fit(*blobs(gap=0.2))


def test_max_iter_and_an_impossible_tol_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        assert SVC(max_iter=7).fit(*blobs()).n_iter_[0] == 7
    with pytest.warns(ConvergenceWarning, match="Raise tol"):
        assert SVC(tol=1e-300).fit(*blobs()).kkt_violation_[0] < 1e-12


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_timestamp_column_changes_nothing(kernel, form):
    X, y = blobs(600, d=12, gap=0.7, k=3)
    X = np.round(X * 64) / 64
    moved = form(X + EPOCH * np.eye(12)[0])
    model = SVC(kernel=kernel, gamma=0.1, tol=1e-6, decision_function_shape="ovo")
    expected = clone(model).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(moved, y).decision_function(moved), expected, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("distance", [300, EPOCH])
def test_clusters_far_apart(form, distance):
    X, y = blobs(800, d=12, gap=0.7)
    X[500:] += distance
    model = SVC(gamma=0.1).fit(form(X), y)
    assert kkt_violation(model, X, y) <= 1e-3
    np.testing.assert_allclose(model.decision_function(form(X)), decisions(model, X)[:, 0], atol=1e-4)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_units_do_not_matter(unit, kernel):
    X, y = blobs(600, d=12, gap=0.7)
    expected = SVC(kernel=kernel).fit(X, y).decision_function(X)
    np.testing.assert_allclose(
        SVC(kernel=kernel).fit(X * unit, y).decision_function(X * unit), expected, atol=0.02
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e5, 0), (1, EPOCH)])
def test_regression_in_any_units(unit, origin):
    X, _ = blobs(500)
    y = np.sin(X[:, 0]) + X[:, 1]
    model = SVR(C=unit, epsilon=unit / 10).fit(X, y * unit + origin)
    np.testing.assert_allclose((model.predict(X) - origin) / unit, SVR().fit(X, y).predict(X), atol=0.02)


@pytest.mark.parametrize("weight", [1, 1e-6])
def test_one_class_rejects_at_most_nu(weight):
    X, _ = blobs(1000, d=10)
    model = OneClassSVM(nu=0.02, gamma=0.3).fit(X, sample_weight=np.full(1000, weight))
    assert np.mean(model.predict(X) == -1) <= 0.02 <= len(model.support_) / 1000
    assert (model.predict(X + 30) == -1).all()


def test_queries_far_beyond_the_training_rows():
    X, y = blobs(900, d=12, gap=0.5)
    queries = X[:40] * np.logspace(0, 30, 40)[:, None]
    for kernel in ("rbf", "poly"):
        model = SVC(kernel=kernel, gamma=0.05, C=0.1).fit(X, y)
        np.testing.assert_allclose(
            model.decision_function(queries), decisions(model, queries)[:, 0], 1e-9, 1e-4
        )


def test_predictions_at_the_boundary_follow_double_precision():
    X, y = blobs(900, d=30, gap=0.3)
    model = SVC(gamma=0.03).fit(X, y)
    values = decisions(model, X)[:, 0]
    low, high = X[values < 0][:50], X[values > 0][:50]
    for _ in range(30):
        middle = (low + high) / 2
        above = decisions(model, middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert not model.predict(low).any()
    assert model.predict(high).all()
    assert (model.decision_function(high) > 0).all()


def test_cache_size_bounds_the_memory():
    X, y = blobs(4000, d=160, gap=0.3)
    tracemalloc.start()
    SVC(cache_size=4).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20 + 2 * X.nbytes + 25e6 < 4 * len(X) ** 2


def test_very_wide_sparse_rows():
    X, y = blobs(400, d=4)
    rows, columns = np.nonzero(X)
    wide = scipy.sparse.csr_array((X[rows, columns], (rows, columns * 5_000_000)), (400, 20_000_000))
    expected = SVC(gamma=0.3).fit(X, y).decision_function(X)
    np.testing.assert_allclose(SVC(gamma=0.3).fit(wide, y).decision_function(wide), expected, atol=5e-3)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_variance_beyond_double_precision_is_refused(unit):
    X, y = blobs()
    with pytest.raises(ValueError, match="Scale X"):
        SVC().fit(X * unit, y)


@pytest.mark.parametrize("value", [0, 0.1, 3.3])
def test_constant_rows_give_the_larger_class(value):
    y = np.arange(300) % 3 > 0
    assert SVC().fit(np.full((300, 7), value), y).predict(np.full((1, 7), value))


@pytest.mark.parametrize(("kernel", "distance"), [("poly", 300), ("linear", 1e6)])
def test_an_outlier_does_not_lower_C(kernel, distance):
    X, y = blobs(600, d=3, gap=1)
    X[1] *= distance
    model = SVC(kernel=kernel, gamma=0.3, coef0=1, C=100).fit(X, y)
    assert np.abs(model.dual_coef_).max() == 100
    assert kkt_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("container", [np.array, list, scipy.sparse.coo_array])
@pytest.mark.parametrize("model", [SVC(tol=1e-6), SVR(tol=1e-6), OneClassSVM(tol=1e-6)], ids=repr)
def test_a_plain_kernel_function_stays_within_the_cache(model, container, monkeypatch):
    X, sizes = np.random.default_rng(0).normal(size=(500, 3)), []
    y = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])

    def kernel(A, B):
        A, B = (rows.toarray() if scipy.sparse.issparse(rows) else np.array(rows) for rows in (A, B))
        sizes.append(len(A) * len(B))
        return np.exp(-np.square(A[:, None] - B).sum(axis=2))

    monkeypatch.setattr("fastml.svm._expansion.SLAB_BYTES", 1)
    found = clone(model).set_params(kernel=kernel, cache_size=0.5).fit(container(X), y)
    method = "predict" if isinstance(model, SVR) else "decision_function"
    expected = getattr(clone(model).set_params(gamma=1).fit(X, y), method)(X)
    np.testing.assert_allclose(getattr(found, method)(container(X)), expected, atol=1e-4)
    assert 8 * max(sizes) <= 0.5 * 2**20
