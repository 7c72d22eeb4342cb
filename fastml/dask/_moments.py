"""The models that are functions of merged moments."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, Self, TypeVar

import numpy as np

from fastml import decomposition, linear_model, naive_bayes
from fastml._least_squares.problem import Problem
from fastml._moments import Form, Moments, class_moments, moments
from fastml._runtime.targets import positions_among, streamed_classes
from fastml._runtime.types import Array, Data
from fastml.dask._estimator import Distributed, sharded
from fastml.dask._shards import Block, Shards
from fastml.decomposition._spectrum import refuse_underflow, spectrum_of

Result = TypeVar("Result")


def merged_moments(shards: Shards, form: Form) -> Moments:
    parts = shards.weighty().map(lambda block: moments(block.X, block.weights, form=form), 8 * shards.d**2)
    return reduce(Moments.merge, parts)


class ShardedProblem(Problem):
    is_explicit = False

    def __init__(self, estimator: Any, X: Data, y: Data, sample_weight: Data) -> None:
        self.shards = Shards(estimator, X, y, sample_weight, target="numbers").weighty()
        shape = self.shards.outlines[0].target_shape
        self.flat = not shape
        super().__init__(
            self.shards.no_rows, np.empty((0, *(shape or (1,)))), None, bool(estimator.fit_intercept)
        )

    @property
    def n_given(self) -> int:
        return self.shards.n

    @property
    def n_rows(self) -> int:
        return self.shards.n_positive

    @property
    def total_weight(self) -> float:
        return self.shards.weight

    def map_blocks(self, task: Callable[[Problem], Result]) -> Iterable[Result]:
        intercept = self.fit_intercept
        return self.shards.map(
            lambda block: task(Problem(block.X, block.y.reshape(len(block.X), -1), block.weights, intercept)),
            8 * (self.n_columns + self.Y.shape[1]) ** 2,
        )


class LinearRegression(Distributed, linear_model.LinearRegression):
    """`fastml.linear_model.LinearRegression` for Dask collections, with the same parameters and attributes."""

    @sharded
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit in one pass over the blocks, or in a few if the columns are nearly dependent."""
        problem = ShardedProblem(self, X, y, sample_weight)
        return self._fit(problem, problem.flat)


class Ridge(Distributed, linear_model.Ridge):
    """`fastml.linear_model.Ridge` for Dask collections, with the same parameters and attributes."""

    @sharded
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit in one pass over the blocks, or in a few if the columns are nearly dependent."""
        problem = ShardedProblem(self, X, y, sample_weight)
        return self._fit(problem, problem.flat)


class PCA(Distributed, decomposition.PCA):
    """`fastml.decomposition.PCA` for Dask collections, with the same parameters and attributes. It is exact."""

    @sharded
    def fit(self, X: Data, y: Data = None) -> Self:
        """Fit in one pass over the blocks, or in two if the scatter does not resolve the components."""
        shards = Shards(self, X)
        k, summary = self._n_needed(shards.n, shards.d), merged_moments(shards, "full")
        refuse_underflow(summary, lambda: shards.largest)
        return self._adopt(spectrum_of(summary, k, partial(merged_moments, shards, "factor")), shards.dtype)


def _class_moments(classes: Array, block: Block) -> list[Moments]:
    return class_moments(block.X, block.labels(classes), len(classes), block.weights, form="diagonal")


def _merge_classes(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return list(map(Moments.merge, first, second))


class GaussianNB(Distributed, naive_bayes.GaussianNB):
    """`fastml.naive_bayes.GaussianNB` for Dask collections, with the same parameters and attributes."""

    @sharded
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit in one pass over the blocks."""
        shards = Shards(self, X, y, sample_weight, target="labels")
        self.classes_ = shards.classes()[0]
        self._fit_moments(self._gather(shards))
        return self

    @sharded
    def partial_fit(self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None) -> Self:
        """Add the rows of a collection. The first call must list the `classes`."""
        first, self.classes_ = not hasattr(self, "classes_"), streamed_classes(self, classes)
        shards = Shards(self, X, y, sample_weight, target="labels", reset=first)
        positions_among(self.classes_, shards.classes()[0], "y")
        batch = self._gather(shards)
        self._fit_moments(batch if first else _merge_classes(self._moments, batch))
        return self

    def _gather(self, shards: Shards) -> list[Moments]:
        parts = shards.weighty().map(
            partial(_class_moments, self.classes_), 24 * len(self.classes_) * shards.d
        )
        return reduce(_merge_classes, parts)
