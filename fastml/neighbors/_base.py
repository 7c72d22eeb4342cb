"""What all neighbour estimators share: their parameters, their index, and the checking of queries."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._distance.index import Index
from fastml._distance.resolve import METRIC, POWER, refuse_sparse, resolve
from fastml._runtime.estimator import Estimator
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import DICT, N_JOBS, NONE, Rule, integer, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

_NORM_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_TYPICAL_NEIGHBORS = 10  # what the planner assumes of a radius search

RADIUS = real(0, ends="[]")


class NeighborsBase(MultiOutputMixin, Estimator):
    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": integer(1) | NONE,
        "radius": RADIUS | NONE,
        "algorithm": one_of("auto", "ball_tree", "kd_tree", "brute"),
        "leaf_size": integer(1),
        "metric": METRIC,
        "p": POWER | NONE,
        "metric_params": DICT | NONE,
        "n_jobs": N_JOBS,
    }

    def _set_search(
        self,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
    ) -> None:
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    def _input_options(self, metric: Any, X: Data) -> dict[str, Any]:
        if metric == "precomputed" and issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
            raise TypeError(
                f"The {X.format!r} format loses explicit zeros, which a precomputed graph needs. Use CSR."
            )
        return {"sparse": "csr", "allow_nan": metric == "nan_euclidean", "narrow": not callable(metric)}

    def _check_rows(self, X: Data) -> Matrix:
        rows = fit_input(self, X, **self._input_options(self.metric, X))
        if self.metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed distances must be square in fit; X has shape {rows.shape}.")
        return rows

    def _effective_metric(self) -> tuple[Any, dict[str, Any]]:
        parameters = dict(self.metric_params or {})
        if "p" in parameters and self.p is not None and not callable(self.metric):
            warnings.warn("metric_params holds a p, which replaces the estimator's own.", SyntaxWarning, 4)
        if self.metric not in ("minkowski", "p"):
            return self.metric, parameters
        p, w = parameters.pop("p", self.p), parameters.pop("w", None)
        if w is None and p in _NORM_NAMES:
            return _NORM_NAMES[p], parameters
        return "minkowski", parameters | {"p": p, "w": w}

    def _fit_index(self, rows: Matrix, X: Data, weights: Array | None = None) -> None:
        """`rows` is the checked form of X, and needs no further copy if checking has made one."""
        converted = type(X) is np.ndarray and not np.may_share_memory(rows, X)
        self.effective_metric_, self.effective_metric_params_ = self._effective_metric()
        metric = resolve(self.effective_metric_, self.effective_metric_params_, rows)
        kept = None if weights is None or weights.all() else np.flatnonzero(weights)
        k = getattr(self, "n_neighbors", None) or _TYPICAL_NEIGHBORS
        self._index = Index(
            metric, rows, self.algorithm, k, thread_count(self.n_jobs), kept, copy=not converted
        )
        self.n_samples_fit_ = rows.shape[0]

    def _queries(self, X: Data) -> Matrix:
        """X as the index takes it. None stands for the fitted rows."""
        if "_index" not in self.__dict__:
            check_is_fitted(self, "_index")
        if X is None:
            return self._index.embedded_rows()
        metric = self._index.metric
        rows = predict_input(self, X, **self._input_options(self.effective_metric_, X))
        if rows.shape[1] != self._index.width:
            raise ValueError(f"X has {rows.shape[1]} features, but the fitted rows have {self._index.width}.")
        if not metric.takes_sparse and issparse(rows):
            raise refuse_sparse(self.effective_metric_)
        return metric.embed(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
