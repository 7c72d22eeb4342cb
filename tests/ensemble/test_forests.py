import cProfile
import pickle

import numpy as np
import pytest
import sklearn.ensemble

from fastml.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastml.tree import DecisionTreeRegressor

REGRESSORS = [RandomForestRegressor, ExtraTreesRegressor]
CLASSIFIERS = [RandomForestClassifier, ExtraTreesClassifier]


def noisy(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 4))
    return X, X[:, 0] + 0.3 * rng.normal(size=n), rng


@pytest.mark.parametrize("x", [np.arange(60.0) * 1e-9, np.repeat([4.0, np.nan], 30)])
def test_tiny_and_missing_values_are_split(x):
    y = np.arange(60) >= 30
    assert RandomForestClassifier(3, bootstrap=False).fit(x[:, None], y).score(x[:, None], y) == 1


def test_a_step_on_top_of_a_timestamp_is_found():
    X = np.arange(200.0)[:, None]
    y = 1.7e9 + (X[:, 0] >= 70)
    np.testing.assert_array_equal(
        RandomForestRegressor(3, bootstrap=False, max_depth=1).fit(X, y).predict(X), y
    )


@pytest.mark.parametrize("kind", REGRESSORS)
def test_same_bits_for_any_threads_batches_and_warm_starts(kind):
    X, y, rng = noisy()
    Q = rng.random((5000, 4))
    expected = kind(12, random_state=0, n_jobs=1).fit(X, y).predict(Q)
    model = kind(1, random_state=0, warm_start=True).fit(X, y).set_params(n_estimators=12).fit(X, y)
    np.testing.assert_array_equal(model.predict(Q), expected)
    np.testing.assert_array_equal([model.predict(Q[[i]])[0] for i in range(9)], expected[:9])


def test_each_member_is_the_tree_of_its_sample():
    X, y, _ = noisy()
    forest = RandomForestRegressor(3, random_state=0).fit(X, y)
    for member, rows in zip(forest, forest.estimators_samples_, strict=True):
        alone = DecisionTreeRegressor(random_state=member.random_state).fit(X[rows], y[rows])
        np.testing.assert_array_equal(member.predict(X), alone.predict(X))


def test_rows_are_drawn_in_proportion_to_their_weights():
    w = np.array([0, 1, 2, 0, 5, 0.0])
    forest = RandomForestRegressor(1, max_samples=80_000, random_state=0).fit(np.eye(6), np.arange(6), w)
    np.testing.assert_allclose(np.bincount(forest.estimators_samples_[0], minlength=6), 10_000 * w, rtol=0.04)


def test_zero_weights_drop_rows_from_samples_and_scores():
    X, y, rng = noisy()
    keep = rng.random(len(y)) < 0.6
    model = RandomForestRegressor(30, oob_score=True, random_state=0)
    score, predicted = model.fit(X[keep], y[keep]).oob_score_, model.predict(X)
    np.testing.assert_array_equal(model.fit(X, y + 100 * ~keep, keep).predict(X), predicted)
    assert model.oob_score_ == pytest.approx(score)


def test_out_of_bag_predictions_come_from_the_trees_that_missed_the_row():
    X, y, _ = noisy()
    with pytest.warns(UserWarning, match="drawn by every tree"):
        forest = RandomForestRegressor(4, oob_score=True, random_state=0).fit(X, y)
    seen = [np.isin(np.arange(len(y)), rows) for rows in forest.estimators_samples_]
    expected = np.ma.array([member.predict(X) for member in forest], mask=seen).mean(axis=0)
    np.testing.assert_allclose(forest.oob_prediction_, expected.filled(np.nan))
    scored = y[~expected.mask]
    assert forest.oob_score_ == pytest.approx(1 - ((expected - y) ** 2).mean() / scored.var())


def test_warm_start_refuses_what_would_be_wrong():
    X, y, _ = noisy()
    forest = RandomForestClassifier(2, warm_start=True, random_state=0).fit(X, y > 0.5)
    first = forest.estimators_samples_[0]
    with pytest.raises(ValueError, match="same outputs and classes"):
        forest.set_params(n_estimators=4).fit(X, np.digitize(y, [0.3, 0.6]))
    with pytest.raises(ValueError, match="same rows"):
        forest.set_params(oob_score=True).fit(X[:100], y[:100] > 0.5)
    forest.set_params(oob_score=False).fit(X[:100], y[:100] > 0.5)
    np.testing.assert_array_equal(forest.estimators_samples_[0], first)


def test_editing_the_list_of_trees_changes_the_predictions():
    X, y, _ = noisy()
    forest = RandomForestRegressor(3).fit(X, y)
    forest.predict(X)
    del forest.estimators_[1:]
    np.testing.assert_array_equal(forest.predict(X), forest[0].predict(X))


def test_balanced_subsamples():
    X, y, _ = noisy()
    forest = RandomForestClassifier(3, class_weight="balanced_subsample").fit(X, y > 0.9)
    np.testing.assert_allclose([member.tree_.value[0, 0] for member in forest], 0.5)


@pytest.mark.parametrize("kind", [*REGRESSORS, *CLASSIFIERS])
def test_a_stored_forest_is_within_a_quarter_of_scikit_learns(kind):
    X, y, _ = noisy(3000)
    y = y > 0.5 if kind in CLASSIFIERS else y
    ours, theirs = (k(3, random_state=0).fit(X, y) for k in (kind, getattr(sklearn.ensemble, kind.__name__)))
    ours.predict(X)
    assert len(pickle.dumps(ours)) < len(pickle.dumps(theirs)) / 4


def test_pure_leaves_store_one_class():
    X, y = noisy(1000)[0], np.arange(1000) % 200
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    assert len(pickle.dumps(forest)) < 30 * sum(member.tree_.node_count for member in forest)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    "options", [{}, {"keep_targets": True, "min_samples_leaf": 7}, {"keep_targets": True, "ccp_alpha": 1e-3}]
)
def test_quantiles_are_those_of_the_leaf_mates(kind, options):
    X, y, rng = noisy()
    Q, q = rng.random((20, 4)), [0, 0.123, 0.517, 0.951, 1]
    forest = kind(10, random_state=0, **options).fit(X, y)
    counts = np.column_stack([np.bincount(rows, minlength=len(y)) for rows in forest.estimators_samples_])
    for leaves, found in zip(forest.apply(Q), forest.predict_quantiles(Q, q), strict=True):
        mates = (forest.apply(X) == leaves) * counts
        votes = (mates / mates.sum(axis=0)).sum(axis=1)
        expected = np.quantile(y[votes > 0], q, weights=votes[votes > 0], method="inverted_cdf")
        np.testing.assert_array_equal(found, expected)


def test_quantile_shapes_and_errors():
    X, y, _ = noisy()
    forest = RandomForestRegressor(5).fit(X, np.c_[y, -y])
    assert forest.predict_quantiles(X[:7]).shape == (7, 2, 3)
    assert forest.predict_quantiles(X[:7], 0.5).shape == (7, 2)
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        forest.predict_quantiles(X, [50])
    with pytest.raises(ValueError, match="keep_targets=True"):
        forest.set_params(max_depth=2).fit(X, y).predict_quantiles(X)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_letter(kind, data_dir):
    letter = np.load(data_dir / "letter.npz")
    X, y = letter["X"], letter["y"]
    assert kind(30, random_state=0).fit(X[:16000], y[:16000]).score(X[16000:], y[16000:]) > 0.95


def test_one_row_costs_no_python_per_tree():
    X, y = np.random.default_rng(0).random((200, 8)), np.arange(200) % 2
    forest = RandomForestClassifier(100, random_state=0).fit(X, y)
    forest.predict(X[:1])
    with cProfile.Profile() as profile:
        forest.predict(X[1:2])
    assert sum(entry.callcount for entry in profile.getstats()) < len(forest)
