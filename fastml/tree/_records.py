"""What a fitted tree stores, and how that is written and read back."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastml._native import preorder
from fastml._runtime.types import Array

TREE_LEAF = -1
TREE_UNDEFINED = -2


class Records(NamedTuple):
    """All that a tree stores. Nodes are in preorder, so their links follow from `feature`.

    There is a record for each leaf where the splits' values and impurities follow from those, and otherwise
    one for each node. `value` is dense, or lists the classes that are present in each leaf.
    """

    feature: Array  # by node; TREE_UNDEFINED in a leaf
    threshold: Array  # by split; NaN in a categorical one
    missing_left: Array  # by split
    left_sets: Array  # by categorical split: one bit for each code, in 64-bit words
    count: Array  # type: ignore[assignment]  # by record
    weight: Array
    impurity: Array
    value: Array  # (n_records, width), or by entry
    n_entries: Array | None = None  # by leaf
    column: Array | None = None  # by entry: the class, numbered through the outputs
    replaced: Array | None = None  # (n_leaves, width): what the leaves predict instead of `value`
    close_sides: Array | None = None  # by split, unless float32 held the data: see Ranks.close_sides


_DTYPES = dict(zip(Records._fields, "idBQidddiidB", strict=True))
_RANGES = [
    (dtype, np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in (np.int8, np.uint8, np.int16, np.int32)
]
_FEW_BYTES = 512


def _narrowest(array: Array) -> Array:
    """The same numbers in the fewest bytes, where that saves any to speak of."""
    if array.nbytes <= _FEW_BYTES or array.dtype == np.uint64:
        return array
    low, high = array.min().item(), array.max().item()
    whole = (dtype for dtype, first, last in _RANGES if first <= low and high <= last and high == int(high))
    with np.errstate(all="ignore"):
        for dtype in (*islice(whole, 1), np.float32):
            if np.dtype(dtype).itemsize < array.itemsize and dtype(high).item() == high:
                narrow = array.astype(dtype)
                if (narrow == array).all():
                    return narrow
    return array


def stored_form(records: Records) -> dict[str, Array]:
    return {name: _narrowest(array) for name, array in records._asdict().items() if array is not None}


def records_from(stored: dict[str, Any]) -> Records:
    """Copies, in the types that the kernels take."""
    arrays = {
        name: np.array(stored[name], dtype, order="C") for name, dtype in _DTYPES.items() if name in stored
    }
    return Records(**arrays)


def check_records(r: Records, n_features: int, width: int) -> None:
    """Refuses records that would send a kernel out of bounds."""
    n_nodes, n_leaves = len(r.feature), len(r.threshold) + 1
    sound = (
        preorder.is_complete(r.feature, n_features)
        and n_features > 0
        and width > 0
        and r.threshold.shape == r.missing_left.shape == (n_nodes // 2,)
        and r.left_sets.ndim == 2
        and len(r.left_sets) == np.isnan(r.threshold).sum()
        and r.count.shape == r.weight.shape == r.impurity.shape in ((n_leaves,), (n_nodes,))
        and (r.close_sides is None or r.close_sides.shape == r.threshold.shape)
        and (r.replaced is None or r.replaced.shape == (n_leaves, width))
    )
    if r.n_entries is None or r.column is None:
        sound = sound and r.value.shape == (len(r.count), width)
    else:
        sound = sound and r.n_entries.shape == r.count.shape == (n_leaves,) and r.n_entries.min() > 0
        sound = sound and r.value.shape == r.column.shape == (r.n_entries.sum(dtype=np.int64),)
        sound = sound and 0 <= r.column.min() <= r.column.max() < width
    if not sound:
        raise ValueError("The arrays do not describe a tree: a length or an index is wrong.")
