"""Stochastic descent takes the steps of its definition."""

import numpy as np
import pytest
from oracles.glm import descend
from scipy.sparse import csr_array
from sklearn import linear_model as reference
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.linear_model import SGDClassifier, SGDRegressor
from fastml.linear_model._sgd_descent import LOSSES

pytestmark = pytest.mark.filterwarnings("error")
IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 2}
RATES = {
    "constant": lambda t: 0.01,
    "invscaling": lambda t: 0.01 / t**0.5,
    "optimal": lambda t: 1 / (0.05 * (0.05**-0.75 + t - 1)),
}


def problem(n=270, d=11, k=2):
    """X, which is exact in float32, a number per row, a class, and a weight."""
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.5)).astype(float)
    scores = X[:, :k] + 0.3 * rng.normal(size=(n, k))
    return X, scores[:, 0] + 1, scores.argmax(axis=1), rng.uniform(0.5, 1.5, n)


def theta_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


@pytest.mark.kernel
@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss(loss):
    X, _, y, weights = problem(60)
    model = SGDClassifier(loss, alpha=0.05, learning_rate="constant", **IN_ORDER).fit(
        X, y, sample_weight=weights
    )
    expected = descend(X, 2.0 * y - 1, weights, loss, RATES["constant"], 0, 0.05, 1, 2, False)[-1]
    np.testing.assert_allclose(theta_of(model)[0], expected, atol=1e-12)


@pytest.mark.kernel
@pytest.mark.parametrize("form", [np.asarray, np.float32, csr_array])
@pytest.mark.parametrize("batch_size", [1, 7, 260])
@pytest.mark.parametrize(("schedule", "l1_ratio"), [("constant", 1), ("invscaling", 0), ("optimal", 0.3)])
def test_schedules_penalties_batches_and_averages(schedule, l1_ratio, batch_size, form):
    X, y, _, weights = problem()
    model = SGDRegressor(
        "huber", penalty="elasticnet", alpha=0.05, l1_ratio=l1_ratio, power_t=0.5, **IN_ORDER
    )
    model.set_params(learning_rate=schedule, batch_size=batch_size)
    l1, l2 = 0.05 * l1_ratio, 0.05 * (1 - l1_ratio)
    iterates = descend(X, y, weights, "huber", RATES[schedule], l1, l2, batch_size, 2, form is csr_array)
    for average, expected in [(False, iterates[-1]), (3, iterates[2:].mean(axis=0)), (10**6, iterates[-1])]:
        model.set_params(average=average).fit(form(X), y, sample_weight=weights)
        np.testing.assert_allclose(theta_of(model)[0], expected, atol=1e-10)
        assert model.t_ == len(iterates) + 1


@pytest.mark.parametrize("schedule", ["optimal", "pa1", "pa2"])
def test_several_classes_take_scikit_learns_steps(schedule):
    X, _, y, weights = problem(k=4)
    settings = IN_ORDER | {"learning_rate": schedule, "class_weight": {1: 2}, "alpha": 0.01}
    expected = reference.SGDClassifier(**settings).fit(X, y, sample_weight=weights)
    got = SGDClassifier(**settings).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(theta_of(got), theta_of(expected), atol=1e-9)


@pytest.mark.parametrize("average", [False, True, 150])
def test_partial_fits_make_one_epoch(average):
    X, _, y, _ = problem(k=3)
    model = SGDClassifier("log_loss", average=average, **IN_ORDER | {"max_iter": 1})
    expected = theta_of(clone(model).fit(X, y))
    for rows in (slice(0, 1), slice(1, 100), slice(100, 200), slice(200, None)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    np.testing.assert_allclose(theta_of(model), expected, atol=1e-9)
    with pytest.raises(ValueError, match="not among"):
        model.partial_fit(X, y + 1)


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True}, {"learning_rate": "adaptive"}])
def test_stopping_does_not_depend_on_threads(settings):
    X, _, y, _ = problem(900, k=5)
    model = SGDClassifier("log_loss", alpha=1e-3, random_state=0, **settings)
    expected = theta_of(model.fit(X, y))
    assert model.n_iter_no_change < model.n_iter_ < 200
    assert model.score(X, y) > 0.6
    with fastml.thread_limit(1):
        np.testing.assert_array_equal(theta_of(model.fit(X, y)), expected)


def test_held_out_rows_are_not_learnt_from():
    X, y, _, _ = problem(200)
    model = SGDRegressor(early_stopping=True, validation_fraction=0.25, random_state=0).fit(X, y)
    assert model.t_ == 150 * model.n_iter_ + 1
    assert model.score(X, y) > 0.7


def test_unscaled_features_do_not_blow_up():
    X, y, _, _ = problem()
    with pytest.warns(ConvergenceWarning, match="Standardise"):
        model = SGDRegressor(random_state=0).fit(1000 * X, y)
    assert np.abs(model.predict(1000 * X)).max() < 100


def test_running_out_of_epochs_and_overflow_are_reported():
    X, y, _, _ = problem()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SGDRegressor(max_iter=2).fit(X, y)
    with pytest.raises(ValueError, match="overflowed"):
        SGDRegressor().fit(X, 1e300 * y)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_are_scikit_learns(loss, k):
    X, _, y, _ = problem(k=k)
    expected = reference.SGDClassifier(loss, alpha=0.01, **IN_ORDER).fit(X, y).predict_proba(X)
    got = SGDClassifier(loss, alpha=0.01, **IN_ORDER).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(got, expected, atol=1e-9)
