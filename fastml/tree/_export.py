"""A fitted tree as indented text, as Graphviz source, or as a Matplotlib plot.

The output has scikit-learn's formats, and the trees may be fastml's or scikit-learn's. Nothing recurses, so
depth is no limit.
"""

import html
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    NONE,
    Rule,
    check_parameters,
    instance,
    integer,
    one_of,
    real,
)
from fastml.tree._captions import Captions, Notation, Outline, Visit

_FLAGS = "filled impurity leaves_parallel node_ids proportion rotate rounded show_weights special_characters"
_RULES = {
    **dict.fromkeys(_FLAGS.split(), BOOLEAN),
    **dict.fromkeys(("max_depth", "precision", "decimals"), integer(0) | NONE),
    "feature_names": ARRAY_LIKE | NONE,
    "class_names": ARRAY_LIKE | BOOLEAN | NONE,
    "label": one_of("all", "root", "none"),
    "spacing": integer(1),
    "fontsize": real(0) | NONE,
    "fontname": instance(str, "a string"),
    "out_file": instance(str | os.PathLike, "a path") | Rule("a file", lambda v: hasattr(v, "write")) | NONE,
}


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a fitted tree, as indented text.

    Parameters
    ----------
    decision_tree : fitted tree
    feature_names, class_names : list of str, default=None
        In the order of the columns and of `classes_`.
    max_depth : int or None, default=10
        Deeper branches are summed up in one line.
    spacing : int, default=3
        The indent per level.
    decimals : int or None, default=2
        Digits after the point. None writes numbers in full.
    show_weights : bool, default=False
        Whether a classifier's leaves list the training weight of each class.
    """
    check_parameters("export_text", _RULES, locals())
    outline = Outline(decision_tree, feature_names, class_names)
    names = outline.feature_names or [f"feature_{f}" for f in range(decision_tree.n_features_in_)]
    if len(names) != decision_tree.n_features_in_:
        raise ValueError(
            f"feature_names must contain {decision_tree.n_features_in_} elements, got {len(names)}"
        )
    if outline.classifies and outline.class_names and len(outline.class_names) != len(decision_tree.classes_):
        raise ValueError(
            f"class_names has {len(outline.class_names)} names for {len(decision_tree.classes_)} classes."
        )
    number = "" if decimals is None else f".{decimals}f"
    lines = []
    for node, parent, depth, is_left in outline.walk(max_depth):
        if parent >= 0:
            if categories := outline.categories(parent):
                test = f"{'in' if is_left else 'not in'} {categories}"
            else:
                test = f"{'<=' if is_left else '> '} {outline.threshold[parent]:{number}}"
            lines.append((depth - 1, f"{names[outline.feature[parent]]} {test}"))
        if outline.is_leaf(node):
            lines.append((depth, _leaf_text(outline, node, number, show_weights)))
        elif max_depth is not None and depth > max_depth:
            levels = 1 + max(visit.depth for visit in outline.walk(None, node))
            lines.append((depth, f"truncated branch of depth {levels}"))
    return "".join(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {text}\n" for depth, text in lines)


def _leaf_text(outline: Outline, node: int, number: str, show_weights: bool) -> str:
    def listed(values: Any) -> str:
        return "[" + ", ".join(format(value, number) for value in values) + "]"

    values = outline.values[node]
    if not outline.classifies:
        return f"value: {listed(values[:, 0])}"
    classes = (
        [outline.class_names or outline.model.classes_] if outline.one_output else outline.model.classes_
    )
    text = "class: " + ", ".join(str(names[row.argmax()]) for names, row in zip(classes, values, strict=True))
    return (
        f"weights: {' '.join(map(listed, values * outline.weights[node]))} {text}" if show_weights else text
    )


def _captions(arguments: dict[str, Any], notation: Notation) -> Captions:
    """From the arguments that export_graphviz and plot_tree share."""
    class_names = arguments["class_names"]
    is_flag = BOOLEAN.accepts(class_names)
    outline = Outline(
        arguments["decision_tree"], arguments["feature_names"], None if is_flag else class_names
    )
    options = {name: arguments[name] for name in ("label", "impurity", "node_ids", "proportion", "precision")}
    return Captions(outline, notation, bool(class_names) if is_flag else class_names is not None, **options)


def _quote(text: str) -> str:
    """Text that a quoted Graphviz string shows as it is."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")


_DOT = Notation(_quote)
_DOT_HTML = Notation(lambda text: html.escape(text).replace("\\", "\\\\"), "{}<SUB>{}</SUB>", "&le;", "&#35;")


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int | None = 3,
    fontname: str = "helvetica",
) -> str | None:
    """A fitted tree in Graphviz's DOT language.

    Parameters
    ----------
    decision_tree : fitted tree
    out_file : path, file or None, default=None
        Where to write. With None, the source is returned.
    max_depth, feature_names, class_names, label, filled, impurity, node_ids, proportion, rounded, precision
        As in `plot_tree`.
    leaves_parallel : bool, default=False
        Whether all leaves are drawn on one level.
    rotate : bool, default=False
        Whether the tree grows to the right.
    special_characters : bool, default=False
        Whether to use subscripts and the less-or-equal sign, which PostScript output lacks.
    fontname : str, default="helvetica"
    """
    check_parameters("export_graphviz", _RULES, arguments := dict(locals()))
    if feature_names is not None and not all(isinstance(name, str) for name in feature_names):
        raise ValueError("feature_names holds something other than text.")
    captions = _captions(arguments, _DOT_HTML if special_characters else _DOT)
    lines = _dot_header(filled, rounded, leaves_parallel, rotate, fontname)
    levels = defaultdict(list)
    for node, parent, depth, is_left in captions.outline.walk(max_depth):
        hidden = max_depth is not None and depth > max_depth
        text = ["(...)"] if hidden else captions.lines(node)
        box = (
            "<" + "<br/>".join(text) + ">"
            if special_characters and not hidden
            else '"' + "\\n".join(text) + '"'
        )
        fill = f', fillcolor="{"#C0C0C0" if hidden else captions.colour(node)}"' if filled else ""
        lines.append(f"{node} [label={box}{fill}] ;")
        if parent == 0 and not hidden:
            angle = 45 if is_left != rotate else -45
            lines.append(f'0 -> {node} [labeldistance=2.5, labelangle={angle}, headlabel="{is_left}"] ;')
        elif parent >= 0:
            lines.append(f"{parent} -> {node} ;")
        levels[np.inf if hidden or captions.outline.is_leaf(node) else depth].append(str(node))
    if leaves_parallel:
        lines += [f"{{rank=same ; {'; '.join(levels[level])}}} ;" for level in sorted(levels)]
    source = "\n".join([*lines, "}"])
    if out_file is None:
        return source
    if hasattr(out_file, "write"):
        out_file.write(source)
    else:
        Path(out_file).write_text(source, encoding="utf-8")
    return None


def _dot_header(filled: bool, rounded: bool, leaves_parallel: bool, rotate: bool, fontname: str) -> list[str]:
    styles = ", ".join(["filled"] * int(filled) + ["rounded"] * int(rounded))
    style, font = f'style="{styles}", color="black", ' if styles else "", f'fontname="{_quote(fontname)}"'
    return [
        "digraph Tree {",
        f"node [shape=box, {style}{font}] ;",
        *["graph [ranksep=equally, splines=polyline] ;"] * int(leaves_parallel),
        f"edge [{font}] ;",
        *["rankdir=LR ;"] * int(rotate),
    ]


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int | None = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a fitted tree with Matplotlib, and return the annotations that make up the drawing.

    Parameters
    ----------
    decision_tree : fitted tree
    max_depth : int, default=None
        Deeper nodes are left out.
    feature_names : list of str, default=None
    class_names : list of str or bool, default=None
        Names the majority class of each node. True numbers it instead.
    label : {"all", "root", "none"}, default="all"
        The nodes whose figures are titled.
    filled : bool, default=False
        Whether to colour nodes by class and purity, or by value.
    impurity, node_ids : bool, default=True and False
        Whether to show each node's impurity, and its number.
    proportion : bool, default=False
        Whether to show shares instead of counts.
    rounded : bool, default=False
        Whether boxes have round corners.
    precision : int, default=3
        Digits after the point.
    ax : Axes, default=None
        Is cleared and drawn on. None means the current axes.
    fontsize : float, default=None
        None means the largest at which the boxes do not overlap.
    """
    check_parameters("plot_tree", _RULES, arguments := dict(locals()))
    captions = _captions(arguments, Notation())
    ax = _blank_axes(ax)
    visits = list(captions.outline.walk(max_depth))
    columns = _columns(visits)
    grid = (max(columns.values()) + 1, max(visit.depth for visit in visits) + 1)
    places = {v.node: ((columns[v.node] + 0.5) / grid[0], 1 - (v.depth + 0.5) / grid[1]) for v in visits}
    plain = {"xycoords": "axes fraction", "fontsize": fontsize, "parse_math": False, "usetex": False}
    drawn = []
    for node, parent, depth, is_left in visits:
        hidden = max_depth is not None and depth > max_depth
        fill = "grey" if hidden else captions.colour(node) if filled else ax.get_facecolor()
        box = ax.annotate(
            "\n  (...)  \n" if hidden else "\n".join(captions.lines(node)),
            places[max(parent, 0)],
            places[node],
            ha="center",
            va="center",
            zorder=100 - depth / grid[1],  # a parent covers the tails of its arrows
            bbox={"boxstyle": "round" if rounded else "square", "fc": fill},
            arrowprops={"arrowstyle": "<-", "edgecolor": ax.title.get_color()} if parent >= 0 else None,
            **plain,
        )
        drawn.append(box)
        if parent == 0 and not hidden:
            text, side = ("True  ", "right") if is_left else ("  False", "left")
            drawn.append(ax.annotate(text, np.mean([places[0], places[node]], axis=0), ha=side, **plain))
    if fontsize is None:
        _fit_font(ax, drawn, grid)
    return drawn


def _blank_axes(ax: Any) -> Any:
    if ax is None:
        try:
            from matplotlib.pyplot import gca
        except ImportError as error:
            raise ImportError("plot_tree needs Matplotlib, which is in fastml's `plot` extra.") from error
        ax = gca()
    ax.clear()
    ax.set_axis_off()
    return ax


def _columns(visits: list[Visit]) -> dict[int, float]:
    """Each node's distance from the left edge: siblings' subtrees as close as they can be without touching,
    and their parent midway (Reingold and Tilford, 1981)."""
    offsets = {0: 0.0}
    # For each finished subtree: its root, and the least and greatest position on each of its levels.
    contours: list[tuple[int, Any]] = []
    for visit, following in zip(visits[::-1], [None, *visits[:0:-1]], strict=True):
        extents = np.zeros((1, 2))
        if following is not None and following.parent == visit.node:
            (left, on_left), (right, on_right) = contours.pop(), contours.pop()
            shared = min(len(on_left), len(on_right))
            half = ((on_left[:shared, 1] - on_right[:shared, 0]).max() + 1) / 2
            offsets[left], offsets[right] = -half, half
            on_left, on_right = on_left - half, on_right + half
            both = np.column_stack([on_left[:shared, 0], on_right[:shared, 1]])
            extents = np.concatenate([extents, both, on_left[shared:], on_right[shared:]])
        contours.append((visit.node, extents))
    columns = {-1: -contours[0][1].min()}
    for visit in visits:
        columns[visit.node] = columns[visit.parent] + offsets[visit.node]
    return columns


def _fit_font(ax: Any, drawn: list[Any], grid: tuple[float, float]) -> None:
    """Scales the text until the largest box fills one cell of the grid."""
    ax.figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent().size for text in drawn if text.get_bbox_patch()]
    size = drawn[0].get_fontsize() * (ax.get_window_extent().size / grid / np.max(boxes, axis=0)).min()
    for text in drawn:
        text.set_fontsize(max(size, 1))
