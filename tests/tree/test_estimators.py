"""What a single tree promises beyond its splits."""

import pickle

import numpy as np
import pytest
from oracles import tree as oracle
from scipy import sparse

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor

EPOCH = 1.7e9
CRITERIA = ["squared_error", "absolute_error", "poisson"]


def noisy(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, np.exp(0.5 * X[:, 0] - 0.5 * X[:, 1] + 0.5 * rng.normal(size=n)), rng


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, ExtraTreeClassifier])
@pytest.mark.parametrize(
    "x",
    [
        EPOCH + np.arange(60.0),
        np.arange(60.0) * 1e-300,
        np.linspace(-1, 1, 60) * 1.7e308,
        np.repeat([4, np.nan], 30),
    ],
    ids=["timestamps", "tiny", "huge", "constant or missing"],
)
def test_one_step_in_any_units(kind, x):
    y = np.arange(60) >= 30
    assert (kind(random_state=0).fit(x[:, None], y).predict(x[:, None]) == y).all()


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("base", "step"), [(EPOCH, 1.0), (1e-200, 1e-200), (1e200, 1e200)])
def test_targets_in_any_units(criterion, base, step):
    X = np.c_[np.arange(200.0), np.random.default_rng(0).random(200)]
    y = base + step * (X[:, 0] >= 70)
    np.testing.assert_array_equal(
        DecisionTreeRegressor(criterion=criterion, max_depth=1).fit(X, y).predict(X), y
    )


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_the_scale_of_the_weights_does_not_matter(kind, scale):
    X, y, rng = noisy()
    y, w = np.digitize(y, [0.7, 1.4]), rng.random(len(y))
    plain, scaled = (kind(max_depth=6, random_state=0).fit(X, y, w * s) for s in (1, scale))
    np.testing.assert_array_equal(plain.tree_.threshold, scaled.tree_.threshold)
    np.testing.assert_allclose(plain.feature_importances_, scaled.feature_importances_)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", [*CRITERIA, "gini", "entropy"])
def test_weights_are_repeats(criterion, splitter):
    X, y, rng = noisy()
    X[rng.random(X.shape) < 0.05] = np.nan
    y, w = np.digitize(y, [0.7, 1.4]) + 1, rng.integers(0, 5, len(y))
    kind = DecisionTreeRegressor if criterion in CRITERIA else DecisionTreeClassifier
    model = kind(criterion=criterion, splitter=splitter, random_state=0)
    weighted, repeated = model.fit(X, y, w).tree_, model.fit(X.repeat(w, 0), y.repeat(w)).tree_
    for name in ("feature", "threshold", "missing_go_to_left", "weighted_n_node_samples"):
        np.testing.assert_array_equal(getattr(weighted, name), getattr(repeated, name))


def test_a_tree_3000_levels_deep():
    X, y = np.arange(3001.0)[:, None], np.arange(3001) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y)))
    assert model.get_depth() == 3000
    assert (model.predict(X) == y).all()
    assert model.decision_path(X).sum(axis=1).max() == 3001
    assert model.cost_complexity_pruning_path(X, y).impurities[-1] == pytest.approx(0.5, abs=1e-6)


def test_tied_features_win_in_turn_and_tied_cuts_go_lowest():
    x = np.arange(40.0)
    y = np.repeat([0, 1, 1, 0], 10)
    trees = [DecisionTreeClassifier(random_state=seed).fit(np.c_[x, x, x], y).tree_ for seed in range(30)]
    assert {tree.feature[0] for tree in trees} == {0, 1, 2}
    assert {tree.threshold[0] for tree in trees} == {9.5}


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_node_holds_its_rows_value(criterion):
    X, y, _ = noisy(100)
    tree = DecisionTreeRegressor(criterion=criterion, min_samples_leaf=3).fit(X, y).tree_
    centre = np.median if criterion == "absolute_error" else np.mean
    for node, rows in oracle.rows_by_node(tree, X).items():
        assert tree.value[node, 0, 0] == pytest.approx(centre(y[rows]))


@pytest.mark.kernel
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("min_leaf", [1, 4])
def test_random_cuts_agree_with_the_published_thresholds(form, min_leaf):
    X, y, rng = noisy(500)
    X[rng.random(X.shape) < 0.3] = np.nan if form is np.asarray else 0
    tree = ExtraTreeRegressor(min_samples_leaf=min_leaf, random_state=0).fit(form(X), y).tree_
    assert tree.n_node_samples.min() == min_leaf
    for node, rows in oracle.rows_by_node(tree, X).items():
        assert tree.n_node_samples[node] == len(rows)


@pytest.mark.kernel
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_best_random_cut_wins(n_classes):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (101, 9)).astype(float)  # any cut of a binary column is the same
    y, w = rng.integers(0, n_classes or 100, 101), rng.random(101)
    model = (ExtraTreeClassifier if n_classes else ExtraTreeRegressor)(max_features=None, max_depth=1)
    tree = model.fit(X, y, w).tree_
    found = (tree.impurity * tree.weighted_n_node_samples)[1:].sum()
    assert found == pytest.approx(oracle.least_loss(X, y, w, model.criterion))


def test_best_first_growth_takes_the_largest_decrease():
    X, y, _ = noisy(60)
    ones, before = np.ones(60), np.zeros(60, int)
    for n_leaves in range(2, 9):
        after = DecisionTreeRegressor(max_leaf_nodes=n_leaves, random_state=0).fit(X, y).apply(X)
        groups = [before == leaf for leaf in np.unique(before)]
        losses = [oracle.loss(y[g], ones[g], "squared_error") for g in groups]
        gain = max(
            own - oracle.least_loss(X[g], y[g], ones[g], "squared_error")
            for g, own in zip(groups, losses, strict=True)
        )
        found = sum(y[after == leaf].var() * (after == leaf).sum() for leaf in np.unique(after))
        assert found == pytest.approx(sum(losses) - gain)
        before = after


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_minimises_cost_plus_alpha_per_leaf(criterion):
    X, y, _ = noisy(80)
    model = DecisionTreeRegressor(criterion=criterion, random_state=0)
    full, path = model.fit(X, y).tree_, model.cost_complexity_pruning_path(X, y)
    for alpha, impurity in zip(path.ccp_alphas[1:] * (1 + 1e-9), path.impurities[1:], strict=True):
        pruned = model.set_params(ccp_alpha=alpha).fit(X, y).tree_
        cost = (pruned.impurity * pruned.weighted_n_node_samples)[pruned.is_leaf].sum() / 80
        assert cost + alpha * pruned.n_leaves == pytest.approx(oracle.least_cost(full, alpha))
        assert cost == pytest.approx(impurity)
    assert pruned.node_count == 1


@pytest.mark.kernel
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", [*CRITERIA, "gini", "entropy"])
def test_monotonic_constraints_hold_everywhere(criterion, splitter):
    X, y, rng = noisy(600)
    options = {
        "criterion": criterion,
        "splitter": splitter,
        "monotonic_cst": [1, -1, 1, 0],
        "random_state": 0,
    }
    if criterion in CRITERIA:
        response = DecisionTreeRegressor(**options).fit(X, y).predict
    else:
        model = DecisionTreeClassifier(**options).fit(X, y > 1)

        def response(Q):
            return model.predict_proba(Q)[:, 1]

    Q = rng.normal(size=(2000, 4))
    change = response(Q + rng.random((2000, 4)) * [1, -1, 1, 0]) - response(Q)
    assert change.min() == 0 < change.max()


def test_node_arrays_cannot_be_changed_unnoticed():
    tree = DecisionTreeRegressor(max_depth=2).fit(*noisy()[:2]).tree_
    with pytest.raises(ValueError, match="read-only"):
        tree.children_left[0] = -1
    with pytest.raises(AttributeError, match="cannot be changed"):
        tree.threshold = tree.threshold + 1
