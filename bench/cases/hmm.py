"""Hidden Markov models. Every contestant has the same parameters, and a fit runs the same iterations from them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality
from bench.data import Dataset, Source, source

HMM = Job("HMM", mean=5, worst=1)

N_ITER = 5
N_SYMBOLS = 30
N_MIX = 3
LIBRARIES = ("fastml", "hmmlearn")
OPTIONS = {"GMMHMM": {"n_mix": N_MIX}, "GaussianHMM": {"covars_prior": 0}}  # maximum likelihood on both sides


def _attributes(kind: str, form: str, k: int, d: int, left_to_right: bool) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    found = {
        "startprob_": np.full(k, 1 / k),
        "transmat_": 0.8 * np.eye(k) + 0.2 * rng.dirichlet(np.ones(k), k),
    }
    if left_to_right:
        moves = 0.9 * np.eye(k) + 0.1 * np.eye(k, k=1)
        found = {"startprob_": np.eye(k)[0], "transmat_": moves / moves.sum(axis=1, keepdims=True)}
    if kind == "CategoricalHMM":
        return found | {"emissionprob_": rng.dirichlet(np.full(N_SYMBOLS, 0.5), k)}
    if kind == "PoissonHMM":
        return found | {"lambdas_": rng.uniform(1, 20, (k, d))}
    axes = (k, N_MIX) if kind == "GMMHMM" else (k,)
    roots = rng.standard_normal((*axes, d, d))
    full = roots @ roots.swapaxes(-1, -2) / d + np.eye(d) / 2
    found |= {
        "means_": rng.standard_normal((*axes, d)),
        "covars_": full if form == "full" else full.diagonal(0, -1, -2),
    }
    return found | {"weights_": np.full(axes, 1 / N_MIX)} if kind == "GMMHMM" else found


def _model(library: str, data: Dataset, **options: Any) -> Any:
    kind, parameters, attributes = data.fitted["model"]
    build = getattr(import_module(f"{library}.hmm"), kind)
    model = build(implementation="scaling", init_params="", **parameters | options)
    for name, value in attributes.items():
        setattr(model, name, value.copy())
    return model


@source
def sequences(
    kind: str, form: str, k: int, d: int, n: int, length: int, left_to_right: bool = False
) -> Dataset:
    """n sequences from a random model of k states. `y` holds their lengths."""
    parameters = {"n_components": k} | OPTIONS.get(kind, {}) | ({"covariance_type": form} if form else {})
    data = Dataset(None, np.full(n, length))
    data.fitted["model"] = kind, parameters, _attributes(kind, form, k, d, left_to_right)
    model, rng = _model("fastml", data), np.random.RandomState(0)
    data.X = np.vstack([model.sample(length, rng)[0] for _ in range(n)])
    return data


def _fit(library: str, data: Dataset) -> Callable[[], Any]:
    return lambda: _model(library, data, n_iter=N_ITER, tol=-np.inf).fit(data.X, data.y)


def _fit_from_scratch(library: str, data: Dataset) -> Callable[[], Any]:
    kind, parameters, _ = data.fitted["model"]
    build = getattr(import_module(f"{library}.hmm"), kind)
    return lambda: build(implementation="scaling", n_iter=100, random_state=0, **parameters).fit(
        data.X, data.y
    )


def _query(library: str, method: str, data: Dataset) -> Callable[[], Any]:
    return partial(getattr(_model(library, data), method), data.X, data.y)


# hmmlearn's mixtures take their scatter about the previous means, so their iterates differ a little.
FITTED = Quality(
    "log-likelihood per row", lambda data, model: model.score(data.X, data.y) / len(data.X), 1e-3
)
QUALITIES = {
    "score": Quality("log-likelihood", lambda _, total: total, 1e-9, relative=True),
    "decode": Quality("log-probability", lambda _, found: found[0], 1e-9, relative=True),
    "predict_proba": Quality("mean top posterior", lambda _, posteriors: posteriors.max(axis=1).mean(), 1e-9),
}


def cases(name: str, data: Source, quick: bool = False) -> list[Case]:
    fit = Case(
        HMM, f"{name}, fit", data, {library: partial(_fit, library) for library in LIBRARIES}, FITTED, quick
    )
    queries = [
        Case(
            HMM,
            f"{name}, {method}",
            data,
            {library: partial(_query, library, method) for library in LIBRARIES},
            quality,
        )
        for method, quality in QUALITIES.items()
    ]
    return [fit, *queries]


SMALL = sequences("GaussianHMM", "diag", 3, 2, 1, 500)
CASES = [
    *cases("Gaussian, 3 states, 1 x 500", SMALL, quick=True),
    Case(
        HMM,
        "Gaussian, 3 states, 1 x 500, fit from scratch",
        SMALL,
        {library: partial(_fit_from_scratch, library) for library in LIBRARIES},
        FITTED,
    ),
    *cases("Gaussian, 4 states, 1 x 500k", sequences("GaussianHMM", "diag", 4, 3, 1, 500_000)),
    *cases("Gaussian full 12-d, 16 states, 400 x 50", sequences("GaussianHMM", "full", 16, 12, 400, 50)),
    *cases(
        "Gaussian left to right, 8 states, 500 x 100", sequences("GaussianHMM", "diag", 8, 13, 500, 100, True)
    ),
    *cases("categorical, 2 states, 1 x 300", sequences("CategoricalHMM", "", 2, 1, 1, 300)),
    *cases("categorical, 3 states, 1 x 1M", sequences("CategoricalHMM", "", 3, 1, 1, 10**6)),
    *cases("categorical, 64 states, 1 x 20k", sequences("CategoricalHMM", "", 64, 1, 1, 20_000)),
    *cases("categorical, 12 states, 4000 x 20", sequences("CategoricalHMM", "", 12, 1, 4000, 20)),
    *cases(
        "categorical left to right, 3 states, 1 x 200k",
        sequences("CategoricalHMM", "", 3, 1, 1, 200_000, True),
    ),
    *cases("mixtures, 2 states, 1 x 300", sequences("GMMHMM", "diag", 2, 2, 1, 300)),
    *cases("mixtures, 5 states, 50 x 600", sequences("GMMHMM", "diag", 5, 8, 50, 600)),
    *cases("Poisson, 2 states, 1 x 100", sequences("PoissonHMM", "", 2, 1, 1, 100), quick=True),
    *cases("Poisson, 6 states, 1 x 100k", sequences("PoissonHMM", "", 6, 4, 1, 100_000)),
]
