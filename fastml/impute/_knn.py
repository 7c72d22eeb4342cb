"""Imputation from the nearest rows that have the value.

One search finds a shortlist for each incomplete row, long enough that it nearly always holds k donors for
each missing column. The cells that it leaves short are searched again, among their column's donors alone.
"""

from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from fastml._distance.index import Index
from fastml._distance.resolve import resolve
from fastml._native import vote
from fastml._runtime.blocks import slices
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import copy_rows, fit_input, predict_input
from fastml._runtime.parameters import BOOLEAN, CALLABLE, NONE, Rule, instance, integer, one_of
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.neighbors._search import Found
from fastml.neighbors._voting import WEIGHTS, neighbor_weights

SHORTLIST_SPARE = 16
MOST_SHORTLIST_ENTRIES = 1 << 22  # in memory at once
_PANDAS_NA = Rule("pandas.NA", lambda value: type(value).__name__ == "NAType")


class Indicator(NamedTuple):
    features_: Array  # the columns that get an indicator


class KNNImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fills each missing value with its mean over the nearest fitted rows that have it.

    A row that shares no column with any such row gets the column's mean.

    Parameters
    ----------
    missing_values : number, None or pandas.NA, default=nan
        What marks a missing value.
    n_neighbors : int, default=5
        How many rows are averaged to fill a gap.
    weights : {"uniform", "distance"} or callable, default="uniform"
        As in `fastml.neighbors.KNeighborsClassifier`.
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function is called as metric(row, other_row, missing_values=missing_values).
    copy : bool, default=True
        Accepted for compatibility. The input is never changed.
    add_indicator : bool, default=False
        Append a column of 0 and 1 for each column that had missing values in `fit`.
    keep_empty_features : bool, default=False
        Keep, as zeros, the columns that had no values at all in `fit`.

    Attributes
    ----------
    indicator_ : object or None
        With `add_indicator`, its `features_` lists the columns that have an indicator.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "missing_values": instance(Real, "a number") | NONE | _PANDAS_NA,
        "n_neighbors": integer(1),
        "weights": WEIGHTS,
        "metric": one_of("nan_euclidean") | CALLABLE,
        "copy": BOOLEAN,
        "add_indicator": BOOLEAN,
        "keep_empty_features": BOOLEAN,
    }

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        self.missing_values, self.n_neighbors, self.weights = missing_values, n_neighbors, weights
        self.metric, self.copy = metric, copy
        self.add_indicator, self.keep_empty_features = add_indicator, keep_empty_features

    @property
    def _marker(self) -> float:
        return float(self.missing_values) if isinstance(self.missing_values, Real) else np.nan

    def _missing(self, X: Array) -> Array:
        return np.isnan(X) if np.isnan(self._marker) else np.equal(X, self._marker)

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Keep a copy of the rows X as donors."""
        self._rows = copy_rows(fit_input(self, X, allow_nan=np.isnan(self._marker)))
        self.indicator_ = (
            Indicator(np.flatnonzero(self._n_donors < len(self._rows))) if self.add_indicator else None
        )
        return self

    def _index_of(self, donors: Array) -> Index:
        metric = resolve(self.metric, {"missing_values": self._marker}, donors)
        return Index(metric, donors, "brute", self.n_neighbors, thread_count(), copy=False)

    @derived
    def _present(self) -> Array:
        return ~self._missing(self._rows)

    @derived
    def _n_donors(self) -> Array:
        return self._present.sum(axis=0)

    @derived
    def _index(self) -> Index:
        return self._index_of(self._rows)

    def _average(self, distances: Array, values: Array, column: int) -> Array:
        """Each cell's mean over its donors, which are a row of both arrays."""
        found = Found(
            distances.ravel(), np.arange(values.size), np.arange(0, values.size + 1, values.shape[1])
        )
        weights = neighbor_weights(self.weights, found, lambda _, flat: flat.reshape(values.shape))
        weights = np.where(np.isnan(found.distances), 0.0, 1.0 if weights is None else weights)
        targets = values.astype(np.float64).reshape(-1, 1)
        means = vote.average(found.indices, found.indptr, weights, targets, 1).ravel()
        if (unreached := np.isnan(means)).any():
            means[unreached] = self._rows[self._present[:, column], column].mean(dtype=np.float64)
        return means

    def _search(self, index: Index, queries: Array, k: int) -> tuple[Array, Array]:
        return index.nearest(index.metric.embed(queries), k, thread_count())

    def _fill_from_shortlists(self, X: Array, missing: Array, filled: Array) -> None:
        """Fills the cells whose row's shortlist has enough donors, and clears them in `missing`."""
        incomplete = np.flatnonzero(missing.any(axis=1))
        length = min(len(self._rows), 4 * self.n_neighbors + SHORTLIST_SPARE)
        for block in slices(len(incomplete), length, MOST_SHORTLIST_ENTRIES):
            rows = incomplete[block]
            distances, shortlists = self._search(self._index, X[rows], length)
            for column in np.flatnonzero(missing[rows].any(axis=0)).tolist():
                k = min(self.n_neighbors, self._n_donors[column])
                cells = np.flatnonzero(missing[rows, column])
                usable = self._present[shortlists[cells], column]
                ranks = np.cumsum(usable, axis=1)
                enough = ranks[:, -1] >= k
                if enough.any():
                    cells, chosen = cells[enough], (usable & (ranks <= k))[enough]
                    values = self._rows[shortlists[cells][chosen], column].reshape(-1, k)
                    filled[rows[cells], column] = self._average(
                        distances[cells][chosen].reshape(-1, k), values, column
                    )
                    missing[rows[cells], column] = False

    def transform(self, X: Data) -> Array:
        """A copy of X with its missing values filled in."""
        X = predict_input(self, X, allow_nan=np.isnan(self._marker))
        filled, was_missing, has_donors = copy_rows(X), self._missing(X), self._n_donors > 0
        missing = was_missing & has_donors
        self._fill_from_shortlists(X, missing, filled)
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            donors, rows = self._rows[self._present[:, column]], missing[:, column]
            distances, indices = self._search(
                self._index_of(donors), X[rows], min(self.n_neighbors, len(donors))
            )
            filled[rows, column] = self._average(distances, donors[indices, column], column)
        filled[:, ~has_donors] = 0
        if not (self.keep_empty_features or has_donors.all()):
            filled = filled[:, has_donors]
        return (
            filled
            if self.indicator_ is None
            else np.hstack([filled, was_missing[:, self.indicator_.features_]])
        )

    def get_feature_names_out(self, input_features: Data = None) -> Array:
        """The names of the columns that are kept, then of the indicators."""
        names = super().get_feature_names_out(input_features)
        flagged = [] if self.indicator_ is None else names[self.indicator_.features_]
        kept = names if self.keep_empty_features else names[self._n_donors > 0]
        return np.array([*kept, *(f"missingindicator_{name}" for name in flagged)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(np.isnan(self._marker))
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
