"""How well the hot paths use the machine: its arithmetic or memory, its vector width and its cores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench import meter, worker
from bench.case import OURS, declared
from bench.data import Dataset, load
from bench.race import Record

N_ROUNDS = 2
PRODUCT_SIDE = 3000
STREAM_BYTES = 1 << 30
ONE_THREAD = {"FASTML_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class HotPath:
    """`work(data, counts)` is what the method cannot avoid: operations of the type `limit`, or bytes of "memory"."""

    case: str
    limit: str
    meaning: str
    work: Callable[[Dataset, dict[str, int]], float]


def _width(data: Dataset) -> int:
    return data.X.shape[1]


def _model(data: Dataset) -> Any:
    return next(iter(data.fitted.values()))


def _steps(data: Dataset) -> float:
    paths, _ = _model(data).decision_path(data.X_test[:500])
    return paths.nnz / 500 * len(data.X_test)


def _per_pair(count: str) -> tuple[str, Callable[[Dataset, dict[str, int]], float]]:
    return "2d per pair", lambda data, counts: 2 * _width(data) * counts[count]


_SCATTER = "n d^2", lambda data, counts: data.X.size * _width(data)
_KEYS = "8 bytes per row and column searched", lambda data, counts: 8 * counts["tree rows scanned"]

HOT_PATHS = [
    HotPath(
        "k-NN, fit + query, wide rows: unit 256-d 100k x 2k, float32, k=10",
        "float32",
        "2d per pair",
        lambda data, counts: 2 * data.X.size * len(data.X_test),
    ),
    HotPath(
        "k-NN, fit + query, narrow rows: 1M x 3, 100k queries, float64, k=10",
        "memory",
        "the rows, per level built and per scan",
        lambda data, counts: 24 * (len(data.X) * np.log2(len(data.X) / 32) + counts["rows scanned"]),
    ),
    HotPath(
        "k-means fit: 200k x 128 without clusters, float32, k=256",
        "float32",
        *_per_pair("screened distances"),
    ),
    HotPath("k-means predict: 200k x 128, float32, k=256", "float32", *_per_pair("screened distances")),
    HotPath(
        "k-means++: 1M x 3, float32, k=64",
        "memory",
        "the rows and their distances, per centre",
        lambda data, counts: 64 * (data.X.nbytes + 8 * len(data.X)),
    ),
    HotPath("SVM fit: Fashion-MNIST 10k", "float32", *_per_pair("kernel_entries")),
    HotPath("SVM fit: noisy 20k x 40", "float32", *_per_pair("kernel_entries")),
    HotPath(
        "SVM predict: Fashion-MNIST 10k",
        "float32",
        "2d per pair",
        lambda data, counts: 2 * data.X_test.size * len(_model(data).support_),
    ),
    HotPath("One tree, fit: continuous 200k x 30", "memory", *_KEYS),
    HotPath("Forest fit: California housing, 100 trees", "memory", *_KEYS),
    HotPath(
        "Forest predict, batch: adult, 100 trees",
        "memory",
        "a node and a value per step",
        lambda data, counts: 12 * _steps(data),
    ),
    HotPath(
        "HistGradientBoosting, fit: continuous 500k x 30",
        "memory",
        "a row's bins and gradients",
        lambda data, counts: (_width(data) + 8) * counts["histogram rows counted"],
    ),
    HotPath("Linear models fit: LinearRegression, 10k x 500", "float64", *_SCATTER),
    HotPath("Decomposition: PCA fit, 400k x 50", "float64", *_SCATTER),
    HotPath(
        "Linear models fit: LogisticRegression, 300k x 50",
        "memory",
        "the rows, per pass",
        lambda data, counts: data.X.itemsize * counts["glm_values"],
    ),
    HotPath(
        "Bayes classifiers: GaussianNB, 200k x 50, fit",
        "memory",
        "the rows, once",
        lambda data, counts: data.X.nbytes,
    ),
    HotPath(
        "Gaussian process fit: 1200 x 5, RBF",
        "float64",
        "n^3 per evaluation",
        lambda data, counts: len(data.X) ** 3 * counts["Gaussian process factorisations"],
    ),
    HotPath(
        "Mixtures: GaussianMixture fit, 20k x 64, 12 full",
        "float64",
        "d^2 per density",
        lambda data, counts: _width(data) ** 2 * counts["gaussian densities"],
    ),
    HotPath(
        "Mean shift and KDE: KDE score, 10k x 64",
        "float64",
        "2d per pair",
        lambda data, counts: 2 * data.X.size * len(data.X_test),
    ),
    HotPath(
        "HMM: Gaussian full 12-d, 16 states, 400 x 50, fit",
        "float64",
        "6k^2 + 2kd^2 per step",
        lambda data, counts: (6 * 16**2 + 2 * 16 * 12**2) * counts["chain steps"],
    ),
]


def _best(call: Callable[[], Any]) -> float:
    meter.settle()
    return min(meter.sample(call)[0] for _ in range(4))


def peaks() -> dict[str, float]:
    """Operations per second in BLAS's matrix product, and bytes per second in reading an array, on all threads."""
    from fastml._runtime.inputs import largest_magnitude

    found = {}
    for dtype in ("float32", "float64"):
        A, B, out = np.ones((3, PRODUCT_SIDE, PRODUCT_SIDE), dtype)
        found[dtype] = 2 * PRODUCT_SIDE**3 / _best(lambda: np.matmul(A, B, out=out))  # noqa: B023
    stream = np.ones((STREAM_BYTES // 8192, 1024))
    readers = (lambda: stream @ stream[0], lambda: largest_magnitude(stream))
    return found | {"memory": STREAM_BYTES / min(map(_best, readers))}


def measure() -> Record:
    from fastml._native import USABLE_LEVELS

    *lower, best = USABLE_LEVELS
    settings = {best: {}, "one thread": ONE_THREAD} | {level: {"FASTML_SIMD": level} for level in lower}
    ids = [path.case for path in HOT_PATHS]
    rounds = [
        {name: worker.measure(ids, **environment)["cases"] for name, environment in settings.items()}
        for _ in range(N_ROUNDS)
    ]
    cases, records = {case.id: case for case in declared()}, {}
    for path in HOT_PATHS:
        if "seconds" not in rounds[0][best][path.case]:
            print(f"skipped {path.case} | {rounds[0][best][path.case]}")
            continue
        runs = {
            name: min((r[name][path.case] for r in rounds), key=lambda run: run["seconds"])
            for name in settings
        }
        data = load(cases[path.case].data)
        cases[path.case].contestants[OURS](data)  # fits the model that a prediction needs
        records[path.case] = {
            "seconds": {name: run["seconds"] for name, run in runs.items()},
            "serial_seconds": runs[best]["serial_seconds"],
            "work": float(path.work(data, runs[best]["counts"])),
        }
    return {"peaks": peaks(), "paths": records}
