"""Covariances, precisions and precision factors, in each form. A factor U is upper triangular: U U' = 1 / C."""

import numpy as np

from fastml._native import factors as native
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

FORMS = ("full", "tied", "diag", "spherical")  # in the order of the kernels' Form
MATRIX_FORMS = FORMS[:2]


def covariance_shape(form: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[form]


def diagonal(form: str, covariances: Array) -> Array:
    """A writable view of the variances."""
    return np.einsum("...ii->...i", covariances) if form in MATRIX_FORMS else covariances


def add_to_diagonal(form: str, covariances: Array, amount: float | Array) -> Array:
    """In place."""
    diagonal(form, covariances)[...] += amount
    return covariances


def precision_factors(form: str, covariances: Array, cure: str = "Raise reg_covar") -> Array:
    """The factors of C-ordered float64 covariances.

    A matrix that is singular to working precision gets, in place, a floor relative to its own diagonal (see
    src/mixture/factors.pyx). Only a variance of zero, or one that has overflowed, is refused.
    """
    if form in MATRIX_FORMS:
        if not covariances.size or covariances.shape[-2] != covariances.shape[-1]:
            raise ValueError(f"{form!r} covariances cannot have the shape {covariances.shape}.")
        factors, stack = np.empty(covariances.shape), (-1, *covariances.shape[-2:])
        if native.precision_factors(covariances.reshape(stack), factors.reshape(stack), thread_count()):
            return factors
    elif covariances.min() > 0 and covariances.max() < np.inf:
        return covariances**-0.5
    if not np.isfinite(covariances).all():
        raise ValueError("A covariance overflows float64. Scale X down.")
    raise ValueError(f"A component has no variance in some column, so its density is undefined. {cure}.")


def precisions_of(form: str, factors: Array) -> Array:
    return factors @ factors.swapaxes(-1, -2) if form in MATRIX_FORMS else factors**2


def factors_of_precisions(form: str, precisions: Array, name: str) -> Array:
    """Refuses, under `name`, matrices that are not symmetric and positive definite."""
    variances = diagonal(form, precisions)
    if not variances.min() > 0:
        raise ValueError(
            f"{name} must be positive definite, but has an entry of {variances.min():g} on its diagonal."
        )
    roots = np.sqrt(variances)
    if form not in MATRIX_FORMS:
        return roots
    if (abs(precisions - precisions.swapaxes(-1, -2)) > 1e-5 * roots[..., None] * roots[..., None, :]).any():
        raise ValueError(f"{name} must be symmetric.")
    try:
        return np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1].copy()
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite.") from None


def log_determinants(form: str, factors: Array, d: int) -> Array:
    """log det U of each factor, which is minus half that of its covariance."""
    logs = np.log(diagonal(form, factors))
    return d * logs if form == "spherical" else logs.sum(axis=-1)
