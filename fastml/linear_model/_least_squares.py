"""Between the estimators and the least-squares solvers: the problem going in, and the coefficients coming out."""

from typing import Any

import numpy as np

from fastml._least_squares.problem import Problem
from fastml._runtime.inputs import SparseFormat, fit_input
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.types import Array, Data


def regression_problem(
    estimator: Any,
    X: Data,
    y: Data,
    sample_weight: Data,
    *,
    multi_output: bool = True,
    sparse: SparseFormat = "csr",
) -> tuple[Problem, bool]:
    """The checked arguments of `fit`, and whether y is 1-D."""
    X = fit_input(estimator, X, sparse=sparse, narrow=True, in_place=True)
    n = X.shape[0]
    y = check_target(estimator, y, n, numeric=True, multi_output=multi_output)
    weights = check_weights(sample_weight, n)
    return Problem(X, y.reshape(n, -1), weights, bool(estimator.fit_intercept)), y.ndim == 1


def set_coefficients(estimator: Any, coef: Array, intercept: Array, flat: bool) -> None:
    """Given a row per target. With `flat`, the only one becomes a vector and a number."""
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("The coefficients overflow float64. Bring the scales of X and y closer together.")
    estimator.coef_ = coef[0] if flat else np.ascontiguousarray(coef)
    estimator.intercept_ = (intercept[0] if flat else intercept) if estimator.fit_intercept else 0.0
