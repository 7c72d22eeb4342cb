"""k-means. Fits start from k held-out rows and run the same iterations; each contestant returns centres."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality
from bench.data import Dataset, Source, blobs, points, real

FIT = Job("k-means fit", mean=5, worst=2)
SEED = Job("k-means++", mean=3, worst=1.5)
PREDICT = Job("k-means predict", mean=3, worst=1.5)
ONE_ROW = Job("k-means predict, one row", mean=3, worst=2)

N_ITER = 30
N_JUDGED = 20_000
LIBRARIES = ("fastml", "sklearn", "sklearnex")
Call = Callable[[], Any]


def _squares(X: Any, centres: Any) -> Any:
    origin = X[:N_JUDGED].mean(axis=0, dtype=np.float64)
    X, centres = X[:N_JUDGED] - origin, centres - origin
    return (X * X).sum(axis=1)[:, None] + (centres * centres).sum(axis=1) - 2 * X @ centres.T


def inertia(tolerance: float) -> Quality:
    """The mean over the first rows."""
    return Quality(
        "inertia", lambda data, centres: _squares(data.X, centres).min(axis=1).mean(), tolerance, True, False
    )


def nearest(k: int) -> Quality:
    def measure(data: Dataset, labels: Any) -> float:
        labels = np.ravel(labels)[:N_JUDGED]
        squares = _squares(data.X[: len(labels)], _start(data, k))
        return np.mean(squares[np.arange(len(labels)), labels] <= squares.min(axis=1) * (1 + 1e-6) + 1e-9)

    return Quality("share nearest", measure, 0.005)


def _start(data: Dataset, k: int) -> Any:
    return data.X_test[:k].copy()


def _model(library: str, data: Dataset, k: int, n_iter: int, **options: Any) -> Any:
    return import_module(f"{library}.cluster").KMeans(
        k, init=_start(data, k), max_iter=n_iter, tol=0, **options
    )


def _fit(library: str, k: int, data: Dataset, **options: Any) -> Call:
    return lambda: _model(library, data, k, N_ITER, **options).fit(data.X).cluster_centers_


def _fit_faiss(k: int, data: Dataset) -> Call:
    import faiss

    def train() -> Any:
        model = faiss.Kmeans(data.X.shape[1], k, niter=N_ITER, max_points_per_centroid=len(data.X))
        model.train(data.X.astype(np.float32, copy=False), init_centroids=_start(data, k).astype(np.float32))
        return model.centroids

    return train


def _seed(library: str, k: int, data: Dataset) -> Call:
    return lambda: import_module(f"{library}.cluster").kmeans_plusplus(data.X, k, random_state=0)[0]


def _seed_onedal(k: int, data: Dataset) -> Call:
    """The routine behind scikit-learn-intelex's KMeans, with the same number of trials."""
    from onedal.cluster.kmeans_init import kmeans_plusplus

    return lambda: kmeans_plusplus(data.X, k, random_state=0)[0]


def _predict(library: str, k: int, n_rows: int | None, data: Dataset) -> Call:
    model = _model(library, data, k, 1).fit(
        _start(data, k).repeat(4, axis=0)
    )  # the centres stay where they start
    return partial(model.predict, data.X[:n_rows])


def _predict_faiss(k: int, data: Dataset) -> Call:
    import faiss

    centres = _start(data, k).astype(np.float32)
    return lambda: faiss.knn(data.X.astype(np.float32, copy=False), centres, 1)[1]


def cases(name: str, data: Source, k: int, one_row: bool = False, quick: bool = False) -> list[Case]:
    fits = {library: partial(_fit, library, k) for library in LIBRARIES} | {
        "sklearn elkan": partial(_fit, "sklearn", k, algorithm="elkan"),
        "faiss": partial(_fit_faiss, k),
    }
    seeds = {library: partial(_seed, library, k) for library in LIBRARIES[:2]} | {
        "sklearnex": partial(_seed_onedal, k)
    }
    batch = {library: partial(_predict, library, k, None) for library in LIBRARIES}
    single = {library: partial(_predict, library, k, 1) for library in LIBRARIES}
    name = f"{name}, k={k}"
    return [
        Case(FIT, name, data, fits, inertia(0.01), quick),
        Case(SEED, name, data, seeds, inertia(0.15)),  # the spread between random seeds
        Case(PREDICT, name, data, batch | {"faiss": partial(_predict_faiss, k)}, nearest(k)),
        *[Case(ONE_ROW, name, data, single, nearest(k))] * one_row,
    ]


F32 = np.float32
CASES = [
    *cases("Fashion-MNIST, float32", real("fashion_mnist", 60_000, dtype=F32), 100, one_row=True),
    *cases("letter, float64", real("letter"), 26, one_row=True),
    *cases("cities, float64", real("cities"), 1000),
    *cases("1M x 3, float32", points("uniform", 10**6, 3, dtype=F32), 64),
    *cases("200k x 128, float32", blobs(200_000, 128, 1000, dtype=F32), 256),
    *cases("200k x 128 without clusters, float32", points("gaussian", 200_000, 128, dtype=F32), 256),
    *cases("50k x 8, float64", points("gaussian", 50_000, 8), 5, quick=True),
    *cases("5k x 64, float64", blobs(5000, 64, 100), 32, quick=True),
]
