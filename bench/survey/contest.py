"""Turns a subject and a form into the calls to time, for fastml and for each peer."""

import inspect
import io
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_regressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from bench.case import OURS
from bench.survey.forms import ENTRIES_PER_ROW, Form, Table
from bench.survey.subjects import Parameters, Subject

LIBRARIES = ("sklearn", "sklearnex", "hmmlearn")  # which have fastml's paths
QUERIES = ("predict", "predict_proba", "transform", "score_samples", "kneighbors", "score")
Calls = Iterator[tuple[str, Callable[[], Any]]]


def _accepts(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


@dataclass
class Contest:
    subject: Subject
    form: Form
    X: Any
    table: Table
    parameters: Parameters

    @classmethod
    def of(cls, subject: Subject, form: Form, table: Table, n_rows: int) -> "Contest":
        X = subject.prepare(table.X[:n_rows])
        parameters = subject.parameters | (subject.options if form.use == "options" else {})
        plain = form.hold(X) if isinstance(form.hold(X[:1]), np.ndarray) else X
        parameters = {name: value(plain) if callable(value) else value for name, value in parameters.items()}
        return cls(
            subject, form, form.hold(X), Table(X, table.labels[:n_rows], table.values[:n_rows]), parameters
        )

    def entrants(self) -> dict[str, Callable[..., Any]]:
        """Each library's class or function, with its parameters bound and every core allowed."""
        paths = {f"{library}.{self.subject.path}": self.parameters for library in (OURS, *LIBRARIES)}
        found = {}
        for path, parameters in (paths | ({} if self.form.use == "options" else self.subject.others)).items():
            with suppress(ImportError, AttributeError):
                entrant = pkgutil.resolve_name(path)
                common = {k: v for k, v in {"random_state": 0, "n_jobs": -1}.items() if _accepts(entrant, k)}
                found[path.partition(".")[0]] = partial(entrant, **common | parameters)
        return found

    def calls(self, library: str, entrant: Any) -> Calls:
        """The timed calls by name. Each must have run before the next is asked for."""
        if not isinstance(entrant.func, type):
            yield "call", partial(entrant, self.X)
            return
        model = entrant()
        data = self._data(model)
        if self.form.use == "search":
            yield "search", partial(_search(model).fit, *data)
            return
        weighted = self.form.use == "options" and self._peers_take_weights()
        keywords = {"sample_weight": 1.0 + np.arange(self.X.shape[0]) % 3} if weighted else {}
        yield "fit", lambda: setattr(self, "model", entrant().fit(*data, **keywords))
        model = self.model
        for name in (name for name in QUERIES if hasattr(model, name)):
            yield name, partial(getattr(model, name), *data[: 1 + (name == "score")])
        if name := next((name for name in QUERIES if hasattr(model, name)), None):
            yield "one row", partial(getattr(model, name), self.X[:1])
        if hasattr(model, "partial_fit"):
            classes = {"classes": np.unique(data[-1])} if _accepts(model.partial_fit, "classes") else {}
            yield "partial_fit", lambda: entrant().partial_fit(*data, **classes)
        if library in (OURS, "sklearn"):
            yield from _storage(library, model)

    def _peers_take_weights(self) -> bool:
        return all(_accepts(entrant.func.fit, "sample_weight") for entrant in self.entrants().values())

    def _data(self, model: Any) -> tuple[Any, ...]:
        if self.subject.path.startswith("hmm.") or not get_tags(model).target_tags.required:
            return (self.X,)
        if not is_regressor(model):
            return self.X, self.form.hold_labels(self.table.labels)
        positive = self.subject.name in ("PoissonRegressor", "GammaRegressor")
        return self.X, np.exp(self.table.values / 2) if positive else self.table.values


def rows_for(subject: Subject, form: Form, table: Table) -> int:
    """How many of the form's rows the subject is given, or 0 if the two do not meet."""
    ours = pkgutil.resolve_name(f"{OURS}.{subject.path}")
    width = ENTRIES_PER_ROW * 4 if issparse(table.X) else form.n_columns
    n_rows = min(form.n_rows, subject.rows, max(200, subject.cells // width))
    too_large = form.n_columns > subject.columns or (form.n_rows > 50_000 and n_rows < form.n_rows)
    if too_large or (form.use == "options" and not subject.options):
        return 0
    if not isinstance(ours, type):
        return 0 if form.use in ("search", "classes") else n_rows
    tags = get_tags(ours(**subject.parameters))
    if issparse(table.X) and not tags.input_tags.sparse:
        return 0
    if form.use == "search":
        takes_scaled = tags.target_tags.required and not tags.input_tags.positive_only
        return min(n_rows, subject.rows // 3) * takes_scaled
    return n_rows * (form.use != "classes" or tags.estimator_type == "classifier")


def _search(model: Any) -> Any:
    steps = Pipeline([("scale", StandardScaler()), ("model", clone(model))])
    return GridSearchCV(steps, {"scale__with_mean": [True, False]}, cv=2)


def _storage(library: str, model: Any) -> Calls:
    """To and from memory. scikit-learn's models go through joblib, whose files can run code."""
    import fastml

    save, load = (fastml.save, fastml.load) if library == OURS else (joblib.dump, joblib.load)
    save(model, saved := io.BytesIO())
    yield "save", lambda: save(model, io.BytesIO())
    yield "load", lambda: load(io.BytesIO(saved.getvalue()))
