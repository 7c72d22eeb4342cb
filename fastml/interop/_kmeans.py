"""k-means, whole and in mini-batches."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from fastml._distance.frame import safe_multiplier
from fastml._runtime.types import Array
from fastml.interop._family import PROBE_TOLERANCE, STANDARDISE, Family, refusal
from fastml.neighbors import NearestNeighbors

# What partial_fit continues from: fastml's names, and scikit-learn's.
_STREAM = {
    "_batch_size": "_batch_size",
    "_init_size": "_init_size",
    "_rows_since_jump": "_n_since_last_reassign",
}


def _survives_expansion(centres: Array) -> bool:
    """Whether |c|^2 - 2 x.c, in the centres' own precision, still tells neighbouring centres apart."""
    distinct = np.unique(centres, axis=0)
    if len(distinct) < 2:
        return True
    gap = np.median(NearestNeighbors(n_neighbors=1).fit(distinct).kneighbors()[0])
    limits = np.finfo(centres.dtype)
    with np.errstate(all="ignore"):
        error = limits.eps * np.median(np.square(distinct).sum(axis=1)) + limits.tiny
        return bool(error < PROBE_TOLERANCE * gap**2)


def _export(model: Any, target: Any) -> None:
    if model._on_sphere:
        raise refusal(model, 'it has no metric="cosine". Fit Euclidean k-means after a Normalizer instead.')
    centres = target.cluster_centers_ = np.ascontiguousarray(target.cluster_centers_)
    if not _survives_expansion(centres):
        reason = f"it expands squares in {centres.dtype}, which would confuse these centres."
        raise refusal(model, f"{reason} {STANDARDISE}")
    target._n_features_out, target._n_threads = len(centres), _openmp_effective_n_threads()
    if hasattr(model, "_counts"):
        vars(target).update({theirs: getattr(model, ours) for ours, theirs in _STREAM.items()})
        target._counts, target._random_state = model._counts.astype(centres.dtype), deepcopy(model._rng)


def _import(model: Any, target: Any) -> None:
    target._on_sphere, target._multiplier = False, safe_multiplier(target.cluster_centers_)
    if hasattr(model, "_counts"):
        vars(target).update({ours: getattr(model, theirs) for ours, theirs in _STREAM.items()})
        target._counts, target._centres = model._counts.astype(np.float64), target._fitted_centres().copy()
        target._rng = deepcopy(check_random_state(getattr(model, "_random_state", model.random_state)))


FAMILY = Family("cluster", ("KMeans", "MiniBatchKMeans"), _export, _import)
