"""Every search path against brute force in extended precision."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles.distance import AWKWARD, assert_nearest, awkward, distances
from scipy.sparse import csr_array

import fastml
from fastml._distance import frame, index, searchers
from fastml._runtime.counters import counting
from fastml.neighbors import NearestNeighbors

pytestmark = pytest.mark.kernel

PATHS = ("floats", "bytes", "sorted bytes", "tree", "sparse")


def fit_on_path(path, X, **parameters):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searchers, "CODED_FROM", 1 if "bytes" in path else 10**9)
        patch.setattr(searchers, "ORDERED_FROM", 1 if path == "sorted bytes" else 10**9)
        patch.setattr(frame, "LEAST_SHARE", 0)
        patch.setattr(searchers.codes, "WORTHWHILE", True)
        model = NearestNeighbors(algorithm="kd_tree" if path == "tree" else "brute", **parameters)
        return model.fit(csr_array(X) if path == "sparse" else X)


def assert_all_paths_agree(X, Q, k):
    answers = [fit_on_path(path, X).kneighbors(Q, k) for path in PATHS]
    assert_nearest(answers[0], distances(Q, X))
    for values, indices in answers[1:]:
        np.testing.assert_array_equal(values, answers[0][0])
        np.testing.assert_array_equal(indices, answers[0][1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_columns", [1, 3, 11, 70])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data(kind, n_columns, dtype):
    Z = awkward(kind, 740, n_columns, dtype)
    assert_all_paths_agree(Z[:700], Z[690:], 7)
    assert_all_paths_agree(Z[:700], Z[699:701], 3)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from(list(AWKWARD)),
    n_rows=st.sampled_from([1, 2, 4, 5, 6, 7, 15, 16, 17, 32, 33, 255, 257, 1031, 1033]),
    n_queries=st.sampled_from([1, 3, 4, 15, 16, 17, 63, 65]),
    n_columns=st.sampled_from([1, 2, 7, 8, 9, 16, 17, 63, 64, 65, 129]),
    k=st.sampled_from([1, 2, 10, 128, 129, 2000]),
    seed=st.integers(0, 99),
)
def test_sizes_around_block_edges(kind, n_rows, n_queries, n_columns, k, seed):
    Z = awkward(kind, n_rows + n_queries, n_columns, seed=seed)
    assert_all_paths_agree(Z[:n_rows], Z[n_rows:], min(k, n_rows))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("k", [1, 20, 200])
def test_ties_go_to_the_lowest_index(path, k):
    Z = awkward("ties", 1560, 4)
    wanted = np.argsort(distances(Z[1500:], Z[:1500]), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(fit_on_path(path, Z[:1500]).kneighbors(Z[1500:], k)[1], wanted)


@pytest.mark.parametrize("far", [1e3, 1e9, 1e18, 1e40, 1e100])
def test_queries_far_outside_the_training_range(far):
    Z = awkward("gaussian", 520, 48)
    assert_all_paths_agree(Z[:500].astype(np.float32), Z[500:] * far, 4)


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e160, 1e300])
def test_values_whose_squares_leave_float64(scale):
    Z = awkward("gaussian", 320, 5)
    for path in PATHS:
        values, indices = fit_on_path(path, Z[:300] * scale).kneighbors(Z[300:] * scale)
        assert_nearest((values / scale, indices), distances(Z[300:], Z[:300]))


def test_overflowing_distances_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0]]).kneighbors([[1e200]])


def test_screens_that_rule_out_too_little_hand_on_to_exact_distances():
    Z = awkward("far clusters", 12_040, 48)
    with counting() as work, fastml.thread_limit(1):
        found = fit_on_path("bytes", Z[:12_000]).kneighbors(Z[12_000:], 3)
    assert_nearest(found, distances(Z[12_000:], Z[:12_000]))
    assert work["exact distances"] > 0.45 * 40 * 12_000  # no screen sees inside a query's cluster


@pytest.mark.parametrize("path", ["floats", "bytes"])
def test_screens_rule_out_nearly_everything(path):
    Z = awkward("offset", 8064, 64)
    with counting() as work, fastml.thread_limit(1):
        fit_on_path(path, Z[:8000]).kneighbors(Z[8000:], 1)
    assert work["exact distances"] < 0.01 * 64 * 8000


@pytest.mark.parametrize("n_queries", [1, 150])
@pytest.mark.parametrize("kind", ["ties", "offset", "far clusters", "outliers"])
def test_chunks_beyond_reach_along_the_main_direction_hide_nothing(kind, n_queries):
    Z = awkward(kind, 9000 + n_queries, 130) + awkward("ties", 9000 + n_queries, 1, seed=1) * 300
    X, Q = Z[:9000], Z[9000:]
    np.testing.assert_array_equal(
        *(fit_on_path(path, X).kneighbors(Q) for path in ("sorted bytes", "floats"))
    )


def test_the_tree_skips_duplicates():
    X = awkward("duplicates", 50_000, 3)
    with counting() as work:
        indices = NearestNeighbors().fit(X).kneighbors(X[:100] + 1e-3)[1]
    np.testing.assert_array_equal(indices[0], np.flatnonzero((X[0] == X).all(axis=1))[:5])
    assert work["rows scanned"] < 100 * 1000


def test_many_queries_are_reordered_and_put_back():
    X, Q = awkward("gaussian", 40_000, 2), awkward("heavy tails", 1500, 2, seed=1)
    np.testing.assert_array_equal(*(fit_on_path(path, X).kneighbors(Q) for path in ("tree", "floats")))


@pytest.mark.parametrize("n_queries", [1, 20])
def test_few_queries_share_the_rows_among_threads(n_queries):
    Z = awkward("ties", 30_000 + n_queries, 64, np.float32)
    model = NearestNeighbors(algorithm="brute").fit(Z[:30_000])
    with fastml.thread_limit(1):
        alone = model.kneighbors(Z[30_000:])
    np.testing.assert_array_equal(model.kneighbors(Z[30_000:]), alone)


@pytest.mark.parametrize("path", PATHS)
def test_fitted_rows_leave_themselves_out(path):
    X = awkward("ties", 300, 5)
    true = distances(X, X)
    np.fill_diagonal(true, np.inf)
    model = pickle.loads(pickle.dumps(fit_on_path(path, X)))
    np.testing.assert_array_equal(model.kneighbors()[1], np.argsort(true, axis=1, kind="stable")[:, :5])
    np.testing.assert_array_equal(model.radius_neighbors_graph(radius=1.0).toarray(), true <= 1)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", ["ties", "offset", "outliers", "tiny"])
def test_a_radius_includes_its_boundary(path, kind):
    Z = awkward(kind, 630, 6)
    model = fit_on_path(path, Z[:600])
    all_values, all_indices = model.kneighbors(Z[600:], 600)
    radii = all_values[:, 12]
    values, indices = model.radius_neighbors(Z[600:], radii, sort_results=True)
    for query, inside in enumerate(all_values <= radii[:, None]):
        np.testing.assert_array_equal(indices[query], all_indices[query, inside])
        np.testing.assert_array_equal(values[query], all_values[query, inside])


def test_a_radius_search_is_refused_as_it_outgrows_memory(monkeypatch):
    monkeypatch.setattr(index, "available_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match="smaller radius"):
        NearestNeighbors(radius=np.inf).fit(awkward("gaussian", 2000, 2)).radius_neighbors()


def test_an_identical_row_is_at_distance_zero():
    X = awkward("offset", 200, 50)
    assert not NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X.copy())[0].any()


@pytest.mark.parametrize(
    ("shape", "rank", "wanted"), [((20_000, 20), 20, "DenseScan"), ((20_000, 20), 2, "KDTree")]
)
def test_auto_follows_the_intrinsic_dimension(shape, rank, wanted):
    X = awkward("gaussian", shape[0], rank) @ awkward("gaussian", rank, shape[1], seed=1)
    assert type(NearestNeighbors().fit(X)._index.searcher).__name__ == wanted


@pytest.mark.parametrize("shape", ["rising", "organ pipe", "equal", "few"])
def test_long_lists_are_sorted_with_ties_by_index(shape):
    steps = np.arange(3000.0)
    values = {"rising": steps, "organ pipe": abs(steps - 1500), "equal": 0 * steps, "few": steps % 3}[shape]
    model = fit_on_path("floats", values[:, None])
    order = model.radius_neighbors([[0.0]], 1e4, sort_results=True)[1][0]
    np.testing.assert_array_equal(order, values.argsort(kind="stable"))


def test_more_doubtful_pairs_than_there_is_room_for():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 32))
    X /= np.linalg.norm(X, axis=1, keepdims=True)  # all but equally far from the queries
    assert_all_paths_agree(X, 1e-3 * rng.normal(size=(5, 32)), 2)
