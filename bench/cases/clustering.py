"""k-medoids, mean shift and affinity propagation. scikit-learn-intelex accelerates none of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from bench.case import OURS, Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, Source, blobs, load, real, source

SHIFT_AND_KDE = Job("Mean shift and KDE", mean=20, worst=1.5)
OTHER = Job("Other clustering", mean=5, worst=1.5)
Call = Callable[[], Any]


def _variance_within(data: Dataset, labels: Any) -> float:
    X = data.X_test[: len(labels)]
    return sum(X[labels == label].var(axis=0).sum() * np.mean(labels == label) for label in np.unique(labels))


WITHIN = Quality("variance within labels", _variance_within, 0.01, True, False)  # however they are numbered

# k-medoids. Each contestant returns the medoids' indices.


def _medoid_cost(metric: str, data: Dataset, medoids: Any) -> float:
    medoids = np.asarray(medoids, np.intp)
    distances = data.X[:, medoids] if metric == "precomputed" else cdist(data.X, data.X[medoids], metric)
    return distances.min(axis=1).mean(dtype=np.float64)


def _fit_medoids(k: int, metric: str, data: Dataset) -> Call:
    from fastml.cluster import KMedoids

    return lambda: KMedoids(k, metric=metric, random_state=0).fit(data.X).medoid_indices_


def _fit_fasterpam(k: int, metric: str, route: str, n_cpu: int, data: Dataset) -> Call:
    from kmedoids import fasterpam
    from sklearn.metrics import pairwise_distances

    def by_blas() -> Any:
        """In place and in float32, which is enough for an equal cost on centred data."""
        X = (data.X - data.X.mean(axis=0)).astype(np.float32)
        squares, ones = np.einsum("ij,ij->i", X, X), np.ones(len(X), np.float32)
        D = np.column_stack([X, squares, ones]) @ np.column_stack([-2 * X, ones, squares]).T
        return np.sqrt(np.abs(D, out=D), out=D)

    matrix = {
        "given": lambda: data.X,
        "BLAS": by_blas,
        "SciPy": lambda: cdist(data.X, data.X, metric),
        "sklearn": lambda: pairwise_distances(data.X, metric=metric, n_jobs=-1),
    }[route]
    return lambda: fasterpam(matrix(), k, random_state=0, n_cpu=n_cpu).medoids


@source
def _distances(rows: Source) -> Dataset:
    X = load(rows).X
    return Dataset(cdist(X, X))


def medoids(name: str, data: Source, k: int, metric: str = "euclidean", quick: bool = False) -> Case:
    routes = {"euclidean": ("BLAS", "SciPy"), "precomputed": ("given",)}.get(metric, ("SciPy", "sklearn"))
    contestants = {OURS: partial(_fit_medoids, k, metric)} | {
        f"kmedoids {route}{threads}": partial(_fit_fasterpam, k, metric, route, n_cpu)
        for route in routes
        for threads, n_cpu in (("", -1), (" serial", 1))
    }
    cost = Quality(
        "mean distance", partial(_medoid_cost, metric), 0.02, True, False
    )  # the spread between seeds
    return Case(OTHER, f"k-medoids fit, {name}, k={k}", data, contestants, cost, quick)


def medoid_labels(name: str, data: Source, k: int, n_rows: int | None = None) -> Case:
    pair = {
        OURS: Model("fastml.cluster.KMedoids", n_clusters=k, random_state=0),
        "kmedoids": Model("kmedoids.KMedoids", n_clusters=k, metric="euclidean", random_state=0),
    }
    quality = replace(WITHIN, tolerance=0.1)  # the two find different local optima
    return Case(OTHER, f"k-medoids predict, {name}", data, predict(pair, n_rows=n_rows), quality)


# Mean shift and affinity propagation


def _centre_distance(data: Dataset, model: Any) -> float:
    return np.linalg.norm(data.X - model.cluster_centers_[model.labels_], axis=1).mean()


def _net_similarity(data: Dataset, model: Any) -> float:
    exemplars = model.cluster_centers_indices_[model.labels_]
    return model.affinity_matrix_[np.arange(len(exemplars)), exemplars].mean()


CENTRES = Quality("distance to centre", _centre_distance, 0.001, True, False)
SIMILARITY = Quality("net similarity", _net_similarity, 0.002, True)
BANDWIDTH = Quality("bandwidth", lambda data, bandwidth: bandwidth, 1e-9, True)


def shifts(**parameters: Any) -> dict[str, Model]:
    spread = Model("sklearn.cluster.MeanShift", n_jobs=-1, **parameters)
    return models("cluster.MeanShift", "sklearn", **parameters) | {"sklearn n_jobs": spread}


def _bandwidth(library: str, data: Dataset) -> Call:
    return partial(import_module(f"{library}.cluster").estimate_bandwidth, data.X, n_jobs=-1)


BANDWIDTHS = {library: partial(_bandwidth, library) for library in (OURS, "sklearn")}
small, flat, wide = blobs(300, 2, 4), blobs(6000, 2, 6), blobs(1000, 32, 10)
few_letters, letters, cities = real("letter", 300), real("letter", 6000), real("cities", 6000, 100_000)
many_cities, some_letters = real("cities", 100_000, 100_000), real("letter", 2000, 18_000)
default, binned = shifts(), shifts(bandwidth=8.0, bin_seeding=True)
messages = models("cluster.AffinityPropagation", "sklearn", damping=0.7, random_state=0)

CASES = [
    medoids("letter 300", few_letters, 5, quick=True),
    medoids("letter 6k", letters, 26),
    medoids("letter 6k, Manhattan", letters, 26, "cityblock"),
    medoids("cities 6k", cities, 100),
    medoids("Fashion-MNIST 2k", real("fashion_mnist", 2000), 10),
    medoids("precomputed 6k", _distances(letters), 26, "precomputed"),
    medoid_labels("one row", few_letters, 5, n_rows=1),
    medoid_labels("cities 100k", cities, 100),
    Case(OTHER, "affinity fit, letter 300", few_letters, fit(messages), SIMILARITY, quick=True),
    Case(OTHER, "affinity fit, letter 2k", some_letters, fit(messages), SIMILARITY),
    Case(OTHER, "affinity fit, 1500 x 2", blobs(1500, 2, 6), fit(messages), SIMILARITY),
    Case(OTHER, "affinity predict, one row", few_letters, predict(messages, n_rows=1), WITHIN),
    Case(OTHER, "affinity predict, letter 18k", some_letters, predict(messages), WITHIN),
    Case(SHIFT_AND_KDE, "mean shift fit, 300 x 2", small, fit(default), CENTRES),
    Case(SHIFT_AND_KDE, "mean shift fit, 1000 x 32", wide, fit(shifts(bandwidth=9.0)), CENTRES),
    Case(SHIFT_AND_KDE, "mean shift fit, cities 100k, binned", many_cities, fit(binned), CENTRES),
    Case(SHIFT_AND_KDE, "mean shift predict, one row", small, predict(default, n_rows=1), WITHIN),
    Case(SHIFT_AND_KDE, "mean shift predict, cities 100k", many_cities, predict(binned), WITHIN),
    Case(SHIFT_AND_KDE, "bandwidth, 300 x 2", small, BANDWIDTHS, BANDWIDTH),
    Case(SHIFT_AND_KDE, "bandwidth, 6000 x 2", flat, BANDWIDTHS, BANDWIDTH),
]
