"""The local part of the locally linear embeddings. A patch is a row's k neighbours.

Each method gives, for every patch, some linear forms that should vanish on a good embedding. The sum of their
squares is the quadratic form whose lowest eigenvectors are the embedding.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Matrix

CACHED_VALUES = 1 << 16
MODIFIED_REG = 1e-3


def _per_patch(
    function: Callable[[Array], Array], X: Array, neighbours: Array, centres: Array | None, n_threads: int
) -> Array:
    """function(Gram matrices), a block at a time. Each is about its centre or its mean, and has trace 1 or 0."""
    n, k = neighbours.shape
    blocks = slices(n, k * max(k, X.shape[1]), CACHED_VALUES)

    def run(rows: slice) -> Array:
        offsets = X.take(neighbours[rows], axis=0).astype(np.float64, copy=False)
        offsets -= offsets[:, :1].copy() if centres is None else centres[rows, None]
        if centres is None:
            offsets -= offsets.mean(axis=1, keepdims=True)
        extents = abs(offsets).reshape(len(offsets), -1).max(axis=1)
        offsets /= np.where(extents > 0, extents, 1)[:, None, None]
        grams = offsets @ np.ascontiguousarray(offsets.mT)
        return function(grams / np.maximum(np.einsum("ijj->i", grams), 1)[:, None, None])

    return np.concatenate(map_slices(run, blocks, n_threads))


def barycentres(X: Array, neighbours: Array, centres: Array, reg: float, n_threads: int) -> Array:
    """For each centre, the weights of sum 1 on its neighbours that rebuild it best (Roweis and Saul, 2000)."""
    k = neighbours.shape[1]

    def solve(grams: Array) -> Array:
        weights = np.linalg.solve(grams + max(reg, k * np.finfo(float).eps) * np.eye(k), np.ones(k))
        return weights / weights.sum(axis=1, keepdims=True)

    return _per_patch(solve, X, neighbours, centres, n_threads)


def _tangents(grams: Array, dimension: int) -> Array:
    """The constant, and then the patch's leading principal coordinates: orthonormal columns."""
    return np.linalg.eigh(grams + 2 / grams.shape[1]).eigenvectors[:, :, : -dimension - 2 : -1]


def _summed(squares: Array, members: Array) -> Matrix:
    """The sum of each patch's quadratic form on its members."""
    n, k = members.shape
    spread = csr_array(
        (squares.ravel(), np.repeat(members, k, axis=0).ravel(), k * np.arange(n * k + 1)), (n * k, n)
    )
    gather = csr_array((np.ones(n * k), members.ravel(), np.arange(n * k + 1)), (n * k, n))
    return gather.T.tocsr() @ spread


def standard(X: Array, neighbours: Array, reg: float, n_threads: int) -> Matrix:
    n, k = neighbours.shape
    forms = np.column_stack([-np.ones(n), barycentres(X, neighbours, X, reg, n_threads)])
    members = np.column_stack([np.arange(n), neighbours])
    misfit = csr_array((forms.ravel(), members.ravel(), (k + 1) * np.arange(n + 1)), (n, n))
    return misfit.T.tocsr() @ misfit


def tangent_alignment(X: Array, neighbours: Array, dimension: int, n_threads: int) -> Matrix:
    """Whatever is not affine in the tangent coordinates should vanish (Zhang and Zha, 2004)."""

    def square(grams: Array) -> Array:
        affine = _tangents(grams, dimension)
        return np.eye(grams.shape[1]) - affine @ affine.mT

    _require_squares(neighbours)
    return _summed(_per_patch(square, X, neighbours, None, n_threads), neighbours)


def modified(X: Array, neighbours: Array, dimension: int, tol: float, n_threads: int) -> Matrix:
    """Several nearly optimal sets of weights should each rebuild the row (Zhang and Wang, 2006)."""
    _require_squares(neighbours)
    (n, k), rank = neighbours.shape, min(neighbours.shape[1], X.shape[1])

    def decompose(grams: Array) -> Array:
        values, vectors = np.linalg.eigh(grams)
        return np.concatenate([np.maximum(values, 0)[:, None], vectors], axis=1)

    decomposed = _per_patch(decompose, X, neighbours, X, n_threads)
    values, vectors = decomposed[:, 0], decomposed[:, 1:]  # rising
    best = np.einsum("ijk,ik->ij", vectors, vectors.sum(axis=1) / (values + MODIFIED_REG))
    best /= best.sum(axis=1, keepdims=True)
    small = np.cumsum(np.where(np.arange(k) < k - rank, 0, values), axis=1)[:, :-1]
    ratios = small / np.maximum(1 - small, np.finfo(float).eps)  # of the s smallest eigenvalues to the others
    typical = np.median(ratios[:, k - dimension - 1]) if k > dimension else 0
    n_sets = np.maximum((ratios < typical).sum(axis=1), max(k - rank, 1))[:, None]
    chosen = np.arange(k) < n_sets
    basis = vectors * chosen[:, None]
    sums = basis.sum(axis=1)
    share = np.linalg.norm(sums, axis=1, keepdims=True) / np.sqrt(n_sets)
    mirror = share * chosen - sums  # reflects the basis so that all its columns have the sum `share`
    length = np.linalg.norm(mirror, axis=1, keepdims=True)
    mirror = np.divide(mirror, length, out=np.zeros_like(mirror), where=length > tol)[:, None]
    weights = basis - 2 * (basis @ mirror.mT) * mirror + ((1 - share) * best)[:, :, None] * chosen[:, None]
    forms = np.concatenate([-1.0 * chosen[:, None], weights], axis=1)
    return _summed(forms @ forms.mT, np.column_stack([np.arange(n), neighbours]))


def _require_squares(neighbours: Array) -> None:
    n, k = neighbours.shape
    require_memory(48 * n * k * k, f"{n} patches of {k} neighbours", "Lower n_neighbors.")
