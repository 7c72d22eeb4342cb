"""Dask arrays and frames as checked blocks of rows, which stay on the workers."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeVar

import cloudpickle
import dask
import numpy as np
from distributed import Client
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from fastml._runtime.inputs import check_matrix, largest_magnitude
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.types import Array, Data
from fastml.dask._workers import Crew, Resident, current_client, run_pickled

Result = TypeVar("Result")
Target = Literal["labels", "numbers", None]

WAVE_BYTES = 1 << 28  # of results that the client holds at once


def is_lazy(data: Data) -> bool:
    return bool(dask.is_dask_collection(data))


def in_memory(data: Data) -> Data:
    return data.compute() if is_lazy(data) else data


def row_parts(data: Data) -> list[Any]:
    """The blocks of whole rows of a Dask array, frame or series, as delayed values."""
    if not hasattr(data, "chunks"):
        return list(data.to_delayed())
    if data.ndim == 2 and data.numblocks[1] > 1:
        data = data.rechunk({1: -1})
    return list(data.to_delayed().ravel())


def check_table(X: Data) -> None:
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, rows and columns; got {X.ndim}.")


def n_rows_of(part: Data) -> int:
    return int(part.shape[0])


def _persisted(client: Client, data: Data) -> tuple[list[Any], Array]:
    """Futures of the blocks, and the row at which each starts, followed by the number of rows."""
    parts = client.compute(row_parts(data))
    known = hasattr(data, "chunks") and not np.isnan(data.shape[0])
    lengths = data.chunks[0] if known else client.gather(client.map(n_rows_of, parts))
    return parts, np.cumsum([0, *lengths])


def _aligned(client: Client, data: Data, edges: Array, name: str) -> Callable[[int, int], Any]:
    """A function from a range of rows to the (part, start, stop) that hold it. Frames go by position."""
    if data is None or isinstance(data, Real):
        return lambda start, stop: data
    if is_lazy(data):
        parts, own = _persisted(client, data)
    else:
        parts, data = None, np.asanyarray(data)
        own = np.array([0, len(data) if data.ndim else 1])
    if own[-1] != edges[-1]:
        raise ValueError(f"X and {name} have inconsistent numbers of samples: [{edges[-1]}, {own[-1]}].")

    def pieces(start: int, stop: int) -> list[list[Any]]:
        if parts is None:
            return [[data[start:stop], 0, stop - start]]
        overlapping = range(own.searchsorted(start, "right") - 1, own.searchsorted(stop))
        return [[parts[i], max(start - own[i], 0), stop - own[i]] for i in overlapping if own[i] < own[i + 1]]

    return pieces


def _joined(pieces: Any) -> Any:
    if not isinstance(pieces, list):
        return pieces
    arrays = [np.asanyarray(part)[start:stop] for part, start, stop in pieces]
    return np.ma.concatenate(arrays) if any(map(np.ma.is_masked, arrays)) else np.concatenate(arrays)


class Block(Resident):
    """Checked rows. `start` is the position of the first, `index` that of the block, and `share` its part of all."""

    def __init__(
        self,
        estimator: Any,
        target: Target,
        allow_nan: bool,
        n_all: int,
        index: int,
        start: int,
        X: Data,
        y: Any,
        weights: Any,
    ) -> None:
        if issparse(X):
            raise TypeError("fastml.dask takes dense blocks; X has sparse ones.")
        self.index, self.start, self.share = index, start, n_rows_of(X) / n_all
        self.X = check_matrix(X, estimator=estimator, allow_nan=allow_nan)
        n, weights, numeric = len(self.X), _joined(weights), target == "numbers"
        idle = weights is not None and np.shape(weights) in ((), (n,)) and not np.any(weights)
        self.weights = np.zeros(n) if idle else check_weights(weights, n)
        self.y: Any = None
        self.classes: Any = None
        if target:
            self.y = check_target(estimator, _joined(y), n, numeric=numeric, multi_output=numeric)
        if target == "labels":
            self.classes, self.y = encode_labels(self.y)

    def labels(self, classes: Array) -> Array:
        """Each row's position among the classes of all blocks."""
        return classes.searchsorted(self.classes)[self.y]


class Outline(NamedTuple):
    """What the client knows of a block."""

    n_positive: int  # rows of positive weight
    weight: float
    no_rows: Array  # X[:0]
    largest: float
    target_shape: tuple[int, ...]
    classes: Array
    class_totals: Array | None


def _outline(block: Block) -> Outline:
    n, weights = len(block.X), block.weights
    return Outline(
        n if weights is None else int(np.count_nonzero(weights)),
        n if weights is None else float(weights.sum()),
        block.X[:0].copy(),
        largest_magnitude(block.X),
        np.shape(block.y)[1:],
        block.classes,
        None if block.classes is None else np.bincount(block.y, weights),
    )


class Shards:
    """The arguments of a fit, block by block. Blocks without rows are dropped.

    Results are combined in the order of the blocks, so they do not depend on which worker holds which.
    With `reset`, the estimator learns the columns of X. Otherwise they must be those that it knows.
    """

    def __init__(
        self,
        estimator: Any,
        X: Data,
        y: Data = None,
        sample_weight: Data = None,
        *,
        target: Target = None,
        reset: bool = True,
        allow_nan: bool = False,
    ) -> None:
        check_table(X)
        self.crew = Crew(current_client())
        self._submit(
            partial(Block, type(estimator)(), target, allow_nan), X, y if target else None, sample_weight
        )
        self.outlines = self.crew.client.gather(self.crew.client.map(_outline, self.blocks))
        self.no_rows = np.concatenate([each.no_rows for each in self.outlines])
        self.d, self.dtype = self.no_rows.shape[1], self.no_rows.dtype
        self.n_positive = sum(each.n_positive for each in self.outlines)
        self.weight = sum(each.weight for each in self.outlines)
        self.largest = max(each.largest for each in self.outlines)
        if not self.n_positive:
            raise ValueError("Every weight in sample_weight is zero.")
        columns = X._meta if hasattr(X, "columns") else self.no_rows
        validate_data(estimator, columns, reset=reset, skip_check_array=True)

    def _submit(self, make: Callable[..., Block], X: Data, y: Data, sample_weight: Data) -> None:
        client = self.crew.client
        parts, edges = _persisted(client, X)
        targets = _aligned(client, y, edges, "y")
        weights = _aligned(client, sample_weight, edges, "sample_weight")
        self.n, filled = int(edges[-1]), np.flatnonzero(np.diff(edges))
        if not self.n:
            raise ValueError("X has no rows.")
        starts, stops = edges[filled].tolist(), edges[filled + 1].tolist()
        self.blocks = client.map(
            partial(run_pickled, cloudpickle.dumps(make), self.n),
            range(len(filled)),
            starts,
            [parts[i] for i in filled],
            list(map(targets, starts, stops)),
            list(map(weights, starts, stops)),
            key="fastml-block",
            pure=False,
        )

    def only(self, kept: Iterable[Any]) -> "Shards":
        """The blocks with a true flag. The figures stay those of all."""
        subset = copy.copy(self)
        subset.blocks = [block for block, keep in zip(self.blocks, kept, strict=True) if keep]
        return subset

    def weighty(self) -> "Shards":
        return self.only(each.n_positive for each in self.outlines)

    def map(self, task: Callable[[Block], Result], n_bytes: float = 1) -> Iterator[Result]:
        """task(block) for each block. `n_bytes` is the size of one result, if that may be large."""
        step = max(2, int(WAVE_BYTES // n_bytes))
        for first in range(0, len(self.blocks), step):
            yield from self.crew.run(task, self.blocks[first : first + step])

    def sum(self, task: Callable[[Block], Any], n_bytes: float = 1) -> Any:
        return reduce(operator.add, self.map(task, n_bytes))

    def classes(self) -> tuple[Array, Array]:
        """The sorted classes of all blocks, and the total weight of each."""
        classes, positions = encode_labels(np.concatenate([each.classes for each in self.outlines]))
        return classes, np.bincount(positions, np.concatenate([each.class_totals for each in self.outlines]))
