"""Bayes decisions under a loss matrix."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule, real
from fastml._runtime.targets import check_target, check_weights, positions_among
from fastml._runtime.types import Array, Data
from fastml.naive_bayes import GaussianNB


class MinimumRiskClassifier(ClassifierMixin, MetaEstimatorMixin, Estimator):
    """Decides for the class of least expected loss, or declines to decide where that costs less.

    The decisions are only as good as the probabilities, which should be calibrated.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, optional
        It is cloned. Wrap a fitted one in scikit-learn's `FrozenEstimator`. The default is `GaussianNB()`.
    loss : array of shape (n_classes, n_classes), optional
        loss[i, j] is the cost of deciding for `classes_[j]` when the truth is `classes_[i]`. By default,
        every mistake costs 1.
    reject_cost : float or array of shape (n_classes,), optional
        The cost of declining, which may depend on the true class. By default no row is rejected. Under the
        default loss, a cost c rejects the rows whose likeliest class has a probability below 1 - c.
    reject_label : number or string, optional
        What `predict` gives for a rejected row. The default is "reject" among strings, and otherwise -1.

    Attributes
    ----------
    estimator_ : classifier
    classes_ : array of shape (n_classes,)
    actions_ : array of shape (n_actions,)
        The classes, and then the reject label if there is a `reject_cost`.
    loss_ : array of shape (n_classes, n_actions)
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Rule("a classifier with predict_proba", lambda v: hasattr(v, "predict_proba")) | NONE,
        "loss": ARRAY_LIKE | NONE,
        "reject_cost": real() | ARRAY_LIKE | NONE,
        "reject_label": Rule("a number or a string", np.isscalar) | NONE,
    }

    def __init__(
        self, estimator: Any = None, *, loss: Data = None, reject_cost: Data = None, reject_label: Any = None
    ) -> None:
        self.estimator, self.loss = estimator, loss
        self.reject_cost, self.reject_label = reject_cost, reject_label

    def _classifier(self) -> Any:
        return GaussianNB() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._classifier()).input_tags
        return tags

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, **fit_params: Any) -> Self:
        """Fit the classifier, which also gets the weights and any other keywords."""
        if sample_weight is not None:
            fit_params["sample_weight"] = sample_weight
        self.estimator_ = clone(self._classifier()).fit(X, y, **fit_params)
        if isinstance(self.estimator_.classes_, list):
            raise ValueError("MinimumRiskClassifier takes one column of labels, and y has several.")
        self.classes_ = np.array(self.estimator_.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        self.loss_ = self._loss_table(len(self.classes_))
        self.actions_ = self.classes_ if self.reject_cost is None else self._with_reject_label()
        return self

    def _loss_table(self, k: int) -> Array:
        require_memory(32 * k * k, f"The losses among {k:,} classes")
        loss = 1 - np.eye(k) if self.loss is None else np.array(self.loss, np.float64)
        if loss.shape != (k, k) or not np.isfinite(loss).all():
            raise ValueError(f"loss must be a finite {k} x {k} matrix: a row and a column for each class.")
        if self.reject_cost is None:
            return loss
        cost = np.asarray(self.reject_cost, np.float64)
        if cost.shape not in ((), (k,)) or not np.isfinite(cost).all():
            raise ValueError(f"reject_cost must be a finite number, or {k} of them: one for each class.")
        return np.column_stack([loss, np.full(k, cost)])

    def _with_reject_label(self) -> Array:
        classes, label = self.classes_.tolist(), self.reject_label
        named = isinstance(classes[0], str)
        if label is None:
            label = "reject" if named else -1
        if label in classes:
            raise ValueError(f"reject_label must differ from every class, and {label!r} is one of them.")
        return np.array([*classes, label], None if named == isinstance(label, str) else object)

    @derived
    def _regret(self) -> Array:
        """The loss beyond each class's least, with a row per action. It decides alike, and rounds less."""
        return np.ascontiguousarray((self.loss_ - self.loss_.min(axis=1, keepdims=True)).T)

    def predict_proba(self, X: Data) -> Array:
        """The classifier's probabilities, which the loss does not change."""
        if "estimator_" not in self.__dict__:
            check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def risk(self, X: Data) -> Array:
        """The expected loss of each of `actions_`, of shape (n_samples, n_actions)."""
        return self.predict_proba(X) @ self.loss_

    def _decide(self, X: Data) -> Array:
        # Unlike BLAS, einsum rounds a row alike in any batch, so that ties always fall the same way.
        probabilities = np.ascontiguousarray(self.predict_proba(X))
        return np.einsum("ik,ak->ia", probabilities, self._regret).argmin(axis=1)

    def predict(self, X: Data) -> Array:
        """The action of least risk. A tie goes to the first class, and never to rejection."""
        chosen = self._decide(X)
        return self.actions_[chosen]

    def _decisions_and_truth(
        self, X: Data, y: Data, sample_weight: Data
    ) -> tuple[Array, Array, Array | None]:
        chosen = self._decide(X)
        return chosen, check_target(self, y, len(chosen)), check_weights(sample_weight, len(chosen))

    def mean_loss(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The average cost of the decisions for X, rejections included, when the truth is y."""
        chosen, y, weights = self._decisions_and_truth(X, y, sample_weight)
        return float(np.average(self.loss_[positions_among(self.classes_, y, "y"), chosen], weights=weights))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy, in which a rejection is a mistake. To select by cost, score with `mean_loss`."""
        chosen, y, weights = self._decisions_and_truth(X, y, sample_weight)
        return float(np.average(self.actions_[chosen] == y, weights=weights))
