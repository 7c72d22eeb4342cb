"""Ridge models that choose alpha by cross-validation. One decomposition serves every alpha."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv

from fastml._least_squares.problem import Problem
from fastml._least_squares.solve import solve
from fastml._least_squares.spectrum import Spectrum, TallSpectrum, spectrum_of
from fastml._linear import LinearModel, LinearRegressor
from fastml._moments import Moments, moments
from fastml._moments.products import linear_scores
from fastml._runtime.blocks import slices
from fastml._runtime.class_weights import CLASS_WEIGHT
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import ARRAY_LIKE, BOOLEAN, CALLABLE, NONE, Rule, one_of, real
from fastml._runtime.types import Array, Data
from fastml.linear_model._least_squares import regression_problem
from fastml.linear_model._ridge import (
    Ridge,
    RidgeClassifier,
    SignClassifier,
    check_alphas,
    set_ridge_coefficients,
)
from fastml.linear_model._splits import CV, Split, is_partition

SCORER_NAME = Rule("the name of a scorer", lambda v: isinstance(v, str) and v in get_scorer_names())
LARGEST_SPARSE_SPECTRUM = 1000  # beyond this side, sparse folds are solved for one alpha at a time
MOST_MERGED_FOLDS = 20  # merging costs the square of their number
FOLD_VALUES = 1 << 22  # of the predictions held at once


class _GivenValues(RegressorMixin, BaseEstimator):
    """Shows leave-one-out predictions to a scorer, which passes them in as X."""

    def predict(self, values: Array) -> Array:
        return values


class _GivenScores(ClassifierMixin, BaseEstimator):
    """Likewise for a classifier's scores."""

    def __init__(self, classes_: Array, multilabel: bool) -> None:
        self.classes_, self.multilabel = classes_, multilabel

    def decision_function(self, scores: Array) -> Array:
        return scores

    def predict(self, scores: Array) -> Array:
        if self.multilabel:
            return (scores > 0).astype(int)
        return self.classes_.take(scores.argmax(axis=1) if scores.ndim > 1 else scores > 0)


def _weighed(weights: Array | None) -> dict[str, Array]:
    return {} if weights is None else {"sample_weight": weights}


def _fold_fits(problem: Problem, splits: list[Split], alphas: Array) -> Iterator[tuple[Array, Array]]:
    """Per split, the coefficients and the intercepts by alpha and target."""
    n, n_targets = problem.Y.shape
    tall = problem.n_rows > 2 * problem.n_columns + 2
    by_spectrum = not problem.is_sparse or min(problem.X.shape) <= LARGEST_SPARSE_SPECTRUM
    folds = None
    if by_spectrum and tall and len(splits) <= MOST_MERGED_FOLDS and is_partition(splits, np.ones(n, bool)):
        folds = [problem.take(test).moments("full") for _, test in splits]  # one pass serves them all
    for k, (train, _) in enumerate(splits):
        weights = np.bincount(train, minlength=n) * (1.0 if problem.weights is None else problem.weights)
        if not weights.any():
            raise ValueError("A split of cv has no training row of positive weight.")
        part = Problem(problem.X, problem.Y, weights, problem.fit_intercept)
        if folds:
            summary = reduce(Moments.merge, folds[:k] + folds[k + 1 :])
            yield TallSpectrum(part, alphas.min(), summary).fits(alphas[:, None])
        elif by_spectrum:
            yield spectrum_of(part, alphas.min()).fits(alphas[:, None])
        else:
            fits = [solve(part, np.full(n_targets, alpha)) for alpha in alphas]
            yield np.array([fit.coef for fit in fits]), np.array([fit.intercept for fit in fits])


def _squared_score(fold: Problem, coef: Array, intercept: Array, relative: bool) -> Array:
    """R^2, or the negative mean squared error, per alpha. A constant target has R^2 = 1 if it is met, else 0."""
    n, d = fold.X.shape
    errors = linear_scores(fold.X, coef.reshape(-1, d), intercept.ravel()).reshape(n, *intercept.shape)
    errors -= fold.Y[:, None]
    summary = moments(errors.reshape(n, -1), fold.weights, form="diagonal").about_zero()
    left = summary.squares.reshape(intercept.shape)
    if not relative:
        return -left.mean(axis=1) / summary.weight
    total = moments(fold.Y, fold.weights, form="diagonal").squares
    return np.where(total > 0, 1 - left / np.where(total > 0, total, 1), left == 0).mean(axis=1)


class RidgeSearch(LinearModel):
    """What RidgeCV and RidgeClassifierCV share."""

    _rules: ClassVar[dict[str, Rule]] = {
        "alphas": real(0) | ARRAY_LIKE,
        "fit_intercept": BOOLEAN,
        "scoring": SCORER_NAME | CALLABLE | NONE,
        "cv": CV,
        "gcv_mode": one_of("auto", "svd", "eigen") | NONE,
        "class_weight": CLASS_WEIGHT,
        "store_cv_results": BOOLEAN,
        "alpha_per_target": BOOLEAN,
    }
    alphas: Any
    fit_intercept: bool
    scoring: Any
    cv: Any
    store_cv_results: bool

    def _search(self, problem: Problem, y: Array, flat: bool, per_target: bool, groups: Data) -> Self:
        alphas, n_targets = check_alphas(self.alphas, "alphas"), problem.Y.shape[1]
        self.__dict__.pop("cv_results_", None)
        if self.cv is None:
            if not alphas.all():
                raise ValueError("Leave-one-out needs alphas above 0. Drop the 0, or set cv.")
            if problem.n_rows < 2:
                raise ValueError("Leave-one-out needs 2 rows of positive weight, but there is 1 sample.")
            spectrum = spectrum_of(problem, alphas.min())
            scores = self._leave_one_out(spectrum, alphas, y, flat, per_target and n_targets > 1)
        elif self.store_cv_results or per_target:
            raise ValueError("store_cv_results and alpha_per_target need leave-one-out: cv=None.")
        else:
            scores = self._cross_validate(problem, alphas, y, groups)
        self.alpha_ = alphas[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)]
        self.best_score_ = np.fmax.reduce(scores, axis=0)
        chosen = np.full(n_targets, self.alpha_)
        if self.cv is None:
            coef, intercept = spectrum.fits(chosen)
        else:
            fit = solve(problem, chosen)
            coef, intercept = fit.coef, fit.intercept
        set_ridge_coefficients(self, coef, intercept, flat)
        return self

    def _leave_one_out(
        self, spectrum: Spectrum, alphas: Array, y: Array, flat: bool, per_target: bool
    ) -> Array:
        """Scores by alpha, and also by target if each has its own."""
        problem, weights = spectrum.problem, spectrum.problem.weights
        n, n_targets = problem.Y.shape
        keep = self.store_cv_results or self.scoring is not None
        require_memory(keep * 8 * problem.Y.size * len(alphas), "The leave-one-out results")
        results = np.empty((n * keep, len(alphas), n_targets))

        def total(rows: slice, errors: Array) -> Array:
            if self.scoring is not None:
                results[rows] = problem.Y[rows, None] - errors
            np.square(errors, out=errors)
            if weights is not None:
                errors *= weights[rows, None, None]
            if keep and self.scoring is None:
                results[rows] = errors
            return np.einsum("iat->at", errors)

        squares = np.sum(spectrum.leave_one_out(alphas, total), axis=0) / problem.n_rows
        if self.store_cv_results:
            self.cv_results_ = results[:, :, 0] if flat else results.transpose(0, 2, 1)
        if self.scoring is None:
            return -squares if per_target else -squares.mean(axis=1)
        given = (
            _GivenScores(self.classes_, self._multilabel)
            if isinstance(self, SignClassifier)
            else _GivenValues()
        )
        scorer, by_alpha, options = get_scorer(self.scoring), results.swapaxes(0, 1), _weighed(weights)
        if per_target:
            return np.array(
                [[scorer(given, v, t, **options) for v, t in zip(p.T, y.T, strict=True)] for p in by_alpha]
            )
        return np.array(
            [scorer(given, p[:, 0] if y.ndim == n_targets == 1 else p, y, **options) for p in by_alpha]
        )

    def _cross_validate(self, problem: Problem, alphas: Array, y: Array, groups: Data) -> Array:
        check_matrix(problem.X, sparse="csr")
        rows, splitter = np.arange(len(y)), check_cv(self.cv, y, classifier=isinstance(self, SignClassifier))
        splits = [(rows[train], rows[test]) for train, test in splitter.split(problem.X, y, groups)]
        scores, relative = [], all(len(test) != 1 for _, test in splits)  # one row has no R^2
        for (_, test), (coef, intercept) in zip(splits, _fold_fits(problem, splits, alphas), strict=True):
            if len(test) and (fold := problem.take(test)).n_rows:
                scores.append(self._score_fold(fold, y[test], alphas, coef, intercept, relative))
        if not scores:
            raise ValueError("cv gave no split with a test row of positive weight.")
        return np.mean(scores, axis=0)

    def _score_fold(
        self, fold: Problem, y: Array, alphas: Array, coef: Array, intercept: Array, relative: bool
    ) -> Array:
        if isinstance(self, SignClassifier):
            model: Any = RidgeClassifier(fit_intercept=self.fit_intercept)
            model.classes_, model._multilabel = self.classes_, self._multilabel
        elif self.scoring is None:
            parts = slices(len(alphas), fold.Y.size, FOLD_VALUES)
            return np.concatenate(
                [_squared_score(fold, coef[part], intercept[part], relative) for part in parts]
            )
        else:
            model = Ridge(fit_intercept=self.fit_intercept)
        scorer, scores = get_scorer(self.scoring), np.empty(len(alphas))
        model.n_features_in_ = fold.n_columns
        for k, model.alpha in enumerate(alphas):
            set_ridge_coefficients(model, coef[k], intercept[k], flat=False)
            if self.scoring is None:
                right = (model.predict(fold.X) == y).reshape(len(y), -1).all(axis=1)
                scores[k] = np.average(right, weights=fold.weights)
            else:
                scores[k] = scorer(model, fold.X, y, **_weighed(fold.weights))
        return scores


class RidgeCV(MultiOutputMixin, LinearRegressor, RidgeSearch):
    """Ridge regression with alpha chosen by cross-validation: by default leave-one-out, in closed form.

    Parameters
    ----------
    alphas : array, default=(0.1, 1.0, 10.0)
        The candidates. The first of the best is chosen.
    fit_intercept : bool, default=True
        Whether to fit an intercept. Without one, the model passes through the origin.
    scoring : str, callable or None, default=None
        None means R^2, or the negative mean squared error where single rows are left out.
    cv : int, splitter, iterable of splits or None, default=None
        None means leave-one-out, where a row leaves with its whole weight.
    gcv_mode : {"auto", "svd", "eigen"} or None, default=None
        Has no effect: the decomposition is chosen by cost and conditioning.
    store_cv_results : bool, default=False
        Whether to keep each row's result under each alpha, as `cv_results_`.
    alpha_per_target : bool, default=False
        Whether each column of y gets its own alpha. This and `store_cv_results` need leave-one-out.

    Attributes
    ----------
    alpha_, best_score_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        With `store_cv_results`: the weighted squared errors, or the predictions if `scoring` is set.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    alpha_per_target: bool

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Chooses alpha, and fits all rows with it. `groups` goes to the splitter."""
        problem, flat = regression_problem(self, X, y, sample_weight)
        return self._search(
            problem, problem.Y[:, 0] if flat else problem.Y, flat, self.alpha_per_target, groups
        )


class RidgeClassifierCV(SignClassifier, RidgeSearch):
    """Least-squares classification with alpha chosen by cross-validation.

    Parameters
    ----------
    alphas, fit_intercept, cv, store_cv_results
        As for `RidgeCV`.
    scoring : str, callable or None, default=None
        None means the negative mean squared error for leave-one-out, and accuracy for any other `cv`.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class's rows.

    Attributes
    ----------
    alpha_, best_score_ : float
    cv_results_ : ndarray of shape (n_samples, 1 or n_classes, n_alphas), with `store_cv_results`
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As for `RidgeClassifier`.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Chooses alpha, and fits all rows with it. `groups` goes to the splitter."""
        return self._search(*self._problem(X, y, sample_weight), flat=False, per_target=False, groups=groups)
