"""The data of the cases. A function under `@source` returns a Source, which is loaded when a case runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any

import numpy as np
import scipy.sparse

from bench.real_sets import read


@dataclass
class Dataset:
    X: Any
    y: Any = None
    X_test: Any = None
    y_test: Any = None
    categorical: tuple[int, ...] = ()  # columns of X that hold category codes
    fitted: dict[Any, Any] = field(default_factory=dict)  # whatever cases on this data share


@dataclass(frozen=True)
class Source:
    make: Callable[..., Dataset]
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


def source(make: Callable[..., Dataset]) -> Callable[..., Source]:
    """Defers a function that makes a Dataset. Its arguments must be hashable."""
    return wraps(make)(lambda *args, **keywords: Source(make, args, tuple(sorted(keywords.items()))))


@lru_cache(maxsize=1)
def load(source: Source) -> Dataset:
    return source.make(*source.args, **dict(source.keywords))


def split(X: Any, y: Any, n_train: int, dtype: Any = np.float64) -> Dataset:
    """The first `n_train` rows train, and the rest test."""
    X = X.astype(dtype)
    y_train, y_test = (None, None) if y is None else (y[:n_train], y[n_train:])
    return Dataset(X[:n_train], y_train, X[n_train:], y_test)


@source
def real(
    name: str,
    n_train: int | None = None,
    n_test: int = 2000,
    *,
    dtype: Any = np.float64,
    scale: str | None = None,
    one_hot: bool = False,
    sparse: bool = False,
    standard_target: bool = False,
) -> Dataset:
    """A set from real_sets.py, shuffled. By default every row that does not test trains.

    `scale` is "standard" (mean 0, variance 1; not for categorical columns), "max" (largest magnitude 1
    over the whole matrix, as for pixels) or "rows" (unit length). The term counts are always CSR.
    """
    X, y, categorical = read(name)
    n_test = min(n_test, X.shape[0] - n_train if n_train else X.shape[0] // 3)
    n_train = n_train or X.shape[0] - n_test
    if n_test < 1:
        raise ValueError(f"{name} has only {X.shape[0]} rows, which leaves none to test.")
    rows = np.random.default_rng(0).permutation(X.shape[0])[: n_train + n_test]
    X, y = X[rows].astype(np.float64), None if y is None else y[rows]
    if scale:
        X = _scaled(X, scale, categorical)
    if one_hot:
        flags = [X[:, [column]] == np.unique(X[:, column]) for column in categorical]
        X, categorical = np.hstack([np.delete(X, categorical, axis=1), *flags]), ()
    if standard_target:
        y = (y - y.mean()) / y.std()
    data = split(scipy.sparse.csr_matrix(X) if sparse else X, y, n_train, dtype)
    data.categorical = categorical
    return data


def _scaled(X: Any, scale: str, categorical: tuple[int, ...]) -> Any:
    from sklearn.preprocessing import StandardScaler, normalize

    if scale == "standard":
        scaled = StandardScaler().fit_transform(X)
        scaled[:, list(categorical)] = X[:, list(categorical)]
        return scaled
    return {"max": lambda: X / abs(X).max(), "rows": lambda: normalize(X)}[scale]()


@source
def points(
    kind: str, n_train: int, n_features: int, n_test: int = 2000, *, dtype: Any = np.float64
) -> Dataset:
    """Rows that are "gaussian", "uniform", "unit" (on the sphere), "heavy" (Student's t, 2 degrees of
    freedom) or "mixed" (column scales over six decades). The label is whether column 0 is above its median.
    """
    rng, shape = np.random.default_rng(0), (n_train + n_test, n_features)
    X = {
        "gaussian": lambda: rng.standard_normal(shape),
        "uniform": lambda: rng.random(shape),
        "unit": lambda: _scaled(rng.standard_normal(shape), "rows", ()),
        "heavy": lambda: rng.standard_t(2, shape),
        "mixed": lambda: rng.standard_normal(shape) * np.logspace(-3, 3, n_features),
    }[kind]()
    return split(X, (X[:, 0] > np.median(X[:, 0])).astype(np.int64), n_train, dtype)


@source
def blobs(
    n_train: int, n_features: int, n_centers: int, n_test: int = 2000, *, dtype: Any = np.float64
) -> Dataset:
    """Overlapping Gaussian clusters, labelled by cluster."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_centers, size=n_train + n_test)
    centers = 2 * rng.standard_normal((n_centers, n_features))
    return split(centers[y] + rng.standard_normal((len(y), n_features)), y, n_train, dtype)


@source
def continuous(
    n_train: int, n_features: int, n_test: int = 2000, *, regression: bool = False, dtype: Any = np.float64
) -> Dataset:
    """Gaussian columns and a noisy, non-linear target: its value, or its sign as two classes."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_train + n_test, n_features))
    slopes = 1 / np.arange(1, n_features + 1)
    y = X @ slopes + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.7 * rng.standard_normal(len(X))
    return split(X, y if regression else (y > 0).astype(np.int64), n_train, dtype)
