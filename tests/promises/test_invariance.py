"""P2 to P5: precision, origin, units, rows of weight zero, threads and batching do not change the answer."""

import numpy as np
import pytest
from promises.catalog import (
    answers,
    assert_close,
    assert_same,
    each_estimator,
    expected_failure,
    problem,
    takes_queries,
    takes_weights,
    threaded_problem,
)
from promises.outcomes import fits, sound_answers
from sklearn.base import clone

import fastml

UNIT_FREE = ("predict", "predict_proba", "decision_function", "kneighbors")


def has_unit_free_answers(model):
    return any(hasattr(model, name) for name in UNIT_FREE)


def unit_free_answers(model, X, y, queries):
    return {name: value for name, value in answers(model.fit(X, y), queries).items() if name in UNIT_FREE}


def in_units(model, unit):
    return clone(model).set_params(**{"radius": model.radius * unit} if "radius" in vars(model) else {})


@each_estimator()
def test_float32_gives_the_answers_of_its_values_in_float64(model, subtests):
    X, y, queries = problem(model)
    rng = np.random.default_rng(0)
    if "range" in vars(model):
        model.range = None
    for origin in (0, 4000):  # there, float32 cannot take a distance from a difference of squares
        with subtests.test(origin=origin):
            rows, asked = (np.float32(part + rng.random(part.shape) + origin) for part in (X, queries))
            expected = answers(model.fit(np.float64(rows), y), np.float64(asked))
            assert_close(answers(model.fit(rows, y), asked), expected)


@each_estimator(has_unit_free_answers)
def test_origin_does_not_matter(model):
    X, y, queries = problem(model)
    queries += np.random.default_rng(0).integers(1, 64, queries.shape) / 256  # off the thresholds and ties
    expected = unit_free_answers(model, X, y, queries)
    assert_close(unit_free_answers(model, X + 2.0**30, y, queries + 2.0**30), expected)


@each_estimator(has_unit_free_answers)
def test_units_do_not_matter(model):
    X, y, queries = problem(model)
    expected = unit_free_answers(model, X, y, queries)
    for unit in (2.0**-80, 2.0**80):
        assert_close(unit_free_answers(in_units(model, unit), X * unit, y, queries * unit), expected)


@pytest.mark.filterwarnings("ignore")
@each_estimator(
    lambda model: (
        has_unit_free_answers(model) and not expected_failure(type(model), "test_units_do_not_matter")
    )
)
def test_units_whose_squares_leave_float64_change_nothing_or_are_refused(model, subtests):
    X, y, queries = problem(model)
    expected = unit_free_answers(model, X, y, queries)
    for power in (-1040, -1000, -540, -520, -500, 500, 508, 520, 1019):
        with subtests.test(power=power):
            scaled = in_units(model, 2.0**power)
            if fits(scaled, X * 2.0**power, y) and (got := sound_answers(scaled, queries * 2.0**power, True)):
                assert_close(got, expected)


@each_estimator(takes_weights)
def test_rows_of_weight_zero_do_not_matter(model):
    X, y, queries = problem(model)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    expected = answers(model.fit(X, y, sample_weight=weights), queries)
    X[weights == 0], y[weights == 0] = 37 * X[weights == 0] - 200, y[weights == 0][::-1]
    assert_close(answers(model.fit(X, y, sample_weight=weights), queries), expected)


@each_estimator(
    lambda model: (
        takes_weights(model)
        and hasattr(model, "predict")
        and not expected_failure(type(model), "check_sample_weight_equivalence_on_dense_data")
    )
)
def test_weight_zero_equals_dropping_the_row(model):
    X, y, queries = problem(model)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    kept = weights > 0
    expected = model.fit(X[kept], y[kept], sample_weight=weights[kept]).predict(queries)
    got = model.fit(X, y, sample_weight=weights).predict(queries)
    assert got == pytest.approx(expected, abs=1e-4)


@each_estimator()
def test_thread_count_does_not_change_a_bit(model):
    X, y, queries = threaded_problem(model)
    with fastml.thread_limit(1):
        expected = answers(model.fit(X, y), queries)
    assert_same(answers(model.fit(X, y), queries), expected)


@each_estimator(takes_queries)
def test_batching_does_not_change_a_bit(model):
    X, y, queries = threaded_problem(model)
    whole = answers(model.fit(X, y), queries)
    for rows in (slice(0, 1), slice(1, 3), slice(3, 20), slice(20, 151), slice(None, None, -1)):
        assert_same(answers(model, queries[rows]), {name: value[rows] for name, value in whole.items()})
