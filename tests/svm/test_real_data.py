"""Real data has duplicates, outliers and one-hot columns, which strain the estimates of rounding errors."""

import numpy as np
import pytest
from oracles.svm import decisions, kkt_violation

from fastml.svm import SVC, SVR, OneClassSVM

pytestmark = pytest.mark.filterwarnings("error")


def load(folder, name, n_rows):
    with np.load(folder / f"{name}.npz") as data:
        rows = np.random.default_rng(0).permutation(len(data["y"]))[:n_rows]
        X, y, categorical = (
            data["X"][rows].astype(float),
            data["y"][rows].astype(float),
            data.get("categorical", []),
        )
    flags = [X[:, [column]] == np.unique(X[:, column]) for column in categorical]
    X = np.delete(X, categorical, axis=1)
    return np.hstack([(X - X.mean(axis=0)) / X.std(axis=0), *flags]), y


@pytest.mark.parametrize(
    ("name", "C", "gamma"),
    [("adult", 1, 0.07), ("adult", 1000, 0.07), ("skin", 100, 0.3), ("shuttle", 10, 0.1)],
)
def test_classification(data_dir, name, C, gamma):
    X, y = load(data_dir, name, 3000)
    model = SVC(C=C, gamma=gamma, decision_function_shape="ovo").fit(X[:2500], y[:2500])
    assert kkt_violation(model, X[:2500], y[:2500]) <= model.tol
    assert (
        np.abs(model.decision_function(X).reshape(len(X), -1) - decisions(model, X)).max() <= model.tol / 10
    )


def test_regression_and_outliers(data_dir):
    X, y = load(data_dir, "california_housing", 2500)
    for model, method in ((SVR(C=10, gamma=0.1), "predict"), (OneClassSVM(gamma=0.1), "decision_function")):
        assert kkt_violation(model.fit(X, y / 1e5), X, y / 1e5) <= model.tol
        assert np.abs(getattr(model, method)(X) - decisions(model, X)[:, 0]).max() <= model.tol / 10
