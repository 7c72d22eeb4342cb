"""The moments of a set of rows, and how two sets combine."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.linalg import lapack

from fastml._runtime.types import Array

Form = Literal["full", "diagonal", "factor"]


@dataclass
class Moments:
    """Total weight, mean, and the spread about it: S = sum of w (x - mean)(x - mean)'.

    The mean is held as `origin + offset`, so that differences of means keep their digits far from 0.
    `spread` is S ("full"), its "diagonal", or an upper triangular "factor" R with R'R = S, which keeps twice
    as many digits of the small directions. A constant column has a spread of exactly 0.
    """

    weight: float
    origin: Array
    offset: Array
    spread: Array
    form: Form

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def scatter(self) -> Array:
        """S, or its diagonal in that form."""
        return self.spread.T @ self.spread if self.form == "factor" else self.spread

    @property
    def squares(self) -> Array:
        """The diagonal of S."""
        if self.form == "factor":
            return np.einsum("ij,ij->j", self.spread, self.spread)
        return self.spread.diagonal() if self.form == "full" else self.spread

    def covariance(self, ddof: float = 0) -> Array:
        return self.scatter / (self.weight - ddof)

    def mean_minus(self, other: "Moments") -> Array:
        return (self.origin - other.origin) + (self.offset - other.offset)

    def about_zero(self) -> "Moments":
        """The same rows for a model without an intercept: the mean counts as 0, and joins the spread."""
        zero = np.zeros_like(self.origin)
        return replace(self, origin=zero, offset=zero, spread=self._joined(np.sqrt(self.weight) * self.mean))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows, which must be in the same form."""
        if (self.form, self.spread.shape) != (other.form, other.spread.shape):
            raise ValueError("Only moments of the same form and the same columns can be merged.")
        if other.weight > self.weight:
            return other.merge(self)
        if other.weight == 0:
            return self
        weight, gap = self.weight + other.weight, other.mean_minus(self)
        share = other.weight / weight
        spread = self._joined(np.sqrt(self.weight * share) * gap, other.spread)
        return Moments(weight, self.origin, self.offset + share * gap, spread, self.form)

    def _joined(self, row: Array, *spreads: Array) -> Array:
        if self.form == "factor":
            return np.triu(lapack.dgeqrf(np.vstack([self.spread, *spreads, row]))[0][: len(row)])
        return sum(spreads, self.spread + (np.outer(row, row) if self.form == "full" else row * row))
