import sys
from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fastml.cluster import KMeans
from fastml.gaussian_process import GaussianProcessRegressor
from fastml.graphical import BayesianNetwork
from fastml.linear_model import BayesianRidge
from fastml.mixture import BayesianGaussianMixture, DirichletProcessMixture, GaussianMixture
from fastml.plot import plot_band, plot_mixture, plot_network
from fastml.plot._layers import draw_in_layers

NOT_TEX = r"$\nosuch{ or $_"


@pytest.fixture
def ax():
    return Figure().subplots()


def network_of(parents):
    tables = {name: np.full((2,) * (len(own) + 1), 0.5) for name, own in parents.items()}
    return BayesianNetwork(dict.fromkeys(parents, 2), parents, tables)


def parts(ax, kind):
    return [patch for patch in ax.patches if type(patch) is kind]


def assert_readable(network, ax):
    """Names lie in their boxes and boxes apart. Arrows run from parent down to child, through no box."""
    ax.figure.draw_without_rendering()
    patches = parts(ax, FancyBboxPatch)
    assert [text.get_text() for text in ax.texts] == [str(name) for name in network.states]
    for text, patch in zip(ax.texts, patches, strict=True):
        assert all(patch.get_window_extent().contains(*point) for point in text.get_window_extent().corners())
        assert all(ax.get_window_extent().contains(*point) for point in patch.get_window_extent().corners())
    boxes = {name: patch.get_bbox() for name, patch in zip(network.states, patches, strict=True)}
    assert not any(first.overlaps(second) for first, second in combinations(boxes.values(), 2))
    for (parent, child), curve, head in zip(
        network.arcs, parts(ax, PathPatch), parts(ax, Polygon), strict=True
    ):
        start, tip = curve.get_path().vertices[0], head.get_xy()[0]
        assert boxes[parent].padded(0.01).contains(*start)
        assert boxes[child].padded(0.01).contains(*tip)
        assert tip[1] < start[1]
        points = np.concatenate([piece(np.linspace(0, 1, 9)) for piece, _ in curve.get_path().iter_bezier()])
        assert not any(box.padded(-0.01).count_contains(points) for box in boxes.values())


@pytest.mark.parametrize("name", ["asia", "alarm"])
def test_published_networks_are_readable(name, data_dir):
    matplotlib.use("agg")
    network = BayesianNetwork.from_bif(data_dir / f"{name}.bif")
    ax = plot_network(network)
    assert_readable(network, ax)
    assert ax.texts[0].get_fontsize() > 9
    plt.close(ax.figure)


@pytest.mark.parametrize(
    "parents",
    [
        {"alone": []},
        {i: [] for i in range(7)},
        {i: list(range(i)) for i in range(6)},
        {
            NOT_TEX: [],
            "two\nlines": [],
            ("a", 1): [NOT_TEX, "two\nlines"],
            "far": [NOT_TEX, ("a", 1)],
            "x": [],
        },
    ],
)
def test_odd_networks_are_readable(parents, ax):
    assert_readable(network_of(parents), plot_network(network_of(parents), ax=ax))


def test_a_shuffled_tree_is_drawn_without_crossings():
    names = np.random.default_rng(0).permutation(31)
    arcs = np.array([(names[(i - 1) // 2], names[i]) for i in range(1, 31)])
    x, layer, _ = draw_in_layers(arcs, np.ones(31), 1)
    for (a, b), (c, d) in combinations(arcs, 2):
        assert layer[a] != layer[c] or (x[a] - x[c]) * (x[b] - x[d]) >= 0


def test_observed_variables_are_shaded(ax):
    network = network_of({"a": [], "b": ["a"], "c": ["a"]})
    a, b, c = parts(plot_network(network, observed={"b": 1}, ax=ax), FancyBboxPatch)
    assert a.get_facecolor() == c.get_facecolor() != b.get_facecolor()
    with pytest.raises(ValueError, match="'z'"):
        plot_network(network, observed=["z"], ax=ax)


@pytest.mark.parametrize(
    "model", [GaussianProcessRegressor(alpha=0.01), make_pipeline(PolynomialFeatures(3), BayesianRidge())]
)
def test_a_band_is_the_predictive_interval(model, ax):
    x, grid = np.arange(8.0), np.linspace(-1, 9, 21)
    mean, deviation = model.fit(x[:, None], np.sin(x)).predict(grid[:, None], return_std=True)
    plot_band(model, np.random.default_rng(0).permutation(grid), levels=[0.5, 0.95], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[grid, mean], atol=1e-9)
    for band, z in zip(ax.collections, [1.959964, 0.674490], strict=True):
        outline = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
        assert_allclose(
            [outline.min(), outline.max()], [mean - z * deviation, mean + z * deviation], atol=1e-5
        )


@pytest.mark.parametrize("library", [pd, pl])
def test_a_band_along_a_named_feature_of_one_target(library, ax):
    X = library.DataFrame({"fixed": np.ones(8), NOT_TEX: np.arange(8.0)})
    model = GaussianProcessRegressor(optimizer=None).fit(X, np.arange(16.0).reshape(8, 2))
    plot_band(model, X, feature=NOT_TEX, target=1, ax=ax).figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_xydata(), np.c_[0:8, 1:16:2], atol=1e-6)
    assert ax.get_xlabel() == NOT_TEX
    for options in ({"target": 2}, {"feature": "other"}, {"feature": 2}, {"levels": 95}, {"levels": []}):
        with pytest.raises(ValueError, match=next(iter(options))):
            plot_band(model, X, ax=ax, **options)


def full_covariances(model):
    form, values, (k, d) = getattr(model, "covariance_type", "full"), model.covariances_, model.means_.shape
    return (
        [values] * k if form == "tied" else values if form == "full" else [np.eye(d) * own for own in values]
    )


@pytest.mark.parametrize(
    "model",
    [GaussianMixture(2, covariance_type=form) for form in ("full", "tied", "diag", "spherical")]
    + [BayesianGaussianMixture(n_components=2), DirichletProcessMixture(n_sweeps=5)],
    ids=str,
)
def test_ellipses_hold_their_share_of_each_component(model, ax):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)) + 9 * (np.arange(80) % 2)[:, None]
    X = pd.DataFrame(values * [1e6, 1, 1], columns=[NOT_TEX, "b", "c"])
    plot_mixture(
        model.set_params(random_state=0).fit(X), X, features=(2, NOT_TEX), levels=0.9, min_weight=0, ax=ax
    )
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", NOT_TEX)
    assert_allclose(ax.collections[0].get_offsets(), X.iloc[:, [2, 0]])
    for patch, mean, covariance in zip(ax.patches, model.means_, full_covariances(model), strict=True):
        offsets = (patch.get_xy() - mean[[2, 0]]).T
        squares = (offsets * np.linalg.solve(covariance[np.ix_([2, 0], [2, 0])], offsets)).sum(axis=0)
        assert_allclose(chi2.cdf(squares, 2), 0.9)


def test_light_components_are_left_out(ax):
    X = np.random.default_rng(0).normal(size=(100, 2)) + 20 * (np.arange(100) < 5)[:, None]
    model = GaussianMixture(2, random_state=0).fit(X)
    assert len(plot_mixture(model, levels=0.5, min_weight=0.1, ax=ax).patches) == 1
    with pytest.raises(ValueError, match="two different"):
        plot_mixture(model, features=(1, 1), ax=ax)


def test_other_models_are_refused(ax):
    model = KMeans(1).fit([[0, 1]])
    for draw in (plot_network, plot_mixture, lambda model, ax: plot_band(model, [0], ax=ax)):
        with pytest.raises(TypeError, match="KMeans"):
            draw(model, ax=ax)
    with pytest.raises(NotFittedError):
        plot_mixture(GaussianMixture(), ax=ax)


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        plot_network(network_of({"a": []}))
