"""Lloyd's algorithm: minimise the weighted sum of squared distances from rows to their nearest centres.

An iteration assigns each row to its nearest centre (src/kmeans/assign.pyx), then moves each centre to the
mean of its rows (src/kmeans/centroids.pyx). It stops when no row changes cluster, or when the squared
shifts of the centres sum to at most `tol` times the mean variance of the columns.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from fastml._distance.points import Points
from fastml._native.assign import GROUP_STEP
from fastml._native.centroids import Centroids
from fastml._runtime.counters import count
from fastml._runtime.types import Array

GROUPS_FROM_WIDTH = 32  # in fewer columns, reading many bounds costs as much as the distances
GROUPS_FROM_WORK = 12_000  # clusters times columns: below this, the tile is cheaper than picking centres
SPARE_BYTES = 80e6  # the bounds may take this much more than 80% of the data's size


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    cost: float
    n_iter: int
    converged: bool
    n_occupied: int  # clusters that have rows


class Outlier(NamedTuple):
    """A row and its duplicates."""

    cluster: int
    size: int
    move_to: Callable[[int], None]


class Partition(Protocol):
    """Rows in k clusters, as Lloyd's algorithm sees them. They may be in this process or on others."""

    totals: Centroids
    n_threads: int

    def assign(self, centres: Array, shifts: Array | None) -> bool:
        """Updates the labels and `totals`. Returns False only if no row moved."""

    def variance(self) -> float:
        """The mean variance of the columns."""

    def cost(self, centres: Array) -> float:
        """Under the labels of the last `assign`."""

    def outliers(self, centres: Array) -> Iterator[Outlier]:
        """The rows that are not on their centres, farthest first."""

    def labels(self) -> Array: ...


def _n_groups(points: Points, k: int, share: float) -> int:
    """How many lower bounds to keep per row: one per centre if they fit, in equal groups if not."""
    if (
        points.rows.sparse
        or points.d < GROUPS_FROM_WIDTH
        or k * points.d < GROUPS_FROM_WORK
        or k < 2 * GROUP_STEP
    ):
        return 1
    room = (0.8 * points.rows.matrix.nbytes + share * SPARE_BYTES) / (4 * points.n)
    most = int(min(room, 4 * points.d)) // GROUP_STEP * GROUP_STEP
    return math.ceil(k / math.ceil(k / most) / GROUP_STEP) * GROUP_STEP


class LocalPartition:
    """A Partition of rows in this process, which are a `share` of those of the fit."""

    def __init__(self, points: Points, k: int, share: float = 1.0) -> None:
        self.points, self.n_threads = points, points.n_threads
        self.assigner = points.assigner(k, _n_groups(points, k, share))
        self.totals = Centroids(points.rows, points.weights, k)

    def assign(self, centres: Array, shifts: Array | None) -> bool:
        self.points.assign(self.assigner, centres, shifts)
        return self.totals.follow(self.assigner, self.n_threads)

    def variance(self) -> float:
        return self.points.variance(self.totals)

    def cost(self, centres: Array) -> float:
        return self.points.cost(centres, self.labels())

    def farthest(self, centres: Array) -> Iterator[tuple[float, Array]]:
        """Squared distances to the own centre, falling, each with the positions of a row and its duplicates."""
        distances, labels = np.empty(self.points.n), self.labels()
        self.points.cost(centres, labels, distances)
        while (distance := distances[row := int(distances.argmax())]) > 0:
            level = np.flatnonzero((distances == distance) & (labels == labels[row]))
            twins = self.points.rows.equal_to(row, level)
            distances[twins] = 0
            yield distance, twins

    def outliers(self, centres: Array) -> Iterator[Outlier]:
        for _, twins in self.farthest(centres):
            yield Outlier(self.labels()[twins[0]], len(twins), partial(self._move, twins))

    def _move(self, rows: Array, target: int) -> None:
        self.totals.move(rows, self.labels()[rows[0]], target)
        self.labels()[rows] = target

    def labels(self) -> Array:
        return self.assigner.labels


def _refill(partition: Partition, centres: Array) -> bool:
    """Gives each empty cluster the farthest row, with its duplicates. Returns whether any got one."""
    sizes, refilled = partition.totals.sizes, False
    spare = (outlier for outlier in partition.outliers(centres) if outlier.size < sizes[outlier.cluster])
    for empty, outlier in zip(np.flatnonzero(sizes == 0).tolist(), spare, strict=False):
        outlier.move_to(empty)
        refilled = True
    return refilled


def lloyd(
    partition: Partition,
    centres: Array,
    max_iter: int,
    tol: float,
    publish: Callable[[Array], Array],
    report: Callable[[Partition, Array], bool] | None = None,
) -> Clustering:
    """Runs from `centres`. The final labels and cost are for publish(centres): the centres as users get them.

    After each iteration, report(partition, centres) may end the run by returning True.
    """
    centres, totals = centres.copy(), partition.totals
    shifts, bounds_hold, threshold, stop = np.zeros(len(centres)), False, 0.0, False
    for iteration in range(max_iter):
        moved = partition.assign(centres, shifts if bounds_hold else None)
        if iteration == 0 and tol:
            threshold = tol * partition.variance()
        bounds_hold = bool(totals.sizes.all()) or not _refill(partition, centres)
        totals.recentre(centres, shifts, None, partition.n_threads)
        stop = report is not None and report(partition, centres)
        if stop := stop or (bounds_hold and (not moved or float(shifts @ shifts) <= threshold)):
            break
    count("iterations", iteration + 1)
    final = publish(centres)
    partition.assign(final, shifts + np.linalg.norm(final - centres, axis=1) if bounds_hold else None)
    n_occupied = int(np.count_nonzero(totals.sizes))
    return Clustering(final, partition.labels(), partition.cost(final), iteration + 1, bool(stop), n_occupied)
