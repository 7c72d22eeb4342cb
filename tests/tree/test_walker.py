"""The walker and the drivers that ensembles use."""

import numpy as np
import pytest
from oracles import tree as oracle
from scipy import sparse

from fastml.tree import DecisionTreeRegressor
from fastml.tree._growth import Columns, Grower, Rules
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker


def data(n, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(n, 3)), rng.integers(0, 70, n)].astype(np.float32).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[rng.random(X.shape) < 0.3] = 0
    return X, rng


@pytest.fixture(scope="module")
def trees():
    X, rng = data(400, 0)
    columns = Columns(X, np.array([False, False, False, True]))
    growers = [Grower(columns, Rules("gini", max_depth=depth), (3,)) for depth in (0, 1, 3, 8, 9, None, None)]
    return [grower.grow(rng.integers(0, 3, len(X))) for grower in growers]


@pytest.mark.parametrize("n_rows", [1, 7, 8, 9, 255, 513, 4096, 4097])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_walks_follow_the_published_rules(trees, n_rows, form):
    Q, walker = data(n_rows, 1)[0], Walker(trees)
    leaves = np.column_stack([oracle.leaves(tree, Q) for tree in trees])
    sums = sum(tree.value[leaves[:, t], 0] for t, tree in enumerate(trees))
    for n_threads in (1, 3):
        np.testing.assert_array_equal(walker.leaves(form(Q), n_threads), leaves)
        np.testing.assert_array_equal(walker.sums(form(Q), n_threads), sums)


def test_ranges_of_trees_and_their_columns(trees):
    Q, walker = data(50, 1)[0], Walker(trees[1:4], [0, 3, 0])
    staged = walker.sums(Q, start=2, out=walker.sums(Q, stop=2))
    expected = np.hstack([trees[1].predict(Q) + trees[3].predict(Q), trees[2].predict(Q)])
    np.testing.assert_array_equal(staged, expected)


def test_leaves_of_all_rows_and_new_leaf_values():
    X, rng = data(300, 0)
    leaves, grower = np.empty(300, np.int32), Grower(Columns(X), Rules("squared_error", max_depth=3))
    for weights in (None, rng.integers(0, 2, 300).astype(float)):
        tree = grower.grow(rng.normal(size=300), weights, leaves=leaves)
        np.testing.assert_array_equal(leaves, oracle.leaves(tree, X))
        numbered = tree.with_leaf_values(np.arange(tree.node_count))
        np.testing.assert_array_equal(Walker([numbered]).sums(X)[:, 0], leaves)
        np.testing.assert_array_equal(numbered.impurity, tree.impurity)


def test_from_arrays_renumbers_in_preorder():
    tree = Tree.from_arrays(1, [2, -1, 4, -1, -1], [1, -1, 3, -1, -1], [0] * 5, [5, 0, 2, 0, 0], np.arange(5))
    assert tree.value.ravel().tolist() == [0, 2, 4, 3, 1]
    assert tree.predict([[2], [3], [6]]).ravel().tolist() == [4, 3, 1]


@pytest.mark.parametrize(
    ("left", "right", "feature"),
    [([1, 0, -1], [2, 2, -1], 0), ([1, -1, -1], [3, -1, -1], 0), ([1, -1, -1], [2, -1, -1], 1)],
)
def test_from_arrays_refuses_what_is_no_tree(left, right, feature):
    with pytest.raises(ValueError, match="describe a tree"):
        Tree.from_arrays(1, left, right, feature, 0.0, np.zeros(3))


@pytest.mark.parametrize(
    "name", ["feature", "threshold", "left_sets", "count", "n_entries", "column", "value"]
)
def test_a_damaged_state_is_refused(trees, name):
    state = trees[-1].__getstate__()
    with pytest.raises(ValueError, match="describe a tree"):
        Tree.__new__(Tree).__setstate__({**state, name: state[name][:-1]})


def test_a_block_of_several_tiles_equals_small_batches():
    rng = np.random.default_rng(0)
    X = rng.random((40_000, 2))
    model = DecisionTreeRegressor().fit(X, rng.random(len(X)))
    np.testing.assert_array_equal(
        model.predict(X), np.concatenate([model.predict(part) for part in np.split(X, 20)])
    )
