"""Divides sequences into the segments that src/chain/trellis.pyx works on, and runs it."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastml._native.emissions import Emissions
from fastml._native.trellis import Trellis
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

# Work is in multiply-adds.
STEP_WORK = 100  # the wait for one row's result, however few the states
GROUP_WORK = 1 << 17  # of short sequences that make one segment
PIECE_WORK = 1 << 25  # at most, so that Ctrl-C is heard
PIECE_VALUES = 1 << 17  # at most, in one lattice of a piece
PIECE_ROWS = (2048, 16_384)  # shorter pieces lose more to their run-ups, and longer ones leave the cache
FEWEST_ROWS = 256  # of a piece, whatever it costs
PIECES = 16  # wanted, for the threads to share
MOST_SLOTS = 64  # partial sums of the statistics

Result = TypeVar("Result", bound=tuple[Any, ...])


class Chain(NamedTuple):
    start: Array
    moves: Array


def _plan(edges: Array, emissions: Emissions) -> tuple[Array, Array, Array]:
    """The edges of the pieces, the first piece of each segment, and which segments continue a sequence."""
    n_rows, work = emissions.n_rows, STEP_WORK + emissions.stride**2 + emissions.row_cost
    piece = min(max(n_rows // PIECES, PIECE_ROWS[0]), PIECE_ROWS[1])
    piece = max(FEWEST_ROWS, min(piece, PIECE_WORK // work, PIECE_VALUES // emissions.stride))
    group = max(1, GROUP_WORK // work)
    if n_rows <= (piece if len(edges) == 2 else min(piece, group)):
        return edges, np.array([0, len(edges) - 1], np.intp), np.zeros(2, np.uint8)
    lengths = edges[1:] - edges[:-1]
    if lengths.max() <= piece:
        alone, joined = np.zeros((2, len(edges)), bool)
    else:
        counts = -(-lengths // piece)
        owner = np.repeat(np.arange(len(lengths)), counts)
        place = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        edges = np.append(edges[owner] + place * lengths[owner] // counts[owner], n_rows)
        alone, joined = np.append(counts[owner] > 1, False), np.append(place > 0, False)
    groups = edges // group
    begins = np.ones(len(edges), bool)
    begins[1:-1] = (groups[1:-1] != groups[:-2]) | alone[1:-1] | alone[:-2]
    segments = np.flatnonzero(begins)
    return edges, segments, joined[segments].view(np.uint8)


def _refuse_impossible(log_probability: float) -> None:
    if log_probability == -math.inf:
        raise ValueError(
            "A sequence in X has probability 0 under the model, so its states are undefined. Allow what it does, "
            "or fit with priors above 1, which leave no probability at 0."
        )


class Inference:
    """For one set of sequences, under any parameters of the shape that `emissions` has."""

    def __init__(self, edges: Array, emissions: Emissions) -> None:
        plan = _plan(edges, emissions)
        n_segments, stride = len(plan[1]) - 1, emissions.stride
        self.slot_size = stride * (stride + 1) + emissions.n_sums
        self.n_slots = min(n_segments, MOST_SLOTS, 2 + emissions.n_rows * stride // (2 * self.slot_size))
        n_threads = min(thread_count(), 2 * n_segments)
        lattices = (
            6 * stride * min(emissions.n_rows, 2 * PIECE_ROWS[1], max(FEWEST_ROWS, PIECE_VALUES // stride))
        )
        require_memory(
            8 * (4 * stride**2 + n_threads * (stride**2 + lattices)), f"A chain of {stride} states"
        )
        self.trellis, self.reported = Trellis(*plan, emissions, n_threads), (0, 0)

    def _report(self) -> None:
        done = self.trellis.work_done()
        count("chain steps", done[0] - self.reported[0])
        count("chain steps in logarithms", done[1] - self.reported[1])
        self.reported = done

    def score(self, chain: Chain, emissions: Emissions) -> float:
        total = self.trellis.score(*chain, emissions)
        self._report()
        return total

    def smooth(self, chain: Chain, emissions: Emissions) -> tuple[float, Array]:
        require_memory(8 * emissions.n_rows * emissions.n_states, "The posteriors")
        return self._checked(self.trellis.smooth(*chain, emissions))

    def decode(self, chain: Chain, emissions: Emissions) -> tuple[float, Array]:
        return self._checked(self.trellis.decode(*chain, emissions))

    def expect(self, chain: Chain, emissions: Emissions) -> tuple[float, Array, Array, Array]:
        """The log-likelihood, and the expected first states, moves and sums of the emissions."""
        require_memory(8 * (self.n_slots + 1) * self.slot_size, "The statistics of the states")
        return self._checked(self.trellis.expect(*chain, emissions, self.n_slots))

    def _checked(self, result: Result) -> Result:
        self._report()
        _refuse_impossible(result[0])
        return result
