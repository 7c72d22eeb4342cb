import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from oracles.boosting import best_newton_gain, features_on_paths, newton_gain, rows_of_nodes
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss

from fastml import thread_limit
from fastml._runtime.counters import counting
from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor
from fastml.ensemble import _binning

EPOCH = 1.7e9


def problem(n, d=5, missing=0.0):
    rng = np.random.default_rng(n + d)
    X = rng.normal(size=(n, d))
    y = X[:, 0] + np.sin(2 * X[:, d // 2]) * X[:, -1] + 0.5 * rng.normal(size=n)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


@pytest.mark.kernel
@pytest.mark.parametrize(("l2", "min_rows", "max_leaves"), [(0, 1, 12), (3.0, 7, 9), (0, 15, None)])
@pytest.mark.parametrize("d", [1, 3, 17])
def test_every_split_has_the_gain_of_an_exhaustive_search(d, l2, min_rows, max_leaves):
    X, y = problem(300, d, missing=0.1)
    X, y, w = X.round(1), y > 0, np.random.default_rng(0).uniform(0.5, 3, 300)
    model = Classifier(max_iter=2, l2_regularization=l2, min_samples_leaf=min_rows, max_leaf_nodes=max_leaves)
    p = expit(next(model.fit(X, y, w).staged_decision_function(X)))
    g, h, tree = w * (p - y), w * p * (1 - p), model.trees_[1][0]
    masks = rows_of_nodes(tree, X)
    best = np.array([best_newton_gain(X[rows], g[rows], h[rows], l2, min_rows) for rows in masks])
    for node, rows in enumerate(masks):
        if tree.is_leaf[node]:
            assert_allclose(tree.value[node].item(), -0.1 * g[rows].sum() / (h[rows].sum() + l2), rtol=1e-9)
        else:
            assert_allclose(newton_gain(g[rows], h[rows], masks[node + 1][rows], l2), best[node], rtol=1e-8)
    assert_array_equal(tree.n_node_samples, masks.sum(axis=1))
    assert tree.n_leaves == max_leaves or best[tree.is_leaf].max() < 1e-9


@pytest.mark.kernel
@pytest.mark.parametrize(("n", "d"), [(4095, 8), (4097, 9), (9000, 30), (20_000, 3), (700, 41), (300, 520)])
def test_same_model_as_scikit_learn_with_any_threads(n, d):
    X, y = problem(n, d, missing=0.02)
    settings = {"max_iter": 4, "max_leaf_nodes": 9, "min_samples_leaf": 40, "random_state": 0}
    ours = Regressor(**settings).fit(X, y)
    theirs = sklearn.ensemble.HistGradientBoostingRegressor(**settings).fit(X, y)
    assert_allclose(ours.predict(X[::7]), theirs.predict(X[::7]), atol=1e-6)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)
    with thread_limit(1):
        assert_array_equal(clone(ours).fit(X, y).predict(X), ours.predict(X))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, {"max_depth": 2, "max_bins": 9}, {"categorical_features": [1, 3]}, {"interaction_cst": [{0, 2}]}],
)
def test_same_probabilities_as_scikit_learn(n_classes, settings):
    X, y = problem(3000)
    X[:, [1, 3]] = (X[:, [2, 4]] * 5).round() % 17
    y = np.digitize(y + X[:, 1] % 3, np.linspace(0, 2, n_classes - 1))
    settings = {"max_iter": 5, "max_leaf_nodes": 7, **settings}
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(**settings).fit(X, y)
    assert_allclose(Classifier(**settings).fit(X, y).predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "gamma"])
def test_same_losses_as_scikit_learn(loss):
    X, y = problem(1501)
    settings = {"loss": loss, "max_iter": 5, "max_leaf_nodes": 5}
    theirs = sklearn.ensemble.HistGradientBoostingRegressor(**settings).fit(X, np.exp(y))
    assert_allclose(Regressor(**settings).fit(X, np.exp(y)).predict(X), theirs.predict(X), rtol=1e-6)


def test_quantile_loss_covers_its_share():
    X, y = problem(2000)
    predicted = Regressor("quantile", quantile=0.8, max_iter=40, max_leaf_nodes=6).fit(X, y).predict(X)
    assert abs((y <= predicted).mean() - 0.8) < 0.02


@pytest.mark.kernel
def test_rows_past_the_size_of_a_shard():
    x = np.arange(32 * 65536 + 1, dtype=np.float32)[:, None] % 7
    model = Regressor(max_iter=1, learning_rate=1, early_stopping=False).fit(x, x[:, 0] ** 2)
    assert_allclose(model.predict(x[:7]), x[:7, 0] ** 2, atol=1e-7)
    assert_array_equal(model.trees_[0][0].records.count, np.bincount(x[:, 0].astype(int)))


def test_only_the_smaller_child_is_counted():
    X, y = problem(4000)
    with counting() as work:
        tree = Regressor(max_iter=1, max_depth=3).fit(X, y).trees_[0][0]
    upper = np.flatnonzero(~tree.is_leaf & (tree.compute_node_depths() < 3))
    smaller = tree.n_node_samples[[tree.children_left[upper], tree.children_right[upper]]].min(axis=0)
    assert work["histogram rows counted"] == 4000 + smaller.sum()


@pytest.mark.parametrize("weight", [1e-5, 1e-200, 1e200])
def test_the_unit_of_the_weights_does_not_matter(weight):
    X, y = np.arange(200.0)[:, None], np.arange(200) >= 100
    want = Classifier(max_iter=20).fit(X, y).predict_proba(X)
    assert_allclose(Classifier(max_iter=20).fit(X, y, np.full(200, weight)).predict_proba(X), want, rtol=1e-9)


@pytest.mark.parametrize(
    ("loss", "origin", "unit"),
    [
        ("squared_error", EPOCH, 1),
        ("squared_error", 0, 1e-100),
        ("squared_error", 0, 1e100),
        ("poisson", 0, 1e-9),
    ],
)
def test_origins_and_units_do_not_matter(loss, origin, unit):
    X, y = problem(500)
    X, y = X.round(2), np.exp(y / 3)
    want = Regressor(loss, max_iter=10).fit(X, y).predict(X)
    X = X * [1, 1e-30, 1e30, 1, 1] + [EPOCH, 0, 0, 0, 0]
    assert_allclose(
        (Regressor(loss, max_iter=10).fit(X, origin + unit * y).predict(X) - origin) / unit, want, atol=1e-5
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "quantile", "gamma"])
def test_weights_are_repeat_counts(loss):
    X, y = problem(600, missing=0.01)
    y, w = np.exp(y), np.arange(600) % 4
    model = Regressor(loss, quantile=0.3, max_iter=5, min_samples_leaf=1, max_bins=20)
    Q = problem(200, missing=0.3)[0]
    assert_allclose(
        clone(model).fit(X, y, w).predict(Q), model.fit(X.repeat(w, 0), y.repeat(w)).predict(Q), rtol=1e-7
    )


def test_infinite_and_missing_values_are_told_apart():
    x = np.repeat([-np.inf, -1e308, 1e308, np.inf, np.nan], 30)[:, None]
    y = np.repeat([3.0, 1, 4, 2, 5], 30)
    assert_allclose(Regressor(max_iter=1, learning_rate=1).fit(x, y).predict(x), y)


def test_a_common_largest_value_gets_a_bin_of_its_own():
    x = np.r_[np.linspace(0, 1, 301), np.full(400, 2.0)][:, None]
    assert Classifier(max_bins=4, max_iter=20).fit(x, x[:, 0] == 2).score(x, x[:, 0] == 2) == 1


@pytest.mark.parametrize("weighted", [False, True])
def test_bins_from_a_sample_hold_equal_weights(monkeypatch, weighted):
    monkeypatch.setattr(_binning, "SAMPLE_ROWS", 4000)
    x = np.linspace(0, 1, 9000)
    cuts = _binning.choose_thresholds(
        x[:, None],
        np.arange(9000),
        x + 1e-9 if weighted else None,
        np.zeros(1, int),
        4,
        np.random.default_rng(0),
    )
    assert_allclose(cuts[0] ** (1 + weighted), [0.25, 0.5, 0.75], atol=0.03)


def test_categories_are_matched_by_value_and_unseen_ones_are_missing():
    effects = {"oak": 3.0, "elm": 0.0, "ash": 2.0, "fir": 0.5, None: 7.0}
    frame = pd.DataFrame({"wood": pd.Categorical([*effects] * 40)})
    model = Regressor(max_iter=8, learning_rate=1).fit(frame, [*effects.values()] * 40)
    query = pd.DataFrame({"wood": pd.Categorical(["fir", "yew", "oak"], categories=["yew", "oak", "fir"])})
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(query), [0.5, 7, 3], atol=1e-9)
    with pytest.raises(ValueError, match="categories, over max_bins"):
        Regressor(max_bins=3).fit(frame, np.arange(200))


@pytest.mark.kernel
def test_255_categories_are_split_in_two():
    codes = np.arange(255 * 12) % 255
    y = np.random.default_rng(0).integers(2, size=255)[codes]
    model = Regressor(max_iter=1, learning_rate=1, max_depth=1, categorical_features=[0]).fit(
        codes[:, None], y
    )
    assert_allclose(model.predict(codes[:, None]), y, atol=1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "quantile"])
def test_monotonic_constraints_hold_for_every_loss(loss):
    X, y = problem(1500, 3)
    y += np.sin(5 * X[:, 0]) - X[:, 1]
    model = Regressor(loss, quantile=0.8, max_iter=25, min_samples_leaf=3, monotonic_cst=[1, -1, 0]).fit(X, y)
    for feature, direction in ((0, 1), (1, -1)):
        Q = X[:40].repeat(60, axis=0)
        Q[:, feature] = np.tile(np.linspace(-3, 3, 60), 40)
        rises = direction * np.diff(model.predict(Q).reshape(40, 60))
        assert rises.min() >= 0
        assert rises.sum(axis=1).min() > 0.5


@pytest.mark.parametrize(
    ("constraint", "allows"),
    [
        ("no_interactions", lambda path: len(path) <= 1),
        ("pairwise", lambda path: len(path) <= 2),
        ([{0, 1}, {1, 2}], lambda path: path <= {0, 1} or path <= {1, 2} or path <= {3, 4}),
    ],
)
def test_interaction_constraints_hold(constraint, allows):
    X, y = problem(800)
    model = Regressor(max_iter=40, learning_rate=0.5, interaction_cst=constraint).fit(X, y)
    paths = [path for (tree,) in model.trees_ for path in features_on_paths(tree)]
    assert all(map(allows, paths))
    assert set().union(*paths) == set(range(5))


def test_max_features_draws_each_feature_equally_often():
    X, y = problem(100, 4)
    model = Regressor(max_iter=400, max_depth=1, max_features=0.25, random_state=0).fit(X, y)
    assert abs(np.bincount([tree.feature[0] for (tree,) in model.trees_]) - 100).max() < 35


def test_validation_rows_follow_the_trees_as_queries_do():
    (X, y), (X_val, y_val) = problem(900), problem(5000, missing=0.2)
    model = Classifier(early_stopping=True, learning_rate=0.5, n_iter_no_change=3)
    model.fit(X, y > 0, X_val=X_val, y_val=y_val > 0)
    scores = model.validation_score_
    assert_allclose(
        scores[1:], [-log_loss(y_val > 0, p) for p in model.staged_predict_proba(X_val)], rtol=1e-9
    )
    assert len(scores) == model.n_iter_ + 1 < 100
    assert scores[-3:].max() <= scores[-4] + model.tol


def test_a_scorer_sees_the_callers_rows_and_labels():
    X, y = problem(400)
    frame, labels = pd.DataFrame(X, columns=list("abcde")), np.where(y > 0, "up", "down")

    def scorer(model, rows, truth):
        assert_allclose(model.predict_proba(rows), model.predict_proba(frame.loc[rows.index]))
        assert_array_equal(truth, labels[rows.index])
        return model.score(rows, truth)

    model = Classifier(max_iter=3, early_stopping=True, scoring=scorer).fit(frame, labels)
    assert model.train_score_[-1] > model.train_score_[0]


def test_early_stopping_copes_with_a_class_of_one_row():
    X, y = problem(200)
    labels = np.r_[2, y[1:] > 0]
    assert Classifier(max_iter=2, early_stopping=True).fit(X, labels).predict_proba(X).shape == (200, 3)


def test_a_warm_start_continues_the_same_fit():
    X, y = problem(700)
    model = Regressor(max_iter=4, max_features=0.5, early_stopping=True, warm_start=True, random_state=1)
    whole = clone(model).set_params(max_iter=9).fit(X, y)
    model.fit(X, y).set_params(max_iter=9).fit(X, y)
    assert_array_equal(model.predict(X), whole.predict(X))
    assert_array_equal(model.validation_score_, whole.validation_score_)


def test_class_weight_names_the_callers_labels():
    X, y = problem(300)
    labels = np.where(y > 0, "up", "down")
    want = Classifier(max_iter=5).fit(X, labels, np.where(y > 0, 3, 1)).predict_proba(X)
    assert_array_equal(Classifier(max_iter=5, class_weight={"up": 3}).fit(X, labels).predict_proba(X), want)


def test_a_fit_that_diverges_is_refused():
    X, y = problem(300)
    with pytest.raises(ValueError, match="learning_rate"), np.errstate(all="ignore"):
        Regressor(learning_rate=1e9).fit(X, y)


def test_rare_classes_do_not_make_the_fit_diverge(data_dir):
    data = np.load(data_dir / "shuttle.npz")
    X, y = data["X"], data["y"]
    assert Classifier().fit(X[:6000], y[:6000]).score(X[6000:12000], y[6000:12000]) > 0.995


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_step_on_a_logarithmic_scale_does_not_overshoot(loss):
    x, y = np.arange(4000)[:, None] < 20, np.ones(4000)
    y[:20] = 1e6 if loss == "poisson" else 1e-3
    path = np.log([p[0] for p in Regressor(loss, max_iter=30).fit(x, y).staged_predict(x[:1])])
    assert abs(path).max() < abs(np.log(y[0])) + 1e-6
    assert abs(path[-1]) > abs(np.log(y[0])) - 0.5


def test_extreme_weights_are_refused():
    for weight in (1e-310, 1e307):
        with pytest.raises(ValueError, match="sample_weight"):
            Regressor().fit(*problem(50), np.full(50, weight))


def test_adult(data_dir):
    data = np.load(data_dir / "adult.npz")
    X, y = data["X"], data["y"]
    model = Classifier(categorical_features=data["categorical"], random_state=0).fit(X[:32561], y[:32561])
    assert model.score(X[32561:], y[32561:]) > 0.87
