"""The log marginal likelihood of a Gaussian process, and its gradient.

    log p(Y) = -1/2 tr(Y' K^-1 Y) - T/2 log det K - n T/2 log 2 pi

K is the kernel's matrix plus the noise, for n rows and T targets. One n x n array holds in turn a triangle
of K, its Cholesky factor and its inverse. LAPACK sees the transpose, and so calls that triangle the upper one.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Kind, Metric
from fastml._native import covariance
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.gaussian_process._algebra import is_compiled
from fastml.gaussian_process._program import Program

EPSILON = float(np.finfo(np.float64).eps)
SMALLEST_PIVOT = 4 * EPSILON  # as a share of its diagonal entry; below this it is rounding error
JITTERS = (0, 4, 400, 40_000)  # relative additions to the diagonal, in units of n * EPSILON, tried in turn
NEGLIGIBLE_NOISE = 1e-6  # as a share of the prior variance
KEPT_FROM = 24  # columns from which a search reads the distances instead of measuring them again
ADVICE = "Fit on a subset of the rows."


@dataclass(frozen=True)
class Observations:
    X: Array
    y: Array  # of shape (n,) or (n, T)
    noise: Array  # a variance per row
    log_constant: float = 0.0  # the part of the likelihood that merging rows has taken out


def merge_repeats(data: Observations) -> Observations:
    """Replaces rows with the same input by their precision-weighted mean, which gives the same posterior.

    Nearly noiseless repeats make K singular, and if their targets differ they add a huge constant to the
    likelihood, whose rounding error would hide its slope from the optimiser.
    """
    first_column = np.sort(data.X[:, 0])
    if (first_column[1:] != first_column[:-1]).all():
        return data
    X, group = np.unique(data.X, axis=0, return_inverse=True)
    if len(X) == len(data.X):
        return data
    group, Y = group.ravel(), data.y.reshape(len(data.y), -1)
    noise = np.maximum(data.noise, 1e-200)  # exact observations outweigh all others
    merged_noise = 1 / np.bincount(group, 1 / noise)
    means = np.empty((len(X), Y.shape[1]))
    means[group] = Y  # start from a member, so that equal targets have exactly their own mean
    np.add.at(means, group, (Y - means[group]) * (merged_noise[group] / noise)[:, None])
    misfit = ((Y - means[group]) ** 2 / noise[:, None]).sum()
    volume = np.log(2 * np.pi * noise).sum() - np.log(2 * np.pi * merged_noise).sum()
    return Observations(
        X, means.reshape(-1, *data.y.shape[1:]), merged_noise, -(misfit + Y.shape[1] * volume) / 2
    )


def prepared(kernel: Any, data: Observations) -> Observations:
    """The data, with repeats merged where the noise is known to be too small to tell them apart."""
    if not (is_compiled(kernel) and kernel.requires_vector_input):
        return data
    if Program(kernel, data.X.shape[1]).has_white_noise:
        return data
    return merge_repeats(data) if data.noise.min() < NEGLIGIBLE_NOISE * kernel.diag(data.X).max() else data


class Evidence(ABC):
    """The likelihood as a function of theta, without the data's `log_constant`. It may change the kernel."""

    def __init__(self, kernel: Any, data: Observations, n_matrices: int) -> None:
        n = len(data.X)
        require_memory(8 * n * n * n_matrices, f"A Gaussian process on {n:,} rows", ADVICE)
        self.kernel, self.X, self.noise = kernel, data.X, data.noise
        self.targets = np.asfortranarray(data.y.reshape(n, -1))
        self.matrix = np.zeros((n, n))
        self.diagonal = self.matrix.reshape(-1)[:: n + 1]
        self.dual, self.jitter = self.targets, 0.0

    @abstractmethod
    def _fill(self, theta: Array | None, for_gradient: bool) -> None:
        """Writes at least the lower triangle of the kernel's matrix."""

    @abstractmethod
    def _contract(self) -> Array:
        """The gradient, once `matrix` holds the lower triangle of K^-1."""

    def _factorise(self, theta: Array | None, for_gradient: bool, clean: bool) -> bool:
        for units in JITTERS:
            count("Gaussian process factorisations", 1)
            self._fill(theta, for_gradient)
            self.jitter = units * len(self.matrix) * EPSILON
            self.diagonal += self.noise
            if units:
                self.diagonal *= 1 + self.jitter
            floor = self.diagonal * SMALLEST_PIVOT
            failed = dpotrf(self.matrix.T, lower=0, clean=clean, overwrite_a=1)[1]
            if not failed and (self.diagonal * self.diagonal > floor).all():
                return True
        return False

    def value(self, theta: Array | None = None, for_gradient: bool = False, clean: bool = False) -> float:
        """-inf unless K is positive definite. Leaves L in `matrix`, with zeros above it if `clean`."""
        if not self._factorise(theta, for_gradient, clean):
            return -math.inf
        self.dual = dpotrs(self.matrix.T, self.targets, lower=0)[0]
        n, n_targets = self.targets.shape
        half_log_volume = np.log(self.diagonal).sum() + n / 2 * math.log(2 * math.pi)
        value = -(self.targets * self.dual).sum() / 2 - n_targets * half_log_volume
        return value if math.isfinite(value) else -math.inf

    def with_gradient(self, theta: Array) -> tuple[float, Array]:
        value = self.value(theta, for_gradient=True)
        if value == -math.inf or not len(theta):
            return value, np.zeros(len(theta))
        dpotri(self.matrix.T, lower=0, overwrite_c=1)
        return value, self._contract()


class CompiledEvidence(Evidence):
    def __init__(self, kernel: Any, data: Observations, with_gradient: bool) -> None:
        keeps_distances = with_gradient and kernel.requires_vector_input and data.X.shape[1] >= KEPT_FROM
        super().__init__(kernel, data, n_matrices=1 + keeps_distances)
        self.X = compiled_rows(kernel, data.X)
        self.program, self.columns = Program(kernel, self.X.shape[1]), covariance.Columns(self.X)
        self.n_threads = thread_count()
        if keeps_distances and self.program.takes_distances:
            self.columns.squares = distance_matrix(
                Metric(Kind.SQUARED), self.X, self.X, np.float64, self.n_threads
            )

    def _fill(self, theta: Array | None, for_gradient: bool) -> None:
        if theta is not None:
            self.program.set_theta(theta)
        covariance.fill_own(self.program, self.X, self.columns, self.matrix, None, True, self.n_threads)

    def _contract(self) -> Array:
        return covariance.contract(
            self.program, self.X, self.columns, self.matrix, self.dual.T, self.jitter, self.n_threads
        )


class CalledEvidence(Evidence):
    """For users' kernels, which can give their derivatives only as one n x n x p array."""

    def __init__(self, kernel: Any, data: Observations, with_gradient: bool) -> None:
        super().__init__(kernel, data, n_matrices=3 + with_gradient * 2 * kernel.n_dims)
        self.derivatives: Any = None

    def _fill(self, theta: Array | None, for_gradient: bool) -> None:
        if theta is not None:
            self.kernel.theta = theta
        self.derivatives = None
        if for_gradient:
            self.matrix[:], self.derivatives = self.kernel(self.X, eval_gradient=True)
        else:
            self.matrix[:] = self.kernel(self.X)

    def _contract(self) -> Array:
        self.matrix *= -self.targets.shape[1]
        self.matrix += self.dual @ self.dual.T
        self.diagonal *= (1 + self.jitter) / 2
        return np.einsum("ij,ijk->k", np.tril(self.matrix), self.derivatives)


def compiled_rows(kernel: Any, X: Array) -> Array:
    """Rows as a program takes them. Constant and white kernels alone never look at theirs."""
    return np.require(X, np.float64, ["C", "A"]) if kernel.requires_vector_input else np.zeros((len(X), 1))


def evidence(kernel: Any, data: Observations, with_gradient: bool) -> Evidence:
    return (
        CompiledEvidence(kernel, data, with_gradient)
        if is_compiled(kernel)
        else CalledEvidence(kernel, data, with_gradient)
    )
