"""Finds every exported estimator, and gives the tests one way to build, fit and query any of them."""

import os
import pkgutil
import signal
import traceback
import warnings
from fnmatch import fnmatchcase
from importlib import import_module

import numpy as np
import pytest
from promises import coding, sequences
from promises.exceptions import EXPECTED_FAILURES, PARAMETERS
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import fastml

SMALL = {"random_state": 0, "n_estimators": 5, "n_clusters": 3, "radius": 12.0}  # for whichever takes them
METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "transform", "kneighbors")
FITTED_ROWS_ONLY = ("labels_", "embedding_")  # the answers of a model that takes no queries
LONG = bool(os.environ.get("FASTML_LONG_TESTS"))
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
CHILD_SECONDS = 600 if LONG else 120
ADAPTERS = sequences.ADAPTERS | coding.ADAPTERS


def _exported():
    for package in pkgutil.iter_modules(fastml.__path__):
        if not package.name.startswith("_") and package.name != "dask":  # tests/dask has the cluster
            module = import_module(f"fastml.{package.name}")
            for value in (getattr(module, name) for name in module.__all__):
                is_estimator = isinstance(value, type) and issubclass(value, BaseEstimator)
                if is_estimator and value.__module__.startswith("fastml."):
                    yield ADAPTERS.get(value, value), package.name


PACKAGE_OF = dict(_exported())


def _entries(table, kind):
    return {
        k: v for names, part in table.items() if fnmatchcase(kind.__name__, names) for k, v in part.items()
    }


def expected_failure(kind, test):
    """The reason why `test` is expected to fail on this class, or None."""
    reasons = _entries(EXPECTED_FAILURES, kind)
    return next((reason for names, reason in reasons.items() if fnmatchcase(test, names)), None)


def build(kind):
    accepted = kind().get_params(deep=False)
    return kind(**{name: v for name, v in SMALL.items() if name in accepted} | _entries(PARAMETERS, kind))


def each_estimator(condition=lambda model: True):
    """Runs a test with `model` as each estimator, unfitted, that meets the condition."""
    kinds = [kind for kind in PACKAGE_OF if condition(build(kind))]
    return pytest.mark.parametrize("model", kinds, ids=[kind.__name__ for kind in kinds], indirect=True)


def takes_queries(model):
    return any(hasattr(model, name) for name in METHODS)


def takes_weights(model):
    return has_fit_parameter(model, "sample_weight")


def takes_sparse(model):
    return get_tags(model).input_tags.sparse


def takes_nan(model):
    return get_tags(model).input_tags.allow_nan


def streams(model):
    return hasattr(model, "partial_fit")


def first_batch(model, y):
    """The keywords that the first call to partial_fit needs."""
    return {"classes": np.unique(y)} if is_classifier(model) else {}


def problem(model, n_rows=120, n_columns=5, seed=0):
    """X, y and queries. The values are whole numbers from 0 to 15, which every numeric type holds."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_rows + 30) % 3
    noise = rng.normal(0, 2.5, (len(labels), n_columns))
    X = np.clip(np.round(rng.uniform(1, 11, (3, n_columns))[labels] + noise), 0, 15) + 0.0
    y = (X[:, 0] - X[:, 1]) / 4 + labels + rng.random(len(X)) if is_regressor(model) else labels
    if get_tags(model).target_tags.positive_only:
        y = np.exp(y / 2)
    return X[:n_rows].copy(), y[:n_rows].copy(), X[n_rows:].copy()


def threaded_problem(model):
    """Large enough to be split into several blocks."""
    X, y, _ = problem(model, 1300, 6)
    X += np.random.default_rng(1).random(X.shape)
    return X, y, X[:400] + 0.25


def answers(model, queries):
    """What each of the model's methods says about the queries, as dense arrays with a row per query."""
    found = {name: getattr(model, name)(queries) for name in METHODS if hasattr(model, name)}
    found = found or {name: getattr(model, name) for name in FITTED_ROWS_ONLY if hasattr(model, name)}
    if "kneighbors" in found:
        found["distances"], found["kneighbors"] = found["kneighbors"]
    assert found, f"{type(model).__name__} has none of the methods that this suite queries"
    return {name: value.toarray() if issparse(value) else np.asarray(value) for name, value in found.items()}


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name], err_msg=name)


def assert_close(got, expected, tolerance=1e-4):
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value, rtol=0, atol=tolerance * abs(value).max(), err_msg=name)


def exit_code_in_fork(action):
    """0 if action() returns in a forked child, 1 if it raises, or minus the signal that ends it."""
    if not hasattr(os, "fork"):
        pytest.skip("this platform cannot fork")
    with warnings.catch_warnings(action="ignore"):  # Python warns of any fork beside threads
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(CHILD_SECONDS)
            action()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
