"""Linear discriminant analysis."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._bayes import checked_priors, class_means, log, normalised
from fastml._linear import LinearClassifier
from fastml._moments import Moments, class_moments
from fastml._moments.products import linear_scores
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, Rule, integer, one_of
from fastml._runtime.targets import check_target, encode_labels
from fastml._runtime.types import Array, Data
from fastml.discriminant_analysis._covariances import RULES, class_covariances, shrink
from fastml.discriminant_analysis._whitening import whiten_covariance, whiten_rows, with_separators

ROUNDING = 1e-12  # a direction that separates the means by less than this share of the best one is noise


class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LinearClassifier):
    """Gaussian classes with one shared covariance, and Fisher's projection that separates them best.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        All use one method, and keep their conventions. "svd" pools the classes' covariances by their counts,
        and centres `transform`. The others pool by `priors`, ignore `tol`, and always store the covariance.
    shrinkage : float or "auto", optional
        How far, from 0 to 1, to move the covariance toward its mean variance times the identity. "auto" shrinks
        each class's correlations by Ledoit and Wolf's estimate of the best amount.
    priors : array of shape (n_classes,), optional
        By default, the classes' frequencies.
    n_components : int, optional
        The columns of `transform`. The default is the most: min(n_classes - 1, n_features).
    store_covariance : bool, default=False
        Whether to keep `covariance_`.
    tol : float, default=1e-4
        Directions with no more deviation than this within the classes, in standardised columns, are left out.
    covariance_estimator : object, optional
        Instead of `shrinkage`. A copy is fitted to each class, and must set `covariance_`.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (n_classes,)
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : array of shape (n_classes,), or (1,)
    means_ : array of shape (n_classes, n_features)
    xbar_ : array of shape (n_features,)
        Their mean under the priors.
    covariance_ : array of shape (n_features, n_features)
        The classes' covariances, averaged under the priors, if stored.
    scalings_ : array of shape (n_features, rank)
        The discriminant directions, best first, with unit variance within the classes.
    explained_variance_ratio_ : array of shape (n_components,)
        Each one's share of the variance between the classes.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "solver": one_of("svd", "lsqr", "eigen"),
        "n_components": integer(1) | NONE,
    }

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: Any = None,
        priors: Data = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
    ) -> None:
        self.solver, self.shrinkage, self.priors, self.n_components = solver, shrinkage, priors, n_components
        self.store_covariance, self.tol = store_covariance, tol
        self.covariance_estimator = covariance_estimator

    @fitting
    def fit(self, X: Data, y: Data) -> Self:
        """Estimate the means and the covariance, in one pass over X unless `shrinkage` is "auto"."""
        X = fit_input(self, X, sparse=False, in_place=True)
        self.classes_, labels = encode_labels(check_target(self, y, len(X)))
        (n, d), k = X.shape, len(self.classes_)
        if n == k:
            raise ValueError(
                f"X has {n} sample(s) for {k} class(es). A covariance needs more rows than classes."
            )
        if (self.n_components or 0) > min(k - 1, d):
            raise ValueError(
                f"n_components can be at most {min(k - 1, d)}: the classes less one, or the features."
            )
        self.priors_ = self._priors(np.bincount(labels) / n)
        self.__dict__.pop("covariance_", None)
        stored = self.store_covariance or self.solver != "svd"
        if n < d and not (stored or self.shrinkage or self.covariance_estimator is not None):
            self._fit_whitened(*self._whiten_wide(X, labels))
            return self
        classes, covariance = self._within(X, labels, stored)
        self._fit_whitened(classes, whiten_covariance(covariance, self.tol if self.solver == "svd" else 0))
        return self

    def _priors(self, frequencies: Array) -> Array:
        if self.priors is None:
            return frequencies
        priors = checked_priors(self.priors, len(frequencies))
        if abs(priors.sum() - 1) > 1e-5:
            warnings.warn(
                f"The priors sum to {priors.sum():g}, so they were scaled to sum to 1.", stacklevel=4
            )
        return priors / priors.sum()

    def _whiten_wide(self, X: Array, labels: Array) -> tuple[list[Moments], Array]:
        classes = class_moments(X, labels, len(self.classes_), form="diagonal", pooled=True)
        require_memory(32 * len(X) ** 2, f"The products of {len(X):,} rows")
        _, origin, shifts = class_means(classes)

        def centred(columns: slice) -> Array:
            panel = np.subtract(X[:, columns], origin[columns], order="C")
            panel -= shifts[labels, columns]
            return panel

        variances = classes[0].spread / len(X)
        return classes, whiten_rows(centred, len(X), variances, shifts - self.priors_ @ shifts, self.tol)

    def _within(self, X: Array, labels: Array, stored: bool) -> tuple[list[Moments], Array]:
        """The classes' moments, and the covariance that the model uses."""
        by_priors = stored and self.priors is not None
        pooled = not (by_priors or self.shrinkage == "auto" or self.covariance_estimator is not None)
        k, d = len(self.classes_), X.shape[1]
        require_memory(8 * d * d * (6 if pooled else 3 * k + 4), f"The covariance of {d:,} features")
        classes = class_moments(X, labels, k, pooled=pooled)
        if pooled:
            covariance = average = shrink(classes[0].spread / len(X), self.shrinkage)
        else:
            each = class_covariances(self, X, labels, classes)
            covariance = average = np.tensordot(self.priors_, each, 1)
            if self.solver == "svd" and self.priors is not None:
                covariance = np.tensordot([part.weight / len(X) for part in classes], each, 1)
        if stored:
            self.covariance_ = average
        return classes, covariance

    def _fit_whitened(self, classes: list[Moments], whitening: Array) -> None:
        """The model from the classes' means, and a whitening of the covariance within them."""
        _, origin, shifts = class_means(classes)
        centre = self.priors_ @ shifts
        self.means_, self.xbar_ = origin + shifts, origin + centre
        whitening = with_separators(whitening, shifts - centre)
        positions = (shifts - centre) @ whitening
        coef, intercept = positions @ whitening.T, log(self.priors_) - (positions**2).sum(axis=1) / 2
        if len(classes) == 2:
            coef, intercept = coef[1:] - coef[:1], intercept[1:] - intercept[:1]
        self.coef_, self.intercept_ = coef, intercept - coef @ self.xbar_
        if not np.isfinite(self.coef_).all() or np.isnan(self.intercept_).any():
            raise ValueError("The classes are too far apart for float64, beside their spread.")

        _, gaps, axes = np.linalg.svd(np.sqrt(self.priors_)[:, None] * positions, full_matrices=False)
        least = max(self.tol if self.solver == "svd" else 0, ROUNDING) * gaps.max(initial=0)
        axes = axes[: min(np.count_nonzero(gaps > least), len(classes) - 1)].T
        self.scalings_ = whitening @ (axes * np.where(positions[0] @ axes > 0, -1, 1))
        wanted = self.n_components or min(len(classes) - 1, len(origin))
        self.explained_variance_ratio_ = gaps[:wanted] ** 2 / (gaps @ gaps or 1)
        self._n_features_out = min(wanted, axes.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    @derived
    def _projection(self) -> tuple[Array, Array]:
        directions = np.ascontiguousarray(self.scalings_[:, : self._n_features_out].T)
        return directions, -directions @ self.xbar_ if self.solver == "svd" else np.zeros(1)

    def transform(self, X: Data) -> Array:
        """The rows' coordinates along the discriminant directions."""
        X = predict_input(self, X, in_place=True)
        return linear_scores(X, *self._projection) if self._n_features_out else np.empty((len(X), 0))

    def _joint(self, X: Data) -> Array:
        scores = self._scores(X)
        if len(self.classes_) != 2:
            return np.ascontiguousarray(scores, np.float64)
        # A prior of 0 makes the log-odds infinite, so the winner is the one put at 0.
        pair = np.empty((len(scores), 2))
        np.minimum(-scores, 0, out=pair[:, :1])
        np.minimum(scores, 0, out=pair[:, 1:])
        return pair

    def predict_proba(self, X: Data) -> Array:
        """P(class | x) for each row, in the order of `classes_`."""
        return normalised(self._joint(X), logs=False)

    def predict_log_proba(self, X: Data) -> Array:
        """log P(class | x), which stays finite where the probability underflows."""
        return normalised(self._joint(X), logs=True)
