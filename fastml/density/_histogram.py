"""The histogram as a density."""

import math
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._moments.spreads import column_ranges, sample_size
from fastml._runtime.blocks import slices
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import check_draw_count, require_memory
from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule, check_parameters, integer, one_of, real
from fastml._runtime.types import Array, Data
from fastml.density._base import Density, bulk_spreads, rows_to_sample, weighted_rows
from fastml.density._grid import BLOCK_VALUES, Grid

SCOTT = 3.5  # bin widths are this many standard deviations, times n^(-1 / (d + 2))
MOST_RULED_BINS = 1 << 16  # per column
TABLED_CELLS = 1 << 20  # up to so many, an array over all cells is faster than sorting the occupied ones
CELLS_PER_ROW = 16  # but it must be repaid


class HistogramDensity(Density):
    """A density that is constant in each cell of a grid, and 0 outside it. Only occupied cells are stored.

    Parameters
    ----------
    bins : int, "scott" or sequence, default="scott"
        The number of equal bins in each column. A sequence has an entry per column: a number, or rising edges.
        "scott" sets each column's from its spread and the number of rows, and gives stray values outer bins.
    range : array of shape (2,) or (n_features, 2), optional
        Where equal bins begin and end. By default, at the extremes of the rows.
    smoothing : float, default=0
        The share of the mass that is spread evenly over the grid, which keeps empty cells' scores finite.

    Attributes
    ----------
    bin_edges_ : list of arrays
        A bin holds its lower edge, and a column's last bin its upper edge as well.
    cells_ : array of shape (n_occupied, n_features)
        The bin numbers of the occupied cells, in lexicographic order.
    counts_ : array of shape (n_occupied,)
        The weight in each. Rows outside the grid are left out.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "bins": integer(1) | one_of("scott") | ARRAY_LIKE,
        "range": ARRAY_LIKE | NONE,
        "smoothing": real(0, 1, "[)"),
    }

    def __init__(self, bins: Any = "scott", *, range: Data = None, smoothing: float = 0.0) -> None:
        self.bins, self.range, self.smoothing = bins, range, smoothing

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Count the rows X. A weight counts as that many copies of its row."""
        X, weights = weighted_rows(fit_input(self, X), sample_weight)
        edges = self._edges(X, weights)
        grid = Grid(edges)
        keys, counts = _tally(grid, grid.locate(X), weights)
        inside = grid.holds(keys)
        cells = grid.cells_of(keys[inside])
        if not len(cells):
            raise ValueError("No row of X lies inside the grid. Widen range or bins.")
        if not math.isfinite(counts.max()):
            raise ValueError("The sums of sample_weight overflow float64. Scale the weights down.")
        self.bin_edges_, self.cells_, self.counts_ = edges, cells, counts[inside].astype(np.float64)
        return self

    def _limits(self, X: Array) -> tuple[Array, Array]:
        if self.range is None:
            lows, highs = column_ranges(X)
            margins = (lows == highs) * np.maximum(0.5, np.spacing(np.abs(lows)))
            return lows - margins, highs + margins
        limits = np.array(self.range, np.float64, ndmin=2)
        if (
            limits.shape not in ((1, 2), (X.shape[1], 2))
            or not np.isfinite(limits).all()
            or (np.diff(limits) <= 0).any()
        ):
            raise ValueError(
                f"range must be a finite, rising pair, or one for each of the {X.shape[1]} columns."
            )
        return np.resize(limits[:, 0], X.shape[1]), np.resize(limits[:, 1], X.shape[1])

    def _edges(self, X: Array, weights: Array | None) -> list[Array]:
        d, (lows, highs) = X.shape[1], self._limits(X)
        with np.errstate(over="ignore"):
            if not np.isfinite(highs - lows).all():
                raise ValueError("The range of a column of X overflows float64.")
        if isinstance(self.bins, str):
            return self._ruled_edges(X, weights, lows, highs)
        bins = [self.bins] * d if isinstance(self.bins, Integral) else list(self.bins)
        if len(bins) != d:
            raise ValueError(
                f"bins has {len(bins)} entries for {d} columns. Give one column's edges as [edges]."
            )
        return [_column_edges(*column) for column in zip(bins, lows, highs, strict=True)]

    def _ruled_edges(self, X: Array, weights: Array | None, lows: Array, highs: Array) -> list[Array]:
        size, edges = sample_size(len(X), weights), []
        with np.errstate(all="ignore"):
            spreads, bulks = bulk_spreads(X, weights, size)
        for column, width in enumerate((SCOTT * spreads * size ** (-1 / (X.shape[1] + 2))).tolist()):
            ends = low, high = float(lows[column]), float(highs[column])
            if parted := column in bulks and self.range is None:
                low, high = bulks[column][0], min(math.nextafter(bulks[column][1], math.inf), high)
            bins = math.ceil(min((high - low) / width, MOST_RULED_BINS)) if width > 0 else 1
            equal = _column_edges(max(bins, 1), low, high)
            edges.append(np.union1d(equal, ends) if parted else equal)
        return edges

    @derived
    def _table(self) -> "_Table":
        check_is_fitted(self, "counts_")
        check_parameters("HistogramDensity", self._rules, self.__dict__)
        grid = Grid([np.asarray(edges, np.float64) for edges in self.bin_edges_])
        return _Table(grid, self.cells_, self.counts_, self.smoothing)

    def score_samples(self, X: Data) -> Array:
        """The logarithm of the density at each row."""
        return self._table.look_up(predict_input(self, X))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows from the density."""
        grid, rng = self._table.grid, check_random_state(random_state)
        check_draw_count("sample", n_samples, 48 * len(grid.sizes), fewest=0)
        lows, widths = grid.corners(
            self.cells_[rows_to_sample(n_samples, len(self.cells_), self.counts_, rng)]
        )
        anywhere = rng.random_sample(n_samples) < self.smoothing
        lows[anywhere], widths[anywhere] = self._table.lows, self._table.spans
        return lows + widths * rng.random_sample(lows.shape)


def _column_edges(bins: Any, low: float, high: float) -> Array:
    if np.ndim(bins):
        return np.array(bins, np.float64)
    check_parameters("HistogramDensity", {"bins": integer(1)}, {"bins": bins})
    require_memory(32 * int(bins), f"{bins} bins")
    edges = np.arange(bins + 1) * ((high - low) / bins) + low
    edges[-1] = high
    return edges if (edges[1:] > edges[:-1]).all() else np.unique(edges.clip(low, high))  # finer than float64


def _tally(grid: Grid, keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct keys in order, and the weight of each. It may change `keys`."""
    if grid.n_cells <= min(TABLED_CELLS, CELLS_PER_ROW * len(keys)):
        counts = np.bincount(np.add(keys, 1, out=keys), weights)
        occupied = np.flatnonzero(counts)
        return occupied - 1, counts[occupied]
    if weights is None:
        return np.unique(keys, return_counts=True)
    distinct, positions = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(positions, weights)


class _Table:
    """The log-density by key: in an array over all cells, or beside the sorted keys of the occupied ones."""

    def __init__(self, grid: Grid, cells: Array, counts: Array, smoothing: float) -> None:
        self.grid, self.keys = grid, grid.keys_of(cells)
        self.lows = grid.edges[grid.starts[:-1]]
        self.spans = grid.edges[grid.starts[1:] - 1] - self.lows
        self.empty = math.log(smoothing) - np.log(self.spans).sum() if smoothing else -math.inf
        log_total = math.log(counts.max()) + math.log((counts / counts.max()).sum())
        self.logs = np.log(counts) - log_total
        for rows in slices(len(cells), len(grid.sizes), BLOCK_VALUES):
            self.logs[rows] -= np.log(grid.corners(cells[rows])[1]).sum(axis=1)
        if smoothing:
            self.logs = np.logaddexp(self.logs + math.log1p(-smoothing), self.empty)
        self.by_key = None
        if grid.n_cells <= TABLED_CELLS:
            self.by_key = np.full(grid.n_cells + 1, self.empty)
            self.by_key[self.keys], self.by_key[-1] = self.logs, -np.inf

    def look_up(self, X: Array) -> Array:
        keys = self.grid.locate(X)
        if self.by_key is not None:
            return self.by_key.take(keys)
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(
            self.keys[at] == keys, self.logs[at], np.where(self.grid.holds(keys), self.empty, -np.inf)
        )
