"""Runs a function on blocks where they lie.

A pass is one message to each worker, outside the scheduler's queues, whose batching would add tens of
milliseconds to every iteration. The blocks themselves are ordinary futures: Dask spills, moves and recomputes
them. A block that is not where it was gets an ordinary task, which waits until it is back.

A worker runs one block in each of its threads, and each on that thread alone.
"""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, get_client

from fastml._runtime.threads import thread_limit

Result = TypeVar("Result")


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError("fastml.dask fits on a cluster. Create a dask.distributed.Client first.") from None


class Resident:
    """Data on a worker, with a cache that is lost whenever the data is spilled or moved."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_cache", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            vars(self)[name] = np.require(value, requirements="A") if isinstance(value, np.ndarray) else value

    def cached(self, slot: str, version: Hashable, build: Callable[[], Result]) -> Result:
        """build(), unless the slot holds this version. The value must not refer back to this object."""
        cache = vars(self).setdefault("_cache", {})
        entry = cache.get(slot)
        if entry is None or entry[0] != version:
            cache[slot] = entry = None  # frees the old value first
            cache[slot] = entry = version, build()
        return entry[1]


@sizeof.register(Resident)
def _bytes_of(resident: Resident) -> int:
    return sizeof(resident.__getstate__())


def run_pickled(task: bytes, *arguments: Any) -> Any:
    """As bytes, a function and its captured arrays are pickled once, and Dask looks for no keys in them."""
    with thread_limit(1):
        return cloudpickle.loads(task)(*arguments)


def _visit(task: bytes, block: Resident) -> bytes:
    """A repeated call neither overlaps the first, nor finds a cache that the first left half updated.

    The result is pickled here, since Dask would deliver its arrays as unaligned views of a message.
    """
    with vars(block).setdefault("_lock", threading.Lock()):
        try:
            return cloudpickle.dumps(run_pickled(task, block))
        except BaseException:
            vars(block).pop("_cache", None)
            raise


async def _serve(task: bytes, keys_of: dict[str, list[Any]], dask_worker: Any) -> dict[Any, Any]:
    """The results for this worker's blocks. Those that are gone or that fail are left to ordinary tasks."""
    keys, results = iter(keys_of.get(dask_worker.address, ())), {}
    loop = asyncio.get_running_loop()

    async def lane() -> None:
        for key in keys:
            results[key] = await loop.run_in_executor(
                dask_worker.executor, _visit, task, dask_worker.data[key]
            )

    await asyncio.gather(*(lane() for _ in range(dask_worker.state.nthreads)), return_exceptions=True)
    return results


class Crew:
    """The workers that hold some blocks."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.holders: dict[Any, str] = {}

    def _locate(self, blocks: Sequence[Future]) -> None:
        found = self.client.who_has(blocks)
        self.holders |= {key: min(addresses) for key, addresses in found.items() if addresses}

    def run(self, task: Callable[[Any], Result], blocks: Sequence[Future]) -> list[Result]:
        """task(block) for each, in order. It may run twice on a block, so it must be repeatable."""
        pickled, keys_of, results = cloudpickle.dumps(task), dict[str, list[Any]](), dict[Any, Any]()
        if unplaced := [block for block in blocks if block.key not in self.holders]:
            self._locate(unplaced)
        for block in blocks:
            keys_of.setdefault(self.holders.get(block.key, ""), []).append(block.key)
        for answer in self.client.run(_serve, pickled, keys_of, on_error="ignore").values():
            results |= answer
        if missed := [block for block in blocks if block.key not in results]:
            tasks = self.client.map(_visit, [pickled] * len(missed), missed, pure=False)
            results |= zip([block.key for block in missed], self.client.gather(tasks), strict=True)
            self._locate(missed)
        return [cloudpickle.loads(results[block.key]) for block in blocks]
