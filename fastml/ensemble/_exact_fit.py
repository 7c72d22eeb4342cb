"""The fit of gradient boosting with exact trees: its parameters, first guess, loop and early stopping."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml._loss import Formula, Loss
from fastml._runtime.estimator import fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, NONE, VERBOSE, Rule, integer, one_of, real
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data, Matrix
from fastml.ensemble._boosting import Boosting, Sample, counted, hold_out, plain, take
from fastml.ensemble._exact_stages import ExactBooster, StageLosses
from fastml.ensemble._members import Members, member_seeds, rows_of
from fastml.tree import DecisionTreeRegressor
from fastml.tree._base import GROWTH_RULES, seed_of
from fastml.tree._growth import Columns
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker

_TREE_RULES = {name: rule for name, rule in GROWTH_RULES.items() if name != "monotonic_cst"}
_REPORTED_DOUBLED = (Formula.SQUARED, Formula.LOGISTIC)  # as the mean squared error and the deviance
_OUT_OF_BAG = ("oob_improvement_", "oob_scores_", "oob_score_")
Monitor = Callable[[int, Any, dict[str, Any]], bool]


class ConstantGuess:
    """The default `init_`: the raw prediction of least loss, for every row."""

    def __init__(self, loss: Loss, raw: Array) -> None:
        self.raw_, self.constant_ = raw, loss.mean(raw[:, np.newaxis]).reshape(1, -1)

    @property
    def class_prior_(self) -> Array:
        return self.constant_[0]

    def predict_proba(self, X: Data) -> Array:
        return self.constant_.repeat(np.shape(X)[0], axis=0)

    def predict(self, X: Data) -> Array:
        """The constant target, or the position of the commonest class."""
        values = self.predict_proba(X)
        return values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)


class GradientBoosting(Members, Boosting, ABC):
    _rules: ClassVar[dict[str, Rule]] = {
        **_TREE_RULES,
        "learning_rate": real(0),
        "n_estimators": integer(1),
        "subsample": real(0, 1, "(]"),
        "criterion": one_of("deprecated", "squared_error", "friedman_mse"),
        "verbose": VERBOSE,
        "warm_start": BOOLEAN,
        "validation_fraction": real(0, 1, "()"),
        "n_iter_no_change": integer(1) | NONE,
        "tol": real(0),
    }

    learning_rate: float
    n_estimators: int
    subsample: float
    criterion: str
    init: Any
    random_state: Any
    validation_fraction: float
    n_iter_no_change: int | None
    tol: float
    estimators_: Array
    train_score_: Array
    init_: Any

    @abstractmethod
    def _new_loss(self, y: Array) -> Loss: ...

    def _stages(self) -> list[list[Tree]]:
        fitted = self.estimators_[: self._n_stages()]
        return [[_shrunk(member, self.learning_rate) for member in stage] for stage in fitted]

    def _n_stages(self) -> int:
        """`estimators_` has empty places while a monitor looks on."""
        if len(self.estimators_) and self.estimators_[-1][0] is None:
            return self.estimators_[:, 0].tolist().index(None)
        return len(self.estimators_)

    def _first_guess(self, X: Matrix) -> Array:
        if isinstance(self.init_, ConstantGuess | str):
            return self._constant(getattr(self.init_, "raw_", np.zeros(self._loss.n_outputs)), X.shape[0])
        means = np.asarray(
            self.init_.predict_proba(X) if is_classifier(self) else self.init_.predict(X), float
        )
        shape = (X.shape[0], self._loss.n_outputs)
        raw = self._loss.link(means if is_classifier(self) else means.ravel()).T
        if raw.shape != shape or not np.isfinite(raw).all():
            raise ValueError(f"init must give finite predictions for {shape[0]} rows and {shape[1]} outputs.")
        return np.array(raw, order="C")

    def _fit_init(self, X: Matrix, y: Array, weights: Array | None) -> Any:
        if self.init is None:
            return ConstantGuess(self._loss, self._loss.best_constant(y, weights))
        if isinstance(self.init, str):
            return self.init
        model = clone(self.init, safe=False)
        if weights is None:
            model.fit(X, y)
            return model
        try:
            model.fit(X, y, sample_weight=weights)
        except (TypeError, ValueError) as error:
            if "sample_weight" not in str(error):
                raise
            raise ValueError(
                f"init is a {type(model).__name__}, whose fit takes no sample_weight."
            ) from error
        return model

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, monitor: Monitor | None = None) -> Self:
        """Boost on dense or sparse X. NaN in dense X is missing.

        After each stage, `monitor(stage, self, variables)` may end the fit by returning True.
        """
        fresh = not self._continues()
        self._check_settings(fresh)
        X = self._features(X, learn=fresh)
        y, weights = self._targets(y, X.shape[0], learn=fresh), check_weights(sample_weight, X.shape[0])
        parts = [counted(weights, len(y))]
        self._loss = self._new_loss(y[parts[0]])
        self.n_trees_per_iteration_ = self._loss.n_outputs
        if fresh:
            self._seed = seed_of(self.random_state)
        if self.n_iter_no_change is not None:
            labels = y if is_classifier(self) else None
            parts = list(hold_out(parts[0], labels, float(self.validation_fraction), self._seed))
        matrices = [rows_of(X, rows) for rows in parts]
        if fresh:
            self.init_ = self._fit_init(matrices[0], y[parts[0]], take(weights, parts[0]))
            self.estimators_, self.train_score_ = np.empty((0, self._loss.n_outputs), object), np.empty(0)
            for name in _OUT_OF_BAG:
                self.__dict__.pop(name, None)
        samples = [
            Sample(y[rows], plain(take(weights, rows)), np.ascontiguousarray(self._raw(matrix)))
            for rows, matrix in zip(parts, matrices, strict=True)
        ]
        self._boost(matrices, samples, monitor)
        return self

    def _check_settings(self, fresh: bool) -> None:
        if self.criterion != "deprecated":
            warnings.warn(
                "`criterion` has no effect, and scikit-learn is dropping it.", FutureWarning, stacklevel=4
            )
        if not fresh and self.n_estimators < len(self.estimators_):
            raise ValueError(
                f"A warm start cannot shrink {len(self.estimators_)} stages to n_estimators={self.n_estimators}."
            )

    def _boost(self, matrices: list[Matrix], samples: list[Sample], monitor: Monitor | None) -> None:
        X, train, n_outputs = matrices[0], samples[0], self._loss.n_outputs
        template = DecisionTreeRegressor(
            **{name: getattr(self, name) for name in _TREE_RULES}
        )._describe_like(self)
        grower = template._grower(
            Columns(X.tocsc() if issparse(X) else X, self.is_categorical_), len(train.y)
        )
        self.max_features_, template.__dict__["learning_rate_"] = template.max_features_, self.learning_rate
        booster = ExactBooster(grower, self._loss, train, self.subsample, getattr(self, "alpha", 1.0))
        factor = 2 if self._loss.formula in _REPORTED_DOUBLED else 1
        first = self._make_room()
        progress = self._progress(self.n_estimators - first, "stages")
        recent: list[float] = []
        self.n_estimators_ = first
        for step in progress.count(self.n_estimators - first):
            i = first + step
            seeds = member_seeds(self._seed, i * n_outputs, n_outputs)
            trees, losses = booster.add_stage(self.learning_rate, seeds)
            for k, (tree, seed) in enumerate(zip(trees, seeds, strict=True)):
                self.estimators_[i, k] = template._holding(tree, seed)
            self._record(i, losses, factor)
            self.n_estimators_ = i + 1
            if progress.step(self._stages_so_far, training_loss=self.train_score_[i]):
                break
            if monitor is not None and monitor(
                i, self, {"X": X, "y": train.y, "raw_predictions": train.raw.T}
            ):
                break
            if self.n_iter_no_change is not None:
                steps = Walker(trees, range(n_outputs)).sums(matrices[1])
                samples[1].raw += self.learning_rate * steps.T
                recent = [*recent[-self.n_iter_no_change :], factor * samples[1].mean_loss(self._loss)]
                if len(recent) > self.n_iter_no_change and not recent[-1] + self.tol < max(recent[:-1]):
                    break
        self._resize(self.n_estimators_)

    def _make_room(self) -> int:
        """Gives the histories a place for every stage, and returns the number already fitted."""
        first = len(self.estimators_)
        if self.subsample < 1 and not hasattr(self, "oob_scores_"):
            self.oob_improvement_, self.oob_scores_ = np.zeros(first), np.zeros(first)
        n_bytes = 8 * int(self.n_estimators) * (self.estimators_.shape[1] + 3)
        require_memory(n_bytes, f"n_estimators={self.n_estimators}")
        self._resize(self.n_estimators)
        return first

    def _resize(self, n_stages: int) -> None:
        for name in ("estimators_", "train_score_", *_OUT_OF_BAG[:2]):
            if (old := self.__dict__.get(name)) is not None:
                new = np.full((n_stages, *old.shape[1:]), None if old.dtype == object else 0, old.dtype)
                new[: len(old)] = old[:n_stages]
                setattr(self, name, new)

    def _record(self, i: int, losses: StageLosses, factor: int) -> None:
        self.train_score_[i] = factor * losses.in_bag
        if self.subsample < 1:
            self.oob_scores_[i] = self.oob_score_ = factor * losses.out_of_bag
            self.oob_improvement_[i] = factor * (losses.out_of_bag_before - losses.out_of_bag)

    def _stages_so_far(self) -> dict[str, Array]:
        return {"estimators_": self.estimators_[: self.n_estimators_]}

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease of squared error over all trees."""
        check_is_fitted(self)
        totals = np.sum(
            [m.tree_.compute_feature_importances(normalize=False) for m in self.estimators_.flat], axis=0
        )
        return totals / (totals.sum() or 1)

    def _leaves(self, X: Data) -> Array:
        X = self._features(X)
        return self._walker.leaves(X).reshape(X.shape[0], *self.estimators_.shape).astype(np.float64)


def _shrunk(member: Any, default_rate: float) -> Tree:
    """A member's tree with its leaves multiplied by the learning rate that it was fitted under."""
    tree = member.tree_
    values = getattr(member, "learning_rate_", default_rate) * tree.leaf_entries()[2]
    return Tree(tree.records._replace(replaced=values[:, np.newaxis]), tree.n_features, (), tree.criterion)
