"""FastICA."""

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from fastml.decomposition import FastICA

each_algorithm = pytest.mark.parametrize("algorithm", ["parallel", "deflation"])


def mixed(n, k, d):
    rng = np.random.default_rng(0)
    sources = np.where(np.arange(k) % 2, rng.laplace(size=(n, k)), rng.uniform(-1, 1, (n, k)))
    return sources @ rng.normal(size=(k, d)), sources


def recovery(found, sources):
    k = sources.shape[1]
    return abs(np.corrcoef(found.T, sources.T)[:k, k:]).max(axis=0).min()


@each_algorithm
def test_planted_sources_are_recovered_whatever_the_origin_and_units(algorithm):
    X, sources = mixed(5000, 4, 4)
    X = X * [1e-8, 1, 1e9, 1e3] + [0, 1.7e9, 0, 0]
    model = FastICA(algorithm=algorithm, random_state=0)
    found = model.fit_transform(X)
    assert recovery(found, sources) > 0.99
    assert_allclose(np.cov(found.T, ddof=0), np.eye(4), atol=1e-8)
    assert (abs(model.inverse_transform(found) - X) < 1e-6 * X.std(axis=0)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_redundant_columns_give_no_sources(dtype):
    X, sources = mixed(3000, 3, 7)
    with pytest.warns(UserWarning, match="rank"):
        assert recovery(FastICA(random_state=0).fit_transform(X.astype(dtype)), sources) > 0.99


@pytest.mark.kernel
@each_algorithm
@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize(("n", "k"), [(97, 2), (700, 5), (4001, 13), (900, 35)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_iterations_follow_scikit_learn(algorithm, fun, n, k):
    X = mixed(n, k, k + 1)[0]
    options = {
        "algorithm": algorithm,
        "fun": fun,
        "max_iter": 2,
        "fun_args": {"alpha": 1.5},
        "random_state": 0,
    }
    ours, theirs = (kind(k, **options).fit(X) for kind in (FastICA, sklearn.decomposition.FastICA))
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-5)


@each_algorithm
def test_stopping_early_warns(algorithm):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        FastICA(algorithm=algorithm, max_iter=1, random_state=0).fit(mixed(200, 3, 3)[0])
