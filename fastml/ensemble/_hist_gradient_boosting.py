"""Gradient boosting on binned features."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from fastml import _loss
from fastml._runtime.class_weights import CLASS_WEIGHT, balancing_factors, checked_factors
from fastml._runtime.parameters import NONE, Rule, one_of, real
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data
from fastml.ensemble._boosting import BoostingClassifier, BoostingRegressor
from fastml.ensemble._hist_fit import HistGradientBoosting

_REGRESSION_LOSSES = {
    "squared_error": _loss.SquaredError,
    "absolute_error": _loss.AbsoluteError,
    "poisson": _loss.PoissonLoss,
    "gamma": _loss.GammaLoss,
}

_SHARED_DOCS = """learning_rate : float, default=0.1
        Multiplies every leaf's value.
    max_iter : int, default=100
        The most stages.
    max_leaf_nodes : int or None, default=31
        The most leaves in a tree.
    max_depth : int or None, default=None
        The most splits above any leaf.
    min_samples_leaf : int, default=20
        Counts rows of positive weight.
    l2_regularization : float, default=0.0
        Is added to each leaf's sum of hessians.
    max_features : float, default=1.0
        The share of the features drawn at each node.
    max_bins : int, default=255
        Bins per feature, at most 255. Missing values get one more.
    categorical_features : "from_dtype", array of bool, int or str, or None, default="from_dtype"
        The columns that are split by sets of categories. Each has at most `max_bins` of them.
    monotonic_cst : array or dict of -1, 0 and 1, default=None
        Whether the prediction must fall or rise with each feature.
    interaction_cst : "pairwise", "no_interactions" or list of sets of int, default=None
        The features that may share a path. Those in no set form one together.
    warm_start : bool, default=False
        Whether `fit` adds stages to those of the last fit.
    early_stopping : "auto" or bool, default="auto"
        "auto" stops early if there are more than 10,000 rows.
    scoring : str, callable or None, default="loss"
        What early stopping watches. None is the `score` method.
    validation_fraction : float, int or None, default=0.1
        The share or number of rows held out to stop early. With None, the training rows are watched.
    n_iter_no_change : int, default=10
        The patience of early stopping, in stages.
    tol : float, default=1e-7
        The fit stops once none of the last `n_iter_no_change` scores beats the one before them by `tol`.
    verbose : int, default=0
        If positive, show the progress.
    random_state : int, RandomState or None, default=None
        Draws the validation rows, the features, and the rows that place the bins of large data.

    Attributes
    ----------
    baseline_ : ndarray of shape (n_trees_per_iteration_,)
        The raw prediction before any tree.
    trees_ : list of list of Tree
        By stage and output. Leaves hold what they add to the raw prediction.
    n_iter_, n_trees_per_iteration_ : int
    do_early_stopping_ : bool
    train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
        Before the first stage and after each. Empty if they were not watched.
    is_categorical_ : ndarray of shape (n_features_in_,) or None
    categories_ : list of ndarray or None
        The categories of each categorical column.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names."""


class HistGradientBoostingRegressor(BoostingRegressor, HistGradientBoosting):
    __doc__ = f"""Gradient boosting for regression, on features cut into at most 255 bins.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "poisson", "gamma" or "quantile", default="squared_error"
        What the stages lower.
    quantile : float, default=None
        The level that the quantile loss estimates.
    {_SHARED_DOCS}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **HistGradientBoosting._rules,
        "loss": one_of(*_REGRESSION_LOSSES, "quantile"),
        "quantile": real(0, 1, "()") | NONE,
    }
    loss: str
    quantile: float | None

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Data = "from_dtype",
        monotonic_cst: Data = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _new_loss(self) -> _loss.Loss:
        if self.loss != "quantile":
            return _REGRESSION_LOSSES[self.loss]()
        if self.quantile is None:
            raise ValueError("loss='quantile' needs a `quantile` between 0 and 1.")
        return _loss.PinballLoss(float(self.quantile))


class HistGradientBoostingClassifier(BoostingClassifier, HistGradientBoosting):
    __doc__ = f"""Gradient boosting for classification, on features cut into at most 255 bins.

    Parameters
    ----------
    loss : "log_loss", default="log_loss"
        A stage has one tree for two classes, and otherwise one per class.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the rows' weights. "balanced" gives each class the same total.
    {_SHARED_DOCS}
    classes_ : ndarray of shape (n_classes,)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **HistGradientBoosting._rules,
        "loss": one_of("log_loss"),
        "class_weight": CLASS_WEIGHT,
    }
    class_weight: Any

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Data = "from_dtype",
        monotonic_cst: Data = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
    ) -> None:
        self._store(locals())

    def _new_loss(self) -> _loss.Loss:
        return _loss.log_loss(len(self.classes_))

    def _weights(self, y: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return weights
        labels = y.astype(np.intp)
        if isinstance(self.class_weight, str):
            factors = balancing_factors(labels[:, np.newaxis], weights)
        else:
            factors = checked_factors(
                compute_sample_weight(self.class_weight, self.classes_), self.class_weight
            )[labels]
        return check_weights(factors if weights is None else weights * factors, len(y))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each stage."""
        return (raw[0] if len(raw) == 1 else raw.T for raw in self._staged_raw_predict(X))
