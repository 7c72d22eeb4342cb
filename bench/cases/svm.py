"""Support vector machines, beside scikit-learn and scikit-learn-intelex."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from bench.case import ACCURACY, R2, SCORE, Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, continuous, real

FIT = Job("SVM fit", mean=6, worst=3)
PREDICT = Job("SVM predict", mean=5, worst=3)
CROSS_VALIDATED = Job("SVM probability and search", mean=10, worst=5)
LINEAR = Job("LinearSVC fit", mean=3, worst=1)
SCALE = Job("SVM fit at scale", mean=3)
PEERS = ("sklearn", "sklearnex")
GRAM_ROWS = 1024  # of the kernel among the support vectors, in hand at once


def _dense(matrix: Any) -> Any:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, np.float64)


def _dual_objective(data: Dataset, model: Any) -> float:
    """Of a machine with one output and gamma="scale", in double precision."""
    X = data.X.astype(np.float64)
    variance = X.multiply(X).mean() - X.mean() ** 2 if scipy.sparse.issparse(X) else X.var()
    beta, vectors = _dense(model.dual_coef_)[0], X[np.asarray(model.support_, np.intp)]
    squared_norm = sum(
        beta[i : i + GRAM_ROWS]
        @ rbf_kernel(vectors[i : i + GRAM_ROWS], vectors, 1 / (X.shape[1] * variance))
        @ beta
        for i in range(0, len(beta), GRAM_ROWS)
    )
    if hasattr(model, "classes_"):
        return np.abs(beta).sum() - squared_norm / 2
    if hasattr(model, "offset_"):
        return -squared_norm / 2
    return data.y[model.support_] @ beta - model.epsilon * np.abs(beta).sum() - squared_norm / 2


DUAL = Quality("dual objective", _dual_objective, 1e-4, relative=True)
INLIERS = Quality("inliers", lambda data, labels: np.mean(labels == 1), 0.01)
LOG_LOSS = Quality(
    "log loss",
    lambda data, model: log_loss(data.y_test, model.predict_proba(data.X_test)),
    0.01,
    False,
    False,
)

letter = real("letter", 16000, 4000, scale="standard")
fashion = real("fashion_mnist", 10000, scale="max")
adult = real("adult", 32561, 5000, scale="standard", one_hot=True)
adult_10k = real("adult", 10000, scale="standard", one_hot=True)
housing = real("california_housing", n_test=4000, scale="standard", standard_target=True)


def fit_and_predict(
    name: str,
    data: Any,
    machine: str,
    fitted: Quality,
    predicted: Quality,
    quick: bool = False,
    **parameters: Any,
) -> list[Case]:
    contestants = models(f"svm.{machine}", *PEERS, **parameters)
    return [
        Case(FIT, name, data, fit(contestants), fitted, quick),
        Case(PREDICT, name, data, predict(contestants), predicted, quick),
        Case(PREDICT, f"{name}, one row", data, predict(contestants, n_rows=1), predicted),
    ]


def _grid_search(library: str, Cs: list[float], gammas: list[float]) -> Any:
    return GridSearchCV(import_module(f"{library}.svm").SVC(), {"C": Cs, "gamma": gammas}, n_jobs=-1)


def search(name: str, data: Any, gamma: float, peer: str) -> Case:
    """A grid takes the peers minutes, so only the one that fits this data faster runs it."""
    grid = {"Cs": [0.1, 1, 10, 100, 1000], "gammas": [gamma * 3.0**power for power in range(-2, 3)]}
    contestants = {"fastml": Model("fastml.svm.SVCCV", **grid)}
    contestants[peer] = Model(partial(_grid_search, peer), **grid)
    return Case(CROSS_VALIDATED, f"5 x 5 grid, {name}", data, fit(contestants), SCORE)


CASES = [
    *fit_and_predict("letter", letter, "SVC", SCORE, ACCURACY),
    *fit_and_predict("Fashion-MNIST 10k", fashion, "SVC", SCORE, ACCURACY, C=10),
    *fit_and_predict("adult", adult, "SVC", DUAL, ACCURACY),
    *fit_and_predict(
        "adult, sparse",
        real("adult", 32561, 5000, scale="standard", one_hot=True, sparse=True),
        "SVC",
        DUAL,
        ACCURACY,
    ),
    *fit_and_predict("shuttle", real("shuttle", 43500, 14500, scale="standard"), "SVC", SCORE, ACCURACY),
    *fit_and_predict("sms_spam", real("sms_spam", n_test=1000), "SVC", DUAL, ACCURACY),
    *fit_and_predict("noisy 20k x 40", continuous(20000, 40), "SVC", DUAL, ACCURACY),
    *fit_and_predict("SVR, California housing", housing, "SVR", DUAL, R2),
    *fit_and_predict("one-class, California housing", housing, "OneClassSVM", DUAL, INLIERS, nu=0.1),
    *fit_and_predict("2,000 rows", continuous(2000, 20), "SVC", DUAL, ACCURACY, quick=True),
    Case(FIT, "digits", real("digits"), fit(models("svm.SVC", *PEERS)), SCORE, quick=True),
    *(
        Case(FIT, f"adult 10k, C={C}", adult_10k, fit(models("svm.SVC", *PEERS, C=C)), DUAL)
        for C in (0.1, 10, 100, 1000)
    ),
    *(
        Case(CROSS_VALIDATED, f"probability, {name}", data, fit(calibrated), LOG_LOSS)
        for name, data in (("letter", letter), ("adult 10k", adult_10k))
        for calibrated in [models("svm.SVC", *PEERS, probability=True, random_state=0)]
    ),
    search("letter", letter, gamma=1 / 16, peer="sklearn"),
    search("adult 10k", adult_10k, gamma=1 / 14, peer="sklearnex"),
    *(
        Case(LINEAR, name, data, fit(models("svm.LinearSVC", "sklearn", random_state=0)), SCORE, quick)
        for name, data, quick in (
            ("adult", adult, True),
            ("newsgroups3", real("newsgroups3", n_test=500, scale="rows"), True),
            ("Fashion-MNIST 10k", fashion, False),
        )
    ),
    # A peer that would take many minutes is left out.
    Case(
        SCALE,
        "Fashion-MNIST 60k",
        real("fashion_mnist", 60000, scale="max"),
        fit(models("svm.SVC", "sklearnex", C=10)),
        SCORE,
    ),
    Case(
        SCALE,
        "flights 200k",
        real("flights", 200000, scale="standard", one_hot=True),
        fit(models("svm.SVC")),
        SCORE,
        apart="no peer was run",
    ),
]
