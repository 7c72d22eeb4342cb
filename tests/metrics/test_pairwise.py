import numpy as np
import pytest
from oracles.distance import AWKWARD, awkward, distances
from scipy.sparse import csr_array

from fastml import metrics, model_selection

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("n_columns", [1, 11, 12, 37])
@pytest.mark.parametrize("kind", AWKWARD)
def test_euclidean_matrix_keeps_its_digits(kind, n_columns, store):
    X = awkward(kind, 53, n_columns)
    got = metrics.pairwise_distances(store(X), store(X.copy()))
    np.testing.assert_allclose(got, distances(X, X).astype(float), rtol=1e-11)
    np.testing.assert_array_equal(got, got.T)


@pytest.mark.parametrize("n_columns", [3, 20])
@pytest.mark.parametrize(("n_a", "n_b"), [(1, 241), (239, 17), (241, 240), (7, 481)])
def test_sizes_around_block_edges(n_a, n_b, n_columns):
    Z = awkward("gaussian", n_a + n_b, n_columns, np.float32)
    got = metrics.pairwise_distances(Z[:n_a], Z[n_a:])
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, distances(Z[:n_a], Z[n_a:]).astype(float), rtol=1e-7)


def test_chunks_join_into_the_matrix():
    X = awkward("gaussian", 100, 20)
    chunks = list(metrics.pairwise_distances_chunked(X, working_memory=0.01))
    assert len(chunks) > 1
    np.testing.assert_array_equal(np.vstack(chunks), metrics.pairwise_distances(X))


def _chi2(A, B):
    return -np.nan_to_num((A[:, None] - B) ** 2 / (A[:, None] + B)).sum(axis=2)


def _unit(A):
    return A / np.linalg.norm(A, axis=1, keepdims=True)


KERNELS = {
    "linear": lambda A, B: A @ B.T,
    "poly": lambda A, B: (0.1 * A @ B.T + 1) ** 3,
    "sigmoid": lambda A, B: np.tanh(0.1 * A @ B.T + 1),
    "rbf": lambda A, B: np.exp(-0.1 * distances(A, B) ** 2),
    "laplacian": lambda A, B: np.exp(-0.1 * distances(A, B, 1)),
    "cosine": lambda A, B: _unit(A) @ _unit(B).T,
    "additive_chi2": _chi2,
    "chi2": lambda A, B: np.exp(0.1 * _chi2(A, B)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name):
    Z = awkward("ties", 60, 14) * 0.7
    with np.errstate(invalid="ignore"):
        wanted = KERNELS[name](Z[:25], Z[25:]).astype(float)
    for store_a, store_b in [(np.asarray, np.asarray), (csr_array, np.asarray), (csr_array, csr_array)]:
        if "chi2" not in name or store_a is np.asarray:
            got = metrics.pairwise_kernels(
                store_a(Z[:25]), store_b(Z[25:]), name, filter_params=True, gamma=0.1
            )
            np.testing.assert_allclose(got, wanted, rtol=1e-12)


def test_rbf_kernel_of_timestamps():
    times = 1.7e9 + np.array([[0.0], [1.0], [3.0]])
    np.testing.assert_allclose(metrics.pairwise.rbf_kernel(times)[0], np.exp([0, -1, -9]), rtol=1e-14)


def test_a_matrix_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="1000000 x 1000000"):
        metrics.pairwise_distances(np.zeros((10**6, 1)))


def test_scores_and_splitters_come_with_the_changed_import():
    assert metrics.accuracy_score([0, 1], [0, 0]) == 0.5
    assert model_selection.KFold(4).get_n_splits() == 4
    assert all(
        getattr(metrics, name).__module__.startswith("fastml")
        for name in metrics.__all__
        if "distances" in name
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_mirrored_half_equals_the_computed_one(metric):
    X = awkward("gaussian", 500, 13)
    np.testing.assert_array_equal(*(metrics.pairwise_distances(X, Y, metric) for Y in (None, X.copy())))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(7, 12), (101, 300), (241, 13), (500, 40)])
def test_a_mirrored_matrix_has_the_bits_of_a_plain_one(n_rows, n_columns, metric):
    X = awkward("gaussian", n_rows, n_columns)
    expected = metrics.pairwise_distances(X, X.copy(), metric, n_jobs=1)
    np.testing.assert_array_equal(metrics.pairwise_distances(X, metric=metric), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_products_and_cosines(dtype):
    rng = np.random.default_rng(0)
    Z = (rng.normal(size=(700, 30)) * (rng.random((700, 30)) < 0.1)).astype(dtype)
    unit = Z / np.maximum(np.linalg.norm(Z, axis=1, keepdims=True), 1e-30)
    for function, rows in ((metrics.pairwise.linear_kernel, Z), (metrics.pairwise.cosine_similarity, unit)):
        got = function(csr_array(Z[:600]), csr_array(Z[600:]))
        assert got.dtype == dtype
        np.testing.assert_allclose(got, rows[:600] @ rows[600:].T, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("n_centres", [5, 70, 600])
@pytest.mark.parametrize("kind", AWKWARD)
def test_argmin_is_exact(kind, n_centres, store):
    Z = awkward(kind, 400 + n_centres, 9)
    true = distances(Z[:400], Z[400:])
    nearest, least = metrics.pairwise_distances_argmin_min(store(Z[:400]), store(Z[400:]))
    np.testing.assert_allclose(least, true.min(axis=1).astype(float), rtol=1e-11)
    np.testing.assert_allclose(least, true[np.arange(400), nearest].astype(float), rtol=1e-11)
    np.testing.assert_array_equal(metrics.pairwise_distances_argmin(store(Z[:400]), store(Z[400:])), nearest)


def test_argmin_of_precomputed_distances():
    table = np.random.default_rng(0).random((5, 3))
    nearest = metrics.pairwise_distances_argmin(table, np.ones((3, 7)), metric="precomputed")
    np.testing.assert_array_equal(nearest, table.argmin(axis=1))
