"""PCA, IncrementalPCA and TruncatedSVD, along each of their routes."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from oracles.decomposition import extended_svd
from scipy.stats import multivariate_normal

from fastml._moments import moments
from fastml._runtime.counters import counting
from fastml.decomposition import PCA, IncrementalPCA, TruncatedSVD, _spectrum
from fastml.decomposition._products import LinearMap


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def planted(n, d, values):
    left = normal(n, len(values))
    return (
        np.linalg.qr(left - left.mean(axis=0))[0] * values @ np.linalg.qr(normal(d, len(values), seed=1))[0].T
    )


@pytest.fixture
def lanczos(monkeypatch):
    monkeypatch.setattr(_spectrum, "EXACT_BONUS", 0)
    with counting() as work:
        yield
    assert work["gram products"]


CORRELATED = normal(400, 6) @ normal(6, 6, seed=1)
HARD = {
    "timestamp": (CORRELATED + np.array([1.7e12, 0, 0, 0, -1e9, 0]), 1e-11),
    "scaled": (CORRELATED * [1e-9, 1e12, 1, 1e-4, 1e6, 1e-15], 1e-11),
    "nearly collinear": (planted(400, 6, np.logspace(0, -9, 6)) + 5, 1e-6),
    "start and end": (
        np.c_[1e7 * CORRELATED[:, :1] + CORRELATED[:, 1:3] + 1.7e9, 1e-6 * CORRELATED[:, 3:]],
        1e-7,
    ),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("k", [2, None])
def test_hard_columns_against_extended_precision(name, form, k):
    X, tolerance = HARD[name]
    values, vectors = extended_svd(X)
    model = PCA(k).fit(form(X))
    assert_allclose(model.singular_values_, values[:k], rtol=tolerance)
    assert_allclose(model.components_, vectors[:k], atol=tolerance)
    assert_allclose(model.noise_variance_, (values[k:] ** 2).mean() / 399 if k else 0, rtol=1e-6)
    assert_allclose(TruncatedSVD(4).fit(form(X)).singular_values_, extended_svd(X, False)[0][:4], rtol=1e-6)


@pytest.mark.parametrize("name", ["timestamp", "scaled"])
def test_hard_columns_when_wide_or_in_batches(name):
    X = HARD[name][0]
    assert_allclose(PCA(4).fit(X[:5]).singular_values_, extended_svd(X[:5])[0][:4], rtol=1e-8)
    model = IncrementalPCA(whiten=True)
    for batch in np.array_split(X, 7):
        model.partial_fit(batch)
    assert_allclose(model.singular_values_, extended_svd(X)[0], rtol=1e-9)
    assert_allclose(np.cov(model.transform(X).T), np.eye(6), atol=1e-8)


def test_float32_far_from_the_origin():
    X = (CORRELATED + 4000).astype(np.float32)
    assert_allclose(PCA().fit(X).singular_values_, extended_svd(X)[0], rtol=1e-6)


@pytest.mark.parametrize("shape", [(60, 9), (9, 60), (1, 4), (4, 1)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fault", ["none", "constant", "repeated", "zero"])
def test_all_components_are_an_orthonormal_basis(shape, form, fault):
    X = normal(*shape) * (fault != "zero")
    if fault == "constant":
        X[:, 0] = 3
    elif fault == "repeated":
        X[:, -1], X[-1] = X[:, 0], X[0]
    model = PCA().fit(form(X))
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(shape)), atol=1e-12)
    assert_allclose(model.singular_values_, np.linalg.svd(X - X.mean(axis=0))[1], atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(form(X))), X, atol=1e-12)


SPECTRA = {
    "flat": np.linspace(1, 0.8, 120),
    "graded": np.logspace(0, -40, 120),
    "low rank": np.array([3.0, 2, 1]),
    "repeated": np.r_[np.full(10, 2.0), np.linspace(1, 0.5, 100)],
}


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("shape", [(300, 150), (150, 300)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_lanczos_is_exact(lanczos, name, shape, form):
    X = planted(*shape, SPECTRA[name])
    model = PCA(12, svd_solver="arpack").fit(form(X))
    expected = np.append(SPECTRA[name], np.zeros(12))[:12]
    assert_allclose(model.singular_values_, expected, rtol=1e-9, atol=1e-12)
    assert_allclose(model.components_ @ model.components_.T, np.eye(12), atol=1e-9)
    assert_allclose(np.linalg.norm(model.transform(X), axis=0), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [(300, 150), (150, 300)])
def test_a_timestamp_beside_sparse_counts(lanczos, shape):
    X = (normal(*shape) > 1.5) * 1.0
    X[:, 5] = 1.7e12 + np.round(1e8 * normal(shape[0], seed=2))
    others = np.delete(X, 5, axis=1)
    basis = np.linalg.qr(np.c_[np.ones(len(X)), X[:, 5] - 1.7e12])[0]
    expected = np.linalg.svd(others - basis @ (basis.T @ others), compute_uv=False)
    model = PCA(4).fit(sp.csr_array(X))
    assert_allclose(model.singular_values_[1:], expected[:3], rtol=1e-7)
    assert model.noise_variance_ == pytest.approx((expected[3:] ** 2).sum() / (len(X) - 1) / 146)


@pytest.mark.parametrize("decay", [0, 0.5, 2])
@pytest.mark.parametrize("k", [2, 10, 40])
def test_an_approximation_is_as_good_as_power_iterations(lanczos, decay, k):
    X = normal(700, 500) / np.arange(1, 501) ** decay
    ours, theirs = (
        kind(k, random_state=0).fit(X) for kind in (TruncatedSVD, sklearn.decomposition.TruncatedSVD)
    )
    assert np.linalg.norm(ours.transform(X)) >= np.linalg.norm(theirs.transform(X)) * (1 - 1e-6)


@pytest.mark.parametrize("name", SPECTRA)
def test_a_few_components_of_a_large_gram_matrix(monkeypatch, name):
    monkeypatch.setattr(_spectrum, "EXACT_BONUS", np.inf)
    model = PCA(12).fit(planted(520, 500, SPECTRA[name]))
    assert_allclose(
        model.singular_values_, np.append(SPECTRA[name], np.zeros(12))[:12], rtol=1e-7, atol=1e-12
    )


def test_a_fit_from_merged_moments():
    merged = moments(CORRELATED[:150]).merge(moments(CORRELATED[150:]))
    model = PCA(0.9)
    model._adopt(_spectrum.spectrum_of(merged, model._n_needed(400, 6)), np.float64)
    assert_allclose(model.components_, PCA(0.9).fit(CORRELATED).components_)


@pytest.mark.parametrize("k", [0, 2, 6])
@pytest.mark.parametrize("whiten", [False, True])
def test_scores_are_gaussian_log_densities(k, whiten):
    model = PCA(k, whiten=whiten).fit(CORRELATED)
    covariance = model.get_covariance()
    assert covariance.trace() == pytest.approx(np.cov(CORRELATED.T).trace())
    assert_allclose(model.get_precision() @ covariance, np.eye(6), atol=1e-9)
    assert_allclose(
        model.score_samples(CORRELATED), multivariate_normal(model.mean_, covariance).logpdf(CORRELATED)
    )


@pytest.mark.parametrize("seed", range(5))
def test_minka_dimension(seed):
    X = normal(60, 12, seed=seed) * np.r_[np.linspace(5, 1, 8), np.ones(4)]
    assert PCA("mle").fit(X).n_components_ == sklearn.decomposition.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize("batch_size", [9, 90])
def test_batches_follow_scikit_learn(batch_size):
    X = normal(200, 30) * np.linspace(3, 1, 30)
    kinds = (IncrementalPCA, sklearn.decomposition.IncrementalPCA)
    ours, theirs = (kind(4, batch_size=batch_size).fit(X) for kind in kinds)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), value, atol=1e-9, err_msg=name)


@pytest.mark.kernel
@pytest.mark.parametrize("k", [1, 3, 4, 9, 17, 33, 70])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (5, 3), (97, 17), (50, 128), (1500, 70)])
def test_linear_maps(n, d, k):
    X, weights, mean = normal(n, d), normal(k, d, seed=1), normal(d, seed=2)
    for x_type, type_, tolerance in (("d", "d", 1e-12), ("f", "d", 1e-5), ("f", "f", 1e-4)):
        linear_map, rows = LinearMap(weights.astype(type_), mean), X.astype(x_type)
        for form in (np.asarray, sp.csr_array):
            assert_allclose(linear_map(form(rows)), (X - mean) @ weights.T, atol=tolerance)
        assert_array_equal(linear_map(rows[-1:]), linear_map(rows)[-1:])
        rows[-1, -1] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            linear_map(rows)


@pytest.mark.parametrize(("offset", "decay"), [(0.3, 0.5), (1000, 0.5), (0, 6)])
def test_float32_never_decides_the_variances(offset, decay):
    X = (planted(1200, 260, 400 / np.arange(1, 201) ** decay) + offset).astype(np.float32)
    _, values, axes = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), full_matrices=False)
    found = _spectrum.decompose(X, 8)
    np.testing.assert_allclose(found.values, values[:8], rtol=1e-9)
    np.testing.assert_allclose(abs(found.vectors), abs(axes[:8]), atol=1e-6)
