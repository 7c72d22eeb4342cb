"""The fit of histogram gradient boosting: its parameters, its loop and its early stopping."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._loss import Loss, PoissonLoss
from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    DICT,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    instance,
    integer,
    one_of,
    real,
)
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data, Matrix
from fastml.ensemble._binning import BinnedTable, bin_table, choose_thresholds
from fastml.ensemble._boosting import Boosting, Sample, counted, hold_out, plain, take
from fastml.ensemble._constraints import interaction_groups, monotonic_directions
from fastml.ensemble._newton import GrowthRules, NewtonBooster
from fastml.tree._base import fraction
from fastml.tree._categories import CATEGORICAL_FEATURES
from fastml.tree._structure import Tree

AUTO_STOPPING_ROWS = 10_000  # with more rows, early_stopping="auto" is on
SCORED_TRAINING_ROWS = 10_000  # a scorer sees no more of them
MIN_HESSIAN = 1e-3
CATEGORY_SMOOTHING = 10.0
UNLIMITED = 2**62

_SCORE_NAMES = ("training_score", "validation_score")


class Part(NamedTuple):
    """The training or the validation rows."""

    source: Data  # X as the caller gave it
    X: Matrix
    rows: Array
    y: Array  # of those rows, like the weights
    weights: Array | None

    @classmethod
    def of(cls, source: Data, X: Matrix, y: Array, weights: Array | None, rows: Array) -> "Part":
        return cls(source, X, rows, y[rows], plain(take(weights, rows)))

    def as_given(self, chosen: Array) -> Data:
        """Some of the part's rows, in the caller's own form."""
        source, rows = self.source, self.rows[chosen]
        if isinstance(source, list | tuple):
            return [source[row] for row in rows]
        if hasattr(source, "iloc"):
            return source.iloc[rows]
        return (source if hasattr(source, "columns") else np.asanyarray(source))[rows]


class HistGradientBoosting(Boosting, ABC):
    _rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": real(0, ends="()"),
        "max_iter": integer(1),
        "max_leaf_nodes": integer(2) | NONE,
        "max_depth": integer(1) | NONE,
        "min_samples_leaf": integer(1),
        "l2_regularization": real(0),
        "max_features": fraction("(]"),
        "max_bins": integer(2, 255),
        "categorical_features": CATEGORICAL_FEATURES,
        "monotonic_cst": ARRAY_LIKE | DICT | NONE,
        "interaction_cst": instance(list | tuple, "a list") | one_of("pairwise", "no_interactions") | NONE,
        "warm_start": BOOLEAN,
        "early_stopping": one_of("auto") | BOOLEAN,
        "scoring": instance(str, "the name of a score") | CALLABLE | NONE,
        "validation_fraction": fraction("()") | integer(1) | NONE,
        "n_iter_no_change": integer(1),
        "tol": real(0),
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }
    _input_options: ClassVar[dict[str, Any]] = {"sparse": False, "allow_infinity": True}
    _scored: tuple[Data, Array] | None = None  # rows shown to a scorer, and their raw predictions

    learning_rate: float
    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    max_bins: int
    interaction_cst: Any
    early_stopping: bool | str
    scoring: Any
    validation_fraction: float | None
    n_iter_no_change: int
    tol: float
    random_state: Any
    trees_: list[list[Tree]]
    baseline_: Array

    @abstractmethod
    def _new_loss(self) -> Loss: ...

    def _weights(self, y: Array, weights: Array | None) -> Array | None:
        return weights

    def _stages(self) -> list[list[Tree]]:
        return self.trees_

    def _n_stages(self) -> int:
        return len(self.trees_)

    def _first_guess(self, X: Matrix) -> Array:
        return self._constant(self.baseline_, len(X))

    def _raw_predict(self, X: Data) -> Array:
        if self._scored is not None and X is self._scored[0]:
            return self._scored[1]
        return super()._raw_predict(X)

    @property
    def n_iter_(self) -> int:
        """The number of stages."""
        check_is_fitted(self)
        return len(self.trees_)

    @fitting
    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
    ) -> Self:
        """Boost on dense X, where NaN is missing. X_val and y_val replace the rows held out to stop early."""
        fresh = not self._continues()
        if not fresh and self.max_iter < self.n_iter_:
            raise ValueError(
                f"A warm start cannot shrink {self.n_iter_} iterations to max_iter={self.max_iter}."
            )
        if fresh:
            self._seed = int(check_random_state(self.random_state).randint(2**32 - 1, dtype=np.uint64))
        checked = self._features(X, learn=fresh)
        y = self._targets(y, len(checked), learn=fresh)
        self._loss = self._new_loss()
        self.n_trees_per_iteration_ = self._loss.n_outputs
        weights = self._weights(y, check_weights(sample_weight, len(y)))
        parts = self._divide(X, checked, y, weights, self._validation_part(X_val, y_val, sample_weight_val))
        self._loss.check_target(parts[0].y)
        if fresh:
            self.baseline_ = self._loss.best_constant(parts[0].y, parts[0].weights)
            self.trees_, self.train_score_, self.validation_score_ = [], np.empty(0), np.empty(0)
        self._boost(parts)
        return self

    def _validation_part(self, X_val: Data, y_val: Data, sample_weight_val: Data) -> Part | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            given, absent = ("X_val", "y_val") if y_val is None else ("y_val", "X_val")
            raise ValueError(f"{given} is provided, but {absent} was not provided.")
        if not self.early_stopping:
            raise ValueError("X_val and y_val serve only early stopping, so they need early_stopping=True.")
        checked = self._features(X_val)
        y = self._targets(y_val, len(checked), learn=False)
        weights = check_weights(sample_weight_val, len(checked))
        part = Part.of(X_val, checked, y, weights, counted(weights, len(y)))
        self._loss.check_target(part.y)
        return part

    def _divide(
        self, source: Data, X: Matrix, y: Array, weights: Array | None, given: Part | None
    ) -> list[Part]:
        """The training part, and then the validation part if there is one."""
        rows = counted(weights, len(y))
        self._loss.check_target(y[rows])
        automatic = self.early_stopping == "auto"
        self.do_early_stopping_ = len(rows) > AUTO_STOPPING_ROWS if automatic else bool(self.early_stopping)
        if self.do_early_stopping_ and given is None and self.validation_fraction is not None:
            halves = hold_out(rows, y if is_classifier(self) else None, self.validation_fraction, self._seed)
            return [Part.of(source, X, y, weights, half) for half in halves]
        train = Part.of(source, X, y, weights, rows)
        return [train, given] if self.do_early_stopping_ and given is not None else [train]

    def _table(self, parts: list[Part]) -> BinnedTable:
        train = parts[0]
        categories = self.categories_ or [None] * self.n_features_in_
        sizes = np.array([0 if known is None else max(len(known), 1) for known in categories])
        if sizes.max() > self.max_bins:
            name = (
                repr(self.feature_names_in_[sizes.argmax()]) if hasattr(self, "feature_names_in_") else None
            )
            raise ValueError(
                f"Feature {name or sizes.argmax()} has {sizes.max()} categories, over max_bins={self.max_bins}."
            )
        rng = np.random.default_rng(self._seed)
        thresholds = choose_thresholds(train.X, train.rows, train.weights, sizes, int(self.max_bins), rng)
        return bin_table([(part.X, part.rows) for part in parts], thresholds, sizes > 0)

    def _growth_rules(self, train: Part) -> GrowthRules:
        # Guards on the hessian shrink with it, or small weights and small Poisson rates could not be fitted.
        unit = 1.0 if train.weights is None else min(1.0, train.weights.mean())
        if isinstance(self._loss, PoissonLoss):
            unit *= min(1.0, float(np.exp(self.baseline_[0])))
        groups, max_interaction = interaction_groups(self.interaction_cst, self.n_features_in_)
        return GrowthRules(
            max_leaves=int(self.max_leaf_nodes or UNLIMITED),
            max_depth=int(self.max_depth or UNLIMITED),
            min_rows=int(self.min_samples_leaf),
            l2=float(self.l2_regularization),
            min_hessian=MIN_HESSIAN * unit,
            category_smoothing=CATEGORY_SMOOTHING * unit,
            feature_fraction=float(self.max_features),
            monotonic=monotonic_directions(self),
            groups=groups,
            max_interaction=max_interaction,
        )

    def _boost(self, parts: list[Part]) -> None:
        rules, table = self._growth_rules(parts[0]), self._table(parts)
        raw = np.ascontiguousarray(np.hstack([self._raw(part.X).take(part.rows, axis=1) for part in parts]))
        samples = [
            Sample(p.y, p.weights, r) for p, r in zip(parts, np.hsplit(raw, [table.n_train]), strict=False)
        ]
        booster = NewtonBooster(table, rules, self._loss, samples[0], raw)
        scorers = self._scorers(booster, parts, samples) if self.do_early_stopping_ else []
        histories = [self.train_score_.tolist(), self.validation_score_.tolist()][: len(scorers)]
        for history, score in zip(histories, scorers, strict=True):
            if not history:
                history.append(score())
        self.trees_ = list(self.trees_)
        n_stages = self.max_iter - len(self.trees_)
        progress = self._progress(n_stages, "stages")
        for _ in progress.count(n_stages):
            first_seed = (self._seed << 32) + len(self.trees_) * self.n_trees_per_iteration_
            self.trees_.append(booster.add_stage(self.learning_rate, first_seed))
            for history, score in zip(histories, scorers, strict=True):
                history.append(score())
            scores = {name: history[-1] for name, history in zip(_SCORE_NAMES, histories, strict=False)}
            if progress.step(lambda: {"trees_": list(self.trees_)}, **scores):
                break
            if histories and self._has_stalled(histories[-1]):
                break
        self.train_score_, self.validation_score_ = map(np.array, [*histories, [], []][:2])

    def _scorers(
        self, booster: NewtonBooster, parts: list[Part], samples: list[Sample]
    ) -> list[Callable[[], float]]:
        """For each part, a function that scores the model so far."""
        if self.scoring != "loss":
            return [self._scorer(p, s, p is parts[0]) for p, s in zip(parts, samples, strict=True)]
        return [lambda: -booster.training_loss, lambda: -samples[1].mean_loss(self._loss)][: len(parts)]

    def _scorer(self, part: Part, sample: Sample, training: bool) -> Callable[[], float]:
        """Scores the model so far, through a copy that knows these rows' raw predictions."""
        scorer, chosen = check_scoring(self, self.scoring), np.arange(len(part.y))
        classes = getattr(self, "classes_", None)
        if training and len(chosen) > SCORED_TRAINING_ROWS:
            left_out = len(chosen) - SCORED_TRAINING_ROWS
            chosen = hold_out(chosen, None if classes is None else part.y, left_out, self._seed)[0]
        X = part.as_given(chosen)
        y = part.y[chosen] if classes is None else classes[part.y[chosen].astype(np.intp)]
        keywords = {} if part.weights is None else {"sample_weight": part.weights[chosen]}

        def score() -> float:
            model = copy.copy(self)
            model._scored = X, sample.raw[:, chosen]
            return scorer(model, X, y, **keywords)

        return score

    def _has_stalled(self, scores: list[float]) -> bool:
        patience = self.n_iter_no_change
        return len(scores) > patience and not any(
            s > scores[-patience - 1] + self.tol for s in scores[-patience:]
        )
