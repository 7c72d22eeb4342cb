"""PCA, incremental PCA, truncated SVD and FastICA. scikit-learn-intelex has the first two."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from bench.case import Case, Job, Model, Quality, fit, models, predict
from bench.data import Dataset, real, source, split

DECOMPOSITION = Job("Decomposition", mean=5, worst=1.5)
FULL_PCA = Job("Full PCA", mean=1, worst=1)


@source
def factors(n_train: int, n_features: int, n_test: int = 2000, *, dtype: Any = np.float64) -> Dataset:
    """Correlated columns away from the origin, whose variances fall off as a power."""
    rng, rank = np.random.default_rng(0), min(n_features, 100)
    loadings = rng.standard_normal((rank, n_features)) / np.arange(1, rank + 1)[:, None]
    X = rng.standard_normal((n_train + n_test, rank)) @ loadings
    return split(X + 0.1 * rng.standard_normal(X.shape) + 1, None, n_train, dtype)


@source
def mixed_sources(n_train: int, n_sources: int, n_test: int = 2000) -> Dataset:
    """y holds the sources."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(n_train + n_test, n_sources))
    return split(sources @ rng.standard_normal((n_sources, n_sources)), sources, n_train)


def _captured(data: Dataset, model: Any) -> float:
    coordinates = data.X @ np.asarray(model.components_, np.float64).T
    return float((coordinates**2).mean(axis=0).sum() if issparse(data.X) else coordinates.var(axis=0).sum())


def _recovery(data: Dataset, model: Any) -> float:
    k = data.y_test.shape[1]
    return float(abs(np.corrcoef(model.transform(data.X_test).T, data.y_test.T)[:k, k:]).max(axis=0).mean())


CAPTURED = Quality("captured variance", _captured, 5e-3, relative=True)
RECOVERY = Quality("correlation with the sources", _recovery, 1e-3)
SIZE = Quality(
    "mean square", lambda data, rows: float(np.mean(np.square(rows, dtype=float))), 0.01, relative=True
)


def pca(k: int | None, *solvers: str) -> dict[str, Model]:
    """With scikit-learn's other solvers, where one may beat its own choice."""
    others = {
        f"sklearn {s}": Model("sklearn.decomposition.PCA", n_components=k, svd_solver=s) for s in solvers
    }
    return models("decomposition.PCA", "sklearn", "sklearnex", n_components=k, random_state=0) | others


def incremental(k: int, batch_size: int | None) -> dict[str, Model]:
    options = {"n_components": k, "batch_size": batch_size}
    intel = Model("sklearnex.preview.decomposition.IncrementalPCA", **options)
    return models("decomposition.IncrementalPCA", "sklearn", **options) | {"sklearnex": intel}


def ica(*solvers: str) -> dict[str, Model]:
    others = {
        f"sklearn {s}": Model("sklearn.decomposition.FastICA", whiten_solver=s, random_state=0)
        for s in solvers
    }
    return models("decomposition.FastICA", "sklearn", random_state=0) | others


def case(name: str, data: Any, contestants: Any, quality: Quality = CAPTURED, quick: bool = False) -> Case:
    return Case(DECOMPOSITION, name, data, contestants, quality, quick)


small, tall, square = factors(500, 10), factors(400_000, 50, n_test=200_000), factors(6000, 2000)
pixels = real("fashion_mnist", 30_000, 10_000, dtype=np.float32, scale="max")
terms, messages = real("newsgroups3", n_test=500, scale="rows"), real("sms_spam", 1000, 500)
few, many = mixed_sources(2000, 3), mixed_sources(100_000, 20, n_test=100_000)
pca_2, pca_5, pca_50, incremental_2, incremental_5 = (
    pca(2),
    pca(5),
    pca(50),
    incremental(2, 100),
    incremental(5, 5000),
)
svd_5, svd_100 = (
    models("decomposition.TruncatedSVD", "sklearn", n_components=k, random_state=0) for k in (5, 100)
)
ica_few, ica_many = ica("eigh"), ica("eigh")

CASES = [
    case("PCA fit, 500 x 10", small, fit(pca_2), quick=True),
    case("PCA fit, 400k x 50", tall, fit(pca_5)),
    case("PCA fit, Fashion-MNIST 30k, float32", pixels, fit(pca_50)),
    case("PCA fit, 6000 x 2000", square, fit(pca(20, "covariance_eigh"))),
    case("PCA fit, 300 x 5000, all components", factors(300, 5000, 10), fit(pca(None))),
    case("PCA fit, sparse terms", terms, fit(models("decomposition.PCA", "sklearn", n_components=20))),
    case("PCA transform, one row", small, predict(pca_2, "transform", 1), SIZE),
    case("PCA transform, 200k x 50", tall, predict(pca_5, "transform"), SIZE),
    case("PCA transform, Fashion-MNIST 10k, float32", pixels, predict(pca_50, "transform"), SIZE),
    case("IncrementalPCA fit, 500 x 10", small, fit(incremental_2)),
    case("IncrementalPCA fit, 400k x 50, batches of 5000", tall, fit(incremental_5)),
    case("IncrementalPCA transform, 100 x 10", small, predict(incremental_2, "transform", 100), SIZE),
    case("IncrementalPCA transform, 200k x 50", tall, predict(incremental_5, "transform"), SIZE),
    case("TruncatedSVD fit, 1000 messages", messages, fit(svd_5)),
    case("TruncatedSVD fit, sparse terms", terms, fit(svd_100)),
    case("TruncatedSVD transform, 10 messages", messages, predict(svd_5, "transform", 10), SIZE),
    case("TruncatedSVD transform, sparse terms", terms, predict(svd_100, "transform"), SIZE),
    case("FastICA fit, 2000 x 3", few, fit(ica_few), RECOVERY, quick=True),
    case("FastICA fit, 100k x 20", many, fit(ica_many), RECOVERY),
    case("FastICA transform, 100 x 3", few, predict(ica_few, "transform", 100), SIZE),
    case("FastICA transform, 100k x 20", many, predict(ica_many, "transform"), SIZE),
    Case(FULL_PCA, "2000 x 1000", factors(2000, 1000, 10), fit(pca(None, "covariance_eigh")), CAPTURED),
]
