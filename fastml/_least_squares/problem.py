"""A least-squares problem, the passes over its rows, and its solution."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastml._moments import Form, Moments, moments
from fastml._moments.products import linear_scores
from fastml._moments.rows import kept_rows
from fastml._native.residuals import residual_sums
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.formats import dense
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

Result = TypeVar("Result")

CHUNK_VALUES = 1 << 17  # of the arrays that NumPy makes for a chunk of rows: about the size of L2
FEWEST_CHUNK_ROWS = 256
FAR = 8  # deviations from the origin, at which a sparse column is worth centring
NARROW = 64  # up to this many columns, the d x d system is cheap however few the rows


@dataclass
class Solution:
    coef: Array  # targets x columns
    intercept: Array
    method: str
    rank: int | None = None
    root: Array | None = None  # a matrix with the singular values of the centred, weighted X
    residual_squares: Array | None = None
    iterations: Array | None = None
    variances: Array | None = None  # of the coefficients and then the intercept, for noise of variance 1


def map_chunks(task: Callable[[slice], Result], n_rows: int, row_values: int) -> list[Result]:
    """task(rows) for consecutive chunks, on all threads."""
    chunks = slices(n_rows, row_values, max(CHUNK_VALUES, FEWEST_CHUNK_ROWS * row_values))
    return map_slices(task, chunks, thread_count())


@dataclass
class Problem:
    """X is a checked dense or CSR matrix, which may be `in_place`. Y is C-ordered, with a column per target."""

    X: Matrix
    Y: Array
    weights: Array | None
    fit_intercept: bool
    is_explicit: ClassVar[bool] = True  # otherwise X and Y are empty, and only `map_blocks` reaches the rows

    @property
    def n_given(self) -> int:
        """Rows of any weight."""
        return len(self.Y)

    @property
    def total_weight(self) -> float:
        return len(self.Y) if self.weights is None else float(self.weights.sum())

    @property
    def n_columns(self) -> int:
        return self.X.shape[1]

    @property
    def n_rows(self) -> int:
        """Of positive weight."""
        return len(self.Y) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def is_wide(self) -> bool:
        return self.is_explicit and self.n_columns > NARROW and self.n_columns >= self.n_rows

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    def take(self, rows: Any) -> "Problem":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], Y=self.Y[rows], weights=weights)

    def without_idle_rows(self) -> "Problem":
        if self.weights is None or self.weights.all():
            return self
        kept = self.weights > 0
        return replace(self, X=kept_rows(self.X, kept), Y=self.Y[kept], weights=self.weights[kept])

    def map_blocks(self, task: Callable[["Problem"], Result]) -> Iterable[Result]:
        """Applies `task` to explicit problems that together hold the rows."""
        return [task(self)]

    def moments(self, form: Form) -> Moments:
        """Of X and then Y: about their mean, or about 0 without an intercept."""
        parts = self.map_blocks(lambda block: moments(block.X, block.weights, block.Y, form=form))
        summary = reduce(Moments.merge, parts)
        return summary if self.fit_intercept else summary.about_zero()

    def precise_residuals(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Per target, [X 1]'Wr and r'Wr, computed in twice the precision and then rounded."""
        count("refinement rows", self.n_given)
        both = np.empty((len(coef), coef.shape[1] + 1))
        both[:, :-1], both[:, -1] = coef, intercept
        first, *others = self.map_blocks(lambda b: residual_sums(b.X, b.Y, b.weights, both, thread_count()))
        (high, low), squares = first
        for (other_high, other_low), other_squares in others:
            total = high + other_high
            share = total - high
            low = low + other_low + ((high - (total - share)) + (other_high - share))
            high, squares = total, squares + other_squares
        return high + low, squares

    def squared_errors(self, coef: Array, of_targets: bool = False) -> Array:
        """The weighted squares of X @ coef.T, less Y if `of_targets`, about their mean if there is an intercept."""

        def of_block(block: Problem) -> Moments:
            errors = linear_scores(block.X, coef)
            if of_targets:
                errors -= block.Y
            return moments(errors, block.weights, form="diagonal")

        summary = reduce(Moments.merge, self.map_blocks(of_block))
        return (summary if self.fit_intercept else summary.about_zero()).squares

    def centred(self, summary: Moments, columns: slice | Array = slice(None)) -> Array:
        """A dense copy of these columns of X, centred and multiplied by the roots of the weights."""
        origin, offset = (part[: self.n_columns][columns] for part in (summary.origin, summary.offset))
        require_memory(8 * len(self.Y) * len(origin), "A centred copy of X")
        X = dense(self.X[:, columns]) - origin
        X -= offset
        if self.weights is not None:
            X *= np.sqrt(self.weights)[:, None]
        return X

    def near_origin(self, summary: Moments) -> tuple[Matrix, Array]:
        """A sparse X in float64 with its distant columns centred, and the mean that is left in the others.

        Only a column without zeros can lie far from the origin, and centring it fills nothing in.
        """
        X, d = self.X.astype(np.float64, copy=False), self.n_columns
        full = summary.weight * summary.mean[:d] ** 2 > FAR**2 * summary.squares[:d]
        if full.any():
            full &= np.bincount(X.indices, minlength=d) == X.shape[0]
            X = X.copy()
            X.data -= (summary.origin[:d] * full)[X.indices]
            X.data -= (summary.offset[:d] * full)[X.indices]
        return X, summary.mean[:d] * ~full


def intercepts(summary: Moments, coef: Array) -> Array:
    """Those that put each fit through the mean."""
    mean, d = summary.mean, coef.shape[-1]
    return mean[d:] - coef @ mean[:d]
