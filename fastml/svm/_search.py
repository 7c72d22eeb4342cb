"""A classifier that chooses its own C and gamma."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from fastml._runtime.class_weights import Labelled, check_labelled
from fastml._runtime.estimator import fitting
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import ARRAY_LIKE, CALLABLE, NONE, Rule, instance, integer, one_of
from fastml._runtime.types import Array, Data, Matrix
from fastml.svm._classifiers import SVC, KernelClassifier
from fastml.svm._training import Formulation, Task, train, warn_of_trouble

C_DECADES = (-1, 3)  # the range of a grid that is given by its size
GAMMA_STEP = 3.0


def _grid(name: str, values: Any) -> Array:
    grid = np.asarray(values, np.float64)
    if grid.ndim != 1 or not grid.size or not (np.isfinite(grid).all() and grid.min() > 0):
        raise ValueError(f"{name} must be a count, or a list of positive, finite numbers; got {values!r}.")
    return np.unique(grid)


class SVCCV(KernelClassifier):
    """`SVC` with C and gamma chosen by cross-validation.

    For each gamma, all values of C and all folds share their kernel entries, and each starts from a
    neighbouring solution.

    Parameters
    ----------
    Cs : int or array-like, default=5
        The values of C, or how many to spread from 0.1 to 1000.
    gammas : int or array-like, default=5
        The values of gamma, or how many to take, a factor of 3 apart, around that of `gamma="scale"`.
        The linear and the precomputed kernel have none to choose.
    cv : int, splitter, iterable or None, default=None
        As in `GridSearchCV`: by default 5 stratified folds.
    scoring : str, callable or None, default=None
        As in `GridSearchCV`: by default the accuracy. It receives the sample weights.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, default="rbf"
        As in `SVC`, but not a function.
    degree, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter
        As in `SVC`. `probability` applies to the final model.
    decision_function_shape, break_ties, random_state
        As in `SVC`.

    Attributes
    ----------
    C_, gamma_ : float
        The pair of the best mean score. Among equals, the lowest C and then the lowest gamma.
    Cs_, gammas_ : ndarray
        The grid, ascending.
    scores_ : ndarray of shape (n_Cs, n_gammas, n_folds)
    best_score_ : float
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in `SVC`, for the best pair on all rows.
    probA_, probB_, n_iter_, kkt_violation_, duality_gap_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        Likewise.
    """

    _rules: ClassVar[dict[str, Rule]] = KernelClassifier._rules | {
        "Cs": integer(1) | ARRAY_LIKE,
        "gammas": integer(1) | ARRAY_LIKE,
        "scoring": instance(str, "a scorer's name") | CALLABLE | NONE,
        "kernel": one_of("linear", "poly", "rbf", "sigmoid", "precomputed"),
    }
    _formulation = Formulation.C_SVC
    warm_start = False
    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any

    def __init__(
        self,
        *,
        Cs: Any = 5,
        gammas: Any = 5,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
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
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """Search the grid, then fit to all rows. `groups` goes to the splitter."""
        X = self._training_input(X)
        data = check_labelled(self, y, sample_weight, X.shape[0])
        n_Cs, n_gammas = (np.size(grid) if np.ndim(grid) else int(grid) for grid in (self.Cs, self.gammas))
        require_memory(64 * n_Cs * n_gammas, "The grid of Cs and gammas")
        self.Cs_ = np.logspace(*C_DECADES, self.Cs) if np.ndim(self.Cs) == 0 else _grid("Cs", self.Cs)
        self.C_ = float(self.Cs_[0])
        task = self._pairs_task(data)
        self.gammas_ = self._gamma_grid(X, task.ids, data.sample_weights[task.ids])
        task.trains, tests = self._folds(X, data, task.ids, groups)
        task.path, task.keeps_folds, task.fold_tol = self.Cs_, True, task.tol
        score = self._scorer(X, data, tests, sample_weight is not None)
        self.scores_ = np.empty((len(self.Cs_), len(self.gammas_), len(tests)))
        for column, gamma in enumerate(self.gammas_):
            self.scores_[:, column] = self._score_path(X, data, task, gamma, score)
        means = self.scores_.mean(axis=2)
        row, column = divmod(int(np.nan_to_num(means, nan=-np.inf).argmax()), len(self.gammas_))
        self.C_, self.gamma_ = float(self.Cs_[row]), float(self.gammas_[column])
        self.best_score_ = float(means[row, column])
        self._fit_checked(X, data)
        return self

    def _penalty(self, first: Array, second: Array) -> dict[str, Any]:
        return {"path": np.array([self.C_])}

    @property
    def _n_trainings(self) -> int:
        return 1 + (np.size(self.gammas) if np.ndim(self.gammas) else self.gammas)

    @property
    def _gamma_choice(self) -> float | str:
        return self.gamma_

    def _gamma_grid(self, X: Matrix, ids: Array, weights: Array) -> Array:
        if self.kernel in ("linear", "precomputed"):
            return np.zeros(1)
        if np.ndim(self.gammas):
            return _grid("gammas", self.gammas)
        middle = self._resolve_gamma("scale", self._layout(X, ids), weights)
        return middle * GAMMA_STEP ** (np.arange(self.gammas) - (self.gammas - 1) / 2)

    def _folds(self, X: Matrix, data: Labelled, ids: Array, groups: Data) -> tuple[Array, list[Array]]:
        """[fold, row of ids]: whether it trains; and each fold's test rows. Rows of weight 0 take no part."""
        y, n = data.classes[data.labels], X.shape[0]
        splitter, rows = check_cv(self.cv, y, classifier=True), np.arange(n)
        if self.cv is None or np.isscalar(self.cv):
            rows = np.flatnonzero(data.sample_weights)
            X, y, groups = np.empty((len(rows), 0)), y[rows], None
        trains, tests = [], []
        for train_rows, test_rows in splitter.split(X, y, groups):
            trains.append(np.isin(ids, rows[train_rows], kind="table"))
            tests.append(rows[test_rows][data.sample_weights[rows[test_rows]] > 0])
            if len(set(data.labels[ids[trains[-1]]].tolist())) < 2 or not len(tests[-1]):
                raise ValueError("Each split of `cv` needs two classes to train on, and a row to test on.")
        if not tests:
            raise ValueError("`cv` yields no splits.")
        return np.array(trains, np.uint8), tests

    def _scorer(
        self, X: Matrix, data: Labelled, tests: list[Array], weighted: bool
    ) -> Callable[[SVC, int], float]:
        scorer = None if self.scoring is None else check_scoring(SVC(), self.scoring)

        def score(model: SVC, fold: int) -> float:
            rows = tests[fold]
            y, weights = data.classes[data.labels[rows]], data.sample_weights[rows]
            if scorer is None:
                return float(np.average(model.predict(X[rows]) == y, weights=weights))
            return scorer(model, X[rows], y, **({"sample_weight": weights} if weighted else {}))

        return score

    def _score_path(
        self, X: Matrix, data: Labelled, task: Task, gamma: float, score: Callable[[SVC, int], float]
    ) -> Array:
        """The scores [C, fold] of one gamma."""
        model = SVC(kernel=self.kernel, degree=self.degree, gamma=gamma, coef0=self.coef0, tol=self.tol)
        model.break_ties, model.n_features_in_, model.classes_ = self.break_ties, X.shape[1], data.classes
        gram = model._gram(X, task.ids, data.sample_weights[task.ids])
        result = train(task, gram)
        warn_of_trouble(task, result)
        scores = np.empty(result.coefficients[:, 1:].shape[:2])
        for step, fold in np.ndindex(scores.shape):
            model.C = float(self.Cs_[step])
            model._store_solution(X, data, gram, task.ids, result, (step, 1 + fold))
            scores[step, fold] = score(model, fold)
        return scores
