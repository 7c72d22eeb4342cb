import numpy as np
import pytest
from oracles.distance import awkward, distances

from fastml import neighbors

X, Q = awkward("gaussian", 200, 3), awkward("gaussian", 30, 3, seed=1) / 2
LABELS = np.random.default_rng(2).integers(0, 4, (200, 2))
ROW_WEIGHTS = np.random.default_rng(3).integers(0, 3, 200) * 1.5
RULES = {"uniform": np.ones_like, "distance": np.reciprocal, np.square: np.square}


def ballots(search, rule, row_weights):
    """The weight of every row for every query."""
    gaps = np.where(row_weights > 0, distances(Q, X).astype(float), 1e9)
    reach = np.sort(gaps, axis=1)[:, [4]] if search == "K" else 1.0
    return (gaps <= reach) * RULES[rule](gaps) * row_weights


@pytest.mark.parametrize("search", ["K", "Radius"])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("row_weights", [np.ones(200), ROW_WEIGHTS])
def test_votes_and_means(search, rule, row_weights):
    weights = ballots(search, rule, row_weights)
    weights /= weights.sum(axis=1, keepdims=True)
    regressor = getattr(neighbors, f"{search}NeighborsRegressor")(weights=rule).fit(X, LABELS, row_weights)
    np.testing.assert_allclose(regressor.predict(Q), weights @ LABELS)
    classifier = getattr(neighbors, f"{search}NeighborsClassifier")(weights=rule).fit(X, LABELS, row_weights)
    for output, shares in enumerate(classifier.predict_proba(Q)):
        np.testing.assert_allclose(shares, weights @ np.eye(4)[LABELS[:, output]])
        np.testing.assert_array_equal(classifier.predict(Q)[:, output], shares.argmax(axis=1))


def test_indices_refer_to_the_callers_rows_despite_zero_weights():
    model = neighbors.KNeighborsClassifier(3).fit(X, LABELS[:, 0], ROW_WEIGHTS)
    gaps = np.where(ROW_WEIGHTS > 0, distances(X, X), np.inf)
    np.fill_diagonal(gaps, np.inf)
    np.testing.assert_array_equal(model.kneighbors()[1], np.argsort(gaps, axis=1)[:, :3])


@pytest.mark.parametrize("rule", ["distance", lambda d: np.where(d > 0, 1.0, np.inf)])
def test_exact_matches_take_the_whole_vote(rule):
    model = neighbors.KNeighborsRegressor(3, weights=rule).fit([[0], [0], [1]], [2.0, 4.0, 100.0])
    assert model.predict([[0]]) == 3


def test_queries_without_neighbours():
    rows, labels, far = [[0], [1], [2]], ["a", "b", "b"], [[0], [50]]
    with pytest.raises(ValueError, match="no neighbours"):
        neighbors.RadiusNeighborsClassifier(0.5).fit(rows, labels).predict(far)
    model = neighbors.RadiusNeighborsClassifier(0.5, outlier_label="most_frequent")
    assert model.fit(rows, labels).predict(far).tolist() == ["a", "b"]
    assert model.fit(rows, labels, [5, 1, 1]).predict(far).tolist() == ["a", "a"]
    with pytest.warns(UserWarning, match="not a class"):
        assert model.set_params(outlier_label="unknown").fit(rows, labels).predict(far)[1] == "unknown"
    with pytest.warns(UserWarning, match="NaN"):
        means = neighbors.RadiusNeighborsRegressor(0.5).fit(rows, [1, 2, 3]).predict(far)
    np.testing.assert_array_equal(means, [1, np.nan])


def test_graphs_feed_a_precomputed_model():
    graph = neighbors.KNeighborsTransformer(n_neighbors=6).fit(X)
    chained = neighbors.KNeighborsRegressor(metric="precomputed").fit(graph.transform(X), LABELS[:, 0])
    direct = neighbors.KNeighborsRegressor().fit(X, LABELS[:, 0])
    np.testing.assert_array_equal(chained.predict(graph.transform(Q)), direct.predict(Q))


@pytest.mark.parametrize("include_self", [False, True])
def test_graph_functions(include_self):
    gaps = distances(X, X) + np.diag(np.full(200, 0 if include_self else np.inf))
    within = neighbors.radius_neighbors_graph(X, 0.7, include_self=include_self)
    np.testing.assert_array_equal(within.toarray(), gaps <= 0.7)
    nearest = neighbors.kneighbors_graph(X, 4, include_self=include_self)
    np.testing.assert_array_equal(nearest.toarray(), gaps <= np.sort(gaps, axis=1)[:, [3]])


def test_an_answer_too_large_for_memory_is_refused():
    model = neighbors.NearestNeighbors().fit(np.arange(10.0**6)[:, None])
    with pytest.raises(MemoryError, match="would need"):
        model.kneighbors(n_neighbors=900_000)
