"""Classifiers and regressors: a kind of search joined to a kind of vote."""

import warnings
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule, instance
from fastml._runtime.types import Array, Data
from fastml.neighbors._search import KNeighborsSearch, RadiusSearch
from fastml.neighbors._voting import Voting, VotingClassifier, VotingRegressor


class _KNeighborsVoting(KNeighborsSearch, Voting):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)


class KNeighborsClassifier(VotingClassifier, _KNeighborsVoting):
    """Classification by a vote among the k nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many rows vote.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs a neighbour by 1 / distance; neighbours at distance 0 take the whole vote.
        A function receives the distances as `kneighbors` returns them, and returns weights of that shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array, or a list of arrays for several outputs
    outputs_2d_ : bool
        Whether there are several outputs.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """


class KNeighborsRegressor(VotingRegressor, _KNeighborsVoting):
    """Regression by the mean target of the k nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many rows are averaged.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """


class RadiusNeighborsClassifier(VotingClassifier, RadiusSearch):
    """Classification by a vote among the rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        How far a row may lie and still vote.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `KNeighborsClassifier`. A function receives the distances as `radius_neighbors` returns them.
    outlier_label : label, list of one per output, or "most_frequent", optional
        The class of a query that has no neighbours. Without it, such a query is an error.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    outlier_label_ : list of one label per output, or None
    classes_, outputs_2d_
        As in `KNeighborsClassifier`.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """

    _rules: ClassVar[dict[str, Rule]] = Voting._rules | {
        "outlier_label": instance(Integral | str, "a label") | ARRAY_LIKE | NONE
    }

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _fit_targets(self, y: Data, n_rows: int) -> None:
        super()._fit_targets(y, n_rows)
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels()

    def _outlier_labels(self) -> list[Any]:
        given, all_classes = self.outlier_label, self._all_classes()
        if isinstance(given, str) and given == "most_frequent":
            totals = [np.bincount(labels, self._row_weights) for labels in self._labels]
            return [classes[total.argmax()] for classes, total in zip(all_classes, totals, strict=True)]
        labels = [given] * len(all_classes) if np.isscalar(given) else list(given)
        if len(labels) != len(all_classes):
            raise ValueError(f"outlier_label has {len(labels)} labels for {len(all_classes)} outputs.")
        for classes, label in zip(all_classes, labels, strict=True):
            if not np.isscalar(label):
                raise TypeError(f"The outlier_label of each output must be a scalar, got {label!r}.")
            if classes.dtype != object and isinstance(label, str) != (classes.dtype.kind == "U"):
                raise TypeError(f"outlier_label {label!r} is not of the same type as the classes {classes}.")
        return labels

    def _answer_outliers(self, answer: Array, outliers: Array, output: int) -> Array:
        if self.outlier_label_ is None:
            return super()._answer_outliers(answer, outliers, output)
        label = self.outlier_label_[output]
        is_label = self._all_classes()[output] == label
        if not is_label.any():
            warnings.warn(
                f"outlier_label {label!r} is not a class, so outliers get no probabilities.", stacklevel=4
            )
            if answer.ndim == 1:
                answer = answer.astype(np.result_type(answer, np.asarray(label)))
        answer[outliers] = label if answer.ndim == 1 else is_label
        return answer


class RadiusNeighborsRegressor(VotingRegressor, RadiusSearch):
    """Regression by the mean target of the rows within a radius: NaN, with a warning, where there are none.

    Parameters
    ----------
    radius : float, default=1.0
        How far a row may lie and still count.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `RadiusNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights = radius, weights
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)
