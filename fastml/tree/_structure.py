"""A fitted tree: scikit-learn's node arrays, derived from compact records on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.special import xlogy

from fastml._native import preorder
from fastml._runtime.formats import public_csr
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array, Data, Matrix
from fastml.tree._records import TREE_LEAF, TREE_UNDEFINED, Records, check_records, records_from, stored_form
from fastml.tree._walk import Walker

Value = TypeVar("Value")


class _lazy(Generic[Value]):
    """Computed once, never pickled, and read-only, since writing to it would not change the predictions."""

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self.build, self.__doc__ = build, build.__doc__

    def __get__(self, tree: Any, owner: type | None = None) -> Value:
        if tree is None:
            return self  # type: ignore[return-value]
        value = tree.__dict__[self.build.__name__] = self.build(tree)
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        return value


class Tree:
    """An immutable binary tree, with the arrays of scikit-learn's `tree_`.

    A row goes left where `x <= threshold`, where x is missing and `missing_go_to_left`, or where the
    threshold is NaN and x is among `left_categories(node)`.
    """

    records: Records
    n_features: int
    class_counts: tuple[int, ...]  # by output; empty for regression
    criterion: str
    node_count: int
    n_leaves: int
    width: int  # values in a leaf: outputs, or the classes of all outputs
    n_outputs: int

    def __init__(
        self, records: Records, n_features: int, class_counts: tuple[int, ...], criterion: str
    ) -> None:
        width = sum(class_counts) or records.value.shape[1]
        self.__dict__.update(
            records=records,
            n_features=n_features,
            class_counts=class_counts,
            criterion=criterion,
            node_count=len(records.feature),
            n_leaves=len(records.threshold) + 1,
            width=width,
            n_outputs=len(class_counts) or width,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Tree cannot be changed. Build another with from_arrays or with_leaf_values.")

    def __getstate__(self) -> dict[str, Any]:
        return {**stored_form(self.records), "shape": (self.n_features, self.class_counts, self.criterion)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tree.__init__(self, records_from(state), *state["shape"])
        check_records(self.records, self.n_features, self.width)

    @classmethod
    def from_arrays(
        cls,
        n_features: int,
        children_left: Data,
        children_right: Data,
        feature: Data,
        threshold: Data,
        value: Data,
        *,
        missing_go_to_left: Data = 0,
        left_sets: Data = None,
        impurity: Data = 0.0,
        n_node_samples: Data = 1,
        weighted_n_node_samples: Data = None,
        class_counts: tuple[int, ...] = (),
        criterion: str = "squared_error",
    ) -> "Tree":
        """A tree from arrays by node, with the root first and a negative `children_left` in leaves.

        The nodes that the root reaches are renumbered in preorder. `value` is (n_nodes,), (n_nodes, width)
        or scikit-learn's (n_nodes, n_outputs, max_n_classes). A split with a NaN threshold is categorical,
        and sends left the codes whose bits are set in its row of `left_sets`, (n_nodes, n_words) uint64.
        """
        left, right = (np.ascontiguousarray(side, np.intp) for side in (children_left, children_right))
        order = preorder.visit(left, right) if left.shape == right.shape else None
        if order is None:
            raise ValueError("children_left and children_right do not describe a tree.")

        def by_node(array: Data, nodes: Array) -> Array:
            array = np.asarray(array)
            return array[nodes] if array.ndim else np.full(len(nodes), array)

        splits, value = order[left[order] >= 0], np.asarray(value)[order]
        if value.ndim == 3 and class_counts:
            value = value[:, np.arange(value.shape[2]) < np.array(class_counts)[:, None]]
        thresholds = by_node(threshold, splits)
        sets = np.zeros((len(left), 0), np.uint64) if left_sets is None else np.asarray(left_sets)
        state = {
            "feature": np.where(left[order] >= 0, by_node(feature, order), TREE_UNDEFINED),
            "threshold": thresholds,
            "missing_left": by_node(missing_go_to_left, splits) != 0,
            "left_sets": sets[splits[np.isnan(thresholds)]],
            "count": by_node(n_node_samples, order),
            "weight": by_node(
                n_node_samples if weighted_n_node_samples is None else weighted_n_node_samples, order
            ),
            "impurity": by_node(impurity, order),
            "value": value.reshape(len(order), -1),
            "shape": (int(n_features), tuple(map(int, class_counts)), criterion),
        }
        tree = cls.__new__(cls)
        tree.__setstate__(state)
        return tree

    def with_leaf_values(self, values: Array) -> "Tree":
        """A tree whose leaves predict `values[leaf]`, from (node_count,) or (node_count, width) values."""
        replaced = np.asarray(values, np.float64).reshape(self.node_count, self.width)[self.is_leaf]
        return Tree(
            self.records._replace(replaced=replaced), self.n_features, self.class_counts, self.criterion
        )

    def on_columns(self, columns: Array, n_features: int) -> "Tree":
        """The same tree for a wider X, in which its feature j is column `columns[j]`."""
        feature = np.r_[columns, TREE_UNDEFINED, TREE_UNDEFINED].astype(np.int32)[self.records.feature]
        tree = Tree(self.records._replace(feature=feature), n_features, self.class_counts, self.criterion)
        if (
            len(columns) != self.n_features
            or not preorder.is_complete(feature, n_features)
            or columns.min() < 0
        ):
            raise ValueError(f"columns must be {self.n_features} indices below {n_features}.")
        return tree

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.records if array is not None)

    def leaf_records(self) -> tuple[Array, Array, Array, Array]:
        """By leaf of a regression tree: its rows, weight, impurity and values as grown."""
        r, by_leaf = self.records, self.of_leaves
        return by_leaf(r.count), by_leaf(r.weight), by_leaf(r.impurity), by_leaf(r.value)

    # What the walker reads

    @property
    def n_entries(self) -> int:
        r = self.records
        return self.n_leaves * self.width if r.column is None or r.replaced is not None else len(r.column)

    def leaf_entries(self) -> tuple[Array, Array, Array]:
        """How many entries each leaf has, and each entry's column and amount."""
        r = self.records
        if r.replaced is None and r.n_entries is not None and r.column is not None:
            return r.n_entries, r.column, r.value
        values = self.of_leaves(r.value) if r.replaced is None else r.replaced
        columns = np.arange(values.size, dtype=np.int32) % np.int32(self.width)
        return np.full(self.n_leaves, self.width, np.int32), columns, values.ravel()

    @_lazy
    def walker(self) -> Walker:
        return Walker([self])

    # Arrays by node

    def of_leaves(self, by_record: Array) -> Array:
        return by_record if len(by_record) == self.n_leaves else by_record[self.is_leaf]

    def _of_splits(self, by_split: Array, in_leaves: float) -> Array:
        by_node = np.full(self.node_count, in_leaves, by_split.dtype)
        by_node[~self.is_leaf] = by_split
        return by_node

    def _subtree_sums(self, own: Array, where: Array) -> Array:
        """For each node, the sum over its subtree of `own`, which belongs to the nodes `where`."""
        sums = np.zeros((self.node_count, *own.shape[1:]))
        sums[where] = own
        preorder.sum_upward(self.children_right, sums.reshape(self.node_count, -1))
        return sums

    def _totals(self, by_record: Array) -> Array:
        return (
            by_record.copy()
            if len(by_record) == self.node_count
            else self._subtree_sums(by_record, self.is_leaf)
        )

    @_lazy
    def is_leaf(self) -> Array:
        return self.records.feature < 0

    @_lazy
    def feature(self) -> Array:
        return self.records.feature.astype(np.intp)

    @_lazy
    def threshold(self) -> Array:
        return self._of_splits(self.records.threshold, TREE_UNDEFINED)

    @_lazy
    def missing_go_to_left(self) -> Array:
        return self._of_splits(self.records.missing_left, 0)

    @_lazy
    def left_sets(self) -> Array:
        """(node_count, n_words): the bits of the codes that a categorical split sends left."""
        sets = np.zeros((self.node_count, self.records.left_sets.shape[1]), np.uint64)
        sets[np.isnan(self.threshold)] = self.records.left_sets
        return sets

    def left_categories(self, node: int) -> Array:
        """The codes that a split sends left. Codes that no category has may be among them."""
        return np.flatnonzero(
            np.unpackbits(self.left_sets[node].astype("<u8").view(np.uint8), bitorder="little")
        )

    @_lazy
    def children_left(self) -> Array:
        return np.where(self.is_leaf, TREE_LEAF, np.arange(1, self.node_count + 1))

    @_lazy
    def children_right(self) -> Array:
        return preorder.link(self.records.feature)[0]

    def compute_node_depths(self) -> Array:
        """The number of nodes on each node's path, so 1 at the root."""
        return preorder.link(self.records.feature)[1] + 1

    @_lazy
    def max_depth(self) -> int:
        return int(self.compute_node_depths().max()) - 1

    @property
    def capacity(self) -> int:
        return self.node_count

    @property
    def n_classes(self) -> Array:
        return np.array(self.class_counts or (1,) * self.n_outputs, np.intp)

    @property
    def max_n_classes(self) -> int:
        return max(self.class_counts, default=1)

    @_lazy
    def n_node_samples(self) -> Array:
        return self._totals(self.records.count).astype(np.intp)

    @_lazy
    def weighted_n_node_samples(self) -> Array:
        return self._totals(self.records.weight)

    def _grown_values(self) -> Array:
        """(node_count, width), before any replacement."""
        r = self.records
        require_memory(24 * self.node_count * self.width, "The values of all nodes")
        values = r.value
        if r.n_entries is not None:
            values = np.zeros((self.n_leaves, self.width))
            values[np.arange(self.n_leaves).repeat(r.n_entries), r.column] = r.value
        if len(values) == self.node_count:
            return values.copy()
        unit = 2.0 ** np.frexp(r.weight.max())[1] / 2
        means = self._subtree_sums(values * (r.weight / unit)[:, None], self.is_leaf)
        means /= (self.weighted_n_node_samples / unit)[:, None]
        means[self.is_leaf] = values
        return means

    @_lazy
    def value(self) -> Array:
        """(node_count, n_outputs, max_n_classes): the predictions, or the classes' shares."""
        values = self._grown_values()
        if self.records.replaced is not None:
            values[self.is_leaf] = self.records.replaced
        padded = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        padded[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = values
        return padded

    def _gains(self) -> Array:
        """By split: the decrease of weight times impurity, from the children's values where those tell it."""
        splits = np.flatnonzero(~self.is_leaf)
        weight, sides = self.weighted_n_node_samples, (splits + 1, self.children_right[splits])
        if len(self.records.impurity) == self.node_count:
            loss = weight * self.records.impurity
            return loss[splits] - loss[sides[0]] - loss[sides[1]]
        values = self._grown_values()
        if self.criterion in ("gini", "squared_error"):
            squares = np.square(values[sides[0]] - values[sides[1]]).sum(axis=1)
            return weight[sides[0]] / weight[splits] * weight[sides[1]] * squares / self.n_outputs
        parent, gains = values[splits], np.zeros(len(splits))
        for side in sides:
            ratio = values[side] / np.where(parent > 0, parent, 1)
            gains += weight[side] * (parent * (xlogy(ratio, ratio) - (ratio - 1))).sum(axis=1)
        return np.maximum(gains, 0) / (self.n_outputs * (np.log(2) if self.criterion == "entropy" else 1))

    @_lazy
    def impurity(self) -> Array:
        r = self.records
        if len(r.impurity) == self.node_count:
            return r.impurity.copy()
        loss = self._totals(r.weight * r.impurity) + self._subtree_sums(self._gains(), ~self.is_leaf)
        impurity = loss / self.weighted_n_node_samples
        impurity[self.is_leaf] = r.impurity
        return impurity

    # Questions about the whole tree

    def compute_feature_importances(self, normalize: bool = True) -> Array:
        """Each feature's total decrease of impurity, weighted by the share of the data that it acted on."""
        scratch = Tree(self.records, self.n_features, self.class_counts, self.criterion)  # keeps self compact
        totals = np.bincount(self.records.feature[~scratch.is_leaf], scratch._gains(), self.n_features)
        totals = totals / scratch.weighted_n_node_samples[0]
        return totals / totals.sum() if normalize and totals.sum() > 0 else totals

    def _checked(self, X: Data) -> Matrix:
        return check_matrix(X, sparse="csr", allow_nan=True)

    def apply(self, X: Data) -> Array:
        """Each row's leaf."""
        return self.walker.leaves(self._checked(X))[:, 0]

    def predict(self, X: Data) -> Array:
        """Each row's `value`: (n_rows, max_n_classes) for one output."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Data) -> Matrix:
        """A sparse (n_rows, node_count) matrix with ones at the nodes that each row passes."""
        return self.paths_to(self.apply(X))

    def paths_to(self, leaves: Array) -> Matrix:
        starts = np.concatenate([[0], np.cumsum(self.compute_node_depths()[leaves])])
        require_memory(20 * starts[-1], "The decision paths")
        nodes = np.empty(starts[-1], np.intp)
        preorder.trace(self.children_right, leaves, nodes)
        return public_csr((np.ones_like(nodes), nodes, starts), shape=(len(leaves), self.node_count))

    def _weakest_links(self) -> tuple[Array, Array, Array]:
        gains = self._of_splits(self._gains() / self.weighted_n_node_samples[0], 0)
        return preorder.weakest_links(self.children_right, gains)

    def pruning_path(self) -> tuple[Array, Array]:
        """The alphas at which cost-complexity pruning removes a branch, and the leaves' cost after."""
        alphas, costs, alone = self._weakest_links()
        order = np.argsort(alphas[alone], kind="stable")
        leaf_costs = self.of_leaves(self.records.weight * self.records.impurity)
        first = leaf_costs.sum() / self.weighted_n_node_samples[0]
        return np.r_[0.0, alphas[alone][order]], np.cumsum(np.r_[first, costs[alone][order]])

    def pruned(self, alpha: float) -> "Tree":
        """The smallest subtree that minimises its leaves' cost plus alpha for each leaf."""
        left = np.where(self._weakest_links()[0] <= alpha, TREE_LEAF, self.children_left)
        return Tree.from_arrays(
            self.n_features,
            left,
            self.children_right,
            self.feature,
            self.threshold,
            self.value,
            missing_go_to_left=self.missing_go_to_left,
            left_sets=self.left_sets,
            impurity=self.impurity,
            n_node_samples=self.n_node_samples,
            weighted_n_node_samples=self.weighted_n_node_samples,
            class_counts=self.class_counts,
            criterion=self.criterion,
        )
