"""P8: the answer does not depend on how the caller holds the data."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from promises.catalog import (
    answers,
    assert_close,
    assert_same,
    each_estimator,
    problem,
    takes_queries,
    takes_sparse,
)
from promises.layouts import LAYOUTS, names
from sklearn.base import is_classifier


@each_estimator()
def test_layouts(model, tmp_path, subtests):
    def memory_map(array):
        path = tmp_path / f"{id(array)}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    X, y, queries = problem(model)
    expected = answers(model.fit(X, y), queries)
    for name, form in (LAYOUTS | {"memory map": memory_map}).items():
        with subtests.test(name):
            assert_same(answers(model.fit(form(X), form(y)), form(queries)), expected)


@each_estimator()
def test_numeric_types(model, subtests):
    X, y, queries = problem(model)
    expected = answers(model.fit(X, y), queries)
    for dtype in ("uint8", "int16", "int64", "float16", "float32", "longdouble", "object"):
        with subtests.test(dtype):
            assert_close(answers(model.fit(X.astype(dtype), y), queries.astype(dtype)), expected, 1e-3)
            assert_close(answers(model, queries), expected, 1e-3)
            assert_close(answers(model.fit(X, y), queries.astype(dtype)), expected, 1e-3)


@each_estimator(is_classifier)
def test_labels_of_any_kind(model):
    X, y, queries = problem(model)
    expected = model.fit(X, y).predict(queries)
    for classes in (np.array(["a", "b", "c"]), np.array(["a", "b", "c"], object), np.array([-7, 0, 2**40])):
        np.testing.assert_array_equal(model.fit(X, classes[y]).predict(queries), classes[expected])
        np.testing.assert_array_equal(model.classes_, classes)


@each_estimator(takes_queries)
def test_columns_in_another_order_are_refused(model):
    X, y, queries = problem(model)
    model.fit(LAYOUTS["pandas"](X), y)
    assert list(model.feature_names_in_) == names(X)
    with pytest.raises(ValueError, match="feature names"):
        answers(model, LAYOUTS["pandas"](queries).iloc[:, ::-1])


def wide_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def untidy(X):
    """Every entry, zeros too, stored as two halves, with the columns in descending order."""
    n, d = X.shape
    columns = np.tile(np.arange(d)[::-1], 2 * n)
    return sp.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), columns, 2 * d * np.arange(n + 1)), X.shape)


@each_estimator(takes_sparse)
def test_sparse_forms(model, subtests):
    X, y, queries = problem(model)
    expected = answers(model.fit(X, y), queries)
    for form in (sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, wide_indices, untidy):
        with subtests.test(form.__name__):
            assert_close(answers(model.fit(form(X), y), form(queries)), expected)


@each_estimator(takes_sparse)
def test_callers_sparse_matrix_is_neither_changed_nor_kept(model):
    X, y, queries = problem(model)
    for form in (untidy, sp.csr_array, sp.csc_array):
        given, twin = form(X), form(X)
        expected = answers(model.fit(given, y), sp.csr_array(queries))
        np.testing.assert_equal([given.data, given.indices], [twin.data, twin.indices])
        model.fit(given, y)
        given.data[:], given.indices[:] = 1, 0
        assert_same(answers(model, sp.csr_array(queries)), expected)


@each_estimator(takes_sparse)
def test_sparse_data_is_not_densified(model):
    X, y, _ = problem(model, 600)
    wide = sp.hstack([sp.csr_array(X), sp.eye_array(len(X), 50_000)], format="csr")
    tracemalloc.start()
    try:
        answers(model.fit(wide, y), wide)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * wide.shape[0] * wide.shape[1]
