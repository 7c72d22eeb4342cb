"""What forests of any kind share: bootstrap samples, warm starts, and seeds for new trees."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import check_random_state

from fastml._native import bootstrap
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, N_JOBS, RANDOM_STATE, VERBOSE, integer
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array
from fastml.ensemble._members import Members
from fastml.tree._base import MAX_SEED

BAGGING_RULES = {
    "n_estimators": integer(1),
    "bootstrap": BOOLEAN,
    "n_jobs": N_JOBS,
    "random_state": RANDOM_STATE,
    "verbose": VERBOSE,
    "warm_start": BOOLEAN,
}
_MEMBER_BYTES = 2000  # the Python objects around the smallest tree


class Bootstrap:
    """Draws rows with replacement, in proportion to their weights. A seed always gives the same sample."""

    def __init__(self, n_rows: int, n_draws: int, weights: Array | None) -> None:
        self.n_rows, self.n_draws = int(n_rows), int(n_draws)
        self.shares = self.guide = None
        if self.n_rows < 1 or (weights is not None and not (len(weights) == n_rows and weights.sum() > 0)):
            raise ValueError("A bootstrap sample needs rows, with one weight each and a positive total.")
        if weights is not None:
            self.shares = np.cumsum(weights, dtype=np.float64)
            self.shares /= self.shares[-1]
            n_steps = 2 << self.n_rows.bit_length()
            self.guide = np.bincount(np.ceil(self.shares * n_steps).astype(np.intp))[:n_steps].cumsum()

    def counts(self, seed: int, drawn: Array | None = None) -> Array:
        """How often each row is drawn."""
        counts = np.zeros(self.n_rows)
        bootstrap.draw_rows(seed, self.n_draws, self.shares, self.guide, counts, drawn)
        return counts

    def rows(self, seed: int) -> Array:
        """The rows in the order of their draws."""
        require_memory(4 * self.n_draws, "A list of the drawn rows")
        drawn = np.empty(self.n_draws, np.int32)
        self.counts(seed, drawn)
        return drawn


class TreeList(Members, MetaEstimatorMixin, Reporting):
    """An ensemble of independent trees, which can be indexed, iterated and extended."""

    estimators_: list[Any]
    n_estimators: int
    random_state: Any
    warm_start: bool

    def _kept_members(self) -> list[Any]:
        return list(self.__dict__.get("estimators_", ())) if self.warm_start else []

    def _new_seeds(self, n_kept: int) -> list[int]:
        """A seed for each tree still to grow: the same whether the trees come in one fit or in several."""
        if self.n_estimators < n_kept:
            raise ValueError(
                f"A warm start cannot shrink {n_kept} trees to n_estimators={self.n_estimators}."
            )
        if self.n_estimators == n_kept:
            warnings.warn("This warm start adds no trees. Raise n_estimators first.", stacklevel=4)
        require_memory(_MEMBER_BYTES * int(self.n_estimators), f"n_estimators={self.n_estimators}")
        return (
            check_random_state(self.random_state).randint(MAX_SEED, size=self.n_estimators)[n_kept:].tolist()
        )
