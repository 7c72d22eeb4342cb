import numpy as np
import pytest
from oracles import tree as oracle

from fastml.ensemble import IsolationForest


def with_outlier(n=100):
    return np.r_[np.random.default_rng(0).normal(size=(n - 1, 3)), [[30.0, 30.0, 30.0]]]


def average_path(n):
    return n - 1 if n <= 2 else 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n


@pytest.mark.parametrize("options", [{}, {"max_features": 2}, {"bootstrap": True}])
def test_scores_are_those_of_the_paper(options):
    X = with_outlier(400)
    X[::9, 1] = np.nan
    forest, lengths = IsolationForest(n_estimators=7, random_state=0, **options).fit(X), []
    for member, features in zip(forest, forest.estimators_features_, strict=True):
        tree, leaves = member.tree_, oracle.leaves(member.tree_, X[:, features])
        assert tree.max_depth <= 8
        lengths.append(
            tree.compute_node_depths()[leaves] - 1.0 + list(map(average_path, tree.n_node_samples[leaves]))
        )
    np.testing.assert_allclose(
        forest.score_samples(X), -(2 ** (-np.mean(lengths, axis=0) / average_path(256)))
    )


@pytest.mark.parametrize("weight", [1.0, 0.01])
def test_a_zero_weight_drops_its_row(weight):
    X, w = with_outlier(), np.r_[0, np.full(99, weight)]
    forest = IsolationForest(n_estimators=30, random_state=0).fit(X, sample_weight=w)
    assert forest.score_samples(X).argmin() == 99
    assert all(sorted(rows) == list(range(1, 100)) for rows in forest.estimators_samples_)


def test_whole_weights_are_repeats():
    X, w = with_outlier(), np.random.default_rng(0).integers(0, 9, 100)
    forest = IsolationForest(n_estimators=10, contamination=0.13, random_state=0)
    weighted = forest.fit(X, sample_weight=w).decision_function(X)
    np.testing.assert_allclose(weighted, forest.fit(X.repeat(w, 0)).decision_function(X), atol=1e-12)


def test_origin_and_units_do_not_matter():
    X, forest = with_outlier(), IsolationForest(n_estimators=20, random_state=0)
    moved = X * [1e-12, 1, 1e12] + [0, 1.7e9, 0]
    np.testing.assert_allclose(
        forest.fit(X).score_samples(X), forest.fit(moved).score_samples(moved), atol=1e-3
    )


def test_trees_on_shared_ranks_are_the_same(monkeypatch):
    X = np.random.default_rng(0).normal(size=(400, 40))
    X[::7, 3], scores = np.nan, []
    for cost in (0, np.inf):
        monkeypatch.setattr("fastml.ensemble._isolation.UNDRAWN_ROW_COST", cost)
        scores.append(IsolationForest(n_estimators=10, random_state=0).fit(X).score_samples(X))
    np.testing.assert_array_equal(*scores)
