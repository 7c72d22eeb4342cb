"""Applies a linear map to rows, in the one pass that also checks them."""

from typing import Any

import numpy as np

from fastml._native import affine
from fastml._native.affine import Output
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix


def linear_scores(X: Matrix, coef: Any, intercept: Any = 0.0, output: Output = Output.SCORES) -> Array:
    """X @ coef.T + intercept in float64, for a checked dense or CSR matrix, `in_place` and of `any_pattern`.

    The WINNERS are the position of each row's first largest score, or whether its only one is positive.
    """
    coef, intercept = np.ascontiguousarray(coef, np.float64), np.ascontiguousarray(intercept, np.float64)
    n, d = X.shape
    if coef.ndim > 2 or coef.shape[-1] != d or not coef.size:
        raise ValueError(f"The coefficients have shape {coef.shape}, but X has {d} features.")
    k = coef.size // d
    if intercept.size not in (1, k):
        raise ValueError(f"There are {intercept.size} intercepts for {k} rows of coefficients.")
    if k > 1 and output != Output.WINNERS:
        require_memory(8 * n * k, "The scores")
    result, finite = affine.apply(X, coef, intercept, output, thread_count())
    if not finite:
        check_matrix(X, sparse="csr")
        _refuse_overflow(X, coef)
    return result


def _refuse_overflow(X: Matrix, coef: Array) -> None:
    """An infinite score still ranks the classes. Where infinities of both signs met, nothing is known."""
    products, _ = affine.apply(X, coef, np.zeros(1), Output.SCORES, thread_count())
    if np.isfinite(coef).all() and np.isnan(products).any():
        raise ValueError("X is too large for this model: its scores overflow float64. Scale it down.")
