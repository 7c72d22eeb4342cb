"""Logistic, Poisson and Gamma regression, and stochastic descent. A fit is judged by its objective."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.sparse import issparse
from scipy.special import logsumexp

from bench.case import ACCURACY, R2, Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, Source, continuous, real, source, split

FIT = Job("Linear models fit", mean=3, worst=1)
PREDICT = Job("Linear models predict", mean=3, worst=1)
PATIENT = 10_000  # iterations, so that a peer stops by its tolerance
MEAN = Quality("mean prediction", lambda data, values: np.mean(values), 1e-2, relative=True)
LOG_LOSS = Quality(
    "log loss",
    lambda data, p: -np.log(p[np.arange(len(p)), data.y_test[: len(p)]]).mean(),
    0.01,
    False,
    False,
)


@source
def amounts(kind: str, n_train: int, n_features: int, n_test: int = 2000) -> Dataset:
    """Neighbouring columns have correlation 0.6, and the logarithm of the target's mean is linear in them."""
    rng = np.random.default_rng(0)
    X = lfilter([0.8], [1, -0.6], rng.standard_normal((n_train + n_test, n_features)))
    signal = X @ rng.standard_normal(n_features)
    mean = np.exp(0.7 * signal / signal.std())
    return split(X, rng.poisson(mean) + 0.0 if kind == "Poisson" else rng.gamma(2, mean / 2), n_train)


def _parts(data: Dataset, model: Any) -> tuple[Any, Any]:
    """The coefficients [output, feature], and the training rows' scores."""
    w = np.atleast_2d(model.coef_).astype(np.float64)
    return w, data.X @ w.T + model.intercept_


def _logistic_objective(C: float, l1_ratio: float, data: Dataset, model: Any) -> float:
    w, scores = _parts(data, model)
    scores = np.hstack([0 * scores, scores]) if len(w) == 1 else scores
    loss = (logsumexp(scores, axis=1) - scores[np.arange(len(scores)), data.y]).sum()
    return C * loss + l1_ratio * abs(w).sum() + (1 - l1_ratio) * (w**2).sum() / 2


def _deviance_objective(kind: str, alpha: float, data: Dataset, model: Any) -> float:
    w, scores = _parts(data, model)
    y, raw = data.y, scores[:, 0]
    excess = np.log(np.where(y > 0, y, 1)) - raw
    halves = y * excess - y + np.exp(raw) if kind == "Poisson" else np.expm1(excess) - excess
    return halves.mean() + alpha * (w**2).sum() / 2


def _objective(measure: Callable[..., float], tolerance: float = 1e-4) -> Quality:
    return Quality("objective", measure, tolerance, relative=True, higher_is_better=False)


def _per_row(path: str, C: float, data: Dataset, /, **options: Any) -> Callable[[], Any]:
    """For a peer that takes the penalty against the mean loss. Those want sparse columns."""
    build = partial(pkgutil.resolve_name(path), alpha=1 / (C * len(data.y)), **options)
    return lambda: build().fit(data.X.tocsc() if issparse(data.X) else data.X, data.y)


def logistic(
    name: str,
    data: Source,
    solvers: str,
    *,
    C: float = 1.0,
    l1_ratio: float = 0,
    tol: float = 1e-4,
    others: str = "",
    predicts: bool = False,
    quick: bool = False,
) -> list[Case]:
    """`solvers` are scikit-learn's that suit the case, and `tol` is what they need to reach the objective.

    `others` names the peers for two classes.
    """
    shared = {"C": C, "l1_ratio": l1_ratio}
    entries = models("linear_model.LogisticRegression", **shared)
    for solver in solvers.split():
        settings = shared | {"solver": solver, "tol": tol, "max_iter": PATIENT}
        if solver == "liblinear":
            settings["intercept_scaling"] = 100  # which nearly lifts its penalty on the intercept
        label = "sklearn" if "sklearn" not in entries else f"sklearn {solver}"
        entries[label] = Model("sklearn.linear_model.LogisticRegression", **settings)
        if solver == "lbfgs":
            entries["sklearnex"] = Model("sklearnex.linear_model.LogisticRegression", **settings)
    fits = fit(entries)
    if "skglm" in others:
        fits["skglm"] = partial(_per_row, "skglm.SparseLogisticRegression", C, l1_ratio=l1_ratio, tol=tol)
    if "glum" in others:
        fits["glum"] = partial(
            _per_row, "glum.GeneralizedLinearRegressor", C, family="binomial", l1_ratio=l1_ratio
        )
    name = f"LogisticRegression, {name}"
    cases = [Case(FIT, name, data, fits, _objective(partial(_logistic_objective, C, l1_ratio)), quick)]
    if predicts:
        rivals = {library: entries[library] for library in ("fastml", "sklearn", "sklearnex")}
        cases.append(Case(PREDICT, name, data, predict(rivals), ACCURACY))
        cases.append(
            Case(PREDICT, f"{name}, probabilities", data, predict(rivals, "predict_proba"), LOG_LOSS)
        )
    return cases


def _skglm(kind: str, alpha: float) -> Any:
    from skglm import GeneralizedLinearEstimator, datafits
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import ProxNewton

    return GeneralizedLinearEstimator(getattr(datafits, kind)(), L1_plus_L2(alpha, 0.0), ProxNewton())


def log_link(kind: str, n_rows: int, n_features: int, n_test: int, alpha: float = 1e-3) -> list[Case]:
    data, name = amounts(kind, n_rows, n_features, n_test), f"{kind}Regressor, {n_rows:,} x {n_features}"
    entries = models(f"linear_model.{kind}Regressor", "sklearn", alpha=alpha)
    entries["glum"] = Model("glum.GeneralizedLinearRegressor", family=kind.lower(), alpha=alpha)
    solvers = entries | {
        "sklearn newton-cholesky": Model(
            f"sklearn.linear_model.{kind}Regressor", alpha=alpha, solver="newton-cholesky"
        ),
        "skglm": Model(partial(_skglm, kind, alpha)),
    }
    return [
        Case(FIT, name, data, fit(solvers), _objective(partial(_deviance_objective, kind, alpha))),
        Case(PREDICT, name, data, predict(entries), MEAN),
    ]


def stochastic(kind: str, name: str, data: Source, *, predicts: bool = False, **settings: Any) -> list[Case]:
    """Only scikit-learn has it. Both run the same epochs, and their orders differ, so the score is the judge."""
    settings |= {"tol": None, "random_state": 0} | ({"n_jobs": -1} if kind == "Classifier" else {})
    entries, name = models(f"linear_model.SGD{kind}", "sklearn", **settings), f"SGD{kind}, {name}"
    score = Quality("training score", lambda data, model: model.score(data.X, data.y), 0.02)
    cases = [Case(FIT, name, data, fit(entries), score)]
    return (
        cases
        + [Case(PREDICT, name, data, predict(entries), ACCURACY if kind == "Classifier" else R2)] * predicts
    )


small, tall = continuous(1000, 20, 100), continuous(300_000, 50, 100_000)
adult = real("adult", 32561, scale="standard", one_hot=True)
letter = real("letter", 16000, 4000, scale="standard")
news = real("newsgroups3", n_test=500, scale="rows")
sms = real("sms_spam", n_test=1000)

CASES = [
    *logistic("1,000 x 20", small, "lbfgs newton-cholesky", others="skglm glum", predicts=True, quick=True),
    *logistic("300k x 50", tall, "lbfgs newton-cholesky", others="skglm glum", predicts=True),
    *logistic("adult", adult, "lbfgs newton-cholesky", tol=3e-5, others="skglm glum"),
    *logistic("letter", letter, "lbfgs newton-cg newton-cholesky", predicts=True),
    *logistic("Fashion-MNIST 5k", real("fashion_mnist", 5000, scale="max"), "lbfgs newton-cg", C=0.02),
    *logistic("newsgroups3", news, "lbfgs newton-cg", C=10, tol=1e-6),
    *logistic("l1, adult", adult, "liblinear", C=0.1, l1_ratio=1, others="skglm glum"),
    *logistic("l1, sms_spam", sms, "liblinear", l1_ratio=1, tol=1e-5, others="skglm glum"),
    *log_link("Poisson", 1000, 20, 100),
    *log_link("Poisson", 200_000, 40, 100_000),
    *log_link("Gamma", 1000, 20, 100),
    *log_link("Gamma", 200_000, 40, 100_000),
    *stochastic("Classifier", "1,000 x 20", small, predicts=True, alpha=0.01, max_iter=20),
    *stochastic("Classifier", "300k x 50", tall, predicts=True, alpha=1e-3, max_iter=8),
    *stochastic("Classifier", "letter, log loss", letter, loss="log_loss", max_iter=20),
    *stochastic("Classifier", "newsgroups3", news, max_iter=20),
    *stochastic(
        "Regressor", "1,000 x 20", continuous(1000, 20, 100, regression=True), predicts=True, max_iter=20
    ),
    *stochastic(
        "Regressor", "300k x 50", continuous(300_000, 50, 100_000, regression=True), predicts=True, max_iter=8
    ),
]
