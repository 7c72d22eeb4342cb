from contextlib import closing

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from oracles.clustering import exemplars_by_iteration
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fastml._native.messages import Messages
from fastml._runtime.counters import counting
from fastml.cluster import AffinityPropagation

pytestmark = pytest.mark.kernel


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("n", [2, 3, 9, 64, 65, 150])
@pytest.mark.parametrize(("damping", "strictness"), [(0.5, 1), (0.8, 30), (0.6, 0.05)])
def test_every_iteration_is_that_of_all_messages(n, damping, strictness):
    for S in (-cdist(normal(n, 2), normal(n, 2), "sqeuclidean"), normal(n, n) - 1):
        np.fill_diagonal(S, strictness * np.median(S) + normal(1, n, 1)[0] / 100)
        flags = np.zeros(n, bool)
        with closing(Messages(S, flags, damping, 1.0, 0)) as field:
            for expected in exemplars_by_iteration(S, damping, 40):
                field.step(2)
                assert_array_equal(flags, expected)


@pytest.mark.parametrize("n", [100, 301, 302])
def test_agrees_with_scikit_learn_from_a_share_of_the_messages(n):
    X, options = normal(n, 3), {"damping": 0.7, "random_state": 0}
    with counting() as work:
        model = AffinityPropagation(**options).fit(X)
    theirs = sklearn.cluster.AffinityPropagation(**options).fit(X)
    assert model.affinity_matrix_[0, 0] == pytest.approx(theirs.affinity_matrix_[0, 0], rel=1e-12)
    assert model.n_iter_ == theirs.n_iter_
    assert_array_equal(model.cluster_centers_indices_, theirs.cluster_centers_indices_)
    assert_array_equal(model.labels_, theirs.labels_)
    assert work["messages"] < 0.5 * n * n * model.n_iter_


@pytest.mark.parametrize("sizes", [8, [300, 2, 40]])
@pytest.mark.parametrize("affinity", ["euclidean", "precomputed"])
def test_copies_of_a_row_form_one_cluster(sizes, affinity):
    X = np.repeat([[0.0, 0], [5, 0], [0, 9]], sizes, axis=0)
    given = X if affinity == "euclidean" else -cdist(X, X, "sqeuclidean")
    for seed in range(10):
        model = AffinityPropagation(preference=-5, affinity=affinity, random_state=seed).fit(given)
        assert_array_equal(model.labels_, np.repeat([0, 1, 2], sizes))


def test_copies_weigh_on_the_choice_of_exemplar():
    X = np.repeat([[0.0], [1], [2]], [1, 1, 20], axis=0)
    assert_array_equal(AffinityPropagation(preference=-100, random_state=0).fit(X).cluster_centers_, [[2]])


def test_oscillation_is_reported():
    with pytest.warns(ConvergenceWarning, match="damping"):
        AffinityPropagation(max_iter=5).fit(normal(50, 2))


@pytest.mark.parametrize("preference", [[1, 2], [np.nan] * 5, -1e308])
def test_bad_preference_is_refused(preference):
    with pytest.raises(ValueError, match="preference"):
        AffinityPropagation(preference=preference).fit(normal(5, 2))


def test_too_many_rows_are_refused_before_allocating():
    with pytest.raises(MemoryError, match="GB"):
        AffinityPropagation().fit(np.zeros((3_000_000, 1)))


def test_ctrl_c_leaves_the_old_model(alarm):
    model = AffinityPropagation(random_state=0).fit(normal(30, 2))
    labels = model.labels_
    alarm(0.1)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10**9, convergence_iter=10**9).fit(normal(400, 2))
    assert model.labels_ is labels
