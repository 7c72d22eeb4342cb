"""Evaluates fitted machines: sums of kernel entries over the support vectors, one sum per output."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastml._native import smo, voting
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml.svm._kernels import Kernel, compiled_kernel, lookup_kernel, suits_single
from fastml.svm._linear_solvers import design

SLAB_BYTES = 1 << 24  # of queries or of outputs, in hand at once
SMALL_MODEL = 4096  # values in all support vectors; smaller models always use double precision
PROBE_ROWS = 64  # support vectors on which the two precisions are compared
VALUE_SAFETY, SIGN_SAFETY = 3, 16  # multiples of the largest error that the probe finds
USUAL_QUANTILE, USUAL_NORM = 0.95, 8.0  # queries far beyond the usual norms use double precision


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


class Expansion:
    """Outputs in double precision. Subclasses supply `exact`, and may add a faster `screen`."""

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.no_margins = self.margins = np.zeros(n_outputs)  # bounds on the errors of `screen`
        self.screen_gives_values = False  # whether its errors are small beside tol

    def exact(self, X: Matrix) -> Array:
        raise NotImplementedError

    def screen(self, X: Matrix) -> Array:
        """The outputs to within `margins`, or NaN."""
        return self.exact(X)

    def values(self, X: Matrix) -> Array:
        """[row, output], each with the sign that double precision gives it."""
        require_memory(8 * X.shape[0] * self.n_outputs, "The decision values")
        return self.by_slabs(X, self.slab_values)

    def winners(self, X: Matrix, n_classes: int) -> Array:
        """Each row's class by one-vs-one voting on the outputs."""
        return self.by_slabs(X, self._slab_winners, n_classes)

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

    def _slab_winners(self, X: Matrix, n_classes: int) -> Array:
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
        self.weights = np.ascontiguousarray(np.column_stack([weights, intercepts]))

    def exact(self, X: Matrix) -> Array:
        return finite(design(X, 1.0).scores(self.weights, thread_count()))


class PrecomputedExpansion(Expansion):
    """Each query is its row of kernel entries, of which the support vectors read the columns `ids`."""

    def __init__(self, terms: smo.Evaluator, n_outputs: int, ids: Array) -> None:
        super().__init__(n_outputs)
        self.terms, self.first, self.last = terms, ids.min(initial=0), ids.max(initial=0)

    def exact(self, X: Matrix) -> Array:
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
    """With a built-in kernel. Single precision serves as far as a probe shows it to be safe."""

    def __init__(
        self, terms: smo.Evaluator, n_outputs: int, kernel: Kernel, coefficients: Array, tol: float
    ) -> None:
        super().__init__(n_outputs)
        vectors = kernel.layout.X
        self.terms, self.kernel = terms, kernel
        self.fast_vectors, self.exact_vectors = kernel.tables(vectors)
        self.reach = -1.0  # the largest half norm of a query that single precision may serve
        if vectors.shape[0] * vectors.shape[1] > SMALL_MODEL:
            self._probe(vectors, np.abs(coefficients).max(axis=0), tol)

    def _probe(self, vectors: Matrix, sizes: Array, tol: float) -> None:
        half_norms = self.fast_vectors.half_norms
        assert half_norms is not None
        order = np.argsort(half_norms, kind="stable")
        reach = 2 * float(half_norms[order[int(USUAL_QUANTILE * (len(order) - 1))]])
        reach = max(reach, USUAL_NORM) if self.kernel.name == "rbf" else reach
        nearby = np.minimum(half_norms, 2 * reach) if self.kernel.name == "rbf" else half_norms
        magnitude, roundoff = self.kernel.error_model(nearby, reach)
        if not (half_norms.max() < 1e30 and suits_single(magnitude.max(), roundoff.max())):
            return
        order = order[half_norms[order] <= reach]
        places = np.sqrt(np.linspace(0, 1, min(PROBE_ROWS, len(order))))  # denser among the large norms
        sample = vectors[order[(places * (len(order) - 1)).astype(np.intp)]]
        self.reach = reach
        errors = np.abs(self.screen(sample) - self.exact(sample)).max(axis=0)
        errors = np.maximum(errors, (sizes * roundoff).max() / VALUE_SAFETY)
        self.margins = SIGN_SAFETY * errors
        self.screen_gives_values = bool(VALUE_SAFETY * errors.max() <= tol / 10)

    def row_values(self, X: Matrix) -> int:
        layout = self.kernel.layout
        return (
            2 * (X.nnz // X.shape[0] + len(layout.centre_values))
            if layout.sparse and issparse(X)
            else X.shape[1]
        )

    def exact(self, X: Matrix) -> Array:
        count("exact_queries", X.shape[0])
        kernel = smo.BoundKernel(self.kernel.exact, self.exact_vectors, self.kernel.tables(X)[1])
        return finite(self.terms(kernel, X.shape[0], thread_count()))

    def screen(self, X: Matrix) -> Array:
        if self.reach < 0:
            return self.exact(X)
        queries = self.kernel.tables(X)[0]
        assert queries.half_norms is not None
        values = self.terms(
            smo.BoundKernel(self.kernel.fast, self.fast_vectors, queries), X.shape[0], thread_count()
        )
        values[queries.half_norms > self.reach] = np.nan
        return values
