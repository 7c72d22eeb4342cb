"""Fitting all at once or in batches, and what the models of discrete features share."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from fastml._bayes import BayesClassifier, checked_priors, log
from fastml._native import counting, posteriors
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import ARRAY_LIKE, BOOLEAN, NONE, Rule, real
from fastml._runtime.targets import (
    check_target,
    check_weights,
    encode_labels,
    positions_among,
    streamed_classes,
)
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.naive_bayes._entries import Reading, raw_input, read

SMALLEST_ALPHA = 1e-10  # unless force_alpha
BLOCK_VALUES = 1 << 21  # of the rows that are copied at a time, to leave out those of weight 0
LOWEST_LOG = -700.0  # stands for log 0 in a prediction, so that a count of 0 times it is 0


class NaiveBayes(BayesClassifier):
    @abstractmethod
    def _rows(self, X: Data, first: bool) -> Matrix:
        """X as `_learn` takes it. The `first` batch sets the columns."""

    @abstractmethod
    def _learn(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> None:
        """Adds a batch to the sufficient statistics, or starts them with it, and sets the fitted attributes."""

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from these rows alone. A weight counts as that many copies of its row."""
        X = self._rows(X, first=True)
        self.classes_, labels = encode_labels(check_target(self, y, X.shape[0]))
        self._learn(X, labels, check_weights(sample_weight, X.shape[0]), first=True)
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None) -> Self:
        """Add a batch, with the result of one fit to all rows so far. The first call must list the `classes`."""
        first, classes = not hasattr(self, "classes_"), streamed_classes(self, classes)
        X = self._rows(X, first)
        self.classes_, labels = classes, positions_among(classes, check_target(self, y, X.shape[0]), "y")
        self._learn(X, labels, check_weights(sample_weight, X.shape[0]), first)
        return self

    def predict_joint_log_proba(self, X: Data) -> Array:
        """log P(x, class) for each row and class."""
        return self._joint(X)


def log_shares(parts: Array, wholes: Array) -> Array:
    """log(parts / wholes), which overwrites `parts`. Where the whole is 0, it is -inf."""
    if not np.isfinite(wholes).all():
        raise ValueError("The weighted counts overflow float64. Scale X or sample_weight down.")
    parts /= np.where(wholes > 0, wholes, 1)
    posteriors.take_logs(parts, thread_count())
    return parts


class DiscreteNaiveBayes(NaiveBayes):
    """Fitting adds up each class's rows, and a row's joint log probability is linear in it."""

    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": real(0) | ARRAY_LIKE,
        "force_alpha": BOOLEAN,
        "fit_prior": BOOLEAN,
        "class_prior": ARRAY_LIKE | NONE,
    }
    _takes_sparse: ClassVar[bool] = True
    alpha: Any
    force_alpha: bool
    fit_prior: bool
    class_prior: Data
    class_count_: Array

    @abstractmethod
    def _count(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> Array:
        """Updates the counts of the features, and returns them as one table."""

    @abstractmethod
    def _estimate(self, counts: Array, alpha: Array) -> None:
        """Sets `feature_log_prob_` from the counts."""

    @abstractmethod
    def _linear_form(self) -> tuple[Reading, Array, Array]:
        """How to read queries, a weight for each class and column, and an intercept for each class."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.positive_only = self._takes_sparse, True
        tags.classifier_tags.poor_score = True
        return tags

    def _rows(self, X: Data, first: bool) -> Matrix:
        return raw_input(self, X, first, self._takes_sparse)

    def _totals(self, X: Matrix, reading: Reading, labels: Array, weights: Array | None, width: int) -> Array:
        k = len(self.classes_)
        require_memory(24 * k * width, f"A table of {k:,} classes by {width:,} counts")
        count("naive Bayes values", X.size)
        return read(self, counting.totals, X, reading, labels, weights, k, width)

    def _count_weighted(self, X: Matrix, labels: Array, weights: Array, first: bool) -> Array:
        """`_count` of the rows of positive weight. The others are checked too."""
        if not isinstance(X, np.ndarray):
            kept = np.flatnonzero(weights)
            return self._count(
                check_matrix(X, estimator=self, sparse="csr")[kept], labels[kept], weights[kept], first
            )
        # A block has several rows for each class, to repay its pass over the table.
        n, d = X.shape
        for rows in slices(n, d, max(BLOCK_VALUES, 4 * len(self.classes_) * d)):
            block, kept = check_matrix(X[rows], estimator=self), np.flatnonzero(weights[rows])
            if len(kept):
                counts = self._count(block[kept], labels[rows][kept], weights[rows][kept], first)
                first = False
        return counts

    def _learn(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> None:
        k = len(self.classes_)
        if weights is None or weights.all():
            counts = self._count(X, labels, weights, first)
        else:
            counts = self._count_weighted(X, labels, weights, first)
        self.class_count_ = np.bincount(labels, weights, k) + (0.0 if first else self.class_count_)
        self._estimate(counts, self._smoothing())
        if self.class_prior is not None:
            self.class_log_prior_ = log(checked_priors(self.class_prior, k, "class_prior"))
        else:
            self.class_log_prior_ = log(
                self.class_count_ / self.class_count_.sum() if self.fit_prior else [1 / k] * k
            )

    def _smoothing(self) -> Array:
        alpha = np.asarray(self.alpha, np.float64)
        if alpha.shape not in ((), (self.n_features_in_,)) or not 0 <= alpha.min() <= alpha.max() < np.inf:
            raise ValueError(
                f"alpha must be finite and at least 0: one number, or {self.n_features_in_} of them."
            )
        if self.force_alpha or alpha.min() >= SMALLEST_ALPHA:
            return alpha
        warnings.warn(
            f"alpha was raised to {SMALLEST_ALPHA}. force_alpha=True keeps it as given.", stacklevel=5
        )
        return np.maximum(alpha, SMALLEST_ALPHA)

    @derived
    def _packed(self) -> tuple[Reading, counting.Weights]:
        reading, *arrays = self._linear_form()
        return reading, counting.Weights(*(np.ascontiguousarray(each, np.float64) for each in arrays))

    def _joint(self, X: Data) -> Array:
        X = self._rows(X, first=False)
        reading, weights = self._packed
        require_memory(8 * X.shape[0] * weights.k, "The class scores")
        return read(self, counting.scores, X, reading, weights)
