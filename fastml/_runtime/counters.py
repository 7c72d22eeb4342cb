"""Counts of work done, which unlike times do not jitter. The regression gate in bench/ reads them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_listeners: list[Counter[str]] = []


def count(name: str, amount: int) -> None:
    """Reports work. For a given number of threads, the amount must not depend on timing."""
    for totals in _listeners:
        totals[name] += amount


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """The totals of all work that the process reports inside the `with` block."""
    _listeners.append(Counter())
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
