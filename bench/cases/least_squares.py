"""Least squares, ridge, polynomial and Bayesian regression. A fit is judged by its objective."""

import pkgutil
from functools import partial
from typing import Any

import numpy as np

from bench.case import ACCURACY, R2, Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, Source, continuous, real, source, split

FIT = Job("Linear models fit", mean=3, worst=1)
PREDICT = Job("Linear models predict", mean=3, worst=1)

ALPHAS = np.geomspace(1e-2, 1e4, 13)
BEST_SCORE = Quality("best score", lambda data, model: model.best_score_, 1e-6, relative=True)
EVIDENCE = Quality("log evidence", lambda data, model: model.scores_[-1], 1e-6, relative=True)
SAME_VALUE = Quality(
    "error", lambda data, values: abs(values[0] - data.y_test[0]), 1e-6, higher_is_better=False
)
Entries = dict[str, Model]


@source
def curve(n_train: int, n_test: int) -> Dataset:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, n_train + n_test)
    return split(x[:, None], np.sin(np.pi * x) + rng.normal(0, 0.3, len(x)), n_train)


def objective(alpha: float) -> Quality:
    def measure(data: Dataset, model: Any) -> float:
        if hasattr(model, "classes_"):
            signs = 2.0 * (data.y[:, None] == model.classes_) - 1
            errors = model.decision_function(data.X) - (signs[:, 1] if signs.shape[1] == 2 else signs)
        else:
            errors = model.predict(data.X) - data.y
        return np.square(errors, dtype=float).sum() + (
            alpha and alpha * np.square(model.coef_, dtype=float).sum()
        )

    return Quality("objective", measure, 1e-4, relative=True, higher_is_better=False)


def ordinary() -> Entries:
    return models("linear_model.LinearRegression", "sklearn", "sklearnex") | {
        "sklearn Cholesky": Model("sklearn.linear_model.Ridge", alpha=0),
        "glum": Model("glum.GeneralizedLinearRegressor", alpha=0),
    }


def ridge(n_rows: int) -> Entries:
    """alpha = 1. glum and skglm divide the errors by the number of rows."""
    return models("linear_model.Ridge", "sklearn", "sklearnex") | {
        "glum": Model("glum.GeneralizedLinearRegressor", alpha=1 / n_rows, l1_ratio=0),
        "skglm": Model("skglm.ElasticNet", alpha=1 / n_rows, l1_ratio=0),
    }


def bayesian() -> Entries:
    """No peer has it. Their ridge regression gives its posterior mean, without the covariance."""
    return models("linear_model.Ridge", "sklearn", "sklearnex") | {
        "fastml": Model("fastml.linear_model.BayesianLinearRegression")
    }


def _pipeline(library: str, degree: int) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    regression = pkgutil.resolve_name(f"{library}.linear_model.LinearRegression")
    return make_pipeline(PolynomialFeatures(degree, include_bias=False, order="F"), regression())


def polynomial(degree: int) -> Entries:
    peers = {library: Model(partial(_pipeline, library, degree)) for library in ("sklearn", "sklearnex")}
    return {"fastml": Model("fastml.linear_model.PolynomialRegression", degree=degree)} | peers


def classifier() -> Entries:
    return models("linear_model.RidgeClassifier", "sklearn")


def search(kind: str, **parameters: Any) -> Entries:
    return models(f"linear_model.{kind}", "sklearn", alphas=ALPHAS, **parameters)


def evidence() -> Entries:
    return models("linear_model.BayesianRidge", "sklearn", compute_score=True)


def race(
    name: str,
    data: Source,
    entries: Entries,
    quality: Quality,
    predicts: Quality | None = None,
    quick: bool = False,
) -> list[Case]:
    fits = [Case(FIT, name, data, fit(entries), quality, quick)]
    return [*fits, Case(PREDICT, name, data, predict(entries), predicts)] if predicts else fits


small = continuous(500, 10, 500, regression=True)
tall = continuous(300_000, 30, 300_000, regression=True)
broad = continuous(10_000, 500, regression=True)
wide = continuous(500, 2000, 500, regression=True)
digits = real("digits")
fashion = real("fashion_mnist", 20_000, 20_000, scale="max")
news = real("newsgroups3", n_test=1000, scale="rows")
SQUARES, PENALISED = objective(0), objective(1)

CASES = [
    *race("LinearRegression, 500 x 10", small, ordinary(), SQUARES, R2, quick=True),
    *race("LinearRegression, 300k x 30", tall, ordinary(), SQUARES, R2),
    *race("LinearRegression, 10k x 500", broad, ordinary(), SQUARES),
    *race("LinearRegression, California housing", real("california_housing"), ordinary(), SQUARES),
    *race("Ridge, 500 x 10", small, ridge(500), PENALISED, R2),
    *race("Ridge, 300k x 30", tall, ridge(300_000), PENALISED, R2),
    *race("Ridge, 500 x 2,000", wide, ridge(500), PENALISED),
    *race("RidgeClassifier, digits", digits, classifier(), PENALISED, ACCURACY, quick=True),
    *race("RidgeClassifier, Fashion-MNIST 20k", fashion, classifier(), PENALISED, ACCURACY),
    *race("RidgeClassifier, newsgroups3", news, classifier(), PENALISED, ACCURACY),
    *race("RidgeCV, 500 x 10", small, search("RidgeCV"), BEST_SCORE),
    *race("RidgeCV, 300k x 30", tall, search("RidgeCV"), BEST_SCORE),
    *race(
        "RidgeCV, 5 folds, California housing",
        real("california_housing"),
        search("RidgeCV", cv=5),
        BEST_SCORE,
    ),
    *race("RidgeClassifierCV, digits", digits, search("RidgeClassifierCV"), BEST_SCORE),
    *race("BayesianRidge, 500 x 10", small, evidence(), EVIDENCE, R2),
    *race("BayesianRidge, 300k x 30", tall, evidence(), EVIDENCE, R2),
    *race("BayesianLinearRegression, 500 x 10", small, bayesian(), PENALISED),
    *race("BayesianLinearRegression, 300k x 30", tall, bayesian(), PENALISED),
    *race("PolynomialRegression, 100 points, degree 3", curve(100, 100), polynomial(3), SQUARES, R2),
    *race("PolynomialRegression, 1M points, degree 9", curve(10**6, 10**6), polynomial(9), SQUARES, R2),
    Case(PREDICT, "LinearRegression, one row", small, predict(ordinary(), n_rows=1), SAME_VALUE),
    Case(PREDICT, "RidgeClassifier, one row", digits, predict(classifier(), n_rows=1), ACCURACY),
]
