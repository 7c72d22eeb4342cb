"""Closed-form cross-validation against refitting."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import least_squares as oracle
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, ShuffleSplit

from fastml.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV

ALPHAS = [1e-3, 1.0, 30.0]


def regression(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < 0.6)
    X[1] = X[0]
    return X, X[:, :2] + rng.normal(0, [0.01, 3], (n, 2)), np.r_[1, 2, rng.integers(0, 4, n - 2)] + 0.0


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(30, 4), (12, 12), (14, 70)])
def test_leave_one_out(shape, form, intercept):
    X, Y, weights = regression(*shape)
    expected = np.stack([oracle.left_out_predictions(X, Y, a, weights, intercept) for a in ALPHAS], axis=2)
    model = RidgeCV(ALPHAS, fit_intercept=intercept, store_cv_results=True, scoring="r2")
    assert_allclose(model.fit(form(X), Y, weights).cv_results_, expected, atol=1e-7)
    squares = (expected - Y[:, :, None]) ** 2 * weights[:, None, None]
    model.set_params(scoring=None, alpha_per_target=True).fit(form(X), Y, weights)
    assert_allclose(model.cv_results_, squares, atol=1e-6)
    assert_allclose(model.alpha_, np.take(ALPHAS, squares.sum(axis=0).argmin(axis=1)))
    assert_allclose(
        model.coef_, Ridge(model.alpha_, fit_intercept=intercept).fit(X, Y, weights).coef_, atol=1e-9
    )


def test_leave_one_out_with_columns_of_very_different_units():
    X, Y, _ = regression(25, 3)
    X, y = X * [1e-3, 1e9, 1] + [0, 1.7e9, 0], Y[:, 0]
    fits = [oracle.exact_ridge(np.delete(X, i, 0), np.delete(y, i), 1e-6) for i in range(25)]
    expected = (np.einsum("ij,ij->i", fits, np.c_[np.ones(25), X]) - y) ** 2
    assert_allclose(RidgeCV([1e-6], store_cv_results=True).fit(X, y).cv_results_[:, 0], expected, rtol=1e-8)


@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, test_size=0.3, random_state=0), GroupKFold(2)])
@pytest.mark.parametrize("shape", [(60, 4), (30, 70)])
@pytest.mark.parametrize(
    ("search", "plain", "scoring"),
    [
        (RidgeCV, Ridge, None),
        (RidgeCV, Ridge, "neg_mean_absolute_error"),
        (RidgeClassifierCV, RidgeClassifier, None),
    ],
)
def test_folds_agree_with_a_grid_search(search, plain, scoring, shape, cv):
    X, Y, weights = regression(*shape)
    y = Y if search is RidgeCV else Y[:, 0] > 0.5
    groups = np.arange(len(X)) % 5 if isinstance(cv, GroupKFold) else None
    grid = GridSearchCV(plain(), {"alpha": ALPHAS}, cv=cv, scoring=scoring)
    grid.fit(X, y, sample_weight=weights, groups=groups)
    model = search(ALPHAS, cv=cv, scoring=scoring).fit(X, y, weights, groups=groups)
    assert (model.alpha_, model.best_score_) == pytest.approx((grid.best_params_["alpha"], grid.best_score_))
    assert_allclose(model.coef_, grid.best_estimator_.coef_)


def test_folds_of_one_row_are_scored_by_their_squared_error():
    X, Y, _ = regression(15, 3)
    assert_allclose(RidgeCV(cv=LeaveOneOut()).fit(X, Y).best_score_, RidgeCV().fit(X, Y).best_score_)


def test_a_scorer_sees_both_of_two_classes():
    X, Y, weights = regression(40, 3)
    y = np.where(Y[:, 1] > 0.5, "yes", "no")
    scores = oracle.left_out_predictions(X, 2.0 * (y == "yes") - 1, 1.0, np.ones_like(weights), True)
    model = RidgeClassifierCV([1.0], scoring="accuracy").fit(X, y)
    assert model.best_score_ == np.mean((scores > 0) == (y == "yes"))
