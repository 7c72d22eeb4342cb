"""Lasso and ElasticNet, and their paths."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from fastml._linear import LinearRegressor
from fastml._native import pool
from fastml._runtime.estimator import fitting
from fastml._runtime.formats import public_csr
from fastml._runtime.inputs import check_matrix, fit_input
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.linear_model._descent import (
    ColumnProblem,
    Problem,
    Settings,
    all_coefs,
    new_problem,
    penalties,
    sparse_format,
    suits_gram,
    warn_unless_converged,
)

RULES = {
    "alpha": real(0),
    "l1_ratio": real(0, 1, "[]"),
    "eps": real(0, ends="()"),
    "alphas": integer(1) | ARRAY_LIKE,
    "fit_intercept": BOOLEAN,
    "precompute": BOOLEAN | one_of("auto") | ARRAY_LIKE,
    "max_iter": integer(1),
    "tol": real(0),
    "copy_X": BOOLEAN,
    "warm_start": BOOLEAN,
    "positive": BOOLEAN,
    "return_n_iter": BOOLEAN,
    "random_state": RANDOM_STATE,
    "selection": one_of("cyclic", "random"),
    "verbose": VERBOSE,
}

SHARED_PARAMETERS = """\
fit_intercept : bool, default=True
        Whether to fit an intercept. Without one, the model passes through the origin.
    positive : bool, default=False
        Allows no negative coefficient.
    max_iter : int, default=1000
        Sweeps over the coefficients, per penalty.
    tol : float, default=1e-4
        Bounds the duality gap, as a share of the mean square of the centred y, and the last sweep's steps.
    precompute, selection, random_state, copy_X
        Without effect: the method is chosen by cost, has a fixed seed, and never writes to X."""

SHARED_ATTRIBUTES = """\
dual_gap_ : float
        A bound on how far the objective lies above its minimum.
    n_iter_ : int
        Sweeps made.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had string column names."""

_ATTRIBUTES = f"""\
coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        Targets are fitted apart. With several, the next three attributes have an entry for each.
    intercept_ : float
    {SHARED_ATTRIBUTES}
    sparse_coef_ : sparse matrix
        `coef_` in CSR form, with a row per target."""


def relative_weights(sample_weight: Data, n_rows: int) -> Array | None:
    weights = check_weights(sample_weight, n_rows)
    return None if weights is None else weights / weights.max()


def check_alphas(alphas: Data) -> Array:
    """From the largest to the smallest."""
    checked = np.asarray(alphas, np.float64)
    if checked.ndim != 1 or not checked.size or not 0 <= checked.min() <= checked.max() < np.inf:
        raise ValueError(
            "alphas must be a count, or a one-dimensional array of finite values, none negative."
        )
    return np.sort(checked)[::-1].copy()


def _check_start(coefs: Data, shape: tuple[int, int], name: str) -> Array:
    start = np.atleast_2d(np.asarray(coefs, np.float64))
    if start.shape != shape or not np.isfinite(start).all():
        raise ValueError(
            f"{name} must be finite, with {shape[1]} coefficients for each of {shape[0]} targets."
        )
    return start


def enet_path(
    X: Data,
    y: Data,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Data = 100,
    precompute: Data = "auto",
    Xy: Data = None,
    copy_X: bool = True,
    coef_init: Data = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    sample_weight: Data = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    random_state: Any = None,
    selection: str = "cyclic",
) -> tuple[Any, ...]:
    """The solutions of :class:`ElasticNet`, without an intercept, for a falling sequence of alphas.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets of a 2-D y share one support: the l1 norm runs over each feature's Euclidean norm.
    l1_ratio : float, default=0.5
        The l1 share of the penalty: 1 is the lasso, and 0 is ridge.
    eps : float, default=1e-3
        The ratio of the last alpha of a grid to its first, at which every coefficient is 0.
    alphas : int or array-like, default=100
        The size of a geometric grid, or the values.
    coef_init : array-like of shape (n_features,) or (n_targets, n_features), default=None
    return_n_iter : bool, default=False
    positive, sample_weight, tol, max_iter
        As for :class:`ElasticNet`. `positive` needs a 1-D y.
    precompute, Xy, copy_X, verbose, check_input, random_state, selection
        Without effect: products are computed in float64, and input is always checked and left as it is.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    n_iters : list of int
        Only with `return_n_iter`.
    """
    check_parameters("enet_path", RULES, locals())
    X = check_matrix(X, sparse=sparse_format(X), in_place=True)
    y = check_target(enet_path, y, X.shape[0], numeric=True, multi_output=True)
    if positive and y.ndim == 2:
        raise ValueError("positive=True needs a one-dimensional y.")
    Y, weights = y.reshape(len(y), -1), relative_weights(sample_weight, len(y))
    given = None if isinstance(alphas, Integral) else check_alphas(alphas)
    gram = Y.shape[1] == 1 and suits_gram(X, alphas if given is None else len(given))
    problem = new_problem(X, Y, weights, False, gram)
    grid = problem.alpha_grid(l1_ratio, eps, alphas, positive) if given is None else given
    shape = Y.shape[1], X.shape[1]
    start = None if coef_init is None else _check_start(coef_init, shape, "coef_init")
    steps, settings = penalties(grid, l1_ratio), Settings(positive, tol, max_iter)
    if isinstance(problem, ColumnProblem) and Y.shape[1] > 1:
        found = problem.solve_jointly(steps, settings, start)
    else:
        found = problem.solve(0, steps, settings, start)
    warn_unless_converged(found.outcomes)
    coefs = (
        all_coefs(found, shape[0] * shape[1])
        .T.reshape(*shape[2 - y.ndim :], len(grid))
        .astype(X.dtype, copy=False)
    )
    gaps, n_sweeps, _ = found.outcomes.T.copy()
    return (grid, coefs, gaps, n_sweeps.astype(int).tolist())[: 3 + bool(return_n_iter)]


def lasso_path(X: Data, y: Data, **options: Any) -> tuple[Any, ...]:
    """:func:`enet_path` with ``l1_ratio=1``. It takes the same other arguments, and returns the same."""
    return enet_path(X, y, l1_ratio=1.0, **options)


class DescentModel(LinearRegressor):
    """What the plain and the cross-validated estimators share."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    fit_intercept: bool
    positive: bool
    tol: float
    max_iter: int | None
    dual_gap_: Any
    n_iter_: Any

    def _settings(self) -> Settings:
        return Settings(self.positive, self.tol, self.max_iter or 2**62)

    def _adopt(self, problem: Problem, coefs: Array, outcomes: Array, dtype: Any, flat: bool) -> None:
        """Sets the fitted attributes, from a row per target. `flat` says that y was one-dimensional."""
        with np.errstate(all="ignore"):
            coefs = coefs.astype(dtype, copy=False)
            intercepts = (problem.target_means - np.einsum("ij,j", coefs, problem.means)).astype(dtype)
        if not np.isfinite(intercepts).all():
            raise ValueError(f"The coefficients overflow {dtype}. Bring X and y to closer scales.")
        warn_unless_converged(outcomes)
        self.intercept_ = (intercepts[0] if flat else intercepts) if self.fit_intercept else 0.0
        gaps, n_sweeps = outcomes[:, 0].astype(dtype), outcomes[:, 1].astype(int).tolist()
        results = coefs, gaps, n_sweeps
        self.coef_, self.dual_gap_, self.n_iter_ = (r[0] for r in results) if len(coefs) == 1 else results


class ElasticNet(MultiOutputMixin, DescentModel):
    __doc__ = f"""Linear regression with an l1 and a squared l2 penalty.

    Minimises ``mean((y - X w - b)^2) / 2 + alpha l1_ratio |w|_1 + alpha (1 - l1_ratio) |w|^2 / 2``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    l1_ratio : float, default=0.5
        The l1 share of the penalty: 1 is the lasso, and 0 is ridge.
    warm_start : bool, default=False
        Starts from the present `coef_`.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    {_ATTRIBUTES}
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {"max_iter": integer(1) | NONE}
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"check_input": UNUSED}
    path: ClassVar[Callable[..., tuple[Any, ...]]] = staticmethod(enet_path)
    alpha: float
    l1_ratio: float
    warm_start: bool

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Data = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fits each column of y. Input is checked whatever `check_input` says."""
        X = fit_input(self, X, sparse=sparse_format(X), in_place=True)
        y = check_target(self, y, X.shape[0], numeric=True, multi_output=True)
        Y, weights = y.reshape(len(y), -1), relative_weights(sample_weight, len(y))
        n_targets, starts = Y.shape[1], None
        if self.warm_start and hasattr(self, "coef_"):
            starts = _check_start(self.coef_, (n_targets, X.shape[1]), "For a warm start, coef_")
        problem = new_problem(X, Y, weights, self.fit_intercept, suits_gram(X, n_targets))
        steps, settings = penalties([self.alpha], self.l1_ratio), self._settings()
        coefs, outcomes = np.zeros((n_targets, X.shape[1])), np.empty((n_targets, 3))

        def solve(target: int) -> None:
            found = problem.solve(target, steps, settings, None if starts is None else starts[target])
            coefs[target, found.features], outcomes[target] = found.coefs[0], found.outcomes[0]

        pool.run(solve, n_targets, thread_count())
        self._adopt(problem, coefs, outcomes, X.dtype, y.ndim == 1)
        return self

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` in CSR form, with a row per target."""
        return public_csr(np.atleast_2d(self.coef_))


class Lasso(ElasticNet):
    __doc__ = f"""Linear regression with an l1 penalty, which sets coefficients to zero.

    Minimises ``mean((y - X w - b)^2) / 2 + alpha |w|_1``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    warm_start : bool, default=False
        Starts from the present `coef_`.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    {_ATTRIBUTES}
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Data = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store(locals())
