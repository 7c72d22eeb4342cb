import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._spectral.signs import with_signs_fixed
from fastml.decomposition import PCA


def test_the_first_largest_entry_is_positive():
    rows = np.array([[1, -3, 2], [0, -1, 1 + 1e-15], [0, 1, -1 - 1e-15], [0, 0, 0]])
    expected = rows * [[-1], [-1], [1], [1]]
    assert_array_equal(with_signs_fixed(rows, axis=1), expected)
    assert_array_equal(with_signs_fixed(rows[:1].T), expected[:1].T)


@pytest.mark.parametrize("seed", range(8))
def test_components_of_two_standardised_columns_start_positive(seed):
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 2))
    assert (PCA().fit(X / X.std(axis=0)).components_[:, 0] > 0).all()
