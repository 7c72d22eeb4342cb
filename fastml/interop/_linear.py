"""Linear models. `coef_` and `intercept_` carry over as they are, and a few classes need more."""

from typing import Any

import numpy as np
from sklearn.preprocessing import LabelBinarizer

from fastml.interop._family import Family

_RIDGE_CLASSIFIERS = ("RidgeClassifier", "RidgeClassifierCV")
_GENERALISED = ("PoissonRegressor", "GammaRegressor")
_STOCHASTIC = ("SGDClassifier", "SGDRegressor")
_PLAIN = ("Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV", "LogisticRegression")


def _export(model: Any, target: Any) -> None:
    name = type(model).__name__
    if name in _RIDGE_CLASSIFIERS:
        labels = np.eye(len(model.classes_), dtype=int) if model._multilabel else model.classes_
        target._label_binarizer = LabelBinarizer(pos_label=1, neg_label=-1).fit(labels)
    elif name in _GENERALISED:
        target._base_loss = target._get_loss()
    elif name in _STOCHASTIC and model._iterate is not None:  # what partial_fit continues from
        target._average_coef, target._average_intercept = target.coef_, target.intercept_
        target._standard_coef = model._iterate[:, :-1].reshape(target.coef_.shape).copy()
        target._standard_intercept = model._iterate[:, -1].copy()
    elif name == "BayesianRidge":
        target.sigma_ = model.sigma_.copy()
    elif name == "LinearRegression" and hasattr(model, "singular_"):
        target.singular_ = model.singular_.copy()


def _import(model: Any, target: Any) -> None:
    name = type(model).__name__
    if name in _RIDGE_CLASSIFIERS:
        target.classes_ = model.classes_.copy()
        target._multilabel = model._label_binarizer.y_type_.startswith("multilabel")
    elif name in _STOCHASTIC:
        target._iterate = None
        if model.average:
            target._iterate = np.column_stack(
                [np.atleast_2d(model._standard_coef), model._standard_intercept]
            )
    elif name == "BayesianRidge":
        _import_posterior(model, target)
    elif name == "LinearRegression":
        singular = getattr(model, "singular_", None)
        target._root = None if singular is None else np.diag(singular)
        target._n_singular = 0 if singular is None else len(singular)


def _import_posterior(model: Any, target: Any) -> None:
    """fastml keeps the axes of sigma_, along which it is 1 / (alpha_ * squares + lambda_)."""
    variances, axes = np.linalg.eigh(model.sigma_.astype(np.float64))
    precisions = 1 / np.maximum(variances, np.finfo(np.float64).eps ** 2 * variances[-1])
    target._axes, target._squares = np.ascontiguousarray(axes.T), (precisions - model.lambda_) / model.alpha_


FAMILY = Family(
    "linear_model",
    ("LinearRegression", "BayesianRidge", *_PLAIN, *_RIDGE_CLASSIFIERS, *_GENERALISED, *_STOCHASTIC),
    _export,
    _import,
    ("residual_std_", "coef_stderr_", "intercept_stderr_"),
)
