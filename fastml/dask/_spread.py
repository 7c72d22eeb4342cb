"""Forests and SVMs, whose members are independent but each need all the rows.

Every worker gets a copy of the data, and trains batches of trees or of class pairs. A member depends only on
the data and its seed, so the model has the bits of one machine's. Data in a Dask collection is joined on a
worker, which then directs the fit in place of the client.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, Self

import cloudpickle
import dask
import numpy as np
from distributed import worker_client

from fastml import ensemble, svm
from fastml._runtime.class_weights import Labelled
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import UNWATCHED
from fastml._runtime.threads import thread_limit
from fastml._runtime.types import Array, Data, Matrix
from fastml.dask._estimator import Distributed
from fastml.dask._shards import in_memory, is_lazy
from fastml.dask._workers import Resident, current_client, run_pickled
from fastml.svm._kernels import Gram
from fastml.svm._training import Result, Task, train
from fastml.tree._growth import Columns

BATCHES_PER_THREAD = 4  # evens out the load, and bounds what the loss of a worker costs


class Parcel(Resident):
    """What every batch of a fit needs."""

    def __init__(self, model: Any, *data: Any) -> None:
        self.model, self.data = model, data

    def __reduce__(self) -> tuple[Any, ...]:
        """As one string of bytes, since Dask would deliver the arrays inside it unaligned."""
        return _unpacked, (cloudpickle.dumps((self.model, *self.data)),)


def _unpacked(content: bytes) -> Parcel:
    return Parcel(*pickle.loads(content))


def _n_batches(n_members: int) -> int:
    return min(n_members, BATCHES_PER_THREAD * max(1, sum(current_client().nthreads().values())))


def _spread(task: Callable[[Parcel, Any], Any], parcel: Parcel, batches: list[Any]) -> Iterator[Any]:
    """task(parcel, batch) for each, in order.

    The parcel is a task rather than scattered data, so the scheduler can send it again if workers are lost.
    Batches are dealt out, or all would queue where the parcel first lands. Idle workers may still take them.
    """
    client, run = current_client(), partial(run_pickled, cloudpickle.dumps(task))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        sent = client.submit(pickle.loads, cloudpickle.dumps(parcel), pure=False)
    threads = sorted((i, worker) for worker, n in client.nthreads().items() for i in range(n))
    places = [{"workers": [worker], "allow_other_workers": True} for _, worker in threads] or [{}]
    futures = [
        client.submit(run, sent, batch, pure=False, **place)
        for batch, place in zip(batches, cycle(places), strict=False)
    ]
    try:
        for future in futures:
            yield future.result()
    finally:
        client.cancel(futures)


def _direct(
    kind: type, state: dict[str, Any], X: Data, y: Data, weights: Data
) -> tuple[dict[str, Any], list[Any]]:
    """Fits from a worker. Returns the attributes and the warnings."""
    model: Any = object.__new__(kind)
    vars(model).update(state)
    with (
        worker_client() as client,
        client.as_current(),
        thread_limit(1),
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.simplefilter("always", UserWarning)
        model.fit(X, y, weights)
    return vars(model.to_local()), [each.message for each in seen if issubclass(each.category, UserWarning)]


class Spread(Distributed):
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit on the cluster. X is in memory or a Dask collection, and must fit in each worker's memory."""
        client = current_client()
        if not is_lazy(X):
            return self._ordinary.fit(self, X, in_memory(y), in_memory(sample_weight))
        director = partial(_direct, type(self), vars(self._unwatched()))
        state, messages = client.compute(dask.delayed(director)(X, y, sample_weight)).result()
        for message in messages:
            warnings.warn(message, stacklevel=2)
        own = {name: value for name, value in vars(self).items() if name in ("verbose", "_skl_callbacks")}
        object.__setattr__(self, "__dict__", state | own)
        return self

    def _unwatched(self) -> Any:
        local = self.to_local()
        vars(local).pop("_skl_callbacks", None)
        local.verbose = 0
        return local


def _grow(parcel: Parcel, seeds: Array) -> list[Any]:
    forest, (X, y, weights) = parcel.model, parcel.data
    columns = parcel.cached("columns", None, lambda: Columns(X, forest.is_categorical_))
    members = forest._grow(columns, y, weights, seeds.tolist(), [])
    for member in members:
        del member._drawing  # it holds the weights, which the client has
    return members


class SpreadForest(Spread):
    def _new_members(
        self: Any, X: Matrix, y: Array, weights: Array | None, seeds: list[int], kept: list[Any]
    ) -> list[Any]:
        progress, forest, members = self._progress(len(seeds), "trees"), self._unwatched(), list[Any]()
        vars(forest).pop("estimators_", None)
        drawing = self._drawing_of(len(y), weights)
        batches = np.array_split(seeds, _n_batches(len(seeds))) if seeds else []
        for batch in _spread(_grow, Parcel(forest, X, y, weights), batches):
            if not members:
                require_memory(
                    batch[0].tree_.nbytes * (len(seeds) - len(batch)), "The forest", "Lower n_estimators."
                )
            for member in batch:
                member._drawing = drawing
                members.append(member)
                if progress.step(lambda: {"estimators_": kept + members}):
                    return members
        return members


def _train(parcel: Parcel, machines: Array) -> Result:
    """The coefficients are only those of these machines' sides, one after another."""
    model, (X, task, weights) = parcel.model, parcel.data
    gram = parcel.cached("gram", None, lambda: model._gram(X, task.ids, weights))
    result = train(task, gram, machines)
    sides = [
        result.coefficients[:, :, slot, start:stop]
        for start, stop, slot in task.sides[machines].reshape(-1, 3)
    ]
    return Result(np.concatenate(sides, axis=2), result.reports[:, :, machines], result.sigmoids[machines])


class SpreadMachines(Spread):
    def _train(self, task: Task, gram: Gram, X: Matrix, data: Labelled) -> Result:
        result = train(task, gram, np.empty(0, np.intp))
        order, n = np.argsort(-task.sizes, kind="stable"), _n_batches(len(task.sides))
        batches = [order[first::n] for first in range(n)]
        parcel = Parcel(
            self._unwatched(), X, replace(task, progress=UNWATCHED), data.sample_weights[task.ids]
        )
        for part, machines in zip(_spread(_train, parcel, batches), batches, strict=True):
            result.reports[:, :, machines], result.sigmoids[machines], at = part.reports, part.sigmoids, 0
            for start, stop, slot in task.sides[machines].reshape(-1, 3):
                result.coefficients[:, :, slot, start:stop] = part.coefficients[:, :, at : at + stop - start]
                at += stop - start
            if any(task.progress.step() for _ in machines):
                break
        return result


class RandomForestClassifier(SpreadForest, ensemble.RandomForestClassifier):
    """`fastml.ensemble.RandomForestClassifier`, with its parameters and attributes, grown on the workers."""


class RandomForestRegressor(SpreadForest, ensemble.RandomForestRegressor):
    """`fastml.ensemble.RandomForestRegressor`, with its parameters and attributes, grown on the workers."""


class ExtraTreesClassifier(SpreadForest, ensemble.ExtraTreesClassifier):
    """`fastml.ensemble.ExtraTreesClassifier`, with its parameters and attributes, grown on the workers."""


class ExtraTreesRegressor(SpreadForest, ensemble.ExtraTreesRegressor):
    """`fastml.ensemble.ExtraTreesRegressor`, with its parameters and attributes, grown on the workers."""


class SVC(SpreadMachines, svm.SVC):
    """`fastml.svm.SVC`, with its parameters and attributes, and its class pairs trained on the workers."""


class NuSVC(SpreadMachines, svm.NuSVC):
    """`fastml.svm.NuSVC`, with its parameters and attributes, and its class pairs trained on the workers."""
