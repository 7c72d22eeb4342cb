"""Computes moments from rows. The results have the same bits for any thread count and memory order."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastml._moments.summary import Form, Moments
from fastml._native import sparse_gram
from fastml._native.moments import accumulate
from fastml._runtime.counters import count
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

DENSE_ENOUGH = 0.2  # the share of stored values from which dense tiles outrun sparse products
SMALLEST_EIGENVALUE = 1e-6  # of a correlation matrix whose Cholesky factor is accurate enough
SMALLEST_VALUE = 1e-150  # whose square, and the spread about it, keep their digits
WIDEST_PASS = 1 << 13  # columns whose squares are summed at once: the kernel's scratch takes 1 KB for each


def moments(
    X: Matrix,
    weights: Array | None = None,
    targets: Array | None = None,
    *,
    form: Form = "full",
    n_jobs: int | None = None,
) -> Moments:
    """The moments of X's columns, followed by those of `targets`.

    X is a checked matrix, which may be `in_place`: NaN and infinity are refused here.
    """
    if targets is not None:
        targets = np.ascontiguousarray(targets, np.float64).reshape(X.shape[0], -1)
    return _gather(X, targets, weights, None, 1, form, False, thread_count(n_jobs))[0]


def factored_moments(X: Matrix, weights: Array | None = None, targets: Array | None = None) -> Moments:
    """Moments in the "factor" form: by Cholesky where that keeps ten digits, and else by a second pass."""
    summary = moments(X, weights, targets)
    if summary.squares.all():
        scale = np.sqrt(summary.squares)
        factor, failed = lapack.dpotrf(summary.spread / scale / scale[:, None])
        if not failed and lapack.dpocon(factor, 1.0)[0] > SMALLEST_EIGENVALUE:
            return replace(summary, spread=factor * scale, form="factor")
    return moments(X, weights, targets, form="factor")


def class_moments(
    X: Matrix,
    labels: Array,
    n_classes: int,
    weights: Array | None = None,
    *,
    form: Form = "full",
    pooled: bool = False,
    n_jobs: int | None = None,
) -> list[Moments]:
    """The moments of each class, for labels in range(n_classes). An empty class has weight 0.

    With `pooled`, all hold the same `spread`: the sum over the classes, each about its own mean.
    """
    labels = np.ascontiguousarray(labels, np.intp)
    if labels.shape != X.shape[:1] or labels.min() < 0 or labels.max() >= n_classes:
        raise ValueError(f"Each row needs a label from 0 to {n_classes - 1}.")
    classes = _gather(X, None, weights, labels, n_classes, form, pooled, thread_count(n_jobs))
    is_flat = all(each.squares.max() < SMALLEST_VALUE**2 for each in classes)
    if is_flat and 0 < float(max(X.max(), -X.min())) < SMALLEST_VALUE:
        raise ValueError("The values in X are so small that their squares underflow float64. Scale it up.")
    return classes


def _gather(
    X: Matrix,
    targets: Array | None,
    weights: Array | None,
    labels: Array | None,
    n_classes: int,
    form: Form,
    pooled: bool,
    n_threads: int,
) -> list[Moments]:
    n, d = X.shape
    if weights is not None:
        weights = np.ascontiguousarray(weights, np.float64).reshape(n)
    p = d if targets is None else d + targets.shape[1]
    size = p if form == "diagonal" else p * p
    require_memory(16 * size * (1 if pooled else n_classes), f"The scatter of {p:,} columns")
    count("moment rows", n)
    sparse = not isinstance(X, np.ndarray)
    X = X.tocsr() if sparse else X
    if sparse and form != "factor" and X.nnz < DENSE_ENOUGH * n * d:
        with np.errstate(all="ignore"):
            sums = _sparse_classes(X, targets, weights, labels, n_classes, form, pooled, n_threads)
    elif form == "diagonal" and not sparse and d > WIDEST_PASS:
        sums = _by_panels(X, targets, weights, labels, n_classes, form, pooled, n_threads)
    else:
        sums = accumulate(X, targets, weights, labels, n_classes, form, pooled, n_threads)
    totals, origins, offsets, spreads = sums
    diagonals = spreads if form == "diagonal" else spreads.diagonal(0, 1, 2)
    if not (np.isfinite(offsets).all() and np.isfinite(diagonals).all()):
        check_matrix(X, sparse="csr")
        raise ValueError("The data are too large: their weighted squares overflow float64. Scale them down.")
    return [
        Moments(float(totals[k]), origins[k], offsets[k], spreads[0 if pooled else k], form)
        for k in range(n_classes)
    ]


def _by_panels(X: Array, targets: Array | None, *options: Any) -> tuple[Array, Array, Array, Array]:
    """`accumulate`, on a few columns at a time. The targets go with the last."""
    *panels, last = np.array_split(X, -(-X.shape[1] // WIDEST_PASS), axis=1)
    parts = [*(accumulate(panel, None, *options) for panel in panels), accumulate(last, targets, *options)]
    totals, origins, offsets, spreads = zip(*parts, strict=True)
    return totals[0], np.hstack(origins), np.hstack(offsets), np.hstack(spreads)


def _sparse_classes(
    X: Matrix,
    targets: Array | None,
    weights: Array | None,
    labels: Array | None,
    n_classes: int,
    form: Form,
    pooled: bool,
    n_threads: int,
) -> tuple[Array, Array, Array, Array]:
    if weights is not None and not weights.all():  # the sums will not see every row
        check_matrix(X, sparse="csr")
    weights = np.ones(X.shape[0]) if weights is None else weights
    p = X.shape[1] + (0 if targets is None else targets.shape[1])
    totals, origins, offsets = np.zeros(n_classes), np.zeros((n_classes, p)), np.zeros((n_classes, p))
    spreads = np.zeros((1 if pooled else n_classes, *(p,) * (1 if form == "diagonal" else 2)))
    for k in range(n_classes):
        rows = np.flatnonzero(weights if labels is None else weights * (labels == k))
        if len(rows):
            beside = np.empty((len(rows), 0)) if targets is None else targets[rows]
            part = _sparse(
                X if len(rows) == len(weights) else X[rows], beside, weights[rows], form, n_threads
            )
            totals[k], origins[k], offsets[k] = part.weight, part.origin, part.offset
            spreads[0 if pooled else k] += part.spread
    return totals, origins, offsets, spreads


def _sparse(X: Matrix, targets: Array, weights: Array, form: Form, n_threads: int) -> Moments:
    """A column that is zero for half of the weight has a mean no larger than its deviation, so its products
    can be centred afterwards at the cost of one bit. The other columns are treated as dense.
    """
    d, total = X.shape[1], weights.sum()
    stored, sums, squares = sparse_gram.column_sums(X, weights)
    filled = np.flatnonzero(stored > total / 2)
    origin, offset = np.zeros((2, d + targets.shape[1]))
    offset[:d] = sums / total
    if form == "diagonal":
        spread = np.zeros_like(offset)
        spread[:d] = squares - sums * offset[:d]
    else:
        spread = np.outer(offset, offset)
        spread *= -total
        spread[:d, :d] += sparse_gram.gram(X, weights, n_threads)
    dense = np.hstack([X[:, filled].toarray(), targets]) if len(filled) else targets
    if dense.size:
        columns = np.concatenate([filled, np.arange(d, len(offset))])
        _, origins, offsets, spreads = accumulate(dense, None, weights, None, 1, form, False, n_threads)
        origin[columns], offset[columns] = origins[0], offsets[0]
        if form == "diagonal":
            spread[columns] = spreads[0]
        else:
            spread[:d, columns] = X.T @ ((dense - origins - offsets) * weights[:, None])
            spread[columns, :d] = spread[:d, columns].T
            spread[np.ix_(columns, columns)] = spreads[0]
    return Moments(total, origin, offset, spread, form)
