"""Metrics, each as a map of the rows (`embed`), a kernel (`kind`), and a map of its values (`finish`)."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._distance.frame import frame_of
from fastml._native import matrix
from fastml._native.rows import Rows, unit_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix


class Kind(IntEnum):
    """What the kernels compute (src/distance/fold.pxd), then what they leave to others."""

    SQUARED = 0
    MANHATTAN = 1
    CHEBYSHEV = 2
    MINKOWSKI = 3
    MISMATCHES = 4
    JACCARD = 5
    NAN_SQUARED = 6
    CANBERRA = 7
    BRAY_CURTIS = 8
    CHI_SQUARED = 9
    PRODUCT = 10
    COMPUTED = 11
    PRECOMPUTED = 12


def square_edge(radius: float) -> float:
    """The least square whose rounded root reaches `radius`, so that squares compare as distances would."""
    square = radius * radius
    while math.sqrt(square) < radius:
        square = math.nextafter(square, math.inf)
    while square > 0 and math.sqrt(lower := math.nextafter(square, 0)) >= radius:
        square = lower
    return square


@dataclass
class Metric:
    """The distance is `factor` times the kernel's value, or times its root, on rows times `multiplier`."""

    kind: Kind
    root: bool = False
    factor: float = 1.0
    p: float = 0.0
    multiplier: float = 1.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An array in place of a number would broadcast, and change the shape of the embedded rows."""
        numbers = {name: float(state[name]) for name in ("factor", "p", "multiplier")}
        vars(self).update(state, kind=Kind(state["kind"]), root=bool(state["root"]), **numbers)

    def embed(self, X: Matrix) -> Matrix:
        """A checked matrix as the kernel takes it. Each row's image depends on that row alone."""
        return X if self.multiplier == 1 else X.astype(np.float64, copy=False) * self.multiplier

    def rows(self, embedded: Matrix) -> Rows:
        return Rows(embedded)

    def finish(self, values: Array) -> Array:
        """The last step to distances, after the root and the factor. It may overwrite `values`."""
        return values

    def reduce(self, radii: Array) -> Array:
        """Kernel values that no row within these distances exceeds."""
        with np.errstate(over="ignore"):
            return (radii / self.factor) ** (2 if self.root else 1) * (1 + 1e-12)

    @property
    def is_euclidean(self) -> bool:
        """Whether it is that distance, or its square, between the rows as they are."""
        return type(self) is Metric and self.kind == Kind.SQUARED

    @property
    def takes_sparse(self) -> bool:
        return type(self) is Metric and self.kind <= Kind.MANHATTAN

    @property
    def suits_boxes(self) -> bool:
        """Whether a k-d tree over the embedded rows can serve."""
        return self.kind <= Kind.MINKOWSKI


class Cosine(Metric):
    """Half the squared distance between unit rows, which unlike 1 - cos keeps its digits at small angles."""

    def __init__(self) -> None:
        super().__init__(Kind.SQUARED, factor=0.5)

    def rows(self, embedded: Matrix) -> Rows:
        return unit_rows(embedded, thread_count())

    def finish(self, values: Array) -> Array:
        return np.minimum(values, 2, out=values)

    takes_sparse = True
    suits_boxes = False


class Correlation(Cosine):
    def embed(self, X: Matrix) -> Matrix:
        shifted = np.subtract(X, X[:, :1], dtype=np.float64)  # a constant row becomes exactly zero
        shifted -= shifted.mean(axis=1, keepdims=True)
        return shifted

    takes_sparse = False


class Haversine(Metric):
    """The angle between (latitude, longitude) pairs in radians, from half the chord between them."""

    def __init__(self) -> None:
        super().__init__(Kind.SQUARED, root=True, factor=0.5)

    def embed(self, X: Matrix) -> Matrix:
        if X.shape[1] != 2:
            raise ValueError(
                f"The haversine metric needs 2 columns, latitude and longitude in radians; X has {X.shape[1]}."
            )
        latitude, longitude = X.astype(np.float64, copy=False).T
        ring = np.cos(latitude)
        return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])

    def finish(self, values: Array) -> Array:
        np.arcsin(np.minimum(values, 1, out=values), out=values)
        return np.multiply(values, 2, out=values)

    def reduce(self, radii: Array) -> Array:
        return super().reduce(np.sin(np.minimum(radii, np.pi) / 2))


class Stretched(Metric):
    """A norm after a linear map: one factor per column, or a matrix with a row per new coordinate."""

    def __init__(self, norm: Metric, stretch: Array, X: Array) -> None:
        super().__init__(norm.kind, norm.root, norm.factor, norm.p)
        self.stretch = np.ascontiguousarray(stretch)
        self.origin = frame_of(Rows(X)).origin  # subtracted first, so that an offset costs no digits

    def embed(self, X: Matrix) -> Matrix:
        d = X.shape[1]
        if self.origin.shape != (d,) or self.stretch.shape not in ((d,), (d, d)):
            raise ValueError(f"X has {d} features, which the metric's parameters do not match.")
        require_memory(16 * X.size, "Mapping the data for this metric")
        if self.stretch.ndim == 1:
            return (X - self.origin) * self.stretch
        mapped, zeros = np.empty(X.shape), np.zeros(d)
        rows, axes = Rows(X - self.origin), Rows(self.stretch)
        matrix.fill(rows, axes, Kind.PRODUCT, 0, zeros, (False, 1, False), Rows(mapped), thread_count())
        return mapped


class Jaccard(Metric):
    def __init__(self) -> None:
        super().__init__(Kind.JACCARD)

    def embed(self, X: Matrix) -> Matrix:
        return (X != 0).astype(np.float32)


class NanEuclidean(Metric):
    """Euclidean over the columns that both rows have, scaled up to all columns. NaN if they share none."""

    def __init__(self, missing_values: Any, squared: bool) -> None:
        super().__init__(Kind.NAN_SQUARED, root=not squared)
        self.missing_values = missing_values

    def embed(self, X: Matrix) -> Matrix:
        if self.missing_values != self.missing_values:
            return X
        if np.isnan(X).any():
            raise ValueError(
                f"Input X contains NaN, but missing values are marked by {self.missing_values!r}."
            )
        return np.where(float(self.missing_values) == X, np.nan, X)

    def finish(self, values: Array) -> Array:
        values[np.isinf(values)] = np.nan
        return values


class Computed(Metric):
    """A SciPy metric by name, or the user's function of two rows."""

    def __init__(self, function: Any, keywords: dict[str, Any]) -> None:
        super().__init__(Kind.COMPUTED)
        self.function, self.keywords = function, keywords

    @property
    def takes_sparse(self) -> bool:
        return callable(self.function)


class Precomputed(Metric):
    def __init__(self) -> None:
        super().__init__(Kind.PRECOMPUTED)

    def embed(self, X: Matrix) -> Matrix:
        if (X.data if issparse(X) else X).min(initial=0) < 0:
            raise ValueError("Negative values in data passed to a precomputed distance matrix X.")
        return X

    takes_sparse = True
