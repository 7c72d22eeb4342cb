"""P1: an estimator follows scikit-learn's protocol, and stands in for its namesake."""

import pickle
from importlib import import_module
from importlib.util import find_spec
from unittest import SkipTest

import pytest
from numpy.testing import assert_equal
from promises.catalog import (
    PACKAGE_OF,
    answers,
    assert_same,
    build,
    each_estimator,
    expected_failure,
    problem,
)
from sklearn.utils.estimator_checks import estimator_checks_generator

pytestmark = pytest.mark.filterwarnings("ignore")


def namesake(model):
    package = f"sklearn.{PACKAGE_OF[type(model)]}"
    return find_spec(package) and getattr(import_module(package), type(model).__name__, None)


@each_estimator()
def test_scikit_learn_checks(model):
    failures = []
    for estimator, check in estimator_checks_generator(model):
        if not expected_failure(type(model), check.func.__name__):
            if check.func.__name__.endswith("_train") and hasattr(estimator, "radius"):
                estimator = type(estimator)()  # scored on data that suits the default radius
            try:
                check(estimator)
            except SkipTest:
                continue
            except Exception as error:
                error.add_note(f"in {check.func.__name__}")
                failures.append(error)
    if failures:
        raise ExceptionGroup(f"{type(model).__name__} fails scikit-learn's checks", failures)


@each_estimator(namesake)
def test_parameters_and_defaults_are_scikit_learns(model):
    ours, theirs = type(model)().get_params(), namesake(model)().get_params()
    theirs = {name: default for name, default in theirs.items() if default not in ("deprecated", "warn")}
    assert_equal({name: ours.get(name, "absent") for name in theirs}, theirs)


@each_estimator(namesake)
def test_methods_and_fitted_attributes_are_scikit_learns(model):
    X, y, _ = problem(model)
    theirs = build(namesake(model)).fit(X, y)
    model.fit(X, y)
    public = [name for name in dir(theirs) if name[0] != "_" and name not in theirs.get_params()]
    wanted = [name for name in public if name.endswith("_") or callable(getattr(type(theirs), name, None))]
    wanted = [name for name in wanted if hasattr(theirs, name) and not name.endswith("_request")]
    assert [name for name in wanted if not hasattr(model, name)] == []


@each_estimator()
def test_pickled_model_gives_the_same_answers(model):
    X, y, queries = problem(model)
    expected = answers(model.fit(X, y), queries)
    assert_same(answers(pickle.loads(pickle.dumps(model)), queries), expected)


@each_estimator()
def test_second_fit_forgets_the_first(model):
    X, y, queries = problem(model)
    other_X, other_y, other_queries = problem(model, 90, 4, seed=1)
    answers(model.fit(other_X, other_y), other_queries)
    assert_same(answers(model.fit(X, y), queries), answers(build(type(model)).fit(X, y), queries))
