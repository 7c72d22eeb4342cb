import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from fastml.ensemble import AdaBoostClassifier, AdaBoostRegressor
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor


def problem(n=500):
    rng = np.random.default_rng(n)
    X = (rng.normal(size=(n, 4)) * 64).round() / 64
    return X, X[:, 0] + np.sin(2 * X[:, 1]) * X[:, 2] + 0.5 * rng.normal(size=n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize(
    "base",
    [
        None,
        sklearn.tree.DecisionTreeClassifier(max_depth=2, class_weight={"a": 1.2}),
        LogisticRegression(C=1e3),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_same_classification_as_scikit_learn(base, n_classes):
    X, y, w = problem()
    y, settings = np.array(list("cab"))[np.digitize(y, [0, 0.8][: n_classes - 1])], {"n_estimators": 6}
    ours = AdaBoostClassifier(base, learning_rate=0.7, **settings).fit(X, y, w)
    theirs = sklearn.ensemble.AdaBoostClassifier(base, learning_rate=0.7, **settings).fit(X, y, w)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    for method in ("decision_function", "predict_proba", "staged_decision_function", "staged_predict_proba"):
        assert_allclose([*getattr(ours, method)(X)], [*getattr(theirs, method)(X)], atol=1e-12)
    assert_array_equal(ours.predict(X), theirs.predict(X))


class OwnFit(DecisionTreeClassifier):
    """A subclass, and so fitted like any other estimator."""


def test_shared_ranks_give_the_trees_of_separate_fits():
    X, y, w = problem()
    w[::4] = 0
    shared, separate = (
        AdaBoostClassifier(kind(max_depth=2), n_estimators=8).fit(X, y > 0, w)
        for kind in (DecisionTreeClassifier, OwnFit)
    )
    assert_allclose(shared.decision_function(X[w > 0]), separate.decision_function(X[w > 0]))
    assert_allclose(shared.feature_importances_, separate.feature_importances_)


@pytest.mark.parametrize("base", [None, LinearRegression()])
@pytest.mark.parametrize(
    ("loss", "formula"), [("linear", abs), ("square", np.square), ("exponential", lambda e: 1 - np.exp(-e))]
)
def test_regression_follows_druckers_rules(base, loss, formula):
    X, y, w = problem()
    model = AdaBoostRegressor(base, n_estimators=7, learning_rate=0.5, loss=loss, random_state=0).fit(X, y, w)
    predictions = np.array([member.predict(X) for member in model])
    for predicted, say in zip(predictions, model.estimator_weights_, strict=True):
        losses = formula(abs(predicted - y) / abs(predicted - y).max())
        error = np.average(losses, weights=w)
        assert_allclose(say, 0.5 * np.log((1 - error) / error))
        w = w * (error / (1 - error)) ** (0.5 * (1 - losses))
    for stop, got in enumerate(model.staged_predict(X), 1):
        weights = model.estimator_weights_[:stop]
        assert_array_equal(
            got, np.quantile(predictions[:stop], 0.5, axis=0, weights=weights, method="inverted_cdf")
        )
    assert_array_equal(model.predict(X), got)


def test_regression_draws_rows_by_weight():
    y, w = np.repeat([0.0, 1, 1e9], 3000), np.repeat([3, 1, 0], 3000)
    model = AdaBoostRegressor(DecisionTreeRegressor(), n_estimators=1, random_state=0).fit(
        np.zeros((9000, 1)), y, w
    )
    assert abs(model.predict([[0]])[0] - 0.25) < 0.02


def test_a_large_learning_rate_overflows_nothing():
    X, y, _ = problem()
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite(AdaBoostClassifier(learning_rate=1e3).fit(X, y > 0).predict_proba(X)).all()
        assert np.isfinite(AdaBoostRegressor(learning_rate=1e3).fit(X, y).predict(X)).all()


def test_a_perfect_member_ends_the_fit():
    frame = pd.DataFrame({"wood": pd.Categorical(["ash", "elm", "fir", "oak"] * 5)})
    model = AdaBoostClassifier().fit(frame, [1, 0, 1, 0] * 5)
    assert len(model) == 1
    assert_array_equal(model.predict(frame[:4]), [1, 0, 1, 0])


def test_unfit_members_are_refused():
    X, y, _ = problem()
    with pytest.raises(ValueError, match="sample_weight"):
        AdaBoostClassifier(KNeighborsClassifier()).fit(X, y > 0)
    with pytest.raises(ValueError, match="max_depth"):
        AdaBoostClassifier(DecisionTreeClassifier(max_depth=-1)).fit(X, y > 0)
    with pytest.raises(ValueError, match="worse than random"):
        AdaBoostClassifier().fit(np.zeros((4, 1)), [0, 1, 0, 1])
