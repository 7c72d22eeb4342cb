"""How many threads a call may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral

import joblib

_limit: ContextVar[int | None] = ContextVar("fastml_thread_limit", default=None)


@cache
def _usable_cores() -> int:
    own = os.environ.get("FASTML_NUM_THREADS", "").strip()
    if own:
        if not own.isdecimal() or int(own) < 1:
            raise ValueError(f"FASTML_NUM_THREADS must be a positive integer; got {own!r}.")
        return int(own)
    cores: int = joblib.cpu_count()  # respects affinity and cgroup quotas
    # joblib and Dask tell their worker processes their share through OpenMP's variable.
    share = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(share)) if share.isdecimal() and int(share) > 0 else cores


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


def thread_count(n_jobs: int | None = None) -> int:
    """Threads for one call. None and -1 mean every usable core, -2 all but one, and so on."""
    count = _usable_cores()
    if n_jobs is not None:
        count = min(count, int(n_jobs) if n_jobs > 0 else count + 1 + int(n_jobs))
    return max(1, min(count, _limit.get() or count))


@contextmanager
def thread_limit(n_threads: int) -> Iterator[None]:
    """Cap the threads of every fastml call that the current thread makes inside the `with` block.

    Limits nest, and the smallest holds. BLAS keeps its own thread count.
    """
    if not isinstance(n_threads, Integral) or n_threads < 1:
        raise ValueError(f"n_threads must be a positive integer; got {n_threads!r}.")
    token = _limit.set(min(int(n_threads), _limit.get() or int(n_threads)))
    try:
        yield
    finally:
        _limit.reset(token)
