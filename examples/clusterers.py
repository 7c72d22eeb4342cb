"""Runs the clusterers side by side on five shapes of data, and saves the picture as clusterers.png."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

from fastml.cluster import (
    AffinityPropagation,
    KMeans,
    KMedoids,
    MeanShift,
    SpectralClustering,
    estimate_bandwidth,
)
from fastml.mixture import BayesianGaussianMixture, DirichletProcessMixture, GaussianMixture

warnings.filterwarnings("ignore", "The graph falls into parts")  # as it should, around the outliers
rng = np.random.default_rng(0)
n = 600
noise, turn = rng.standard_normal((n, 2)), rng.random(n)
two, three = np.arange(n)[:, None] % 2, np.arange(n) % 3
circle, arc = (np.column_stack([np.cos(k * np.pi * turn), np.sin(k * np.pi * turn)]) for k in (2, 1))
corners = np.array([[-4.0, -2], [0, 4], [4, -2]])[three]
strays = (np.arange(n)[:, None] >= n - 8) * [32, 22]

# Each with the number of its clusters.
shapes = {
    "Rings": (circle * (1 - 0.55 * two) + 0.05 * noise, 2),
    "Moons": (np.where(two, [1, 0.5] - arc, arc) + 0.06 * noise, 2),
    "Unequal spreads": (corners + noise * np.array([[0.4], [1.6], [0.9]])[three], 3),
    "Stripes": (noise @ [[2.2, 1.6], [-0.2, 0.25]] + np.outer(three, [-1, 2]), 3),
    "Outliers": (corners + 0.8 * noise + strays, 3),
}


def clusterers(X: np.ndarray, k: int) -> dict[str, object]:
    """The first four are told k, and the others choose it."""
    return {
        "k-means": KMeans(k, n_init=5, random_state=0),
        "k-medoids": KMedoids(k, random_state=0),
        "Spectral": SpectralClustering(k, affinity="nearest_neighbors", n_neighbors=15, random_state=0),
        "Gaussian mixture": GaussianMixture(k, n_init=10, init_params="k-means++", tol=1e-5, random_state=0),
        "Mean shift": MeanShift(bandwidth=estimate_bandwidth(X, quantile=0.2)),
        "Affinity propagation": AffinityPropagation(
            damping=0.9, preference=-60, max_iter=1000, random_state=0
        ),
        "Variational mixture": BayesianGaussianMixture(n_components=8, max_iter=1000, random_state=0),
        "Dirichlet process": DirichletProcessMixture(random_state=0),
    }


figure, grid = plt.subplots(len(shapes), 8, figsize=(16, 10), layout="constrained")
for axes, (shape, (X, k)) in zip(grid, shapes.items(), strict=True):
    X = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).mean())
    for ax, (name, model) in zip(axes, clusterers(X, k).items(), strict=True):
        _, firsts, labels = np.unique(model.fit_predict(X), return_index=True, return_inverse=True)
        colours = firsts.argsort().argsort()[labels] % 10  # by first appearance, so that panels match
        ax.scatter(*X.T, c=plt.cm.tab10(colours), s=7, linewidths=0)
        ax.text(0.97, 0.03, len(firsts), ha="right", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[], title=name if ax in grid[0] else "")
    axes[0].set_ylabel(shape, fontsize="large")
figure.savefig("clusterers.png")
