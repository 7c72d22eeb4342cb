"""P6 and P7: degenerate and extreme data gets a well-formed answer or a clear refusal, and never a NaN."""

import numpy as np
import pytest
from promises.catalog import (
    answers,
    assert_same,
    each_estimator,
    first_batch,
    problem,
    streams,
    takes_nan,
    takes_queries,
    takes_sparse,
    takes_weights,
)
from promises.outcomes import fits, sound_answers
from scipy.sparse import csr_array
from sklearn.base import clone, is_regressor

pytestmark = pytest.mark.filterwarnings("ignore")

LARGEST = np.finfo(float).max
# {name: what becomes of X and y}
DEGENERATE = {
    "one row": lambda X, y: (X[:1], y[:1]),
    "two rows": lambda X, y: (X[:2], y[:2]),
    "a row per class": lambda X, y: (X[:3], y[:3]),
    "one column": lambda X, y: (X[:, :1], y),
    "one class": lambda X, y: (X, np.full_like(y, y[1])),
    "a class of one row": lambda X, y: (X, np.r_[y[:1], np.resize(y[1:3], len(y) - 1)]),
    "equal rows": lambda X, y: (X[[0] * len(X)], y),
    "two distinct rows": lambda X, y: (X[np.arange(len(X)) % 2], y),
    "zeros": lambda X, y: (0 * X, y),
    "more columns than rows": lambda X, y: (np.tile(X[:9], 3) + np.eye(9, 3 * X.shape[1]), y[:9]),
}
# The values reach 15 units.
UNITS = (LARGEST / 16, -LARGEST / 16, LARGEST / 100, 1e153, 1e100, 1e-160, 1e-300, 1e-309, 5e-324)


def awkward_tables(X, y):
    degenerate = {name: change(X, y) for name, change in DEGENERATE.items()}
    return degenerate | {f"in units of {unit:g}": (X * unit, y) for unit in UNITS}


@each_estimator()
def test_degenerate_data(model, subtests):
    X, y, queries = problem(model, 30)
    for name, change in DEGENERATE.items():
        with subtests.test(name):
            rows, targets = change(X, y)
            if fits(model, rows, targets):
                sound_answers(model, np.vstack([rows, np.resize(queries, (5, rows.shape[1]))]))


@each_estimator(takes_sparse)
def test_degenerate_and_extreme_sparse_data(model, subtests):
    X, y, _ = problem(model, 30)
    for name, (rows, targets) in awkward_tables(X * (X > 5), y).items():
        with subtests.test(name):
            if fits(model, csr_array(rows), targets):
                sound_answers(model, csr_array(rows), may_overflow=True)


@each_estimator()
def test_constant_and_duplicate_columns(model):
    X, y, queries = problem(model)
    X, queries = (np.c_[rows, np.full(len(rows), 7.0), rows[:, 0]] for rows in (X, queries))
    if "reg_param" in vars(model):  # without it, a singular covariance is refused
        model.reg_param = 0.01
    assert sound_answers(model.fit(X, y), queries)


@each_estimator()
def test_more_parts_than_rows(model, subtests):
    X, y, queries = problem(model, 12)
    for name in sorted({"n_neighbors", "n_clusters", "n_components", "n_mix", "cv"} & vars(model).keys()):
        for k in (11, 12, 13, 40):
            with subtests.test(f"{name}={k}"):
                changed = clone(model).set_params(**{name: k})
                found = fits(changed, X, y) and sound_answers(changed, queries)
                assert not (found and k > len(X) and (name == "n_clusters" or "kneighbors" in found))


@each_estimator()
def test_values_near_the_limits(model, subtests):
    X, y, queries = problem(model, 30)
    for unit in UNITS:
        with subtests.test(f"in units of {unit:g}"):
            if fits(model, X * unit, y):
                sound_answers(model, queries * unit, may_overflow=True)
    for value in (LARGEST, 1e150):
        with subtests.test(f"one value of {value:g}"):
            X[4, 1] = value
            if fits(model, X, y):
                sound_answers(model, X, may_overflow=True)


@each_estimator(takes_queries)
def test_queries_near_the_limits(model, subtests):
    X, y, queries = problem(model, 30)
    model.fit(X, y)
    for unit in (*UNITS, LARGEST / 16 * np.array([1, -1, 1, -1, 1]), np.float32(2e37)):
        with subtests.test(f"in units of {unit}"):
            sound_answers(model, queries.astype(np.result_type(unit)) * unit, may_overflow=True)


@each_estimator(is_regressor)
def test_targets_near_the_limits(model, subtests):
    X, y, queries = problem(model, 30)
    for unit in UNITS:
        with subtests.test(f"in units of {unit:g}"):
            if fits(model, X, y / abs(y).max() * 15 * unit):
                sound_answers(model, queries, may_overflow=True)


@each_estimator(takes_weights)
def test_weights_near_the_limits(model, subtests):
    X, y, queries = problem(model, 30)
    for unit in filter(lambda unit: unit > 0, UNITS):
        with subtests.test(f"in units of {unit:g}"):
            if fits(model, X, y, sample_weight=unit * (1 + np.arange(len(X)) % 4)):
                sound_answers(model, queries)


@each_estimator()
def test_nan_is_refused_unless_the_tags_allow_it(model):
    X, y, queries = problem(model)
    model.fit(X, y)
    X[7, 2] = queries[3, 1] = np.nan
    if takes_nan(model):
        assert sound_answers(model, queries)
        assert sound_answers(model.fit(X, y), queries)
        return
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y)
    if takes_queries(model):
        with pytest.raises(ValueError, match="NaN"):
            answers(model, queries)


@each_estimator(takes_queries)
def test_no_queries_are_refused(model):
    X, y, queries = problem(model)
    with pytest.raises(ValueError, match="0 sample"):
        answers(model.fit(X, y), queries[:0])


@each_estimator(streams)
def test_a_refused_batch_leaves_the_stream_as_it_was(model):
    X, y, queries = problem(model)
    twin = clone(model).partial_fit(X, y, **first_batch(model, y))
    model.partial_fit(X, y, **first_batch(model, y))
    last = np.arange(X.size).reshape(X.shape) == X.size - 1
    for bad in (np.where(last, np.nan, X), np.where(last, np.inf, X), X[:, 1:], X[:0], X[:, 0]):
        assert not fits(model, bad, y[: len(bad)], method="partial_fit")
    assert_same(answers(model.partial_fit(X, y), queries), answers(twin.partial_fit(X, y), queries))


@each_estimator(streams)
def test_awkward_batches(model, subtests):
    X, y, queries = problem(model, 30)
    for name, batch in awkward_tables(X, y).items():
        for order in ((batch, (X, y)), ((X, y), batch)):
            with subtests.test(name, comes_first=order[0] is batch):
                stream = clone(model)
                for rows, targets in order:
                    if fits(stream, rows, targets, method="partial_fit", **first_batch(model, y)):
                        sound_answers(stream, queries, may_overflow=True)
