"""How a case is declared. Declaring is free: nothing is loaded, imported or fitted until the case runs.

    FIT = Job("SVM fit", mean=6, worst=3)
    PREDICT = Job("SVM predict", mean=5, worst=3)
    letter = real("letter", scale="standard")
    svc = models("svm.SVC", "sklearn", "sklearnex", C=10)
    CASES = [
        Case(FIT, "letter", letter, fit(svc), SCORE, quick=True),
        Case(PREDICT, "letter, one row", letter, predict(svc, n_rows=1), ACCURACY),
    ]

A contestant is any function that takes the Dataset, does its untimed setup (imports too), and returns
the call to time. `fit` and `predict` make the usual ones, and others join with `|`:

    fit(forests | {"xgboost": Model("xgboost.XGBRFClassifier", max_depth=20)}) | {"ydf": fit_ydf}
"""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import bench.cases
from bench.data import Dataset, Source

OURS = "fastml"
Contestant = Callable[[Dataset], Callable[[], Any]]


@dataclass(frozen=True)
class Job:
    """A group of cases, with targets for their ratios to the fastest peer on a CPU with AVX-512."""

    name: str
    mean: float
    worst: float | None = None
    without_avx512: tuple[float, float] | None = None  # (mean, worst), where halving is not the rule

    def targets(self, level: str) -> tuple[float, float | None]:
        if level == "avx512":
            return self.mean, self.worst
        return self.without_avx512 or (max(1, self.mean / 2), self.worst and max(1, self.worst / 2))


@dataclass(frozen=True)
class Quality:
    """measure(data, what the timed call returned). Values within `tolerance` are equally good."""

    name: str
    measure: Callable[[Dataset, Any], float]
    tolerance: float
    relative: bool = False
    higher_is_better: bool = True

    def matches(self, value: float, reference: float) -> bool:
        """Whether `value` is at least as good as `reference`, within the tolerance."""
        shortfall = reference - value if self.higher_is_better else value - reference
        return shortfall <= self.tolerance * (abs(reference) if self.relative else 1)


def _accuracy(data: Dataset, labels: Any) -> float:
    return np.mean(np.ravel(labels) == data.y_test[: len(labels)])


def _r2(data: Dataset, values: Any) -> float:
    return 1 - np.mean((np.ravel(values) - data.y_test[: len(values)]) ** 2) / data.y_test.var()


SCORE = Quality("score", lambda data, model: model.score(data.X_test, data.y_test), 0.01)  # of a model
ACCURACY = Quality("accuracy", _accuracy, 0.01)  # of predictions for the first test rows
R2 = Quality("R2", _r2, 0.01)  # likewise


@dataclass(frozen=True)
class Case:
    job: Job
    name: str
    data: Source
    contestants: dict[str, Contestant]  # "fastml" and its peers; one that is absent or raises is left out
    quality: Quality
    quick: bool = False  # runs in CI: a second or two at most, scikit-learn included
    apart: str = ""  # why the ratio is reported apart from the job's mean, if it is

    @property
    def id(self) -> str:
        return f"{self.job.name}: {self.name}"


class Model:
    """An estimator, by the dotted name of its class (or a function that builds it) and its parameters."""

    def __init__(self, build: str | Callable[..., Any], /, **parameters: Any) -> None:
        self.build, self.parameters = build, parameters

    def fitter(self, data: Dataset) -> Callable[[], Any]:
        build = pkgutil.resolve_name(self.build) if isinstance(self.build, str) else self.build

        def fit_new() -> Any:
            data.fitted[self] = build(**self.parameters).fit(data.X, data.y)
            return data.fitted[self]

        return fit_new

    def fitted(self, data: Dataset) -> Any:
        """The estimator fitted to `data`, by an earlier case if there was one."""
        return data.fitted[self] if self in data.fitted else self.fitter(data)()

    def predictor(self, method: str, n_rows: int | None, data: Dataset) -> Callable[[], Any]:
        call = getattr(self.fitted(data), method)
        call(data.X_test[:1])  # some libraries compile their model on first use
        return partial(call, data.X_test[:n_rows])


def models(path: str, *peers: str, **parameters: Any) -> dict[str, Model]:
    """The class at `path` in fastml and in each peer with the same layout. Give peers n_jobs=-1."""
    return {library: Model(f"{library}.{path}", **parameters) for library in (OURS, *peers)}


def fit(models: dict[str, Model]) -> dict[str, Contestant]:
    """Times `fit` on the training rows. The call returns the model."""
    return {name: model.fitter for name, model in models.items()}


def predict(
    models: dict[str, Model], method: str = "predict", n_rows: int | None = None
) -> dict[str, Contestant]:
    """Times `method` on the test rows, or on the first `n_rows` of them."""
    return {name: partial(model.predictor, method, n_rows) for name, model in models.items()}


def declared() -> list[Case]:
    families = pkgutil.iter_modules(bench.cases.__path__, "bench.cases.")
    cases = [case for family in families for case in import_module(family.name).CASES]
    ids = [case.id for case in cases]
    if repeated := {name for name in ids if ids.count(name) > 1}:
        raise ValueError(f"Cases are declared twice: {sorted(repeated)}")
    return cases


def select(pattern: str = "", quick: bool = False) -> list[Case]:
    """The cases whose id matches. Those on the same data are adjacent, to share it and its fitted models."""
    cases = [c for c in declared() if re.search(pattern, c.id, re.IGNORECASE) and (c.quick or not quick)]
    sources = [case.data for case in cases]
    return sorted(cases, key=lambda case: sources.index(case.data))
