import numpy as np
import pytest
import scipy.sparse
import sklearn.manifold
from oracles import manifold as oracle
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr

from fastml._spectral import laplacian
from fastml.cluster import SpectralClustering, spectral_clustering
from fastml.manifold import Isomap, LocallyLinearEmbedding, SpectralEmbedding, spectral_embedding
from fastml.neighbors import kneighbors_graph

ROLL, FLAT = oracle.swiss_roll(700)
METHODS = ["standard", "modified", "ltsa", "hessian"]


def assert_same_up_to_signs(got, expected, tolerance=1e-6):
    signs = np.sign((got * expected).sum(axis=0))
    np.testing.assert_allclose(got * signs, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    "model",
    [
        Isomap(n_neighbors=8),
        SpectralEmbedding(n_neighbors=8),
        *(LocallyLinearEmbedding(n_neighbors=10, method=method, random_state=0) for method in METHODS),
    ],
    ids=repr,
)
def test_a_swiss_roll_is_unrolled(model):
    X, flat = oracle.swiss_roll(1500)
    assert abs(spearmanr(model.fit_transform(X)[:, 0], flat[:, 0]).statistic) > 0.99


@pytest.mark.kernel
@pytest.mark.parametrize(("n", "d"), [(9, 2), (31, 3), (33, 3), (130, 20), (515, 2)])
def test_isomap_is_the_scaling_of_the_shortest_paths(n, d):
    X = np.random.default_rng(n).random((n, d))
    model, distances = Isomap(n_neighbors=7).fit(X), oracle.geodesics(X, 7)
    np.testing.assert_allclose(model.dist_matrix_, distances, rtol=1e-13)
    assert_same_up_to_signs(model.embedding_, oracle.classical_scaling(distances, 2), 1e-8)
    np.testing.assert_allclose(model.transform(X), model.embedding_, atol=1e-8)


def test_isomap_agrees_with_scikit_learn_on_new_rows_and_split_graphs():
    X = np.r_[ROLL[:200], ROLL[200:300] + 80, ROLL[300:400] - 90]
    with pytest.warns(UserWarning, match="3 parts"):
        ours = Isomap(n_neighbors=6).fit(X)
    with pytest.warns(Warning):  # noqa: PT030
        theirs = sklearn.manifold.Isomap(n_neighbors=6).fit(X)
    assert_same_up_to_signs(ours.transform(ROLL[400:]), theirs.transform(ROLL[400:]))
    assert ours.reconstruction_error() == pytest.approx(theirs.reconstruction_error(), rel=1e-5)


def test_isomap_finds_both_of_two_equal_eigenvalues():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    radii = np.linalg.norm(Isomap(n_neighbors=2).fit_transform(np.c_[np.cos(angles), np.sin(angles)]), axis=1)
    assert np.ptp(radii) < 1e-8


def test_isomap_links_equal_rows():
    X = np.repeat(np.arange(40.0), 2)[:, None]
    np.testing.assert_allclose(pdist(Isomap(n_neighbors=5).fit_transform(X)), pdist(X), atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_isomap_gives_zeros_beyond_the_rank():
    X = np.pi * np.arange(600.0)[:, None]
    assert_same_up_to_signs(Isomap(n_components=12).fit_transform(X), np.pad(X - X.mean(), ((0, 0), (0, 11))))


def test_isomap_refuses_a_row_out_of_reach():
    model = Isomap(n_neighbors=None, radius=5.0).fit(ROLL)
    with pytest.raises(ValueError, match="Row 1 of X has no fitted row"):
        model.transform([ROLL[0], [99, 99, 99]])


@pytest.mark.parametrize("unit", [1e-120, 1e120])
@pytest.mark.parametrize("model", [Isomap(n_neighbors=8), LocallyLinearEmbedding(n_neighbors=8)], ids=repr)
def test_origin_and_units_do_not_matter(model, unit):
    X = np.round(ROLL[:300] * 2**16) / 2**16
    expected = model.fit_transform(X) * (unit if isinstance(model, Isomap) else 1)
    assert_same_up_to_signs(
        model.fit_transform((X + 2**30) * 2.0 ** round(np.log2(unit))) / abs(model.embedding_).max(),
        expected / abs(expected).max(),
        1e-4,
    )


@pytest.mark.parametrize("n", [30, 400])
def test_locally_linear_embedding_is_the_null_space(n):
    model = LocallyLinearEmbedding(n_neighbors=9, tol=0).fit(ROLL[:n])
    assert_same_up_to_signs(model.embedding_, oracle.locally_linear(ROLL[:n], 9, 2, 1e-3), 1e-4)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("method", METHODS)
def test_each_local_method_agrees_with_scikit_learn(method, d):
    X = np.pad(ROLL, ((0, 0), (0, d - 3))) + np.random.default_rng(0).normal(0, 0.05, (len(ROLL), d))
    settings = {"n_neighbors": 12, "method": method, "eigen_solver": "dense"}
    ours, theirs = (
        kind(**settings).fit(X[:300])
        for kind in (LocallyLinearEmbedding, sklearn.manifold.LocallyLinearEmbedding)
    )
    assert_same_up_to_signs(ours.transform(X[300:]), theirs.transform(X[300:]), 1e-3)
    assert ours.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_, rel=1e-3)


@pytest.mark.kernel
@pytest.mark.parametrize("factorise", [False, True])
@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize(
    ("n", "k", "sparse"), [(40, 3, True), (40, 40, False), (500, 3, True), (500, 7, True), (400, 3, False)]
)
def test_the_eigenmap_solves_its_eigenproblem(n, k, sparse, normalised, factorise, monkeypatch):
    for kind in (laplacian._Dense, laplacian._Sparse):
        monkeypatch.setattr(kind, "worth", lambda *_: not factorise)
    W = kneighbors_graph(ROLL[:n], 8) if sparse else np.exp(-cdist(ROLL[:n], ROLL[:n]) / 2)
    W = W + W.T
    got = spectral_embedding(W, n_components=k, norm_laplacian=normalised, drop_first=False, random_state=0)
    assert_same_up_to_signs(got, oracle.eigenmap(W.toarray() if sparse else W, k, normalised)[1])


def test_a_ring_gets_both_of_its_smoothest_coordinates():
    ring = scipy.sparse.diags_array([1.0] * 4, offsets=[1, -1, 2999, -2999], shape=(3000, 3000))
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    found = spectral_embedding(ring, n_components=2, random_state=0)
    assert subspace_angles(found, np.c_[np.cos(angles), np.sin(angles)]).max() < 1e-6


@pytest.mark.parametrize("n", [30, 300])
def test_an_outlier_lands_beside_its_nearest_rows(n):
    X = np.r_[np.linspace(0, 10, n), 25][:, None]  # its affinities are below 1e-97
    coordinates = SpectralEmbedding(1, affinity="rbf", gamma=1, random_state=0).fit_transform(X)[:, 0]
    assert coordinates[-1] == pytest.approx(coordinates[-2], rel=0.1)


@pytest.mark.parametrize("labels", ["kmeans", "discretize", "cluster_qr"])
@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
@pytest.mark.filterwarnings("ignore:The graph falls")
def test_rings_are_told_apart(affinity, labels):
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    angles = np.tile(np.linspace(0, 2 * np.pi, 200), 3)
    X = (1 + 2 * y[:, None]) * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.05, (600, 2)) + 1.7e9
    found = SpectralClustering(
        3, affinity=affinity, gamma=4, assign_labels=labels, random_state=0
    ).fit_predict(X)
    assert len(set(zip(found, y, strict=True))) == len(set(found)) == 3


@pytest.mark.parametrize("sparse", [False, True])
def test_no_part_of_a_split_graph_is_cut(sparse):
    parts = np.repeat(np.arange(12), 20)
    W = 1.0 * (parts[:, None] == parts)
    with pytest.warns(UserWarning, match="falls into parts"):
        found = spectral_clustering(scipy.sparse.csr_array(W) if sparse else W, n_clusters=4, random_state=0)
    assert len(set(zip(found, parts, strict=True))) == 12


def test_a_sparse_graph_may_have_64_bit_indices():
    y = np.repeat([0, 1], 15)
    W = scipy.sparse.csr_array(np.where(y[:, None] == y, 1.0, 0.01))
    W.indices, W.indptr = W.indices.astype(np.int64), W.indptr.astype(np.int64)
    assert len(set(zip(spectral_clustering(W, n_clusters=2, random_state=0), y, strict=True))) == 2


@pytest.mark.parametrize(
    ("W", "message"),
    [(-np.ones((4, 4)), "Negative"), (np.eye(4), "No two rows"), (np.ones((4, 3)), "square")],
)
def test_bad_affinities_are_refused(W, message):
    with pytest.raises(ValueError, match=message):
        spectral_clustering(W, n_clusters=2)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_linked", [3, 6, 299])
def test_nodes_without_links_change_nothing_for_the_others(n_linked, form):
    W, k = np.exp(-cdist(ROLL[:n_linked], ROLL[:n_linked]) / 9), min(n_linked - 1, 4)
    with pytest.warns(UserWarning, match="falls into parts"):
        found = spectral_embedding(form(np.pad(W, (300 - n_linked, 0))), n_components=4, random_state=0)
    expected = np.pad(oracle.eigenmap(W, k + 1, True)[1][:, 1:], ((300 - n_linked, 0), (0, 4 - k)))
    assert_same_up_to_signs(found, expected)


def test_parts_of_a_dense_graph_come_before_weak_links_within_them():
    y = np.repeat([0, 1, 2], 130)
    X = 100 * np.eye(3, 2)[y] + np.random.default_rng(0).normal(0, 6, (390, 2))
    with pytest.warns(UserWarning, match="falls into parts"):
        found = SpectralClustering(3, random_state=0).fit_predict(X)
    assert len(set(zip(found, y, strict=True))) == len(set(found)) == 3


def test_a_graph_of_too_many_neighbours_is_refused():
    with pytest.raises(MemoryError, match="Lower n_neighbors"):
        SpectralEmbedding().fit(np.arange(2e6)[:, None])


@pytest.mark.parametrize("method", ["ltsa", "hessian"])
def test_a_row_that_is_no_neighbour_does_not_take_over_a_coordinate(method):
    X = oracle.swiss_roll(1500)[0]
    model = LocallyLinearEmbedding(n_neighbors=10, method=method, random_state=0)
    expected, found = model.fit_transform(X), model.fit_transform(np.r_[X, [[25, 10, 0]]])
    assert subspace_angles(found[:-1], expected).max() < 0.01
    assert abs(found[-1]).max() < 3 * abs(found[:-1]).max()


@pytest.mark.parametrize("method", METHODS)
def test_the_local_methods_warn_of_a_graph_in_parts(method):
    with pytest.warns(UserWarning, match="falls into parts"):
        LocallyLinearEmbedding(n_neighbors=10, method=method).fit(np.r_[ROLL[:100], ROLL[:100] + 500])


def test_groups_that_are_only_each_others_neighbours_count_as_parts():
    with pytest.warns(UserWarning, match="falls into parts"):
        LocallyLinearEmbedding(n_components=1).fit(
            np.r_[np.arange(6) / 9, 4:40:3, 41 + np.arange(6) / 9][:, None]
        )


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_few_nodes_may_outweigh_all_the_others(form):
    W = 1e-170 * (np.eye(303, k=1) + np.eye(303, k=-1))
    W[:3, :3] = 1 - np.eye(3)
    found, degrees = spectral_embedding(form(W), n_components=3, random_state=0), W.sum(axis=1)
    values = np.cos((np.arange(3) + 0.5) * np.pi / 300)  # of a path with one end held
    np.testing.assert_allclose(
        (W @ found / degrees[:, None])[3:], values * found[3:], atol=1e-6 * found.max()
    )
    np.testing.assert_allclose(found.T * degrees @ found, np.eye(3), atol=1e-6)


def test_coordinates_beyond_float32_stay_finite():
    X = np.arange(50, dtype=np.float32)[:, None] * 15
    assert np.isfinite(SpectralEmbedding(affinity="rbf", random_state=0).fit_transform(X)).all()


def test_units_too_small_for_the_kernel_get_a_warning():
    with pytest.warns(UserWarning, match="raise gamma"):
        SpectralClustering(2, random_state=0).fit(1e-10 * ROLL[:50])


@pytest.mark.parametrize("unit", [1e-120, 1e145])
def test_new_rows_are_placed_alike_in_extreme_units(unit):
    X, new = ROLL[:200], ROLL[200:210]
    model = LocallyLinearEmbedding(n_neighbors=10, random_state=0)
    expected = model.fit(X).transform(new)
    assert_same_up_to_signs(model.fit(X * unit).transform(new * unit), expected, 1e-4)


@pytest.mark.parametrize("n", [60, 300])
@pytest.mark.parametrize(("far", "dtype"), [(1e9, np.float64), (1e9, np.float32), (1e11, np.float64)])
def test_an_outlier_costs_isomap_only_one_coordinate(n, far, dtype):
    X = np.vstack([np.random.default_rng(0).random((n, 3)) * [10, 5, 2], [far, 0, 0]]).astype(dtype)
    model = Isomap(n_neighbors=10).fit(X)
    # In the limit, the outlier's own direction is taken out of the inner products of the others.
    paths, centring = model.dist_matrix_, np.eye(n) - 1 / n
    along = centring @ (paths[n, :n] - paths[n, :n].min())
    values, vectors = np.linalg.eigh(-centring @ paths[:n, :n] ** 2 @ centring / 2 - np.outer(along, along))
    found, expected = model.embedding_[:n, 1], vectors[:, -1] * np.sqrt(values[-1])
    assert abs(found - np.sign(found @ expected) * expected).max() < 1e-3
    assert abs(model.transform(X[:n])[:, 1] - found).max() < 1e-3


@pytest.mark.parametrize("far", [[[1e37, 0]], [[1e10, 0], [-1e10, 0]]])
def test_isomap_warns_of_coordinates_that_rounding_hides(far):
    X = np.vstack([np.random.default_rng(0).random((200, 2)), far])
    with pytest.warns(UserWarning, match="so far from the rest"):
        assert not Isomap(n_neighbors=10, n_components=3).fit_transform(X)[:, -1].any()
