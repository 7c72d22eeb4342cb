"""What a drawing of a tree says: the nodes shown, the text of each, and its colour."""

from collections.abc import Callable, Iterator
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml._runtime.types import Array

FIRST_HUE, SATURATION, BRIGHTNESS = 25, 0.75, 0.9  # the palette that readers of scikit-learn's plots know


class Visit(NamedTuple):
    node: int
    parent: int  # -1 for the root
    depth: int
    is_left: bool


class Notation(NamedTuple):
    """How one output format spells things."""

    escape: Callable[[str], str] = str
    subscript: str = "{}[{}]"
    at_most: str = "<="
    number_sign: str = "#"


def _names(names: Any, argument: str) -> list[str] | None:
    if names is not None and np.ndim(names) != 1:
        raise ValueError(f"{argument} must be a list of names.")
    return None if names is None else [str(name) for name in names]


class Outline:
    """A fitted tree's arrays, with the caller's names for its features and classes."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any) -> None:
        check_is_fitted(model)
        if not hasattr(model, "tree_"):
            raise TypeError(
                f"decision_tree must be one tree, not a {type(model).__name__}. An ensemble keeps its "
                "trees in estimators_."
            )
        self.model, self.tree = model, model.tree_
        self.left, self.right, self.values = (
            self.tree.children_left,
            self.tree.children_right,
            self.tree.value,
        )
        self.feature, self.threshold = self.tree.feature, self.tree.threshold
        self.weights = self.tree.weighted_n_node_samples
        self.classifies, self.one_output = is_classifier(model), self.values.shape[1] == 1
        self.feature_names = _names(feature_names, "feature_names")
        self.class_names = _names(class_names, "class_names")

    def walk(self, max_depth: int | None, root: int = 0) -> Iterator[Visit]:
        """Parents first, and left before right, down to one level below max_depth."""
        stack = [Visit(root, -1, 0, True)]
        while stack:
            yield (visit := stack.pop())
            node, depth = visit.node, visit.depth
            if not self.is_leaf(node) and (max_depth is None or depth <= max_depth):
                stack.append(Visit(int(self.right[node]), node, depth + 1, False))
                stack.append(Visit(int(self.left[node]), node, depth + 1, True))

    def is_leaf(self, node: int) -> bool:
        return bool(self.left[node] < 0)

    def categories(self, node: int) -> str | None:
        """The set of categories that a categorical split sends left, or None for a numeric one."""
        if not np.isnan(self.threshold[node]):
            return None
        known, codes = self.model.categories_[self.feature[node]], self.tree.left_categories(node)
        return "{" + ", ".join(map(str, known[codes[codes < len(known)]])) + "}"


@dataclass
class Captions:
    """The boxes of plot_tree and export_graphviz."""

    outline: Outline
    notation: Notation
    show_class: bool
    label: str
    impurity: bool
    node_ids: bool
    proportion: bool
    precision: int | None

    def __post_init__(self) -> None:
        outline = self.outline
        n_features, n_classes = outline.model.n_features_in_, outline.values.shape[2]
        if outline.feature_names is not None and len(outline.feature_names) != n_features:
            raise ValueError(
                f"feature_names has {len(outline.feature_names)} names for {n_features} features."
            )
        self.show_class &= outline.classifies and outline.one_output and n_classes > 1
        if self.show_class and outline.class_names is not None and len(outline.class_names) < n_classes:
            raise ValueError(f"class_names must name {n_classes} classes; got {len(outline.class_names)}.")
        self._impurities, self._counts = outline.tree.impurity, outline.tree.n_node_samples

    def lines(self, node: int) -> list[str]:
        outline, notation = self.outline, self.notation
        titled = self.label == "all" or (self.label == "root" and node == 0)
        facts = [("node ", f"{notation.number_sign}{node}")] if self.node_ids else []
        if not outline.is_leaf(node):
            facts.append(("", self._test(node)))
        if self.impurity:
            name = outline.model.criterion if isinstance(outline.model.criterion, str) else "impurity"
            facts.append((f"{name} = ", str(round(self._impurities[node], self.precision))))
        share = round(100 * self._counts[node] / self._counts[0], 1)
        facts.append(("samples = ", f"{share}%" if self.proportion else str(self._counts[node])))
        first, *others = self._value_rows(node)
        facts += [("value = ", first), *(("", row) for row in others)]
        if self.show_class:
            facts.append(("class = ", self._name(outline.class_names, "y", outline.values[node].argmax())))
        return [title + fact if titled else fact for title, fact in facts]

    def _name(self, names: list[str] | None, symbol: str, index: int) -> str:
        return self.notation.escape(names[index]) if names else self.notation.subscript.format(symbol, index)

    def _test(self, node: int) -> str:
        name = self._name(self.outline.feature_names, "x", self.outline.feature[node])
        if categories := self.outline.categories(node):
            return f"{name} in {self.notation.escape(categories)}"
        return f"{name} {self.notation.at_most} {round(self.outline.threshold[node], self.precision)}"

    def _value_rows(self, node: int) -> list[str]:
        values = self.outline.values[node]
        as_weights = values.shape[1] > 1 and not self.proportion
        if as_weights:
            values = values * self.outline.weights[node]
        whole = (
            as_weights and np.allclose(values, values.round(), rtol=1e-13, atol=0) and values.max() < 2**53
        )
        values = values.round().astype(np.int64) if whole else values.round(self.precision or 0)
        if values.size == 1:
            return [str(values.item())]
        rows = [str(row) for row in values.tolist()]
        return rows if len(rows) == 1 else ("[" + "\n".join(rows) + "]").split("\n")

    @cached_property
    def _strengths(self) -> Array:
        """How deep each node's colour is: by its majority's lead, its value, or its purity."""
        values = self.outline.values
        if self.outline.one_output and values.shape[2] > 1:
            second, first = np.sort(values[:, 0], axis=1)[:, -2:].T
            return (first - second) / (1 - second)
        levels = values[:, 0, 0] if self.outline.one_output else -self._impurities
        return (levels - levels.min()) / (np.ptp(levels) or 1)

    def colour(self, node: int) -> str:
        shares = self.outline.values[node, 0]
        hue = int(FIRST_HUE + 360 / len(shares) * (shares.argmax() if self.outline.one_output else 0))
        full = np.floor(255 * np.array(hsv_to_rgb(hue % 360 / 360, SATURATION, BRIGHTNESS)))
        strength = self._strengths[node]
        return "#" + bytes(np.round(strength * full + (1 - strength) * 255).astype(np.uint8)).hex()
