"""Rewrites the splits of many small trees as tests on bytes, for src/tree/sieve.pyx.

A numeric feature is cut into intervals by all its thresholds. A byte column counts the intervals along a
stretch of up to 255 thresholds, with missing values at one end. A categorical feature's column holds one bit
for each of seven splits.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastml._native.sieve import Packed
from fastml._runtime.types import Array

if TYPE_CHECKING:
    from fastml.tree._structure import Tree

MOST_LEAVES = 256
MOST_THRESHOLDS = 1 << 13  # of one feature: its tables grow with their square
THRESHOLDS_PER_COLUMN = 255
SETS_PER_COLUMN = 7


class _Coding(NamedTuple):
    """One feature's byte columns, and per split the column among them, the mask and the cut."""

    edges: Array
    tables: Array  # (n_columns, n_intervals + 1)
    tests: Array  # (n_splits, 3)


def _code_thresholds(thresholds: Array, missing_left: Array) -> _Coding:
    distinct, ranks = np.unique(thresholds, return_inverse=True)
    edges = np.full(1 << len(distinct).bit_length(), np.inf)
    edges[: len(distinct)] = distinct
    stretches, cuts = np.divmod(ranks, THRESHOLDS_PER_COLUMN)
    kinds, columns = np.unique(2 * stretches + missing_left, return_inverse=True)
    counts = np.arange(len(edges) + 1) - kinds[:, None] // 2 * THRESHOLDS_PER_COLUMN
    counts[:, -1] = np.where(kinds % 2, 0, 255)
    tests = np.column_stack([columns, np.full(len(cuts), -1), cuts - 128])
    return _Coding(edges, np.clip(counts, 0, 255) - 128, tests)


def _code_sets(left_sets: Array, missing_left: Array) -> _Coding:
    members = np.unpackbits(left_sets.astype("<u8").view(np.uint8), axis=1, bitorder="little")
    columns, bits = np.divmod(np.arange(len(members)), SETS_PER_COLUMN)
    goes_right = (1 - np.column_stack([members, missing_left])) << bits[:, None]
    tables = np.add.reduceat(goes_right, np.flatnonzero(bits == 0))
    return _Coding(np.empty(0), tables, np.column_stack([columns, 1 << bits, 0 * bits]))


def build_sieve(trees: Sequence["Tree"], outputs: Sequence[int], left_sets: Array) -> Packed | None:
    """The trees as byte tests, or None if walking them costs less. `left_sets` are those of all the trees."""
    if any(tree.width != 1 or tree.n_leaves > MOST_LEAVES for tree in trees):
        return None
    nodes, thresholds, missing_left = (
        np.concatenate([getattr(tree.records, name) for tree in trees])
        for name in ("feature", "threshold", "missing_left")
    )
    n_splits = np.array([tree.n_leaves - 1 for tree in trees], np.int32)
    categorical, missing_left = np.isnan(thresholds), missing_left != 0
    keys, set_of_split = 2 * nodes[nodes >= 0] + categorical, np.cumsum(categorical) - 1
    used, uses = np.unique(keys, return_counts=True)
    sieve_cycles = 20 * len(used) + len(keys) / 16 + 2 * len(trees)  # per row
    if sieve_cycles > 3 * np.log2(n_splits + 1).sum():
        return None
    tests, codings, sources, n_columns, n_edges = np.empty((len(keys), 3), np.int32), [], [], 0, 0
    for key, splits in zip(used.tolist(), np.split(np.argsort(keys), np.cumsum(uses)[:-1]), strict=True):
        if key % 2:
            coding = _code_sets(left_sets[set_of_split[splits]], missing_left[splits])
        elif len(splits) > MOST_THRESHOLDS and len(np.unique(thresholds[splits])) > MOST_THRESHOLDS:
            return None
        else:
            coding = _code_thresholds(thresholds[splits], missing_left[splits])
        tests[splits] = coding.tests + np.array([n_columns, 0, 0])
        sources.append((key // 2, coding.tables.shape[1] - 1, -1 if key % 2 else n_edges, len(coding.tables)))
        n_columns, n_edges = n_columns + len(coding.tables), n_edges + len(coding.edges)
        codings.append(coding)
    return Packed(
        np.array(sources, np.int32),
        np.concatenate([coding.edges for coding in codings]),
        np.concatenate([coding.tables.astype(np.int8).ravel() for coding in codings]),
        tests,
        (nodes < 0).view(np.uint8),
        n_splits,
        np.array(outputs, np.int32),
        np.concatenate([tree.leaf_entries()[2] for tree in trees]),
    )
