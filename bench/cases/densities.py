"""Density estimates. Those that scikit-learn lacks race the short program that a user would write instead."""

import math
from importlib import import_module
from typing import Any, Self

import numpy as np

from bench.case import OURS, Case, Job, Model, Quality, fit, predict
from bench.cases.clustering import SHIFT_AND_KDE
from bench.data import Source, blobs, points, real

OTHER = Job("Other densities", mean=5, worst=1.5)
N_JUDGED = 50


def _typical(logs: Any) -> float:
    """The median, since scikit-learn's kernel estimates go wrong in the tails, and some densities are 0."""
    return np.median(logs)


def scores(tolerance: float) -> Quality:
    return Quality("median log-density", lambda data, logs: _typical(logs), tolerance)


def fitted(tolerance: float) -> Quality:
    return Quality(
        "median log-density", lambda data, model: _typical(model.score_samples(data.X[:N_JUDGED])), tolerance
    )


class NumpyHistogram:
    def __init__(self, bins: int) -> None:
        self.bins = bins

    def fit(self, X: Any, y: Any = None) -> Self:
        density, self.edges = np.histogramdd(X, self.bins, density=True)
        with np.errstate(divide="ignore"):
            self.logs = np.log(np.pad(density, 1))
        for edges in self.edges:
            edges[-1] = np.nextafter(edges[-1], np.inf)
        return self

    def score_samples(self, X: Any) -> Any:
        return self.logs[tuple(e.searchsorted(x, "right") for e, x in zip(self.edges, X.T, strict=True))]


class PeerNeighbors:
    def __init__(self, library: str, k: int, n_jobs: int | None) -> None:
        self.k, self.search = (
            k,
            import_module(f"{library}.neighbors").NearestNeighbors(n_neighbors=k, n_jobs=n_jobs),
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        n, self.d = X.shape
        self.log_scale = math.log(self.k / n) - self.d / 2 * math.log(math.pi) + math.lgamma(1 + self.d / 2)
        self.search.fit(X)
        return self

    def score_samples(self, X: Any) -> Any:
        return self.log_scale - self.d * np.log(self.search.kneighbors(X)[0][:, -1])


def kernels(**parameters: Any) -> dict[str, Model]:
    """scikit-learn with its default tree, and with the large leaves and the order that suit exact sums."""
    path = "neighbors.KernelDensity"
    return {
        OURS: Model(f"fastml.{path}", **parameters),
        "sklearn": Model(f"sklearn.{path}", **parameters),
        "sklearn depth first": Model(f"sklearn.{path}", breadth_first=False, leaf_size=200, **parameters),
    }


def histograms(bins: int) -> dict[str, Model]:
    return {
        OURS: Model("fastml.density.HistogramDensity", bins=bins),
        "numpy": Model(NumpyHistogram, bins=bins),
    }


NEIGHBORS = {
    OURS: Model("fastml.density.KNeighborsDensity", n_neighbors=10),
    "sklearn": Model(PeerNeighbors, library="sklearn", k=10, n_jobs=None),
    "sklearn n_jobs": Model(PeerNeighbors, library="sklearn", k=10, n_jobs=-1),
    "sklearnex": Model(PeerNeighbors, library="sklearnex", k=10, n_jobs=-1),
}


def scoring(
    job: Job, name: str, data: Source, models: dict[str, Model], tolerance: float = 1e-6, **case: Any
) -> Case:
    method, size = name.split(", ", 1)
    return Case(
        job, f"{method} score, {size}", data, predict(models, "score_samples"), scores(tolerance), **case
    )


def both(job: Job, name: str, data: Source, models: dict[str, Model], quick: bool = False) -> list[Case]:
    method, size = name.split(", ", 1)
    fitting = Case(job, f"{method} fit, {size}", data, fit(models), fitted(1e-6))
    return [fitting, scoring(job, name, data, models, quick=quick)]


small, cities = blobs(500, 2, 4, 200), real("cities", 100_000, 500)
smooth = kernels(bandwidth=0.5)
CASES = [
    *both(SHIFT_AND_KDE, "KDE, 500 x 2", small, smooth, quick=True),
    Case(SHIFT_AND_KDE, "KDE score, one row", small, predict(smooth, "score_samples", 1), scores(1e-6)),
    *both(SHIFT_AND_KDE, "KDE, cities 100k", cities, kernels(bandwidth=3.0)),
    scoring(SHIFT_AND_KDE, "KDE, cities 100k, rtol", cities, kernels(bandwidth=3.0, rtol=1e-4), 2e-4),
    scoring(
        SHIFT_AND_KDE, "KDE, cities 100k, Epanechnikov", cities, kernels(bandwidth=9.0, kernel="epanechnikov")
    ),
    scoring(SHIFT_AND_KDE, "KDE, letter", real("letter", 18_000, 1000), kernels(bandwidth=2.0)),
    scoring(SHIFT_AND_KDE, "KDE, 10k x 64", blobs(10_000, 64, 10, 1000), kernels(bandwidth=3.0)),
    *both(OTHER, "histogram, 500 x 2", small, histograms(10)),
    *both(OTHER, "histogram, 2M x 3", points("gaussian", 2_000_000, 3, 1_000_000), histograms(40)),
    *both(OTHER, "k-NN density, 500 x 2", small, NEIGHBORS),
    *both(OTHER, "k-NN density, 200k x 3", points("gaussian", 200_000, 3, 100_000), NEIGHBORS),
]
