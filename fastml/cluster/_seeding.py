"""Greedy k-means++. The passes over the rows are in src/kmeans/seeding.pyx."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._distance.frame import safe_multiplier
from fastml._distance.points import Points
from fastml._distance.searchers import codes_pay
from fastml._native.codes import CodedRows
from fastml._native.rows import Rows
from fastml._native.seeding import MAX_TRIALS, Seeder
from fastml._runtime.inputs import check_matrix
from fastml._runtime.parameters import NONE, RANDOM_STATE, check_parameters, integer
from fastml._runtime.seeds import draw_rows
from fastml._runtime.targets import check_weights
from fastml._runtime.types import Array, Data

SIDE_BY_SIDE_BELOW = 40  # columns
_RULES = {"n_clusters": integer(1), "random_state": RANDOM_STATE, "n_local_trials": integer(1) | NONE}


def check_enough_rows(points: Points, k: int) -> None:
    check_row_count(
        points.n if points.weights is None else int(np.count_nonzero(points.weights)), points.n, k
    )


def check_row_count(n_usable: int, n_rows: int, k: int) -> None:
    if n_usable < k:
        note = "" if n_usable == n_rows else " Rows of weight 0, or without a direction, do not count."
        raise ValueError(f"Cannot form n_clusters={k} from n_samples={n_usable} rows.{note}")


def plus_plus(points: Points, k: int, rng: np.random.RandomState, n_trials: int | None = None) -> Array:
    """The positions of k distinct rows. The random numbers are used as scikit-learn uses them."""
    rows, n_trials = points.rows, n_trials or 2 + int(math.log(k))
    side_by_side = points.d < SIDE_BY_SIDE_BELOW and not (rows.sparse or points.on_sphere)
    coded = (
        CodedRows(rows, points.frame, points.n_threads)
        if k > 3 and not side_by_side and codes_pay(rows)
        else None
    )
    frame = None if coded is None else points.frame
    seeder = Seeder(rows, points.weights, side_by_side, coded, frame, points.n_threads)
    cumulative = None if points.weights is None else np.cumsum(points.weights)
    seeds = draw_rows(cumulative, points.n, rng.random_sample(1)).tolist()
    seeder.start(seeds[0])
    while len(seeds) < k and (trials := seeder.draw(rng.random_sample(n_trials))) is not None:
        gains = [
            gain
            for at in range(0, n_trials, MAX_TRIALS)
            for gain in seeder.attempt(trials[at : at + MAX_TRIALS])
        ]
        best = gains.index(max(gains))
        seeds.append(trials[best])
        if n_trials > MAX_TRIALS:
            seeder.add(trials[best])
        elif len(seeds) < k:
            seeder.keep(best)
    if len(seeds) < k:  # every row coincides with a seed
        usable = np.arange(points.n) if points.weights is None else np.flatnonzero(points.weights)
        seeds += np.setdiff1d(usable[:k], seeds)[: k - len(seeds)].tolist()
    return np.array(seeds, np.intp)


def kmeans_plusplus(
    X: Data,
    n_clusters: int,
    *,
    sample_weight: Data = None,
    x_squared_norms: Data = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Choose well-spread rows as first centres for k-means.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
    x_squared_norms : array-like of shape (n_samples,), optional
        Accepted for compatibility. Distances come from differences, which need no norms.
    random_state : int or RandomState, optional
    n_local_trials : int, optional
        How many rows compete to be each centre: 2 + ln(n_clusters) by default. 1 is plain k-means++.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : array of shape (n_clusters,)
        Their positions in X.
    """
    check_parameters("kmeans_plusplus", _RULES, locals())
    X = check_matrix(X, sparse="csr")
    if x_squared_norms is not None and len(x_squared_norms) != X.shape[0]:
        raise ValueError(f"x_squared_norms has {len(x_squared_norms)} entries for {X.shape[0]} rows.")
    points = Points.of(X, check_weights(sample_weight, X.shape[0]), False, safe_multiplier(X))
    check_enough_rows(points, n_clusters)
    seeds = plus_plus(points, n_clusters, check_random_state(random_state), n_local_trials)
    return Rows(X).read(seeds).astype(X.dtype), seeds
