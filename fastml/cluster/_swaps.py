"""Prepares and runs the search of src/exemplars/medoids.pyx."""

import math

import numpy as np
from scipy.sparse import issparse

from fastml._distance.frame import frame_of, power_of_two_inverse, spread_positions
from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Haversine, Kind, Metric
from fastml._native import floor_table
from fastml._native.medoids import Swaps
from fastml._native.rows import Rows
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.inputs import largest_magnitude
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

TYPICAL = 2.0**-30  # a distance, as src/exemplars/floors.pxd wants it
SAMPLE_SIZE = 48
SHORTS_FROM = 32  # columns from which integers, and mirroring half the table, pay
SHORT_LENGTH = 2.0**14  # at most, for nine rows in ten; the integers' ball is twice as large
SHORT_CLEARANCE = 100  # times the rounding error: how far apart the sample's neighbours must lie
MIRRORED_FROM = 64  # columns from which computing half a matrix of other norms repays storing it
BLOCK_ROWS = 48  # of distances that are coded while in cache
MATRIX = -1


def needs_matrix(metric: Metric, X: Matrix) -> bool:
    """Whether the exact distances must be stored, rather than measured when they are wanted."""
    if issparse(X) or isinstance(metric, Haversine) or metric.kind > Kind.CHEBYSHEV:
        return True
    return metric.kind != Kind.SQUARED and X.shape[1] >= MIRRORED_FROM


def bytes_per_pair(metric: Metric, X: Matrix) -> int:
    return 10 if needs_matrix(metric, X) else 2


def _short_unit(rows: Rows, origin: Array) -> float | None:
    """The scale for rounding rows to 16-bit integers, or None if that would blur their clusters."""
    sample = rows.read(spread_positions(len(rows), SAMPLE_SIZE)) - origin
    lengths = np.sort(np.sqrt(np.einsum("ij,ij->i", sample, sample)))
    unit = SHORT_LENGTH * power_of_two_inverse(lengths[len(lengths) * 9 // 10])
    apart = distance_matrix(Metric(Kind.SQUARED, root=True), sample, sample, np.float64, 1)
    gaps = np.sort(np.where(apart > 0, apart, np.inf).min(axis=1))
    return unit if gaps[len(gaps) // 2] * unit > SHORT_CLEARANCE * math.sqrt(rows.width / 12) else None


class Candidates:
    """The rows of X at the ascending `positions`, which are also the rows that the medoids must serve."""

    def __init__(self, metric: Metric, X: Matrix, positions: Array, weights: Array | None) -> None:
        self.positions, self.weights = positions, None if weights is None else weights / weights.max()
        self.kind = MATRIX if needs_matrix(metric, X) else metric.kind
        self.root, self.n_threads = metric.root, thread_count()
        n, width, precomputed = len(positions), floor_table.PANEL_WIDTH, metric.kind == Kind.PRECOMPUTED
        whole, n_panels = n == X.shape[0], -(-n // width)
        size = 2 if precomputed and whole else bytes_per_pair(metric, X)
        require_memory(size * n * n, f"The distances among {n} rows", "Lower max_samples.")
        words = np.empty(n_panels**2 * width**2 // 2 + 16, np.int32)
        words = words[-words.ctypes.data % 64 // 4 :][: len(words) - 16]  # a row of a panel is one cache line
        self.words = words.reshape(n_panels, n_panels * width, width // 2)
        chosen = X if whole else X[np.ix_(positions, positions)] if precomputed else X[positions]
        if precomputed:
            self._code_matrix(chosen)
        elif self.kind == MATRIX:
            distances = distance_matrix(metric, chosen, chosen, np.float64, self.n_threads)
            if metric.kind >= Kind.NAN_SQUARED and not math.isfinite(largest_magnitude(distances)):
                raise ValueError("The metric gives NaN or infinity for some pairs of rows of X.")
            self._code_matrix(distances)
        elif self.kind == Kind.SQUARED:
            self._code_rows(metric.rows(metric.embed(chosen)))
        else:
            self._code_blocks(Metric(metric.kind), metric.embed(chosen))

    def _code_blocks(self, norm: Metric, X: Array) -> None:
        self.rows, blocks = Rows(X), slices(len(X), 1, BLOCK_ROWS)
        self.factor = TYPICAL * frame_of(self.rows).unit

        def code(rows: slice) -> None:
            distances = Rows(distance_matrix(norm, X[rows], X, np.float64, 1))
            floor_table.from_matrix(distances, rows.start, self.factor, self.words, 1)

        map_slices(code, blocks, self.n_threads)

    def _code_matrix(self, distances: Array) -> None:
        some = spread_positions(len(distances), 8)
        sample = np.sort(distances[some[:, None], some], axis=None)
        sample = sample[sample > 0]
        self.rows = Rows(distances)
        self.factor = TYPICAL * power_of_two_inverse(sample[len(sample) // 2] if len(sample) else 1)
        if floor_table.from_matrix(self.rows, 0, self.factor, self.words, self.n_threads):
            raise ValueError("Negative values in data passed as the distances of X.")

    def _code_rows(self, rows: Rows) -> None:
        frame, wide = frame_of(rows), floor_table.HAS_SHORTS and rows.width >= SHORTS_FROM
        short_unit = _short_unit(rows, frame.origin) if wide else None
        unit, power = short_unit or frame.unit, 1 if self.root else 2
        finish = TYPICAL / (SHORT_LENGTH if short_unit else 1) ** power
        self.rows, self.factor = rows, finish * unit * unit ** (power - 1)
        floor_table.from_rows(
            rows, frame.origin, unit, bool(short_unit), self.root, finish, self.words, self.n_threads
        )

    def search(
        self, medoids: Array, draw: bool, max_iter: int, rng: np.random.Generator
    ) -> tuple[Array, int, bool]:
        """From these candidates, or as many drawn ones: the medoids as rows of X, the passes, and if it ended."""
        n, k = len(self.positions), len(medoids)
        require_memory(4 * n * (k + 32), f"k-medoids with {k} clusters")
        swaps = Swaps(
            self.rows, self.kind, self.root, self.factor, self.words, self.weights, medoids, self.n_threads
        )
        swaps.start(rng.random(k) if draw else None)
        order = rng.permutation(len(self.words)).astype(np.intp)
        n_iter, ended = 0, max_iter == 0
        while n_iter < max_iter and not ended:
            n_iter, ended = n_iter + 1, swaps.sweep(order)
        count("candidates scored", swaps.n_scored)
        count("exact distances", swaps.n_measured)
        count("swaps", swaps.n_swaps)
        return np.sort(self.positions[medoids]), n_iter, ended
