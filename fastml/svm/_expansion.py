"""Evaluates fitted machines: sums of kernel entries over the support vectors, one sum per output."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._moments.products import linear_scores
from fastml._native import smo, voting
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml.svm._given import KernelMatrix
from fastml.svm._kernels import Formula, Kernel, compiled_kernel, lookup_kernel, suits_single
from fastml.svm._layout import SHORT_NORM, Table

SLAB_BYTES = 1 << 24  # of queries or of outputs, in hand at once
SMALL_MODEL = 4096  # values in all support vectors; smaller models always use double precision
PROBE_ROWS = 64  # support vectors on which the two precisions are compared
VALUE_SAFETY, SIGN_SAFETY = 3, 16  # multiples of the largest error that the probe finds
USUAL_QUANTILE, USUAL_NORM = 0.95, 8.0  # queries far beyond the usual norms use double precision

# Rounding a row to multiples of a step moves an RBF entry by at most this many steps, as a standard
# deviation: the kernel's steepest slope, over sqrt(12).
RBF_ROUNDING = math.sqrt(math.log(2) / math.e / 12)
ROUGH_DEVIATIONS, ROUGH_SAFETY = 8, 4  # the margin covers so many of those, and of the probe's largest error
ROUGH_SHARE = 0.05  # of a typical output; a wider margin would leave too many rows undecided
SHORT_HEADROOM = 1.1  # for queries longer than any support vector


def evaluator(ids: Array, coefficients: Array, outputs: Array, intercepts: Array) -> smo.Evaluator:
    """Term [slot, v] adds coefficients[slot, v] * K(ids[v], query) to outputs[slot, v]."""
    n_slots, n = coefficients.shape
    n_chunks = -(-n // smo.CHUNK_ROWS)
    present = np.zeros((n_slots, n_chunks * smo.CHUNK_ROWS), bool)
    present[:, :n] = coefficients != 0
    chunks, slots, rows = present.reshape(n_slots, n_chunks, smo.CHUNK_ROWS).swapaxes(0, 1).nonzero()
    terms = slots, chunks * smo.CHUNK_ROWS + rows
    targets = outputs[terms]
    ends = np.flatnonzero(np.diff(chunks * len(intercepts) + targets, append=-1))
    runs = np.zeros((len(ends) + 1, 2), np.intp)
    runs[1:, 0], runs[1:, 1] = targets[ends], ends + 1
    first_run = np.searchsorted(chunks[ends], np.arange(n_chunks + 1))
    return smo.Evaluator(ids, first_run, runs, rows.astype(np.int32), coefficients[terms], intercepts)


class Expansion(ABC):
    """Outputs in double precision. Subclasses supply `exact`, and may add a faster `screen`."""

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.no_margins = self.margins = np.zeros(n_outputs)  # bounds on the errors of `screen`
        self.screen_gives_values = False  # whether its errors are small beside tol

    @abstractmethod
    def exact(self, X: Matrix) -> Array: ...

    def screen(self, X: Matrix) -> Array:
        """The outputs to within `margins`, or NaN."""
        return self.exact(X)

    def values(self, X: Matrix) -> Array:
        """[row, output], each with the sign that double precision gives it."""
        require_memory(8 * X.shape[0] * self.n_outputs, "The decision values")
        return self.by_slabs(X, self.slab_values)

    def winners(self, X: Matrix, n_classes: int) -> Array:
        """Each row's class by one-vs-one voting on the outputs."""
        return self.by_slabs(X, self.slab_winners, n_classes)

    def by_slabs(self, X: Matrix, function: Callable[..., Array], *arguments: Any) -> Array:
        n = X.shape[0]
        step = max(64, SLAB_BYTES // (8 * max(self.n_outputs, self.row_values(X))))
        if n <= step:
            return function(X, *arguments)
        return np.concatenate([function(X[first : first + step], *arguments) for first in range(0, n, step)])

    def row_values(self, X: Matrix) -> int:
        """Numbers per row in the working copy of X."""
        return 1

    def slab_values(self, X: Matrix) -> Array:
        if not self.screen_gives_values:
            return self.exact(X)
        values = self.screen(X)
        sure = np.abs(values) > self.margins
        if not sure.all():
            rows = np.flatnonzero(~sure.all(axis=1))
            values[rows] = self.exact(X[rows])
        return values

    def slab_winners(self, X: Matrix, n_classes: int) -> Array:
        classes = voting.winners(self.screen(X), self.margins, n_classes)
        if classes.min() < 0:
            rows = np.flatnonzero(classes < 0)
            classes[rows] = voting.winners(self.exact(X[rows]), self.no_margins, n_classes)
        return classes


def finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("The decision values are not finite: X has values too large for this model.")
    return values


class LinearExpansion(Expansion):
    """With the linear kernel, the support vectors of each output add up to one row of weights."""

    def __init__(self, weights: Array, intercepts: Array) -> None:
        super().__init__(len(intercepts))
        self.weights, self.intercepts = np.ascontiguousarray(weights), intercepts

    def exact(self, X: Matrix) -> Array:
        return finite(linear_scores(X, self.weights, self.intercepts))


class PrecomputedExpansion(Expansion):
    """Each query is its row of kernel entries, of which the support vectors read the columns `ids`."""

    def __init__(self, terms: smo.Evaluator, n_outputs: int, ids: Array) -> None:
        super().__init__(n_outputs)
        self.terms, self.first, self.last = terms, ids.min(initial=0), ids.max(initial=0)

    def row_values(self, X: Matrix) -> int:
        return X.shape[1] if isinstance(X, KernelMatrix) else 1

    def exact(self, X: Matrix) -> Array:
        X = X[:]  # which computes a KernelMatrix
        if self.first < 0 or self.last >= X.shape[1]:
            raise ValueError(f"support_ points outside the {X.shape[1]} columns of the kernel matrix.")
        return finite(self.terms(lookup_kernel(X), len(X), thread_count()))


class CompiledExpansion(Expansion):
    """With an `@njit` kernel."""

    def __init__(self, terms: smo.Evaluator, n_outputs: int, function: Any, vectors: Array) -> None:
        super().__init__(n_outputs)
        self.terms, self.function, self.vectors = terms, function, vectors

    def exact(self, X: Matrix) -> Array:
        return finite(self.terms(compiled_kernel(self.function, self.vectors, X), len(X), thread_count()))


class KernelExpansion(Expansion):
    """With a built-in kernel.

    Single precision serves as far as a probe shows it to be safe. Votes on wide rows start with 16-bit
    integers. Each precision passes on the rows that it cannot decide.
    """

    def __init__(
        self,
        terms: smo.Evaluator,
        n_outputs: int,
        kernel: Kernel,
        coefficients: Array,
        outputs: Array,
        tol: float,
    ) -> None:
        super().__init__(n_outputs)
        self.terms, self.kernel, self.layout = terms, kernel, kernel.layout
        self.exact_vectors = self.layout.exact_table(self.layout.X)
        self.reach = -1.0  # the largest half norm of a query that single precision may serve
        self.step = 0.0  # of the 16-bit rows, if they serve
        if math.prod(self.layout.X.shape) > SMALL_MODEL:
            self.fast_vectors = kernel.fast_table(self.layout.X)
            sample = self._try_single(np.abs(coefficients).max(axis=0), tol)
            if sample is not None and kernel.name == "rbf" and self.layout.suits_shorts:
                squares = np.bincount(outputs.ravel(), np.square(coefficients).ravel(), n_outputs)
                self._try_shorts(sample, np.sqrt(squares))

    def _try_single(self, sizes: Array, tol: float) -> Matrix | None:
        """Measures the errors on some support vectors, and returns those unless the range forbids it."""
        half_norms, rbf = self.fast_vectors.half_norms, self.kernel.name == "rbf"
        order = np.argsort(half_norms, kind="stable")
        reach = max(2 * float(half_norms[order[int(USUAL_QUANTILE * (len(order) - 1))]]), USUAL_NORM * rbf)
        magnitude, roundoff = self.kernel.error_model(
            half_norms.clip(max=2 * reach if rbf else np.inf), reach
        )
        if not (half_norms.max() < 1e30 and suits_single(magnitude.max(), roundoff.max())):
            return None
        order = order[half_norms[order] <= reach]
        places = np.sqrt(np.linspace(0, 1, min(PROBE_ROWS, len(order))))  # denser among the large norms
        sample = self.layout.X[order[(places * (len(order) - 1)).astype(np.intp)]]
        self.reach = reach
        errors = np.abs(self.screen(sample) - self.exact(sample)).max(axis=0)
        errors = np.maximum(errors, (sizes * roundoff).max() / VALUE_SAFETY)
        self.margins = SIGN_SAFETY * errors
        self.screen_gives_values = bool(VALUE_SAFETY * errors.max() <= tol / 10)
        return sample

    def _try_shorts(self, sample: Array, coefficient_norms: Array) -> None:
        longest = SHORT_HEADROOM * math.sqrt(2 * self.fast_vectors.half_norms.max())
        if not longest > 1e-6:
            return
        self.step = longest / SHORT_NORM / self.kernel.scale
        self.short_vectors = self.layout.short_table(self.layout.X, self.kernel.scale, self.step)[0]
        values = self.screen(sample)
        deviations = RBF_ROUNDING * self.short_vectors.step * coefficient_norms
        errors = np.abs(self._rough_screen(sample) - values).max(axis=0)
        self.rough_margins = self.margins + np.maximum(ROUGH_DEVIATIONS * deviations, ROUGH_SAFETY * errors)
        if not self.rough_margins.mean() < ROUGH_SHARE * np.abs(values).mean():
            self.step = 0.0

    def row_values(self, X: Matrix) -> int:
        if self.layout.sparse and issparse(X):
            return X.nnz // X.shape[0] + len(self.layout.centre_values)
        return X.shape[1]

    def _evaluate(self, formula: Formula, vectors: Table, queries: Table, n_queries: int) -> Array:
        return self.terms(smo.BoundKernel(formula, vectors, queries), n_queries, thread_count())

    def exact(self, X: Matrix) -> Array:
        count("exact_queries", X.shape[0])
        return finite(
            self._evaluate(self.kernel.exact, self.exact_vectors, self.layout.exact_table(X), X.shape[0])
        )

    def screen(self, X: Matrix) -> Array:
        if self.reach < 0:
            return self.exact(X)
        queries = self.kernel.fast_table(X)
        values = self._evaluate(self.kernel.fast, self.fast_vectors, queries, X.shape[0])
        values[queries.half_norms > self.reach] = np.nan
        return values

    def _rough_screen(self, X: Matrix) -> Array:
        queries, sizes = self.layout.short_table(X, self.kernel.scale, self.step)
        values = self._evaluate(self.kernel.fast, self.short_vectors, queries, X.shape[0])
        values[sizes[:, 0] > SHORT_NORM] = np.nan
        return values

    def slab_winners(self, X: Matrix, n_classes: int) -> Array:
        if not self.step:
            return super().slab_winners(X, n_classes)
        classes = voting.winners(self._rough_screen(X), self.rough_margins, n_classes)
        if len(rows := np.flatnonzero(classes < 0)):
            count("rescreened_queries", len(rows))
            classes[rows] = super().slab_winners(X[rows], n_classes)
        return classes
