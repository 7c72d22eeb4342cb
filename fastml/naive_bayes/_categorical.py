"""Naive Bayes for category codes.

All features share one table with a row per class. Each has a column per category, and one more, always of
count 0, for the codes that it has never seen.
"""

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from fastml._native import counting
from fastml._runtime.parameters import ARRAY_LIKE, NONE, Rule, integer, real
from fastml._runtime.types import Array, Data, Matrix
from fastml.naive_bayes._base import LOWEST_LOG, DiscreteNaiveBayes, log_shares
from fastml.naive_bayes._entries import Reading, read

LARGEST_CODE = 2**31 - 2


def _first_columns(n_categories: Data) -> Array:
    return np.concatenate([[0], np.cumsum(np.add(n_categories, 1))], dtype=np.int64)


def _by_feature(table: Array, firsts: Array) -> list[Array]:
    return [table[:, start : end - 1] for start, end in pairwise(firsts.tolist())]


class CategoricalNB(DiscreteNaiveBayes):
    """Naive Bayes for features whose values are the codes 0, 1, 2 and so on. Fractions are rounded down.

    A code beyond those seen in training counts as a category with no occurrences.

    Parameters
    ----------
    alpha : float, default=1.0
        An imagined count of each category in each class.
    force_alpha, fit_prior, class_prior
        As in `MultinomialNB`.
    min_categories : int or array of shape (n_features,), optional
        The fewest categories that each feature has, whether or not all occur.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    n_categories_ : array of shape (n_features,)
    category_count_, feature_log_prob_ : lists of arrays
        For each feature, of shape (n_classes, its number of categories).
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = DiscreteNaiveBayes._rules | {
        "alpha": real(0),
        "min_categories": integer(1, LARGEST_CODE) | ARRAY_LIKE | NONE,
    }
    _takes_sparse = False
    min_categories: Data
    n_categories_: Array
    category_count_: list[Array]

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Data = None,
        min_categories: Data = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _sizes(self, X: Matrix) -> Array:
        fewest = np.asarray(1 if self.min_categories is None else self.min_categories)
        if (
            fewest.dtype.kind not in "iu"
            or fewest.shape not in ((), X.shape[1:])
            or fewest.max() > LARGEST_CODE
        ):
            raise ValueError(
                f"min_categories must be a 32-bit integer, or {X.shape[1]} of them: one per feature."
            )
        return np.maximum(read(self, counting.maxima, X, Reading(0, LARGEST_CODE)) + 1, fewest).astype(
            np.int64
        )

    def _count(self, X: Matrix, labels: Array, weights: Array | None, first: bool) -> Array:
        sizes = self._sizes(X)
        if not first:
            np.maximum(sizes, self.n_categories_, out=sizes)
        firsts = _first_columns(sizes)
        table = self._totals(X, Reading(0, first_columns=firsts), labels, weights, int(firsts[-1]))
        counts = _by_feature(table, firsts)
        for new, old in () if first else zip(counts, self.category_count_, strict=True):
            new[:, : old.shape[1]] += old
        self.n_categories_, self.category_count_ = sizes, counts
        return table

    def _estimate(self, counts: Array, alpha: Array) -> None:
        sizes, firsts = self.n_categories_, _first_columns(self.n_categories_)
        wholes = self.class_count_[:, None] + alpha * sizes.repeat(sizes + 1)
        logs = log_shares(counts + alpha, wholes)
        self.feature_log_prob_, self._unseen_log_prob = _by_feature(logs, firsts), logs[:, firsts[1:] - 1]

    def _linear_form(self) -> tuple[Reading, Array, Array]:
        tables = self.feature_log_prob_
        if not len(tables) == self._unseen_log_prob.shape[1] == self.n_features_in_:
            raise ValueError(
                f"feature_log_prob_ must have a table for each of {self.n_features_in_} features."
            )
        parts = [
            part for pair in zip(tables, self._unseen_log_prob.T[..., None], strict=True) for part in pair
        ]
        reading = Reading(0, first_columns=_first_columns([table.shape[1] for table in tables]))
        return reading, np.maximum(np.concatenate(parts, axis=1), LOWEST_LOG), self.class_log_prior_
