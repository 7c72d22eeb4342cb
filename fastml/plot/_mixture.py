"""A mixture's components as ellipses."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._gaussian import MATRIX_FORMS
from fastml._runtime.parameters import check_parameters, real
from fastml._runtime.types import Array, Data
from fastml.plot._axes import check_levels, column_number, column_of, name_axis, new_axes

CORNERS = 180  # of the polygon that stands for an ellipse
HEAVIEST_OPACITY = 0.18


def _plane_covariances(model: Any, plane: list[int]) -> Array:
    """(n_components, 2, 2): each component's marginal covariance in two columns."""
    form, covariances = getattr(model, "covariance_type", "full"), np.asarray(model.covariances_, np.float64)
    k, d = model.means_.shape
    if form in MATRIX_FORMS:
        return np.broadcast_to(covariances, (k, d, d))[:, plane][:, :, plane]
    return np.broadcast_to(covariances.reshape(k, -1), (k, d))[:, plane, None] * np.eye(2)


def _unit_contour(covariance: Array) -> Array:
    """The points at Mahalanobis distance 1. Unlike axes and an angle, this form suits any two units."""
    deviations = np.sqrt(covariance.diagonal())
    phase = np.arccos(np.clip(covariance[0, 1] / deviations[0] / deviations[1], -1, 1))
    return deviations * np.cos(np.linspace(0, 2 * np.pi, CORNERS + 1)[:, None] + [0, phase])


def plot_mixture(
    model: Any,
    X: Data = None,
    *,
    features: tuple[int | str, int | str] = (0, 1),
    levels: Data = (0.5, 0.95),
    min_weight: float = 0.01,
    ax: Any = None,
) -> Any:
    """Draw each component of a Gaussian mixture as ellipses, the heavier the darker. Returns the axes.

    Parameters
    ----------
    model : fitted mixture
        With any `covariance_type`.
    X : array-like of shape (n_samples, n_features), optional
        Rows to draw as dots, each in the colour of its most probable component.
    features : pair of int or str, default=(0, 1)
        The two columns to draw. The others are integrated out.
    levels : float or list of float, default=(0.5, 0.95)
        The share of a component's probability within each of its ellipses.
    min_weight : float, default=0.01
        Components with less than this share of the greatest weight get no ellipse.
    ax : Axes, optional
        Is drawn on as it is. By default those of a new figure.
    """
    check_is_fitted(model)
    if not all(hasattr(model, name) for name in ("weights_", "means_", "covariances_")):
        raise TypeError(f"plot_mixture draws Gaussian mixtures, and {type(model).__name__} is none.")
    check_parameters("plot_mixture", {"min_weight": real(0, 1, "[]")}, {"min_weight": min_weight})
    plane = [column_number(model, feature, model.means_.shape[1]) for feature in features]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ValueError(f"features must be two different columns; got {features!r}.")
    radii, weights = np.sqrt(-2 * np.log1p(-check_levels(levels))), model.weights_ / model.weights_.max()
    labels = None if X is None else model.predict(X)

    ax = new_axes() if ax is None else ax
    from matplotlib.colors import to_rgba_array

    ranks = np.argsort(np.argsort(weights < min_weight, kind="stable"))  # hidden components take no colour
    colours = to_rgba_array([f"C{rank}" for rank in ranks])
    if labels is not None:
        X = X if hasattr(X, "columns") else np.asarray(X)
        area = np.clip(6000 / len(labels), 1, 12)
        ax.scatter(*(column_of(X, j) for j in plane), s=area, c=colours[labels], alpha=0.6, linewidths=0)
    components = zip(model.means_[:, plane], _plane_covariances(model, plane), weights, colours, strict=True)
    for mean, covariance, weight, colour in components:
        if weight >= min_weight:
            fill = (*colour[:3], HEAVIEST_OPACITY * weight)
            for radius in radii:
                ax.fill(*(mean + radius * _unit_contour(covariance)).T, facecolor=fill, edgecolor=colour)
            ax.plot(*mean, marker="o", markersize=6, color=colour, markeredgecolor=ax.get_facecolor())
    for axis, column in zip((ax.xaxis, ax.yaxis), plane, strict=True):
        name_axis(axis, model, column)
    return ax
