"""Nearest neighbours. Such a model is its rows and targets, so the other library indexes those anew."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier, is_regressor
from sklearn.neighbors import VALID_METRICS, NearestNeighbors

from fastml._distance import metrics
from fastml._runtime.types import Array, Matrix
from fastml.interop._family import STANDARDISE, Family, agree, probe_rows, refusal

_RESULTS_OF_FIT = ("n_features_in_", "feature_names_in_", "effective_metric_", "effective_metric_params_")


def _training_rows(model: Any) -> Matrix:
    """Rows with the distances of those that were fitted. The index holds only their images."""
    metric, rows = model._index.metric, model._index.embedded_rows()
    rows = rows.astype(np.float32 if rows.dtype == np.float32 else np.float64)
    if isinstance(metric, metrics.Haversine):
        x, y, z = rows.T
        return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    if isinstance(metric, metrics.Stretched):
        if metric.stretch.ndim == 1:
            return rows / np.where(metric.stretch, metric.stretch, 1) + metric.origin
        sizes = np.linalg.norm(metric.stretch, axis=0)
        sizes[sizes == 0] = 1
        return rows @ np.linalg.pinv(metric.stretch / sizes).T / sizes + metric.origin
    if isinstance(metric, metrics.NanEuclidean):
        return np.where(np.isnan(rows), metric.missing_values, rows)
    return rows if metric.multiplier == 1 else rows / metric.multiplier


def _learned_parameters(model: Any) -> dict[str, Array]:
    """The variances that fastml takes from the data, and that scikit-learn must be given."""
    if model.metric == "seuclidean":
        return {"V": model._index.metric.stretch**-2}
    if model.metric == "mahalanobis":
        return {"VI": model._index.metric.stretch.T @ model._index.metric.stretch}
    return {}


def _labels(classes: Any, by_output: Array) -> Array:
    if not isinstance(classes, list):
        return classes[by_output.ravel()]
    return np.column_stack([own[labels] for own, labels in zip(classes, by_output, strict=True)])


def _refit(model: Any, target: Any, rows: Matrix, y: Array | None) -> None:
    target.fit(rows, y)
    if hasattr(model, "feature_names_in_"):
        target.feature_names_in_ = model.feature_names_in_.copy()


def _export(model: Any, target: Any) -> None:
    weights = getattr(model, "_row_weights", None)
    if weights is not None and weights.min() < weights.max():
        raise refusal(model, "its neighbours have no sample_weight. Fit without weights.")
    rows = _training_rows(model)
    target.metric_params = _learned_parameters(model) or target.metric_params
    if issparse(rows) or model.effective_metric_ not in VALID_METRICS.get(model.algorithm, ()):
        target.algorithm = "auto"  # to fastml it was only a hint
    y = _labels(model.classes_, model._labels) if is_classifier(model) else None
    _refit(model, target, rows, model._targets.copy() if is_regressor(model) else y)
    if model.effective_metric_ in ("euclidean", "l2", "sqeuclidean"):
        _check_distances(model, rows, target._fit_method)


def _check_distances(model: Any, rows: Matrix, method: str) -> None:
    """scikit-learn's scan expands the squares, which cancel far from the origin; in tiny units they vanish."""
    index, probes = model._index, rows[probe_rows(rows.shape[0])]
    if method != "brute" and index.metric.multiplier == 1:
        return
    k = min(index.k + 1, rows.shape[0])
    expected = index.nearest(index.metric.embed(probes), k, 1)[0]
    search = NearestNeighbors(n_neighbors=k, algorithm=method, metric=model.effective_metric_).fit(rows)
    if expected.any() and not agree(search.kneighbors(probes)[0], expected):
        raise refusal(model, f"its sums of squares lose the distances among these rows. {STANDARDISE}")


def _import(model: Any, target: Any) -> None:
    y = _labels(model.classes_, model._y.T) if is_classifier(model) else None
    _refit(model, target, deepcopy(model._fit_X), model._y if is_regressor(model) else y)


FAMILY = Family(
    "neighbors",
    (
        "NearestNeighbors",
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KNeighborsTransformer",
        "RadiusNeighborsClassifier",
        "RadiusNeighborsRegressor",
        "RadiusNeighborsTransformer",
    ),
    _export,
    _import,
    _RESULTS_OF_FIT,
)
