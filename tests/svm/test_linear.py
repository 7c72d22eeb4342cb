"""The linear machines reach the optimum of their objectives, by whichever method is chosen."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from oracles.svm import linear_objective, linear_optimum
from sklearn.exceptions import ConvergenceWarning

from fastml import thread_limit
from fastml.svm import LinearSVC, LinearSVR, _linear_solvers, l1_min_c

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("error")]
LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]


def problem(n, d, density=1.0, k=2):
    rng = np.random.default_rng(n + d)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density) / np.sqrt(d * density)
    y = X @ rng.normal(size=d) + 0.5 + 0.3 * rng.normal(size=n)
    return X, y, y.argsort().argsort() * k // n


def objective_and_optimum(loss, X, y, labels, form=np.asarray, C=2.0):
    weights = np.random.default_rng(0).integers(0, 3, len(y)) + 0.0
    if "hinge" in loss:
        model, targets = LinearSVC(loss=loss, C=C, intercept_scaling=2), 2.0 * labels - 1
    else:
        model, targets = LinearSVR(loss=loss, C=C, intercept_scaling=2, epsilon=0.2), y
    model.fit(form(X), targets, sample_weight=weights)
    w, kept = np.append(model.coef_, model.intercept_ / 2), weights > 0
    terms = np.column_stack([X, np.full(len(y), 2)])[kept], targets[kept], C * weights[kept], loss, 0.2
    return linear_objective(w, *terms), linear_optimum(*terms)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n", "d"), [(9, 1), (300, 7), (300, 47), (200, 48), (250, 110), (60, 400)])
@pytest.mark.parametrize(
    ("form", "density"), [(np.asarray, 1), (np.float32, 1), (scipy.sparse.csr_array, 0.2)]
)
def test_optimum(loss, n, d, form, density):
    objective, optimum = objective_and_optimum(loss, *problem(n, d, density), form)
    assert objective == pytest.approx(optimum, rel=2e-4, abs=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("density", [0.1, 1])
def test_newton_alone(monkeypatch, loss, direct, density):
    monkeypatch.setattr(_linear_solvers.LinearTask, "_method", lambda *_: (0, direct))
    objective, optimum = objective_and_optimum(loss, *problem(250, 110, density))
    assert objective == pytest.approx(optimum, rel=2e-4, abs=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_unscaled_features_converge(loss):
    X, y, labels = problem(2000, 5)
    raw = X * [1, 1e2, 1e4, 1e6, 1] + [0, 0, 1e4, 1e6, 0]
    model, target = (LinearSVC(loss=loss), labels) if "hinge" in loss else (LinearSVR(loss=loss), y)
    assert model.fit(raw, target).score(raw, target) > model.fit(X, target).score(X, target) - 0.01


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}, {"loss": "hinge"}]
)
@pytest.mark.parametrize("k", [2, 4])
def test_classes_and_their_weights_match_scikit_learn(options, k):
    X, _, labels = problem(200, 12, k=k)
    options = options | {
        "tol": 1e-8,
        "max_iter": 100_000,
        "class_weight": {0: 3},
        "C": 0.5,
        "random_state": 0,
    }
    ours, theirs = LinearSVC(**options).fit(X, labels), sklearn.svm.LinearSVC(**options).fit(X, labels)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("n", "d", "density", "C"), [(300, 20, 1, 1), (500, 800, 0.01, 1), (40, 300, 0.05, 900)]
)
def test_l1_slopes_balance_the_penalty_in_any_units(n, d, density, C, form):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n, d)) * (rng.random((n, d)) < density)
    X, signs = Z * np.logspace(-2, 4, d), np.where(Z @ rng.normal(size=d) + rng.normal(size=n) > 0, 1, -1)
    weights = rng.integers(0, 3, n)
    model = LinearSVC("l1", C=C, intercept_scaling=2).fit(form(X), signs, weights)
    slacks = np.maximum(1 - signs * model.decision_function(X), 0)
    pulls = 2 * C * (weights * signs * slacks) @ np.c_[X, np.full(n, 2)]
    w = np.r_[model.coef_[0], model.intercept_]
    assert np.where(w == 0, abs(pulls) - 1, abs(pulls - np.sign(w))).max() < 0.06


def test_l1_min_c_is_where_the_first_coefficient_appears():
    X, _, labels = problem(200, 12, k=3)
    C = l1_min_c(X, labels, fit_intercept=False)
    below, above = (
        LinearSVC("l1", C=C * factor, fit_intercept=False).fit(X, labels) for factor in (0.99, 1.01)
    )
    assert not below.coef_.any()
    assert above.coef_.any()
    np.testing.assert_allclose(above.decision_function(X), above.sparsify().decision_function(X))
    assert isinstance(above.densify().coef_, np.ndarray)


@pytest.mark.parametrize("k", [2, 4])
def test_threads_do_not_change_the_bits(k):
    X, _, labels = problem(2000, 120, k=k)
    with thread_limit(1):
        alone = LinearSVC().fit(X, labels)
    np.testing.assert_array_equal(LinearSVC().fit(X, labels).coef_, alone.coef_)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}, {"loss": "hinge"}]
)
def test_running_out_of_iterations_warns(options):
    X, _, labels = problem(300, 20)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert LinearSVC(max_iter=1, **options).fit(X, labels).n_iter_ == 1
