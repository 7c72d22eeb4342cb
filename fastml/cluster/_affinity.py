"""Affinity propagation."""

import math
import warnings
from contextlib import closing
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from fastml._distance.matrices import distance_matrix
from fastml._distance.metrics import Kind, Metric
from fastml._distance.nearest import NearestCentre
from fastml._native import messages
from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import copy_rows, fit_input, largest_magnitude, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.seeds import seed_of
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix

BYTES_PER_PAIR = 8 + 28  # its similarity, and at worst its messages
CACHED_VALUES = 1 << 16
MEDIAN_SAMPLE = 1 << 14
MEDIAN_MARGIN = 5 * math.isqrt(MEDIAN_SAMPLE) // 2  # five standard deviations of the sample's rank
GOLDEN = (math.sqrt(5) - 1) / 2


def _scattered(values: Array, size: int) -> Array:
    """A sample whose positions fall into step with no period of the data."""
    return values[np.arange(size) * (int(len(values) * GOLDEN) | 1) % len(values)]


def _median(S: Array, n_threads: int) -> float:
    """np.median, in one pass and without a copy: a sample brackets it, and only the bracket is searched."""
    values, below = S.reshape(-1), 0
    ranks = np.array([len(values) - 1, len(values)]) // 2
    candidates = None
    if len(values) > 4 * MEDIAN_SAMPLE:
        sample = np.sort(_scattered(values, MEDIAN_SAMPLE))
        low, high = sample[MEDIAN_SAMPLE // 2 - MEDIAN_MARGIN], sample[MEDIAN_SAMPLE // 2 + MEDIAN_MARGIN]

        def sift(block: slice) -> tuple[int, Array]:
            chunk = values[block]
            under = chunk < low
            return int(np.count_nonzero(under)), chunk.compress(under ^ (chunk <= high))

        parts = map_slices(sift, slices(len(values), 1, CACHED_VALUES), n_threads)
        below = sum(part[0] for part in parts)
        candidates = np.concatenate([part[1] for part in parts])
    if candidates is None or not below <= ranks[0] <= ranks[1] < below + len(candidates):
        candidates, below = values.copy(), 0
    candidates.partition(upper := ranks[1] - below)
    lower = candidates[:upper].max() if ranks[0] < ranks[1] else candidates[upper]
    return float(lower + candidates[upper]) / 2


def _originals(S: Array, preferences: Array, n_threads: int) -> Array:
    """For each row, the first row of which it is a copy that gains nothing from being its own exemplar."""
    n, blocks = len(S), slices(len(S), len(S), CACHED_VALUES)
    own, first = np.arange(n), np.empty(n, np.intp)

    def match(rows: slice) -> None:
        first[rows] = (S[rows] == S.diagonal()[rows, None]).argmax(axis=1)
        copies = own[rows][first[rows] != own[rows]]
        if len(copies):
            twins = first[copies]
            same = (S[copies] == S[twins]).all(axis=1) & (S.take(copies, 1) == S.take(twins, 1)).all(axis=0)
            same &= (preferences[copies] == preferences[twins]) & (preferences[copies] <= S[copies, copies])
            first[copies] = np.where(same, twins, copies)

    map_slices(match, blocks, n_threads)
    return first


def _merge(S: Array, kept: Array, copies: Array, n_threads: int) -> Array:
    """The similarities among the kept rows, each of which speaks for so many copies."""
    require_memory(BYTES_PER_PAIR * len(kept) ** 2, f"Affinity propagation on {len(kept)} distinct rows")
    merged, blocks = np.empty((len(kept), len(kept))), slices(len(kept), len(S), CACHED_VALUES)

    def fill(rows: slice) -> None:
        S.take(kept[rows], 0).take(kept, 1, out=merged[rows], mode="clip")
        merged[rows] *= copies[rows, None]

    map_slices(fill, blocks, n_threads)
    return merged


def _is_flat(S: Array) -> bool:
    """Whether all preferences are equal, and so are all other similarities."""
    others = S.reshape(-1)[1:].reshape(len(S) - 1, len(S) + 1)[:, :-1]
    return all((part == part.flat[0]).all() for part in (others[:1], S.diagonal(), others) if part.size)


def _assign(S: Array, exemplars: Array) -> Array:
    """Each row's most similar exemplar, as a position among them. An exemplar has itself."""
    labels = np.concatenate(
        [S[rows].take(exemplars, axis=1).argmax(axis=1) for rows in slices(len(S), len(exemplars))]
    )
    labels[exemplars] = np.arange(len(exemplars))
    return labels


def _recentre(S: Array, exemplars: Array) -> Array:
    """The member of each exemplar's cluster that represents it best, in ascending order."""
    labels, chosen = _assign(S, exemplars), np.empty(len(exemplars), np.intp)
    messages.best_members(S, labels.argsort(kind="stable"), np.bincount(labels).cumsum(), chosen)
    return np.sort(chosen)


class AffinityPropagation(Reporting, ClusterMixin, Estimator):
    """Chooses exemplars by passing messages, to maximise their preferences plus the others' similarities to them.

    Parameters
    ----------
    damping : float, default=0.5
        The share of its old value that a message keeps, from 0.5 up to 1. More calms oscillations.
    max_iter : int, default=200
        The most rounds of messages.
    convergence_iter : int, default=15
        Stop once the exemplars have been the same for so many iterations.
    copy : bool, default=True
        Accepted for compatibility. X is never changed.
    preference : float or array of shape (n_samples,), optional
        What a row gains by being an exemplar: more gives more clusters. By default, the median similarity.
    affinity : {"euclidean", "precomputed"}, default="euclidean"
        The similarity is minus the squared distance, or else X[i, k]: how well k would represent i.
    verbose : bool, default=False
        Whether to show the progress.
    random_state : int or RandomState, optional
        Breaks ties between similarities.

    Attributes
    ----------
    cluster_centers_indices_ : array of shape (n_clusters,)
    cluster_centers_ : array of shape (n_clusters, n_features)
        Absent if the affinity is precomputed.
    labels_ : array of shape (n_samples,)
        All -1 if no exemplar has emerged.
    affinity_matrix_ : array of shape (n_samples, n_samples)
        The similarities, with the preferences on the diagonal.
    n_iter_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "damping": real(0.5, 1),
        "max_iter": integer(1),
        "convergence_iter": integer(1),
        "copy": BOOLEAN,
        "preference": real() | ARRAY_LIKE | NONE,
        "affinity": one_of("euclidean", "precomputed"),
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        damping: float = 0.5,
        max_iter: int = 200,
        convergence_iter: int = 15,
        copy: bool = True,
        preference: Data = None,
        affinity: str = "euclidean",
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.damping, self.max_iter, self.convergence_iter = damping, max_iter, convergence_iter
        self.copy, self.preference, self.affinity = copy, preference, affinity
        self.verbose, self.random_state = verbose, random_state

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Cluster the rows X, which may be sparse, or the rows of a precomputed matrix."""
        precomputed, n_threads = self.affinity == "precomputed", thread_count()
        X = fit_input(self, X, sparse=False if precomputed else "csr")
        S = self._similarities(X, n_threads)
        preferences = self._preferences(S, n_threads)
        originals = _originals(S, preferences, n_threads)
        kept, groups, copies = np.unique(originals, return_inverse=True, return_counts=True)
        own_costs = preferences[kept] + (copies - 1) * S.diagonal()[kept]
        np.fill_diagonal(S, preferences)
        merged = S
        if len(kept) < len(S):  # copies split their messages evenly for ever, so one row stands for them all
            merged = _merge(S, kept, copies, n_threads)
            np.fill_diagonal(merged, own_costs)
        exemplars = self._exemplars(merged, len(S), n_threads)
        self.affinity_matrix_, self.cluster_centers_indices_ = S, kept[exemplars]
        self.labels_ = _assign(merged, exemplars)[groups] if len(exemplars) else np.full(len(S), -1)
        self.__dict__.pop("cluster_centers_", None)
        if not precomputed:
            self.cluster_centers_ = X[self.cluster_centers_indices_]
        return self

    def _similarities(self, X: Matrix, n_threads: int) -> Array:
        n = X.shape[0]
        if self.affinity == "precomputed" and X.shape[1] != n:
            raise ValueError(f"Precomputed similarities must be square; X has shape {X.shape}.")
        require_memory(
            BYTES_PER_PAIR * n * n, f"Affinity propagation on {n} rows", "Use KMedoids, or fewer rows."
        )
        largest = largest_magnitude(X)
        if self.affinity == "precomputed":
            if largest * n * n < 1e300:
                return copy_rows(X, np.float64)
        elif largest == 0 or 1e-140 < largest < 1e150 / n / X.shape[1]:
            return distance_matrix(Metric(Kind.SQUARED, factor=-1.0), X, X, np.float64, n_threads)
        raise ValueError("The similarities of X, or their sums, are beyond the range of float64. Rescale X.")

    def _preferences(self, S: Array, n_threads: int) -> Array:
        given = np.array(_median(S, n_threads) if self.preference is None else self.preference, np.float64)
        if given.size not in (1, len(S)) or not (np.abs(given) < 1e300 / len(S)).all():
            raise ValueError(f"preference must be one finite number, or one for each of the {len(S)} rows.")
        return np.broadcast_to(given.reshape(-1), len(S))

    def _exemplars(self, S: Array, n_rows: int, n_threads: int) -> Array:
        self.n_iter_ = 0
        if _is_flat(S):
            if len(S) == n_rows:
                warnings.warn("All rows are equally similar, so the exemplars are arbitrary.", stacklevel=4)
            return np.arange(len(S) if S[0, 0] > S[0, -1] else 1)
        flags, converged = self._propagate(S, n_threads)
        if not converged:
            outcome = "may be poor" if flags.any() else "are all -1"
            message = (
                f"Affinity propagation had not converged after max_iter={self.max_iter} iterations, so the labels "
                f"{outcome}. Raise damping and max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        exemplars = np.flatnonzero(flags)
        return _recentre(S, exemplars) if len(exemplars) else exemplars

    def _propagate(self, S: Array, n_threads: int) -> tuple[Array, bool]:
        """Which rows are exemplars at the end, and whether they had settled."""
        seed = seed_of(self.random_state)
        sizes = np.sort(np.abs(_scattered(S.reshape(-1), 33)))
        flags, n_steady, n_pairs, converged = np.zeros(len(S), bool), 0, 0, False
        progress = self._progress(self.max_iter, "iterations")
        with closing(messages.Messages(S, flags, self.damping, sizes[len(sizes) // 2], seed)) as field:
            for iteration in progress.count(self.max_iter):
                n_steady = 1 if field.step(n_threads) else n_steady + 1
                n_pairs += field.n_tracked
                converged = min(n_steady, iteration) >= self.convergence_iter and field.n_exemplars > 0
                if progress.step(exemplars=field.n_exemplars) or converged:
                    break
        count("messages", n_pairs)
        self.n_iter_ = iteration + 1
        return flags, converged or progress.stopped

    @derived
    def _nearest(self) -> NearestCentre:
        return NearestCentre(self.cluster_centers_)

    def predict(self, X: Data) -> Array:
        """The index of each row's nearest exemplar; the lowest of a tie."""
        X = predict_input(self, X, sparse="csr")
        if not hasattr(self, "cluster_centers_"):
            raise ValueError('With affinity="precomputed" there are no centres to measure new rows against.')
        if self.cluster_centers_.shape[0]:
            return self._nearest.labels(X, thread_count())
        warnings.warn("The fit found no exemplars, so every label is -1.", ConvergenceWarning, stacklevel=2)
        return np.full(X.shape[0], -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def affinity_propagation(S: Data, *, return_n_iter: bool = False, **parameters: Any) -> tuple[Any, ...]:
    """`AffinityPropagation` of similarities: returns the exemplars, the labels and, if asked, the iterations."""
    model = AffinityPropagation(affinity="precomputed", **parameters).fit(S)
    return (model.cluster_centers_indices_, model.labels_, model.n_iter_)[: 3 if return_n_iter else 2]
