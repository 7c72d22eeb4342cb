import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression

from fastml.ensemble import GradientBoostingClassifier as Classifier
from fastml.ensemble import GradientBoostingRegressor as Regressor

SMALL = {"n_estimators": 8, "min_samples_leaf": 25, "random_state": 0}


def problem(n=601):
    """X is exact in float32, which scikit-learn rounds to."""
    rng = np.random.default_rng(n)
    X = (rng.normal(size=(n, 4)) * 64).round() / 64
    return X, X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 2] + 0.5 * rng.normal(size=n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "absolute_error"},
        {"loss": "huber", "alpha": 0.7},
        {"loss": "quantile", "alpha": 0.8},
        {"init": "zero", "max_leaf_nodes": 5},
        {"init": LinearRegression(), "ccp_alpha": 0.01},
        {"min_impurity_decrease": 0.02, "min_weight_fraction_leaf": 0.1},
        {"n_iter_no_change": 2, "tol": 0.05, "n_estimators": 60},
    ],
)
def test_same_regression_as_scikit_learn(settings):
    X, y, w = problem()
    ours = Regressor(**SMALL | settings).fit(X, y, w)
    theirs = sklearn.ensemble.GradientBoostingRegressor(**SMALL | settings).fit(X, y, w)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (2, {}),
        (2, {"loss": "exponential"}),
        (3, {}),
        (3, {"init": LogisticRegression()}),
        (2, {"n_iter_no_change": 1}),
    ],
)
def test_same_classification_as_scikit_learn(n_classes, settings):
    X, y, w = problem()
    y = np.digitize(y, [0, 0.8][: n_classes - 1])
    ours = Classifier(**SMALL | settings).fit(X, y, w)
    theirs = sklearn.ensemble.GradientBoostingClassifier(**SMALL | settings).fit(X, y, w)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert_allclose([*ours.staged_decision_function(X)], [*theirs.staged_decision_function(X)], atol=1e-5)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)


def test_timestamps_and_an_offset_target():
    x = 1.7e9 + np.arange(60.0)[:, None]
    y = 1.7e9 + (np.arange(60) >= 20)
    assert_allclose(Regressor(learning_rate=1, n_estimators=1).fit(x, y).predict(x), y, rtol=0, atol=1e-6)


def test_the_members_add_up_to_the_prediction():
    X, y, _ = problem()
    model = Regressor(loss="huber", subsample=0.5, **SMALL).fit(X, y)
    assert_allclose(
        model.predict(X), model.init_.predict(X) + 0.1 * sum(tree.predict(X) for (tree,) in model)
    )
    assert_array_equal(model.apply(X).T, [tree.apply(X) for (tree,) in model])


def test_in_bag_and_out_of_bag_losses_cover_every_row():
    X, y, _ = problem(600)
    model = Regressor(subsample=0.25, **SMALL).fit(X, y)
    errors = [np.mean((y - predicted) ** 2) for predicted in model.staged_predict(X)]
    assert_allclose(0.25 * model.train_score_ + 0.75 * model.oob_scores_, errors)
    assert model.estimators_[3, 0].tree_.n_node_samples[0] == 150
    assert (model.oob_improvement_ > 0).all()


def test_a_warm_start_continues_the_same_fit():
    X, y, _ = problem()
    model = Classifier(subsample=0.5, max_features=2, warm_start=True, **SMALL)
    whole = clone(model).set_params(n_estimators=12).fit(X, y > 0)
    model.fit(X, y > 0).set_params(n_estimators=12).fit(X, y > 0)
    assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
    assert_array_equal(model.oob_improvement_, whole.oob_improvement_)


def test_a_new_learning_rate_leaves_earlier_stages_alone():
    X, y, _ = problem()
    model = Regressor(warm_start=True, **SMALL).fit(X, y)
    before = model.predict(X)
    model.set_params(n_estimators=9, learning_rate=0.5).fit(X, y)
    assert_allclose(model.predict(X), before + 0.5 * model.estimators_[8, 0].predict(X))


def test_a_monitor_can_predict_and_stop():
    X, y, _ = problem()
    seen = []

    def monitor(stage, model, variables):
        seen.append(model.predict(X))
        return stage == 2

    model = Regressor(**SMALL).fit(X, y, monitor=monitor)
    assert_array_equal(seen, [*model.staged_predict(X)])
    assert model.n_estimators_ == len(model.train_score_) == 3


def test_sparse_rows_with_early_stopping_equal_dense_ones():
    X, y, w = problem()
    X[abs(X) < 0.7], w[::5] = 0, 0
    model = Regressor(n_iter_no_change=2, subsample=0.8, **SMALL)
    want = clone(model).fit(X, y, w).predict(X)
    assert_allclose(model.fit(scipy.sparse.csc_array(X), y, w).predict(scipy.sparse.coo_array(X)), want)


def test_categories_and_missing_values():
    frame = pd.DataFrame({"wood": pd.Categorical(["ash", "elm", "fir", "oak"] * 10)})
    frame["x"] = np.where(np.arange(40) < 20, np.nan, 1)
    y = np.tile([1, 0, 1, 0], 10) + 2 * (np.arange(40) < 20)
    assert_allclose(
        Regressor(n_estimators=1, learning_rate=1, max_depth=2).fit(frame, y).predict(frame), y, atol=1e-12
    )
