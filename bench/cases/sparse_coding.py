"""Sparse coding and dictionary learning. Fits start from the same atoms and take the same number of steps."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality
from bench.data import Dataset, Source, source, split

JOB = Job("Decomposition", mean=5, worst=1.5)

ALPHA, N_NONZERO, N_JUDGED = 0.3, 5, 200
CONTESTANTS = {
    "fastml": ("fastml", None),
    "sklearn": ("sklearn", None),
    "sklearn, all cores": ("sklearn", -1),
}
Call = Callable[[], Any]


@source
def signals(n: int, length: int, n_atoms: int) -> Dataset:
    """Noisy sums of a few atoms. The atoms are the test rows."""
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((n_atoms, length)) + 0.3
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = rng.standard_normal((n, n_atoms)) * (rng.random((n, n_atoms)) < N_NONZERO / n_atoms)
    return split(np.vstack([2 * codes @ atoms + 0.1 * rng.standard_normal((n, length)), atoms]), None, n)


def _cost(X: Any, codes: Any, atoms: Any, alpha: float) -> float:
    return (((X - codes @ atoms) ** 2).sum() / 2 + alpha * abs(codes).sum()) / len(X)


def _transform(algorithm: str, library: str, n_jobs: int | None, data: Dataset) -> Call:
    coder = import_module(f"{library}.decomposition").SparseCoder(
        data.X_test,
        transform_algorithm=algorithm,
        transform_n_nonzero_coefs=N_NONZERO,
        transform_alpha=ALPHA,
        n_jobs=n_jobs,
    )
    return partial(coder.transform, data.X)


def coding(name: str, data: Source, algorithm: str, quick: bool = False) -> Case:
    """scikit-learn's "lars" turns when a coefficient changes sign, so its codes are only near to ours."""
    alpha = ALPHA if algorithm.startswith("lasso") else 0
    tolerance = 0.01 if algorithm == "lars" else 1e-6
    quality = Quality(
        "objective", lambda d, codes: _cost(d.X, codes, d.X_test, alpha), tolerance, True, False
    )
    entries = {who: partial(_transform, algorithm, *how) for who, how in CONTESTANTS.items()}
    return Case(JOB, f"SparseCoder {algorithm}, {name}", data, entries, quality, quick)


def _learn(kind: str, max_iter: int, algorithm: str, library: str, n_jobs: int | None, data: Dataset) -> Call:
    first = data.X[: len(data.X_test)] / np.linalg.norm(data.X[: len(data.X_test)], axis=1, keepdims=True)
    build = partial(
        getattr(import_module(f"{library}.decomposition"), kind),
        len(first),
        alpha=ALPHA,
        max_iter=max_iter,
        tol=0,
        fit_algorithm=algorithm,
        n_jobs=n_jobs,
        random_state=0,
    )
    if kind == "DictionaryLearning":
        return lambda: build(dict_init=first.copy(), code_init=np.zeros((len(data.X), len(first)))).fit(
            data.X
        )
    return lambda: build(dict_init=first.copy(), shuffle=False, max_no_improvement=None).fit(data.X)


def _learnt_cost(data: Dataset, model: Any) -> float:
    from sklearn.decomposition import sparse_encode

    X, atoms = data.X[:N_JUDGED], model.components_
    return _cost(X, sparse_encode(X, atoms, algorithm="lasso_cd", alpha=ALPHA), atoms, ALPHA)


def learning(kind: str, name: str, data: Source, max_iter: int) -> Case:
    """Both of scikit-learn's lasso solvers take part."""
    learn = partial(_learn, kind, max_iter)
    entries = {
        who: partial(learn, "lars" if who == "fastml" else "cd", *how) for who, how in CONTESTANTS.items()
    }
    entries["sklearn lars"] = partial(learn, "lars", "sklearn", None)
    return Case(JOB, f"{kind}, {name}", data, entries, Quality("objective", _learnt_cost, 0.005, True, False))


SMALL, LARGE = signals(100, 16, 24), signals(1500, 64, 128)
CASES = [
    coding("100 x 16, 24 atoms", SMALL, "omp", quick=True),
    coding("100 x 16, 24 atoms", SMALL, "lasso_cd"),
    learning("DictionaryLearning", "100 x 16, 24 atoms", SMALL, 5),
    learning("MiniBatchDictionaryLearning", "100 x 16, 24 atoms", SMALL, 5),
    *(coding("1500 x 64, 128 atoms", LARGE, algorithm) for algorithm in ("lars", "lasso_lars", "lasso_cd")),
    learning("DictionaryLearning", "600 x 64, 96 atoms", signals(600, 64, 96), 3),
    learning("MiniBatchDictionaryLearning", "1500 x 64, 128 atoms", LARGE, 1),
    *(
        coding("10k x 64, 256 atoms", signals(10_000, 64, 256), algorithm)
        for algorithm in ("omp", "threshold")
    ),
]
