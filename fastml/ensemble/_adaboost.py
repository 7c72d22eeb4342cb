"""AdaBoost: each member is fitted with more weight on the rows that those before it got wrong.

The classifier is SAMME (Zhu, Zou, Rosset and Hastie 2009), and the regressor AdaBoost.R2 (Drucker 1997).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax, softmax
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, RANDOM_STATE, Rule, check_parameters, integer, one_of, real
from fastml._runtime.progress import Reporting
from fastml._runtime.scores import Classifier, Regressor
from fastml._runtime.sparse import check_structure
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.ensemble._bagging import Bootstrap
from fastml.ensemble._members import Members, having, member_seeds
from fastml.ensemble._weak_learners import (
    AnyLearner,
    TreeLearner,
    as_own_tree,
    is_own_tree,
    member_predictions,
    node_predictions,
)
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.tree._base import seed_of
from fastml.tree._categories import fit_features, predict_features
from fastml.tree._structure import Tree
from fastml.tree._walk import Walker

SMALLEST_SHARE = np.finfo(np.float64).eps  # of the weight: no row that counts is ever forgotten
MEDIAN_BLOCK = 1 << 15  # predictions that one task sorts


class Round(NamedTuple):
    member: Any
    error: float
    say: float  # the member's weight; 0 if it is no better than chance
    shrinkage: Array | None  # multiplies the rows' weights; None ends the fit


class AdaBoost(Members, Reporting, Estimator, ABC):
    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": having("fit", "predict") | NONE,
        "n_estimators": integer(1),
        "learning_rate": real(0, ends="()"),
        "random_state": RANDOM_STATE,
    }
    estimator: Any
    n_estimators: int
    learning_rate: float
    random_state: Any
    estimators_: list[Any]

    @abstractmethod
    def _base(self) -> Any: ...

    @abstractmethod
    def _round(self, learner: TreeLearner | AnyLearner, y: Array, weights: Array, seed: int) -> Round: ...

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), self._base()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = hasattr(base, "__sklearn_tags__") and get_tags(base).input_tags.allow_nan
        return tags

    def _passed_on(self, X: Data, reset: bool) -> Matrix:
        """X for members that are not trees. They check its values themselves."""
        if issparse(X):
            check_structure(X, "X")
        finite = False if self.__sklearn_tags__().input_tags.allow_nan else "allow-nan"
        options = {
            "accept_sparse": ["csr", "csc"],
            "allow_nd": True,
            "dtype": None,
            "ensure_all_finite": finite,
        }
        return validate_data(self, X, reset=reset, **options)

    def _features(self, X: Data) -> Matrix:
        if "estimator_" not in self.__dict__:
            check_is_fitted(self)
        return predict_features(self, X) if is_own_tree(self.estimator_) else self._passed_on(X, reset=False)

    def _learner(
        self, X: Data, y: Data, sample_weight: Data
    ) -> tuple[TreeLearner | AnyLearner, Array, Array]:
        """Learns the columns and classes. Returns the learner, y as it predicts it, and the rows' weights."""
        self.estimator_ = base = self._base()
        if is_own_tree(base):
            if is_classifier(base) != is_classifier(self):
                raise TypeError(
                    f"estimator is a {type(base).__name__}, which {type(self).__name__} cannot boost."
                )
            check_parameters(type(base).__name__, base._rules, vars(base))
            X = fit_features(base := clone(base), X)
            self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update((name, value) for name, value in vars(base).items() if name.endswith("_"))
            base.__dict__.pop("feature_names_in_", None)
        else:
            X = self._passed_on(X, reset=True)
        y = encoded = check_target(self, y, X.shape[0], numeric=not is_classifier(self))
        if is_classifier(self):
            self.classes_, encoded = encode_labels(y)
            self.n_classes_ = len(self.classes_)
        weights = check_weights(sample_weight, len(y))
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if is_own_tree(base):
            return TreeLearner(base, X, y, weights), encoded, weights
        return AnyLearner(base, X, y, getattr(self, "classes_", None)), encoded, weights

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit members until there are `n_estimators`, or one is perfect, or one is no better than chance."""
        learner, y, weights = self._learner(X, y, sample_weight)
        floor = np.where(weights > 0, SMALLEST_SHARE, 0)
        members: list[Any] = []
        require_memory(16 * int(self.n_estimators), f"n_estimators={self.n_estimators}")
        says, errors = np.zeros(self.n_estimators), np.ones(self.n_estimators)
        first_seed = seed_of(self.random_state)
        progress = self._progress(self.n_estimators, "rounds")

        def fitted() -> dict[str, Any]:
            return {"estimators_": list(members), "estimator_weights_": says, "estimator_errors_": errors}

        for i in progress.count(self.n_estimators):
            weights = np.maximum(weights / weights.sum(), floor)
            outcome = self._round(learner, y, weights, *member_seeds(first_seed, i, 1))
            if outcome.say == 0 and members:
                break
            if outcome.say == 0 and is_classifier(self):
                raise ValueError(
                    "The first member is worse than random, or no better, so boosting cannot start."
                )
            members.append(outcome.member)
            says[i], errors[i] = outcome.say or 1.0, outcome.error
            if progress.step(fitted) or outcome.shrinkage is None:
                break
            weights *= outcome.shrinkage
        self.estimators_, self.estimator_weights_, self.estimator_errors_ = members, says, errors
        return self

    @property
    def _says(self) -> Array:
        return np.asarray(self.estimator_weights_, np.float64)[: len(self.estimators_)]

    @property
    def feature_importances_(self) -> Array:
        """The mean of the members' importances, by their weights."""
        check_is_fitted(self)
        return np.average([member.feature_importances_ for member in self], axis=0, weights=self._says)

    @abstractmethod
    def staged_predict(self, X: Data) -> Iterator[Array]: ...

    def staged_score(self, X: Data, y: Data, sample_weight: Data = None) -> Iterator[float]:
        """`score` after each member."""
        score = accuracy_score if is_classifier(self) else r2_score
        return (score(y, predicted, sample_weight=sample_weight) for predicted in self.staged_predict(X))


_SHARED_DOCS = """n_estimators : int, default=50
        The most members.
    learning_rate : float, default=1.0
        Multiplies each member's weight, and so how far it moves the rows' weights.
    random_state : int, RandomState or None, default=None
        Seeds the members.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted member.
    estimators_ : list
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        They are 0 and 1 past the last member.
    feature_importances_ : ndarray of shape (n_features_in_,)
        If the members have them.
    is_categorical_, categories_
        If the members are decision trees, as in `fastml.tree.DecisionTreeClassifier`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names."""


class AdaBoostClassifier(Classifier, AdaBoost):
    __doc__ = f"""A weighted vote of classifiers, each fitted to the mistakes of those before it.

    Parameters
    ----------
    estimator : classifier, default=None
        Its `fit` must take `sample_weight`. None is a tree of depth 1.
    {_SHARED_DOCS}
    classes_ : ndarray of shape (n_classes_,)
    n_classes_ : int
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _base(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else as_own_tree(self.estimator)

    def _round(self, learner: TreeLearner | AnyLearner, y: Array, weights: Array, seed: int) -> Round:
        if isinstance(learner, AnyLearner) and not has_fit_parameter(self.estimator_, "sample_weight"):
            raise ValueError(f"{type(self.estimator_).__name__} doesn't support sample_weight.")
        member, predicted = learner.fit_weighted(weights, seed)
        wrong = predicted != y
        error = float((weights * wrong).sum() / weights.sum())
        if error == 0:
            return Round(member, 0, 1, None)
        if error >= 1 - 1 / self.n_classes_ - 1e-14:  # chance, to within rounding
            return Round(member, error, 0, None)
        say = self.learning_rate * np.log((1 - error) / error * (self.n_classes_ - 1))
        return Round(member, error, say, np.array([np.exp(-say), 1]).take(wrong))

    @derived
    def _walker(self) -> Walker:
        """Each leaf adds its member's weight to the column of its class."""
        voters = []
        for member, say in zip(self.estimators_, self._says, strict=True):
            tree, n_leaves = member.tree_, member.tree_.n_leaves
            ballots = tree.records._replace(
                n_entries=np.ones(n_leaves, np.int32),
                column=node_predictions(tree)[tree.is_leaf].astype(np.int32),
                value=np.full(n_leaves, say),
                replaced=None,
            )
            voters.append(Tree(ballots, tree.n_features, tree.class_counts, tree.criterion))
        return Walker(voters)

    def _margins(self, X: Data, staged: bool) -> Iterator[Array]:
        """Each class's share of the votes, less the others' mean share: at the end, or at each stage."""
        X, says = self._features(X), self._says
        require_memory(24 * X.shape[0] * self.n_classes_, "The votes")
        votes, totals = np.zeros((X.shape[0], self.n_classes_)), np.cumsum(says)
        step = 1 if staged else len(says)
        for start in range(0, len(says), step):
            if is_own_tree(self.estimator_):
                self._walker.sums(X, start=start, stop=start + step, out=votes)
            else:
                for t in range(start, start + step):
                    votes[np.arange(len(votes)), member_predictions(self[t], X, self.classes_)] += says[t]
            yield (votes * (self.n_classes_ / totals[start + step - 1]) - 1) / max(self.n_classes_ - 1, 1)

    def _decision(self, margins: Array) -> Array:
        return margins[:, 1] - margins[:, 0] if self.n_classes_ == 2 else margins

    def _log_odds(self, margins: Array) -> Array:
        return margins / max(self.n_classes_ - 1, 1)

    def decision_function(self, X: Data) -> Array:
        """Each class's lead in the vote: (n_samples, n_classes), or only the second's for two classes."""
        return self._decision(next(self._margins(X, staged=False)))

    def predict(self, X: Data) -> Array:
        """The class with the most votes. Ties go to the first class."""
        margins = next(self._margins(X, staged=False))
        return self.classes_.take(margins.argmax(axis=1))

    def predict_proba(self, X: Data) -> Array:
        """A softmax of the votes. It ranks the classes, and stays close to uniform."""
        return softmax(self._log_odds(next(self._margins(X, staged=False))), axis=1)

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        return log_softmax(self._log_odds(next(self._margins(X, staged=False))), axis=1)

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each member."""
        return (self._decision(margins) for margins in self._margins(X, staged=True))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each member."""
        return (self.classes_.take(margins.argmax(axis=1)) for margins in self._margins(X, staged=True))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each member."""
        return (softmax(self._log_odds(margins), axis=1) for margins in self._margins(X, staged=True))


class AdaBoostRegressor(Regressor, AdaBoost):
    __doc__ = f"""A weighted median of regressors, each fitted to rows drawn by the errors of those before it.

    Parameters
    ----------
    estimator : regressor, default=None
        None is a tree of depth 3.
    loss : "linear", "square" or "exponential", default="linear"
        Is applied to each error as a share of the largest.
    {_SHARED_DOCS}
    """

    _rules: ClassVar[dict[str, Rule]] = {**AdaBoost._rules, "loss": one_of("linear", "square", "exponential")}
    loss: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def _base(self) -> Any:
        return DecisionTreeRegressor(max_depth=3) if self.estimator is None else as_own_tree(self.estimator)

    def _round(self, learner: TreeLearner | AnyLearner, y: Array, weights: Array, seed: int) -> Round:
        member, predicted = learner.fit_resampled(
            Bootstrap(len(y), int(np.count_nonzero(weights)), weights), seed
        )
        losses = np.abs(predicted - y) * (weights > 0)
        if (largest := losses.max()) == 0:
            return Round(member, 0, 1, None)
        losses /= largest
        if self.loss != "linear":
            losses = np.square(losses) if self.loss == "square" else -np.expm1(-losses)
        error = float((weights * losses).sum())
        if not error < 0.5:
            return Round(member, error, 0, None)
        say = self.learning_rate * np.log((1 - error) / error)
        return Round(member, error, say, np.exp(say * (losses - losses.max())))

    @derived
    def _walker(self) -> Walker:
        return Walker([member.tree_ for member in self], range(len(self)))

    def _predictions(self, X: Matrix) -> Array:
        """(rows, members)."""
        if is_own_tree(self.estimator_):
            return self._walker.sums(X)
        return np.column_stack([member_predictions(member, X, None) for member in self]).astype(np.float64)

    def predict(self, X: Data) -> Array:
        """The weighted median of the members' predictions."""
        return _weighted_medians(self._predictions(self._features(X)), self._says)

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each member."""
        predictions = self._predictions(self._features(X))
        return (_weighted_medians(predictions[:, :stop], self._says) for stop in range(1, len(self) + 1))


def _weighted_medians(values: Array, weights: Array) -> Array:
    """In each row, the least value at or below which half of the weight lies."""
    medians = np.empty(len(values))

    def find(rows: slice) -> None:
        order = values[rows].argsort(axis=1)
        running, within = weights.take(order).cumsum(axis=1), np.arange(len(order))
        medians[rows] = values[rows][within, order[within, (running >= running[:, -1:] / 2).argmax(axis=1)]]

    map_slices(find, slices(len(values), values.shape[1], MEDIAN_BLOCK), thread_count())
    return medians
