"""Naive Bayes for continuous features."""

from typing import ClassVar

import numpy as np

from fastml._bayes import GaussianClassifier, checked_priors, class_means, log
from fastml._gaussian import Gaussians, precision_factors
from fastml._moments import Moments, class_moments
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule, real
from fastml._runtime.types import Array, Data, Matrix
from fastml.naive_bayes._base import NaiveBayes

WIDEST_RATIO = 1e6  # of the variance that smooths a column to that column's own
LEAST_SHARE = 2.0**-104  # of a column's variance, left to a class in which it is constant


class GaussianNB(GaussianClassifier, NaiveBayes):
    """Naive Bayes with a normal distribution for each feature in each class.

    Parameters
    ----------
    priors : array of shape (n_classes,), optional
        They must sum to 1. By default, the classes' frequencies.
    var_smoothing : float, default=1e-9
        This share of the largest column variance is added to every variance. For a column in far smaller
        units, the share is of a million times its own variance, so that timestamps do not drown it.

    Attributes
    ----------
    classes_, class_count_, class_prior_ : arrays of shape (n_classes,)
    theta_, var_ : arrays of shape (n_classes, n_features)
        The means, and the smoothed variances.
    epsilon_ : float
        `var_smoothing` times the largest column variance.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {"priors": ARRAY_LIKE | NONE, "var_smoothing": real(0)}
    _moments: list[Moments]

    def __init__(self, *, priors: Data = None, var_smoothing: float = 1e-9) -> None:
        self.priors, self.var_smoothing = priors, var_smoothing

    def _rows(self, X: Data, first: bool) -> Matrix:
        return (fit_input if first else predict_input)(self, X, in_place=True)

    def _learn(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> None:
        batch = class_moments(X, labels, len(self.classes_), weights, form="diagonal")
        self._fit_moments(batch if first else [a.merge(b) for a, b in zip(self._moments, batch, strict=True)])

    def _fit_moments(self, classes: list[Moments]) -> None:
        """The model from the diagonal moments of each of `classes_`, wherever they were gathered."""
        weights, origin, shifts = class_means(classes)
        variances = np.array([each.spread for each in classes]) / np.where(weights, weights, 1)[:, None]
        shares = weights / weights.sum()
        overall = shares @ (variances + (shifts - shares @ shifts) ** 2)
        largest = overall.max()
        if largest == np.inf:
            raise ValueError("The variance of X overflows float64. Scale it down.")
        overall[overall == 0] = largest or 1  # a constant column is alike in all classes: any spread will do
        smoothing = self.var_smoothing * np.minimum(overall * WIDEST_RATIO, largest or 1)
        self.var_ = np.maximum(variances + smoothing, LEAST_SHARE * overall)
        self.theta_, self.epsilon_ = origin + shifts, self.var_smoothing * largest
        self.class_count_, self._moments = weights, classes
        self.class_prior_ = shares if self.priors is None else checked_priors(self.priors, len(classes))
        if abs(self.class_prior_.sum() - 1) > 1e-5:
            raise ValueError(f"priors must sum to 1. They sum to {self.class_prior_.sum():g}.")

    def _components(self) -> Gaussians:
        seen = getattr(self, "class_count_", 1) > 0  # a class without rows has no density
        factors = precision_factors(
            "diag", np.asarray(self.var_, np.float64), "Raise var_smoothing, or rescale X"
        )
        return Gaussians("diag", self.theta_, factors, log(self.class_prior_ * seen))
