"""Drives the grower: rank the columns once, then grow any number of trees on them.

columns = Columns(X, is_categorical)
grower = Grower(columns, Rules("squared_error", max_depth=3))
tree = grower.grow(residuals, weights, seed, leaves=leaf_of_row)
"""

from dataclasses import dataclass, field

import numpy as np

from fastml._native import grower, ranking
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml.tree._categories import MAX_CATEGORIES
from fastml.tree._records import Records
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker, sparse_pattern

MAX_ROWS = 2**29 - 2**20  # node numbers and keys are 32-bit
_CRITERIA = ("gini", "entropy", "squared_error", "poisson", "absolute_error")
_ROWS_PER_THREAD = 64  # a smaller share is not worth a workspace


def _raw(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


class Columns:
    """The ranks of a checked matrix, dense or CSC. NaN is missing, and categorical columns hold codes."""

    def __init__(self, X: Matrix, is_categorical: Array | None = None, n_threads: int | None = None) -> None:
        self.X = X
        self.n_rows, self.n_features = X.shape
        if self.n_rows > MAX_ROWS or self.n_features >= 2**31:
            raise ValueError(
                f"X has shape {X.shape}, and trees take at most {MAX_ROWS} rows and 2^31 columns."
            )
        n_threads = n_threads or thread_count()
        mask = np.zeros(self.n_features, bool) if is_categorical is None else is_categorical
        self.n_words = int(np.fmax.reduce(X[:, mask], None, initial=0)) // 64 + 1 if mask.any() else 0
        if 64 * self.n_words > MAX_CATEGORIES:
            raise ValueError(f"Category codes must be below {MAX_CATEGORIES}.")
        require_memory(16 * X.size + 100 * self.n_features, "The ranks of X")
        self.ranks = ranking.Ranks(self.n_rows, mask.view(np.uint8))
        if isinstance(X, np.ndarray):
            self.ranks.fill_dense(_raw(X), X.itemsize, n_threads)
        else:
            self.X = X.tocsr()
            patterns = sparse_pattern(X), sparse_pattern(self.X)
            self.ranks.fill_sparse(_raw(X.data), X.dtype.itemsize, *patterns, n_threads)
        self.fit_float32 = X.dtype == np.float32 or self.ranks.fit_float32()

    def close_sides(self, feature: Array, threshold: Array) -> Array | None:
        """Notes the values that float32 would merge with a threshold, for a later export to that precision."""
        return None if self.fit_float32 else self.ranks.close_sides(feature, threshold)


@dataclass(frozen=True)
class Rules:
    """How to grow a tree. Counts are of rows with positive weight."""

    criterion: str
    random_cuts: bool = False
    max_depth: int | None = None
    max_leaves: int | None = None  # if given, growth is best first
    max_features: int | None = None
    min_split: int = 2
    min_leaf: int = 1
    min_leaf_share: float = 0.0  # of the total weight
    min_decrease: float = 0.0  # of impurity, times the node's share of the total weight
    ccp_alpha: float = 0.0
    monotonic: Array | None = field(default=None, compare=False)  # int8; for classes, of the second's share


class Grower:
    """A workspace that grows one tree at a time. Give each thread its own.

    `n_classes` has one count per output for classification; otherwise there are `n_outputs` real targets.
    """

    def __init__(
        self,
        columns: Columns,
        rules: Rules,
        n_classes: tuple[int, ...] = (),
        n_outputs: int = 1,
        n_threads: int | None = None,
    ) -> None:
        n, d = columns.n_rows, columns.n_features
        self.columns, self.rules, self.n_classes = columns, rules, tuple(map(int, n_classes))
        self.n_outputs = len(n_classes) or n_outputs
        self.n_threads = min(n_threads or thread_count(), 1 + n // _ROWS_PER_THREAD)
        self.limits = limits = {
            "criterion": _CRITERIA.index(rules.criterion),
            "random_cuts": rules.random_cuts,
            "max_depth": min(n if rules.max_depth is None else rules.max_depth, n),
            "max_leaves": min(rules.max_leaves or 0, n + 1),
            "max_features": min(rules.max_features or d, d),
            "min_split": min(max(rules.min_split, 2 * rules.min_leaf), n + 1),
            "min_leaf": min(rules.min_leaf, n),
            "min_leaf_weight": 0.0,
            "min_decrease": 0.0,
        }
        max_nodes = 2 * min(n, 2 ** min(int(limits["max_depth"]), 31), rules.max_leaves or n)
        per_node = 48 + 8 * (self.n_outputs + columns.n_words)
        per_row = 48 + 20 * self.n_outputs + 8 * min(d, 8 * self.n_threads)
        self.nbytes = max_nodes * per_node + n * per_row + 3000 * sum(self.n_classes) * self.n_threads
        require_memory(self.nbytes, "Growing a tree")
        sizes = self.n_outputs, sum(self.n_classes), columns.n_words, max_nodes
        self._kernel = grower.Grower(columns.ranks, limits, rules.monotonic, *sizes, self.n_threads)

    def prepare(self, y: Array) -> Array:
        """Targets or class numbers, (n_rows,) or (n_rows, n_outputs), as the kernel reads them."""
        by_output = y.reshape(self.columns.n_rows, self.n_outputs).T
        if not self.n_classes:
            return np.ascontiguousarray(by_output, np.float64)
        if y.min() < 0 or (by_output.max(axis=1) >= self.n_classes).any():
            raise ValueError("A class number in y is out of range.")
        labels = np.array(by_output, np.int32, order="C")
        if self.n_outputs > 1:
            labels[1:] += np.cumsum(self.n_classes[:-1], dtype=np.int32)[:, None]
        return labels

    def floors(self, weights: Array | None) -> tuple[float, float]:
        """The least weight of a leaf, and the least decrease of weight times impurity."""
        rules, total = self.rules, 0.0
        if rules.min_leaf_share or rules.min_decrease:
            total = self.columns.n_rows if weights is None else weights.sum()
        return rules.min_leaf_share * total, rules.min_decrease * total

    def grow(
        self,
        y: Array,
        weights: Array | None = None,
        seed: int = 0,
        *,
        leaves: Array | None = None,
        prepared: bool = False,
    ) -> Tree:
        """A tree for finite targets y, which with `prepared` come from `prepare`.

        Rows of weight 0 are left out. `leaves`, an int32 array, receives every row's leaf, theirs too.
        """
        rules, n_rows = self.rules, self.columns.n_rows
        y = y if prepared else self.prepare(y)
        if any(vector is not None and vector.shape != (n_rows,) for vector in (weights, leaves)):
            raise ValueError(f"weights and leaves must have shape ({n_rows},).")
        floors = self.floors(weights)
        count("tree rows scanned", self._kernel.grow(_raw(y), weights, seed, *floors, self.n_threads))
        every_node = rules.criterion == "absolute_error" or rules.monotonic is not None
        arrays = self._kernel.records(every_node, leaves)
        if self.n_classes and every_node:
            second = arrays["value"]
            arrays["value"] = np.hstack([1 - second, second])[:, : self.n_classes[0]]
        tree = Tree(Records(**arrays), self.columns.n_features, self.n_classes, rules.criterion)
        if rules.ccp_alpha:
            tree = tree.pruned(rules.ccp_alpha)
        if leaves is not None and (rules.ccp_alpha or (weights is not None and not weights.all())):
            leaves[:] = Walker([tree]).leaves(self.columns.X, self.n_threads)[:, 0]
        sides = self.columns.close_sides(tree.records.feature, tree.records.threshold)
        return Tree(tree.records._replace(close_sides=sides), tree.n_features, self.n_classes, tree.criterion)
