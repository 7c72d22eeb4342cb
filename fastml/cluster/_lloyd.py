"""Lloyd's algorithm: minimise the weighted sum of squared distances from rows to their nearest centres.

An iteration assigns each row to its nearest centre (src/kmeans/assign.pyx), then moves each centre to the
mean of its rows (src/kmeans/centroids.pyx). It stops when no row changes cluster, or when the squared
shifts of the centres sum to at most `tol` times the mean variance of the columns.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._native.assign import GROUP_STEP
from fastml._native.centroids import Centroids
from fastml._runtime.counters import count
from fastml._runtime.types import Array
from fastml.cluster._points import Points

GROUPS_FROM_WIDTH = 32  # in fewer columns, reading many bounds costs as much as the distances
GROUPS_FROM_WORK = 12_000  # clusters times columns: below this, the tile is cheaper than picking centres
SPARE_BYTES = 80e6  # the bounds may take this much more than 80% of the data's size


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    cost: float
    n_iter: int
    converged: bool


def _n_groups(points: Points, k: int) -> int:
    """How many lower bounds to keep per row: one per centre if they fit, in equal groups if not."""
    if (
        points.rows.sparse
        or points.d < GROUPS_FROM_WIDTH
        or k * points.d < GROUPS_FROM_WORK
        or k < 2 * GROUP_STEP
    ):
        return 1
    room = (0.8 * points.rows.matrix.nbytes + SPARE_BYTES) / (4 * points.n)
    most = int(min(room, 4 * points.d)) // GROUP_STEP * GROUP_STEP
    return math.ceil(k / math.ceil(k / most) / GROUP_STEP) * GROUP_STEP


def _refill(points: Points, centres: Array, labels: Array, totals: Centroids) -> bool:
    """Gives each empty cluster the farthest row, with its duplicates. Returns whether any got one."""
    distances, refilled = np.empty(points.n), False
    points.cost(centres, labels, distances)
    for empty in np.flatnonzero(totals.sizes == 0).tolist():
        while distances[farthest := int(distances.argmax())] > 0:
            donor = labels[farthest]
            level = np.flatnonzero((distances == distances[farthest]) & (labels == donor))
            twins = points.rows.equal_to(farthest, level)
            distances[twins] = 0
            if len(twins) < totals.sizes[donor]:
                totals.move(twins, donor, empty)
                labels[twins], refilled = empty, True
                break
    return refilled


def lloyd(
    points: Points,
    centres: Array,
    max_iter: int,
    tol: float,
    publish: Callable[[Array], Array],
    report: Callable[[Array, Array], bool] | None = None,
) -> Clustering:
    """Runs from `centres`. The final labels and cost are for publish(centres): the centres as users get them.

    After each iteration, report(centres, labels) may end the run by returning True.
    """
    k, centres = len(centres), centres.copy()
    assigner, totals = points.assigner(k, _n_groups(points, k)), Centroids(points.rows, points.weights, k)
    shifts, bounds_hold, threshold, stop = np.zeros(k), False, 0.0, False
    for iteration in range(max_iter):
        points.assign(assigner, centres, shifts if bounds_hold else None)
        moved = totals.follow(assigner, points.n_threads)
        if iteration == 0 and tol:
            threshold = tol * points.variance(totals)
        bounds_hold = bool(totals.sizes.all()) or not _refill(points, centres, assigner.labels, totals)
        totals.recentre(centres, shifts, None, points.n_threads)
        stop = report is not None and report(centres, assigner.labels)
        if stop := stop or (bounds_hold and (not moved or float(shifts @ shifts) <= threshold)):
            break
    count("iterations", iteration + 1)
    final = publish(centres)
    points.assign(assigner, final, shifts + np.linalg.norm(final - centres, axis=1) if bounds_hold else None)
    return Clustering(final, assigner.labels, points.cost(final, assigner.labels), iteration + 1, bool(stop))
