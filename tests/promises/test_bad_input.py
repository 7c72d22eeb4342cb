"""P6 and P7: bad input gets a clear error, leaves the model as it was, and never crashes the interpreter."""

import copy
from contextlib import suppress

import numpy as np
import pytest
from promises.catalog import (
    METHODS,
    answers,
    assert_same,
    each_estimator,
    exit_code_in_fork,
    problem,
    takes_queries,
    takes_sparse,
    takes_weights,
)
from promises.exceptions import TAKES_INFINITY
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.utils import get_tags

pytestmark = pytest.mark.filterwarnings("ignore")


def with_value(array, value):
    changed = array.astype(object if isinstance(value, str) else float)
    changed.flat[-1] = value
    return changed


def infinite(model, X):
    return [] if type(model).__name__ in TAKES_INFINITY else [with_value(X, np.inf)]


def bad_fits(model):
    """(X, y, keywords, what the error must mention), with a different width from the usual problem."""
    X, y, _ = problem(model, 60, 4, seed=1)
    for bad in infinite(model, X):
        yield bad, y, {}, "X"
    yield with_value(X, "text"), y, {}, "text"
    yield X[:0], y[:0], {}, "0 sample"
    yield X[:, 0], y, {}, "2D|2-dim"
    if get_tags(model).target_tags.required:
        yield X, y[1:], {}, "samples"
        yield X, with_value(y, np.nan), {}, "NaN"
    if takes_weights(model):
        ones = np.ones(len(X))
        for weights in (ones[1:], 0 * ones, *(with_value(ones, v) for v in (-1, np.nan, np.inf))):
            yield X, y, {"sample_weight": weights}, "weight"


@each_estimator()
def test_refused_fit_leaves_the_model_as_it_was(model):
    X, y, queries = problem(model)
    unfitted = clone(model)
    expected = answers(model.fit(X, y), queries)
    for bad_X, bad_y, keywords, cause in bad_fits(model):
        for estimator in (model, unfitted):
            with pytest.raises((ValueError, TypeError), match=cause):
                estimator.fit(bad_X, bad_y, **keywords)
        assert_same(answers(model, queries), expected)
        assert [name for name in vars(unfitted) if name.endswith("_")] == []


@each_estimator()
def test_bad_parameter_is_named(model):
    X, y, _ = problem(model)
    for name in model.get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=name):
            clone(model).set_params(**{name: object()}).fit(X, y)


@each_estimator()
def test_bad_queries_are_refused(model):
    X, y, queries = problem(model)
    model.fit(X, y)
    for method in (getattr(model, name) for name in METHODS if hasattr(model, name)):
        for bad in (queries[:, 1:], np.hstack([queries, queries]), queries[0], *infinite(model, queries)):
            with pytest.raises(ValueError, match=r"features|2D|infinity"):
                method(bad)


@each_estimator(takes_sparse)
def test_malformed_sparse_matrix_is_refused(model):
    X, y, _ = problem(model)
    model.fit(csr_array(X), y)
    for part, value in (("indices", 10**8), ("indices", -1), ("indptr", 10**8)):
        malformed = csr_array(X)
        getattr(malformed, part)[7] = value
        with pytest.raises(ValueError, match="malformed"):
            model.fit(malformed, y)
        if takes_queries(model):
            with pytest.raises(ValueError, match="malformed"):
                answers(model, malformed)


def corruptions(array):
    yield from (array[:0], array[:1], array[..., :1], np.concatenate([array, array]))
    if array.dtype.kind in "if":
        yield from (np.full_like(array, value) for value in (2**30, -(2**30)) if array.itemsize >= 4)
        yield np.full(array.shape, np.nan)


@each_estimator()
def test_overwritten_attributes_do_not_crash(model):
    X, y, queries = problem(model)
    model.fit(X, y)
    arrays = {n: v for n, v in vars(model).items() if n[0] != "_" and isinstance(v, np.ndarray) and v.ndim}
    changes = [(name, bad) for name, array in arrays.items() for bad in corruptions(array)]

    def query_each():
        for name, value in [*changes, ("n_features_in_", 1), ("n_features_in_", 5000)]:
            print(f"{name} of shape {np.shape(value)}", flush=True)
            with suppress(Exception):
                changed = copy.deepcopy(model)
                setattr(changed, name, value)
                answers(changed, np.resize(queries, (30, changed.n_features_in_)))

    assert exit_code_in_fork(query_each) == 0


@each_estimator()
def test_callers_arrays_are_neither_changed_nor_kept(model):
    for dtype in (np.float64, np.float32):
        X, y, queries = problem(model)
        X, queries, weights = X.astype(dtype), queries.astype(dtype), 1.0 + np.arange(len(X)) % 3
        keywords = {"sample_weight": weights} if takes_weights(model) else {}
        before = [array.copy() for array in (X, y, weights, queries)]
        expected = answers(model.fit(X, y, **keywords), queries)
        np.testing.assert_equal([X, y, weights, queries], before)
        model.fit(X, y, **keywords)  # again, so that nothing derived from the arrays is cached
        for array in (X, y, weights):
            array[:] = 1
        assert_same(answers(model, queries), expected)
