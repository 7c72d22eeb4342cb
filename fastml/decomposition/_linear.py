"""What the linear decompositions share: the map to components and back, and PCA's Gaussian model."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._runtime.estimator import Estimator, derived
from fastml._runtime.inputs import SparseFormat, check_matrix, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Data
from fastml.decomposition._products import LinearMap
from fastml.decomposition._spectrum import Spectrum


class LinearDecomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    _sparse: SparseFormat = "csr"
    components_: Array

    @abstractmethod
    def _forward_weights(self) -> Array:
        """Of shape (n_components, n_features)."""

    @abstractmethod
    def _backward_weights(self) -> Array:
        """Of shape (n_features, n_components)."""

    @derived
    def _forward(self) -> LinearMap:
        return LinearMap(self._forward_weights(), vars(self).get("mean_"))

    @derived
    def _backward(self) -> LinearMap:
        return LinearMap(self._backward_weights())

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def transform(self, X: Data) -> Array:
        """The coordinates of the rows X along the components."""
        X = predict_input(self, X, sparse=self._sparse, in_place=True, any_pattern=True)
        return self._forward(X)

    def inverse_transform(self, X: Data) -> Array:
        """The rows that have the coordinates X."""
        check_is_fitted(self)
        rows = self._backward(check_matrix(X, in_place=True))
        if "mean_" in vars(self):
            rows += vars(self)["mean_"]
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self._sparse)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class PrincipalComponents(LinearDecomposition):
    """Probabilistic PCA: `explained_variance_` along the components, and `noise_variance_` across them."""

    whiten: bool
    explained_variance_: Array
    noise_variance_: float

    def _set_spectrum(self, spectrum: Spectrum, n_rows: int, n_dropped: int, dtype: Any) -> None:
        squares, freedom = spectrum.values**2, max(n_rows - 1, 1)
        if len(squares) and not np.finfo(dtype).tiny < (squares[0] / freedom or 1) < np.finfo(dtype).max:
            dtype = np.float64  # the variances of float32 data need not fit in float32
        self.__dict__.update(
            n_components_=len(squares),
            components_=spectrum.vectors.astype(dtype, copy=False),
            singular_values_=spectrum.values.astype(dtype),
            explained_variance_=(squares / freedom).astype(dtype, copy=False),
            explained_variance_ratio_=(squares / (spectrum.total or 1)).astype(dtype, copy=False),
            noise_variance_=spectrum.rest / freedom / n_dropped if n_dropped > 0 else 0.0,
        )

    def _deviations(self) -> Array:
        deviations = np.sqrt(self.explained_variance_)
        least = np.finfo(deviations.dtype).eps * deviations.max(initial=0) or 1
        return np.where(deviations > 0, deviations, least)[:, None]

    def _forward_weights(self) -> Array:
        return self.components_ / self._deviations() if self.whiten else self.components_

    def _backward_weights(self) -> Array:
        return (self.components_ * self._deviations() if self.whiten else self.components_).T

    def _variances(self) -> tuple[Array, int]:
        """Along the components, and the number of directions across them."""
        check_is_fitted(self)
        k, d = self.components_.shape
        return np.maximum(self.explained_variance_.astype(np.float64), self.noise_variance_), d - k

    def _matrix(self, along: Array, across: float) -> Array:
        d = self.components_.shape[1]
        require_memory(8 * d * d, f"A {d} x {d} matrix")
        matrix = self.components_.T * (along - across) @ self.components_
        matrix.flat[:: d + 1] += across
        return matrix.astype(self.components_.dtype, copy=False)

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic model."""
        return self._matrix(self._variances()[0], self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        variances, n_across = self._variances()
        if not self._log_determinant() > -math.inf:
            raise np.linalg.LinAlgError("The model's covariance is singular. Lower n_components.")
        return self._matrix(1 / variances, 1 / self.noise_variance_ if n_across else 0)

    def _log_determinant(self) -> float:
        variances, n_across = self._variances()
        with np.errstate(divide="ignore"):
            return float(np.log(variances).sum() + (n_across and n_across * np.log(self.noise_variance_)))
