"""Nearest neighbours. A search contestant builds its index, queries it, and returns the indices."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Contestant, Job, Quality
from bench.data import Dataset, Source, points, real

# Without VNNI, the 8-bit screen is only 2.4 times as fast as float32, and the target is lower.
WIDE = Job("k-NN, fit + query, wide rows", mean=4, worst=2, without_avx512=(1.2, 1))
NARROW = Job("k-NN, fit + query, narrow rows", mean=4, worst=2)
ONE_QUERY = Job("k-NN, one query", mean=3, worst=2)
JIT = Job("k-NN, @njit metric", mean=50)

N_JUDGED = 40
Search = Callable[[Any], Any]


def _estimator(library: str, algorithm: str, X: Any, k: int, **options: Any) -> Search:
    build = import_module(f"{library}.neighbors").NearestNeighbors
    model = build(n_neighbors=k, algorithm=algorithm, n_jobs=-1, **options).fit(X)
    return lambda Q: model.kneighbors(Q)[1]


def _faiss(X: Any, k: int) -> Search:
    import faiss

    X = X.astype(np.float32, copy=False)
    return lambda Q: faiss.knn(Q.astype(np.float32, copy=False), X, k)[1]


def _pykdtree(X: Any, k: int) -> Search:
    tree = import_module("pykdtree.kdtree").KDTree(X)
    return lambda Q: tree.query(Q, k)[1]


def _scipy(X: Any, k: int) -> Search:
    tree = import_module("scipy.spatial").KDTree(X, balanced_tree=False, compact_nodes=False)
    return lambda Q: tree.query(Q, k, workers=-1)[1]


OURS = {"fastml": partial(_estimator, "fastml", "auto")}
SCANS = {
    "sklearn": partial(_estimator, "sklearn", "brute"),
    "sklearnex": partial(_estimator, "sklearnex", "brute"),
    "faiss": _faiss,
}
TREES = {
    "sklearn tree": partial(_estimator, "sklearn", "kd_tree"),
    "sklearnex tree": partial(_estimator, "sklearnex", "kd_tree"),
    "pykdtree": _pykdtree,
    "scipy": _scipy,
}


def recall(power: int = 2) -> Quality:
    """The share of the neighbours found that are no farther than the true k-th, on the first queries."""

    def measure(data: Dataset, indices: Any) -> float:
        from scipy.spatial.distance import cdist

        if power not in data.fitted:
            data.fitted[power] = cdist(data.X_test[:N_JUDGED], data.X, "minkowski", p=power)
        found = np.reshape(indices, (len(indices), -1))[:N_JUDGED].astype(np.intp)
        true, k = data.fitted[power][: len(found)], found.shape[1]
        return np.mean(
            np.take_along_axis(true, found, 1) <= np.partition(true, k - 1)[:, [k - 1]] * (1 + 1e-6)
        )

    return Quality("recall", measure, 0.005)


def fit_and_query(build: Callable[..., Search], k: int) -> Contestant:
    return lambda data: lambda: build(data.X, k)(data.X_test)


def search(name: str, data: Source, peers: dict[str, Any], *ks: int, quick: bool = False) -> list[Case]:
    job = WIDE if peers is SCANS else NARROW
    return [
        Case(
            job,
            f"{name}, k={k}",
            data,
            {who: fit_and_query(build, k) for who, build in (OURS | peers).items()},
            recall(),
            quick,
        )
        for k in ks
    ]


def one_query(name: str, data: Source, peers: dict[str, Any]) -> Case:
    def contestant(build: Callable[..., Search]) -> Contestant:
        return lambda data: partial(build(data.X, 10), data.X_test[:1])

    return Case(
        ONE_QUERY, name, data, {who: contestant(build) for who, build in (OURS | peers).items()}, recall()
    )


def _classify_one(library: str, data: Dataset) -> Callable[[], Any]:
    model = import_module(f"{library}.neighbors").KNeighborsClassifier().fit(data.X, data.y)
    return partial(model.predict, data.X_test[:1])


@cache
def _compiled_metric() -> Any:
    import numba

    @numba.njit
    def manhattan(a: Any, b: Any) -> float:
        total = 0.0
        for j in range(len(a)):
            total += abs(a[j] - b[j])
        return total

    return manhattan


def _with_compiled_metric(library: str) -> Contestant:
    return fit_and_query(lambda X, k: _estimator(library, "brute", X, k, metric=_compiled_metric()), 10)


F32, BOTH = np.float32, SCANS | TREES
CASES = [
    *search("Fashion-MNIST 60k x 2k, float32", real("fashion_mnist", 60_000, dtype=F32), SCANS, 1, 10, 100),
    *search("Fashion-MNIST 60k x 2k, float64", real("fashion_mnist", 60_000), SCANS, 10),
    *search("Fashion-MNIST 5k x 1k, float32", real("fashion_mnist", 5000, 1000, dtype=F32), SCANS, 10),
    *search("unit 256-d 100k x 2k, float32", points("unit", 100_000, 256, dtype=F32), SCANS, 1, 10, 100),
    *search("unit 768-d 50k x 2k, float32", points("unit", 50_000, 768, dtype=F32), SCANS, 10),
    *search("unit 256-d 50k x 2k, float64", points("unit", 50_000, 256), SCANS, 10),
    *search("unit 256-d 5k x 500, float32", points("unit", 5000, 256, 500, dtype=F32), SCANS, 10, quick=True),
    *search("heavy-tailed 30-d 100k x 2k, float32", points("heavy", 100_000, 30, dtype=F32), SCANS, 10),
    *search("heavy-tailed 30-d 100k x 2k, float64", points("heavy", 100_000, 30), SCANS, 10),
    *search("mixed-scale 30-d 100k x 10k, float64", points("mixed", 100_000, 30, 10_000), BOTH, 10),
    *search("letter 16k x 4k, float32", real("letter", 16_000, 4000, dtype=F32), BOTH, 1, 10, 100),
    *search("letter 5k x 1k, float64", real("letter", 5000, 1000), BOTH, 10),
    *search("shuttle 43k x 15k, float64", real("shuttle", 43_000, 15_000), TREES, 1, 10, 100),
    *search("cities 185k x 50k, float64", real("cities", n_test=50_000), TREES, 1, 10, 100),
    *search("1M x 3, 100k queries, float32", points("uniform", 10**6, 3, 10**5, dtype=F32), TREES, 1, 10),
    *search("1M x 3, 100k queries, float64", points("uniform", 10**6, 3, 10**5), TREES, 10),
    *search("5k x 3, 5k queries, float64", points("uniform", 5000, 3, 5000), TREES, 10, quick=True),
    *search("skin 195k x 50k, float32", real("skin", n_test=50_000, dtype=F32), TREES, 10),
    one_query("100k x 128, float32", points("gaussian", 100_000, 128, dtype=F32), SCANS),
    one_query("100k x 128, float64", points("gaussian", 100_000, 128), SCANS),
    Case(
        ONE_QUERY,
        "one-row predict, letter",
        real("letter", 16_000, 4000, dtype=F32),
        {library: partial(_classify_one, library) for library in ("fastml", "sklearn", "sklearnex")},
        Quality("accuracy", lambda data, labels: labels[0] == data.y_test[0], 0),
    ),
    Case(
        JIT,
        "20k x 1k x 16",
        points("gaussian", 20_000, 16, 1000),
        {library: _with_compiled_metric(library) for library in ("fastml", "sklearn")},
        recall(power=1),
    ),
]
