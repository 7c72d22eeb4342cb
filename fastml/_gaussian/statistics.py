"""Responsibility-weighted sums of the rows, and the means and covariances that they give."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastml._gaussian.components import Gaussians
from fastml._gaussian.covariances import MATRIX_FORMS, add_to_diagonal
from fastml._native import expectation, factors
from fastml._native.gaussians import Tally
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

TINY = np.finfo(np.float64).tiny
LONGEST_DRIFT = 1e3  # standard deviations from origin to mean; the variance loses its square in precision


def tally_for(form: str, origins: Array) -> Tally:
    """The layout of a pass's totals. Origins should be near the means: the previous ones will do."""
    tally = Tally(np.ascontiguousarray(origins, np.float64), 2 if form in MATRIX_FORMS else 1)
    require_memory(8 * 8 * tally.size, f"{len(origins)} covariances", 'Try covariance_type="diag".')
    return tally


@dataclass
class Statistics:
    """Sums over rows, measured from each component's origin. Those of shards with the same origins add."""

    form: str
    origins: Array
    weights: Array
    sums: Array
    products: Array  # (k, d, d), or their diagonals for "diag" and "spherical"
    log_likelihood: float = 0.0
    entropy: float = 0.0  # of the responsibilities

    def __post_init__(self) -> None:
        """`scatters` are the products about the `means`. A component without weight stays at its origin."""
        self._divisors = np.maximum(self.weights, TINY)[:, None]
        self.shifts = self.sums / self._divisors
        self.means, self.scatters = self.origins + self.shifts, self.products.copy()
        self._excess = factors.recentre(
            self.scatters.reshape(len(self.sums), -1), self.sums, self.shifts, LONGEST_DRIFT
        )

    @classmethod
    def from_totals(cls, form: str, tally: Tally, totals: Array, *figures: float) -> "Statistics":
        """`totals` has one row of `tally.size` values for each task of a pass."""
        return cls(form, tally.origins, *tally.unpack(totals), *figures)

    def __add__(self, other: "Statistics") -> "Statistics":
        if not np.array_equal(self.origins, other.origins):
            raise ValueError("Statistics add only if they have the same origins.")
        parts = ("weights", "sums", "products", "log_likelihood", "entropy")
        return Statistics(self.form, self.origins, *(getattr(self, p) + getattr(other, p) for p in parts))

    def covariances(self, reg_covar: float = 0.0) -> Array:
        """The maximum-likelihood covariances in this form, with reg_covar added to each variance."""
        if self.form == "full":
            covariances = self.scatters / self._divisors[:, None]
        elif self.form == "tied":
            covariances = self.scatters.sum(axis=0) / self._divisors.sum()
        else:
            covariances = self.scatters / self._divisors
        if self.form == "spherical":
            covariances = covariances.mean(axis=1)
        return add_to_diagonal(self.form, covariances, reg_covar)

    def drifted(self, reg_covar: float | Array = 0.0) -> bool:
        """Whether a mean is so far from its origin that the pass should be repeated, from the means."""
        return self._excess is not None and bool((self._excess > reg_covar * self._divisors).any())


def gather_once(
    X: Array, weights: Array | None, form: str, tally: Tally, source: Gaussians | Array
) -> Statistics:
    """One pass over a checked dense matrix.

    The responsibilities are those of the Gaussians `source`, or it holds them: an n x k array, or a label per
    row (negative for none).
    """
    packed = labels = shares = None
    if isinstance(source, Gaussians):
        packed = source.packed
        count("gaussian densities", len(X) * source.k)
    elif source.shape == (len(X),):
        labels = np.ascontiguousarray(source, np.int32)
    elif source.shape == (len(X), len(tally.origins)):
        shares = np.ascontiguousarray(source, np.float64)
    else:
        raise ValueError(
            f"Responsibilities of shape {source.shape} do not match the rows and the components."
        )
    sums = expectation.accumulate(X, weights, tally, packed, labels, shares, thread_count())
    return Statistics.from_totals(form, tally, *sums)


def gather(
    X: Array,
    weights: Array | None,
    form: str,
    origins: Array,
    source: Gaussians | Array,
    reg_covar: float | Array = 0.0,
) -> Statistics:
    """`gather_once`, repeated from the means if the origins prove to be far from them."""
    return settled(lambda at: gather_once(X, weights, form, tally_for(form, at), source), origins, reg_covar)


def settled(sums_from: Callable[[Array], Statistics], origins: Array, reg_covar: float | Array) -> Statistics:
    """sums_from(origins), or from the means if those prove to be far away."""
    for _ in range(3):
        statistics = sums_from(origins)
        if not statistics.drifted(reg_covar):
            break
        origins = statistics.means
    return statistics
