"""Principal components and the truncated SVD."""

from typing import Any

import numpy as np

from fastml.interop._family import PROBE_TOLERANCE, STANDARDISE, Family, refusal


def _check_whitening(model: Any) -> None:
    """scikit-learn divides by at least the machine epsilon, whatever the units, and fastml does not."""
    if getattr(model, "whiten", False):
        deviations = np.sqrt(model.explained_variance_)
        if deviations.min(initial=1) < np.finfo(deviations.dtype).eps:
            reason = "the two libraries whiten a component of almost no variance differently."
            raise refusal(model, f"{reason} Lower n_components, or scale X up.")


def _export(model: Any, target: Any) -> None:
    """scikit-learn projects first, in the model's own precision, and subtracts the mean's image after."""
    _check_whitening(model)
    if hasattr(model, "mean_") and model.explained_variance_.any():
        dtype = model.components_.dtype
        errors = np.finfo(dtype).eps * (abs(model.components_) @ abs(model.mean_))
        deviations = np.sqrt(model.explained_variance_)
        if (errors > PROBE_TOLERANCE * (deviations if model.whiten else deviations.max())).any():
            raise refusal(
                model, f"it centres after projecting, in {dtype}, which loses the digits. {STANDARDISE}"
            )


def _import(model: Any, target: Any) -> None:
    _check_whitening(model)
    if hasattr(model, "n_samples_seen_"):  # what partial_fit continues from
        target.n_samples_seen_ = int(model.n_samples_seen_)
        target._origin, target._offset = model.mean_.astype(np.float64), np.zeros(len(model.mean_))


FAMILY = Family("decomposition", ("PCA", "IncrementalPCA", "TruncatedSVD"), _export, _import)
