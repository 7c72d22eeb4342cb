"""Isolation forests (Liu, Ting and Zhou 2008)."""

import math
import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import OutlierMixin
from sklearn.utils import Tags

from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import Rule, integer, one_of, real
from fastml._runtime.targets import check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.ensemble._bagging import BAGGING_RULES, TreeList
from fastml.tree._base import fraction
from fastml.tree._classes import ExtraTreeRegressor
from fastml.tree._growth import Columns, Grower
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker

UNDRAWN_ROW_COST = 0.2  # per tree, in rankings of one value
AUTO_SAMPLES = 256


def average_path_length(n: Array) -> Array:
    """The mean depth at which random cuts isolate one of n rows."""
    many = np.maximum(n, 2.0)
    return np.where(n > 2, 2 * (np.log(many - 1) + np.euler_gamma - (many - 1) / many), np.maximum(n - 1, 0))


class _Population:
    """The rows as the weights repeat them. Weights that are not whole numbers count as shares of the rows."""

    def __init__(self, n_rows: int, weights: Array | None) -> None:
        self.size, self.ends, self.whole = n_rows, None, True
        if weights is not None:
            self.whole = bool((weights == np.floor(weights)).all() and weights.max() < 2**53 / n_rows)
            if not self.whole:
                weights = weights / weights.max()
                weights *= np.count_nonzero(weights) / weights.sum()
            self.ends = np.cumsum(weights)
            self.size = round(self.ends[-1])

    def rows_at(self, places: Array) -> Array:
        return places if self.ends is None else np.searchsorted(self.ends, places + 0.5 * self.whole)

    def draw(self, rng: np.random.Generator, size: int, replace: bool) -> Array:
        places = rng.choice(self.size, size, replace=replace)
        if self.ends is None or self.whole:
            return self.rows_at(places)
        return self.rows_at((places + 1 - rng.random()) * (self.ends[-1] / self.size * (1 - 1e-15)))


def _weighted_quantile(values: Array, weights: Array | None, share: float) -> float:
    """NumPy's default quantile of the repeated values."""
    if weights is None:
        return float(np.quantile(values, share))
    order = np.flatnonzero(weights)[np.argsort(values[weights > 0])]
    population = _Population(len(order), weights[order])
    place = share * (population.size - 1)
    neighbours = np.array([math.floor(place), math.ceil(place)]) + 0.5 * (not population.whole)
    low, high = values[order[population.rows_at(neighbours)]]
    return float(low + place % 1 * (high - low))


class IsolationForest(OutlierMixin, TreeList, Estimator):
    """Scores a row as anomalous by how few random cuts isolate it.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : "auto", int or float, default="auto"
        The rows that each tree draws: at most 256, a count, or a share.
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers. "auto" puts the threshold at a score of -0.5.
    max_features : int or float, default=1.0
        The features that each tree draws: a count, or a share.
    bootstrap : bool, default=False
        Whether rows are drawn with replacement.
    n_jobs : int or None, default=None
        The most threads to use; None is all. The result does not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds all draws.
    verbose : int, default=0
        If positive, show the progress.
    warm_start : bool, default=False
        Keep the trees of the last fit, and add to them.

    Attributes
    ----------
    estimators_ : list of ExtraTreeRegressor
        The fitted trees. Each takes the columns in its entry of `estimators_features_`.
    estimator_ : ExtraTreeRegressor
        An unfitted tree of their kind.
    estimators_features_, estimators_samples_ : list of ndarray
        The features and the rows that each tree drew.
    max_samples_ : int
        The number of rows that each tree drew.
    offset_ : float
        `decision_function` is `score_samples` minus this.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        Their names, if X had any.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **BAGGING_RULES,
        "max_samples": one_of("auto") | integer(1) | fraction("(]"),
        "contamination": one_of("auto") | real(0, 0.5, "(]"),
        "max_features": integer(1) | fraction("(]"),
    }

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: Any = "auto",
        contamination: Any = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.contamination = contamination
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Grow the trees on dense or sparse X. NaN in dense X is missing, and y is not used."""
        kept = self._kept_members()
        X = (predict_input if kept else fit_input)(
            self, X, sparse="csr", allow_nan=not issparse(X), narrow=True
        )
        weights = check_weights(sample_weight, X.shape[0])
        population = _Population(X.shape[0], weights)
        self.max_samples_ = self._sample_size(population.size)
        depth = math.ceil(math.log2(max(self.max_samples_, 2)))
        self.estimator_ = ExtraTreeRegressor(max_features=1, max_depth=depth)
        template = ExtraTreeRegressor(max_features=1, max_depth=depth)._describe_like(self)
        template.n_features_in_ = self._feature_count()
        self.estimators_ = kept
        self.estimators_features_: list[Array] = list(self.estimators_features_) if kept else []
        self.estimators_samples_: list[Array] = list(self.estimators_samples_) if kept else []
        self.offset_, seeds = -0.5, self._new_seeds(len(kept))
        progress = self._progress(len(seeds), "trees")
        shared = self._shared_grower(template, X, population, len(seeds))
        for index in progress.count(len(seeds)):
            self._add_member(template, X, population, seeds[index], shared)
            if progress.step(dict):
                break
        if self.contamination != "auto":
            self.offset_ = _weighted_quantile(self._scores(X), weights, self.contamination)
        return self

    def _sample_size(self, n_rows: int) -> int:
        if isinstance(self.max_samples, str):
            return min(AUTO_SAMPLES, n_rows)
        if not isinstance(self.max_samples, Integral):
            return max(1, int(self.max_samples * n_rows))
        if int(self.max_samples) > n_rows:
            warnings.warn(
                f"max_samples={self.max_samples} exceeds the {n_rows} rows, so each tree takes them all.",
                stacklevel=4,
            )
        return min(int(self.max_samples), n_rows)

    def _feature_count(self) -> int:
        if not isinstance(self.max_features, Integral):
            return max(1, int(self.max_features * self.n_features_in_))
        if self.max_features > self.n_features_in_:
            raise ValueError(
                f"max_features={self.max_features} exceeds the {self.n_features_in_} features of X."
            )
        return int(self.max_features)

    def _shared_grower(
        self, template: ExtraTreeRegressor, X: Matrix, population: _Population, n_trees: int
    ) -> Grower | None:
        """One for all trees, if ranking X once costs less than ranking each tree's rows. The trees are the same."""
        n, d = X.shape
        plain = (
            not (issparse(X) or self.bootstrap) and population.ends is None and template.n_features_in_ == d
        )
        if not plain or n * (d + n_trees * UNDRAWN_ROW_COST) > n_trees * self.max_samples_ * d:
            return None
        return template._grower(Columns(X, None, thread_count(self.n_jobs)), n, self._threads_per_tree())

    def _threads_per_tree(self) -> int:
        return thread_count(self.n_jobs) if self.max_samples_ > 4 * AUTO_SAMPLES else 1

    def _add_member(
        self,
        template: ExtraTreeRegressor,
        X: Matrix,
        population: _Population,
        seed: int,
        shared: Grower | None,
    ) -> None:
        rng = np.random.default_rng(seed)
        drawn, features = population.draw(rng, self.max_samples_, self.bootstrap), np.arange(X.shape[1])
        if template.n_features_in_ < X.shape[1]:
            features = np.sort(rng.choice(X.shape[1], template.n_features_in_, replace=False))
        targets = rng.random(len(drawn))
        if shared is not None:
            y, weights = np.zeros((2, X.shape[0]))
            y[drawn], weights[drawn] = targets, 1
            tree = shared.grow(y, weights, seed)
        else:  # only the drawn rows are ranked, so a tree's cost does not grow with X
            sample = X[drawn] if len(features) == X.shape[1] else X[drawn][:, features]
            n_threads = self._threads_per_tree()
            columns = Columns(
                sample.tocsc() if issparse(sample) else np.ascontiguousarray(sample), None, n_threads
            )
            tree = template._grower(columns, len(drawn), n_threads).grow(targets, None, seed)
        self.estimators_.append(template._holding(tree, seed))
        self.estimators_features_.append(features)
        self.estimators_samples_.append(drawn)

    def _scoring_tree(self, tree: Tree, features: Array) -> Tree:
        """The tree on all columns of X, with each leaf's path length relative to the average one."""
        count = tree.leaf_records()[0]
        lengths = tree.compute_node_depths() - 1.0
        lengths[tree.is_leaf] += average_path_length(count)
        average = float(average_path_length(count.sum()))
        relative = lengths / average if average else np.ones_like(lengths)
        return tree.with_leaf_values(relative).on_columns(features, self.n_features_in_)

    @derived
    def _walker(self) -> Walker:
        members = zip(self.estimators_, self.estimators_features_, strict=True)
        return Walker([self._scoring_tree(member.tree_, features) for member, features in members])

    def _scores(self, X: Matrix) -> Array:
        return -np.exp2(self._walker.sums(X, thread_count(self.n_jobs))[:, 0] / -self._walker.n_trees)

    def score_samples(self, X: Data) -> Array:
        """Minus the anomaly score of each row: near -1 for an outlier, and above -0.5 for a typical row."""
        return self._scores(predict_input(self, X, sparse="csr", allow_nan=not issparse(X), narrow=True))

    def decision_function(self, X: Data) -> Array:
        """`score_samples` minus `offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Data) -> Array:
        """-1 for each outlier, and 1 for the other rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
