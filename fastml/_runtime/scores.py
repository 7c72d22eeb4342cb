"""`score` for classifiers and regressors. scikit-learn's scorers take the unusual targets, and name what is wrong.

Their checks cost more than most predictions do, so one column of plain targets is scored here.
"""

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from fastml._runtime.targets import check_weights, is_text, plain_column
from fastml._runtime.types import Array, Data


def _label_kind(labels: Array) -> str | None:
    if labels.dtype.kind == "U" or is_text(labels):
        return "text"
    whole = labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and (labels == np.floor(labels)).all())
    return "number" if whole else None


def accuracy(y: Data, predicted: Array, sample_weight: Data) -> float:
    truth = plain_column(y, text=True)
    comparable = truth is not None and truth.shape == predicted.shape and (kind := _label_kind(truth))
    if not (comparable and kind == _label_kind(predicted[:1])):
        return accuracy_score(y, predicted, sample_weight=sample_weight)
    hits, weights = predicted == truth, check_weights(sample_weight, len(predicted))
    return np.count_nonzero(hits) / len(hits) if weights is None else float(np.average(hits, weights=weights))


def _sum_of_squares(gaps: Array, weights: Array | None) -> float:
    return float(
        np.einsum("i,i", gaps, gaps if weights is None else gaps * weights)
    )  # BLAS would wake its threads


def r_squared(y: Data, predicted: Array, sample_weight: Data) -> float:
    truth = plain_column(y)
    if truth is not None and truth.shape == predicted.shape:
        truth, weights = truth.astype(np.float64, copy=False), check_weights(sample_weight, len(truth))
        spread = _sum_of_squares(truth - np.average(truth, weights=weights), weights)
        left = _sum_of_squares(truth - predicted, weights)
        if spread > 0 and np.isfinite(spread + left):
            return 1 - left / spread
    return r2_score(y, predicted, sample_weight=sample_weight)


class Classifier(ClassifierMixin):
    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of the rows X, by weight, whose predicted label is y."""
        return accuracy(y, self.predict(X), sample_weight)


class Regressor(RegressorMixin):
    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R^2: the share of the variance of y that the predictions for X explain, averaged over the outputs."""
        return r_squared(y, self.predict(X), sample_weight)
