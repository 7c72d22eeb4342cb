"""Lasso and ElasticNet with penalties chosen by cross-validation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml._native import pool
from fastml._native.lasso import Path
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import fit_input
from fastml._runtime.parameters import ARRAY_LIKE, N_JOBS, Rule
from fastml._runtime.progress import Reporting
from fastml._runtime.targets import check_target
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.linear_model._descent import all_coefs, penalties, sparse_format, warn_unless_converged
from fastml.linear_model._lasso import (
    RULES,
    SHARED_ATTRIBUTES,
    SHARED_PARAMETERS,
    DescentModel,
    check_alphas,
    enet_path,
    lasso_path,
    relative_weights,
)
from fastml.linear_model._lasso_folds import Folds, new_folds
from fastml.linear_model._splits import CV, Split

_PARAMETERS = f"""\
alphas : int or array-like, default=100
        The size of a geometric grid that starts where every coefficient is 0, or the values to try.
    eps : float, default=1e-3
        The ratio of the grid's last alpha to its first.
    cv : int, splitter or iterable of splits, default=None
        None means 5 folds. A fold without weight on one of its sides is left out.
    n_jobs : int, default=None
        Threads. None means every usable core.
    verbose : bool or int, default=False
        Whether to show the progress.
    {SHARED_PARAMETERS}"""

_ATTRIBUTES = f"""\
alpha_ : float
        The alpha with the lowest mean error, with which all rows were then fitted.
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    {SHARED_ATTRIBUTES}"""


class _CrossValidated(Reporting, DescentModel, ABC):
    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "l1_ratio": RULES["l1_ratio"] | ARRAY_LIKE,
        "cv": CV,
        "n_jobs": N_JOBS,
    }
    alphas: Any
    eps: float
    cv: Any
    n_jobs: int | None

    @abstractmethod
    def _l1_ratios(self) -> Array: ...

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Any) -> Self:
        """Chooses the penalty, and fits all rows with it. Metadata routing sends `params` to the splitter."""
        X = fit_input(self, X, sparse=sparse_format(X), in_place=True)
        y = check_target(self, y, X.shape[0], numeric=True)
        weights, ratios = relative_weights(sample_weight, len(y)), self._l1_ratios()
        given = None if isinstance(self.alphas, Integral) else check_alphas(self.alphas)
        splits = self._splits(X, y, weights, self._routed(sample_weight, params))
        n_alphas = self.alphas if given is None else len(given)
        folds = new_folds(X, y[:, None], weights, splits, self.fit_intercept, n_alphas, self.n_jobs)
        if given is None:
            grids = np.array([folds.whole.alpha_grid(r, self.eps, n_alphas, self.positive) for r in ratios])
        else:
            grids = np.tile(given, (len(ratios), 1))
        errors, starts = self._search(folds, len(splits), ratios, grids)
        which, step = divmod(int(np.nanmean(errors, axis=2).argmin()), n_alphas)
        self.alpha_, self.mse_path_ = grids[which, step], errors.squeeze()
        self.alphas_ = grids if given is None and len(ratios) > 1 else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[which]
        start = all_coefs(starts[which], X.shape[1], slice(step, step + 1))
        found = folds.whole.solve(0, penalties([self.alpha_], ratios[which]), self._settings(), start)
        self._adopt(folds.whole, all_coefs(found, X.shape[1]), found.outcomes, X.dtype, flat=True)
        return self

    def _search(
        self, folds: Folds, n_folds: int, ratios: Array, grids: Array
    ) -> tuple[Array, dict[int, Path]]:
        """errors[ratio, alpha, fold], and the first fold's path for each ratio.

        After a callback has stopped the fit, later folds' errors stay NaN.
        """
        errors, outcomes = np.full((*grids.shape, n_folds), np.nan), np.ones((n_folds, *grids.shape, 3))
        starts, settings = {}, self._settings()
        progress = self._progress(n_folds * len(ratios), "paths")

        def run_path(task: int) -> None:
            fold, which = divmod(task, len(ratios))
            if fold and progress.stopped:
                return
            problem = folds.training(fold)
            found = problem.solve(0, penalties(grids[which], ratios[which]), settings)
            errors[which, :, fold], outcomes[fold, which] = folds.errors(fold, problem, found), found.outcomes
            if fold == 0:
                starts[which] = found
            progress.step(lowest_error=errors[which, :, fold].min)

        pool.run(run_path, n_folds * len(ratios), 1 if self._has_callbacks else thread_count(self.n_jobs))
        warn_unless_converged(outcomes)
        return errors, starts

    def _splits(self, X: Matrix, y: Array, weights: Array | None, metadata: dict[str, Any]) -> list[Split]:
        """Rows of positive weight only. A number of folds divides those, and a splitter sees every row."""
        rows = np.arange(len(y))
        if weights is not None and (self.cv is None or isinstance(self.cv, Integral)):
            X = y = rows = np.flatnonzero(weights)
        splits = [(rows[train], rows[test]) for train, test in check_cv(self.cv).split(X, y, **metadata)]
        if weights is not None:
            splits = [(train[weights[train] > 0], test[weights[test] > 0]) for train, test in splits]
        splits = [(train, test) for train, test in splits if len(train) and len(test)]
        if not splits:
            raise ValueError("cv gives no fold with rows of positive weight both to train on and to test.")
        return splits

    def _routed(self, sample_weight: Data, params: dict[str, Any]) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", sample_weight=sample_weight, **params).splitter.split
        if params:
            raise ValueError(f"fit takes {sorted(params)} only with enable_metadata_routing=True.")
        return {}

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata given to `fit` may go to the splitter."""
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=check_cv(self.cv), method_mapping=to_split)


class LassoCV(_CrossValidated):
    __doc__ = f""":class:`Lasso`, with the alpha that predicts held-out rows best.

    Parameters
    ----------
    {_PARAMETERS}

    Attributes
    ----------
    alphas_ : ndarray of shape (n_alphas,)
    mse_path_ : ndarray of shape (n_alphas, n_folds)
    {_ATTRIBUTES}
    """

    path: ClassVar[Callable[..., tuple[Any, ...]]] = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Data = 100,
        fit_intercept: bool = True,
        precompute: Data = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store(locals())

    def _l1_ratios(self) -> Array:
        return np.ones(1)


class ElasticNetCV(_CrossValidated):
    __doc__ = f""":class:`ElasticNet`, with the alpha and the l1_ratio that predict held-out rows best.

    Parameters
    ----------
    l1_ratio : float or array-like, default=0.5
        Each value gets a grid of its own.
    {_PARAMETERS}

    Attributes
    ----------
    l1_ratio_ : float
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
        Axes of length 1 are dropped.
    {_ATTRIBUTES}
    """

    path: ClassVar[Callable[..., tuple[Any, ...]]] = staticmethod(enet_path)
    l1_ratio: Any

    def __init__(
        self,
        *,
        l1_ratio: Data = 0.5,
        eps: float = 1e-3,
        alphas: Data = 100,
        fit_intercept: bool = True,
        precompute: Data = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: bool | int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store(locals())

    def _l1_ratios(self) -> Array:
        ratios = np.atleast_1d(np.asarray(self.l1_ratio, np.float64))
        if ratios.ndim != 1 or not ratios.size or not ((ratios >= 0) & (ratios <= 1)).all():
            raise ValueError(f"l1_ratio must hold one or more numbers from 0 to 1. Got {self.l1_ratio!r}.")
        return ratios
