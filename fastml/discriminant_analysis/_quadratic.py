"""Quadratic discriminant analysis."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from fastml._bayes import GaussianClassifier, checked_priors, log
from fastml._gaussian import Gaussians, add_to_diagonal, precision_factors
from fastml._moments import class_moments
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import fit_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import Rule, one_of, real
from fastml._runtime.targets import check_target, encode_labels
from fastml._runtime.types import Array, Data
from fastml.discriminant_analysis._covariances import RULES, class_covariances


class QuadraticDiscriminantAnalysis(GaussianClassifier):
    """Gaussian classes, each with a covariance of its own.

    Parameters
    ----------
    solver : {"svd", "eigen"}, default="svd"
        Accepted for compatibility. Both use Cholesky factors, and take every kind of regularisation.
    shrinkage : float or "auto", optional
        How far, from 0 to 1, to move each covariance toward its mean variance times the identity. "auto"
        shrinks the correlations by Ledoit and Wolf's estimate of the best amount.
    priors : array of shape (n_classes,), optional
        By default, the classes' frequencies.
    reg_param : float, default=0.0
        How far, from 0 to 1, to move each covariance toward the identity itself.
    store_covariance : bool, default=False
        Whether to keep `covariance_`.
    tol : float, default=1e-4
        Without regularisation, a class is refused as singular if the earlier columns predict one of its
        columns to within this share of that column's deviation.
    covariance_estimator : object, optional
        Instead of `shrinkage`. A copy is fitted to each class, and must set `covariance_`.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (n_classes,)
    means_ : array of shape (n_classes, n_features)
    covariance_ : list of arrays of shape (n_features, n_features)
        If stored.
    scalings_, rotations_ : lists of arrays
        Each covariance's eigenvalues, largest first, and its eigenvectors as columns. They are computed when
        first read, since predictions do not need them.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "solver": one_of("svd", "eigen"),
        "reg_param": real(0, 1, "[]"),
    }

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: Any = None,
        priors: Data = None,
        reg_param: float = 0.0,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
    ) -> None:
        self.solver, self.shrinkage, self.priors, self.reg_param = solver, shrinkage, priors, reg_param
        self.store_covariance, self.tol = store_covariance, tol
        self.covariance_estimator = covariance_estimator

    @fitting
    def fit(self, X: Data, y: Data) -> Self:
        """Estimate the means and the covariances, in one pass over X unless `shrinkage` is "auto"."""
        X = fit_input(self, X, in_place=True)
        self.classes_, labels = encode_labels(check_target(self, y, len(X)))
        counts, d = np.bincount(labels), X.shape[1]
        if len(counts) < 2:
            raise ValueError("y has only 1 class, and there must be at least 2.")
        if counts.min() < 2:
            raise ValueError(
                f"Class {self.classes_[counts.argmin()]} has 1 sample, and a covariance needs 2."
            )
        self.priors_ = counts / len(X) if self.priors is None else checked_priors(self.priors, len(counts))
        require_memory(32 * len(counts) * d * d, f"{len(counts):,} covariances of {d:,} features")
        classes = class_moments(X, labels, len(counts))
        covariances = class_covariances(self, X, labels, classes)
        if self.reg_param:
            covariances *= 1 - self.reg_param
            add_to_diagonal("full", covariances, self.reg_param)
        self._factors, self._covariances = self._factorised(covariances), covariances
        self.means_ = np.array([each.mean for each in classes])
        self.__dict__.pop("covariance_", None)
        if self.store_covariance:
            self.covariance_ = list(covariances)
        return self

    def _factorised(self, covariances: Array) -> Array:
        variances = covariances.diagonal(0, 1, 2)
        singular = variances <= 0
        if not singular.any():
            factors = precision_factors("full", covariances)
            unexplained = 1 / (factors.diagonal(0, 1, 2) * np.sqrt(variances))
            if self.reg_param or self.shrinkage or not (singular := unexplained <= self.tol).any():
                return factors
        k, column = np.argwhere(singular)[0]
        raise np.linalg.LinAlgError(
            f"In class {self.classes_[k]}, column {column} is constant or follows from the earlier ones, so the "
            "covariance is singular. Set reg_param or shrinkage, or drop the column."
        )

    @derived
    def _spectra(self) -> tuple[list[Array], list[Array]]:
        values, vectors = np.linalg.eigh(self._covariances)
        return list(values[:, ::-1]), list(vectors[..., ::-1])

    @property
    def scalings_(self) -> list[Array]:
        return self._spectra[0]

    @property
    def rotations_(self) -> list[Array]:
        return self._spectra[1]

    def _components(self) -> Gaussians:
        # Scores leave out the Gaussian's constant factor, as discriminant functions do by custom.
        offsets = log(self.priors_) + self._factors.shape[-1] / 2 * math.log(2 * math.pi)
        return Gaussians("full", self.means_, self._factors, offsets)

    def decision_function(self, X: Data) -> Array:
        """log P(x, class) up to a constant. For two classes, the log-odds of `classes_[1]`."""
        scores = self._joint(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
