"""Gaussians that are ready to be evaluated."""

import numpy as np

from fastml._gaussian.covariances import FORMS, covariance_shape
from fastml._native import expectation
from fastml._native.gaussians import Components
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data


class Gaussians:
    """k Gaussians with these means and precision factors. `offsets`, such as log weights, add to their logs.

    The methods take a checked dense matrix. `packed` is what kernels take.
    """

    def __init__(self, form: str, means: Data, factors: Data, offsets: Data = None) -> None:
        means, factors = np.ascontiguousarray(means, np.float64), np.ascontiguousarray(factors, np.float64)
        offsets = np.zeros(means.shape[:1]) if offsets is None else np.ascontiguousarray(offsets, np.float64)
        if not (
            form in FORMS
            and means.ndim == 2
            and means.size
            and factors.shape == covariance_shape(form, *means.shape)
            and offsets.shape == means.shape[:1]
        ):
            raise ValueError(
                f"Means of shape {means.shape}, {form!r} precision factors of shape {factors.shape} and weights "
                f"of shape {offsets.shape} do not describe the same components."
            )
        self.form, self.means, self.k = form, means, len(means)
        self.packed = Components(FORMS.index(form), means, factors.reshape(-1), offsets)
        self._arguments = form, means, factors, offsets

    def __reduce__(self) -> tuple[type, tuple[str, Array, Array, Array]]:
        return Gaussians, self._arguments

    def _table(self, X: Array) -> Array:
        require_memory(8 * len(X) * self.k, f"A table of {len(X)} rows by {self.k} components")
        return np.empty((len(X), self.k))

    def _query(self, X: Array, must_compare: bool, **output: Array) -> Array:
        count("gaussian densities", len(X) * self.k)
        if not expectation.query(X, self.packed, thread_count(), **output) and must_compare:
            raise ValueError("A row of X is so far from every component that its distances overflow float64.")
        return output.popitem()[1]

    def log_densities(self, X: Array) -> Array:
        """Of each row under each component, with the offsets."""
        return self._query(X, False, densities=self._table(X))

    def log_sum(self, X: Array) -> Array:
        """The log of each row's sum of densities."""
        return self._query(X, False, scores=np.empty(len(X)))

    def responsibilities(self, X: Array) -> Array:
        """Each row's densities, divided by their sum."""
        return self._query(X, True, shares=self._table(X))

    def best(self, X: Array) -> Array:
        """Each row's densest component; the first of a tie."""
        return self._query(X, True, labels=np.empty(len(X), np.int64))
