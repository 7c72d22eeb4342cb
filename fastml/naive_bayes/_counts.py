"""Naive Bayes for counts and for flags."""

from typing import Any, ClassVar

import numpy as np

from fastml._bayes import log
from fastml._runtime.parameters import BOOLEAN, NONE, Rule, real
from fastml._runtime.types import Array, Data, Matrix
from fastml.naive_bayes._base import LOWEST_LOG, DiscreteNaiveBayes, log_shares
from fastml.naive_bayes._entries import Reading


class _ColumnTotals(DiscreteNaiveBayes):
    feature_count_: Array
    feature_log_prob_: Array

    def _reading(self) -> Reading:
        return Reading(lowest=0)

    def _count(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> Array:
        totals = self._totals(X, self._reading(), labels, weights, X.shape[1])
        self.feature_count_ = totals if first else np.add(totals, self.feature_count_, out=totals)
        return totals


class MultinomialNB(_ColumnTotals):
    """Naive Bayes for counts, such as those of words. X may be sparse.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        An imagined count of each feature in each class.
    force_alpha : bool, default=True
        If False, an alpha below 1e-10 is raised to that.
    fit_prior : bool, default=True
        Whether the classes' frequencies are their priors. Otherwise all are equally likely.
    class_prior : array of shape (n_classes,), optional
        Priors to use instead.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : arrays of shape (n_classes, n_features)
    n_features_in_, feature_names_in_
    """

    def __init__(
        self, *, alpha: Any = 1.0, force_alpha: bool = True, fit_prior: bool = True, class_prior: Data = None
    ) -> None:
        self._store(locals())

    def _estimate(self, counts: Array, alpha: Array) -> None:
        smoothed = counts + alpha
        self.feature_log_prob_ = log_shares(smoothed, smoothed.sum(axis=1, keepdims=True))

    def _linear_form(self) -> tuple[Reading, Array, Array]:
        return Reading(), np.maximum(self.feature_log_prob_, LOWEST_LOG), self.class_log_prior_


class ComplementNB(_ColumnTotals):
    """Scores a class by how badly all the other classes together explain the counts. It suits unequal classes.

    Parameters
    ----------
    alpha, force_alpha
        As in `MultinomialNB`.
    fit_prior, class_prior
        They set `class_log_prior_`, but the method uses no priors unless there is only one class.
    norm : bool, default=False
        Scale each class's weights to sum to 1.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    feature_count_ : array of shape (n_classes, n_features)
    feature_all_ : array of shape (n_features,)
        The counts over all classes.
    feature_log_prob_ : array of shape (n_classes, n_features)
        The weights: minus the log probabilities outside each class.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _ColumnTotals._rules | {"norm": BOOLEAN}
    norm: bool

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Data = None,
        norm: bool = False,
    ) -> None:
        self._store(locals())

    def _estimate(self, counts: Array, alpha: Array) -> None:
        self.feature_all_ = counts.sum(axis=0)
        outside = self.feature_all_ - counts
        outside += alpha
        logs = np.maximum(log_shares(outside, outside.sum(axis=1, keepdims=True)), LOWEST_LOG, out=outside)
        divisors = logs.sum(axis=1, keepdims=True) if self.norm else np.array(-1.0)
        self.feature_log_prob_ = np.divide(logs, np.where(divisors, divisors, 1), out=logs)

    def _linear_form(self) -> tuple[Reading, Array, Array]:
        k = len(self.classes_)
        return Reading(), self.feature_log_prob_, self.class_log_prior_ if k == 1 else np.zeros(k)


class BernoulliNB(_ColumnTotals):
    """Naive Bayes for flags, in which a feature's absence is evidence too. X may be sparse.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        An imagined count of each outcome of each feature in each class.
    force_alpha, fit_prior, class_prior
        As in `MultinomialNB`.
    binarize : float or None, default=0.0
        A feature is present if its value is above this. With None, X must already lie between 0 and 1.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : arrays of shape (n_classes, n_features)
        Of each feature's presence.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _ColumnTotals._rules | {"binarize": real(0) | NONE}
    binarize: float | None

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Data = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.binarize is None
        return tags

    def _reading(self) -> Reading:
        return Reading(0, 1) if self.binarize is None else Reading(threshold=self.binarize)

    def _estimate(self, counts: Array, alpha: Array) -> None:
        self.feature_log_prob_ = log_shares(counts + alpha, self.class_count_[:, None] + 2 * alpha)

    def _linear_form(self) -> tuple[Reading, Array, Array]:
        present = np.clip(self.feature_log_prob_, LOWEST_LOG, 0)
        absent = np.maximum(log(abs(np.expm1(present))), LOWEST_LOG)
        return self._reading(), present - absent, self.class_log_prior_ + absent.sum(axis=1)
