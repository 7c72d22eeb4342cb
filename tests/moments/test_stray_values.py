"""A sentinel among real values does not set the scale of any default of fastml's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastml._moments.bulk import strays
from fastml.density import HistogramDensity
from fastml.hmm import GaussianHMM
from fastml.mixture import DirichletProcessMixture
from fastml.neighbors import KernelDensity

LABELS = np.repeat([0, 1, 2], 60)
CLEAN = np.random.default_rng(0).normal(size=(180, 2)) + np.array([[0, 0], [10, 0], [0, 10]])[LABELS]
SENTINELS = pytest.mark.parametrize(
    "far",
    [[[1e9, 3]], [[-1e15, 1]], [[9.97e36, 9.97e36]], [[1e9, 1e9]] * 12],
    ids=["1e9", "1e15", "fill", "many"],
)


def test_strays_lie_beyond_a_gap():
    rng = np.random.default_rng(0)
    column = np.append(rng.normal(size=200), [np.nan, 9999, 1e8, -1e9])
    assert_array_equal(np.flatnonzero(strays(column)), [201, 202, 203])
    assert_array_equal(strays(1.7e9 + column / 1000), strays(column))
    for usual in (
        rng.lognormal(size=500),
        np.arange(100) // 95,
        np.ones(5),
        column[:200] + 1e6 * (np.arange(200) < 70),
    ):
        assert strays(usual) is None


@SENTINELS
def test_dirichlet_process(far):
    model = DirichletProcessMixture(n_sweeps=30, random_state=0).fit(np.vstack([far, CLEAN]))
    assert_allclose(model.covariance_prior_, np.cov(CLEAN.T))
    assert adjusted_rand_score(LABELS, model.labels_[len(far) :]) == 1
    assert adjusted_rand_score(LABELS, model.predict(CLEAN)) == 1


def test_a_column_that_varies_only_beside_strays_still_counts():
    X = np.column_stack([np.append(CLEAN[:, 0], [1e9] * 20), np.append(np.zeros(180), [50, -50] * 10)])
    model = DirichletProcessMixture(n_sweeps=5, random_state=0).fit(X)
    assert np.diff(model.score_samples([[0, 0], [0, 50]])) < -1


@SENTINELS
@pytest.mark.parametrize("form", ["diag", "full"])
def test_hidden_markov_variances(far, form):
    model = GaussianHMM(4, form, random_state=0).fit(np.vstack([CLEAN, far]))
    variances = model.covars_[model.predict(CLEAN)[::60]].diagonal(0, 1, 2)
    assert_allclose(variances, CLEAN.reshape(3, 60, 2).var(axis=1), rtol=1e-6)


@SENTINELS
@pytest.mark.parametrize(
    "model", [HistogramDensity(), KernelDensity(bandwidth="scott")], ids=["bins", "kernels"]
)
def test_scotts_rule(far, model):
    expected, X = model.fit(CLEAN).score(CLEAN) / 180, np.vstack([CLEAN, far])
    assert model.fit(X).score(CLEAN) / 180 == pytest.approx(expected, abs=0.15)
    assert np.isfinite(model.score_samples(far)).all()
    weights = 1 + np.arange(len(X)) % 3
    repeated = model.fit(X.repeat(weights, axis=0)).score_samples(X)
    assert_allclose(model.fit(X, sample_weight=weights).score_samples(X), repeated)
