"""Chooses between the k-d tree and a scan, by what a query would cost. Both find the same neighbours."""

import math

import numpy as np
from scipy.sparse import issparse

from fastml._distance.frame import spread_positions
from fastml._distance.kdtree import LEAF_SIZE, MAX_ROWS, KDTree
from fastml._distance.metrics import Kind, Metric
from fastml._distance.searchers import BlockScan, DenseScan, Searcher, SparseScan
from fastml._native.collect import Neighbors
from fastml._runtime.inputs import copy_rows
from fastml._runtime.types import Array, Matrix

SMALLEST_TREE = 256  # rows
SURE_WIDTH = 5  # up to so many columns, a tree always wins
WIDEST_TREE, WIDEST_SMALL_TREE = 64, 20
N_PROBES = 16
TRIAL_ROWS = 1024
TRIAL_GROWTH = 0.8


def _rows_measured(tree: KDTree, X: Array, k: int) -> float:
    """The mean number of rows and boxes that a search for one of the rows X measures."""
    probes = X[spread_positions(len(X), N_PROBES)]
    shape = (len(probes), min(k + 1, tree.shape[0]))
    found = Neighbors(len(probes), None, False)
    found.want_nearest(np.empty(shape), np.empty(shape, np.intp))
    return tree.walk(probes, found, 1) / len(probes)


def _scan_cycles(metric: Metric, n: int, d: int, k: int) -> float:
    """Per query. A scan also pays for the k ln(n / k) rows that are among the best for a while."""
    return n * (d + 4) / (15 if metric.kind == Kind.SQUARED else 4) + 170 * k * math.log1p(n / k)


def _tree_if_cheaper(metric: Metric, X: Array, k: int, n_threads: int) -> KDTree | None:
    n, d = X.shape
    if n < SMALLEST_TREE or d > (WIDEST_TREE if n > 4 * TRIAL_ROWS else WIDEST_SMALL_TREE):
        return None
    if d <= SURE_WIDTH:
        return KDTree(metric, X, n_threads)
    affordable = _scan_cycles(metric, n, d, k) / (6 + 0.75 * d)  # rows that a tree measures in that time
    if n > 4 * TRIAL_ROWS:  # a small tree first, so that hopeless data costs little
        sample = X[spread_positions(n, max(TRIAL_ROWS, n // 32))]
        measured = _rows_measured(KDTree(metric, sample, n_threads), sample, 1 + k * len(sample) // n)
        # The larger the share of a tree that a query measures, the more nearly its cost grows with n.
        growth = min(1, measured / len(sample)) * TRIAL_GROWTH
        if measured * (n / len(sample)) ** growth > 3 * affordable:
            return None
    tree = KDTree(metric, X, n_threads)
    return tree if _rows_measured(tree, X, k) < affordable else None


def plan(metric: Metric, X: Matrix, algorithm: str, k: int, copy: bool, n_threads: int) -> Searcher:
    """A searcher over the embedded rows X, for about k neighbours. With `copy` it keeps nothing of X."""
    if metric.suits_boxes and not issparse(X) and LEAF_SIZE < len(X) <= MAX_ROWS and algorithm != "brute":
        tree = (
            _tree_if_cheaper(metric, X, k, n_threads) if algorithm == "auto" else KDTree(metric, X, n_threads)
        )
        if tree:
            return tree
    if copy:
        X = X.copy() if issparse(X) else copy_rows(X)
    if metric.kind >= Kind.COMPUTED:
        return BlockScan(metric, X)
    return SparseScan(metric, X) if issparse(X) else DenseScan(metric, X, n_threads)
