"""Embeddings of graphs of neighbours, and spectral clustering."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality, fit, models, predict
from bench.data import Dataset, blobs, real, source, split

EMBED = Job("Manifolds and spectral clustering", mean=5, worst=1.5)
JUDGED_ROWS = 1000


@source
def swiss_roll(n_train: int, n_test: int = 1000) -> Dataset:
    rng = np.random.default_rng(0)
    angle, height = (
        rng.uniform(1.5 * np.pi, 4.5 * np.pi, n_train + n_test),
        rng.uniform(0, 21, n_train + n_test),
    )
    return split(np.c_[angle * np.cos(angle), height, angle * np.sin(angle)], None, n_train)


def _trust(X: Any, coordinates: Any) -> float:
    from sklearn.manifold import trustworthiness

    return trustworthiness(X[:JUDGED_ROWS], coordinates[:JUDGED_ROWS])


def _agreement(data: Dataset, model: Any) -> float:
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(data.y, model.labels_)


FITTED = Quality("trustworthiness", lambda data, model: _trust(data.X, model.embedding_), 0.002)
TIED = replace(
    FITTED, tolerance=0.01
)  # whole-numbered rows, whose tied neighbours each library chooses its way
PLACED = Quality("trustworthiness", lambda data, placed: _trust(data.X_test, placed), 0.002)
LABELS = Quality("adjusted Rand index", _agreement, 0.03)

digits, small_roll = real("digits"), swiss_roll(500)
isomap = models("manifold.Isomap", "sklearn", n_neighbors=10, n_jobs=-1)
lle = models("manifold.LocallyLinearEmbedding", "sklearn", n_neighbors=12, random_state=0, n_jobs=-1)
ltsa = models(
    "manifold.LocallyLinearEmbedding", "sklearn", n_neighbors=12, method="ltsa", random_state=0, n_jobs=-1
)


def eigenmap(**parameters: Any) -> dict[str, Any]:
    return fit(_with_both_solvers("manifold.SpectralEmbedding", **parameters))


def spectral(n_clusters: int, **parameters: Any) -> dict[str, Any]:
    return fit(_with_both_solvers("cluster.SpectralClustering", n_clusters=n_clusters, **parameters))


def _with_both_solvers(path: str, **parameters: Any) -> dict[str, Any]:
    parameters |= {"random_state": 0, "n_jobs": -1}
    lobpcg = models(path, "sklearn", eigen_solver="lobpcg", **parameters)["sklearn"]
    return models(path, "sklearn", **parameters) | {"sklearn lobpcg": lobpcg}


CASES = [
    Case(EMBED, "Isomap fit, Swiss roll 500", small_roll, fit(isomap), FITTED, quick=True),
    Case(EMBED, "Isomap fit, Swiss roll 4k", swiss_roll(4000), fit(isomap), FITTED),
    Case(EMBED, "Isomap fit, letter 3k", real("letter", 3000), fit(isomap), TIED),
    Case(EMBED, "Isomap transform, Swiss roll 500", small_roll, predict(isomap, "transform"), PLACED),
    Case(EMBED, "Isomap transform, Swiss roll 4k", swiss_roll(4000), predict(isomap, "transform"), PLACED),
    Case(EMBED, "LLE fit, Swiss roll 500", small_roll, fit(lle), FITTED),
    Case(EMBED, "LLE fit, Swiss roll 15k", swiss_roll(15_000), fit(lle), FITTED),
    Case(EMBED, "LLE fit, digits", digits, fit(lle), FITTED),
    Case(EMBED, "LTSA fit, Swiss roll 4k", swiss_roll(4000), fit(ltsa), FITTED),
    Case(EMBED, "LLE transform, Swiss roll 500", small_roll, predict(lle, "transform"), PLACED),
    Case(EMBED, "LLE transform, Swiss roll 15k", swiss_roll(15_000), predict(lle, "transform"), PLACED),
    Case(EMBED, "SpectralEmbedding, digits", digits, eigenmap(), FITTED),
    Case(EMBED, "SpectralEmbedding, Swiss roll 30k", swiss_roll(30_000), eigenmap(n_neighbors=12), FITTED),
    Case(EMBED, "SpectralClustering, RBF, 500 x 4", blobs(500, 4, 3), spectral(3, gamma=0.5), LABELS),
    Case(EMBED, "SpectralClustering, RBF, 4k x 10", blobs(4000, 10, 6), spectral(6, gamma=0.1), LABELS),
    Case(
        EMBED,
        "SpectralClustering, neighbours, 8k x 8",
        blobs(8000, 8, 10),
        spectral(10, affinity="nearest_neighbors"),
        LABELS,
    ),
]
