"""Chooses the coordinates in which the low-precision screens work. Results never depend on the choice."""

import math

import numpy as np

from fastml._native.rows import Frame, Rows
from fastml._runtime.inputs import largest_magnitude
from fastml._runtime.types import Array

SAMPLE_SIZE = 64
DIRECTION_SAMPLE = 128
POWER_STEPS = 4
LEAST_SHARE = 0.15  # of the variance; with less, heights rule out few rows


def spread_positions(n_rows: int, size: int) -> Array:
    """Up to `size` row positions, evenly spaced."""
    size = min(size, n_rows)
    return np.arange(size) * n_rows // size


def power_of_two_inverse(size: float) -> float:
    return math.ldexp(1.0, -min(max(math.frexp(size)[1], -500), 500))


def frame_of(rows: Rows) -> Frame:
    """An origin amid the bulk of the rows, and a unit that makes their offsets near 1, whatever the outliers."""
    if rows.sparse:
        size = largest_magnitude(rows.matrix) if rows.scale is None else 1.0
        return Frame(np.zeros(1), power_of_two_inverse(size))
    sample = rows.read(spread_positions(len(rows), min(16 + len(rows) // 512, SAMPLE_SIZE)))
    trim = len(sample) // 8
    middle = np.sort(sample, axis=0)[trim : len(sample) - trim]
    origin = middle.sum(axis=0) / len(middle)
    offsets = np.sort(np.abs(sample - origin).max(axis=1))
    return Frame(origin, power_of_two_inverse(offsets[len(offsets) // 2] or offsets[-1]))


def main_direction(rows: Rows, frame: Frame) -> Array | None:
    """A unit vector along which the rows have much of their spread, or None if there is none."""
    sample = rows.read(spread_positions(len(rows), DIRECTION_SAMPLE)) - frame.origin
    sizes = np.abs(sample).max(axis=1, keepdims=True)
    sample /= np.maximum(sizes, max(np.sort(sizes, axis=0)[len(sizes) * 3 // 4, 0], 1e-300))  # tames outliers
    direction = sample[np.einsum("ij,ij->i", sample, sample).argmax()]
    for _ in range(POWER_STEPS):  # without BLAS, whose threads would then spin beside ours
        direction = np.einsum("ij,i->j", sample, np.einsum("ij,j->i", sample, direction))
        direction /= math.sqrt(np.square(direction).sum()) or 1
    spread = np.square(np.einsum("ij,j->i", sample, direction)).sum()
    return direction if spread > LEAST_SHARE * np.einsum("ij,ij->", sample, sample) else None


def safe_multiplier(*matrices: Array) -> float:
    """A power of two that keeps the squares of these matrices within float64: 1 for all but extreme data."""
    largest = max((largest_magnitude(X) for X in matrices if X.dtype == np.float64), default=1.0)
    if 1e140 < largest < math.inf:
        return math.ldexp(1.0, 460 - math.frexp(largest)[1])
    return math.ldexp(1.0, min(-math.frexp(largest)[1], 1000)) if 0 < largest < 1e-100 else 1.0
