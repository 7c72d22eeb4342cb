"""A Bayesian network as boxes and arrows. Lengths are in points at FONT_SIZE, and serve as data coordinates."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from fastml._runtime.types import Array
from fastml.graphical import BayesianNetwork
from fastml.plot._axes import AS_TEXT, new_axes, require_matplotlib
from fastml.plot._layers import Drawing, draw_in_layers

FONT_SIZE = 10
PADDING = np.array([14, 11])  # of a box around its text, across and down
BOX_GAP, BEND_WIDTH, LAYER_GAP = 14, 12, 34
STEEPNESS = 0.16  # the gap between layers is at least this share of the widest link across it
PORT_GAP, HEAD_LENGTH, HEAD_WIDTH = 12, 6.5, 5
MARGIN, LARGEST_INCHES, LARGEST_SCALE = 6, 40, 1.5
INK, LINE, FILL, OBSERVED_FILL = "#1c2733", "#5b6b7c", "#eaf1f9", "#ffd98a"


def _box_sizes(names: list[str]) -> Array:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=FONT_SIZE)
    texts = [name.split("\n") for name in names]
    widths = [
        max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in t) for t in texts
    ]
    return np.column_stack([widths, [FONT_SIZE * (1.2 * len(text) - 0.2) for text in texts]]) + PADDING


def _ports(drawing: Drawing, widths: Array, end: int) -> Array:
    """Where each arc meets the box at its tail (end 0) or head (-1): apart, and in the order that they arrive."""
    boxes = np.array([route[end] for route in drawing.routes], np.intp)
    sources = drawing.x[[route[-2 if end else 1] for route in drawing.routes]]
    ports = np.empty(len(boxes))
    for box in np.unique(boxes):
        own = np.flatnonzero(boxes == box)
        gap = min(PORT_GAP, widths[box] / (len(own) + 1))
        ports[own[np.argsort(sources[own])]] = drawing.x[box] + gap * (
            np.arange(len(own)) - (len(own) - 1) / 2
        )
    return ports


def _layer_centres(drawing: Drawing, height: float) -> Array:
    gaps = np.full(drawing.layer.max() + 1, float(LAYER_GAP))
    for route in drawing.routes:
        np.maximum.at(gaps, drawing.layer[route[1:]], STEEPNESS * abs(np.diff(drawing.x[route])))
    return -np.cumsum(gaps + height)


def _arrow(x: Array, y: Array, reach: Array, height: float) -> tuple[Any, Array]:
    """A curve that is upright within every layer, so that it cuts no box; and the corners of its head."""
    from matplotlib.path import Path

    points, codes = [(x[0], y[0] - reach[0])], [Path.MOVETO]
    for upper, lower in pairwise(range(len(x))):
        top, bottom = y[upper] - height / 2, y[lower] + height / 2 + HEAD_LENGTH * (lower == len(x) - 1)
        middle = (top + bottom) / 2
        points += [(x[upper], top), (x[upper], middle), (x[lower], middle), (x[lower], bottom)]
        codes += [Path.LINETO, *[Path.CURVE4] * 3]
    tip = np.array([x[-1], y[-1] + reach[1]])
    head = tip + np.array([[0, 0], [-HEAD_WIDTH / 2, HEAD_LENGTH], [HEAD_WIDTH / 2, HEAD_LENGTH]])
    return Path([*points, head.mean(axis=0)], [*codes, Path.LINETO]), head


def _frame(ax: Any, low: Array, high: Array) -> float:
    """Fits the drawing into the axes, and returns the size of its unit in points."""
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    ax.figure.draw_without_rendering()
    room = ax.get_window_extent().size * 72 / ax.figure.dpi
    scale = min(*room / (high - low), LARGEST_SCALE)
    low, high = (low + high - room / scale) / 2, (low + high + room / scale) / 2
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return scale


def plot_network(network: BayesianNetwork, *, observed: Iterable[Any] = (), ax: Any = None) -> Any:
    """Draw a Bayesian network in layers, with parents above their children. Returns the axes.

    Parameters
    ----------
    network : BayesianNetwork
    observed : list of variables, or a dict of evidence, default=()
        These are shaded.
    ax : Axes, optional
        The drawing is scaled to fit. By default those of a new figure, of the size that the network needs.
    """
    if not isinstance(network, BayesianNetwork):
        raise TypeError(f"plot_network draws a BayesianNetwork, not a {type(network).__name__}.")
    number = {variable: i for i, variable in enumerate(network.states)}
    shaded = [observed] if isinstance(observed, str) else list(observed)
    if unknown := [variable for variable in shaded if variable not in number]:
        raise ValueError(f"observed names {unknown[0]!r}, which is not a variable of the network.")
    require_matplotlib()
    from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon

    sizes = _box_sizes([str(variable) for variable in number])
    arcs = np.array([(number[parent], number[child]) for parent, child in network.arcs], np.intp)
    drawing, height = draw_in_layers(arcs, sizes[:, 0] + BOX_GAP, BEND_WIDTH), sizes[:, 1].max()
    centres = np.column_stack([drawing.x, _layer_centres(drawing, height)[drawing.layer]])
    reach = np.pad(sizes / 2, ((0, len(centres) - len(sizes)), (0, 0)))
    low, high = (centres - reach).min(axis=0) - MARGIN, (centres + reach).max(axis=0) + MARGIN
    ax = new_axes(np.minimum((high - low) / 72 + 0.1, LARGEST_INCHES)) if ax is None else ax
    scale = _frame(ax, low, high)

    ports = np.column_stack([_ports(drawing, sizes[:, 0], end) for end in (0, -1)])
    for route, ends in zip(drawing.routes, ports, strict=True):
        x, y = centres[route].T
        x[[0, -1]] = ends
        curve, head = _arrow(x, y, reach[[route[0], route[-1]], 1], height)
        ax.add_artist(PathPatch(curve, fill=False, edgecolor=LINE, linewidth=scale))
        ax.add_artist(Polygon(head, facecolor=LINE, linewidth=0))
    for variable, i in number.items():
        box = FancyBboxPatch(centres[i] - reach[i], sizes[i, 0], sizes[i, 1], "round,pad=0,rounding_size=6")
        box.set(facecolor=OBSERVED_FILL if variable in shaded else FILL, edgecolor=LINE, linewidth=scale)
        ax.add_artist(box)
        font = {"fontsize": max(FONT_SIZE * scale, 1), "color": INK, "in_layout": False, **AS_TEXT}
        ax.text(*centres[i], str(variable), ha="center", va="center", **font)
    return ax
