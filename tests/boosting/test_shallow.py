"""Trees grown from bins must be the general grower's, split for split."""

import numpy as np
import pytest
from oracles.tree import least_loss, loss, rows_by_node

from fastml import thread_limit
from fastml._runtime.counters import counting
from fastml.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, _exact_stages
from fastml.tree import DecisionTreeRegressor
from fastml.tree._growth import Columns, Grower, Rules
from fastml.tree._shallow import Layout, ShallowGrower, shallow_grower
from fastml.tree._structure import Tree

pytestmark = pytest.mark.kernel


def table(n, rng, missing=0.0):
    """Columns of every kind: continuous, tied, mostly one value, few-valued, constant and duplicated."""
    x = rng.standard_normal((n, 4))
    X = np.c_[
        x[:, :2],
        1.7e9 + np.round(150 * x[:, 2]),
        np.where(rng.random(n) < 0.6, 0, x[:, 3]),
        rng.integers(0, [2, 2, 3, 7, 16, 255, 256, 257], (n, 8)),
        np.ones(n),
        -x[:, 0],
    ]
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + X[:, 3] + X[:, 6] / 2 + rng.standard_normal(n)
    holes = rng.random(X.shape) < missing
    return np.where(holes, np.nan, X), y + 2 * holes[:, 1] - holes[:, 7]


def growers(X, weights=None, **rules):
    general = Grower(Columns(X), Rules("squared_error", **rules))
    layout = Layout(len(X), general.columns.ranks.n_keys())
    return general, ShallowGrower(general, layout, 0.0 if weights is None else weights.min())


def assert_same_tree(general, binned, y, weights, seed):
    leaves, hessians = np.empty(len(y), np.int32), np.cos(y)
    expected = general.grow(y, weights, seed, leaves=leaves)
    records, curvatures = binned.grow(-y, hessians, weights, seed)
    for name in ("feature", "threshold", "missing_left", "count", "close_sides"):
        np.testing.assert_array_equal(getattr(records, name), getattr(expected.records, name), name)
    for name in ("weight", "impurity", "value"):
        wanted = getattr(expected.records, name)
        atol = 1e-13 * np.abs(wanted).max()
        np.testing.assert_allclose(getattr(records, name), wanted, 1e-10, atol, err_msg=name)
    found = np.zeros(len(y))
    binned.add(np.flatnonzero(expected.is_leaf).astype(float), found)
    np.testing.assert_array_equal(found, leaves)
    sums = np.bincount(leaves, hessians * (1 if weights is None else weights))[expected.is_leaf]
    np.testing.assert_allclose(curvatures, sums / records.weight, atol=1e-12)


RULES = [
    {"max_depth": 1},
    {"max_depth": 3},
    {"max_depth": 7},
    {"max_depth": 4, "max_features": 6},
    {"max_depth": 4, "min_leaf": 20, "min_split": 90},
    {"max_depth": 4, "min_leaf_share": 0.07},
    {"max_depth": 5, "min_decrease": 0.01},
]


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize(("n", "missing"), [(40, 0.1), (1023, 0), (1024, 0.1), (4100, 0.1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_trees_are_the_general_growers(rules, n, missing, weighted):
    rng = np.random.default_rng(n)
    X, y = table(n, rng, missing)
    weights = rng.lognormal(size=n) if weighted else None
    pair = growers(X, weights, **rules)
    bag = (rng.random(n) < 0.6) * (weights if weighted else 1.0)
    for seed, target in enumerate([y, rng.standard_normal(n), np.sign(y), 4 - y, 1e-30 * y]):
        assert_same_tree(*pair, target, weights, seed)
        assert_same_tree(*pair, target, bag, seed)


@pytest.mark.parametrize(("n", "d"), [(131_073, 2), (600, 12), (600, 13), (600, 21)])
def test_every_shard_and_panel_is_counted(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    assert_same_tree(
        *growers(X, max_depth=3), X[:, -1] * X[:, 0] + X[:, -1] + rng.standard_normal(n), None, 0
    )


@pytest.mark.parametrize("seed", range(20))
def test_pure_nodes_stay_leaves(seed):
    """A loss that is got by subtraction is not quite 0."""
    rng = np.random.default_rng(seed)
    X, y = table(300, rng)[0], (rng.random(300) < 0.04) - 1e-3
    assert_same_tree(*growers(X, max_depth=6), y, None, seed)


def test_no_cut_does_better():
    rng = np.random.default_rng(1)
    X, y = table(400, rng, 0.05)
    X, weights = X[:, :6].copy(), rng.lognormal(size=400)
    records, _ = growers(X, weights, max_depth=2)[1].grow(-y, None, weights, 0)
    tree = Tree(records, 6, (), "squared_error")
    rows, y = rows_by_node(tree, X), y[:, None]
    for node in np.flatnonzero(~tree.is_leaf):
        sides = rows[tree.children_left[node]], rows[tree.children_right[node]]
        least = least_loss(X[rows[node]], y[rows[node]], weights[rows[node]], "squared_error")
        assert sum(loss(y[side], weights[side], "squared_error") for side in sides) == pytest.approx(least)


def test_few_rows_are_read_inside_bins():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 10))
    with counting() as work:
        GradientBoostingRegressor(n_estimators=5).fit(X, X[:, 0] + X[:, 1] * X[:, 2])
    assert not work["tree rows scanned"]
    assert work["tree rows binned"] <= 5 * 2 * len(X)
    assert 0 < work["tree rows refined"] < 5 * X.size / 2


@pytest.mark.parametrize(
    ("scale", "offset", "outlier", "lightest"),
    [(1, 0, 1e15, 1), (1, 1e12, 0, 1), (1e200, 0, 0, 1), (1e-200, 0, 0, 1), (1, 0, 0, 1e-14)],
)
def test_what_the_fixed_point_cannot_resolve_is_declined(scale, offset, outlier, lightest):
    X, y = table(2000, np.random.default_rng(0))
    y, weights = scale * y + offset + outlier * (X[:, 0] > 3), np.r_[lightest, np.ones(1999)]
    assert growers(X, weights, max_depth=3)[1].grow(y, None, weights, 0) is None


def test_a_draw_of_constant_features_is_declined():
    X, y = table(2000, np.random.default_rng(0))
    X[:, 1:] = 0
    assert growers(X, max_depth=3, max_features=1)[1].grow(y, None, None, 0) is None


def test_an_outlier_does_not_blur_the_other_splits():
    X, y = table(2000, np.random.default_rng(0))
    y[X[:, 0].argmax()] = 1e15
    options = {"n_estimators": 1, "learning_rate": 1, "init": "zero", "random_state": 0}
    boosted = GradientBoostingRegressor(**options).fit(X, y).predict(X)
    np.testing.assert_allclose(boosted, DecisionTreeRegressor(max_depth=3).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GradientBoostingRegressor, {}),
        (GradientBoostingRegressor, {"loss": "huber", "subsample": 0.5}),
        (GradientBoostingRegressor, {"loss": "quantile", "max_features": 0.5}),
        (GradientBoostingClassifier, {"subsample": 0.7}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_models_depend_on_neither_the_route_nor_the_threads(kind, options, weighted, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = table(5000, rng, 0.05)
    y = np.digitize(y, [0, 1.5]) if kind is GradientBoostingClassifier else y
    weights = rng.integers(0, 4, len(y)) if weighted else None

    def fitted(n_threads):
        with thread_limit(n_threads), counting() as work:
            model = kind(n_estimators=8, random_state=0, **options).fit(X, y, weights)
        return getattr(model, "decision_function", model.predict)(X), work["tree rows scanned"]

    raw, scanned = fitted(1)
    assert not scanned
    np.testing.assert_array_equal(fitted(3)[0], raw)
    monkeypatch.setattr(_exact_stages, "shallow_grower", lambda *_: None)
    np.testing.assert_allclose(fitted(1)[0], raw, atol=1e-10)


def test_the_route_is_chosen_by_cost():
    X = np.random.default_rng(0).standard_normal((3000, 100))

    def binned(X, **rules):
        return shallow_grower(Grower(Columns(X), Rules("squared_error", **rules)), None) is not None

    assert binned(X, max_depth=3)
    assert not binned(X, max_depth=3, max_features=2)
    assert not binned(X[:200], max_depth=7)
    assert not binned(X, max_depth=8)
