"""The lasso family. A fit is judged by its objective, and a search by the test error of the model it chooses."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.signal import lfilter

from bench.case import R2, Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, Source, real, source, split

FIT = Job("Linear models fit", mean=3, worst=1)
PREDICT = Job("Linear models predict", mean=3, worst=1)

N_ALPHAS, N_FOLDS = 50, 5
Call = Callable[[], Any]


@source
def correlated(n_train: int, n_features: int, n_test: int = 2000) -> Dataset:
    """Neighbouring columns have correlation 0.6. A few of them explain three quarters of a target of variance 1."""
    rng = np.random.default_rng(0)
    X = lfilter([0.8], [1, -0.6], rng.standard_normal((n_train + n_test, n_features)))
    used = rng.choice(n_features, min(30, n_features // 3), replace=False)
    signal = X[:, used] @ rng.standard_normal(len(used))
    return split(X, (3**0.5 * signal / signal.std() + rng.standard_normal(len(X))) / 2, n_train)


def _objective(alpha: float, l1_ratio: float, data: Dataset, model: Any) -> float:
    w = np.ravel(model.coef_)
    error = np.mean((data.y - data.X @ w - model.intercept_) ** 2)
    return error / 2 + alpha * (l1_ratio * abs(w).sum() + (1 - l1_ratio) * (w @ w) / 2)


def single(
    name: str,
    data: Source,
    alpha: float,
    l1_ratio: float = 1,
    *,
    tall: bool = False,
    predicts: bool = False,
    quick: bool = False,
) -> list[Case]:
    """`tall` adds the Gram solver of scikit-learn, and `predicts` a case for predict."""
    kind = "Lasso" if l1_ratio == 1 else "ElasticNet"
    penalty = {"alpha": alpha} | ({} if l1_ratio == 1 else {"l1_ratio": l1_ratio})
    entries = models(f"linear_model.{kind}", "sklearn", **penalty)
    entries["sklearnex"] = Model(f"daal4py.sklearn.linear_model.{kind}", **penalty)  # what its patch installs
    entries["skglm"] = Model(f"skglm.{kind}", **penalty)
    entries["glum"] = Model("glum.GeneralizedLinearRegressor", alpha=alpha, l1_ratio=l1_ratio)
    fits = fit(entries)
    if tall:
        fits["sklearn Gram"] = Model(f"sklearn.linear_model.{kind}", precompute=True, **penalty).fitter
    quality = Quality("objective", partial(_objective, alpha, l1_ratio), 1e-4, True, False)
    cases = [Case(FIT, f"{kind}, {name}", data, fits, quality, quick)]
    return cases + [Case(PREDICT, f"{kind}, {name}", data, predict(entries), R2)] * predicts


def _grid(data: Dataset, l1_ratio: float, eps: float) -> Any:
    top = abs(data.X.T @ (data.y - data.y.mean())).max() / len(data.y) / l1_ratio
    return np.geomspace(top, top * eps, N_ALPHAS)


def _search(path: str, l1_ratio: float, eps: float, data: Dataset, /, **options: Any) -> Call:
    build = partial(
        pkgutil.resolve_name(path), alphas=_grid(data, l1_ratio, eps), cv=N_FOLDS, n_jobs=-1, **options
    )
    return lambda: build().fit(data.X, data.y)


def _search_skglm(l1_ratio: float, eps: float, data: Dataset) -> Call:
    from skglm.cv import GeneralizedLinearEstimatorCV
    from skglm.datafits import Quadratic
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import AndersonCD

    parts = Quadratic(), L1_plus_L2(1.0, l1_ratio), AndersonCD()
    options = {"alphas": _grid(data, l1_ratio, eps), "l1_ratio": [l1_ratio], "cv": N_FOLDS}
    return lambda: GeneralizedLinearEstimatorCV(*parts, **options).fit(data.X, data.y)


def _test_error(data: Dataset, model: Any) -> float:
    return np.mean((data.y_test - model.predict(data.X_test)) ** 2)


def search(name: str, data: Source, l1_ratio: float, eps: float, quick: bool = False) -> Case:
    """scikit-learn-intelex has no cross-validated form of its own."""
    kind, mix = ("LassoCV", {}) if l1_ratio == 1 else ("ElasticNetCV", {"l1_ratio": l1_ratio})
    entries: dict[str, Any] = {
        library: partial(_search, f"{library}.linear_model.{kind}", l1_ratio, eps, **mix)
        for library in ("fastml", "sklearn")
    }
    entries["skglm"] = partial(_search_skglm, l1_ratio, eps)
    entries["glum"] = partial(_search, "glum.GeneralizedLinearRegressorCV", l1_ratio, eps, l1_ratio=l1_ratio)
    return Case(
        FIT, f"{kind}, {name}", data, entries, Quality("test error", _test_error, 0.02, True, False), quick
    )


def _path(library: str, data: Dataset) -> Call:
    return partial(
        pkgutil.resolve_name(f"{library}.linear_model.lasso_path"),
        data.X,
        data.y,
        alphas=_grid(data, 1, 0.02),
    )


def _path_skglm(data: Dataset) -> Call:
    from skglm import Lasso

    return partial(Lasso(fit_intercept=False).path, data.X, data.y, _grid(data, 1, 0.02))


def _path_objective(data: Dataset, path: Any) -> float:
    alphas, coefs = path[:2]
    return np.mean(
        ((data.y[:, None] - data.X @ coefs) ** 2).mean(axis=0) / 2 + alphas * abs(coefs).sum(axis=0)
    )


SMALL, TALL, WIDE = correlated(500, 30), correlated(200_000, 100), correlated(500, 3000)
PATHS = {library: partial(_path, library) for library in ("fastml", "sklearn")} | {"skglm": _path_skglm}
CASES = [
    *single("500 x 30", SMALL, 0.01, tall=True, quick=True, predicts=True),
    *single("500 x 30", SMALL, 0.01, 0.5, tall=True),
    search("500 x 30", SMALL, 1, 1e-3, quick=True),
    search("500 x 30", SMALL, 0.5, 1e-3),
    *single("200k x 100", TALL, 0.002, tall=True),
    *single("200k x 100", TALL, 0.002, 0.5, tall=True),
    *single("500 x 3000", WIDE, 0.02, predicts=True),
    *single("500 x 3000", WIDE, 0.05, 0.3),
    Case(
        FIT,
        "lasso_path, 500 x 3000",
        WIDE,
        PATHS,
        Quality("mean objective", _path_objective, 1e-4, True, False),
    ),
    search("100 x 400", correlated(100, 400), 1, 0.02),
    search("10k x 60", correlated(10_000, 60), 0.5, 1e-3),
    *single("SMS term counts", real("sms_spam", n_test=500, standard_target=True), 0.001),
]
