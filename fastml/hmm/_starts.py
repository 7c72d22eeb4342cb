"""Where Baum-Welch starts: k-means on a sample of the rows, in standard units."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.types import Array
from fastml.cluster._lloyd import lloyd
from fastml.cluster._points import Points
from fastml.cluster._seeding import plus_plus

SAMPLE_ROWS = 8192  # or 64 per component, if that is more
N_STARTS = 4
MAX_ITER, TOLERANCE = 30, 1e-3
NUDGE = 0.01  # standard deviations, between centres that would otherwise coincide


class Sample(NamedTuple):
    """Rows in standard units, with 0 for a missing value."""

    rows: Array
    origin: Array
    scales: Array  # standard deviations. A constant column takes the largest, and is never 0

    @classmethod
    def of(cls, X: Array, n_centres: int, rng: np.random.RandomState | None) -> "Sample":
        """Without `rng`, the rows are evenly spaced."""
        size, rows = max(SAMPLE_ROWS, 64 * n_centres), X
        if len(X) > size:
            rows = X[((np.arange(size) + (rng.random_sample(size) if rng else 0)) * (len(X) / size)).astype(np.intp)]
            seen = ~np.isnan(rows)
            if not (seen & (rows != np.fmax.reduce(rows))).any(axis=0).all():  # a column may vary in few rows
                rows = np.vstack([rows, X[_extremes(X)]])
        seen = ~np.isnan(rows)
        if not seen.any(axis=0).all():
            raise ValueError(f"Column {seen.any(axis=0).argmin()} of X is all NaN, so nothing can be learnt of it.")
        rows, seen = rows[seen.any(axis=1)].astype(np.float64), seen[seen.any(axis=1)]
        anchor, counts = np.fmax.reduce(rows), seen.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            rows = np.where(seen, rows - anchor, 0)
            shift = rows.sum(axis=0) / counts
            rows = (rows - shift) * seen
            scales = np.sqrt(np.einsum("ij,ij->j", rows, rows) / counts)
        if not np.isfinite(scales).all():
            raise ValueError("The variance of a column of X overflows float64. Scale X down.")
        scales[scales == 0] = scales.max() or 1.0
        return cls(rows / scales, anchor + shift, scales)


def _extremes(X: Array) -> list[int]:
    columns = [column for column in X.T if not np.isnan(column).all()]
    return sorted({int(find(column)) for column in columns for find in (np.nanargmin, np.nanargmax)})


def clusters(rows: Array, k: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """k distinct centres, and the rows' labels. There may be fewer distinct rows than centres."""
    if k == 1:
        return rows.mean(axis=0, keepdims=True), np.zeros(len(rows), np.intp)
    points, n_seeds = Points.of(np.ascontiguousarray(rows), None, False), min(k, len(rows))
    runs = [
        lloyd(points, rows[plus_plus(points, n_seeds, rng)], MAX_ITER, TOLERANCE, lambda centres: centres)
        for _ in range(N_STARTS)
    ]
    best = min(runs, key=lambda run: run.cost)
    centres, unused = np.resize(best.centres, (k, rows.shape[1])), np.bincount(best.labels, minlength=k) == 0
    centres[unused] += NUDGE * rng.standard_normal(centres[unused].shape)
    return centres, best.labels
