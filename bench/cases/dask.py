"""k-means on a local cluster of one-thread workers, one per core. The peer is fastml in one process."""

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np

from bench.case import Case, Job
from bench.cases.kmeans import inertia
from bench.data import Dataset, points

FIT = Job("Dask k-means", mean=0.67, worst=0.67, without_avx512=(0.67, 0.67))

K, N_ITER = 256, 30
BLOCKS_PER_WORKER = 2


def _fit(kind: Any, X: Any, data: Dataset) -> Any:
    return kind(K, init=data.X_test[:K], max_iter=N_ITER, tol=0).fit(X).cluster_centers_


def _one_process(data: Dataset) -> Callable[[], Any]:
    from fastml.cluster import KMeans

    return lambda: _fit(KMeans, data.X, data)


def _cluster(data: Dataset) -> Callable[[], Any]:
    """The cluster ends when the race drops the call."""
    import dask.array as da
    from distributed import Client, LocalCluster

    from fastml._runtime.threads import thread_count
    from fastml.dask import KMeans

    with ExitStack() as stack, mock.patch.dict(os.environ):  # a nanny sets OMP_NUM_THREADS in this process
        options = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
        }
        cluster = stack.enter_context(LocalCluster(n_workers=thread_count(), threads_per_worker=1, **options))
        client = stack.enter_context(Client(cluster))
        workers = list(client.nthreads()) * BLOCKS_PER_WORKER
        blocks = [
            da.from_delayed(client.scatter(block, workers=[worker], hash=False), block.shape, block.dtype)
            for block, worker in zip(np.array_split(data.X, len(workers)), workers, strict=True)
        ]
        X = da.concatenate(blocks)
        client.run(lambda: repr(KMeans()))  # imports fastml on the workers

        def call() -> Any:
            return _fit(KMeans, X, data)

        weakref.finalize(call, stack.pop_all().close)
    return call


CASES = [
    Case(
        FIT,
        f"1M x 64 without clusters, float32, k={K}",
        points("gaussian", 10**6, 64, dtype=np.float32),
        {"fastml": _cluster, "fastml in one process": _one_process},
        inertia(1e-6),
    )
]
