import numpy as np
import pytest
from oracles.distance import awkward

from fastml.impute import KNNImputer


def impute_slowly(X, Q, k, by_distance):
    filled = Q.copy()
    for row, column in np.argwhere(np.isnan(Q)):
        donors = X[~np.isnan(X[:, column])]
        squares = (donors - Q[row]) ** 2
        shared = np.isfinite(squares).sum(axis=1)
        if shared.any():
            gaps = np.sqrt(np.nansum(squares[shared > 0], axis=1) / shared[shared > 0])
            near = np.argsort(gaps, kind="stable")[:k]
            filled[row, column] = np.average(
                donors[shared > 0][near, column], weights=gaps[near] ** -by_distance
            )
        else:
            filled[row, column] = donors[:, column].mean()
    return filled


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_against_a_search_per_cell(weights, offset):
    Z = awkward("gaussian", 360, 5) + offset
    Z[np.random.default_rng(1).random(Z.shape) < [0.1, 0.3, 0.5, 0.9, 0.99]] = np.nan
    Z[-1] = np.nan
    got = KNNImputer(n_neighbors=4, weights=weights).fit(Z[:300]).transform(Z[300:])
    wanted = impute_slowly(Z[:300], Z[300:], 4, int(weights == "distance"))
    np.testing.assert_allclose(got - offset, wanted - offset, atol=1e-12 + 1e-15 * offset)


def test_markers_indicators_and_empty_columns():
    X = np.array([[1.0, -1, 5], [2, -1, -1], [9, -1, 7]])
    model = KNNImputer(missing_values=-1, n_neighbors=1, add_indicator=True)
    np.testing.assert_array_equal(model.fit_transform(X), [[1, 5, 1, 0], [2, 5, 1, 1], [9, 7, 1, 0]])
    assert list(model.get_feature_names_out()) == ["x0", "x2", "missingindicator_x1", "missingindicator_x2"]
    np.testing.assert_array_equal(model.set_params(keep_empty_features=True).fit_transform(X)[:, 1], 0)
