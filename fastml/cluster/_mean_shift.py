"""Mean shift with a flat window."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._distance.frame import safe_multiplier
from fastml._distance.index import Index
from fastml._distance.kdtree import Cells
from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Kind, Metric, square_edge
from fastml._distance.nearest import NearestCentre
from fastml._distance.resolve import resolve
from fastml._moments.spreads import column_ranges
from fastml._native import modes
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import check_matrix, copy_rows, fit_input, largest_magnitude, predict_input
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    N_JOBS,
    NONE,
    RANDOM_STATE,
    Rule,
    check_parameters,
    integer,
    real,
)
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data

LEAF_SIZE = 96
WIDE_LEAF_SIZE, WIDE_FROM = 256, 6  # columns from which boxes rule out too little to be worth having many
SEARCHED_SHARE = 1 / 128  # of the rows: fewer neighbours are found faster by a search than by selection
SELECTED_VALUES = 1 << 17  # distances per block
SELECTED_ROWS = 24  # but at least so many rows, to repay packing the others
_SQUARES = Metric(Kind.SQUARED)
_FUNCTION_RULES = {
    "quantile": real(0, 1, "[]"),
    "n_samples": integer(1) | NONE,
    "random_state": RANDOM_STATE,
    "n_jobs": N_JOBS,
    "bin_size": real(0),
    "min_bin_freq": integer(1),
}


def estimate_bandwidth(
    X: Data,
    *,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> float:
    """The mean radius of the balls around the rows that each hold the share `quantile` of all rows.

    The time grows with the square of the number of rows. With `n_samples`, only so many, drawn at random, are used.
    """
    check_parameters("estimate_bandwidth", _FUNCTION_RULES, locals())
    X, n_threads = check_matrix(X), thread_count(n_jobs)
    if n_samples is not None:
        X = X[check_random_state(random_state).permutation(len(X))[:n_samples]]
    k, metric = max(1, int(len(X) * quantile)), resolve("euclidean", {}, X)
    if k < SEARCHED_SHARE * len(X):
        return (
            Index(metric, X, "auto", k, n_threads, copy=False)
            .kth_distances(metric.embed(X), k, n_threads)
            .mean()
        )
    X, squares = metric.embed(X), np.empty(len(X))
    blocks = slices(len(X), len(X), max(SELECTED_VALUES, SELECTED_ROWS * len(X)))

    def select(rows: slice) -> None:
        distances = distance_matrix(_SQUARES, X[rows], X, np.float64, 1)
        distances.partition(k - 1)
        squares[rows] = distances[:, k - 1]

    map_slices(select, blocks, n_threads)
    return np.sqrt(squares).mean() * metric.factor


def _cells(X: Array, bin_size: float) -> tuple[Array, Array]:
    """For each row, a sortable key of its cell, and whether it is within `bin_size` of that cell's centre."""
    lows, highs = (np.round(ends / bin_size).astype(np.int64) for ends in column_ranges(X))
    sizes = highs - lows + 1
    strides = np.cumprod([1, *sizes[:-1]]) if np.log2(sizes).sum() < 62 else None
    keys = (
        np.empty(X.shape, np.min_scalar_type(sizes.max())) if strides is None else np.empty(len(X), np.int64)
    )
    near = np.empty(len(X), bool)
    for rows in slices(len(X), X.shape[1], SELECTED_VALUES):
        scaled = np.divide(X[rows], bin_size, dtype=np.float64)
        bins = np.round(scaled)
        scaled -= bins
        near[rows], places = np.einsum("ij,ij->i", scaled, scaled) < 1, bins.astype(np.int64) - lows
        keys[rows] = places if strides is None else np.einsum("ij,j->i", places, strides)
    return keys.view(f"V{keys[0].nbytes}")[:, 0] if strides is None else keys, near


def get_bin_seeds(X: Data, bin_size: float, min_bin_freq: int = 1) -> Array:
    """A seed for each cell of a grid that holds at least `min_bin_freq` rows, in order of appearance.

    The seed is the cell's centre, a multiple of `bin_size`. In five or more columns that can be farther than
    `bin_size` from all the cell's rows, and then the seed is the first of them. If no two rows share a cell,
    and none is dropped, the seeds are the rows.
    """
    check_parameters("get_bin_seeds", _FUNCTION_RULES, locals())
    X = check_matrix(X)
    if not largest_magnitude(X) < bin_size * 2.0**53:  # the grid is finer than float64
        return X
    keys, near = _cells(X, bin_size)
    order = keys.argsort()
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    if len(starts) == len(X) and min_bin_freq == 1:
        return X
    firsts, reached = np.minimum.reduceat(order, starts), np.logical_or.reduceat(near[order], starts)
    full = np.flatnonzero(np.diff(starts, append=len(X)) >= min_bin_freq)
    full = full[firsts[full].argsort()]
    seeds, centred = X[firsts[full]].astype(np.float64, copy=False), reached[full, None]
    np.divide(seeds, bin_size, out=seeds, where=centred)
    np.rint(seeds, out=seeds, where=centred)
    return np.multiply(seeds, bin_size, out=seeds, where=centred)


class MeanShift(ClusterMixin, Estimator):
    """Finds the modes of the density, by moving each seed to the mean of the rows around it until it rests.

    Parameters
    ----------
    bandwidth : float, optional
        The radius of the window. By default, `estimate_bandwidth(X)`.
    seeds : array of shape (n_seeds, n_features), optional
        By default, every row.
    bin_seeding : bool, default=False
        Without `seeds`, start from `get_bin_seeds` rather than from every row.
    min_bin_freq : int, default=1
        The fewest rows for which a bin gets a seed.
    cluster_all : bool, default=True
        If False, a row with no centre within the bandwidth gets the label -1.
    n_jobs : int, optional
        The most threads to use. By default, every usable core.
    max_iter : int, default=300
        A seed that still moves after so many further steps stops, with a `ConvergenceWarning`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The modes, fullest window first. One within the bandwidth of an earlier one is dropped.
    labels_ : array of shape (n_samples,)
    bandwidth_ : float
    n_iter_ : int
        The most steps that a seed took after its first.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "bandwidth": real(0, ends="()") | NONE,
        "seeds": ARRAY_LIKE | NONE,
        "bin_seeding": BOOLEAN,
        "min_bin_freq": integer(1),
        "cluster_all": BOOLEAN,
        "n_jobs": N_JOBS,
        "max_iter": integer(0, 2**62),
    }

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        seeds: Data = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        n_jobs: int | None = None,
        max_iter: int = 300,
    ) -> None:
        self.bandwidth, self.seeds = bandwidth, seeds
        self.bin_seeding, self.min_bin_freq = bin_seeding, min_bin_freq
        self.cluster_all, self.n_jobs, self.max_iter = cluster_all, n_jobs, max_iter

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Cluster the rows X."""
        X, n_threads = fit_input(self, X), thread_count(self.n_jobs)
        self.bandwidth_ = h = float(self.bandwidth or estimate_bandwidth(X, n_jobs=self.n_jobs))
        metric = Metric(Kind.SQUARED, multiplier=safe_multiplier(X))
        radius = min(h * metric.multiplier, 1e150)  # which still holds every row
        limit = math.nextafter(square_edge(math.nextafter(radius, math.inf)), 0)
        ends = self._climb(X, metric, limit, n_threads)
        kept = np.ones(len(ends), bool)
        modes.thin(Cells(_SQUARES, ends, n_threads, WIDE_LEAF_SIZE), limit, ends, kept)
        self.cluster_centers_ = (ends[kept] / metric.multiplier).astype(X.dtype, copy=False)
        if self.cluster_all:
            self.labels_ = self._nearest.labels(X, n_threads)
        else:
            distances, labels = self._nearest.measure(X, n_threads)
            self.labels_ = np.where(distances <= h, labels, -1)
        return self

    def _seeds(self, X: Array, h: float) -> Array:
        if self.seeds is None:
            seeds = get_bin_seeds(X, h, self.min_bin_freq) if self.bin_seeding else X
            if not len(seeds):
                raise ValueError(
                    f"No bin holds min_bin_freq={self.min_bin_freq} rows. Lower it, or raise bandwidth."
                )
            return seeds
        seeds = check_matrix(self.seeds, "seeds")
        if seeds.shape[1] != X.shape[1]:
            raise ValueError(f"seeds has {seeds.shape[1]} columns, but X has {X.shape[1]}.")
        return seeds

    def _climb(self, X: Array, metric: Metric, limit: float, n_threads: int) -> Array:
        """Where the seeds that found rows came to rest: fullest window first, then greatest coordinates."""
        seeds = self._seeds(X, self.bandwidth_)
        tree = Cells(
            _SQUARES, metric.embed(X), n_threads, LEAF_SIZE if X.shape[1] < WIDE_FROM else WIDE_LEAF_SIZE
        )
        seeds = copy_rows(seeds, np.float64)
        seeds *= metric.multiplier
        counts, n_moves = np.empty((2, len(seeds)), np.intp)
        count("rows scanned", modes.climb(tree, limit, self.max_iter, seeds, counts, n_moves, n_threads))
        del tree  # as large as the sorted seeds below
        if not counts.any():
            raise ValueError(
                f"No seed has a row within bandwidth={self.bandwidth_:g}. Raise it, or use other seeds."
            )
        if n_moves.max() > self.max_iter:
            message = f"Some seeds were still moving after max_iter={self.max_iter} steps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self.n_iter_ = min(int(n_moves.max()), self.max_iter)
        order = np.lexsort([*seeds.T[::-1], counts])[::-1]
        return seeds[order[: np.count_nonzero(counts)]]

    @derived
    def _nearest(self) -> NearestCentre:
        return NearestCentre(self.cluster_centers_)

    def predict(self, X: Data) -> Array:
        """The index of each row's nearest centre; the lowest of a tie."""
        X = predict_input(self, X)
        return self._nearest.labels(X, thread_count(self.n_jobs))


def mean_shift(X: Data, **parameters: Any) -> tuple[Array, Array]:
    """`MeanShift` as a function: returns the centres and the labels."""
    model = MeanShift(**parameters).fit(X)
    return model.cluster_centers_, model.labels_
