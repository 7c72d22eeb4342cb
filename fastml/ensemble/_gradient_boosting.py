"""Gradient boosting with exact trees."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from fastml import _loss
from fastml._runtime.parameters import NONE, Rule, one_of, real
from fastml._runtime.types import Array, Data
from fastml.ensemble._boosting import BoostingClassifier, BoostingRegressor
from fastml.ensemble._exact_fit import GradientBoosting
from fastml.ensemble._members import having

_SHARED_DOCS = """learning_rate : float, default=0.1
        Multiplies every tree's values.
    n_estimators : int, default=100
        The most stages.
    subsample : float, default=1.0
        The share of the rows drawn for each stage.
    criterion : str, default="deprecated"
        Has no effect.
    min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_depth, min_impurity_decrease
        As in `fastml.tree.DecisionTreeRegressor`, but `max_depth` is 3 by default.
    max_features, max_leaf_nodes, ccp_alpha, categorical_features
        Likewise.
    init : estimator, "zero" or None, default=None
        Makes the first guess. None is the constant of least loss.
    random_state : int, RandomState or None, default=None
        Draws rows and features, and breaks ties between features.
    verbose : int, default=0
        If positive, show the progress.
    warm_start : bool, default=False
        Whether `fit` adds stages to those of the last fit.
    validation_fraction : float, default=0.1
        The share of the rows held out to decide when to stop.
    n_iter_no_change : int or None, default=None
        A number turns on early stopping. See `tol`.
    tol : float, default=1e-4
        Given `n_iter_no_change`, the fit stops at the first stage whose loss on the held-out share of the
        rows is not `tol` below that of any of the `n_iter_no_change` stages before it.

    Attributes
    ----------
    estimators_ : ndarray of DecisionTreeRegressor, of shape (n_estimators_, n_trees_per_iteration_)
    init_ : estimator or "zero"
    n_estimators_, n_trees_per_iteration_, max_features_ : int
    train_score_ : ndarray of shape (n_estimators_,)
        The loss after each stage, on the rows drawn for it.
    oob_scores_, oob_improvement_ : ndarray of shape (n_estimators_,)
        With `subsample` below 1: the loss on the other rows, and how much the stage lowered it.
    oob_score_ : float
        The last of `oob_scores_`.
    feature_importances_ : ndarray of shape (n_features_in_,)
    is_categorical_ : ndarray of shape (n_features_in_,) or None
    categories_ : list of ndarray or None
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names."""


class GradientBoostingRegressor(BoostingRegressor, GradientBoosting):
    __doc__ = f"""Gradient boosting for regression, with exact splits.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber" or "quantile", default="squared_error"
        What the stages lower.
    alpha : float, default=0.9
        The level that the quantile loss estimates, or the share of the residuals that Huber's loss squares.
    {_SHARED_DOCS}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **GradientBoosting._rules,
        "loss": one_of("squared_error", "absolute_error", "huber", "quantile"),
        "init": having("fit", "predict") | one_of("zero") | NONE,
        "alpha": real(0, 1, "()"),
    }
    loss: str
    alpha: float

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())

    def _new_loss(self, y: Array) -> _loss.Loss:
        return {
            "squared_error": _loss.SquaredError(),
            "absolute_error": _loss.AbsoluteError(),
            "huber": _loss.HuberLoss(),
            "quantile": _loss.PinballLoss(float(self.alpha)),
        }[self.loss]

    def apply(self, X: Data) -> Array:
        """Each row's leaf in each tree: (n_samples, n_estimators_)."""
        return self._leaves(X)[:, :, 0]


class GradientBoostingClassifier(BoostingClassifier, GradientBoosting):
    __doc__ = f"""Gradient boosting for classification, with exact splits.

    Parameters
    ----------
    loss : "log_loss" or "exponential", default="log_loss"
        A stage has one tree for two classes, and otherwise one per class. "exponential" is for two classes.
    {_SHARED_DOCS}
    classes_ : ndarray of shape (n_classes_,)
    n_classes_ : int
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **GradientBoosting._rules,
        "loss": one_of("log_loss", "exponential"),
        "init": having("fit", "predict_proba") | one_of("zero") | NONE,
    }
    loss: str

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())

    def _new_loss(self, y: Array) -> _loss.Loss:
        self.n_classes_ = len(self.classes_)
        if y.min() == y.max():
            raise ValueError("Only 1 class in y has any weight, and a classifier needs two.")
        if self.loss == "log_loss":
            return _loss.log_loss(self.n_classes_)
        if self.n_classes_ > 2:
            raise ValueError(
                f"loss='exponential' takes two classes, and y has {self.n_classes_}. Use loss='log_loss'."
            )
        return _loss.ExponentialLoss()

    def apply(self, X: Data) -> Array:
        """Each row's leaf in each tree: (n_samples, n_estimators_, n_trees_per_iteration_)."""
        return self._leaves(X)

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """The raw predictions after each stage: (n_samples, n_trees_per_iteration_)."""
        return (raw.T for raw in self._staged_raw_predict(X))
