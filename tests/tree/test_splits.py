"""Every node's split reaches the gain of an exhaustive search, whichever strategy found it."""

import numpy as np
import pytest
from oracles import tree as oracle
from scipy import sparse

from fastml import thread_limit
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = pytest.mark.kernel

TASKS = [("gini", 2), ("gini", 5), ("entropy", 2), ("entropy", 4), ("squared_error", 0), ("poisson", 0)]
ALL_TASKS = [*TASKS, ("absolute_error", 0)]


def problem(n, criterion, n_classes, seed=0, n_outputs=1):
    """Continuous, tied, mostly zero, binary and constant columns, with a weak signal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6))
    X[:, 1] = np.round(3 * X[:, 1])
    X[:, 2] *= rng.random(n) < 0.3
    X[:, 3] = X[:, 3] > 0
    X[:, 4] = 7
    y = 0.3 * (X[:, :1] + X[:, 2:3]) + rng.normal(size=(n, n_outputs))
    if n_classes:
        y = np.digitize(y, np.linspace(-1, 1, n_classes + 1)[1:-1])
    elif criterion == "poisson":
        y = rng.poisson(np.exp(y / 2))
    return X, y[:, 0] if n_outputs == 1 else y, rng


def model_for(criterion, **options):
    kind = DecisionTreeClassifier if criterion in ("gini", "entropy") else DecisionTreeRegressor
    return kind(criterion=criterion, random_state=0, **options)


def assert_optimal(model, X, y, w=None, categorical=()):
    w = np.ones(len(X)) if w is None else w
    X, y, w, tree = X[w > 0], y[w > 0], w[w > 0], model.tree_
    reached, depths = oracle.rows_by_node(tree, X), tree.compute_node_depths()
    own = {node: oracle.loss(y[rows], w[rows], model.criterion) for node, rows in reached.items()}
    rules = model.min_samples_leaf, model.min_weight_fraction_leaf * w.sum(), categorical
    for node, rows in reached.items():
        assert tree.n_node_samples[node] == len(rows)
        assert tree.impurity[node] * tree.weighted_n_node_samples[node] == pytest.approx(own[node], abs=1e-9)
        if depths[node] - 1 == model.max_depth or (y[rows] == y[rows[0]]).all():
            assert tree.is_leaf[node]
            continue
        best = oracle.least_loss(X[rows], y[rows], w[rows], model.criterion, *rules)
        found = np.inf if tree.is_leaf[node] else own[node + 1] + own[tree.children_right[node]]
        assert found == pytest.approx(best, rel=1e-9, abs=1e-9 * own[node])


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
@pytest.mark.parametrize("n", [2, 3, 24, 25, 90])
def test_whole_trees(criterion, n_classes, n):
    X, y, _ = problem(n, criterion, n_classes, seed=n)
    y[0] += criterion == "poisson"
    assert_optimal(model_for(criterion).fit(X, y), X, y)


@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
@pytest.mark.parametrize("n", [256, 257, 700])
def test_coarse_bins_hide_no_better_cut(criterion, n_classes, n):
    X, y, rng = problem(n, criterion, n_classes, seed=n)
    w = rng.exponential(size=n) if n == 257 else None
    assert_optimal(model_for(criterion, max_depth=2).fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
@pytest.mark.parametrize("rule", [{}, {"min_samples_leaf": 7}, {"min_weight_fraction_leaf": 0.08}])
def test_weights_missing_values_and_leaf_sizes(criterion, n_classes, rule):
    X, y, rng = problem(120, criterion, n_classes)
    X[rng.random(X.shape) < 0.15] = np.nan
    w = rng.exponential(size=len(X)) * (rng.random(len(X)) < 0.9)
    assert_optimal(model_for(criterion, max_depth=4, **rule).fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
def test_several_outputs(criterion, n_classes):
    X, y, rng = problem(80, criterion, n_classes, n_outputs=3)
    w = rng.integers(1, 4, len(X)).astype(float)
    assert_optimal(model_for(criterion, max_depth=4).fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
def test_categories(criterion, n_classes):
    X, y, rng = problem(150, criterion, n_classes)
    one_order = n_classes == 2 or criterion in ("squared_error", "poisson")
    y = y + (criterion == "poisson")
    X = np.c_[rng.integers(0, 7 if one_order else 5, (len(X), 2)), X[:, 3]]
    X[rng.random(X.shape) < 0.1] = np.nan
    w = rng.exponential(size=len(X))
    model = model_for(criterion, max_depth=4, categorical_features=[0, 1]).fit(X, y, w)
    assert_optimal(model, X, y, w, categorical=(0, 1))


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
@pytest.mark.parametrize("min_leaf", [1, 4])
def test_sparse_input(criterion, n_classes, min_leaf):
    X, y, rng = problem(100, criterion, n_classes)
    w = rng.integers(0, 3, len(X)).astype(float)
    stored = sparse.csr_array(X)
    stored.data[::7] = 0
    model = model_for(criterion, min_samples_leaf=min_leaf, max_depth=6).fit(stored, y, w)
    assert_optimal(model, stored.toarray(), y, w)


@pytest.mark.parametrize("n", [256, 257, 8191, 8192, 65_536, 65_537])
def test_ranks_of_every_width_part_neighbouring_floats(n):
    x = 1 + np.arange(n) * np.finfo(float).eps
    x[0], x[-1] = -1e300, 1e300
    order = np.random.default_rng(0).permutation(n)
    y = (order // 3) % 2 if n < 1000 else order > n // 3
    model = DecisionTreeClassifier().fit(x[order, None], y)
    assert (model.predict(x[order, None]) == y).all()


@pytest.mark.parametrize(("criterion", "n_classes"), ALL_TASKS)
@pytest.mark.parametrize("options", [{}, {"splitter": "random"}, {"max_leaf_nodes": 50}, {"max_features": 2}])
def test_threads_do_not_change_the_tree(criterion, n_classes, options):
    X, y, rng = problem(3000, criterion, n_classes)
    X[rng.random(X.shape) < 0.05] = np.nan
    trees = []
    for n_threads in (1, 2, 3):
        with thread_limit(n_threads):
            trees.append(model_for(criterion, categorical_features=[1], **options).fit(X, y).tree_.records)
    for other in trees[1:]:
        np.testing.assert_equal(tuple(other), tuple(trees[0]))


def test_absolute_error_without_any_gain_splits_evenly():
    X, y = np.arange(4096.0)[:, None], np.arange(4096) % 8 == 3
    assert DecisionTreeRegressor(criterion="absolute_error").fit(X, y).get_depth() < 20
