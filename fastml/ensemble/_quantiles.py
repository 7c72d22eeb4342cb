"""Quantile regression forests (Meinshausen 2006).

Each tree spreads one vote over the training targets in the query's leaf, by their weights. Votes are whole
numbers, so a row's quantiles do not depend on the rows that are asked with it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastml._runtime.blocks import slices
from fastml._runtime.types import Array

_VOTE = 2.0**36
_TIE = 1e-9  # a share this close to q reaches it
_BLOCK_ENTRIES = 1 << 20


def leaf_targets(leaves: Array, y: Array, weights: Array | None) -> dict[str, Array]:
    """What a tree keeps of its rows, leaf after leaf."""
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    rows = rows[np.argsort(leaves[rows], kind="stable")]
    return {
        "y": y.reshape(len(y), -1)[rows],
        "weight": np.ones(len(rows)) if weights is None else weights[rows],
    }


def _votes(member: Any) -> tuple[Array, Array, Array]:
    """The number of targets in each node, the targets, and their votes."""
    tree, kept = member.tree_, member.__dict__.get("_leaf_targets")
    count, weight, impurity, value = tree.leaf_records()
    sizes = np.zeros(tree.node_count, np.int64)
    if kept is not None:
        sizes[tree.is_leaf] = count
        return sizes, kept["y"], np.ceil(kept["weight"] / weight.repeat(count) * _VOTE).astype(np.int64)
    if impurity.any() or member.monotonic_cst is not None:
        raise ValueError(
            "Some leaves hold several different targets, which this forest did not keep. "
            "Fit it with keep_targets=True to predict quantiles."
        )
    sizes[tree.is_leaf] = 1
    return sizes, value, np.full(tree.n_leaves, int(_VOTE))


class LeafVotes:
    """For each output: its sorted distinct targets, and the votes of every node for each of them."""

    def __init__(self, members: Sequence[Any]) -> None:
        sizes, targets, votes = map(np.concatenate, zip(*map(_votes, members), strict=True))
        self.sizes, starts = sizes, np.r_[0, np.cumsum(sizes)]
        self.roots = np.cumsum([0] + [member.tree_.node_count for member in members[:-1]])
        self.outputs = []
        for column in targets.T:
            levels, ranks = np.unique(column, return_inverse=True)
            table = csr_array((votes, ranks, starts), shape=(len(sizes), len(levels)))
            table.check_format()
            self.outputs.append((levels, table))

    def quantiles(self, leaves: Array, q: Array) -> Array:
        """(n_rows, n_outputs, len(q)): the least targets whose cumulative votes reach each share."""
        nodes = leaves + self.roots
        found = np.empty((len(nodes), len(self.outputs), len(q)))
        for rows in slices(len(nodes), int(self.sizes[nodes].sum(axis=1).max()), _BLOCK_ENTRIES):
            block = nodes[rows]
            starts = np.arange(0, block.size + 1, block.shape[1])
            reached = csr_array(
                (np.ones(block.size, np.int64), block.ravel(), starts), (len(block), len(self.sizes))
            )
            for output, (levels, table) in enumerate(self.outputs):
                votes = reached @ table
                votes.sort_indices()
                found[rows, output] = levels[votes.indices[_reaching(votes, q)]]
        return found


def _reaching(votes: Any, q: Array) -> Array:
    """For each row and share, the first entry at which the row's cumulative votes reach that share."""
    cumulative = np.cumsum(votes.data)
    ends = np.r_[0, cumulative][votes.indptr]
    shares = np.where(q < 1, q - _TIE, 1)
    needed = np.clip(np.ceil(np.diff(ends)[:, None] * shares).astype(np.int64), 1, np.diff(ends)[:, None])
    return np.searchsorted(cumulative, ends[:-1, None] + needed)
