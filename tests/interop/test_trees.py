"""Trees between a library that compares in float64 and one that rounds to float32."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from fastml import ensemble, tree
from fastml.interop import from_sklearn, to_sklearn

MODELS = [
    tree.DecisionTreeRegressor(random_state=0),
    tree.DecisionTreeRegressor(random_state=0, ccp_alpha=1e-3),
    tree.ExtraTreeRegressor(random_state=0),
    ensemble.RandomForestRegressor(10, random_state=0),
    ensemble.ExtraTreesRegressor(10, random_state=0),
]
STEP = 2.0**-23  # between float32 numbers from 1 to 2


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("name", [name for name in tree.__all__ if "Tree" in name])
def test_a_converted_tree_is_the_same_tree(name, n_outputs):
    rng = np.random.default_rng(0)
    X, y = rng.integers(20, size=(200, 4)).astype(float), rng.integers([3, 2], size=(200, 2))[:, :n_outputs]
    X[rng.random(X.shape) < 0.1] = np.nan
    ours = getattr(tree, name)(max_depth=5, random_state=0).fit(X, y.squeeze())
    theirs = to_sklearn(ours)
    assert theirs.get_params().items() <= ours.get_params().items()
    assert_array_equal(theirs.tree_.threshold, ours.tree_.threshold)
    for converted in (theirs, from_sklearn(theirs)):
        assert_array_equal(converted.apply(X), ours.apply(X))
        assert_array_equal(converted.predict(X), ours.predict(X))
        assert_allclose(converted.feature_importances_, ours.feature_importances_)


COLUMNS = {
    "continuous": lambda rng: rng.normal(size=(500, 3)),
    "decimals": lambda rng: rng.normal(size=(500, 3)).round(1),
    "scaled grid": lambda rng: (rng.integers(60, size=(500, 3)) - 29.3) / 17.7,
    "one value for each float32": lambda rng: (
        1 + STEP * (np.arange(99) + rng.uniform(-0.49, 0.49, 99))[rng.integers(1, 99, (500, 3))]
    ),
    "float32 timestamps": lambda rng: (1.7e9 + rng.uniform(0, 9000, (500, 3))).astype(np.float32),
    "sparse": lambda rng: csr_array(rng.normal(size=(500, 3)).round(1).clip(0)),
    "missing": lambda rng: np.where(rng.random((500, 3)) < 0.2, np.nan, rng.normal(size=(500, 3)).round(1)),
}


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_training_row_reaches_its_leaf(model, columns):
    """Also in the trees that did not draw it, where it often lies on a threshold."""
    rng = np.random.default_rng(0)
    X = COLUMNS[columns](rng)
    restored = pickle.loads(pickle.dumps(model.fit(X, rng.normal(size=500))))
    assert_array_equal(to_sklearn(restored).apply(X), model.apply(X))


def test_unseen_decimals_on_a_threshold_keep_their_side():
    X, between = np.arange(-99, 100, 2)[:, None] / 10, np.arange(-98, 99, 2)[:, None] / 10
    model = tree.DecisionTreeRegressor().fit(X, X[:, 0])
    assert_array_equal(to_sklearn(model).apply(between), model.apply(between))


@pytest.mark.parametrize("values", [1.7e9 + np.arange(200), 1e-50 * np.arange(200), 1e50 * np.arange(200)])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_values_that_float32_merges_are_refused(model, values):
    model.fit(pd.DataFrame({"time": values}), np.arange(200) > 100)
    with pytest.raises(ValueError, match=r"float32.* feature 'time'"):
        to_sklearn(model)


def test_timestamps_convert_if_the_split_is_coarse():
    X = 1.7e9 + np.r_[np.arange(50), 86400 + np.arange(50)][:, None]
    model = tree.DecisionTreeClassifier().fit(X, np.arange(100) // 50)
    assert_array_equal(to_sklearn(model).predict(X), np.arange(100) // 50)


def test_categories_are_refused():
    for model in (tree.DecisionTreeRegressor(), ensemble.RandomForestRegressor(2)):
        with pytest.raises(ValueError, match="categorical"):
            to_sklearn(model.set_params(categorical_features=[0]).fit([[0], [1]], [0, 1]))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 3000), (-5, 1e-5)])
@pytest.mark.parametrize(
    "kind", [sklearn.ensemble.RandomForestRegressor, sklearn.ensemble.ExtraTreesRegressor]
)
def test_an_import_rounds_as_scikit_learn_does(kind, origin, unit):
    rng = np.random.default_rng(0)
    theirs = kind(16, max_leaf_nodes=20, random_state=0).fit(
        origin + unit * rng.normal(size=(99, 1)), rng.random(99)
    )
    ours = from_sklearn(theirs)
    cuts = np.concatenate([member.tree_.threshold for member in (*theirs, *ours)])
    queries = np.r_[cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), np.float32(cuts), np.nan][
        :, None
    ]
    for rows in (queries, queries.astype(np.float32)):
        assert_allclose(ours.predict(rows), theirs.predict(rows), rtol=1e-13)
        assert_array_equal(to_sklearn(ours).predict(rows), theirs.predict(rows))
