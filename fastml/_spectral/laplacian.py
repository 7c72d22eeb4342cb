"""The eigenvectors of a graph's Laplacian L that have the smallest eigenvalues (Belkin and Niyogi, 2003).

With W the affinities without their diagonal, and D their row sums, those are the largest of

    S = D^-1/2 W D^-1/2             for the normalised Laplacian,
    S = I - (D - W) / max(D)        for the plain one,

whose spectrum lies in [-1, 1]. Eigenvalue 1 has one vector for each connected part, which are known. The
others come from products with S or, where the eigenvalues crowd so near 1 that it is cheaper, from a
factorisation of I - S.
"""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, issparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from fastml._native import diffusion
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml._spectral.chebyshev import filtered_largest
from fastml._spectral.inverse import dense_cost, inverse_of, sparse_cost
from fastml._spectral.leading import is_small, largest, times, with_signs_fixed

SHIFT = 1e-9  # keeps I - S positive definite through rounding
LOOSE = 1e-13  # an eigenvalue of L below this is a link that rounding cannot tell from none
CACHED_ROWS = 4000  # a larger graph is renumbered, so that neighbours lie close in memory
# Costs, in operations of a dense factorisation:
DENSE_ENTRY, SPARSE_ENTRY, CALL = 4, 8, 3e5  # per entry and column of a product; per product
SOLVES = 15  # products that cost as much as the solves after a factorisation
FREE_PRODUCTS = 500  # of a sparse matrix, before a factorisation is even priced


class _Dense:
    def __init__(self, W: Array, scale: Array, diagonal: Array, floor: float) -> None:
        self.W, self.scale, self.diagonal, self.floor = W, scale[:, None], diagonal[:, None], floor

    def step(self, X: Array, Z: Array, a: float, b: float, c: float) -> Array:
        return a * self.scale * times(self.W, self.scale * X) + (a * self.diagonal + b) * X + c * Z

    def worth(self, n_products: float, width: int) -> bool:
        n = len(self.W)
        return n_products < SOLVES + dense_cost(n) / (DENSE_ENTRY * n * n * width + CALL) / 2

    def shifted_laplacian(self) -> Array:
        require_memory(
            self.W.nbytes, "The factors of the Laplacian", 'affinity="nearest_neighbors" needs less.'
        )
        matrix = self.W * -self.scale
        matrix *= self.scale.T
        np.fill_diagonal(matrix, 1 + SHIFT - self.diagonal[:, 0])
        return matrix


class _Sparse:
    floor = -1.0

    def __init__(self, W: Matrix, scale: Array, diagonal: Array) -> None:
        values = W.data * np.repeat(scale, np.diff(W.indptr)) * scale[W.indices]
        self.S = csr_array((values, W.indices, W.indptr), W.shape)
        if diagonal.any():
            self.S = self.S + diags_array(diagonal)
        self.arrays = self.S.indptr.astype(np.int64), self.S.indices.astype(np.int32, copy=False), self.S.data
        self.n_threads = thread_count()

    def step(self, X: Array, Z: Array, a: float, b: float, c: float) -> Array:
        if X.shape[1] % diffusion.BLOCK_WIDTH:
            return a * (self.S @ X) + b * X + c * Z
        diffusion.step(*self.arrays, np.ascontiguousarray(X), Z, a, b, c, self.n_threads)
        return Z

    @cached_property
    def _factor_cost(self) -> float:
        return min(sparse_cost(self.shifted_laplacian()), dense_cost(self.S.shape[0]))

    def worth(self, n_products: float, width: int) -> bool:
        excess = (n_products - FREE_PRODUCTS) * (SPARSE_ENTRY * self.S.nnz * width + CALL)
        return excess < 0 or excess < self._factor_cost

    def shifted_laplacian(self) -> Matrix:
        return (1 + SHIFT) * eye_array(self.S.shape[0], format="csr") - self.S


def _null_vectors(trivial: Array, parts: Array, most: int) -> Array:
    """`trivial`, and then contrasts that set the connected parts apart, the largest first."""
    sizes = np.bincount(parts, trivial > 0)
    apart = np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))]
    group = np.full(len(sizes), len(apart) - 1)
    group[apart] = np.arange(len(apart))
    lengths = np.sqrt(np.bincount(group[parts], trivial**2))
    mixtures = np.linalg.qr(np.column_stack([lengths, np.eye(len(apart), len(apart) - 1)])).Q
    return (mixtures / lengths[:, None])[group[parts]] * trivial[:, None]


def _eigenvectors(
    S: _Dense | _Sparse, known: Array, k: int, tol: float, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """The next k eigenpairs of S."""
    n, step = len(known), diffusion.BLOCK_WIDTH
    width = -(-(k + k // 4 + 2) // step) * step
    require_memory(48 * n * width, f"The search for {k} eigenvectors", "Ask for fewer.")
    if is_small(k, known):
        return largest(lambda X: S.step(X, np.zeros(X.shape), 1, 0, 0), k, known, rng)
    block = rng.uniform(-1, 1, (n, width)) * abs(known[:, :1])
    values, block, converged = filtered_largest(S, block, k, known, tol)
    if converged:
        return values[:k], block[:, :k]
    values, vectors = largest(inverse_of(S.shifted_laplacian()), k, known, rng, tol)
    return 1 + SHIFT - 1 / values, vectors


def _embed(
    W: Matrix, loops: Array | None, k: int, normalised: bool, tol: float, rng: np.random.RandomState
) -> Array:
    """W has no diagonal. `loops`, if given, is one that would make it positive semi-definite."""
    n = W.shape[0]
    degrees = times(W, np.ones(n))
    if not 0 < degrees.max() < np.inf:
        raise ValueError(
            "No two rows have a positive affinity, or the affinities overflow. Scale the features, or change gamma."
        )
    if normalised:
        trivial, diagonal = np.sqrt(degrees / degrees.max()), np.zeros(n)
        scale = np.divide(1, np.sqrt(degrees), out=np.zeros(n), where=degrees > 0)
    else:
        trivial, diagonal, scale = np.ones(n), 1 - degrees / degrees.max(), np.full(n, degrees.max() ** -0.5)
    S: _Dense | _Sparse
    if issparse(W):
        S, (n_parts, parts) = _Sparse(W, scale, diagonal), connected_components(W, connection="strong")
    else:
        floor = (
            -1.0 if loops is None or not normalised else -float((loops / np.maximum(degrees, loops)).max())
        )
        S, n_parts, parts = _Dense(W, scale, diagonal, floor), 1 + (not degrees.all()), np.zeros(n, np.intp)
    vectors = _null_vectors(trivial, parts, k)
    if k > vectors.shape[1]:
        values, more = _eigenvectors(S, vectors, k - vectors.shape[1], tol, rng)
        n_parts += values[0] > 1 - LOOSE
        # A row of tiny degree has a tiny entry, which its neighbours' give to full relative accuracy.
        image = S.step(more, np.zeros(more.shape), 1, 0, 0)
        vectors = np.hstack([vectors, np.divide(image, values, out=more.copy(), where=abs(values) > 1e-3)])
    if n_parts > 1:
        message = (
            "The graph falls into parts with no affinity between them, whose places relative to each other "
        )
        warnings.warn(
            message + "mean nothing. More neighbours or a smaller gamma would join them.", stacklevel=4
        )
    return with_signs_fixed(vectors * scale[:, None] if normalised else vectors)


def laplacian_eigenmap(
    W: Matrix,
    k: int,
    rng: np.random.RandomState,
    tol: Any,
    normalised: bool = True,
    definite: bool = False,
) -> Array:
    """The first k coordinates of each node, the constant one included.

    W is symmetric, non-negative, float64 and the caller's own. `definite` says that it is positive semi-definite.
    """
    if not k <= W.shape[0] > 1:
        raise ValueError(f"{max(k, 2)} eigenvectors need as many rows, but n_samples = {W.shape[0]}.")
    loops, tol = W.diagonal().copy(), 0 if tol == "auto" else tol
    if issparse(W):
        links = csr_array(W) - diags_array(loops)  # the difference stores no zeros
        if len(loops) < CACHED_ROWS:
            return _embed(links, None, k, normalised, tol, rng)
        order = reverse_cuthill_mckee(links, symmetric_mode=True)
        place, links = np.argsort(order).astype(links.indices.dtype), links[order]
        links = csr_array((links.data, place[links.indices], links.indptr), links.shape)
        return _embed(links, None, k, normalised, tol, rng)[place]
    np.fill_diagonal(W, 0)
    coordinates = _embed(W, loops if definite else None, k, normalised, tol, rng)
    np.fill_diagonal(W, loops)
    return coordinates
