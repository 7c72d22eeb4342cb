"""Kernel classifiers: one machine per pair of classes."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from fastml._native import smo, voting
from fastml._runtime.class_weights import CLASS_WEIGHT, Labelled, check_labelled
from fastml._runtime.estimator import fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, RANDOM_STATE, Rule, one_of
from fastml._runtime.scores import Classifier
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.svm._kernels import Gram
from fastml.svm._machine import NU, PENALTY, KernelMachine, dense
from fastml.svm._training import Formulation, Result, Task, train

CALIBRATION_FOLDS = 5
CALIBRATION_TOL = 0.02  # held-out decisions need no more: the choice of folds moves them far further
BYTES_PER_PAIR = 200


class KernelClassifier(Classifier, KernelMachine, ABC):
    """One-vs-one classification. In the pair (i, j), i < j, class i has the positive coefficients."""

    _rules: ClassVar[dict[str, Rule]] = KernelMachine._rules | {
        "probability": BOOLEAN | one_of("deprecated"),
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": one_of("ovr", "ovo"),
        "break_ties": BOOLEAN,
        "random_state": RANDOM_STATE,
    }
    probability: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    classes_: Array
    probA_: Array
    probB_: Array

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to the rows X and their labels y. A weight counts as that many repeats of its row."""
        X = self._training_input(X)
        data = check_labelled(self, y, sample_weight, X.shape[0])
        self._fit_checked(X, data)
        return self

    def _fit_checked(self, X: Matrix, data: Labelled) -> None:
        same_classes = np.array_equal(getattr(self, "classes_", ()), data.classes)
        self.classes_, self.class_weight_ = data.classes, data.class_weights
        self.__dict__.pop("_from_sklearn", None)
        task = self._pairs_task(data)
        previous = self._previous_coefficients(len(data.classes) - 1, task.ids, X.shape[0])
        if same_classes and previous is not None:
            task.start = self._sign * previous
        if self._has_probabilities():
            task.trains, task.fold_tol = self._calibration_folds(task, data), max(task.tol, CALIBRATION_TOL)
        gram = self._gram(X, task.ids, data.sample_weights[task.ids])
        result = self._train(task, gram, X, data)
        self._store_solution(X, data, gram, task.ids, result, (0, 0))
        self.probA_, self.probB_ = result.sigmoids.T.copy() if self._has_probabilities() else np.empty((2, 0))
        self._report(task, result)

    def _train(self, task: Task, gram: Gram, X: Matrix, data: Labelled) -> Result:
        """X and `data`, from which `gram` was made, serve a subclass that trains in other processes."""
        return train(task, gram)

    def _pairs_task(self, data: Labelled) -> Task:
        """The rows of positive weight, by class, and a machine for each pair."""
        k = len(data.classes)
        require_memory(BYTES_PER_PAIR * k * k / 2, f"One machine for each pair of the {k} classes")
        weights = data.sample_weights * data.class_weights[data.labels]
        ids = np.flatnonzero(weights)
        labels = data.labels[ids].astype(np.min_scalar_type(k))
        ids = ids[np.argsort(labels, kind="stable")]
        edges = np.append(0, np.bincount(labels, minlength=k).cumsum())
        i, j = np.triu_indices(k, 1)
        sides = np.stack([edges[i], edges[i + 1], j - 1, edges[j], edges[j + 1], i], axis=1).reshape(-1, 2, 3)
        totals = np.bincount(data.labels, weights, k)
        return self._task(ids, weights[ids], sides, **self._penalty(totals[i], totals[j]))

    @abstractmethod
    def _penalty(self, first: Array, second: Array) -> dict[str, Any]:
        """The task's C or nu, given the total weight on either side of each pair."""

    def _calibration_folds(self, task: Task, data: Labelled) -> Array:
        """[fold, row]: whether it trains. Each class is dealt out evenly."""
        n = len(task.ids)
        order = np.argsort(data.labels[task.ids] + check_random_state(self.random_state).random_sample(n))
        return (order % CALIBRATION_FOLDS != np.arange(CALIBRATION_FOLDS)[:, None]).view(np.uint8)

    def _store_solution(
        self, X: Matrix, data: Labelled, gram: Gram, ids: Array, result: Result, which: tuple[int, int]
    ) -> None:
        coefficients = result.coefficients[which]
        counts = np.bincount(data.labels[ids[coefficients.any(axis=0)]], minlength=len(data.classes))
        self.n_support_ = counts.astype(np.int32)
        self._set_model(
            X, gram, ids, self._sign * coefficients, self._sign * result.reports[which]["intercept"]
        )

    @property
    def _sign(self) -> float:
        """scikit-learn's attributes favour the second of two classes, but the first of any other pair."""
        return -1.0 if len(self.classes_) == 2 else 1.0

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_) * (len(self.classes_) - 1) // 2

    def _outputs(self, n_vectors: int) -> Array:
        k, counts = len(self.classes_), np.asarray(self.n_support_)
        if k < 2 or counts.shape != (k,) or counts.min() < 0 or counts.sum() != n_vectors:
            raise self._altered()
        own, slot = np.arange(k), np.arange(k - 1)[:, None]
        other = slot + (slot >= own)
        i, j = np.minimum(own, other), np.maximum(own, other)
        return np.repeat(i * (2 * k - i - 1) // 2 + j - i - 1, counts, axis=1)

    def _has_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    def _predicts_most_probable(self) -> bool:
        """A model that was converted from scikit-learn's counts votes, as it did there."""
        return self._has_probabilities() and len(self.probA_) > 0 and "_from_sklearn" not in self.__dict__

    def _check_probabilities(self) -> bool:
        if not self._has_probabilities():
            raise AttributeError("predict_proba needs probability=True.")
        return True

    def decision_function(self, X: Data) -> Array:
        """Signed distances from the boundaries, in units of the margin.

        Two classes give one value per row, positive for the second. More give a column per pair if
        `decision_function_shape` is "ovo", and else a column per class: its votes, plus less than 1/3
        that grows with its decisions.
        """
        X, k = self._queries(X), len(self.classes_)
        if k == 2:
            return -self._expansion.values(X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._expansion.values(X)
        return self._class_scores(X)

    def _class_scores(self, X: Matrix) -> Array:
        expansion, k = self._expansion, len(self.classes_)
        return expansion.by_slabs(X, lambda slab: voting.class_scores(expansion.slab_values(slab), k))

    def predict(self, X: Data) -> Array:
        """The class of the most votes; with `probability=True`, the most probable class."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties=True needs decision_function_shape='ovr'.")
        X, k = self._queries(X), len(self.classes_)
        if self._predicts_most_probable():
            return self.classes_[self._probabilities(X).argmax(axis=1)]
        if self.break_ties and k > 2:
            return self.classes_[self._class_scores(X).argmax(axis=1)]
        return self.classes_[self._expansion.winners(X, k)]

    def _probabilities(self, X: Matrix) -> Array:
        expansion, k = self._expansion, len(self.classes_)
        if not len(self.probA_):
            raise NotFittedError("This model was fitted without probability=True. Fit it again.")
        if not np.shape(self.probA_) == np.shape(self.probB_) == (self._n_outputs,):
            raise self._altered()
        sigmoids = np.column_stack([dense(self.probA_), dense(self.probB_)])
        return expansion.by_slabs(
            X, lambda slab: smo.probabilities(expansion.slab_values(slab), sigmoids, k, thread_count())
        )

    @available_if(_check_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Each row's probability per class. It needs `probability=True`."""
        return self._probabilities(self._queries(X))

    @available_if(_check_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))


class SVC(KernelClassifier):
    """Support vector classification, with a machine for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a margin error. `inf` asks for a hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A plain function takes two collections of rows and returns their kernel matrix. An `@njit`
        function takes two rows and returns a number.
    degree : int, default=3
        Of the polynomial kernel.
    gamma : "scale", "auto" or float, default="scale"
        The scale of the RBF, polynomial and sigmoid kernels. "auto" is 1 / n_features, and "scale"
        divides that by the weighted variance of X.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether to set aside rows that rest at a bound. It changes the time, not the optimum.
    probability : bool, default=False
        Whether to calibrate probabilities, by 5-fold cross-validation. `predict` then follows them.
    tol : float, default=1e-3
        The largest violation of the optimality conditions to accept.
    cache_size : float, default=200
        The most megabytes of kernel entries to keep, over all threads.
    class_weight : dict, "balanced" or None, default=None
        A factor on C per class.
    verbose : bool, default=False
        Whether to show the progress.
    max_iter : int, default=-1
        The most steps per machine. With -1, only a hopeless problem is cut short.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With over two classes, `decision_function` has a column for each class, or for each pair.
    break_ties : bool, default=False
        Whether decision values settle a tied vote. Otherwise the first class wins.
    random_state : int, RandomState or None, default=None
        Seeds the folds of `probability=True`.
    warm_start : bool, default=False
        Whether to start from the last fit's coefficients. It helps if the rows keep their positions.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_SV,)
        The positions in X of the support vectors, class by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        Each support vector's signed coefficient against each other class, in their order.
    intercept_ : ndarray of shape (n_pairs,)
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features), with the linear kernel
    probA_, probB_ : ndarray of shape (n_pairs,), or empty without `probability`
        The sigmoid of each pair.
    n_iter_, kkt_violation_, duality_gap_ : ndarray of shape (n_pairs,)
        Each machine's steps, the violation that `tol` bounds, and its primal less its dual objective.
    fit_status_ : int
        0, or 1 if the fit ended with a warning.
    shape_fit_ : tuple
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    _rules: ClassVar[dict[str, Rule]] = KernelClassifier._rules | {"C": PENALTY}
    _formulation = Formulation.C_SVC
    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _penalty(self, first: Array, second: Array) -> dict[str, Any]:
        return {"path": np.array([self.C], float)}


class NuSVC(KernelClassifier):
    """Support vector classification, with the share of margin errors in place of C.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        In each pair of classes, at most this share of the weight violates the margin, and at least this
        share lies in support vectors.
    kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter
        As in `SVC`.
    decision_function_shape, break_ties, random_state, warm_start
        As in `SVC`.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in `SVC`.
    probA_, probB_, n_iter_, kkt_violation_, duality_gap_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        Likewise.
    """

    _rules: ClassVar[dict[str, Rule]] = KernelClassifier._rules | {"nu": NU}
    _formulation = Formulation.NU_SVC
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
    ) -> None:
        self._store(locals())

    def _penalty(self, first: Array, second: Array) -> dict[str, Any]:
        both = (first > 0) & (second > 0)
        largest = (2 * np.minimum(first, second)[both] / (first + second)[both]).min()
        if self.nu > largest * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: classes this unequal allow nu <= {largest:.4g}."
            )
        return {"nu": float(self.nu)}
