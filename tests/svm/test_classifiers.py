"""Classes, weights, kernels that the user supplies, probabilities and the search for C and gamma."""

import numpy as np
import pytest
import sklearn.svm
from oracles.svm import coupled_probabilities, decisions, kernel_matrix
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit

from fastml.svm import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM


def blobs(n=300, k=3, gap=1.5, d=4):
    rng = np.random.default_rng(0)
    y = rng.integers(k, size=n)
    return rng.normal(size=(n, d)) + gap * rng.normal(size=(k, d))[y], y


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("k", [2, 4])
def test_attributes_have_the_layout_of_scikit_learn(kind, k):
    X, y = blobs(80, k, gap=0.7)
    ours, theirs = (make(tol=1e-7).fit(X, y) for make in (kind, getattr(sklearn.svm, kind.__name__)))
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3, err_msg=name)
    method = "decision_function" if hasattr(ours, "decision_function") else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X + 0.1), getattr(theirs, method)(X + 0.1), atol=1e-4)


def test_digits_match_scikit_learn():
    X, y = load_digits(return_X_y=True)
    ours, theirs = SVC().fit(X[:1200], y[:1200]), sklearn.svm.SVC().fit(X[:1200], y[:1200])
    assert np.mean(ours.predict(X) == theirs.predict(X)) > 0.998


def test_tied_votes_go_to_the_first_class_unless_broken():
    model = SVC(kernel="linear").fit(np.eye(3), [0, 1, 2])
    model.intercept_ = np.array([1.0, -2.0, 4.0])  # 0 beats 1, 2 beats 0, and 1 beats 2 by the most
    assert model.predict(np.zeros((1, 3))) == 0
    assert model.set_params(break_ties=True).predict(np.zeros((1, 3))) == 1


def test_support_points_at_the_callers_rows():
    X, y = blobs()
    weights = np.arange(len(X)) % 3
    model = SVC().fit(X, y, sample_weight=weights)
    np.testing.assert_array_equal(X[model.support_], model.support_vectors_)
    assert weights[model.support_].all()


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), NuSVC(nu=0.2), SVC(probability=True, random_state=0)]
)
def test_a_class_of_no_weight_is_never_predicted(model):
    X, y = blobs(k=4, gap=4)
    model.fit(X, y, sample_weight=y % 2)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert set(model.predict(X)) == {1, 3}
    assert model.score(X[y % 2 == 1], y[y % 2 == 1]) > 0.98


@pytest.mark.parametrize("model", [SVC(tol=1e-7, class_weight="balanced"), SVR(tol=1e-7)])
def test_weights_equal_repeats_in_gamma_too(model):
    X, y = blobs(100)
    weights = np.where(np.abs(X).max(axis=1) > 3, 6, 1)
    method = getattr(model, "decision_function", model.predict)
    model.fit(X, y, sample_weight=weights)
    weighted = method(X)
    model.fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(weighted, method(X), atol=1e-5)


@pytest.mark.parametrize("way", ["precomputed", "matrices", "compiled"])
def test_a_given_kernel_equals_the_built_in_one(way):
    X, y = blobs(500)
    expected = SVC(gamma=0.2, tol=1e-6, decision_function_shape="ovo").fit(X, y).decision_function(X[:70])
    kernel = {"precomputed": way, "matrices": lambda A, B: kernel_matrix(A, B, "rbf", 0.2)}.get(way)
    if way == "compiled":
        kernel = pytest.importorskip("numba").njit(lambda a, b: np.exp(-0.2 * ((a - b) ** 2).sum()))
    X = kernel_matrix(X, X, "rbf", 0.2) if way == "precomputed" else X
    model = SVC(kernel=kernel, tol=1e-6, decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose(model.decision_function(X[:70]), expected, atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.parametrize("name", ["support_", "n_support_", "dual_coef_", "intercept_", "probA_", "classes_"])
def test_attributes_that_disagree_are_refused(kernel, name):
    X, y = blobs(60)
    X = X @ X.T if kernel == "precomputed" else X
    model = SVC(kernel=kernel, probability=True).fit(X, y)
    model.predict(X)
    setattr(model, name, getattr(model, name)[:-1])
    with pytest.raises(ValueError, match="altered"):
        model.predict(X)


def test_support_outside_a_precomputed_kernel_is_refused():
    X, y = blobs(60)
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    model.support_ = model.support_ + 60
    with pytest.raises(ValueError, match="outside"):
        model.predict(X @ X.T)


@pytest.mark.kernel
@pytest.mark.parametrize("k", [2, 3, 7])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_probabilities_couple_the_pairs_and_decide_predict(k, kind):
    X, y = blobs(259, k, gap=0.8)
    model = kind(gamma=0.2, probability=True, class_weight="balanced", random_state=0).fit(X, y)
    values = decisions(model, X) * (-1 if k == 2 else 1)
    first_wins = 1 / (1 + np.exp(model.probA_ * values + model.probB_))
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(
        probabilities, [coupled_probabilities(row, k) for row in first_wins], atol=1e-4
    )
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(axis=1))


def test_probabilities_are_calibrated_on_held_out_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    truth = 1 / (1 + np.exp(-2 * X[:, 0]))
    y = rng.random(len(X)) < truth
    overfitted = SVC(C=100, gamma=1.0, probability=True, random_state=0).fit(X[:600], y[:600])
    assert log_loss(y[600:], overfitted.predict_proba(X[600:])) < np.log(2)
    model = SVC(kernel="linear", probability=True, random_state=0).fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).max() < 0.1
    model.fit(X, y, sample_weight=np.where(y, 4, 1))
    assert np.abs(model.predict_proba(X)[:, 1] - 4 * truth / (1 + 3 * truth)).max() < 0.12


def test_probability_leaves_the_machines_as_they_are():
    X, y = blobs(700)
    np.testing.assert_array_equal(SVC(probability=True).fit(X, y).dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize(
    ("cv", "scoring"), [(None, None), (GroupKFold(3), "f1_macro"), (TimeSeriesSplit(3), "balanced_accuracy")]
)
def test_search_scores_equal_those_of_separate_fits(cv, scoring):
    X, y = blobs(400, gap=0.8)
    groups = np.arange(len(X)) % 7 if isinstance(cv, GroupKFold) else None
    Cs, gammas = [0.1, 1, 30], [0.03, 0.5]
    search = SVCCV(Cs=Cs, gammas=gammas, cv=cv, scoring=scoring, tol=1e-7).fit(X, y, groups=groups)
    grid = GridSearchCV(SVC(tol=1e-7), {"C": Cs, "gamma": gammas}, cv=cv, scoring=scoring).fit(
        X, y, groups=groups
    )
    np.testing.assert_allclose(search.scores_.mean(axis=2).ravel(), grid.cv_results_["mean_test_score"])
    assert {"C": search.C_, "gamma": search.gamma_} == grid.best_params_
    np.testing.assert_array_equal(search.dual_coef_, grid.best_estimator_.dual_coef_)


def test_search_without_a_gamma():
    X, y = blobs(150)
    linear, given = SVCCV(Cs=3, kernel="linear").fit(X, y), SVCCV(Cs=3, kernel="precomputed").fit(X @ X.T, y)
    assert linear.scores_.shape == (3, 1, 5)
    np.testing.assert_allclose(linear.scores_, given.scores_)


@pytest.mark.parametrize("bad", [{"Cs": [1, -1]}, {"gammas": []}, {"cv": []}, {"scoring": "nonsense"}])
def test_search_refuses_a_bad_grid(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SVCCV(**bad).fit(*blobs(60))
