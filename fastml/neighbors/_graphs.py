"""Neighbour graphs, as transformers and as functions."""

from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import BOOLEAN, Rule, check_parameters, integer, one_of
from fastml._runtime.types import Data, Matrix
from fastml.neighbors._base import RADIUS, NeighborsBase
from fastml.neighbors._search import MODE, KNeighborsSearch, NearestNeighbors, RadiusSearch

_FUNCTION_RULES = {
    "n_neighbors": integer(1),
    "radius": RADIUS,
    "mode": MODE,
    "include_self": BOOLEAN | one_of("auto"),
}


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    _rules: ClassVar[dict[str, Rule]] = NeighborsBase._rules | {"mode": MODE}

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Index a copy of the rows X, which become the columns of the graph."""
        self._fit_index(self._check_rows(X), X)
        self._n_features_out = self.n_samples_fit_
        return self


class KNeighborsTransformer(_GraphTransformer, KNeighborsSearch):
    """Turns rows into the sparse graph of their nearest fitted rows, for metric="precomputed" downstream.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Store distances or ones.
    n_neighbors : int, default=5
        With mode="distance" one more is stored, since a fitted row finds itself first.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def transform(self, X: Data) -> Matrix:
        """A CSR matrix of shape (n_queries, n_samples_fit_), each row in order of distance."""
        k = self.n_neighbors and self.n_neighbors + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusSearch):
    """Turns rows into the sparse graph of the fitted rows within `radius`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Store distances or ones.
    radius : float, default=1.0
        How far a row may lie and still be linked.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.radius = mode, radius
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def transform(self, X: Data) -> Matrix:
        """A CSR matrix of shape (n_queries, n_samples_fit_), each row in order of distance."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


def _searcher(X: Data, kind: type, n_neighbors: int | None, n_jobs: int | None, **metric: Any) -> Any:
    """X itself if it is a fitted estimator with this metric, or else an index of the rows X."""
    if not isinstance(X, kind):
        return NearestNeighbors(n_jobs=n_jobs, **metric).set_params(n_neighbors=n_neighbors).fit(X)
    for name, value in metric.items():
        if value != getattr(X, name):
            raise ValueError(f"{name}={value!r} conflicts with the fitted estimator's {getattr(X, name)!r}.")
    return X


def _leaves_self_out(include_self: bool | str, mode: str) -> bool:
    return mode == "distance" if include_self == "auto" else not include_self


def kneighbors_graph(
    X: Data,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Matrix:
    """The n x n CSR graph that joins each row of X to its `n_neighbors` nearest.

    X may be a fitted estimator. `mode` stores ones ("connectivity") or distances ("distance").
    `include_self` lets a row be its own neighbour; "auto" does so for connectivity alone.
    The other parameters are those of `NearestNeighbors`.
    """
    check_parameters("kneighbors_graph", _FUNCTION_RULES, locals())
    model = _searcher(
        X, KNeighborsSearch, n_neighbors, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    found = model._nearest(model._queries(None), n_neighbors, _leaves_self_out(include_self, mode))
    return found.graph(mode, model.n_samples_fit_)


def radius_neighbors_graph(
    X: Data,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Matrix:
    """The n x n CSR graph that joins each row of X to those within `radius`. See `kneighbors_graph`."""
    check_parameters("radius_neighbors_graph", _FUNCTION_RULES, locals())
    model = _searcher(X, RadiusSearch, None, n_jobs, metric=metric, p=p, metric_params=metric_params)
    found = model._within(model._queries(None), radius, False, _leaves_self_out(include_self, mode))
    return found.graph(mode, model.n_samples_fit_)
