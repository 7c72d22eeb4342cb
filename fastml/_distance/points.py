"""Weighted rows to cluster, and the single passes over them that all of k-means is built from."""

from functools import cached_property

import numpy as np

from fastml._distance.frame import frame_of
from fastml._distance.index import Index
from fastml._distance.metrics import Kind, Metric
from fastml._native import assign, centroids
from fastml._native.rows import Frame, Rows, unit_rows
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

TINY_JOB = 1 << 17  # values compared, below which preparing a screen costs more than it saves
VICINITY_WIDEST = 4  # columns: in more, a centre has too many close rivals
VICINITY_CENTRES = 128  # fewer are scored as fast as a vicinity
VICINITY_ROWS = 16  # per centre, to repay finding the vicinities
GUESS_STEP = 8
BLOCK_WORK = 1 << 21  # multiply-adds in one block of an assignment pass


class Points:
    """Rows with optional weights. On the sphere they have length 1, and so have all centres."""

    def __init__(self, rows: Rows, weights: Array | None = None) -> None:
        self.rows, self.weights = rows, weights
        self.n, self.d, self.on_sphere = len(rows), rows.width, rows.scale is not None
        self.n_threads = thread_count()

    @classmethod
    def of(cls, X: Matrix, weights: Array | None, on_sphere: bool, multiplier: float = 1.0) -> "Points":
        if on_sphere:
            return cls(unit_rows(X, thread_count()), weights)
        return cls(Rows(X if multiplier == 1 else X.astype(np.float64) * float(multiplier)), weights)

    @cached_property
    def frame(self) -> Frame:
        return frame_of(self.rows)

    def take(self, positions: Array, weighted: bool = True) -> "Points":
        taken = Points(
            self.rows.take(positions),
            self.weights[positions] if weighted and self.weights is not None else None,
        )
        taken.frame = self.frame
        return taken

    def with_direction(self) -> "Points":
        """The same rows, but on the sphere those of zeros, which cannot steer a centre, have no weight."""
        if self.rows.scale is None or self.rows.scale.all():
            return self
        return Points(self.rows, (self.rows.scale > 0) * (1.0 if self.weights is None else self.weights))

    @property
    def total_weight(self) -> float:
        return self.n if self.weights is None else float(self.weights.sum())

    def assigner(self, k: int, n_groups: int = 0) -> assign.Assigner:
        require_memory(12 * self.n + 4 * self.n * n_groups + 32 * k * self.d, f"k-means with {k} clusters")
        block_size = min(max(BLOCK_WORK // (k * self.d), 256), 4096, self.n // (2 * self.n_threads) + 64)
        return assign.Assigner(self.rows, self.frame, k, n_groups, block_size // 64 * 64)

    def _set_vicinities(self, assigner: assign.Assigner, centres: Array) -> None:
        index = Index(
            Metric(Kind.SQUARED, root=True), centres, "auto", assign.VICINITY, self.n_threads, copy=False
        )
        distances, others = index.nearest(centres, assign.VICINITY, self.n_threads, leave_self_out=True)
        own = np.arange(len(centres))[:, None]
        members = np.sort(np.hstack([own, others[:, :-1]])).astype(np.int32)
        own_lanes = (members < own).sum(axis=1, dtype=np.int32)
        guesses = assigner.labels
        if guesses[0] < 0:  # the first pass starts from the nearest of a few centres
            guesses = self.labels(centres[::GUESS_STEP].copy()) * np.int32(GUESS_STEP)
        panels = np.ascontiguousarray(centres[members].swapaxes(1, 2))
        assigner.set_vicinities(members, own_lanes, panels, distances[:, -1].copy(), guesses)

    def assign(self, assigner: assign.Assigner, centres: Array, shifts: Array | None = None) -> None:
        narrow = self.d <= VICINITY_WIDEST and not (self.rows.sparse or self.on_sphere)
        if narrow and VICINITY_CENTRES <= len(centres) <= self.n // VICINITY_ROWS:
            self._set_vicinities(assigner, centres)
        n_screened, n_exact = assigner.assign(centres, shifts, self.n_threads)
        count("screened distances", n_screened)
        count("exact distances", n_exact)

    def labels(self, centres: Array) -> Array:
        """Each row's nearest centre."""
        if self.n * len(centres) * (self.d + 16) <= TINY_JOB or (self.n <= 2 and not self.rows.sparse):
            return assign.nearest(self.rows, centres)
        assigner = self.assigner(len(centres))
        self.assign(assigner, centres)
        return assigner.labels

    def cost(self, centres: Array, labels: Array | None, distances: Array | None = None) -> float:
        """The weighted sum of squared distances to the labelled centres, or to the first."""
        return centroids.cost(self.rows, self.weights, centres, labels, self.n_threads, distances)

    def totals(self, centres: Array) -> tuple[Array, centroids.Centroids]:
        """Each row's nearest centre, and the sums of each centre's rows."""
        assigner = self.assigner(len(centres), n_groups=1)
        totals = centroids.Centroids(self.rows, self.weights, len(centres))
        self.assign(assigner, centres)
        totals.follow(assigner, self.n_threads)
        return assigner.labels, totals

    def variance(self, totals: centroids.Centroids) -> float:
        """The mean variance of the columns, given the totals of any clustering of the rows."""
        total = totals.sums().sum(axis=0)
        return self.cost((total[:-1] / total[-1])[None], None) / (total[-1] * self.d)
