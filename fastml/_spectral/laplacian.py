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
from fastml._spectral.inverse import dense_cost, envelope, inverse_of, sparse_cost
from fastml._spectral.leading import is_small, largest, times
from fastml._spectral.signs import with_signs_fixed

IN_PARTS = "The graph falls into parts with no link between them, whose relative places mean nothing."
SHIFT = 1e-9  # keeps I - S positive definite through rounding
LOOSE = 1e-13  # an eigenvalue of L below this is a link that rounding cannot tell from none
CACHED_ROWS = 4000  # a larger graph is renumbered, so that neighbours lie close in memory
SEARCHED_ROWS = 32  # of a dense graph at a time, for its parts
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
        return min(sparse_cost(envelope(self.shifted_laplacian())), dense_cost(self.S.shape[0]))

    def worth(self, n_products: float, width: int) -> bool:
        excess = (n_products - FREE_PRODUCTS) * (SPARSE_ENTRY * self.S.nnz * width + CALL)
        return excess < 0 or excess < self._factor_cost

    def shifted_laplacian(self) -> Matrix:
        return (1 + SHIFT) * eye_array(self.S.shape[0], format="csr") - self.S


def _parts(W: Matrix) -> Array:
    """The connected part of each node, numbered from 0. Dense rows are read only until every node has one."""
    if issparse(W):
        return connected_components(W, connection="strong")[1]
    parts, part = np.full(len(W), -1), 0
    while len(unreached := np.flatnonzero(parts < 0)):
        parts[unreached[0]], waiting = part, unreached[:1]
        while len(waiting) and len(unreached := np.flatnonzero(parts < 0)):
            rows, waiting = np.split(waiting, [SEARCHED_ROWS])
            reached = unreached[W[rows].max(axis=0)[unreached] > 0]
            parts[reached], waiting = part, np.concatenate([reached, waiting])
        part += 1
    return parts


def _null_vectors(trivial: Array, parts: Array, most: int) -> Array:
    """`trivial`, and then contrasts that set the connected parts apart, the largest first."""
    sizes = np.bincount(parts)
    apart = np.argsort(-sizes, kind="stable")[:most]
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
    if found := filtered_largest(S, block, k, known, tol):
        return found
    values, vectors = largest(inverse_of(S.shifted_laplacian()), k, known, rng, tol)
    return 1 + SHIFT - 1 / values, vectors


def _coordinates(
    W: Matrix, degrees: Array, floor: float, k: int, normalised: bool, tol: float, rng: np.random.RandomState
) -> tuple[Array, bool]:
    """And whether the graph is connected. If `normalised`, no degree is 0. No eigenvalue of S is below `floor`."""
    n, parts = len(degrees), _parts(W)
    if normalised:
        trivial, diagonal, scale = np.sqrt(degrees) / np.sqrt(degrees.max()), np.zeros(n), degrees**-0.5
    else:
        trivial, diagonal, scale = np.ones(n), 1 - degrees / degrees.max(), np.full(n, degrees.max() ** -0.5)
    vectors, connected = _null_vectors(trivial, parts, k), not parts.any()
    if k > vectors.shape[1]:
        S = _Sparse(W, scale, diagonal) if issparse(W) else _Dense(W, scale, diagonal, floor)
        values, more = _eigenvectors(S, vectors, k - vectors.shape[1], tol, rng)
        connected &= values[0] <= 1 - LOOSE
        # A row of tiny degree has a tiny entry, which its neighbours' give to full relative accuracy.
        image = S.step(more, np.zeros(more.shape), 1, 0, 0)
        vectors = np.hstack([vectors, np.divide(image, values, out=more.copy(), where=abs(values) > 1e-3)])
    return with_signs_fixed(vectors * scale[:, None] if normalised else vectors), connected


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
    floor = -1.0 if loops is None or not normalised else -float((loops / np.maximum(degrees, loops)).max())
    if degrees.all() or not normalised:
        coordinates, connected = _coordinates(W, degrees, floor, k, normalised, tol, rng)
    else:  # nodes without links stay at the origin, as do coordinates beyond the number of the others
        linked, coordinates, connected = np.flatnonzero(degrees), np.zeros((n, k)), False
        k = min(k, len(linked))
        require_memory(8 * W.size * len(linked) / n, "The graph of the linked rows", "Lower gamma.")
        links = W[linked][:, linked] if issparse(W) else W[np.ix_(linked, linked)]
        coordinates[linked, :k] = _coordinates(links, degrees[linked], floor, k, True, tol, rng)[0]
    if not connected:
        warnings.warn(f"{IN_PARTS} More neighbours or a smaller gamma would join them.", stacklevel=4)
    return coordinates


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
