"""Cuts rows into blocks, and runs a Python task on each."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fastml._native import pool

Result = TypeVar("Result")

BLOCK_VALUES = 1 << 20  # of a temporary block, such as sparse rows made dense


def slices(n_rows: int, values_per_row: int, most_values: int = BLOCK_VALUES) -> list[slice]:
    step = max(1, most_values // values_per_row)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def map_slices(task: Callable[[slice], Result], blocks: Sequence[slice], n_threads: int) -> list[Result]:
    """task(rows) for each block, on the pool. The results are in the order of the blocks."""
    results: list[Any] = [None] * len(blocks)

    def run(block: int) -> None:
        results[block] = task(blocks[block])

    pool.run(run, len(blocks), n_threads)
    return results
