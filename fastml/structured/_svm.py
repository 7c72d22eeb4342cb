"""The structured support vector machine."""

import warnings
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastml._native.chain_svm import Decoder
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import copy_rows, fit_input, largest_magnitude, predict_input
from fastml._runtime.memory import ALWAYS_FITS, require_memory
from fastml._runtime.parameters import BOOLEAN, RANDOM_STATE, VERBOSE, Rule, instance, integer, one_of, real
from fastml._runtime.progress import Reporting
from fastml._runtime.sequences import sequence_edges
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.structured._built_in import BuiltInProblem
from fastml.structured._custom import CustomProblem, Runner, StructuredModel
from fastml.structured._frank_wolfe import Problem, solve

LARGEST_FEATURE = 1e140  # squares are summed


def _doubles(X: Array) -> Array:
    return X if X.dtype == np.float64 else copy_rows(X, np.float64)


def _examples(values: Data, lengths: Data, name: str) -> Any:
    """An array or a list with one item per example."""
    if not hasattr(values, "__len__") or not len(values):
        raise ValueError(f"{name} must be an array or a list with at least one example.")
    values = np.ascontiguousarray(values) if hasattr(values, "__array__") else list(values)
    if lengths is None:
        return values
    return [values[start:end] for start, end in pairwise(sequence_edges(lengths, len(values)))]


class StructuredSVM(ClassifierMixin, Reporting, Estimator):
    """A linear model of structured outputs, trained for a large margin by block-coordinate Frank-Wolfe.

    It minimises |w|^2 / 2 + C sum_i max_y [loss(y_i, y) + score(x_i, y) - score(x_i, y_i)].

    Parameters
    ----------
    model : {"chain", "multiclass"} or StructuredModel, default="chain"
        "chain" labels sequences of rows, with a score for each pair of neighbouring labels. "multiclass"
        labels each row alone (Crammer and Singer). The loss of both is the number of wrong labels.
    C : float, default=1.0
        The weight of the training errors. Lower values converge sooner.
    tol : float, default=0.01
        The fit stops when the duality gap is at most this share of the objective.
    max_iter : int, default=1000
        The most passes over the examples.
    fit_intercept : bool, default=True
        Whether the built-in models have a score for each label. It is penalised like any weight.
    verbose : int, default=0
        Whether to show the progress.
    random_state : int, RandomState or None, default=None
        Seeds the order of the examples. None means a fixed order.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_features)
        For a StructuredModel, the 1-D weights w. It has none of the next four attributes.
    intercept_ : array of shape (n_classes,)
        -inf for a class that occurs only with weight 0.
    transition_ : array of shape (n_classes, n_classes)
        For a chain, the score of label i followed by label j.
    classes_ : array of shape (n_classes,)
    n_features_in_, feature_names_in_
    objective_ : float
    duality_gap_ : float
        No weights have an objective below objective_ - duality_gap_.
    n_iter_ : int
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "model": one_of("chain", "multiclass") | instance(StructuredModel, "a StructuredModel"),
        "C": real(0, ends="()"),
        "tol": real(0),
        "max_iter": integer(1),
        "fit_intercept": BOOLEAN,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }
    coef_: Array
    intercept_: Array
    transition_: Array

    def __init__(
        self,
        model: str | StructuredModel = "chain",
        *,
        C: float = 1.0,
        tol: float = 0.01,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.model, self.C, self.tol, self.max_iter = model, C, tol, max_iter
        self.fit_intercept, self.verbose, self.random_state = fit_intercept, verbose, random_state

    @fitting
    def fit(self, X: Data, y: Data, lengths: Data = None, sample_weight: Data = None) -> Self:
        """Learn from the rows X and their labels y.

        `lengths` divides the rows into consecutive sequences. Without it, a chain takes them as one sequence,
        and a StructuredModel takes each item of X and y as an example. `sample_weight` has one weight per
        example: per sequence, or for "multiclass" per row.
        """
        for name in ("intercept_", "transition_", "classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        problem: Problem
        if isinstance(self.model, StructuredModel):
            problem = self._custom_problem(self.model, X, y, lengths, sample_weight)
        else:
            problem = self._built_in_problem(X, y, lengths, sample_weight)
        seed = 0 if self.random_state is None else check_random_state(self.random_state).randint(2**31 - 1)
        progress = self._progress(self.max_iter, "passes")
        found = solve(
            problem, self.tol, self.max_iter, np.random.default_rng(seed), progress, self._attributes
        )
        self.__dict__.update(self._attributes(found.weights))
        self.objective_, self.duality_gap_, self.n_iter_ = found.objective, found.gap, found.n_passes
        if isinstance(problem, CustomProblem) and problem.inexact:
            message = (
                "loss_augmented_decode did not always return the output with the largest score plus loss, so "
                "objective_ and duality_gap_ may be too low. Check it against joint_feature and loss."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif not found.converged and not progress.stopped:
            message = (
                f"After max_iter={self.max_iter} passes, the duality gap is {found.gap / found.objective:.2g} of "
                "the objective. Centre and scale the features, lower C, or raise max_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _costs(self, sample_weight: Data, n_examples: int) -> Array:
        weights = check_weights(sample_weight, n_examples)
        return float(self.C) * (np.ones(n_examples) if weights is None else weights)

    def _edges(self, lengths: Data, n_rows: int) -> Array:
        edges = sequence_edges(lengths, n_rows)
        return edges if self.model == "chain" else np.arange(n_rows + 1)

    def _built_in_problem(self, X: Data, y: Data, lengths: Data, sample_weight: Data) -> BuiltInProblem:
        X = _doubles(fit_input(self, X))
        self.classes_, labels = encode_labels(check_target(self, y, len(X)))
        edges = self._edges(lengths, len(X))
        costs = self._costs(sample_weight, len(edges) - 1)
        if not costs.all():
            sizes, kept = np.diff(edges), costs > 0
            rows = np.repeat(kept, sizes)
            X, labels, costs = X[rows], labels[rows], costs[kept]
            edges = sequence_edges(sizes[kept], len(X))
        self._seen, labels = encode_labels(labels)
        if largest_magnitude(X) > LARGEST_FEATURE:
            raise ValueError(
                f"X has values above {LARGEST_FEATURE:g}, whose squares would overflow. Scale them."
            )
        chain = self.model == "chain"
        return BuiltInProblem(X, edges, labels, costs, len(self._seen), chain, self.fit_intercept)

    def _custom_problem(
        self, model: StructuredModel, X: Data, y: Data, lengths: Data, sample_weight: Data
    ) -> CustomProblem:
        X, y = _examples(X, lengths, "X"), _examples(y, lengths, "y")
        if len(X) != len(y):
            raise ValueError(f"X and y have inconsistent numbers of samples: [{len(X)}, {len(y)}].")
        costs = self._costs(sample_weight, len(X))
        if not costs.all():
            kept = np.flatnonzero(costs)
            X, y = (v[kept] if isinstance(v, np.ndarray) else [v[i] for i in kept] for v in (X, y))
            costs = costs[kept]
        return CustomProblem(model, X, y, costs)

    def _attributes(self, weights: Array) -> dict[str, Any]:
        if isinstance(self.model, StructuredModel):
            return {"coef_": weights}
        k, d, seen = len(self.classes_), self.n_features_in_, self._seen
        coef, intercept, transition = np.split(weights, [len(seen) * d, len(seen) * (d + 1)])
        found = {"coef_": np.zeros((k, d)), "intercept_": np.full(k, -np.inf)}
        found["coef_"][seen], found["intercept_"][seen] = coef.reshape(-1, d), intercept
        if self.model == "chain":
            found["transition_"] = np.zeros((k, k))
            found["transition_"][np.ix_(seen, seen)] = transition.reshape(len(seen), -1)
        return found

    @derived
    def _decoder(self) -> Decoder:
        k, d, chain = len(self.classes_), self.n_features_in_, self.model == "chain"
        shapes = {"coef_": (k, d), "intercept_": (k,)} | ({"transition_": (k, k)} if chain else {})
        for name, shape in shapes.items():
            if not k or np.shape(getattr(self, name, ())) != shape:
                raise ValueError(f"{name} must have shape {shape}. Fit the model again.")
        weights = np.concatenate([np.ravel(getattr(self, name)) for name in shapes], dtype=np.float64)
        return Decoder(weights, k, d, chain)

    def predict(self, X: Data, lengths: Data = None) -> Any:
        """The labels of the best-scoring output, one per row. For a StructuredModel, a list of outputs."""
        if isinstance(self.model, StructuredModel):
            check_is_fitted(self)
            return Runner(self.model).predict(_examples(X, lengths, "X"), self.coef_)
        X = _doubles(predict_input(self, X))
        edges = self._edges(lengths, len(X))
        if (row_bytes := 24 * (len(self.classes_) + 8)) * len(X) > ALWAYS_FITS:
            longest = np.diff(edges).max() * min(thread_count(), len(edges) - 1)
            require_memory(row_bytes * min(longest, len(X)), "Decoding the longest sequence")
        return self.classes_[self._decoder.decode(X, edges, thread_count())]

    @available_if(lambda self: self.model == "multiclass")
    def decision_function(self, X: Data) -> Array:
        """Each row's score for each class. With two classes, the second's less the first's."""
        X = _doubles(predict_input(self, X))
        require_memory(8 * len(X) * len(self.classes_), "The scores")
        scores = np.empty((len(X), len(self.classes_)))
        self._decoder.decode(X, self._edges(None, len(X)), thread_count(), scores=scores)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def score(self, X: Data, y: Data, lengths: Data = None, sample_weight: Data = None) -> float:
        """The share of rows labelled right. For a StructuredModel, minus the mean loss of the examples."""
        outputs = self.predict(X, lengths)
        if isinstance(self.model, StructuredModel):
            pairs = zip(_examples(y, lengths, "y"), outputs, strict=True)
            marks = -np.array([self.model.loss(*pair) for pair in pairs], float)
            sizes = np.ones(len(outputs), int)
        else:
            marks = outputs == check_target(self, y, len(outputs))
            sizes = np.diff(self._edges(lengths, len(outputs)))
        weights = check_weights(sample_weight, len(sizes))
        return float(np.average(marks, weights=None if weights is None else np.repeat(weights, sizes)))
