import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from fastml._runtime.scores import accuracy, r_squared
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
        np.array([-128, 127], np.int8),
        np.array([3, -0.0], np.float32),
        np.array(["b", "a", "b"], object),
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


@pytest.mark.parametrize("weights", [None, [0.5, 0, 2, 1]])
@pytest.mark.parametrize("hold", [np.array, list, pd.Series, lambda y: pd.Series(y, dtype="category")])
@pytest.mark.parametrize(
    "labels", [[0, 2, 2, 1], [-1.0, 1.0, 1.0, 1.0], list("abba"), [True, False, True, True]]
)
def test_accuracy(labels, hold, weights):
    predicted = np.array(labels[1:] + labels[:1])
    hits = [truth == guess for truth, guess in zip(labels, predicted, strict=True)]
    assert accuracy(hold(labels), predicted, weights) == pytest.approx(np.average(hits, weights=weights))


@pytest.mark.parametrize("y", [["0", "1"], [0.5, 1], [0, np.nan], [0, 1, 1], ["a", None]])
def test_accuracy_refuses_what_cannot_be_compared(y):
    with pytest.raises((ValueError, TypeError)):
        accuracy(np.array(y), np.array([0, 1]), None)


@pytest.mark.parametrize("offset", [0, 1e12])
def test_r_squared(offset):
    y, predicted = np.array([1, 2, 3, 6]) + offset, np.array([1.0, 3, 3, 4]) + offset
    assert r_squared(pd.Series(y), predicted, None) == pytest.approx(1 - 5 / 14)
    assert r_squared(y, predicted, [1, 1, 1, 0]) == pytest.approx(1 - 1 / 2)
    assert r_squared(np.ones(4), predicted, None) == 0
