"""The folds of a cross-validated path: a problem for each, and its errors on the held-out rows."""

from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np

from fastml._moments import Moments, moments
from fastml._moments.products import linear_scores
from fastml._native.lasso import Path
from fastml._runtime.inputs import check_matrix
from fastml._runtime.types import Array, Matrix
from fastml.linear_model._descent import GramProblem, Problem, new_problem, suits_gram
from fastml.linear_model._splits import Split, is_partition

MOMENTS_BYTES = 64 << 20  # for the moments of all folds, or the size of the data if that is more
SCORED_ENTRIES = 1 << 20  # held-out values read at a time


class Folds(ABC):
    whole: Problem  # of all rows

    @abstractmethod
    def training(self, fold: int) -> Problem: ...

    @abstractmethod
    def errors(self, fold: int, problem: Problem, path: Path) -> Array:
        """The held-out mean squared error at each step of a path through the fold's problem."""


class MergedFolds(Folds):
    """For held-out sets that partition the rows. One pass finds their moments, and the rest is merging."""

    def __init__(
        self,
        X: Matrix,
        Y: Array,
        weights: Array | None,
        splits: list[Split],
        centred: bool,
        n_jobs: int | None,
    ) -> None:
        X = X if isinstance(X, np.ndarray) else X.tocsr()
        self.centred, self.n_features = centred, X.shape[1]
        self.parts = [
            moments(X[rows], None if weights is None else weights[rows], Y[rows], n_jobs=n_jobs)
            for rows in (_as_slice(test) for _, test in splits)
        ]
        self.before = list(accumulate(self.parts, Moments.merge))
        self.after = list(accumulate(self.parts[:0:-1], Moments.merge))[::-1]
        self.whole = GramProblem(self.before[-1], self.n_features, centred)

    def _others(self, fold: int) -> Moments:
        if fold == 0:
            return self.after[0]
        earlier = self.before[fold - 1]
        return earlier.merge(self.after[fold]) if fold < len(self.after) else earlier

    def training(self, fold: int) -> Problem:
        return GramProblem(self._others(fold), self.n_features, self.centred)

    def errors(self, fold: int, problem: Problem, path: Path) -> Array:
        held_out = self.parts[fold]
        offsets = held_out.mean - np.append(problem.means, problem.target_means)
        contrasts = np.hstack([path.coefs, np.full((len(path.coefs), 1), -1.0)])
        products = linear_scores(contrasts, np.vstack([held_out.covariance(), offsets]), 0.0)
        return np.maximum(np.einsum("ij,ij->i", products[:, :-1], contrasts), 0) + products[:, -1] ** 2


class WeightedFolds(Folds):
    """For any splits. A fold is the same matrix with other weights."""

    def __init__(
        self,
        X: Matrix,
        Y: Array,
        weights: Array | None,
        splits: list[Split],
        centred: bool,
        gram: bool,
        n_jobs: int | None,
    ) -> None:
        self.by_rows = check_matrix(X, sparse="csr")
        self.X = self.by_rows if gram or isinstance(X, np.ndarray) else X.tocsc()
        self.Y, self.splits, self.options = Y, splits, (centred, gram, n_jobs)
        self.weights = np.ones(len(Y)) if weights is None else weights
        self.whole = new_problem(self.X, Y, weights, *self.options)

    def training(self, fold: int) -> Problem:
        weights = self.weights * np.bincount(self.splits[fold][0], minlength=len(self.Y))
        return new_problem(self.X, self.Y, weights, *self.options)

    def errors(self, fold: int, problem: Problem, path: Path) -> Array:
        X, test, nonzero = self.by_rows, self.splits[fold][1], path.coefs.any(axis=0)
        used, coefs = path.features[nonzero], np.ascontiguousarray(path.coefs[:, nonzero])
        if not len(used):
            used, coefs = np.zeros(1, np.intp), np.zeros((len(coefs), 1))
        intercepts = problem.target_means - np.einsum("ij,j", coefs, problem.means[used])
        dense, totals = isinstance(X, np.ndarray), np.zeros(len(coefs))
        step = max(1, SCORED_ENTRIES // max(len(coefs), dense * len(used)))
        for rows in np.split(test, range(step, len(test), step)):
            block = X[np.ix_(rows, used)] if dense else X[rows][:, used]
            totals += np.einsum(
                "i,ij", self.weights[rows], (linear_scores(block, coefs, intercepts) - self.Y[rows]) ** 2
            )
        return totals / self.weights[test].sum()


def _as_slice(rows: Array) -> Array | slice:
    """Consecutive rows need no copy."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def new_folds(
    X: Matrix,
    Y: Array,
    weights: Array | None,
    splits: list[Split],
    centred: bool,
    path_length: int,
    n_jobs: int | None,
) -> Folds:
    gram = suits_gram(X, path_length * len(splits))
    fits = 3 * 8 * len(splits) * X.shape[1] ** 2 <= max(MOMENTS_BYTES, 8 * X.size)
    counted = np.ones(len(Y), bool) if weights is None else weights > 0
    if gram and fits and is_partition(splits, counted):
        if not counted.all():
            check_matrix(X, sparse="csr")  # no fold reads the other rows
        return MergedFolds(X, Y, weights, splits, centred, n_jobs)
    return WeightedFolds(X, Y, weights, splits, centred, gram, n_jobs)
