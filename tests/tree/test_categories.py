import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import tree as oracle
from scipy import sparse

from fastml.ensemble import ExtraTreesClassifier, RandomForestClassifier
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

COLOURS = ["red", "green", "blue", "grey", None]
FORMS = {
    "pandas": lambda v: pd.DataFrame(
        {"n": np.zeros(len(v)), "c": pd.Categorical(v, pd.Series(v).dropna().unique())}
    ),
    "polars": lambda v: pl.DataFrame({"n": np.zeros(len(v)), "c": pl.Series(v, dtype=pl.Categorical)}),
    "enum": lambda v: pl.DataFrame(
        {"n": np.zeros(len(v)), "c": pl.Series(v, dtype=pl.Enum(["pink", *COLOURS[:4]]))}
    ),
}


@pytest.mark.parametrize("fit_form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("query_form", FORMS.values(), ids=FORMS)
def test_frames_are_matched_by_value(fit_form, query_form):
    model = DecisionTreeRegressor().fit(fit_form(COLOURS * 2), [1, 2, 3, 4, 5] * 2)
    assert model.is_categorical_.tolist() == [False, True]
    assert model.categories_[1].tolist() == ["blue", "green", "grey", "red"]
    assert model.predict(query_form(["grey", "pink", None, "red"])).tolist() == [4, 5, 5, 1]


@pytest.mark.parametrize("chosen", [[1], [False, True]])
@pytest.mark.parametrize("values", [["a", "b", "c"], [-5, 0.5, 1e9], [2**60, 2**60 + 1, 2**60 + 2]])
def test_lists_of_any_values(chosen, values):
    X = [[0, value] for value in values]
    model = DecisionTreeClassifier(max_depth=1, categorical_features=chosen).fit(X, [0, 1, 0])
    assert model.predict(X).tolist() == [0, 1, 0]


def test_columns_by_name():
    X = pd.DataFrame({"c": ["a", "b", "c", None], "n": 0})
    model = DecisionTreeClassifier(max_depth=1, categorical_features=["c"]).fit(X, [0, 1, 0, 1])
    assert model.predict(X).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, ExtraTreeRegressor])
@pytest.mark.parametrize("n_categories", [64, 65, 1024])
def test_many_categories(kind, n_categories):
    rng = np.random.default_rng(0)
    X = np.tile(np.arange(n_categories, dtype=float), 2)[:, None]
    y = np.tile(rng.integers(0, 4, n_categories), 2)
    model = kind(categorical_features=[0], random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)
    np.testing.assert_array_equal(model.apply(X), oracle.leaves(model.tree_, X))


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_forests_and_their_members_take_categories(kind):
    X = 10.0 * np.random.default_rng(0).integers(0, 12, (300, 2))
    y = X[:, 0] // 10 % 3
    forest = kind(10, categorical_features=[0, 1], max_features=None, random_state=0).fit(X, y)
    assert forest.score(X, y) == 1
    np.testing.assert_allclose(
        np.mean([tree.predict_proba(X) for tree in forest], axis=0), forest.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {"categorical_features": [3]}, "column number that"),
        (np.eye(3), {"categorical_features": [True]}, "A mask"),
        (np.eye(3), {"categorical_features": ["a"]}, "no column names"),
        (np.eye(3), {"categorical_features": [0.5]}, "not float64"),
        (np.eye(3), {"categorical_features": [0], "monotonic_cst": [1, 0, 0]}, "no order"),
        (sparse.csr_array(np.eye(3)), {"categorical_features": [0]}, "dense X"),
        (pd.DataFrame({"a": [1, 2]}), {"categorical_features": ["b"]}, "not a column"),
        (np.arange(1025)[:, None], {"categorical_features": [0]}, "1025 categories"),
    ],
)
def test_bad_choices_are_explained(X, options, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(**options).fit(X, np.arange(X.shape[0]))
