"""Slow, obvious versions of what a tree computes."""

from itertools import combinations

import numpy as np


def loss(y, w, criterion):
    """Weight times impurity, averaged over the outputs."""
    total = 0.0
    for column in y.reshape(len(y), -1).T:
        if criterion in ("gini", "entropy"):
            p = np.bincount(column.astype(int), w) / w.sum()
            p = p[p > 0]
            total += w.sum() * (1 - p @ p if criterion == "gini" else -p @ np.log2(p))
        elif criterion == "squared_error":
            centred = column - column[0]
            total += w @ (centred - np.average(centred, weights=w)) ** 2
        elif criterion == "absolute_error":
            total += (np.abs(column[:, None] - column) @ w).min()
        else:
            mean, positive = np.average(column, weights=w), column > 0
            total += w[positive] @ (column[positive] * np.log(column[positive] / mean)) if mean else np.inf
    return total / y[0].size


def candidate_sides(x, categorical):
    """Every way in which one feature can send rows left."""
    missing = np.isnan(x)
    values = np.unique(x[~missing])
    if categorical:
        sets = [np.isin(x, chosen) for k in range(len(values) + 1) for chosen in combinations(values, k)]
    else:
        sets = [x <= value for value in values]
    return sets + ([left | missing for left in sets] if missing.any() else [])


def least_loss(X, y, w, criterion, min_leaf=1, min_weight=0.0, categorical=()):
    """The children's loss under the best allowed split, or infinity if there is none."""
    best = np.inf
    for j, x in enumerate(X.T):
        for left in candidate_sides(x, j in categorical):
            if all(side.sum() >= min_leaf and w[side].sum() >= min_weight for side in (left, ~left)):
                best = min(best, loss(y[left], w[left], criterion) + loss(y[~left], w[~left], criterion))
    return best


def goes_left(tree, node, x):
    """The published rule of one split, for values x of its feature."""
    threshold = tree.threshold[node]
    left = np.isin(x, tree.left_categories(node)) if np.isnan(threshold) else x <= threshold
    return np.where(np.isnan(x), bool(tree.missing_go_to_left[node]), left)


def rows_by_node(tree, X):
    """The rows that reach each node."""
    reached = {0: np.arange(len(X))}
    for node in range(tree.node_count):
        if tree.children_left[node] >= 0:
            rows = reached[node]
            left = goes_left(tree, node, X[rows, tree.feature[node]])
            reached[tree.children_left[node]], reached[tree.children_right[node]] = rows[left], rows[~left]
    return reached


def leaves(tree, X):
    found = np.empty(len(X), int)
    for node, rows in rows_by_node(tree, X).items():
        if tree.children_left[node] < 0:
            found[rows] = node
    return found


def least_cost(tree, alpha, node=0):
    """The least sum of leaf costs plus alpha per leaf, over all prunings."""
    weights = tree.weighted_n_node_samples
    own = weights[node] * tree.impurity[node] / weights[0] + alpha
    if tree.children_left[node] < 0:
        return own
    return min(
        own, sum(least_cost(tree, alpha, side[node]) for side in (tree.children_left, tree.children_right))
    )
