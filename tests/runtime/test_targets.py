import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from fastml._runtime.targets import check_target, check_weights, encode_labels


@pytest.mark.parametrize(
    "y",
    [
        [2, 0, 1, 0],
        [7, 3, 7],
        [-1, 1, -1],
        [65_535, 0],
        [65_536, 0],
        np.array([255, 0], np.uint8),
        np.array([2**63, 1], np.uint64),
        [True, False],
        [2.0, -1.0],
        ["b", "a", "b"],
        pd.Series(["b", "a"], dtype="category"),
    ],
)
def test_labels_are_encoded_as_by_sorting(y):
    checked = check_target(None, y, len(y))
    for got, expected in zip(encode_labels(checked), np.unique(checked, return_inverse=True), strict=True):
        assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "y is None"),
        ([1, 2, 3], "inconsistent numbers"),
        (np.array([1, np.nan]), "NaN"),
        (np.array([1, np.inf]), "infinity"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
        (np.array(["a", None]), "none missing"),
        (["a", float("nan")], "NaN"),
        (pd.Series(["a", None]), "NaN|none missing"),
        (np.array(["a", 1], object), "all strings or all numbers"),
        ([0.5, 1.5], "continuous"),
        (np.eye(2), "1d array"),
    ],
)
def test_bad_labels(y, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        encode_labels(check_target(None, y, 2))


def test_column_of_targets():
    column = np.array([[1], [2]])
    assert check_target(None, column, 2, numeric=True, multi_output=True).shape == (2, 1)
    with pytest.warns(DataConversionWarning):
        assert_array_equal(check_target(None, column, 2, numeric=True), np.array([1.0, 2.0]), strict=True)


def test_weights():
    given = np.array([0.0, 2.0])
    assert check_weights(None, 2) is None
    assert_array_equal(check_weights(3, 2), np.array([3.0, 3.0]), strict=True)
    assert not np.shares_memory(check_weights(given, 2), given)


@pytest.mark.parametrize(
    "weights", [[1], [[1], [1]], [1, -1], [0, 0], [1, np.nan], [1, np.inf], np.ma.masked_equal([1, 2], 2)]
)
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        check_weights(weights, 2)


@pytest.mark.parametrize("weight", [1e308, 5e-324])
def test_weights_whose_total_leaves_float64(weight):
    with pytest.raises(ValueError, match="sample_weight adds up"):
        check_weights(weight, 2)
