"""Ferns and boosting, written the slow and obvious way."""

import numpy as np


def fern_cells(X, features, others, thresholds):
    """(rows, ferns)."""
    answers = X[:, features] > np.where(others < 0, thresholds, X[:, others])
    return answers @ 2 ** np.arange(features.shape[1])[::-1]


def fern_posterior(cells, y, weights, query_cells, alpha, scale, prior=None):
    prior = np.bincount(y, weights) / weights.sum() if prior is None else prior
    joint = np.tile(np.log(prior), (len(query_cells), 1))
    for i, row in enumerate(query_cells):
        for fern, cell in enumerate(row):
            counts = np.bincount(y, weights * (cells[:, fern] == cell))
            joint[i] += scale * np.log((counts + alpha * prior) / (counts.sum() + alpha) / prior)
    odds = np.exp(joint - joint.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def newton_gain(gradients, hessians, left, l2):
    def score(rows):
        return gradients[rows].sum() ** 2 / (hessians[rows].sum() + l2)

    return score(left) + score(~left) - score(slice(None))


def best_newton_gain(X, gradients, hessians, l2, min_rows):
    """Over every threshold of every column, with the missing values on either side."""
    best = 0.0
    for x in X.T:
        for threshold in np.unique(x[~np.isnan(x)]):
            for left in (x <= threshold, ~(x > threshold)):
                if min(left.sum(), (~left).sum()) >= min_rows:
                    best = max(best, newton_gain(gradients, hessians, left, l2))
    return best


def rows_of_nodes(tree, X):
    """A mask of the rows that pass each node of a tree with numeric splits."""
    masks = np.ones((tree.node_count, len(X)), bool)
    for node in np.flatnonzero(tree.children_left >= 0):
        x = X[:, tree.feature[node]]
        left = np.where(np.isnan(x), tree.missing_go_to_left[node], x <= tree.threshold[node]).astype(bool)
        masks[tree.children_left[node]], masks[tree.children_right[node]] = (
            masks[node] & left,
            masks[node] & ~left,
        )
    return masks


def features_on_paths(tree, node=0, above=frozenset()):
    """The set of features on the way to each leaf."""
    if tree.children_left[node] < 0:
        return [above]
    children = tree.children_left[node], tree.children_right[node]
    return [
        path for child in children for path in features_on_paths(tree, child, above | {tree.feature[node]})
    ]
