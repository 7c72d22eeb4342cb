"""A fit makes at most one copy of the data, whatever its layout."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml import thread_limit
from fastml._least_squares import wide
from fastml._runtime import memory
from fastml.discriminant_analysis import LinearDiscriminantAnalysis, _linear, _whitening
from fastml.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor, Ridge, RidgeCV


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
        return tracemalloc.get_traced_memory()[1] / X.nbytes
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


def test_wide_discriminant_analysis(monkeypatch):
    X, y, _ = awkward(200, 20_000)
    expected = LinearDiscriminantAnalysis().fit(X, y).coef_
    for module in (_linear, _whitening):
        monkeypatch.setattr(module, "PANEL_VALUES", 70_000)
    found = LinearDiscriminantAnalysis()
    assert copies_made(found, X, y) < 1.5
    assert_allclose(found.coef_, expected, atol=1e-12)


def test_working_set_that_cannot_fit_is_refused(monkeypatch):
    X, y, _ = awkward(20_000, 300)
    monkeypatch.setattr(memory, "ALWAYS_FITS", 1 << 20)
    monkeypatch.setattr(memory, "available_memory", lambda: 1 << 20)
    with pytest.raises(MemoryError, match="working set"):
        Lasso(1e-9).fit(X, y)
