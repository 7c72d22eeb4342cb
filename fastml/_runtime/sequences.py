"""Checks `lengths`, which divides the rows of X into consecutive sequences."""

import numpy as np

from fastml._runtime.types import Array, Data


def sequence_edges(lengths: Data, n_rows: int) -> Array:
    """Sequence i is rows edges[i] to edges[i + 1]. None means one sequence."""
    if lengths is None:
        return np.array([0, n_rows], np.intp)
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iuf" or not sizes.size:
        raise ValueError("lengths must be a list of integers, one for each sequence.")
    if not 1 <= sizes.min() <= sizes.max() <= n_rows or (sizes.dtype.kind == "f" and (sizes % 1).any()):
        raise ValueError(f"Each of lengths must be a whole number from 1 to the {n_rows} samples in X.")
    edges = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, dtype=np.intp, out=edges[1:])
    if edges[-1] != n_rows:
        raise ValueError(f"lengths sum to {edges[-1]}, but X has {n_rows} samples.")
    return edges
