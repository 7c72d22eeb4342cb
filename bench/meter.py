"""Measures one call: its time, and the memory that it takes."""

import ctypes
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, process_time, sleep
from typing import Any

import psutil

SHORTEST_SAMPLE = 0.02  # a shorter call is looped for this many seconds
NAP = 0.02
MOST_NAPS = 15
MEMORY_INTERVAL = 0.001


def settle() -> None:
    """Waits for the last contestant's threads, which spin for a while after their work, to go to sleep."""
    for _ in range(MOST_NAPS):
        before = process_time()
        sleep(NAP)
        if process_time() - before < NAP / 4:
            return


def sample(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds per call, and the last result."""
    n_calls, elapsed = 0, 0.0
    gc.disable()
    try:
        start = perf_counter()
        while elapsed < SHORTEST_SAMPLE:
            result = call()
            n_calls, elapsed = n_calls + 1, perf_counter() - start
    finally:
        gc.enable()
    return elapsed / n_calls, result


@contextmanager
def resident_memory() -> Iterator[list[int]]:
    """Readings of the process's resident bytes: one before the block, then one every millisecond."""
    with suppress(AttributeError, OSError, TypeError):  # glibc would reuse freed pages unseen
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(MEMORY_INTERVAL):
            readings.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
        readings.append(process.memory_info().rss)
