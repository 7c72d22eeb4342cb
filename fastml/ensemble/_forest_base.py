"""Fits and queries a forest. The public classes are in _forest.py."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import takewhile
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import hstack
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from fastml._native import pool
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, CALLABLE, NONE, Rule, integer
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.ensemble._bagging import BAGGING_RULES, Bootstrap, TreeList
from fastml.tree._base import GROWTH_RULES, RegressingModel, TreeModel, counted_rows, fraction
from fastml.tree._categories import fit_features, predict_features
from fastml.tree._classes import BaseDecisionTree
from fastml.tree._growth import Columns, Grower
from fastml.tree._walk import Walker

MAX_DRAWS = 2**31 - 1
FOREST_RULES = {
    **GROWTH_RULES,
    **BAGGING_RULES,
    "oob_score": BOOLEAN | CALLABLE,
    "max_samples": integer(1, MAX_DRAWS) | fraction("()", np.inf) | NONE,
}
_OUT_OF_BAG = ("oob_score_", "oob_prediction_", "oob_decision_function_")


def _sampler(n_rows: int, n_draws: int | None, weights: Array | None) -> Bootstrap | None:
    return None if n_draws is None else Bootstrap(n_rows, n_draws, weights)


class BaseForest(TreeList, TreeModel, ABC):
    """Trees on resampled rows or with random cuts, averaged."""

    _rules: ClassVar[dict[str, Rule]] = FOREST_RULES
    _member: ClassVar[type[BaseDecisionTree]]
    bootstrap: bool
    oob_score: Any
    max_samples: float | None
    n_jobs: int | None

    @property
    def estimator(self) -> BaseDecisionTree:
        """An unfitted tree of the kind that the forest grows."""
        return self._member()

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Grow the trees. X may be sparse, or hold NaN for missing values; y may have several outputs."""
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError("max_samples sizes the bootstrap sample, so it needs bootstrap=True.")
        if not self.bootstrap and self.oob_score:
            raise ValueError("oob_score needs bootstrap=True: without it, no row is out of bag.")
        kept = self._kept_members()
        X = predict_features(self, X, "csc") if kept else fit_features(self, X)
        given_weights = check_weights(sample_weight, X.shape[0])
        y, weights = self._checked_targets(y, X.shape[0], given_weights, kept)
        self._n_samples, self._sample_weight = len(y), weights
        self._n_samples_bootstrap = self._draws(len(y), weights) if self.bootstrap else None
        seeds = self._new_seeds(len(kept))
        self.estimator_ = self.estimator
        self.estimators_ = kept + self._new_members(X, y, weights, seeds, kept)
        for name in _OUT_OF_BAG:
            self.__dict__.pop(name, None)
        if self.oob_score:
            self._score_out_of_bag(X if isinstance(X, np.ndarray) else X.tocsr(), y, given_weights)
        return self

    def _checked_targets(
        self, y: Data, n_rows: int, weights: Array | None, kept: list[Any]
    ) -> tuple[Array, Array | None]:
        y = check_target(self, y, n_rows, numeric=isinstance(self, RegressingModel), multi_output=True)
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
        before = self._outputs() if kept else None
        y, weights = self._learn_targets(y, weights)
        if kept and self._outputs() != before:
            raise ValueError("With warm_start, y must have the same outputs and classes as in the first fit.")
        return y, weights

    def _outputs(self) -> list[Any]:
        """Something for each output, which is equal for two fits whose trees can be averaged."""
        return [None] * self.n_outputs_

    def _draws(self, n_rows: int, weights: Array | None) -> int:
        if self.max_samples is None or isinstance(self.max_samples, Integral):
            return int(self.max_samples or counted_rows(weights, n_rows))
        total = n_rows if weights is None else weights.sum()
        if self.max_samples * total > MAX_DRAWS:
            raise ValueError(
                f"max_samples={self.max_samples} of a total weight of {total:g} is too many draws."
            )
        n_draws = max(1, int(self.max_samples * total))
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"max_samples={self.max_samples} of a total weight of {total:g} leaves each tree only "
                f"{n_draws} draws. Give the number of draws as an integer.",
                stacklevel=4,
            )
        return n_draws

    def _samples(self) -> Iterator[tuple[Any, int, Bootstrap | None]]:
        """Each tree, with the number of rows and the sampler of the fit that grew it."""
        drawing, sampler = None, None
        for member in self.estimators_:
            if member._drawing is not drawing:
                drawing, sampler = member._drawing, _sampler(*member._drawing)
            yield member, member._drawing[0], sampler

    def _drawing_of(self, n_rows: int, weights: Array | None) -> tuple[int, int | None, Array | None]:
        return n_rows, self._n_samples_bootstrap, weights if self.bootstrap else None

    def _template(self) -> Any:
        """The trees' parameters and description. A member's classes are positions in the forest's."""
        template = self._member(**{name: getattr(self, name) for name in ("criterion", *GROWTH_RULES)})
        template._describe_like(self)
        template.n_outputs_ = self.n_outputs_
        if positions := [np.arange(float(n)) for n in self._class_counts()]:
            classes = positions if self.n_outputs_ > 1 else positions[0]
            template.__dict__.update(classes_=classes, n_classes_=self.__dict__["n_classes_"])
        return template

    def _grow_member(
        self, template: Any, grower: Grower, y: Array, prepared: Array, weights: Array | None, seed: int
    ) -> Any:
        return template._holding(grower.grow(prepared, weights, seed, prepared=True), seed)

    def _new_members(
        self, X: Matrix, y: Array, weights: Array | None, seeds: list[int], kept: list[Any]
    ) -> list[Any]:
        return self._grow(
            Columns(X, self.is_categorical_, thread_count(self.n_jobs)), y, weights, seeds, kept
        )

    def _grow(
        self, columns: Columns, y: Array, weights: Array | None, seeds: list[int], kept: list[Any]
    ) -> list[Any]:
        """Each thread grows whole trees, except that a few trees share all threads one after another."""
        progress = self._progress(len(seeds), "trees")
        template, n_threads = self._template(), thread_count(self.n_jobs)
        template._drawing = self._drawing_of(len(y), weights)
        sampler = _sampler(*template._drawing)
        n_outer, n_inner = (n_threads, 1) if 2 * len(seeds) > n_threads + 1 else (1, n_threads)
        n_rows = counted_rows(weights, len(y))
        idle = [template._grower(columns, n_rows, n_inner)]
        prepared, members = idle[0].prepare(y), [None] * len(seeds)
        require_memory(idle[0].nbytes * min(n_outer, len(seeds)), "Growing the trees", "Lower n_jobs.")
        rules, class_counts = idle[0].rules, idle[0].n_classes
        idle += [
            Grower(columns, rules, class_counts, self.n_outputs_, n_inner)
            for _ in range(1, min(n_outer, len(seeds)))
        ]

        def grow(index: int) -> None:
            if progress.stopped and index:
                return
            grower, seed = idle.pop(), seeds[index]
            try:
                drawn = weights if sampler is None else sampler.counts(seed)
                members[index] = member = self._grow_member(template, grower, y, prepared, drawn, seed)
            finally:
                idle.append(grower)
            if index == 0:
                advice = "Lower n_estimators, or limit the trees with min_samples_leaf or max_leaf_nodes."
                require_memory(member.tree_.nbytes * (len(seeds) - 1), "The forest", advice)
            progress.step(lambda: {"estimators_": kept + [tree for tree in members if tree is not None]})

        pool.run(grow, len(seeds), n_outer)
        return list(takewhile(lambda member: member is not None, members))

    def _score_out_of_bag(self, X: Matrix, y: Array, weights: Array | None) -> None:
        n_threads = thread_count(self.n_jobs)
        sums, n_votes = np.zeros((len(y), self.estimators_[0].tree_.width)), np.zeros((len(y), 1))
        for member, n_rows, sampler in self._samples():
            if sampler is None or n_rows != len(y):
                raise ValueError(
                    "With warm_start, oob_score needs all trees to have drawn from the same rows."
                )
            unseen = (sampler.counts(member.random_state) == 0)[:, None]
            values = Walker([member.tree_]).sums(X, n_threads)
            values *= unseen
            sums += values
            n_votes += unseen
        if not n_votes.all():
            warnings.warn(
                "Some rows were drawn by every tree. Their out-of-bag predictions are NaN, and oob_score_ "
                "leaves them out. Use more trees.",
                stacklevel=4,
            )
        scored = np.flatnonzero(n_votes[:, 0] * (1 if weights is None else weights))
        truth, predicted = self._publish_out_of_bag(sums / np.where(n_votes > 0, n_votes, np.nan), y)
        if len(scored) == 0:
            self.oob_score_ = np.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(truth[scored], predicted[scored])
        else:
            self.oob_score_ = self._default_score(
                truth[scored], predicted[scored], None if weights is None else weights[scored]
            )

    @abstractmethod
    def _publish_out_of_bag(self, means: Array, y: Array) -> tuple[Array, Array]:
        """Sets the out-of-bag predictions. Returns the true and the predicted targets, for a metric."""

    @abstractmethod
    def _default_score(self, truth: Array, predicted: Array, weights: Array | None) -> float: ...

    @derived
    def _packed(self) -> tuple[list[Any], Walker]:
        return list(self.estimators_), Walker([member.tree_ for member in self.estimators_])

    def _walker(self) -> Walker:
        members, walker = self._packed
        if members != list(self.estimators_):  # the list was edited in place
            self.estimators_ = self.estimators_
            walker = self._packed[1]
        return walker

    def _mean_values(self, X: Matrix) -> Array:
        walker = self._walker()
        sums = walker.sums(X, thread_count(self.n_jobs))
        sums /= float(walker.n_trees)
        return sums

    def apply(self, X: Data) -> Array:
        """The leaf that each row reaches in each tree: (n_samples, n_estimators)."""
        X = predict_features(self, X)
        return self._walker().leaves(X, thread_count(self.n_jobs))

    def decision_path(self, X: Data) -> tuple[Matrix, Array]:
        """A sparse matrix of the nodes that each row passes, and the column at which each tree starts."""
        leaves, trees = self.apply(X), [member.tree_ for member in self.estimators_]
        paths = [tree.paths_to(leaves[:, t]) for t, tree in enumerate(trees)]
        return hstack(paths, format="csr"), np.cumsum([0] + [tree.node_count for tree in trees])

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease of impurity, averaged over the trees."""
        check_is_fitted(self)
        totals = np.sum([member.feature_importances_ for member in self.estimators_], axis=0)
        return totals / totals.sum() if totals.any() else totals

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, with repeats."""
        check_is_fitted(self)
        return [
            np.arange(n_rows, dtype=np.int32) if sampler is None else sampler.rows(member.random_state)
            for member, n_rows, sampler in self._samples()
        ]
