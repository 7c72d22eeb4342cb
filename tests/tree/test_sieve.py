"""The byte tests of a large batch must give the bits that walking gives a small one."""

import numpy as np
import pytest

from fastml.tree import DecisionTreeRegressor, ExtraTreeRegressor
from fastml.tree._walk import Walker

pytestmark = pytest.mark.kernel


def rows(n, rng):
    X = np.c_[rng.standard_normal((n, 2)), 1.7e9 + rng.integers(0, 9, n), rng.integers(0, 70, n)]
    return np.where(rng.random(X.shape) < 0.1, np.nan, X)


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, ExtraTreeRegressor])
@pytest.mark.parametrize(("n_leaves", "n_rows"), [(8, 512), (31, 513), (129, 767), (256, 1000)])
@pytest.mark.parametrize("width", [1, 3])
def test_sieve_equals_walk(kind, n_leaves, n_rows, width):
    rng = np.random.default_rng(0)
    X = rows(900, rng)
    targets = [np.zeros(900), *rng.standard_normal((39, 900))]
    trees = [
        kind(max_leaf_nodes=n_leaves, categorical_features=[3], random_state=0).fit(X, y).tree_
        for y in targets
    ]
    walker = Walker(trees, np.arange(40) % width)
    Q = rows(n_rows, rng)
    on_threshold = trees[1].threshold[trees[1].feature == 0]
    Q[: len(on_threshold), 0], Q[-4:, 3], Q[-2:, 1] = on_threshold, [-1, 0.5, 127, 1e30], [np.inf, -np.inf]
    assert walker._sieve is not None
    for queries in (Q, Q.astype(np.float32)):
        np.testing.assert_array_equal(
            walker.sums(queries), np.vstack([walker.sums(part) for part in np.array_split(queries, 4)])
        )
