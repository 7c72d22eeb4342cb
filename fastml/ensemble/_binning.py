"""Chooses each feature's bins, and builds the table of bin numbers that histogram boosting reads.

A feature's values fill its first bins, and its last bin holds the missing ones. A value belongs to the first
bin whose threshold it does not exceed. A category's code is its bin.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastml._loss import midpoints, sorted_quantiles
from fastml._native import pool
from fastml._native.binning import fill_bins
from fastml._native.shards import ROW_SLACK
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

MAX_BINS = 256
SAMPLE_ROWS = 200_000  # more rows barely move the quantiles
COLUMN_GROUP = 8  # columns copied out together, since they share cache lines
GROUP_VALUES = 1 << 15  # or more columns, if they are short


@dataclass
class BinnedTable:
    thresholds: Array  # (features, MAX_BINS), padded with infinity
    n_bins: Array
    categorical: Array  # uint8
    n_train: int
    by_row: Array  # the training rows, flat
    by_column: Array  # (features, training rows and then validation rows)


def _thresholds(columns: Array, weights: Array | None, max_bins: int) -> list[Array]:
    """For each column, held as a row: cuts between all its values if they are few, and otherwise at quantiles."""
    if weights is None:
        columns.sort()
    else:
        order = columns.argsort()
        columns, weights = np.take_along_axis(columns, order, 1), weights[order]
    rises = columns[:, 1:] > columns[:, :-1]
    n_cuts = np.array([np.count_nonzero(own) for own in rises])
    many = np.flatnonzero(n_cuts >= max_bins)
    rises[many], n_cuts[many] = False, 0
    low, high = columns[:, :-1][rises].astype(np.float64), columns[:, 1:][rises].astype(np.float64)
    middle = midpoints(low, high)
    between, ends = np.where(middle < high, middle, low), n_cuts.cumsum().tolist()
    cuts = [between[start:end] for start, end in pairwise([0, *ends])]
    for f in many:
        cuts[f] = _quantile_cuts(columns[f], None if weights is None else weights[f], max_bins)
    return cuts


def _quantile_cuts(values: Array, weights: Array | None, max_bins: int) -> Array:
    """`values` are sorted, with NaN last."""
    values = values[: values.searchsorted(values.dtype.type(np.nan))].astype(np.float64, copy=False)
    levels = np.arange(1, max_bins) / max_bins
    cuts = np.unique(sorted_quantiles(values, None if weights is None else weights[: len(values)], levels))
    if cuts[-1] == values[-1]:  # a common largest value must not share its bin with those below
        cuts = np.union1d(cuts[:-1], values[values.searchsorted(cuts[-1]) - 1])
    return cuts


def choose_thresholds(
    X: Array, rows: Array, weights: Array | None, n_categories: Array, max_bins: int, rng: np.random.Generator
) -> list[Array]:
    """Each feature's thresholds, from these rows of X and their weights."""
    if len(rows) > SAMPLE_ROWS:
        shares = None if weights is None else weights / weights.sum()
        drawn = rng.choice(len(rows), SAMPLE_ROWS, weights is not None, shares, shuffle=False)
        rows, weights = rows[np.sort(drawn)], None
    codes = np.arange(MAX_BINS) + 0.5
    thresholds = [codes[: max(n - 1, 0)].copy() for n in n_categories.tolist()]
    n_threads = thread_count()
    group = min(max(COLUMN_GROUP, GROUP_VALUES // len(rows)), -(-X.shape[1] // n_threads))

    def choose_group(block: int) -> None:
        first = block * group
        columns = np.ascontiguousarray(X[rows, first : first + group].T)
        for f, cuts in enumerate(_thresholds(columns, weights, max_bins), first):
            if not n_categories[f]:
                thresholds[f] = cuts

    pool.run(choose_group, -(-X.shape[1] // group), n_threads)
    return thresholds


def bin_table(parts: list[tuple[Array, Array]], thresholds: list[Array], categorical: Array) -> BinnedTable:
    """Bins the listed rows of each matrix: first the training rows, then any validation rows."""
    n_features, n_train, n_rows = len(thresholds), len(parts[0][1]), sum(len(rows) for _, rows in parts)
    if any(X.shape[1] != n_features for X, _ in parts):
        raise ValueError(f"The model has bins for {n_features} features, which X does not match.")
    require_memory(n_features * (n_train + n_rows + 8 * MAX_BINS), "The binned data")
    table = BinnedTable(
        thresholds=np.full((n_features, MAX_BINS), np.inf),
        n_bins=np.array([len(cuts) + 2 for cuts in thresholds], np.intp),
        categorical=categorical.astype(np.uint8),
        n_train=n_train,
        by_row=np.empty(n_train * n_features + ROW_SLACK, np.uint8),
        by_column=np.empty((n_features, n_rows), np.uint8),
    )
    for padded, cuts in zip(table.thresholds, thresholds, strict=True):
        padded[: len(cuts)] = cuts
    start, by_row = 0, table.by_row[:-ROW_SLACK]
    for X, rows in parts:
        by_column = table.by_column[:, start : start + len(rows)]
        fill_bins(X.view(np.uint8), rows, table.thresholds, table.n_bins, by_row, by_column, thread_count())
        start, by_row = start + len(rows), by_row[:0]
    return table
