"""GaussianMixture and BayesianGaussianMixture."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from oracles import mixture as oracle
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._gaussian import FORMS
from fastml._runtime.counters import counting
from fastml.mixture import BayesianGaussianMixture, GaussianMixture

each_form = pytest.mark.parametrize("form", FORMS)
each_kind = pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(n=300, d=4, k=3, apart=2.0):
    rng = np.random.default_rng(0)
    labels = np.arange(n) % k
    return apart * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d)), labels


@each_form
@pytest.mark.parametrize(("n", "d", "apart"), [(300, 4, 1), (3000, 9, 0.7), (3000, 9, 1e7)])
def test_an_iteration_is_the_textbook_one(form, n, d, apart):
    X, _ = blobs(n, d, apart=apart)
    model = GaussianMixture(3, covariance_type=form, max_iter=0, random_state=0, warm_start=True).fit(X)
    expected = oracle.em_step(X, form, model.weights_, model.means_, model.covariances_, 1e-6)
    model.set_params(max_iter=1).fit(X)
    for got, value in zip((model.weights_, model.means_, model.covariances_), expected, strict=True):
        assert_allclose(got, value, rtol=1e-10, atol=1e-11)


@each_form
@each_kind
def test_the_bound_never_falls(kind, form):
    model = kind(n_components=5, covariance_type=form, tol=0, max_iter=40, reg_covar=0, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        bounds = model.fit(blobs()[0]).lower_bounds_
    assert np.diff(bounds).min() > -1e-12 * abs(bounds[-1])


@each_form
@pytest.mark.parametrize("init", ["kmeans", "random"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GaussianMixture", {}),
        ("BayesianGaussianMixture", {}),
        ("BayesianGaussianMixture", {"weight_concentration_prior_type": "dirichlet_distribution"}),
    ],
)
def test_it_follows_scikit_learn(name, options, init, form):
    X, _ = blobs()
    options = options | {"covariance_type": form, "init_params": init, "max_iter": 15, "random_state": 0}
    ours, theirs = (
        getattr(m, name)(n_components=4, **options).fit(X) for m in (fastml.mixture, sklearn.mixture)
    )
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_"):
            assert_allclose(
                getattr(ours, attribute), np.squeeze(value), rtol=1e-7, atol=1e-9, err_msg=attribute
            )
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


def test_old_faithful(data_dir):
    X = np.load(data_dir / "old_faithful.npz")["X"]
    model = GaussianMixture(2, tol=1e-10, random_state=0).fit(X)
    assert model.score(X) * len(X) == pytest.approx(-1130.264, abs=1e-3)
    assert model.bic(X) == pytest.approx(2322.192, abs=1e-2)
    sparse = BayesianGaussianMixture(
        n_components=6, weight_concentration_prior=1e-3, max_iter=500, random_state=0
    )
    assert (sparse.fit(X).weights_ > 0.02).sum() == 2


@each_form
@each_kind
def test_a_weight_repeats_its_row(kind, form):
    X, _ = blobs()
    weights = np.arange(len(X)) % 4
    first, second = (
        kind(n_components=3, covariance_type=form, random_state=0, warm_start=True) for _ in "12"
    )
    first.fit(X).fit(X, sample_weight=weights)
    second.fit(X).fit(X.repeat(weights, axis=0))
    assert_allclose(first.covariances_, second.covariances_, atol=1e-12)
    assert first.score(X, sample_weight=weights) == pytest.approx(second.score(X.repeat(weights, axis=0)))


@each_form
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 4000), (np.float64, 1.7e12)])
def test_variances_far_from_the_origin(form, dtype, offset):
    X = (blobs(d=2)[0] + offset).astype(dtype)
    expected = oracle.estimates(X, form, np.ones((len(X), 1)), 1e-6)[2]
    for options in ({}, {"means_init": np.zeros((1, 2)), "max_iter": 1}):
        assert_allclose(
            GaussianMixture(covariance_type=form, **options).fit(X).covariances_, expected, rtol=1e-9
        )


@each_form
@each_kind
def test_units_do_not_matter_without_reg_covar(kind, form):
    X, _ = blobs()
    model = kind(n_components=3, covariance_type=form, reg_covar=0, random_state=0)
    expected = model.fit(X).predict_proba(X)
    for unit in (2.0**-200, 2.0**200):
        assert_allclose(model.fit(X * unit).predict_proba(X * unit), expected, atol=1e-9)


@each_kind
@pytest.mark.parametrize("form", ["full", "tied"])
@pytest.mark.parametrize("n", [100, 40_000])
def test_a_column_of_totals_in_large_units(kind, form, n):
    parts, labels = blobs(n, 3, 2, apart=20)
    X = np.c_[parts, parts.sum(axis=1)] * 1e6
    model = kind(n_components=2, covariance_type=form, random_state=0).fit(X)
    assert model.converged_
    assert len(set(zip(model.predict(X), labels, strict=True))) == 2
    assert np.isfinite(model.sample(5)[0]).all()


@each_form
@each_kind
def test_collapsed_and_empty_components(kind, form):
    X = np.repeat([[1e15, 3.0, 7.0], [-2e15 / 3, 5.0, 7.0]], 20, axis=0)
    model = kind(n_components=4, covariance_type=form, random_state=0).fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    with pytest.raises(ValueError, match="reg_covar"):
        GaussianMixture(2, covariance_type=form, reg_covar=0).fit(X)


@each_form
def test_samples_have_the_fitted_moments(form):
    model = GaussianMixture(3, covariance_type=form, random_state=0).fit(
        blobs()[0] @ np.triu(np.ones((4, 4)))
    )
    X, labels = model.sample(30_000)
    got = oracle.estimates(X, form, np.eye(3)[labels])
    for value, expected in zip(got, (model.weights_, model.means_, model.covariances_), strict=True):
        assert_allclose(value, expected, atol=0.2)


@each_form
def test_shards_and_threads_do_not_change_a_bit(form):
    X, _ = blobs(20_000, 10, apart=0.6)
    model = GaussianMixture(3, covariance_type=form, max_iter=4, tol=0, random_state=0)
    with fastml.thread_limit(1), counting() as work:
        expected = model.fit(X).covariances_
    assert_array_equal(model.fit(X).covariances_, expected)
    assert work["gaussian densities"] == 4 * 3 * len(X)


def test_units_that_reg_covar_drowns_get_a_warning():
    X = 1e-6 * np.random.default_rng(0).standard_normal((50, 2))
    with pytest.warns(UserWarning, match="exceeds every variance"):
        GaussianMixture(2, random_state=0).fit(X)
