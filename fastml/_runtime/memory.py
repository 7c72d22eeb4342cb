"""Refuses a job that cannot fit, before it allocates."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from fastml._runtime.parameters import check_parameters, integer

ALWAYS_FITS = 32 << 20  # asking the system takes 100 us, which small jobs should not pay
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """Bytes that this process can still take, under the machine's, the container's and its own limits."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
        for path in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):  # absent, or "max"
                room.append(int(Path(path).read_text()) - used.rss)
    return max(0, min(room))


def require_memory(n_bytes: float, what: str, advice: str = "") -> None:
    """Raises MemoryError, naming both sizes, unless `what` fits."""
    if n_bytes > ALWAYS_FITS and n_bytes > (room := available_memory()):
        sizes = f"{n_bytes / 1e9:,.2f} GB of memory, and {room / 1e9:,.2f} GB is available"
        raise MemoryError(f"{what} would need {sizes}. {advice}".rstrip())


def check_draw_count(method: str, n_samples: int, bytes_each: int, fewest: int = 1) -> None:
    """Checks the `n_samples` of a method that draws them, and that they fit."""
    check_parameters(method, {"n_samples": integer(fewest)}, {"n_samples": n_samples})
    require_memory(int(n_samples) * bytes_each, f"{n_samples:,} samples")
