"""From moments to coefficients. Nothing here looks at the rows, so the moments may be merged from shards.

The penalised scatter is scaled to a unit diagonal, so that units decide neither the rank nor the error, and
factored as R'R over a largest set of independent columns. `amplification`, the norm of its inverse, is how
much the factorisation magnifies rounding errors in the scatter.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from fastml._moments import Moments
from fastml._runtime.types import Array

EPSILON = 2.0**-52
MOST_AMPLIFICATION = 1e10  # beyond this, a scatter cannot tell a small direction from none
RANK_TOLERANCE = 1e-13  # a unit column this close to the span of the others is dependent


@dataclass
class Triangle:
    factor: Array  # R
    scale: Array  # the norms of all columns, or 1
    kept: Any  # indexes R's columns
    dependent: Array  # the other columns
    combinations: Array  # scaled X[:, dependent] = scaled X[:, kept] @ combinations
    amplification: float

    @property
    def rank(self) -> int:
        return len(self.factor)

    def solve(self, right_sides: Array) -> Array:
        """For each row, the solution of the normal equations that is 0 on the dependent columns."""
        result, scale = np.zeros(right_sides.shape), self.scale[self.kept]
        if self.rank:
            result[:, self.kept] = (
                lapack.dpotrs(self.factor, (right_sides[:, self.kept] / scale).T)[0].T / scale
            )
        return result

    def root(self) -> Array:
        """A matrix A of `rank` rows, with A'A equal to the penalised scatter."""
        if isinstance(self.kept, slice):
            return self.factor * self.scale
        root = np.empty((self.rank, len(self.scale)))
        root[:, self.kept], root[:, self.dependent] = self.factor, self.factor @ self.combinations
        return root * self.scale

    def null_vectors(self) -> Array:
        """A row of coefficients per dependent column, which X takes to 0."""
        vectors = np.zeros((len(self.dependent), len(self.scale)))
        vectors[:, self.kept] = -self.combinations.T
        vectors[np.arange(len(vectors)), self.dependent] = 1
        return vectors / self.scale

    def shortest(self, coef: Array) -> Array:
        """Of the coefficients that give the same fit as `coef`, those of least norm."""
        if not self.combinations.any():
            return coef
        vectors = self.null_vectors()
        # Rounding errors on a column of tiny units would outweigh the true entries.
        vectors[abs(vectors) * self.scale < RANK_TOLERANCE * self.amplification**0.5] = 0
        vectors /= abs(vectors).max(axis=1, keepdims=True)
        involved = vectors.any(axis=0)
        return coef - np.linalg.lstsq(vectors[:, involved].T, coef[:, involved].T)[0].T @ vectors

    def variances(self, summary: Moments) -> Array:
        """Of the coefficients and the intercept, for noise of variance 1. NaN where the data leave one open."""
        d = len(self.scale)
        result, mean = np.full(d + 1, np.nan), summary.mean[:d] / self.scale
        inverse = lapack.dtrtri(self.factor)[0] if self.rank else self.factor
        result[:d][self.kept] = np.einsum("ij,ij->i", inverse, inverse) / self.scale[self.kept] ** 2
        leverage = mean[self.kept] @ inverse
        result[d] = 1 / summary.weight + leverage @ leverage
        if len(self.dependent):
            noise = EPSILON**0.5
            result[:d][self.kept] += np.where((abs(self.combinations) > noise).any(axis=1), np.nan, 0)
            drift = mean[self.dependent] - mean[self.kept] @ self.combinations
            if (abs(drift) > noise * (abs(mean[self.dependent]) + summary.weight**-0.5)).any():
                result[d] = np.nan
        return result


def amplification_of(factor: Array) -> float:
    """An estimate of the norm of the inverse of R'R."""
    reciprocal = lapack.dpocon(factor, 1.0)[0] if len(factor) else 1.0
    return 1 / reciprocal if reciprocal > 0 else np.inf


def _solved(factor: Array, right_sides: Array) -> Array:
    """R^-1 right_sides. LAPACK's routine would wake its threads however small the job."""
    return blas.dtrsm(1.0, factor, right_sides) if right_sides.size else right_sides


def _pivoted(rows: Array, order: Array, scale: Array) -> Triangle:
    rank = len(rows)
    factor = np.asfortranarray(np.triu(rows[:, :rank]))
    combinations = _solved(factor, rows[:, rank:])
    return Triangle(factor, scale, order[:rank], order[rank:], combinations, amplification_of(factor))


def _from_scatter(scatter: Array, scale: Array, alpha: float) -> Triangle:
    d = len(scale)
    matrix = scatter[:d, :d] / scale
    matrix /= scale[:, None]
    if alpha:
        matrix.flat[:: d + 1] = 1
    factor, failed = lapack.dpotrf(matrix.T)
    if not failed and (amplification := amplification_of(factor)) < MOST_AMPLIFICATION:
        return Triangle(factor, scale, slice(None), np.empty(0, int), np.empty((d, 0)), amplification)
    factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=1 / MOST_AMPLIFICATION, overwrite_a=True)
    return _pivoted(factor[:rank], order - 1, scale)


def _from_factor(factor: Array, scale: Array, alpha: float) -> tuple[Triangle, Array]:
    d = len(scale)
    rows = np.vstack([factor[:d], np.sqrt(alpha) * np.eye(d, len(factor))]) if alpha else factor[:d]
    turned, upper, order = scipy.linalg.qr_multiply(rows[:, :d] / scale, rows[:, d:].T, pivoting=True)
    rank = np.count_nonzero(abs(upper.diagonal()) > RANK_TOLERANCE)
    triangle, coef = _pivoted(upper[:rank], order, scale), np.zeros((len(turned), d))
    coef[:, triangle.kept] = _solved(triangle.factor, turned[:, :rank].T).T
    return triangle, coef / scale


def triangulate(summary: Moments, d: int, alpha: float) -> tuple[Triangle, Array]:
    """The factor of the first d columns, and a solution for each of the other columns as a target."""
    scale = np.sqrt(summary.squares[:d] + alpha)
    if not alpha:
        scale[scale == 0] = 1
    if summary.form == "factor":
        return _from_factor(summary.spread, scale, alpha)
    triangle = _from_scatter(summary.spread, scale, alpha)
    return triangle, triangle.solve(summary.spread[d:, :d])
