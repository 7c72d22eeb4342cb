"""k-means over blocks. The client runs Lloyd's loop, and each block sends the sums of its clusters.

A block caches its labels, its bounds and the centres that they hold for. They only spare it distances: its
answer is a function of the centres alone, so a block that was spilled or recomputed gives the same.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml import cluster
from fastml._distance.frame import safe_multiplier
from fastml._distance.points import Points
from fastml._native.centroids import Centroids
from fastml._runtime.memory import require_memory
from fastml._runtime.seeds import draw_rows
from fastml._runtime.types import Array, Data
from fastml.cluster._lloyd import LocalPartition, Outlier
from fastml.cluster._seeding import check_row_count, plus_plus
from fastml.dask._estimator import Distributed, sharded
from fastml.dask._shards import Block, Shards, is_lazy

SAMPLE_PER_CLUSTER = 32  # rows in each of the two samples for k-means++
LEAST_SAMPLE = 1024
SHIFT_SLACK = 1 + 1e-12


class Tracked(LocalPartition):
    """A block's partition, which knows the centres of its last pass."""

    centres: Array | None = None

    def follow(self, centres: Array) -> "Tracked":
        last, self.centres = self.centres, None
        if last is None or not np.array_equal(last, centres):
            self.assign(
                centres, None if last is None else SHIFT_SLACK * np.linalg.norm(centres - last, axis=1)
            )
            self.totals.lines[self.totals.sizes == 0] = 0
        self.centres = centres
        return self


class Space(NamedTuple):
    """The coordinates of the centres. Its methods run on the workers."""

    on_sphere: bool
    multiplier: float

    def all_points(self, block: Block) -> Points:
        return block.cached("points", self, lambda: Points.of(block.X, block.weights, *self))

    def points(self, block: Block) -> Points:
        return block.cached("directed points", self, self.all_points(block).with_direction)

    def partition(self, centres: Array, block: Block) -> Tracked:
        k = len(centres)
        return block.cached(
            "partition", (self, k), lambda: Tracked(self.points(block), k, block.share)
        ).follow(centres)

    def n_usable(self, block: Block) -> int:
        weights = self.points(block).weights
        return len(block.X) if weights is None else int(np.count_nonzero(weights))

    def cost(self, centres: Array, block: Block) -> float:
        """With the rows that have no direction."""
        return self.all_points(block).cost(centres, self.partition(centres, block).labels())

    def masses(self, centres: Array | None, block: Block) -> Array:
        """Each row's weight, times its squared distance to the nearest of any centres."""
        points = self.points(block)
        masses = np.ones(points.n)
        if centres is not None:
            points.cost(centres, self.partition(centres, block).labels(), masses)
        return masses if points.weights is None else masses * points.weights

    def draw(self, centres: Array | None, uniforms: list[Array], block: Block) -> Array:
        own = uniforms[block.index]
        return self.points(block).rows.read(
            draw_rows(self.masses(centres, block).cumsum(), len(block.X), own)
        )

    def lottery(self, k: int, seed: int, block: Block) -> tuple[Array, Array]:
        """The k rows that ring first on exponential clocks, whose rates are the weights, and their times."""
        with np.errstate(divide="ignore"):
            times = np.random.default_rng([seed, block.index]).exponential(size=len(block.X)) / self.masses(
                None, block
            )
        first = np.argpartition(times, min(k, len(times)) - 1)[:k]
        return times[first], self.points(block).rows.read(first)

    def farthest(self, centres: Array, most: int, block: Block) -> list[tuple[float, int, Array]]:
        """Squared distances, clusters and rows."""
        own = self.partition(centres, block)
        found = islice(own.farthest(centres), most)
        return [
            (square, own.labels()[twins[0]], own.points.rows.read(twins[:1])[0]) for square, twins in found
        ]

    def transfer(self, row: Array, block: Block) -> Array:
        """What the duplicates of `row` take from one cluster's totals, and bring to another's."""
        points = self.points(block)
        totals = Centroids(points.rows, points.weights, 2)
        totals.move(np.flatnonzero((points.rows.read(np.arange(points.n)) == row).all(axis=1)), 0, 1)
        return totals.lines


class ShardedPartition:
    """A Partition of all blocks. A refill changes only the client's totals, which the next pass replaces."""

    n_threads = 1

    def __init__(self, shards: Shards, space: Space, k: int) -> None:
        self.shards, self.space, self.k = shards, space, k
        self.totals = self._no_totals(k)

    def _no_totals(self, k: int) -> Centroids:
        return Centroids(Points.of(np.ones((1, self.shards.d)), None, self.space.on_sphere).rows, None, k)

    def assign(self, centres: Array, shifts: Array | None) -> bool:
        """If no row has moved then no centre will, which also ends the run."""
        space, self.centres = self.space, centres.copy()
        self.totals.lines[:] = 0
        for lines in self.shards.map(
            lambda b: space.partition(centres, b).totals.lines, self.totals.lines.nbytes
        ):
            self.totals.add(lines)
        return True

    def variance(self) -> float:
        space, total = self.space, self.totals.sums().sum(axis=0)
        mean = (total[:-1] / total[-1])[None]
        return self.shards.sum(lambda block: space.points(block).cost(mean, None)) / (
            total[-1] * self.shards.d
        )

    def cost(self, centres: Array) -> float:
        space, assigned = self.space, self.centres
        return self.shards.sum(lambda block: space.partition(assigned, block).cost(centres))

    def outliers(self, centres: Array) -> Iterator[Outlier]:
        """k of them are enough: each fills an empty cluster, or is all that its own has left."""
        found = chain.from_iterable(self.shards.map(partial(self.space.farthest, centres, self.k)))
        distinct = {
            (row + 0.0).tobytes(): (donor, row) for _, donor, row in sorted(found, key=lambda at: -at[0])
        }
        for donor, row in distinct.values():
            change = self._no_totals(2)
            for lines in self.shards.map(partial(self.space.transfer, row)):
                change.add(lines)
            yield Outlier(donor, int(change.sizes[1]), partial(self._move, change.lines, donor))

    def _move(self, change: Array, donor: int, target: int) -> None:
        lines = np.zeros_like(self.totals.lines)
        lines[[donor, target]] = change
        self.totals.add(lines)

    def labels(self) -> Array:
        space, assigned = self.space, self.centres
        require_memory(8 * self.shards.n, "labels_")
        return np.concatenate(list(self.shards.map(lambda block: space.partition(assigned, block).labels())))


def _sample(
    shards: Shards, space: Space, centres: Array | None, size: int, rng: np.random.RandomState
) -> tuple[Array, float]:
    """Rows drawn with replacement in proportion to `Space.masses`, and the total of those."""
    masses = np.array(list(shards.map(lambda block: space.masses(centres, block).sum())))
    if not (total := float(masses.sum())):
        return np.empty((0, shards.d)), total
    uniforms = [rng.random_sample(n) for n in rng.multinomial(size, masses / total)]
    return np.concatenate(list(shards.map(partial(space.draw, centres, uniforms)))), total


def sampled_plus_plus(shards: Shards, space: Space, k: int, rng: np.random.RandomState) -> Array:
    """k-means++ on two samples: one by weight, and one of the rows that the seeds of the first serve badly.

    The second finds clusters that are small but far. Weights of 1 / chance make both stand for the data.
    """
    size = max(LEAST_SAMPLE, SAMPLE_PER_CLUSTER * k)
    typical, weight = _sample(shards, space, None, size, rng)
    rough = typical[plus_plus(Points.of(typical, None, space.on_sphere), k, rng)]
    remote, cost = _sample(shards, space, rough, size, rng)
    if not cost:
        return rough
    both = np.concatenate([typical, remote])
    points, squares = Points.of(both, None, space.on_sphere), np.empty(len(both))
    points.cost(rough, points.labels(rough), squares)
    return both[plus_plus(Points(points.rows, 1 / (1 + squares / cost * weight)), k, rng)]


def random_rows(shards: Shards, space: Space, k: int, rng: np.random.RandomState) -> Array:
    """k rows, drawn by weight without replacement."""
    lottery = partial(space.lottery, k, rng.randint(2**31 - 1))
    times, rows = map(np.concatenate, zip(*shards.map(lottery), strict=True))
    return rows[times.argsort()[:k]]


def space_of(shards: Shards, on_sphere: bool = False) -> Space:
    return Space(on_sphere, 1.0 if on_sphere else safe_multiplier(np.array([[shards.largest]])))


class KMeans(Distributed, cluster.KMeans):
    """`fastml.cluster.KMeans` for Dask collections, with the same parameters and attributes.

    From the same centres it runs the same iterations. "k-means++" and a callable `init` work on a sample.
    """

    @sharded
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Cluster the rows X, in one pass over the blocks per iteration."""
        return self._fit_shards(Shards(self, X, None, sample_weight))

    def _fit_shards(self, shards: Shards) -> Self:
        space, k = space_of(shards, self.metric == "cosine"), self.n_clusters
        self._on_sphere, self._multiplier = space
        n_usable = shards.sum(space.n_usable) if space.on_sphere else shards.n_positive
        check_row_count(n_usable, shards.n, k)
        seed, split = partial(self._seed, shards, space), partial(ShardedPartition, shards, space, k)
        best = self._fit_starts(seed, split, shards.dtype)
        if n_usable < shards.n_positive:
            self.inertia_ = self._inertia(shards.sum(partial(space.cost, best.centres)))
        return self

    def _seed(self, shards: Shards, space: Space, rng: np.random.RandomState) -> Array:
        k = self.n_clusters
        given: Any = self.init
        if isinstance(given, str):
            return (random_rows if given == "random" else sampled_plus_plus)(shards, space, k, rng)
        if callable(given):
            sample = _sample(shards, space, None, max(LEAST_SAMPLE, SAMPLE_PER_CLUSTER * k), rng)[0]
            given = given(sample / space.multiplier, k, random_state=rng)
        return self._given_centres(given)

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Minus the inertia of the rows X."""
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        cost = partial(Space(self._on_sphere, self._multiplier).cost, self._fitted_centres())
        return -self._inertia(Shards(self, X, None, sample_weight, reset=False).sum(cost))
