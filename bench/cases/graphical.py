"""Bayesian networks against pyAgrum, and graph cuts against PyMaxflow.

pyAgrum learns only from CSV files. It is given one that is already written, and it does not have to turn
its samples into a frame.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from bench.case import Case, Job, Quality
from bench.data import Dataset, source
from bench.real_sets import data_file

NETWORKS = Job("Bayesian networks", mean=2, worst=1)
CUTS = Job("Graph cuts", mean=1, worst=1)

N_QUERIES = 8  # sets of evidence in one call, each on other variables
PRIOR = 1.0
Call = Callable[[], Any]


@source
def network(name: str, n_rows: int = N_QUERIES) -> Dataset:
    """X is rows drawn from the network, and y its file."""
    path = data_file(f"{name}.bif")
    return Dataset(_ours(path).sample(n_rows, random_state=0), path)


def _ours(path: Path) -> Any:
    from fastml.graphical import BayesianNetwork

    return BayesianNetwork.from_bif(path)


def _evidence(data: Dataset, share: float, n_queries: int) -> list[dict[str, str]]:
    rng, n = np.random.default_rng(0), data.X.shape[1]
    return [data.X.iloc[k, rng.permutation(n)[: round(share * n)]].to_dict() for k in range(n_queries)]


def _marginals(share: float, first: bool, data: Dataset) -> Call:
    """A first call plans its junction tree, and a copy has none. Repeated calls reuse the model."""
    model, queries = _ours(data.y), _evidence(data, share, 1 if first else N_QUERIES)
    return lambda: [(copy.copy(model) if first else model).marginals(evidence) for evidence in queries]


def _marginals_pyagrum(engine: str, share: float, first: bool, data: Dataset) -> Call:
    import pyagrum

    model, queries = pyagrum.loadBN(str(data.y)), _evidence(data, share, 1 if first else N_QUERIES)
    build, names = partial(getattr(pyagrum, engine), model), list(data.X.columns)
    kept = build()

    def answer(inference: Any, evidence: dict[str, str]) -> dict[str, Any]:
        inference.setEvidence(evidence)
        inference.makeInference()
        return {name: inference.posterior(name).tolist() for name in names}

    return lambda: [answer(build() if first else kept, evidence) for evidence in queries]


def agreement(share: float) -> Quality:
    def error(data: Dataset, answers: Any) -> float:
        model = _ours(data.y)
        return max(
            abs(np.subtract(list(exact.values()), _probabilities(answer[name]))).max()
            for answer, evidence in zip(answers, _evidence(data, share, len(answers)), strict=True)
            for name, exact in model.marginals(evidence).items()
        )

    return Quality("largest difference", error, 1e-6, higher_is_better=False)


def _probabilities(marginal: Any) -> list[float]:
    return list(marginal.values()) if isinstance(marginal, dict) else marginal


def _learn(structure: bool, data: Dataset) -> Call:
    model = _ours(data.y)
    parents = None if structure else model.parents
    return partial(model.from_data, data.X, parents, prior=PRIOR)


def _learn_pyagrum(structure: bool, data: Dataset) -> Call:
    import pyagrum

    model, folder = pyagrum.loadBN(str(data.y)), TemporaryDirectory()
    data.X.to_csv(Path(folder.name, "rows.csv"), index=False)

    def learn() -> Any:
        learner = pyagrum.BNLearner(str(Path(folder.name, "rows.csv")), model)
        if structure:
            learner.useGreedyHillClimbing().useScoreBIC().useNoPrior()
        dag = learner.learnDAG() if structure else model.dag()
        learner.useSmoothingPrior(PRIOR)
        return learner.learnParameters(dag)

    return learn


def _bic(data: Dataset, model: Any) -> float:
    if not hasattr(model, "bic"):
        import pyagrum

        with TemporaryDirectory() as folder:
            pyagrum.saveBN(model, str(path := Path(folder, "learnt.bif")))
            model = _ours(path)
    return model.bic(data.X) / len(data.X)


def _sample(n_rows: int, data: Dataset) -> Call:
    return partial(_ours(data.y).sample, n_rows, random_state=0)


def _sample_pyagrum(n_rows: int, data: Dataset) -> Call:
    import pyagrum

    model = pyagrum.loadBN(str(data.y))
    return lambda: pyagrum.BNDatabaseGenerator(model).drawSamples(n_rows) * math.log(2) / n_rows


def _mean_log_probability(data: Dataset, rows: Any) -> float:
    return rows if isinstance(rows, float) else _ours(data.y).log_likelihood(rows) / len(rows)


def inference(name: str, share: float, first: bool) -> Case:
    contestants = {
        "fastml": partial(_marginals, share, first),
        "pyagrum": partial(_marginals_pyagrum, "LazyPropagation", share, first),
        "pyagrum Shafer-Shenoy": partial(_marginals_pyagrum, "ShaferShenoyInference", share, first),
    }
    title = f"{name} marginals, {share:.0%} observed, {'first call' if first else 'repeated'}"
    return Case(
        NETWORKS, title, network(name), contestants, agreement(share), quick=name == "alarm" and first
    )


def learning(name: str, n_rows: int, structure: bool) -> Case:
    contestants = {"fastml": partial(_learn, structure), "pyagrum": partial(_learn_pyagrum, structure)}
    quality = Quality("BIC per row", _bic, 0.01 if structure else 1e-5, relative=True)
    title = f"{name} {'structure' if structure else 'parameters'}, {n_rows:,} rows"
    return Case(NETWORKS, title, network(name, n_rows), contestants, quality)


def sampling(name: str, n_rows: int) -> Case:
    contestants = {"fastml": partial(_sample, n_rows), "pyagrum": partial(_sample_pyagrum, n_rows)}
    quality = Quality("mean log-probability", _mean_log_probability, 3 / math.sqrt(n_rows), relative=True)
    return Case(NETWORKS, f"{name}, {n_rows:,} samples", network(name), contestants, quality)


@source
def noisy_image(side: int, n_labels: int, noise: float, smoothness: float) -> Dataset:
    """X is the unary energies of smooth regions under Gaussian noise, and y a truncated linear pairwise table."""
    rng, labels = np.random.default_rng(0), np.arange(n_labels)
    relief = gaussian_filter(rng.standard_normal((side, side)), min(side / 12, 20))
    truth = np.digitize(relief, np.quantile(relief, labels[1:] / n_labels))
    image = truth + noise * rng.standard_normal(truth.shape)
    pairwise = smoothness * np.minimum(abs(labels[:, None] - labels), 2.0)
    return Dataset((image[..., None] - labels) ** 2 / (2 * noise**2), pairwise)


def _cut(data: Dataset) -> Call:
    from fastml.graphical import MarkovRandomField

    return lambda: MarkovRandomField.grid(data.X, data.y).graph_cut()


def _cut_pymaxflow(data: Dataset) -> Call:
    import maxflow

    def cut() -> Any:
        n = data.X[..., 0].size
        graph = maxflow.Graph[float](n, 2 * n)
        nodes = graph.add_grid_nodes(data.X.shape[:-1])
        graph.add_grid_edges(nodes, data.y[0, 1], np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
        graph.add_grid_tedges(nodes, data.X[..., 1], data.X[..., 0])
        graph.maxflow()
        return graph.get_grid_segments(nodes)

    return cut if len(data.y) == 2 else partial(maxflow.fastmin.aexpansion_grid, data.X, data.y)


def _energy(data: Dataset, labels: Any) -> float:
    labels = labels.astype(np.intp)
    edges = data.y[labels[:-1], labels[1:]].sum() + data.y[labels[:, :-1], labels[:, 1:]].sum()
    return np.take_along_axis(data.X, labels[..., None], -1).sum() + edges


def cuts(side: int, n_labels: int, noise: float, smoothness: float) -> Case:
    quality = Quality(
        "energy", _energy, 1e-10 if n_labels == 2 else 1e-4, relative=True, higher_is_better=False
    )
    title = f"{side} x {side}, {n_labels} labels, noise {noise:g}"
    data = noisy_image(side, n_labels, noise, smoothness)
    return Case(CUTS, title, data, {"fastml": _cut, "pymaxflow": _cut_pymaxflow}, quality, quick=side < 100)


CASES = [
    *(inference(name, 0, True) for name in ("asia", "hepar2", "andes")),
    *(inference(name, 0.2, True) for name in ("alarm", "andes")),
    *(inference(name, 0.2, False) for name in ("asia", "alarm", "hepar2", "andes")),
    inference("alarm", 0, False),
    learning("asia", 1000, False),
    learning("hepar2", 100_000, False),
    learning("asia", 1000, True),
    learning("alarm", 20_000, True),
    sampling("asia", 1000),
    sampling("hepar2", 50_000),
    cuts(64, 2, 0.6, 1),
    cuts(1024, 2, 0.6, 1),
    cuts(1024, 2, 2, 1),  # weak evidence, so long paths
    cuts(64, 8, 0.6, 1),
    cuts(1024, 3, 0.6, 1),
]
