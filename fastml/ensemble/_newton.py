"""Drives the histogram grower: each stage takes a Newton step with one tree per output."""

from dataclasses import dataclass

import numpy as np

from fastml._loss import Loss, RobustLoss
from fastml._native.newton_tree import NODE, NewtonGrower
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.ensemble._binning import BinnedTable
from fastml.ensemble._boosting import Sample, require_finite
from fastml.tree._records import Records
from fastml.tree._structure import Tree

FREE_ORDER_HISTOGRAMS = 40  # enough if the smaller child always goes first


@dataclass
class GrowthRules:
    max_leaves: int
    max_depth: int
    min_rows: int
    l2: float
    min_hessian: float  # a side with less has no trustworthy Newton step
    category_smoothing: float  # added to a category's hessian when categories are ordered
    feature_fraction: float
    monotonic: Array  # int8, by feature
    groups: Array | None  # uint8 (groups, features): a path's features must lie within one group
    max_interaction: int  # distinct features on a path, where there are no groups
    n_histograms: int = 0

    def fit_to(self, n_rows: int) -> None:
        """Lowers the limits to what so many rows can reach."""
        self.max_depth, self.min_rows = min(self.max_depth, n_rows), min(self.min_rows, n_rows)
        reachable = min(n_rows // self.min_rows, 2 ** min(self.max_depth, 62))
        self.n_histograms = self.max_leaves if self.max_leaves < reachable else FREE_ORDER_HISTOGRAMS
        self.max_leaves = min(self.max_leaves, reachable)


class NewtonBooster:
    """Adds stages to `raw`, whose columns are the table's rows. `train` views the training columns of it."""

    def __init__(self, table: BinnedTable, rules: GrowthRules, loss: Loss, train: Sample, raw: Array) -> None:
        self.table, self.rules, self.loss, self.train, self.raw = table, rules, loss, train, raw
        rules.fit_to(table.n_train)
        per_leaf = 2 * (NODE.itemsize + 16 * (48 + raw.shape[1] // 65536))
        n_bytes = (
            24 * rules.n_histograms * int(table.n_bins.sum()) + rules.max_leaves * per_leaf + 2 * raw.nbytes
        )
        require_memory(n_bytes, "Growing the trees", "Lower max_leaf_nodes or max_bins.")
        self.grower = NewtonGrower(table, rules, train.weights, thread_count())
        self.derivatives = np.empty((*train.raw.shape, 2))
        self._differentiate()

    def _differentiate(self) -> None:
        train = self.train
        self.totals = self.loss.evaluate(train.y, train.raw, train.weights, self.derivatives)

    @property
    def training_loss(self) -> float:
        return self.totals.loss / self.train.total_weight

    def add_stage(self, learning_rate: float, first_seed: int) -> list[Tree]:
        totals, trees, counted = require_finite(self.totals), [], self.grower.rows_counted
        for k, derivatives in enumerate(self.derivatives):
            nodes = self.grower.grow(
                derivatives, totals.absolute_gradients[k], totals.hessians[k], first_seed + k
            )
            values = learning_rate * self.loss.trusted(self._steps(nodes), learning_rate)
            self.grower.add_values(values, self.raw[k])
            trees.append(self._tree(nodes, values))
        count("histogram rows counted", self.grower.rows_counted - counted)
        self._differentiate()
        return trees

    def _steps(self, nodes: Array) -> Array:
        if not isinstance(self.loss, RobustLoss):
            return nodes["value"]
        leaves = np.empty(self.table.n_train, np.int32)
        self.grower.find_leaves(leaves)
        steps = self.train.best_shifts(self.loss, leaves, len(nodes), average=True)
        return _monotonic_steps(nodes, steps, self.rules.monotonic) if self.rules.monotonic.any() else steps

    def _tree(self, nodes: Array, values: Array) -> Tree:
        is_leaf = nodes["feature"] < 0
        splits = np.flatnonzero(~is_leaf)
        features = nodes["feature"][splits]
        by_set = self.table.categorical.view(bool)[features]
        records = Records(
            feature=nodes["feature"].copy(),
            threshold=np.where(by_set, np.nan, self.table.thresholds[features, nodes["last_bin"][splits]]),
            missing_left=nodes["missing_left"][splits].astype(np.uint8),
            left_sets=nodes["left_bins"][splits[by_set]].view("<u8"),
            count=nodes["sums"]["count"][is_leaf].astype(np.int32),
            weight=nodes["weight"][is_leaf],
            impurity=np.zeros(len(splits) + 1),
            value=values[is_leaf, np.newaxis],
        )
        return Tree(records, len(self.table.n_bins), (), "squared_error")


def _monotonic_steps(nodes: Array, steps: Array, directions: Array) -> Array:
    """Clips steps that were set leaf by leaf, so that a constrained split's sides do not overlap."""
    splits = np.flatnonzero(nodes["feature"] >= 0)
    children = np.column_stack([splits + 1, splits + 1 + nodes["size"][splits + 1]])
    for node, sides in zip(splits[::-1], children[::-1], strict=True):
        steps[node] = nodes["weight"][sides] @ steps[sides] / nodes["weight"][node]
    bounds = np.tile([-np.inf, np.inf], (len(nodes), 1))
    for node, sides in zip(splits, children, strict=True):
        bounds[sides] = bounds[node]
        if direction := directions[nodes["feature"][node]]:
            lower_side, upper_side = sides[::direction]
            bounds[lower_side, 1] = bounds[upper_side, 0] = steps[sides].clip(*bounds[node]).mean()
    return steps.clip(*bounds.T)
