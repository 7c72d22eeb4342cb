"""Gaussian mixtures. scikit-learn-intelex has none, and no peer has a Gibbs sampler.

Large fits run the same iterations from the same start. Small ones are whole default fits.
"""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality, fit, models, predict
from bench.data import Dataset, Source, blobs, real

MIXTURES = Job("Mixtures", mean=8, worst=1.5)
LIKELIHOOD = Quality("log-likelihood", lambda data, model: model.score(data.X_test), 1e-3, relative=True)
MEAN_SCORE = Quality("log-likelihood", lambda data, scores: np.mean(scores), 1e-3, relative=True)
CONFIDENCE = Quality("top probability", lambda data, shares: shares.max(axis=1).mean(), 1e-3)


def _purity(data: Dataset, labels: Any) -> float:
    truth = data.y_test[: len(labels)]
    return sum(np.bincount(truth[labels == label]).max() for label in np.unique(labels)) / len(labels)


PURITY = Quality("purity", _purity, 0.005)


def _iterations(library: str, name: str, options: dict[str, Any], data: Dataset) -> Callable[[], Any]:
    model = getattr(import_module(f"{library}.mixture"), name)(tol=0, random_state=0, **options)

    def call() -> Any:
        with warnings.catch_warnings(action="ignore"):
            return model.fit(data.X)

    return call


def iterations(
    title: str, data: Source, k: int, form: str, n_iter: int, name: str = "GaussianMixture"
) -> Case:
    options = {"n_components": k, "covariance_type": form, "max_iter": n_iter}
    contestants = {library: partial(_iterations, library, name, options) for library in ("fastml", "sklearn")}
    return Case(MIXTURES, f"{name} fit, {title}, {k} {form}", data, contestants, LIKELIHOOD)


small, letter = blobs(500, 2, 3), real("letter", scale="standard")
tall, wide = blobs(100_000, 8, 10, n_test=100_000), blobs(20_000, 64, 8)
plain = models("mixture.GaussianMixture", "sklearn", n_components=3, random_state=0)
variational = models("mixture.BayesianGaussianMixture", "sklearn", n_components=3, random_state=0)
plain_10 = models("mixture.GaussianMixture", "sklearn", n_components=10, random_state=0)
variational_10 = models(
    "mixture.BayesianGaussianMixture", "sklearn", n_components=10, tol=1e3, random_state=0
)

CASES = [
    Case(MIXTURES, "GaussianMixture fit, 500 x 2", small, fit(plain), LIKELIHOOD, quick=True),
    Case(MIXTURES, "BayesianGaussianMixture fit, 500 x 2", small, fit(variational), LIKELIHOOD, quick=True),
    iterations("letter", letter, 26, "full", 15),
    iterations("letter", letter, 26, "tied", 15),
    iterations("letter", letter, 26, "full", 15, "BayesianGaussianMixture"),
    iterations("100k x 8", tall, 16, "spherical", 20),
    iterations("20k x 64", wide, 16, "diag", 30),
    iterations("20k x 64", wide, 12, "full", 6),
    Case(
        MIXTURES,
        "GaussianMixture score_samples, one row",
        small,
        predict(plain, "score_samples", 1),
        MEAN_SCORE,
    ),
    Case(MIXTURES, "GaussianMixture predict, 100k x 8", tall, predict(plain_10), PURITY),
    Case(
        MIXTURES, "BayesianGaussianMixture predict, 100 x 2", small, predict(variational, n_rows=100), PURITY
    ),
    Case(
        MIXTURES,
        "BayesianGaussianMixture predict_proba, 100k x 8",
        tall,
        predict(variational_10, "predict_proba"),
        CONFIDENCE,
    ),
]
