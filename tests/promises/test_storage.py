"""Model files, pickle and joblib carry one state, and no file can send a kernel out of bounds."""

import io
import warnings
from contextlib import suppress
from enum import Enum

import joblib
import numpy as np
import pandas as pd
from promises.catalog import answers, assert_same, each_estimator, exit_code_in_fork, problem, takes_sparse
from scipy.sparse import csr_array

import fastml
from fastml._storage import archive
from fastml._storage.classes import name_of
from fastml._storage.decoding import Decoder
from fastml._storage.encoding import Encoder


def saved(model):
    fastml.save(model, file := io.BytesIO())
    return file.getvalue()


@each_estimator()
def test_a_loaded_model_is_the_same_model(model):
    assert repr(fastml.load(io.BytesIO(saved(model)))) == repr(model)
    X, y, queries = problem(model)
    for form in (np.float32, pd.DataFrame, *[csr_array] * takes_sparse(model)):
        named = {"columns": list("abcde")} if form is pd.DataFrame else {}
        content = saved(model.fit(form(X, **named), y))
        expected, loaded = answers(model, form(queries, **named)), fastml.load(io.BytesIO(content))
        assert_same(answers(loaded, form(queries, **named)), expected)
        assert vars(loaded).keys() - {"_derived"} == vars(model).keys() - {"_derived"}
        assert saved(model) == content  # queries leave no packed form behind in the state


@each_estimator()
def test_a_memory_mapped_model_gives_the_same_answers(model, tmp_path):
    X, y, queries = problem(model)
    joblib.dump(model.fit(X, y), tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_same(answers(mapped, queries), answers(model, queries))
    if hasattr(model, "partial_fit"):
        assert_same(answers(mapped.partial_fit(X, y), queries), answers(model.partial_fit(X, y), queries))


def altered_arrays(array):
    yield from (array[:0], array[:1], array[..., :1], array.T, array.ravel(), np.concatenate([array, array]))
    if array.dtype.kind in "iuf":
        yield from (array.astype(dtype) for dtype in (np.int8, np.float32))
        yield from (
            np.full(array.shape, value).astype(array.dtype) for value in (2**30 + 100, -(2**30) - 100)
        )
        yield np.full(array.shape, np.nan)


def altered(value, path="model"):
    """(where, a copy of the value with one thing changed inside). Of a long list, only the first item changes."""
    if isinstance(value, bool):
        yield path, not value
    elif isinstance(value, Enum):
        yield from ((path, member) for member in type(value))
    elif isinstance(value, int | float | np.number):
        yield from (
            (path, type(value)(other)) for other in (0, 1, 100, -100 * isinstance(value, int | float))
        )
    elif isinstance(value, np.ndarray) and value.ndim and value.dtype != object:
        yield from ((path, other) for other in altered_arrays(value))
    elif isinstance(value, np.ndarray) and value.size:
        for where, other in altered(value.flat[0], f"{path}[0]"):
            changed = value.copy()
            changed.flat[0] = other
            yield where, changed
    elif type(value) in (list, tuple) and value:
        yield from ((path, other) for other in (value[:0], value[1:], value + value))
        for i in range(len(value) if type(value) is tuple else 1):
            for where, other in altered(value[i], f"{path}[{i}]"):
                yield where, type(value)([*value[:i], other, *value[i + 1 :]])
    elif type(value) is dict:
        for key in value:
            yield from (
                (where, value | {key: other}) for where, other in altered(value[key], f"{path}.{key}")
            )
    elif type(value).__module__.startswith(("fastml.", "promises.")) and not isinstance(value, tuple):
        for where, state in altered(value.__getstate__(), path):
            yield where, Forged(value, state)


class Forged:
    """Is written as `original` would be, but with another state."""

    def __init__(self, original, state):
        self.original, self.state = original, state

    def __getstate__(self):
        return self.state


class Forger(Encoder):
    def _compound(self, value):
        if isinstance(value, Forged):
            return self._object(name_of(type(value.original)), value)
        return super()._compound(value)


def as_loaded(forged):
    encoder = Forger()
    description = encoder.encode(forged)
    parts = [np.pad(array, (0, archive.padded(len(array)) - len(array))) for array in encoder.arrays]
    return Decoder(np.concatenate([np.empty(0, np.uint8), *parts])).decode(description)


@each_estimator()
def test_an_altered_file_does_not_crash(model):
    X, y, queries = problem(model, 40)
    model.fit(X, y)

    def query_each():
        warnings.simplefilter("ignore")
        for where, forged in altered(model):
            print(where, flush=True)
            with suppress(Exception):
                answers(as_loaded(forged), queries)

    assert exit_code_in_fork(query_each) == 0
