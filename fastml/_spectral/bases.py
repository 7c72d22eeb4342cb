"""Blocks of vectors, as the columns of arrays."""

import numpy as np

from fastml._runtime.types import Array

RANK_FLOOR = 1e-15


def orthonormal(block: Array, *others: Array) -> Array:
    """A basis of the part of `block` that is orthogonal to each of some other bases.

    It only combines columns, so a row of tiny values keeps its digits. Where the block has lost rank,
    rounding noise makes up the number.
    """
    for _ in range(8):
        for other in others:
            block = block - other @ (other.T @ block)
        gram = block.T @ block
        if not gram.diagonal().all():
            block = np.where(gram.diagonal() > 0, block, np.random.default_rng(0).normal(size=block.shape))
            continue
        lengths = np.sqrt(gram.diagonal())
        values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
        block = block @ (vectors / lengths[:, None] / np.sqrt(np.maximum(values, RANK_FLOOR)))
        if values[0] > 0.5 and abs(np.log(lengths)).max() < 0.5:
            break
    return block


def with_signs_fixed(vectors: Array) -> Array:
    """Each column with its entry of largest magnitude positive."""
    peaks = vectors[abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return vectors * np.where(peaks < 0, -1, 1)
