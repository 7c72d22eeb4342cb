import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes, load_iris

from fastml.ensemble import AdaBoostClassifier
from fastml.interop import to_sklearn
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_graphviz, export_text, plot_tree


@pytest.fixture(params=["classes", "targets", "two targets"])
def model(request):
    if request.param == "classes":
        return DecisionTreeClassifier(max_depth=4, random_state=0).fit(
            *load_iris(return_X_y=True), np.arange(150) / 7
        )
    X, y = load_diabetes(return_X_y=True)
    return DecisionTreeRegressor(max_depth=3).fit(
        X[:, :4], y if request.param == "targets" else np.c_[y, X[:, 5]]
    )


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure()).figure.add_subplot()


@pytest.mark.parametrize(
    "options", [{}, {"max_depth": 1, "spacing": 2}, {"show_weights": True, "decimals": 4}]
)
def test_text_has_the_familiar_format(model, options):
    assert export_text(model, **options) == sklearn.tree.export_text(to_sklearn(model), **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filled": True, "rounded": True, "class_names": True, "special_characters": True, "node_ids": True},
        {"max_depth": 1, "filled": True, "label": "root", "proportion": True, "feature_names": list("abcd")},
        {
            "leaves_parallel": True,
            "rotate": True,
            "impurity": False,
            "precision": 1,
            "class_names": list("xyz"),
        },
    ],
)
def test_graphviz_has_the_familiar_format(model, options, tmp_path):
    assert export_graphviz(model, tmp_path / "tree.dot", **options) is None
    assert (tmp_path / "tree.dot").read_text() == sklearn.tree.export_graphviz(to_sklearn(model), **options)


@pytest.mark.parametrize("max_depth", [None, 1])
def test_a_plot_has_the_familiar_text_and_no_overlap(model, max_depth, ax):
    want = [text.get_text() for text in sklearn.tree.plot_tree(to_sklearn(model), ax=ax, max_depth=max_depth)]
    drawn = plot_tree(model, ax=ax, max_depth=max_depth, filled=True)
    assert [text.get_text() for text in drawn] == want
    ax.figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in drawn if text.get_bbox_patch()]
    assert not any(
        a.expanded(0.85, 0.85).overlaps(b.expanded(0.85, 0.85)) for a, b in itertools.combinations(boxes, 2)
    )


def test_categorical_splits_name_their_categories():
    frame = pd.DataFrame({"wood": pd.Categorical(["ash", "elm", "fir", "oak", "yew"])})
    model = DecisionTreeRegressor().fit(frame, [0, 1, 0, 1, 1])
    assert export_text(model, feature_names=["wood"]).splitlines() == [
        "|--- wood in {ash, fir}",
        "|   |--- value: [0.00]",
        "|--- wood not in {ash, fir}",
        "|   |--- value: [1.00]",
    ]
    assert "x[0] in {ash, fir}" in export_graphviz(model)


def test_names_stay_text(ax):
    model, name = DecisionTreeClassifier().fit([[0], [1]], [0, 1]), r'$\nope$ <b>&"\\'[:-1]
    assert r'"$\\nope$ <b>&amp;\"\\ <= 0.5' in export_graphviz(model, feature_names=[name])
    assert "&lt;b&gt;&amp;&quot;" in export_graphviz(model, feature_names=[name], special_characters=True)
    assert plot_tree(model, feature_names=[name], ax=ax)[0].get_text().startswith(name)


def test_depth_is_no_limit():
    model = DecisionTreeClassifier().fit(np.arange(1500.0)[:, None], np.arange(1500) % 2)
    assert "truncated branch of depth 1489" in export_text(model)
    assert export_graphviz(model).count("->") == 2998


def test_bad_arguments_are_refused(ax):
    model = DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 2])
    with pytest.raises(ValueError, match="feature_names"):
        plot_tree(model, feature_names=["a", "b"], ax=ax)
    with pytest.raises(ValueError, match="class_names"):
        export_graphviz(model, class_names=["a"])
    with pytest.raises(TypeError, match="estimators_"):
        export_text(AdaBoostClassifier().fit([[0], [1]], [0, 1]))
