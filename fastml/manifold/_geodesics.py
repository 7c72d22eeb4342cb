"""Distances along a graph of neighbours."""

import warnings

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse
from scipy.sparse.csgraph import connected_components, depth_first_order, minimum_spanning_tree

from fastml._distance.index import Index
from fastml._distance.metrics import Metric
from fastml._native import geodesic
from fastml._runtime.types import Array, Matrix

Edges = tuple[Array, Array, Array]  # tails, heads and lengths; a length may be 0


def _pattern(edges: Edges, n: int) -> Matrix:
    return coo_array((np.ones(len(edges[0]), bool), edges[:2]), (n, n))


def connected(edges: Edges, X: Matrix, metric: Metric, precomputed: bool, n_threads: int) -> Edges:
    """The edges, and the shortest one between each two parts of the graph that they leave apart."""
    n_parts, parts = connected_components(_pattern(edges, X.shape[0]), directed=False)
    if n_parts == 1:
        return edges
    message = f"The graph of neighbours falls into {n_parts} parts"
    if precomputed and issparse(X):
        raise RuntimeError(
            f"{message}, and X has no distances to join them by. Give more neighbours, or all distances."
        )
    warnings.warn(f"{message}, which are joined where they are closest. Use more neighbours.", stacklevel=5)
    rows, pieces = metric.embed(X), [edges]
    for part in range(1, n_parts):
        index = Index(metric, X, "auto", 1, n_threads, np.flatnonzero(parts == part), copy=False)
        others = np.flatnonzero(parts < part)
        lengths, heads = (found[:, 0] for found in index.nearest(rows[others], 1, n_threads))
        order = np.lexsort((lengths, parts[others]))
        closest = order[parts[others][order].searchsorted(np.arange(part))]
        pieces.append((others[closest], heads[closest], lengths[closest]))
    tails, heads, lengths = map(np.concatenate, zip(*pieces, strict=True))
    return tails, heads, lengths


def fill_geodesics(edges: Edges, out: Array, n_threads: int) -> None:
    """The length of the shortest path between each two nodes. An edge can be taken either way."""
    n, (tails, heads, lengths) = len(out), edges
    # A walk around the shortest spanning tree numbers close nodes consecutively.
    ends = tails.astype(np.int32), heads.astype(np.int32)  # older SciPy takes no wider indices here
    tree = minimum_spanning_tree(csr_array((lengths + np.finfo(float).tiny, ends), (n, n)))
    row_of = depth_first_order(tree, 0, directed=False, return_predecessors=False).astype(np.intp)
    node_of = np.argsort(row_of)
    tails, heads = node_of[tails], node_of[heads]
    pairs, lengths = np.concatenate([tails * n + heads, heads * n + tails]), np.tile(lengths, 2)
    order = pairs.argsort()
    pairs, firsts = pairs[order], np.flatnonzero(np.diff(pairs[order], prepend=-1))
    starts = pairs[firsts].searchsorted(n * np.arange(n + 1)).astype(np.int64)
    shortest = np.minimum.reduceat(lengths[order], firsts)
    geodesic.all_pairs(starts, (pairs[firsts] % n).astype(np.int32), shortest, row_of, out, n_threads)
