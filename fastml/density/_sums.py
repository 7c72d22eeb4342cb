"""Evaluates a kernel estimate: over k-d cells where boxes bound the metric, or else over blocks of distances."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastml._distance.balls import log_unit_volume
from fastml._distance.kdtree import CACHED_BYTES, FAN, Cells
from fastml._distance.matrices import computed_threads, distance_matrix
from fastml._distance.metrics import Computed, Haversine, Metric, square_edge
from fastml._native import kernel_sums
from fastml._native.rows import Rows
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.inputs import check_matrix, copy_rows, largest_magnitude
from fastml._runtime.targets import check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.density._kernels import KERNELS

EDGED_LEAF = 96  # rows per leaf, for a kernel with an edge in few columns: only leaves near it are measured
SWEPT_FROM = 12  # columns from which sharing the fetches of rows gains more than visiting the nearest first


class Sample:
    """Weighted rows under a metric. A pickle holds the rows alone, and the tree is built again on use."""

    def __init__(self, metric: Metric, X: Array, weights: Array | None, kernel: str) -> None:
        self.metric, self.sample_weight = metric, weights
        self.edged = KERNELS[kernel].extent == 1
        self._rows = None
        if type(metric) is not Metric or metric.multiplier != 1 or not metric.suits_boxes:
            self._rows = copy_rows(X)  # a tree would not hold the rows as they were given
        if metric.suits_boxes:
            self.cells = self._plant(X)

    @property
    def data(self) -> Array:
        return self.cells.matrix() if self._rows is None else self._rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape if self._rows is None else self._rows.shape

    @property
    def sum_weight(self) -> float:
        return float(self.shape[0] if self.sample_weight is None else self.sample_weight.sum())

    def shares(self, n_rows: int) -> Array | None:
        """The weights, scaled so that no sum of them overflows."""
        if self.sample_weight is None:
            return None
        if self.sample_weight.shape != (n_rows,):
            raise ValueError("The fitted rows and their weights differ in number.")
        return self.sample_weight.astype(np.float64) / self.sample_weight.max()

    def embed(self, X: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            embedded = self.metric.embed(X)
        if embedded is not X and not math.isfinite(largest_magnitude(embedded)):
            raise ValueError("X overflows float64 in the units of the metric and the bandwidth.")
        return embedded

    def _plant(self, X: Array) -> Cells:
        leaf_size = EDGED_LEAF if self.edged and X.shape[1] < SWEPT_FROM else kernel_sums.MAX_LEAF
        return Cells(self.metric, self.embed(X), thread_count(), leaf_size, self.shares(len(X)))

    @cached_property
    def cells(self) -> Cells:
        assert self._rows is not None
        return self._plant(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        return {"metric": self.metric, "rows": self.data, "weights": self.sample_weight, "edged": self.edged}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.metric, self._rows = state["metric"], check_matrix(state["rows"], "rows")
        self.sample_weight = check_weights(state["weights"], len(self._rows))
        self.edged = bool(state["edged"])


class KernelSums:
    """The estimate of one kernel and bandwidth h over a Sample, within atol + rtol * density."""

    def __init__(self, sample: Sample, kernel: str, h: float, atol: float, rtol: float) -> None:
        n, d = sample.shape
        self.sample, metric, shares = sample, sample.metric, sample.shares(n)
        total = n if shares is None else float(shares.sum())
        arcs, profile = isinstance(metric, Haversine), KERNELS[kernel]
        squared = metric.suits_boxes and metric.root
        radius = h / metric.factor if squared and not arcs else h
        power = profile.power if squared or kernel != "tophat" else 1
        if not 1e-300 ** (1 / power) < radius < 1e300 ** (1 / power):
            raise ValueError(f"The bandwidth, {h:g}, is beyond what float64 can handle under this metric.")
        if arcs:
            self.log_scale = math.log(total) + profile.log_mass_on_sphere(h)
        else:
            self.log_scale = (
                math.log(total) + log_unit_volume(metric, d) + profile.log_mass(d) + d * math.log(h)
            )
        width = radius if power == 1 else square_edge(radius)
        log_atol = math.log(atol) + self.log_scale if atol else -math.inf
        shape = list(KERNELS).index(kernel)
        self.summer = kernel_sums.Summer(shape, power, squared, arcs, width, log_atol, rtol, total)
        if metric.suits_boxes:
            sweep = d >= SWEPT_FROM and sample.cells.leaves.nbytes > CACHED_BYTES
            self.summer.attach(sample.cells, metric.kind, metric.p, sweep)
        else:
            self.padded_shares = None if shares is None else np.concatenate([shares, np.zeros(FAN)])

    def log_densities(self, queries: Array) -> Array:
        sample, logs = self.sample, np.empty(len(queries))
        if queries.shape[1] != sample.shape[1]:
            raise ValueError(
                f"X has {queries.shape[1]} features, but the fitted rows have {sample.shape[1]}."
            )
        if sample.metric.suits_boxes:
            count("rows scanned", self.summer.over_cells(Rows(sample.embed(queries)), logs, thread_count()))
        else:
            self._sum_blocks(queries, logs)
        logs -= self.log_scale
        return logs

    def _sum_blocks(self, queries: Array, logs: Array) -> None:
        metric, rows, n_threads = self.sample.metric, self.sample.data, thread_count()
        blocks = slices(len(queries), len(rows))

        def sum_block(block: slice) -> None:
            distances = distance_matrix(metric, queries[block], rows, np.float64, n_threads)
            if not distances.min() >= 0:
                raise ValueError("The metric gives NaN or a negative distance for some rows of X.")
            self.summer.over_distances(Rows(distances), self.padded_shares, logs[block])

        if isinstance(metric, Computed):
            n_threads = computed_threads(metric, n_threads)
        map_slices(sum_block, blocks, n_threads)
