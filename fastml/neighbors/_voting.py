"""Turns neighbours into classes, probabilities and means, for either kind of search."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, column_or_1d

from fastml._native import vote
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import CALLABLE, NONE, Rule, one_of
from fastml._runtime.scores import Classifier, Regressor
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.neighbors._base import NeighborsBase
from fastml.neighbors._search import Found

WEIGHTS = one_of("uniform", "distance") | CALLABLE | NONE


def neighbor_weights(rule: Any, found: Found, per_query: Callable[[Found, Array], Array]) -> Array | None:
    """A flat weight per neighbour under the `weights` parameter, or None if all are equal."""
    if rule == "distance":
        return vote.inverse_distances(found.distances, found.indptr)
    if not callable(rule):
        return None
    given = rule(per_query(found, found.distances))
    if given is None:
        return None
    ragged = not isinstance(given, np.ndarray) or given.dtype == object
    weights = np.array(np.concatenate(list(given)) if ragged else given, np.float64).ravel()
    if weights.shape == found.indices.shape:
        weights[np.isnan(found.distances)] = 0
        if not np.isnan(weights).any():
            return _infinite_take_all(weights, found.indptr)
    raise ValueError(
        "The `weights` function must return one number, not NaN, for each distance that it is given."
    )


def _infinite_take_all(weights: Array, indptr: Array) -> Array:
    """A function such as 1 / d is infinite at distance 0. Those neighbours then share the vote."""
    infinite = np.isinf(weights)
    if not infinite.any():
        return weights
    has_infinite = np.diff(np.concatenate([[0], np.cumsum(infinite)])[indptr]) > 0
    return np.where(np.repeat(has_infinite, np.diff(indptr)), infinite, weights)


class Voting(NeighborsBase, ABC):
    _rules: ClassVar[dict[str, Rule]] = NeighborsBase._rules | {"weights": WEIGHTS}
    weights: Any
    _neighbors: Callable[..., Found]
    _per_query: Callable[..., Array]

    @abstractmethod
    def _fit_targets(self, y: Data, n_rows: int) -> None: ...

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Keep the rows X and their targets y, which may have several columns.

        `sample_weight` multiplies a row's vote. A row of weight 0 is never a neighbour.
        """
        rows = self._check_rows(X)
        self._row_weights = check_weights(sample_weight, rows.shape[0])
        self._fit_targets(y, rows.shape[0])
        self._fit_index(rows, X, self._row_weights)
        return self

    def _ballots(self, X: Data) -> tuple[Found, Array | None]:
        found = self._neighbors(X)
        weights = neighbor_weights(self.weights, found, self._per_query)
        if self._row_weights is not None:
            weights = self._row_weights[found.indices] * (1 if weights is None else weights)
        return found, weights

    def _check_undecided(self, undecided: Array, found: Found) -> None:
        """Only a query without neighbours may lack an answer."""
        if np.diff(found.indptr)[undecided].any():
            raise ValueError("The `weights` function gave no weight to any neighbour of some query.")


class VotingClassifier(Classifier, Voting):
    def _fit_targets(self, y: Data, n_rows: int) -> None:
        y = check_target(self, y, n_rows, multi_output=True)
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        encoded = [
            encode_labels(column) for column in (y.T if self.outputs_2d_ else [column_or_1d(y, warn=True)])
        ]
        self.classes_ = [classes for classes, _ in encoded] if self.outputs_2d_ else encoded[0][0]
        self._labels = np.array([labels for _, labels in encoded], np.int32)

    def _all_classes(self) -> list[Array]:
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    @derived
    def _n_classes(self) -> list[int]:
        return [len(classes) for classes in self._all_classes()]

    @derived
    def _checked_labels(self) -> Array:
        labels = np.ascontiguousarray(self._labels, np.int32)
        if labels.shape != (len(self._n_classes), self._index.n_rows) or not (
            labels.min() >= 0 and (labels.max(axis=1) < self._n_classes).all()
        ):
            raise ValueError("The model's labels do not match its rows and classes.")
        return labels

    def _decide(self, X: Data, want_shares: bool) -> list[Array]:
        found, weights = self._ballots(X)
        n_queries, n_threads, answers = len(found.indptr) - 1, thread_count(self.n_jobs), []
        if want_shares:
            require_memory(8 * n_queries * sum(self._n_classes), "The class probabilities")
        for output, (classes, n_classes) in enumerate(zip(self._all_classes(), self._n_classes, strict=True)):
            shares = np.zeros((n_queries, n_classes)) if want_shares else None
            winners = vote.tally(
                found.indices,
                found.indptr,
                weights,
                self._checked_labels[output],
                n_classes,
                shares,
                n_threads,
            )
            answer = classes[winners] if shares is None else shares
            if (undecided := winners < 0).any():
                self._check_undecided(undecided, found)
                answer = self._answer_outliers(answer, np.flatnonzero(undecided), output)
            answers.append(answer)
        return answers

    def _answer_outliers(self, answer: Array, outliers: Array, output: int) -> Array:
        raise ValueError(
            f"The queries {outliers} have no neighbours. Use a larger radius, or set outlier_label."
        )

    def predict(self, X: Data) -> Array:
        """The class with the most votes; the lowest of a tie. X=None predicts each fitted row from the others."""
        labels = self._decide(X, want_shares=False)
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Data) -> Any:
        """Each class's share of the votes, in the order of `classes_`. A list of arrays for several outputs."""
        shares = self._decide(X, want_shares=True)
        return shares if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class VotingRegressor(Regressor, Voting):
    def _fit_targets(self, y: Data, n_rows: int) -> None:
        self._targets = check_target(self, y, n_rows, numeric=True, multi_output=True).copy()

    @derived
    def _checked_targets(self) -> Array:
        if len(self._targets) != self._index.n_rows or not self._targets.size:
            raise ValueError("The model's targets do not match its rows.")
        return self._targets.reshape(len(self._targets), -1)

    def predict(self, X: Data) -> Array:
        """The weighted mean of the neighbours' targets. X=None predicts each fitted row from the others."""
        found, weights = self._ballots(X)
        targets = self._checked_targets
        means = vote.average(found.indices, found.indptr, weights, targets, thread_count(self.n_jobs))
        if (undecided := np.isnan(means[:, 0])).any():
            self._check_undecided(undecided, found)
            warnings.warn(
                f"{undecided.sum()} queries have no neighbours within the radius, and are predicted as NaN.",
                stacklevel=2,
            )
        return means.reshape(-1, *self._targets.shape[1:])
