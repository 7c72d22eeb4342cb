"""A regression's predictive mean, and the band around it."""

from inspect import signature
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastml._runtime.parameters import check_parameters, integer
from fastml._runtime.types import Data
from fastml.plot._axes import check_levels, column_number, column_of, name_axis, new_axes

BAND_OPACITY = 0.2


def _gives_deviations(model: Any) -> bool:
    while hasattr(model, "steps"):
        model = model.steps[-1][1]
    return hasattr(model, "predict") and "return_std" in signature(model.predict).parameters


def _as_rows(model: Any, X: Data) -> Data:
    if hasattr(X, "columns"):
        return X
    if hasattr(X, "to_frame") and hasattr(model, "feature_names_in_"):
        return X.to_frame()
    X = np.asarray(X)
    return X[:, None] if X.ndim == 1 else X


def plot_band(
    model: Any,
    X: Data,
    *,
    feature: int | str = 0,
    target: int = 0,
    levels: Data = 0.95,
    color: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the predictive mean along one feature, with central intervals around it. Returns the axes.

    Parameters
    ----------
    model : regressor whose `predict` takes `return_std`
        A Gaussian process, a Bayesian regression, or a pipeline that ends in one.
    X : array-like of shape (n_points,) or (n_points, n_features)
        Where to predict, in any order.
    feature : int or str, default=0
        The column of X on the horizontal axis.
    target : int, default=0
        Which output to draw, if there are several.
    levels : float or list of float, default=0.95
        The probability within each band.
    color : Matplotlib colour, optional
        By default the next of the axes' cycle.
    ax : Axes, optional
        Is drawn on as it is. By default those of a new figure.
    """
    if not _gives_deviations(model):
        raise TypeError(
            f"plot_band needs a predict that takes return_std, which {type(model).__name__} lacks."
        )
    levels, X = check_levels(levels), _as_rows(model, X)
    mean, deviation = (part.reshape(len(X), -1) for part in model.predict(X, return_std=True))
    check_parameters("plot_band", {"target": integer(0, mean.shape[1] - 1)}, {"target": target})
    column = column_number(model, feature, X.shape[1])
    x = column_of(X, column)
    order = np.argsort(x, kind="stable")
    x, mean, deviation = x[order], mean[order, target], deviation[order, target]

    ax = new_axes() if ax is None else ax
    (line,) = ax.plot(x, mean, color=color, label="mean")
    line.sticky_edges.x[:] = x[0], x[-1]
    for rank, level in enumerate(levels):
        reach = ndtri((1 + level) / 2) * deviation
        style = {"color": line.get_color(), "alpha": BAND_OPACITY * (1 + rank / len(levels)), "linewidth": 0}
        ax.fill_between(
            x, mean - reach, mean + reach, label=f"{100 * level:g}% interval", zorder=0.9, **style
        )
    name_axis(ax.xaxis, model, column)
    return ax
