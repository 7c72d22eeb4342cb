"""Where Baum-Welch starts: k-means on a sample of the rows, in standard units."""

from typing import NamedTuple

import numpy as np

from fastml._distance.points import Points
from fastml._moments.bulk import strays, widened_columns
from fastml._runtime.types import Array
from fastml.cluster._lloyd import LocalPartition, lloyd
from fastml.cluster._seeding import plus_plus

SAMPLE_ROWS = 8192  # or 64 per component, if that is more
RUN_ROWS = 4  # are sampled together, to show what follows what
N_STARTS = 4
MAX_ITER, TOLERANCE = 30, 1e-3
CLEARLY_MORE = 1.1  # predictive, for states that are grouped by time to replace those grouped by place
NUDGE = 0.01  # standard deviations, between centres that would otherwise coincide
FEW_ROWS = 256  # of the sample, which are enough for a quartile
NARROW = 0.01  # standard deviations. If the quartiles are closer, outliers have made the variance
NOISE_MARGIN = 1e4  # a variance this far above a small step's square is that of outliers, or of far states
LEAST_SHARE = 1e-12  # of a column's variance, below which steps may be only rounding
FARTHEST = 1e100  # standard deviations, so that k-means can square a stray value


class Sample(NamedTuple):
    """Rows in standard units, with 0 for a missing value. Stray values have no part in those units."""

    rows: Array
    origin: Array
    scales: Array  # standard deviations. A constant column takes the largest, and is never 0
    bulk: Array  # `rows`, with 0 for a stray value too

    @classmethod
    def of(cls, X: Array, n_centres: int, rng: np.random.RandomState | None) -> "Sample":
        """Without `rng`, the runs are evenly spaced."""
        size, rows = max(SAMPLE_ROWS, 64 * n_centres), X
        if len(X) > size:
            n_runs = size // RUN_ROWS
            places = (np.arange(n_runs) + (rng.random_sample(n_runs) if rng else 0)) / n_runs
            rows = X[((places * (len(X) - RUN_ROWS)).astype(np.intp)[:, None] + np.arange(RUN_ROWS)).ravel()]
            flat = np.flatnonzero(~(np.fmin.reduce(rows) < np.fmax.reduce(rows)))  # but may vary elsewhere
            rows = np.vstack([rows, X[_extremes(X, flat)]]) if len(flat) else rows
        seen = ~np.isnan(rows)
        if not seen.any(axis=0).all():
            raise ValueError(
                f"Column {seen.any(axis=0).argmin()} of X is all NaN, so nothing can be learnt of it."
            )
        rows, seen = rows[seen.any(axis=1)].astype(np.float64), seen[seen.any(axis=1)]
        centred, origin, scales = _standardise(rows, seen)
        if not np.isfinite(scales).all():
            raise ValueError("The variance of a column of X overflows float64. Scale X down.")
        usual = seen.copy()
        for column in widened_columns(rows, scales):
            if (stray := strays(rows[:, column])) is not None:
                usual[stray, column] = False
        if (far := usual != seen).any():
            centred, origin, scales = _standardise(rows, usual)
        if scales.max() < 1e-150 and centred.any():
            raise ValueError("The variances of the columns of X underflow float64. Scale X up.")
        scales[scales == 0] = scales.max() or 1.0
        standard = bulk = centred / scales
        if far.any():
            reach = FARTHEST * scales
            standard = np.where(far, (rows - origin).clip(-reach, reach) / scales, bulk)
        return cls(standard, origin, scales, bulk)

    def bulk_scales(self) -> Array:
        """The standard deviations, or the interquartile ranges where those are far smaller."""
        rows = np.sort(self.rows[:: 1 + len(self.rows) // FEW_ROWS], axis=0)
        ranges = rows[3 * len(rows) // 4] - rows[len(rows) // 4]
        return self.scales * np.where((ranges > LEAST_SHARE) & (ranges < NARROW), ranges, 1)

    def local_variances(self) -> Array:
        """The variances, but at most NOISE_MARGIN times the lower quartile of the squared steps that are not 0."""
        steps = np.diff(self.rows[:FEW_ROWS], axis=0, append=self.rows[-1:]) ** 2
        steps[steps == 0] = np.inf
        steps.sort(axis=0)
        quartiles = steps[(steps < np.inf).sum(axis=0) // 4, np.arange(len(self.scales))]
        return self.scales**2 * np.maximum(np.minimum(NOISE_MARGIN * quartiles, 1), LEAST_SHARE)


def _standardise(rows: Array, counted: Array) -> tuple[Array, Array, Array]:
    """The `counted` values less their mean, with 0 for the others; that mean; and their standard deviation."""
    anchor, counts = np.fmax.reduce(rows, where=counted, initial=-np.inf), counted.sum(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.where(counted, rows - anchor, 0)
        shift = rows.sum(axis=0) / counts
        rows = (rows - shift) * counted
        return rows, anchor + shift, np.sqrt(np.einsum("ij,ij->j", rows, rows) / counts)


def _extremes(X: Array, which: Array) -> list[int]:
    """The rows that hold the least and the greatest values of these columns."""
    columns = [X[:, j] for j in which if not np.isnan(X[:, j]).all()]
    return sorted({int(find(column)) for column in columns for find in (np.nanargmin, np.nanargmax)})


def clusters(rows: Array, k: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """k distinct centres, and the rows' labels. There may be fewer distinct rows than centres."""
    if k == 1:
        return rows.mean(axis=0, keepdims=True), np.zeros(len(rows), np.intp)
    points, n_seeds = Points.of(np.ascontiguousarray(rows), None, False), min(k, len(rows))
    runs = [
        lloyd(
            LocalPartition(points, n_seeds),
            rows[plus_plus(points, n_seeds, rng)],
            MAX_ITER,
            TOLERANCE,
            lambda centres: centres,
        )
        for _ in range(N_STARTS)
    ]
    best = min(runs, key=lambda run: run.cost)
    centres, unused = np.resize(best.centres, (k, rows.shape[1])), np.bincount(best.labels, minlength=k) == 0
    centres[unused] += NUDGE * rng.standard_normal(centres[unused].shape)
    return centres, best.labels


def _surprises(labels: Array, k: int) -> tuple[Array, Array]:
    """How much more often than by chance label j follows label i, as a ratio less 1; and the labels' shares."""
    pairs = np.bincount(labels[:-1].astype(np.intp) * k + labels[1:], minlength=k * k).reshape(k, k) + 1 / k
    pairs /= pairs.sum()
    return pairs / np.outer(pairs.sum(axis=1), pairs.sum(axis=0)) - 1, pairs.sum(axis=1)


def _dependence(labels: Array, k: int) -> float:
    """Of each label on the one before: Pearson's chi-square per row, less what chance gives."""
    surprises, shares = _surprises(labels, k)
    return float(shares @ surprises**2 @ shares) - (k - 1) ** 2 / len(labels)


def _group_by_company(labels: Array, k: int, n_mix: int) -> Array:
    """k rows of n_mix labels each, which follow and precede much the same labels."""
    surprises, shares = _surprises(labels, k * n_mix)
    profiles = np.hstack([surprises, surprises.T]) * np.tile(np.sqrt(shares), 2)
    products = profiles @ profiles.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    free, groups = np.arange(k * n_mix), []
    for _ in range(k):
        among = distances[np.ix_(free, free)]
        nearest = np.argpartition(among, n_mix - 1, axis=1)[:, :n_mix]
        tightest = nearest[np.take_along_axis(among, nearest, 1).sum(axis=1).argmin()]
        groups.append(np.sort(free[tightest]))
        free = np.delete(free, tightest)
    return np.array(groups)


def mixture_centres(rows: Array, k: int, n_mix: int, rng: np.random.RandomState) -> Array:
    """n_mix centres for each of k states.

    A state's components may lie close together, or only occur together. The grouping that better predicts
    each row's state from the one before is taken.
    """
    centres, states = clusters(rows, k, rng)
    if n_mix == 1:
        return centres
    if k > 1:
        fine_centres, labels = clusters(rows, k * n_mix, rng)
        groups = _group_by_company(labels, k, n_mix)
        by_company = (np.argsort(groups.ravel()) // n_mix)[labels]
        if _dependence(by_company, k) > CLEARLY_MORE * _dependence(states, k) + (k * n_mix) ** 2 / len(rows):
            return fine_centres[groups]
    parts = [rows[states == state] if (states == state).any() else centres[[state]] for state in range(k)]
    return np.array([clusters(part, n_mix, rng)[0] for part in parts])
