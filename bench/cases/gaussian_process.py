"""Gaussian processes. Fits tune the same kernel from the same start, and must reach the same likelihood."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import R2, Case, Job, Model, Quality, fit, predict
from bench.data import Dataset, continuous, real, source, split
from bench.real_sets import data_file

FIT = Job("Gaussian process fit", mean=5, worst=1)
PREDICT = Job("Gaussian process predict", mean=3, worst=1)

LIKELIHOOD = Quality("log likelihood", lambda data, model: model.log_marginal_likelihood_value_, 1e-4, True)
DEVIATION = Quality("mean deviation", lambda data, result: result[1].mean(), 1e-3, True, False)


@source
def mauna_loa(n_train: int) -> Dataset:
    with np.load(data_file("mauna_loa_co2.npz")) as arrays:
        X, y = arrays["X"], arrays["y"]
    rows = np.random.default_rng(0).permutation(len(X))
    return split(X[rows], y[rows] - y.mean(), n_train)


def _rbf(k: Any) -> Any:
    return k.ConstantKernel() * k.RBF() + k.WhiteKernel()


def _matern(k: Any) -> Any:
    return k.ConstantKernel() * k.Matern(np.ones(8), nu=2.5) + k.WhiteKernel()


def _seasonal(k: Any) -> Any:
    seasons = 2.0**2 * k.RBF(100.0) * k.ExpSineSquared(periodicity_bounds="fixed")
    noise = 0.1**2 * k.RBF(0.1) + k.WhiteKernel(0.1**2)
    return 50.0**2 * k.RBF(50.0) + seasons + 0.5**2 * k.RationalQuadratic() + noise


def _regressor(library: str, kernel: Callable[[Any], Any]) -> Any:
    package = import_module(f"{library}.gaussian_process")
    return package.GaussianProcessRegressor(kernel(package.kernels))


def regressors(kernel: Callable[[Any], Any]) -> dict[str, Model]:
    return {library: Model(partial(_regressor, library, kernel)) for library in ("fastml", "sklearn")}


def with_deviations(models: dict[str, Model]) -> dict[str, Any]:
    def contestant(model: Model, data: Dataset) -> Callable[[], Any]:
        return partial(model.predictor("predict", None, data), return_std=True)

    return {name: partial(contestant, model) for name, model in models.items()}


rbf, matern, seasonal = regressors(_rbf), regressors(_matern), regressors(_seasonal)
small = continuous(60, 3, 200, regression=True)
large = continuous(1200, 5, 5000, regression=True)
housing = real("california_housing", 600, 5000, scale="standard", standard_target=True)
co2 = mauna_loa(400)

CASES = [
    Case(FIT, "60 x 3, RBF", small, fit(rbf), LIKELIHOOD, quick=True),
    Case(FIT, "1200 x 5, RBF", large, fit(rbf), LIKELIHOOD),
    Case(FIT, "housing 600, Matern per column", housing, fit(matern), LIKELIHOOD),
    Case(FIT, "Mauna Loa 400, composite", co2, fit(seasonal), LIKELIHOOD),
    Case(PREDICT, "60 x 3, RBF, one row", small, predict(rbf, n_rows=1), R2, quick=True),
    Case(PREDICT, "60 x 3, RBF, with deviations", small, with_deviations(rbf), DEVIATION),
    Case(PREDICT, "1200 x 5, RBF", large, predict(rbf), R2),
    Case(PREDICT, "1200 x 5, RBF, with deviations", large, with_deviations(rbf), DEVIATION),
    Case(PREDICT, "housing 600, Matern per column", housing, predict(matern), R2),
    Case(PREDICT, "Mauna Loa 400, composite", co2, predict(seasonal), R2),
]
