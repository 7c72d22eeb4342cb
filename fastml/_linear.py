"""Prediction for every linear model: a subclass only has to set `coef_` and `intercept_`."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from fastml._moments.products import linear_scores
from fastml._native.affine import Output
from fastml._runtime.estimator import Estimator
from fastml._runtime.formats import dense, public_csr
from fastml._runtime.inputs import predict_input
from fastml._runtime.scores import Classifier, Regressor
from fastml._runtime.types import Array, Data


class LinearModel(Estimator):
    """A model whose scores are X @ coef_.T + intercept_. Nothing is cached, so both may be edited in place."""

    coef_: Any
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Data, output: Output = Output.SCORES) -> Array:
        """(n,) for a 1-D `coef_`, else (n, k). They are float32 if X and `coef_` both are."""
        X = predict_input(self, X, sparse="csr", in_place=True, any_pattern=True)
        coef = self.coef_
        if type(coef) is not np.ndarray:
            coef = coef.toarray() if issparse(coef) else np.asarray(coef)
        scores = linear_scores(X, coef, self.intercept_, output)
        single = coef.dtype.char == "f" == X.dtype.char
        return scores.astype(np.float32) if single and output != Output.WINNERS else scores


class LinearRegressor(Regressor, LinearModel):
    def predict(self, X: Data) -> Array:
        """The fitted linear function at each row of X."""
        return self._scores(X)


class LinearClassifier(Classifier, LinearModel):
    """`coef_` has a row per class, or a single one for two classes."""

    classes_: Array

    def decision_function(self, X: Data) -> Array:
        """A score per row and class. For two classes, one score per row, positive for `classes_[1]`."""
        scores = self._scores(X)
        return scores.reshape(-1) if scores.size == len(scores) else scores

    def predict(self, X: Data) -> Array:
        """The class with the highest score, for each row of X."""
        winners = self._scores(X, Output.WINNERS)
        return self.classes_.take(winners)


class SparseCoefficients:
    """For a model whose coefficients may be mostly 0."""

    coef_: Any

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which saves memory after an l1 fit."""
        check_is_fitted(self)
        self.coef_ = public_csr(self.coef_ if issparse(self.coef_) else np.atleast_2d(self.coef_))
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self
