"""A fit makes at most one copy of the data, whatever its layout."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles.least_squares import exact_ridge

from fastml import naive_bayes, thread_limit
from fastml._least_squares import wide
from fastml._moments import gather
from fastml._runtime import memory
from fastml.decomposition import PCA, _products
from fastml.density import HistogramDensity
from fastml.discriminant_analysis import LinearDiscriminantAnalysis, _whitening
from fastml.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor, Ridge, RidgeCV
from fastml.mixture import DirichletProcessMixture
from fastml.neighbors import KernelDensity


def awkward(n, d, dtype=np.float64):
    """Fortran order, a column far from 0, and some weights of 0."""
    X = np.random.default_rng(0).random((d, n)).astype(dtype).T
    X[:, -1] += 4096
    return X, (X[:, 0] > 0.5) * 1, (np.arange(n) % 50 > 0) * 1.0


def copies_made(model, X, *arguments):
    tracemalloc.start()
    try:
        with thread_limit(1):
            model.fit(X, *arguments)
        return tracemalloc.get_traced_memory()[1] / (X.shape[0] * X.shape[1] * X.dtype.itemsize)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("model", [LogisticRegression, PoissonRegressor])
def test_generalised_models(model, dtype):
    assert copies_made(model(), *awkward(20_000, 150, dtype)) < 1.5


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("model", [LinearRegression, Ridge, RidgeCV])
def test_wide_least_squares_in_panels(model, dtype, monkeypatch):
    X, y, weights = awkward(500, 10_000, dtype)
    expected = model().fit(X, y, weights).coef_
    monkeypatch.setattr(wide, "MOST_COPIED", 0)
    monkeypatch.setattr(wide, "PANEL_VALUES", 70_000)
    found = model()
    assert copies_made(found, X, y, weights) < 1.9
    assert_allclose(found.coef_, expected, atol=1e-12)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-12), RidgeCV([1e-12])], ids=repr)
@pytest.mark.parametrize("fault", ["timestamp", "twins", "repeats"])
def test_ill_conditioned_sparse_rows_are_not_densified(model, fault, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6000)) * (rng.random((40, 6000)) < 0.02)
    X[1] = X[0] * (1 + 1e-6 * rng.normal(size=6000))
    if fault != "twins":
        X[:, 77] = 1.7e9 + 1e8 * rng.random(40).round(1)
    if fault == "repeats":
        X[5] = X[4]
    y = rng.normal(size=40)
    expected = model.fit(X, y).coef_
    monkeypatch.setattr(wide, "PANEL_VALUES", 10_000)
    assert copies_made(model, scipy.sparse.csr_array(X), y) < 0.7
    assert_allclose(
        model.coef_, expected, rtol=1e-5, atol=1e-7 * abs(expected).max() * (fault == "twins") + 1e-9
    )
    assert_allclose(model.predict(X)[6:], y[6:], atol=1e-6)


def test_panels_reach_the_exact_solution(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-9, 10, (6, 70)) * 2.0 ** rng.choice([0, 0, 0, -20], 70), rng.normal(size=6)
    X[:, 50:52] *= 2.0**40
    expected = np.hstack(exact_ridge(X, y, 0.5))[1:]
    monkeypatch.setattr(wide, "PANEL_VALUES", 1)
    assert_allclose(Ridge(0.5).fit(scipy.sparse.csr_array(X), y).coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("model", "name"), [(LinearDiscriminantAnalysis(), "coef_"), (PCA(3), "components_")]
)
def test_wide_projections(model, name, dtype, monkeypatch):
    X, y, _ = awkward(100, 20_000, dtype)
    expected = getattr(model.fit(X, y), name)
    monkeypatch.setattr(_whitening, "PANEL_VALUES", 70_000)
    monkeypatch.setattr(_products, "MOST_COPIED", 140_000)
    monkeypatch.setattr(gather, "WIDEST_PASS", 700)
    assert copies_made(model, X, y) < 0.8
    assert_allclose(getattr(model, name), expected, atol=1e-8 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize(
    "model", [naive_bayes.MultinomialNB, naive_bayes.BernoulliNB, naive_bayes.CategoricalNB]
)
def test_counts_with_weights_of_zero(model, monkeypatch):
    X, y, weights = awkward(20_000, 50, np.float32)
    X, weights[:3000] = np.floor(3 * X % 3), 0
    X[0, 0], X[-1, 1] = 9, 5
    monkeypatch.setattr(naive_bayes._base, "BLOCK_VALUES", 50_000)
    found, kept = model(), weights > 0
    assert copies_made(found, X, y, weights) < 1.4
    assert_allclose(found.predict_proba(X[:50]), model().fit(X[kept], y[kept]).predict_proba(X[:50]))


@pytest.mark.parametrize(
    "model",
    [
        HistogramDensity(),
        KernelDensity(),
        DirichletProcessMixture(n_sweeps=1, n_split_merge=0, random_state=0),
    ],
    ids=repr,
)
def test_densities_hold_one_wide_copy_of_float32(model):
    assert copies_made(model, np.random.default_rng(0).random((60_000, 30), np.float32)) < 3


def test_working_set_that_cannot_fit_is_refused(monkeypatch):
    X, y, _ = awkward(20_000, 300)
    monkeypatch.setattr(memory, "ALWAYS_FITS", 1 << 20)
    monkeypatch.setattr(memory, "available_memory", lambda: 1 << 20)
    with pytest.raises(MemoryError, match="working set"):
        Lasso(1e-9).fit(X, y)
