"""Reads the monotonic and interaction constraints of histogram boosting."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._runtime.types import Array
from fastml.tree._base import checked_directions

_MOST_INTERACTING = {"no_interactions": 1, "pairwise": 2}


def _by_position(named: dict[str, Any], model: Any) -> list[Any]:
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "monotonic_cst names features, but X has no column names. Give one direction per column."
        )
    if unknown := sorted(set(named) - set(model.feature_names_in_), key=str):
        raise ValueError(f"monotonic_cst contains {len(unknown)} unexpected feature names: {unknown[:5]}.")
    return [named.get(name, 0) for name in model.feature_names_in_]


def monotonic_directions(model: Any) -> Array:
    """-1, 0 or 1 for each feature."""
    directions = model.monotonic_cst
    if directions is None:
        return np.zeros(model.n_features_in_, np.int8)
    if model.n_trees_per_iteration_ > 1:
        raise ValueError("monotonic_cst has no meaning with more than two classes.")
    return checked_directions(
        _by_position(directions, model) if isinstance(directions, dict) else directions, model
    )


def interaction_groups(constraint: Any, n_features: int) -> tuple[Array | None, int]:
    """The groups and max_interaction of GrowthRules. Features in no group form one together."""
    if constraint is None or isinstance(constraint, str):
        return None, _MOST_INTERACTING.get(constraint or "", n_features + 1)
    flags = np.zeros((len(constraint) + 1, n_features), np.uint8)
    for members, group in zip(flags, constraint, strict=False):
        if not np.iterable(group):
            raise ValueError(f"interaction_cst must list groups of columns; got {constraint!r}.")
        if not all(isinstance(f, Integral) and 0 <= int(f) < n_features for f in group):
            raise ValueError(
                f"interaction_cst must hold column numbers from 0 to {n_features - 1}; got {set(group)!r}."
            )
        members[[int(f) for f in group]] = True
    flags[-1] = ~flags.any(axis=0)
    return flags, n_features + 1
