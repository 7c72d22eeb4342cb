"""Kernel density estimation."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._distance.balls import is_norm, unit_steps
from fastml._distance.frame import safe_multiplier
from fastml._distance.metrics import Haversine, Metric
from fastml._distance.resolve import METRIC, resolve
from fastml._moments.spreads import metric_parameters, sample_size
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import check_draw_count
from fastml._runtime.parameters import BOOLEAN, DICT, NONE, Rule, check_parameters, integer, one_of, real
from fastml._runtime.types import Array, Data
from fastml.density._base import Density, bulk_spreads, rows_to_sample, weighted_rows
from fastml.density._kernels import KERNELS
from fastml.density._sums import KernelSums, Sample

_WIDTH = real(0, ends="()")
_NO_DENSITY = ("precomputed", "nan_euclidean", "sqeuclidean", "cosine", "correlation")


class KernelDensity(Density):
    """The weighted mean of kernels of mass 1, one centred on each row.

    Parameters
    ----------
    bandwidth : float or {"scott", "silverman"}, default=1.0
        The kernel's unit of distance. A rule sets it from the spread and the number of the rows.
    algorithm : {"auto", "kd_tree", "ball_tree"}, default="auto"
        Accepted for compatibility, as are `breadth_first` and `leaf_size`. The method is chosen by cost.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}, default="gaussian"
        The shape of the bump around each row.
    metric : str or callable, default="euclidean"
        The mass is 1 under every Minkowski metric, weighted or not, under "seuclidean" and "mahalanobis",
        and on the unit sphere under "haversine". Other metrics get the Euclidean constant.
    atol, rtol : float, default=0
        A density may be off by atol + rtol * density. At 0, it is exact to rounding.
    breadth_first : bool, default=True
        Has no effect.
    leaf_size : int, default=40
        Has no effect.
    metric_params : dict, optional
        Further arguments of the metric.

    Attributes
    ----------
    bandwidth_ : float
    tree_ : object
        Has the rows of positive weight as `data`, with their `sample_weight` and `sum_weight`.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "bandwidth": _WIDTH | one_of("scott", "silverman"),
        "algorithm": one_of("auto", "kd_tree", "ball_tree"),
        "kernel": one_of(*KERNELS),
        "metric": Rule(
            f"a callable or the name of a metric other than {', '.join(_NO_DENSITY)}",
            lambda metric: METRIC.accepts(metric) and metric not in _NO_DENSITY,
        ),
        "atol": real(0),
        "rtol": real(0),
        "breadth_first": BOOLEAN,
        "leaf_size": integer(1),
        "metric_params": DICT | NONE,
        "bandwidth_": _WIDTH,
    }

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: Any = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth, self.kernel, self.atol, self.rtol = bandwidth, kernel, atol, rtol
        self.metric, self.metric_params = metric, metric_params
        self.algorithm, self.breadth_first, self.leaf_size = algorithm, breadth_first, leaf_size

    @fitting
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Keep the rows X. A weight counts as that many copies of its row."""
        X, weights = weighted_rows(fit_input(self, X), sample_weight)
        metric = resolve(self.metric, metric_parameters(self.metric, self.metric_params, X, weights), X)
        h = self._by_rule(metric, X, weights) if isinstance(self.bandwidth, str) else float(self.bandwidth)
        if type(metric) is Metric and metric.root:  # the squares that matter are those near the bandwidth's
            metric.multiplier = safe_multiplier(np.array([[h]]))
            metric.factor = 1 / metric.multiplier
        self.bandwidth_, self.tree_ = h, Sample(metric, X, weights, self.kernel)
        _ = self._sums  # refuses a bandwidth or a metric that gives no density
        return self

    def _by_rule(self, metric: Metric, X: Array, weights: Array | None) -> float:
        """Gives the kernel, along each axis, the rule's multiple of the data's standard deviation."""
        size, d = sample_size(len(X), weights), X.shape[1]
        spreads = bulk_spreads(X if type(metric) is Metric else metric.embed(X), weights, size)[0]
        spread = math.hypot(*spreads) / math.sqrt(d) or 1.0
        factor = (size if self.bandwidth == "scott" else size * (d + 2) / 4) ** (-1 / (d + 4))
        return factor * spread / KERNELS[self.kernel].spread(d)

    @derived
    def _sums(self) -> KernelSums:
        if "tree_" not in self.__dict__:
            check_is_fitted(self, "tree_")
        check_parameters("KernelDensity", self._rules, self.__dict__)
        return KernelSums(self.tree_, self.kernel, self.bandwidth_, self.atol, self.rtol)

    def score_samples(self, X: Data) -> Array:
        """The logarithm of the density at each row."""
        return self._sums.log_densities(predict_input(self, X))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows from the density."""
        tree, h, rng = self._sums.sample, self.bandwidth_, check_random_state(random_state)
        metric, kernel, (n_rows, d) = tree.metric, KERNELS[self.kernel], tree.shape
        if not (is_norm(metric) or isinstance(metric, Haversine)):
            raise NotImplementedError(f"Under the metric {self.metric!r}, the estimate is no distribution.")
        check_draw_count("sample", n_samples, 32 * d, fewest=0)
        centres = tree.data[rows_to_sample(n_samples, n_rows, tree.sample_weight, rng)].astype(
            np.float64, copy=False
        )
        if isinstance(metric, Haversine):
            return _travel(centres, kernel.angles_on_sphere(rng, n_samples, h), rng)
        if self.kernel == "gaussian" and type(metric) is Metric and metric.root:
            return centres + h * rng.standard_normal(centres.shape)
        return (
            centres + unit_steps(metric, n_samples, d, rng) * (h * kernel.radii(rng, n_samples, d))[:, None]
        )


def _travel(places: Array, angles: Array, rng: np.random.RandomState) -> Array:
    """Where great circles lead from (latitude, longitude) pairs after these angles, on random bearings."""
    latitude, longitude = places.T
    bearings = rng.uniform(0, 2 * np.pi, len(places))
    up, north, east = np.cos(angles), np.sin(angles) * np.cos(bearings), np.sin(angles) * np.sin(bearings)
    outward = up * np.cos(latitude) - north * np.sin(latitude)
    polar = up * np.sin(latitude) + north * np.cos(latitude)
    longitude = (longitude + np.arctan2(east, outward) + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack([np.arctan2(polar, np.hypot(outward, east)), longitude])
