"""Chooses each feature's bins, and builds the table of bin numbers that histogram boosting reads.

A feature's values fill its first bins, and its last bin holds the missing ones. A value belongs to the first
bin whose threshold it does not exceed. A category's code is its bin.
"""

from dataclasses import dataclass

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


@dataclass
class BinnedTable:
    thresholds: Array  # (features, MAX_BINS), padded with infinity
    n_bins: Array
    categorical: Array  # uint8
    n_train: int
    by_row: Array  # the training rows, flat
    by_column: Array  # (features, training rows and then validation rows)


def column_thresholds(values: Array, weights: Array | None, max_bins: int) -> Array:
    """Cuts between all distinct values if they are few, and otherwise at quantiles. May reorder `values`."""
    if weights is None:
        values.sort()
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    values = values[: values.searchsorted(values.dtype.type(np.nan))].astype(np.float64, copy=False)
    rises = values[1:] != values[:-1]
    if np.count_nonzero(rises) < max_bins:
        low, high = values[:-1][rises], values[1:][rises]
        middle = midpoints(low, high)
        return np.where(middle < high, middle, low)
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
    thresholds = [np.arange(n - 1) + 0.5 for n in n_categories]
    n_threads = thread_count()
    group = min(COLUMN_GROUP, -(-X.shape[1] // n_threads))

    def choose_group(block: int) -> None:
        first = block * group
        for f, values in enumerate(X[rows, first : first + group].T, first):
            if not n_categories[f]:
                thresholds[f] = column_thresholds(values.copy(), weights, max_bins)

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
