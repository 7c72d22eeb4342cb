"""From a metric's name and parameters to a Metric."""

import inspect
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._distance import metrics
from fastml._distance.frame import safe_multiplier
from fastml._distance.metrics import Kind, Metric
from fastml._runtime.parameters import CALLABLE, check_parameters, one_of, real
from fastml._runtime.types import Array, Data, Matrix

BOOLEAN_NAMES = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_SCIPY_NAMES = (*BOOLEAN_NAMES, "jensenshannon")
_WEIGHTED_BY_SCIPY = (
    *BOOLEAN_NAMES,
    *("braycurtis", "canberra", "correlation", "cosine", "hamming", "jaccard", "sqeuclidean"),
)
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "matching": "hamming",
}
_NORMS = {1: Kind.MANHATTAN, 2: Kind.SQUARED, np.inf: Kind.CHEBYSHEV}
POWER = real(0, ends="(]")


def _array(value: Data, name: str, shape: tuple[int, ...]) -> Array:
    array = np.array(value, dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"The metric's {name} must be finite and of shape {shape}; got shape {array.shape}.")
    return array


def _minkowski(X: Matrix, p: float = 2, w: Data = None) -> Metric:
    check_parameters("the Minkowski metric", {"p": POWER}, {"p": p})
    norm = Metric(_NORMS.get(p, Kind.MINKOWSKI), root=p == 2, p=p)
    if w is None:
        return norm
    w = _array(w, "w", X.shape[1:])
    if (w < 0).any():
        raise ValueError("The metric's w cannot contain negative weights.")
    return metrics.Stretched(norm, np.where(w > 0, w ** (1 / p), 0), X)


def _euclidean(X: Matrix, squared: bool = False, w: Data = None) -> Metric:
    metric = _minkowski(X, 2, w)
    metric.root = not squared
    return metric


def _standardised(X: Matrix, V: Data = None) -> Metric:
    V = _array(X.var(axis=0, ddof=1, dtype=np.float64) if V is None else V, "V", X.shape[1:])
    if (V <= 0).any():
        raise ValueError(f"The variances V must be positive, but that of column {V.argmin()} is {V.min():g}.")
    return metrics.Stretched(_minkowski(X), V**-0.5, X)


def _mahalanobis(X: Matrix, V: Data = None, VI: Data = None) -> Metric:
    """Factors the covariance V or its inverse VI with a unit diagonal, so that units do not decide the rank."""
    name, given = ("V", np.atleast_2d(np.cov(X.T)) if V is None else V) if VI is None else ("VI", VI)
    form = _array(given, name, X.shape[1:] * 2)
    sizes = np.sqrt(np.abs(np.diag(form)))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh((form + form.T) / 2 / sizes / sizes[:, None])
    if VI is not None and values[0] >= -1e-8 * values[-1]:
        stretch = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * sizes
    elif VI is None and values[0] > len(values) * np.finfo(float).eps * values[-1]:
        stretch = values[:, None] ** -0.5 * vectors.T / sizes
    else:
        raise ValueError(f"The Mahalanobis matrix {name} is not positive definite. Are columns collinear?")
    return metrics.Stretched(_minkowski(X), stretch, X)


_BUILDERS: dict[str, Any] = {
    "euclidean": _euclidean,
    "sqeuclidean": lambda X: Metric(Kind.SQUARED),
    "manhattan": lambda X, w=None: _minkowski(X, 1, w),
    "chebyshev": lambda X, w=None: _minkowski(X, np.inf, w),
    "minkowski": _minkowski,
    "seuclidean": _standardised,
    "mahalanobis": _mahalanobis,
    "cosine": lambda X: metrics.Cosine(),
    "correlation": lambda X: metrics.Correlation(),
    "haversine": lambda X: metrics.Haversine(),
    "hamming": lambda X: Metric(Kind.MISMATCHES, factor=1 / X.shape[1]),
    "jaccard": lambda X: metrics.Jaccard(),
    "canberra": lambda X: Metric(Kind.CANBERRA),
    "braycurtis": lambda X: Metric(Kind.BRAY_CURTIS),
    "nan_euclidean": lambda X, missing_values=np.nan, squared=False: metrics.NanEuclidean(
        missing_values, squared
    ),
    "precomputed": lambda X: metrics.Precomputed(),
}
_KEYWORDS = {name: set(inspect.signature(build).parameters) - {"X"} for name, build in _BUILDERS.items()}
_SPARSE_NAMES = ("euclidean", "sqeuclidean", "manhattan", "minkowski", "cosine", "precomputed")

METRIC = one_of(*sorted([*_BUILDERS, *_ALIASES, *_SCIPY_NAMES])) | CALLABLE


def refuse_sparse(metric: Any) -> ValueError:
    return ValueError(
        f"The metric {metric!r} cannot take sparse input as it is set. Use the Euclidean, Manhattan "
        "or cosine metric or a callable, or convert the data with X.toarray()."
    )


def resolve(metric: Any, parameters: dict[str, Any], X: Matrix, *others: Matrix) -> Metric:
    """The metric for the checked rows X, which also supply any variances that are not given."""
    if callable(metric):
        return metrics.Computed(metric, parameters)
    name = _ALIASES.get(metric, metric)
    if issparse(X) and (name not in _SPARSE_NAMES or parameters.get("w") is not None):
        raise refuse_sparse(metric)
    if name in _SCIPY_NAMES or (name in _WEIGHTED_BY_SCIPY and "w" in parameters):
        return metrics.Computed(name, parameters)
    if unknown := set(parameters) - _KEYWORDS[name]:
        raise TypeError(f"The metric {metric!r} takes no parameter {', '.join(sorted(unknown))}.")
    resolved = _BUILDERS[name](X, **parameters)
    if issparse(X) and not resolved.takes_sparse:
        raise refuse_sparse(metric)
    if type(resolved) is Metric and resolved.root:
        resolved.multiplier = safe_multiplier(X, *others)
        resolved.factor = 1 / resolved.multiplier
    return resolved
