import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from fastml._runtime.inputs import check_matrix, copy_rows, largest_magnitude

X = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 7, 8, 9, 16, 17, 2**15 - 1, 2**15, 2**15 + 1, 2**16 + 1, 200_001])
def test_largest_magnitude_sees_every_position(size, dtype):
    for position in (0, size // 2, size - 1):
        values = np.full((size, 1), 0.9999, dtype)
        values[position] = -1000.1
        assert 1000.1 * 15 / 16 <= largest_magnitude(values) <= 1000.1
        values[position] = np.finfo(dtype).max
        assert np.isfinite(largest_magnitude(values))
        for bad in (np.inf, -np.inf, np.nan, -np.nan):
            values[position] = bad
            assert not np.isfinite(largest_magnitude(values))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_array_is_not_copied(dtype):
    given = X.astype(dtype)
    assert check_matrix(given) is given


@pytest.mark.parametrize("hold", [np.asarray, lambda a: a.view(np.memmap)], ids=["array", "memmap"])
@pytest.mark.parametrize(
    ("dtype", "usual", "narrow"),
    [("?", 8, 4), ("u1", 8, 4), ("i2", 8, 4), ("f2", 8, 4), ("i4", 8, 8), (">f4", 4, 4), (">f8", 8, 8)],
)
def test_working_type(hold, dtype, usual, narrow):
    given = hold(np.asfortranarray(X.astype(dtype)))
    for checked, itemsize in ((check_matrix(given), usual), (check_matrix(given, narrow=True), narrow)):
        assert (type(checked), checked.dtype) == (np.ndarray, f"f{itemsize}")
        assert checked.flags.c_contiguous
        assert_array_equal(checked, given)


def test_large_copy():
    given = np.random.default_rng(0).random((3, 300_001), np.float32).T
    assert_array_equal(copy_rows(given, np.float64), given)


TIMES = np.array([["2020-01-01"], ["NaT"]], "datetime64[s]")


@pytest.mark.parametrize(
    "given",
    [
        np.array([[1.0], [np.nan]]),
        [[1], [None]],
        np.ma.masked_equal([[1], [2]], 2),
        pd.DataFrame({"a": [1, None]}, dtype="Int64"),
        TIMES,
        TIMES - TIMES[0],
        pd.DataFrame(TIMES),
    ],
    ids=["NaN", "None", "masked", "NA", "NaT", "NaT duration", "NaT frame"],
)
def test_missing_values(given):
    assert_array_equal(np.isnan(check_matrix(given, allow_nan=True)), [[False], [True]])
    with pytest.raises(ValueError, match="Input Q contains NaN"):
        check_matrix(given, "Q")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.array([[np.nan, np.inf]]), "infinity"),
        (X[0], "2D"),
        (X[None], "dim 3"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X * 1j, "Complex"),
        ([[1, 2], [3]], "inhomogeneous"),
        ([["a"]], "string"),
        (sp.csr_array(X), "Sparse"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        check_matrix(given, allow_nan=True)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_sparse_forms(form, layout):
    for dense in (X, 0 * X, X.astype(np.int8)):
        checked = check_matrix(sp.coo_array(dense).asformat(form), sparse=layout)
        assert (checked.format, checked.dtype) == (layout, np.float64)
        assert_array_equal(checked.toarray(), dense)


@pytest.mark.parametrize("dtype", [float, int])
def test_untidy_sparse_matrix_is_tidied_in_a_copy(dtype):
    given = sp.csr_array((np.array([1, 2, 4], dtype), [2, 0, 2], [0, 3]), (1, 3))
    checked = check_matrix(given, sparse="csr")
    assert (list(checked.data), list(checked.indices)) == ([2, 5], [0, 2])
    assert (list(given.data), list(given.indices)) == ([1, 2, 4], [2, 0, 2])


@pytest.mark.parametrize(
    ("form", "damage"),
    [
        *[(form, lambda S: S.indices.put(0, 99)) for form in ("csr", "csc", "bsr")],
        ("csr", lambda S: S.indices.put(0, -1)),
        ("csr", lambda S: S.indptr.put(1, 99)),
        ("csc", lambda S: S.indptr.put(-1, 99)),
        ("csr", lambda S: setattr(S, "data", S.data[:2])),
        ("coo", lambda S: S.row.put(0, 99)),
        ("coo", lambda S: setattr(S, "data", S.data[:2])),
        ("lil", lambda S: S.rows[0].__setitem__(0, 99)),
        ("lil", lambda S: S.data[0].pop()),
    ],
)
def test_malformed_sparse_matrix(form, damage):
    given = sp.coo_array(X).asformat(form)
    damage(given)
    with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
        check_matrix(given, sparse="csr")


def test_a_large_frame_of_mixed_types_is_copied_once():
    values = np.random.default_rng(0).integers(0, 100, (40_000, 100))
    frame = pd.DataFrame(values).astype({0: np.float32, 7: np.uint8})
    tracemalloc.start()
    checked, peak = check_matrix(frame), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(checked, values.astype(np.float64), strict=True)
    assert peak < 1.5 * checked.nbytes


def test_times_beside_numbers_are_refused_by_name():
    with pytest.raises(TypeError, match=r"\['when'\] hold times"):
        check_matrix(pd.DataFrame({"x": [1.5], "when": pd.to_datetime(["2020-01-01"])}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(9001, 2), (2049, 8), (1000, 19), (3, 9000), (65, 513)])
def test_column_major_copy(shape, dtype):
    given = np.asfortranarray(np.random.default_rng(0).random(shape, dtype))
    assert copy_rows(given).flags.c_contiguous
    assert_array_equal(copy_rows(given), given, strict=True)
